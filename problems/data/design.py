"""The design matrix as an operator: products, adjoint products, chosen columns and column norms.

The solver sees it centred and standardized on the fly, from one stored copy.
"""

import copy
from collections.abc import Iterator
from typing import Any, Self

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense, frozen, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.outliers import outliers_by_column
from polarfit.problems.losses.base import Loss

# The magnitudes of the columns are taken in slices of this many entries, so that no second copy of X is held.
_SLICE = 1_000_000
# A column whose mean holds this share of its sum of squares would lose a digit if it were centred on the fly.
_LOPSIDED = 0.99
# Gathering a column costs about as much as this many products with it, if it is contiguous and if it is not.
_GATHER_CONTIGUOUS, _GATHER_STRIDED = 8, 30


class Design:
    """The working columns (X - shift - centre) / scale.

    Attributes:
        shift: what was taken from the columns before they were stored. Only a column whose mean dwarfs its spread is
            shifted, since centring it on the fly would lose digits. Such a column is dense, so a sparse X stays sparse.
        means: the weighted means of the shifted columns under an intercept, and otherwise 0.
        centre: `means`, without any `extreme_rows`, whose responses are huge. A sparse X is left uncentred. The
            intercept makes up for the difference.
        norms: the weighted norms of the working columns.
        outliers: by column, the rows that `means` and `norms` leave out, if the design is `robust`. Under a loss
            that flattens out, a huge entry adds almost nothing, so it says nothing about the coefficient's size.
    """

    is_sparse = is_identity = is_matrix_free = False
    stored: Matrix
    means: Array
    centre: Array
    scale: Array
    norms: Array

    def __new__(cls, X: Any = None, weights: Any = None, centred: bool = False, *options: Any) -> Any:
        """`Design(X, ...)` is of the kind that suits the matrix X."""
        if cls is not Design:
            return object.__new__(cls)
        if not sparse.issparse(X):
            return object.__new__(DenseDesign)
        one_each = not centred and X.nnz == X.shape[0] == X.shape[1]
        return object.__new__(IdentityDesign if one_each and (X.diagonal() == 1).all() else SparseDesign)

    def __init__(
        self,
        X: Any,
        weights: Array,
        centred: bool,
        standardize: bool,
        robust: bool = False,
        extreme_rows: Array | None = None,
    ) -> None:
        """Takes over X, which must be a private copy."""
        self.weights, self.centred, self.standardize = weights, centred, standardize
        (self.rows, self.width), self.robust, self.extreme_rows = X.shape, robust, extreme_rows
        self.shift = np.zeros(self.width)
        self.outliers: dict[int, Array] = {}
        self._hold(X)

    def _hold(self, X: Any) -> None:
        """Keep X, and measure it."""
        raise NotImplementedError

    def _measure(self) -> Array:
        """Set the means, scales and norms. Returns the columns that should be shifted."""
        raise NotImplementedError

    @property
    def entries(self) -> int:
        """What a product costs."""
        raise NotImplementedError

    @property
    def original(self) -> Any:
        """X itself."""
        raise NotImplementedError

    def reweighted(self, weights: Array) -> Self | None:
        """The same X under other weights, or None if it would have to be shifted anew."""
        changed = copy.copy(self)
        changed.weights = weights
        changed.__dict__.pop("_absolute", None)
        return None if self.extreme_rows is not None or changed._measure().any() else changed

    def take(self, columns: Array) -> "Design":
        """Some of the working columns, with the same centres and scales."""
        part = object.__new__(SparseDesign if self.is_sparse else DenseDesign)
        part.__dict__.update(self.__dict__, stored=self._chosen(columns), width=len(columns))
        part.__dict__.pop("_absolute", None)
        for name in ("shift", "means", "scale", "norms"):
            setattr(part, name, getattr(self, name)[columns])
        part.centre = part.means if self.centre is self.means else self.centre[columns]
        part.outliers = {new: self.outliers[old] for new, old in enumerate(columns.tolist()) if old in self.outliers}
        return part

    def find_outliers(self) -> dict[int, Array]:
        return {}

    def _chosen(self, columns: Array) -> Matrix:
        """A copy of some shifted columns."""
        raise NotImplementedError

    def _times(self, coef: Matrix) -> Matrix:
        """The centred columns times a matrix."""
        raise NotImplementedError

    def _transposed_times(self, residuals: Array) -> Array:
        """The shifted columns, transposed, times a matrix."""
        raise NotImplementedError

    def _absolute_times(self, sizes: Array) -> Array:
        raise NotImplementedError

    def _absolute_transposed_times(self, sizes: Array, which: Array | slice) -> Array:
        raise NotImplementedError

    def apply(self, coef: Matrix) -> Matrix:
        """The working columns times a matrix, which may be sparse, with a row for each column."""
        return self._times(scale_rows(1 / self.scale, coef) if sparse.issparse(coef) else self._unscaled(coef))

    def _unscaled(self, coef: Array) -> Array:
        return coef / self.scale[:, None] if self.standardize else coef

    def adjoint(self, residuals: Array) -> Array:
        """The transposed working columns times a matrix with a row for each observation."""
        product = self._transposed_times(residuals)
        if self.centre.any():
            product -= self.centre[:, None] * residuals.sum(axis=0)
        if self.standardize:
            product /= self.scale[:, None]
        return product

    def absolute_apply(self, coef: Array) -> Array:
        """abs(working columns) @ abs(coef)."""
        return self._absolute_times(np.abs(self._unscaled(coef)))

    def absolute_adjoint(self, sizes: Array, which: Array | slice = slice(None)) -> Array:
        """abs(working columns)' @ sizes, for some of the columns."""
        total = self._absolute_transposed_times(sizes, which)
        return total / self.scale[which, None] if self.standardize else total

    def columns(self, which: Array | slice = slice(None), centre: Array | None = None) -> Array:
        """Dense working columns, less the given centres, and by default fully centred even when X is sparse."""
        which = np.arange(self.width)[which] if isinstance(which, slice) else which
        chosen = dense(self._chosen(which))
        if self.centred:
            chosen -= (self.means if centre is None else centre)[which]
        if self.standardize:
            chosen /= self.scale[which]
        return chosen


class StoredDesign(Design):
    """`stored` is X - shift."""

    def _hold(self, X: Matrix) -> None:
        self.stored = X
        if (lopsided := self._measure()).any():
            # Subtracting one of its own entries is exact for nearby values, and makes a constant column exactly 0.
            self.shift = dense(X[[int(np.argmax(self.weights))]])[0] * lopsided
            self._shift()
            self._measure()

    def _shift(self) -> None:
        raise NotImplementedError

    def _squares(self) -> Array:
        """The weighted sum of squares of each stored column."""
        raise NotImplementedError

    def _measure(self) -> Array:
        total, squares = self.weights.sum(), self._squares()
        if not np.isfinite(squares).all():
            raise ValueError("X has entries so large that their squares overflow; rescale it")
        self.means = self.weights @ self.stored / total if self.centred else np.zeros(self.width)
        spread = np.sqrt(np.maximum(squares - total * self.means**2, 0))
        self.scale = np.where(spread > 0, spread, 1.0) if self.standardize else np.ones(self.width)
        norms, lopsided = np.sqrt(squares) if self.is_sparse else spread, total * self.means**2 > _LOPSIDED * squares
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
        return int(self.stored.size)

    def find_outliers(self) -> dict[int, Array]:
        return outliers_by_column(self.stored, self.weights, self._squares())

    def _chosen(self, columns: Array) -> Matrix:
        return self.stored[:, columns]

    def _times(self, coef: Array) -> Array:
        used = np.flatnonzero(coef.any(axis=1))
        gathering = _GATHER_CONTIGUOUS if self.is_sparse or self.stored.flags.f_contiguous else _GATHER_STRIDED
        if (gathering + coef.shape[1] // 4) * len(used) < (1 + coef.shape[1] // 4) * self.width:
            return self.stored[:, used] @ coef[used] - self.centre[used] @ coef[used]
        return self.stored @ coef - self.centre @ coef

    def _transposed_times(self, residuals: Array) -> Array:
        return (residuals.T @ self.stored).T


class DenseDesign(StoredDesign):
    def _shift(self) -> None:
        self.stored.setflags(write=True)
        self.stored -= self.shift
        frozen(self.stored)

    def _squares(self) -> Array:
        if (self.weights == 1).all():
            return np.einsum("ij,ij->j", self.stored, self.stored)
        return np.einsum("ij,ij,i->j", self.stored, self.stored, self.weights)

    @property
    def original(self) -> Array:
        return frozen(self.stored + self.shift) if self.shift.any() else self.stored

    def _times(self, coef: Matrix) -> Array:
        if not sparse.issparse(coef):
            return super()._times(coef)
        if 4 * coef.nnz > self.width and coef.shape[1] < 200:
            return self.stored @ coef.toarray() - self.centre @ coef
        used = np.flatnonzero(np.diff(coef.indptr))
        return (self.stored[:, used] - self.centre[used]) @ coef[used]

    @cached_property
    def _absolute(self) -> Array | None:
        """The magnitudes of the stored columns less their centres, if they are cheap to keep."""
        return np.abs(self.stored - self.centre) if self.stored.size <= _SLICE else None

    def _magnitudes(self, which: Array) -> Iterator[tuple[slice, Array]]:
        """The same for some of a large design's columns, a slice of `which` at a time."""
        step = 1 + _SLICE // self.rows
        for at in (slice(first, first + step) for first in range(0, len(which), step)):
            yield at, np.abs(self.stored[:, which[at]] - self.centre[which[at]])

    def _absolute_times(self, sizes: Array) -> Array:
        if self._absolute is not None:
            return self._absolute @ sizes
        used, total = np.flatnonzero(sizes.any(axis=1)), np.zeros((self.rows, sizes.shape[1]))
        return sum((part @ sizes[used[at]] for at, part in self._magnitudes(used)), total)

    def _absolute_transposed_times(self, sizes: Array, which: Array | slice) -> Array:
        if isinstance(which, slice) and self._absolute is not None:
            return self._absolute.T @ sizes
        return np.vstack([*(part.T @ sizes for _, part in self._magnitudes(np.arange(self.width)[which])), sizes[:0]])


class SparseDesign(StoredDesign):
    is_sparse = True

    @property
    def _shifts(self) -> Matrix:
        return sparse.csc_array(np.ones((self.rows, 1))) @ sparse.csc_array(self.shift[None])

    def _shift(self) -> None:
        self.stored = (self.stored - self._shifts).tocsc()

    def _squares(self) -> Array:
        return self.weights @ self.stored.power(2)

    @property
    def original(self) -> Matrix:
        return self.stored + self._shifts if self.shift.any() else self.stored.copy()

    def _times(self, coef: Matrix) -> Matrix:
        return self.stored @ coef if sparse.issparse(coef) else super()._times(coef)

    @cached_property
    def _absolute(self) -> Matrix:
        return abs(self.stored) if (self.stored.data < 0).any() else self.stored

    def _absolute_times(self, sizes: Array) -> Array:
        return self._absolute @ sizes

    def _absolute_transposed_times(self, sizes: Array, which: Array | slice) -> Array:
        return (self._absolute if isinstance(which, slice) else self._absolute[:, which]).T @ sizes


class IdentityDesign(SparseDesign):
    is_identity = True

    def _times(self, coef: Matrix) -> Matrix:
        return coef.copy()

    def _transposed_times(self, residuals: Array) -> Array:
        return residuals.copy()

    def _absolute_times(self, sizes: Array) -> Array:
        return sizes

    def _absolute_transposed_times(self, sizes: Array, which: Array | slice) -> Array:
        return sizes[which]


def design_for(X: Any, loss: Loss, intercept: bool, standardize: bool, kind: type[Design] = Design) -> Design:
    """A loss from which a constant cancels is centred like one with an intercept."""
    centred, extreme_rows = intercept or not loss.allows_intercept, loss.extreme_rows if intercept else None
    return kind(X, loss.weights, centred, standardize, not loss.is_quadratic, extreme_rows)
