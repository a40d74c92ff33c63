"""An X that is known only by its products with vectors."""

import copy
from collections.abc import Callable, Iterator
from typing import Any, Self

import cloudpickle
import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.sizes import check_dense
from polarfit.problems.data.design import Design

# Column norms only set units, and this many random products give each to within about a fifth.
_PROBES = 16
# Exact norms take a product for each column. Past this many, they would take longer than any fit.
_MOST_STANDARDIZED = 20_000
# The two sides of r'(X b) = (X'r)'b agree this well, beside their terms, if the products are in double precision.
_ADJOINT_TOLERANCE = 1e-11


def is_operator(X: Any) -> bool:
    return hasattr(X, "matvec") and hasattr(X, "shape")


def _by_column(product: Callable[[Array], Any], columns: Array, height: int) -> Array:
    """Each column is passed as a fresh vector, since a user's function may take nothing else, or overwrite it."""
    found = np.empty((height, columns.shape[1]))
    for at, column in enumerate(columns.T):
        found[:, at] = product(np.array(column, dtype=float))
    return found


def products(X: LinearOperator, coef: Array) -> Array:
    """X @ coef, for a vector or a matrix."""
    return _by_column(X.matvec, coef.reshape(len(coef), -1), X.shape[0]).reshape(-1, *coef.shape[1:])


def take_rows(X: Any, rows: Any) -> Any:
    """Some rows of a matrix or of an operator."""
    if not is_operator(X):
        return X[rows]
    return aslinearoperator(sparse.eye_array(X.shape[0], format="csr")[np.arange(X.shape[0])[rows]]) @ X


def read_operator(given: Any) -> LinearOperator:
    """The operator, once a random product has shown that rmatvec is the adjoint of matvec."""
    X, rng = aslinearoperator(given), np.random.default_rng(0)
    if 0 in X.shape:
        raise ValueError(f"X is empty: its shape is {X.shape}")
    b, r = rng.normal(size=X.shape[1]), rng.normal(size=X.shape[0])
    try:
        forward, backward = X.matvec(b.copy()), X.rmatvec(r.copy())
    except NotImplementedError:
        raise TypeError("the LinearOperator X needs rmatvec, the product with its transpose") from None
    if np.iscomplexobj(forward) or np.iscomplexobj(backward):
        raise TypeError("the LinearOperator X must be real, but gives complex products; take their real parts")
    if not (np.isfinite(forward).all() and np.isfinite(backward).all()):
        raise ValueError("the LinearOperator X gives products that are not finite")
    size = np.linalg.norm(r * forward) + np.linalg.norm(backward * b)
    if (miss := abs(r @ forward - backward @ b)) > _ADJOINT_TOLERANCE * size:
        raise ValueError(
            f"rmatvec of X is not the transpose (adjoint) of its matvec: r'(X b) and (X'r)'b differ by "
            f"{miss / size:.0e} of their size. Both must be linear, and computed in double precision"
        )
    return X


def _signs(count: int, size: int) -> Iterator[Array]:
    rng = np.random.default_rng(0)
    return (1.0 - 2.0 * rng.integers(2, size=(size, 1), dtype=np.int8) for _ in range(count))


class MatrixFreeDesign(Design):
    """Its `norms` are estimates unless it is standardized, and its absolute products are lower bounds.

    Attributes:
        gives_columns: whether a face may be formed from its columns, as the exact degrees of freedom need.
    """

    is_matrix_free, gives_columns = True, False

    def _hold(self, X: LinearOperator) -> None:
        self.operator, self.extreme_rows = X, None
        self._measure()

    def __getstate__(self) -> dict[str, Any]:
        """Operators are mostly made of lambdas."""
        return self.__dict__ | {"operator": cloudpickle.dumps(self.operator)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state, operator=cloudpickle.loads(state["operator"]))

    def __copy__(self) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__.update(self.__dict__)
        return twin

    def with_columns(self) -> Self:
        twin = copy.copy(self)
        twin.gives_columns = True
        return twin

    def _measure(self) -> Array:
        weights, root = self.weights, np.sqrt(self.weights)[:, None]
        sums = self._transposed_times(weights[:, None])[:, 0]
        self.means = self.centre = sums / weights.sum() if self.centred else np.zeros(self.width)
        self.scale = np.ones(self.width)
        if not self.standardize:
            squares = sum(self.adjoint(root * signs) ** 2 for signs in _signs(_PROBES, self.rows))
            self.norms = np.sqrt(np.ravel(squares) / _PROBES)
            return np.zeros(self.width, dtype=bool)
        if self.width > _MOST_STANDARDIZED:
            raise ValueError(
                f"standardize takes a product with each column of a LinearOperator, and stops at "
                f"{_MOST_STANDARDIZED:,} columns; scale the operator, or put the norms in the weights of K"
            )
        spread = np.zeros(self.width)
        for j, mean in enumerate(self.means):
            column = products(self.operator, np.eye(1, self.width, j).T)
            if not self.centred or np.ptp(column[weights > 0]):
                spread[j] = np.linalg.norm(root * (column - mean))
        self.scale, self.norms = np.where(spread > 0, spread, 1.0), 1.0 * (spread > 0)
        return np.zeros(self.width, dtype=bool)

    @property
    def entries(self) -> int:
        return int(self.rows + self.width)

    @property
    def original(self) -> LinearOperator:
        return self.operator

    def _chosen(self, columns: Array) -> Array:
        return self._uncentred_times(sparse.eye_array(self.width, format="csc")[:, columns])

    def _uncentred_times(self, coef: Matrix) -> Array:
        if not sparse.issparse(coef):
            return products(self.operator, coef)
        advice = "randomized_divergence estimates the degrees of freedom from fits alone"
        check_dense(self.rows, coef.shape[1], "with a LinearOperator as X, this", advice)
        found, coef = np.empty((self.rows, coef.shape[1])), coef.tocsc()
        for at in range(coef.shape[1]):
            found[:, at] = self.operator.matvec(dense(coef[:, [at]])[:, 0])
        return found

    def _times(self, coef: Matrix) -> Array:
        product = self._uncentred_times(coef)
        return product - self.centre @ coef if self.centred else product

    def _transposed_times(self, residuals: Array) -> Array:
        return _by_column(self.operator.rmatvec, residuals, self.width)

    def _absolute_times(self, sizes: Array) -> Array:
        return np.maximum(*(np.abs(self._times(sizes * signs)) for signs in (1.0, *_signs(1, self.width))))

    def _absolute_transposed_times(self, sizes: Array, which: Array | slice) -> Array:
        found = np.maximum(*(np.abs(self.adjoint(sizes * signs)) for signs in (1.0, *_signs(1, self.rows))))
        return (found * self.scale[:, None])[which]
