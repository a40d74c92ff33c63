"""The smooth part of a regression: the loss at the linear predictor, plus the ridge."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, Sparse, dense, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.outliers import ordinary_top, without_dust
from polarfit.penalties.sizes import dense_within_limit
from polarfit.penalties.solver.smooth import Conjugate, LeastSquares, Smooth
from polarfit.problems.data.design import Design
from polarfit.problems.losses.base import Loss


class Objective(Smooth):
    """x holds the working coefficients by rows, one column for each output, and then any intercepts.

    Attributes:
        matrix_root: an R whose 0.5 ||R b||^2 adds to the ridge.
        reach: coefficients whose size the solution will have at least, as those nearest to 0 under constraints.
    """

    def __init__(
        self,
        design: Design,
        loss: Loss,
        intercept: bool,
        ridge: float,
        matrix_root: Sparse | None = None,
        reach: Array | None = None,
    ) -> None:
        self.matrix_root, self.reach, self.has_ridge = matrix_root, reach, bool(ridge) or matrix_root is not None
        self.design, self.loss, self.intercept, self.ridge = design, loss, intercept, ridge
        self.outputs = loss.outputs
        self.coef_count = design.width * self.outputs
        self.size = self.coef_count + self.outputs * intercept
        reducible = loss.is_quadratic and not design.is_sparse
        self.entries = self.outputs * (min(design.entries, design.width**2) if reducible else design.entries)
        self.norms = np.append(design.norms, np.sqrt(loss.weights.sum())) if intercept else design.norms

    @cached_property
    def _scales(self) -> tuple[Array, float]:
        squares, k = self.loss.typical_curvature * self.norms**2, self.outputs
        squares[: self.design.width] += self.ridge if self.matrix_root is None else self._least_ridge[::k]
        stiffness = np.sqrt(squares)
        stiffness[stiffness == 0] = np.nan
        size, stiffness = self._gain(stiffness), np.repeat(stiffness, k)
        if self.reach is not None:
            size = float(np.fmax.reduce(np.abs(self.reach) * stiffness[: self.coef_count], initial=size))
        size = size or 1.0
        return size / stiffness, size * size

    def _gain(self, stiffness: Array) -> float:
        """The root of about the most that one variable can gain."""
        pull = self.force_sizes(self.loss.null_residual()).max(axis=1)
        return float(np.fmax.reduce(pull / stiffness, initial=0.0))

    @cached_property
    def ridge_root(self) -> Sparse:
        """The R for which the whole ridge is 0.5 ||R b||^2. With no ridge it has no rows."""
        own = np.sqrt(self.ridge) * sparse.eye_array(self.coef_count * bool(self.ridge), self.coef_count, format="csr")
        return own if self.matrix_root is None else sparse.vstack([own, self.matrix_root], format="csr")

    @cached_property
    def _least_ridge(self) -> Array:
        """A diagonal that the ridge's Hessian exceeds: that of the rows of its root with one entry."""
        least = np.full(self.coef_count, float(self.ridge))
        if (R := self.matrix_root) is not None:
            least += R[np.diff(R.indptr) == 1].power(2).sum(axis=0)
        return least

    def ridge_value(self, x: Array) -> float:
        coef, R = x[: self.coef_count], self.matrix_root
        return 0.5 * float(self.ridge * coef @ coef + (0 if R is None else np.sum((R @ coef) ** 2)))

    def _matrix_rows(self, x: Array, lag: Array | None) -> Array:
        R: Matrix = self.matrix_root
        return R @ x[: self.coef_count] + (0 if lag is None else R @ lag[: self.coef_count])

    def shrinkage(self, x: Array, lag: Array | None = None) -> Array:
        """The gradient of the ridge in the coefficients."""
        found = self.ridge * (x if lag is None else x + lag)[: self.coef_count]
        return found if self.matrix_root is None else found + self._matrix_rows(x, lag) @ self.matrix_root

    def _ridge_terms(self, x: Array, lag: Array | None) -> tuple[Array, Array]:
        sizes = np.abs(x[: self.coef_count])
        if self.matrix_root is None:
            return self.ridge * sizes, self.ridge * sizes
        R = abs(self.matrix_root)
        terms, data = np.abs(self._matrix_rows(x, lag)) @ R, (R @ sizes) @ R
        return self.ridge * sizes + terms, self.ridge * sizes + data

    def _ridge_epigraph(self, x: cp.Expression, unit: float) -> cp.Expression:
        if not self.has_ridge:
            return cp.Constant(0.0)
        return 0.5 * cp.sum_squares(self.ridge_root / np.sqrt(unit) @ x[: self.coef_count])

    def _ridge_conjugate(self, unit: float) -> tuple[Any, Any]:
        """The ridge's share of the dual's value, and of the pull on the coefficients."""
        if not self.has_ridge:
            return 0.0, cp.Constant(np.zeros(self.coef_count))
        rows = cp.Variable(self.ridge_root.shape[0])
        return -0.5 * cp.sum_squares(rows), -np.sqrt(unit) * self.ridge_root.T @ rows

    @property
    def units(self) -> Array:  # type: ignore[override]
        return self._scales[0]

    @cached_property
    def finite_units(self) -> Array:
        return np.nan_to_num(self.units)

    @property
    def value_unit(self) -> float:  # type: ignore[override]
        return self._scales[1]

    def predictor(self, x: Array) -> Array:
        """The linear predictor without the offset, as a matrix with a column for each output."""
        eta = self.design.apply(x[: self.coef_count].reshape(-1, self.outputs))
        return eta + x[self.coef_count : self.size] if self.intercept else eta

    def predictors(self, xs: Array) -> Array:
        """The predictor for each row of `xs`, in one pass over X."""
        count, k = len(xs), self.outputs
        etas = self.design.apply(
            xs[:, : self.coef_count].reshape(count, -1, k).transpose(1, 0, 2).reshape(-1, count * k)
        )
        etas = etas + xs[:, self.coef_count :].ravel() if self.intercept else etas
        return np.ascontiguousarray(etas.reshape(-1, count, k).transpose(1, 0, 2))

    def residual(self, x: Array, lag: Array | None = None) -> Array:
        eta = self.predictor(x)
        residual = self.loss.residual(eta)
        return residual if lag is None else residual - self.loss.hessian(eta)(self.predictor(lag))

    def force_sizes(self, residuals: Array, features: Array | slice = slice(None)) -> Array:
        """A bound on |X|'|r| without outliers, with a row for each feature and a column for each of `residuals`."""
        ratios = residuals * self.loss.inverse_weights
        sizes = self.norms[features, None] * np.sqrt(np.einsum("ij,ij->j", ratios, residuals))
        if self.design.is_sparse:
            np.minimum(sizes, self._absolute_sums[features, None] * np.abs(ratios).max(axis=0), out=sizes)
        return sizes

    @cached_property
    def _absolute_sums(self) -> Array:
        """The weighted l1 norms of the features, which for sparse ones bound X'r more tightly than l2 norms do."""
        sums = self.loss.weights @ abs(self.design.stored) / self.design.scale
        return np.append(sums, self.loss.weights.sum()) if self.intercept else sums

    def feature_columns(self, features: Array) -> Matrix:
        """The working columns at increasing positions, where position p is the intercept's column of ones."""
        design, ones = self.design, np.ones((self.design.rows, np.count_nonzero(features == self.design.width)))
        features = features[: len(features) - ones.shape[1]]
        if not design.is_sparse:
            columns = design.columns(features, design.centre)
            return np.hstack([columns, ones]) if ones.size else columns
        columns = design.stored[:, features]
        columns.data /= np.repeat(design.scale[features], np.diff(columns.indptr))
        return sparse.hstack([columns, sparse.csc_array(ones)], format="csc") if ones.size else columns

    def predictor_matrix(self) -> Matrix:
        """The matrix that takes x to the predictor, flattened by rows."""
        X = self.feature_columns(np.arange(len(self.norms)))
        return X if self.outputs == 1 else sparse.kron(X, sparse.eye_array(self.outputs), format="csr")

    def normal_equations(self) -> tuple[Array, Array, float]:
        """X'WX, X'Wy and y'Wy for the squared loss, with any intercept projected out."""
        design, weights, y = self.design, self.loss.weights, self.loss.target[:, 0]
        y = y - weights @ y / weights.sum() if self.intercept else y
        if (weights == 1).all():
            H = dense(design.stored.T @ design.stored)
        else:
            # In slices, so that no weighted copy of X is ever held.
            parts = [slice(first, first + 20_000) for first in range(0, design.rows, 20_000)]
            H = dense(sum(X.T @ X for X in (scale_rows(np.sqrt(weights[at]), design.stored[at]) for at in parts)))
        if self.intercept:
            H -= weights.sum() * np.outer(design.means, design.means)
        if (design.scale != 1).any():
            H /= np.outer(design.scale, design.scale)
        return H, (weights * y) @ design.stored / design.scale, float(weights @ y**2)

    def with_intercept(self, coefs: Array) -> Array:
        """Append to each row the intercept that makes the squared loss's weighted residuals sum to 0."""
        if not self.intercept:
            return coefs
        shift = (self.design.means - self.design.centre) / self.design.scale
        return np.column_stack([coefs, self.loss.baseline()[0] - coefs @ shift])

    def forces(self, residuals: Array) -> Array:
        """X'r, with a last row for the intercept if there is one."""
        pull = self.design.adjoint(residuals)
        return np.vstack([pull, residuals.sum(axis=0)]) if self.intercept else pull

    def value(self, x: Array) -> float:
        return self.loss.value(self.predictor(x)) + (self.ridge_value(x) if self.has_ridge else 0.0)

    @cached_property
    def least_value(self) -> float:  # type: ignore[override]
        return float(self.loss.saturated_terms().sum())

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        gradient = -self.forces(self.residual(x, lag)).ravel()
        if self.has_ridge:
            gradient[: self.coef_count] += self.shrinkage(x, lag)
        return gradient

    def absolute_forces(self, sizes: Array, features: Array | None = None) -> Array:
        """|X|' sizes for the features at increasing positions, or all of them. Position p is the intercept."""
        width = self.design.width
        found = self.design.absolute_adjoint(sizes, slice(None) if features is None else features[features < width])
        wanted = self.intercept and (features is None or features[-1] == width)
        return np.vstack([found, sizes.sum(axis=0)]) if wanted else found

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, Array]:
        k, lead = self.outputs, self.coef_count
        summands = self.design.absolute_apply(x[:lead].reshape(-1, k)) + self.loss.predictor_size
        summands += np.abs(x[lead : self.size]) if self.intercept else 0
        # The round-off of one huge row is no excuse for an error in the variables that the other rows determine.
        data = summands * (self.loss.w if self.loss.is_quadratic else self.loss.variance(self.predictor(x)))
        by_row = np.hstack([np.abs(self.residual(x, lag)), np.minimum(data, ordinary_top(without_dust(data)))])
        both = self.absolute_forces(by_row)  # in one pass over X
        terms, data = both[:, :k].ravel(), both[:, k:].ravel()
        if not self.has_ridge:
            return terms, data
        own_terms, own_data = np.pad(self._ridge_terms(x, lag), ((0, 0), (0, self.size - lead)))
        return terms + own_terms, data + own_data

    @cached_property
    def _is_diagonal(self) -> bool:
        """Whether the Hessian is, because no row has two entries."""
        if not self.design.is_sparse or not self.loss.pointwise or self.intercept:
            return False
        return bool(np.bincount(self.design.stored.indices, minlength=1).max() <= 1)

    def least_curvature(self, x: Array) -> Array:
        curvature = np.zeros(self.size)
        curvature[: self.coef_count] = self._least_ridge
        if self._is_diagonal and self.loss.is_quadratic:
            curvature += np.repeat(self.norms**2, self.outputs)
        elif self._is_diagonal:
            variance = self.loss.variance(self.predictor(x))
            curvature += (self.design.stored.power(2).T @ variance / self.design.scale[:, None] ** 2).ravel()
        elif self.loss.is_quadratic and self.design.centre is self.design.means:
            curvature[self.coef_count :] = self.loss.weights.sum()  # the centred columns are orthogonal to it
        return curvature

    def predictor_changes(self, directions: Matrix) -> Matrix:
        """The change of the predictor, flattened by rows, along each column of `directions`."""
        k, rows, changes = self.outputs, self.design.rows, []
        for output in range(k):
            change = self.design.apply(directions[output : self.coef_count : k])
            if self.intercept:
                level = directions[[self.coef_count + output]]
                change = change + (
                    sparse.csr_array(np.ones((rows, 1))) @ level if sparse.issparse(change) else dense(level)
                )
            changes.append(change)
        if k == 1:
            return changes[0]
        stacked = sparse.vstack(changes, format="csr") if sparse.issparse(change) else np.vstack(changes)
        return stacked[np.arange(rows * k).reshape(k, rows).T.ravel()]

    def root(self, x: Array, directions: Matrix) -> Matrix:
        """The rows of the loss come first, and any rows of the ridge last."""
        root = self.loss.whiten(self.predictor(x), self.predictor_changes(directions))
        if not self.has_ridge:
            return root
        shrinkage = directions[: self.coef_count]
        shrinkage = np.sqrt(self.ridge) * shrinkage if self.matrix_root is None else self.ridge_root @ shrinkage
        if sparse.issparse(shrinkage):
            shrinkage = shrinkage[np.flatnonzero(np.diff(shrinkage.indptr))]
        return (
            sparse.vstack([root, shrinkage], format="csr")
            if sparse.issparse(root)
            else np.vstack([root, dense_within_limit(shrinkage, "a Newton step with a ridge", "raise lam")])
        )

    def least_squares(self) -> LeastSquares | None:
        if not self.loss.is_quadratic:
            return None
        root = np.sqrt(self.loss.w)
        T, target = scale_rows(root[:, 0], self.feature_columns(np.arange(len(self.norms)))), root * self.loss.target
        if not sparse.issparse(T) and len(T) > (width := T.shape[1]) + self.outputs:
            # Tall data matter only through their triangular factor.
            T, target = np.hsplit(np.linalg.qr(np.hstack([T, target]), mode="r")[:width], [width])
        if self.outputs > 1:
            T = sparse.kron(T, sparse.eye_array(self.outputs), format="csr")
        if not self.has_ridge:
            return LeastSquares(T, target.ravel())
        shrinkage = self.ridge_root @ sparse.eye_array(self.coef_count, self.size)
        stacked = sparse.vstack([sparse.csr_array(T), shrinkage], format="csr")
        return LeastSquares(stacked, np.pad(target.ravel(), (0, shrinkage.shape[0])))

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        X = self.feature_columns(np.arange(len(self.norms)))
        value, needs = self.loss.epigraph(X @ cp.reshape(x, (-1, self.outputs), order="C"), unit)
        return value + self._ridge_epigraph(x, unit), needs

    def conjugate(self, unit: float) -> Conjugate:
        size = np.sqrt(unit * self.loss.typical_curvature * self.loss.weights.mean())
        residual = size * cp.Variable((self.design.rows, self.outputs))
        value, needs = self.loss.conjugate(residual, unit)
        pull = cp.vec(self.feature_columns(np.arange(self.design.width)).T @ residual, order="C")
        if self.has_ridge:
            own_value, own_pull = self._ridge_conjugate(unit)
            value, pull = value + own_value, pull + own_pull
        return Conjugate(value, cp.hstack([pull, cp.sum(residual, axis=0)]) if self.intercept else pull, needs)
