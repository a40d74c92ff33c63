"""The design matrix, as the solver sees it: centred and standardized on the fly, from one stored copy."""

import copy
from collections.abc import Iterator

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense, frozen, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.outliers import outliers_by_column
from polarfit.problems.losses.base import Loss

# The magnitudes of the columns are taken in slices of this many entries, so that no second copy of X is held.
_SLICE = 1_000_000


def _weighted_squares(matrix: Matrix, weights: Array) -> Array:
    if sparse.issparse(matrix):
        return weights @ matrix.power(2)
    if (weights == 1).all():
        return np.einsum("ij,ij->j", matrix, matrix)
    return np.einsum("ij,ij,i->j", matrix, matrix, weights)


class Design:
    """The working columns (stored - centre) / scale.

    Attributes:
        stored: X - shift. Only a column whose mean dwarfs its spread is shifted, since centring it on
            the fly would lose digits. Such a column is dense, so a sparse X stays sparse.
        means: the weighted means of the stored columns under an intercept, and otherwise 0.
        centre: `means` if X is dense, without any `extreme_rows`, whose responses are huge. A sparse X is left
            uncentred. The intercept makes up for the difference.
        norms: the weighted norms of the working columns.
        outliers: by column, the rows that `means` and `norms` leave out, if the design is `robust`. Under a loss
            that flattens out, a huge entry adds almost nothing, so it says nothing about the coefficient's size.
    """

    def __init__(
        self,
        X: Matrix,
        weights: Array,
        centred: bool,
        standardize: bool,
        robust: bool = False,
        extreme_rows: Array | None = None,
    ) -> None:
        """Takes over X, which must be a private copy."""
        self.stored, self.weights, self.centred, self.standardize = X, weights, centred, standardize
        (self.rows, self.width), self.robust = X.shape, robust
        self.extreme_rows = extreme_rows
        self.is_sparse, self.shift = sparse.issparse(X), np.zeros(self.width)
        if (lopsided := self._measure()).any():
            self._shift(lopsided)
            self._measure()
        X = self.stored
        one_each = self.is_sparse and X.nnz == self.rows == self.width and (X.data == 1).all()
        self.is_identity = bool(one_each and (X.diagonal() == 1).all())

    def _measure(self) -> Array:
        """Set the means, scales and norms. Returns the columns whose mean dwarfs their spread."""
        total, squares = self.weights.sum(), _weighted_squares(self.stored, self.weights)
        if not np.isfinite(squares).all():
            raise ValueError("X has entries so large that their squares overflow; rescale it")
        self.means = self.weights @ self.stored / total if self.centred else np.zeros(self.width)
        spread = np.sqrt(np.maximum(squares - total * self.means**2, 0))
        self.scale = np.where(spread > 0, spread, 1.0) if self.standardize else np.ones(self.width)
        norms, lopsided = np.sqrt(squares) if self.is_sparse else spread, total * self.means**2 > 0.99 * squares
        self.outliers = outliers_by_column(self.stored, self.weights, squares) if self.robust else {}
        for j, rows in self.outliers.items():
            bulk, weights = np.delete(dense(self.stored[:, [j]]), rows), np.delete(self.weights, rows)
            self.means[j] = np.average(bulk, weights=weights) * self.centred
            norms[j] = np.sqrt(weights @ (bulk - self.means[j] * (not self.is_sparse)) ** 2) or norms[j]
        self.centre = np.zeros(self.width) if self.is_sparse else self.means
        if self.extreme_rows is not None and self.centred and not self.is_sparse:
            self.centre = (usual := self.weights * ~self.extreme_rows) @ self.stored / usual.sum()
        self.norms = norms / self.scale
        return lopsided

    @property
    def entries(self) -> int:
        """The number of stored entries, which is what a product costs."""
        return int(self.stored.size)

    def take(self, columns: Array) -> "Design":
        """Some of the working columns, with the same centres and scales."""
        part = copy.copy(self)
        part.__dict__.pop("_absolute", None)
        part.stored, part.width, part.is_identity = self.stored[:, columns], len(columns), False
        for name in ("shift", "means", "scale", "norms"):
            setattr(part, name, getattr(self, name)[columns])
        part.centre = part.means if self.centre is self.means else self.centre[columns]
        part.outliers = {new: self.outliers[old] for new, old in enumerate(columns.tolist()) if old in self.outliers}
        return part

    def find_outliers(self) -> dict[int, Array]:
        return outliers_by_column(self.stored, self.weights, _weighted_squares(self.stored, self.weights))

    def reweighted(self, weights: Array) -> "Design | None":
        """The same stored matrix under other weights, or None if it would have to be shifted anew."""
        changed = copy.copy(self)
        changed.weights = weights
        changed.__dict__.pop("_absolute", None)
        return None if self.extreme_rows is not None or changed._measure().any() else changed

    def _shift(self, columns: Array) -> None:
        # Subtracting one of its own entries is exact for nearby values, and makes a constant column exactly 0.
        row = int(np.argmax(self.weights))
        if self.is_sparse:
            self.shift = self.stored[[row]].toarray()[0] * columns
            ones = sparse.csc_array(np.ones((self.rows, 1)))
            self.stored = (self.stored - ones @ sparse.csc_array(self.shift[None])).tocsc()
        else:
            self.shift = self.stored[row] * columns
            self.stored.setflags(write=True)
            self.stored -= self.shift
            frozen(self.stored)

    @property
    def original(self) -> Matrix:
        if not self.shift.any():
            return self.stored.copy() if self.is_sparse else self.stored
        if self.is_sparse:
            return self.stored + sparse.csc_array(np.ones((self.rows, 1))) @ sparse.csc_array(self.shift[None])
        return frozen(self.stored + self.shift)

    def apply(self, coef: Matrix) -> Matrix:
        """The working columns times a matrix, which may be sparse, with a row for each column."""
        if sparse.issparse(coef):
            coef = scale_rows(1 / self.scale, coef)
            if self.is_sparse:
                return self.stored @ coef
            if 4 * coef.nnz > self.width and coef.shape[1] < 200:
                return self.stored @ coef.toarray() - self.centre @ coef
            used = np.flatnonzero(np.diff(coef.indptr))
            return (self.stored[:, used] - self.centre[used]) @ coef[used]
        coef = coef / self.scale[:, None] if self.standardize else coef
        if self.is_identity:
            return coef.copy()
        used = np.flatnonzero(coef.any(axis=1))
        # Gathering a column costs about as much as this many products with it.
        gathering = 8 if self.is_sparse or self.stored.flags.f_contiguous else 30
        if (gathering + coef.shape[1] // 4) * len(used) < (1 + coef.shape[1] // 4) * self.width:
            return self.stored[:, used] @ coef[used] - self.centre[used] @ coef[used]
        return self.stored @ coef - self.centre @ coef

    def adjoint(self, residuals: Array) -> Array:
        """The transposed working columns times a matrix with a row for each observation."""
        product = residuals.copy() if self.is_identity else (residuals.T @ self.stored).T
        if self.centre.any():
            product -= self.centre[:, None] * residuals.sum(axis=0)
        if self.standardize:
            product /= self.scale[:, None]
        return product

    @cached_property
    def _absolute(self) -> Matrix | None:
        """The magnitudes of the stored columns less their centres, if they are cheap to keep."""
        if self.is_sparse:
            return abs(self.stored) if (self.stored.data < 0).any() else self.stored
        return np.abs(self.stored - self.centre) if self.stored.size <= _SLICE else None

    def _magnitudes(self, which: Array) -> Iterator[tuple[slice, Array]]:
        """The same for some of a large design's columns, a slice of `which` at a time."""
        step = 1 + _SLICE // self.rows
        for at in (slice(first, first + step) for first in range(0, len(which), step)):
            yield at, np.abs(self.stored[:, which[at]] - self.centre[which[at]])

    def absolute_apply(self, coef: Array) -> Array:
        """abs(working columns) @ abs(coef)."""
        sizes = np.abs(coef / self.scale[:, None] if self.standardize else coef)
        if self.is_identity or self._absolute is not None:
            return sizes if self.is_identity else self._absolute @ sizes
        used = np.flatnonzero(sizes.any(axis=1))
        return sum(
            (part @ sizes[used[at]] for at, part in self._magnitudes(used)), np.zeros((self.rows, coef.shape[1]))
        )

    def absolute_adjoint(self, sizes: Array, which: Array | slice = slice(None)) -> Array:
        """abs(working columns)' @ sizes, for some of the columns."""
        if self.is_identity:
            total = sizes[which]
        elif self.is_sparse or (isinstance(which, slice) and self._absolute is not None):
            assert self._absolute is not None
            total = (self._absolute if isinstance(which, slice) else self._absolute[:, which]).T @ sizes
        else:
            parts = [part.T @ sizes for _, part in self._magnitudes(np.arange(self.width)[which])]
            total = np.vstack([*parts, sizes[:0]])
        return total / self.scale[which, None] if self.standardize else total

    def columns(self, which: Array | slice = slice(None), centre: Array | None = None) -> Array:
        """Dense working columns, less the given centres, and by default fully centred even when X is sparse."""
        which = np.arange(self.width)[which] if isinstance(which, slice) else which
        chosen = dense(self.stored[:, which])
        if self.centred:
            chosen -= (self.means if centre is None else centre)[which]
        if self.standardize:
            chosen /= self.scale[which]
        return chosen


def design_for(X: Matrix, loss: Loss, intercept: bool, standardize: bool) -> Design:
    """A loss from which a constant cancels is centred like one with an intercept."""
    centred, extreme_rows = intercept or not loss.allows_intercept, loss.extreme_rows if intercept else None
    return Design(X, loss.weights, centred, standardize, not loss.is_quadratic, extreme_rows)
