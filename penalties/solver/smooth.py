"""The smooth part f of a program."""

from abc import ABC, abstractmethod
from typing import NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.outliers import without_dust


class Conjugate(NamedTuple):
    """The dual side of f in CVXPY: `value` is at most f(x) + pull'x for all x, under `constraints`."""

    value: cp.Expression
    pull: cp.Expression
    constraints: list[cp.Constraint]


class LeastSquares(NamedTuple):
    """0.5 ||T x - target||^2 + slope'x."""

    T: Matrix
    target: Array
    slope: Array | float = 0.0


class Smooth(ABC):
    units: Array  # the natural size of each variable, or NaN where f has no say
    value_unit: float | None = None  # the natural size of f
    least_value = -np.inf  # a lower bound on f
    entries = matrix_side = 0  # the nonzeros of its conic form, and the order of its largest semidefinite block

    @abstractmethod
    def value(self, x: Array) -> float: ...

    @abstractmethod
    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        """The gradient, linearized to x + lag."""

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, Array | None]:
        """For each entry of the gradient, the total size of its terms, and that of the data behind them, if any."""
        return np.abs(self.gradient(x, lag)), None

    @cached_property
    def data_at_origin(self) -> Array:
        """The data behind the gradient at 0, which no error of a solver can change."""
        data = self.terms(np.zeros(len(self.units)))[1]
        return np.zeros(len(self.units)) if data is None else without_dust(data)

    def least_curvature(self, x: Array) -> Array | float:
        """A diagonal that the Hessian exceeds near x."""
        return 0.0

    def root(self, x: Array, directions: Matrix) -> Matrix:
        """T @ directions for some T whose Gram matrix T'T is the Hessian."""
        return sparse.csr_array((0, directions.shape[1]))

    def least_squares(self) -> LeastSquares | None:
        """f up to a constant, if it is quadratic. The conic solver then needs no CVXPY model of it."""
        return None

    @abstractmethod
    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        """f / unit in CVXPY up to a constant, written so that its own variables are of order 1."""

    def conjugate(self, unit: float) -> Conjugate:
        """The dual side of f, with its value divided by `unit`."""
        raise NotImplementedError(f"{type(self).__name__} has no dual form")


class Linear(Smooth):
    """f(x) = slope'x."""

    def __init__(self, slope: Array, units: Array | None = None) -> None:
        self.slope = slope
        self.units = np.full(len(slope), np.nan) if units is None else units

    def value(self, x: Array) -> float:
        return float(self.slope @ x)

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self.slope

    def least_squares(self) -> LeastSquares:
        return LeastSquares(np.zeros((0, len(self.slope))), np.zeros(0), self.slope)

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        return (self.slope / unit) @ x, []


class Distance(Smooth):
    """f(x) = 0.5 value_unit ||(x - point) / units||^2."""

    value_unit: float
    least_value = 0.0

    def __init__(self, point: Array, units: Array, value_unit: float) -> None:
        self.point, self.units, self.value_unit = point, units, value_unit
        self._root = np.sqrt(value_unit) / units

    @classmethod
    def euclidean(cls, point: Array, size: float) -> "Distance":
        return cls(point, np.full(len(point), size), size * size)

    def value(self, x: Array) -> float:
        return 0.5 * float(np.sum((self._root * (x - self.point)) ** 2))

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self._root**2 * (x - self.point if lag is None else x - self.point + lag)

    def terms(self, x: Array, lag: Array | None = None) -> tuple[Array, Array | None]:
        return np.abs(self.gradient(x, lag)), self._root**2 * (np.abs(x) + np.abs(self.point))

    def least_curvature(self, x: Array) -> Array:
        return self._root**2

    def root(self, x: Array, directions: Matrix) -> Matrix:
        return scale_rows(self._root, directions)

    def least_squares(self) -> LeastSquares:
        return LeastSquares(sparse.diags_array(self._root), self._root * self.point)

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        return 0.5 * cp.sum_squares(cp.multiply(self._root / np.sqrt(unit), x - self.point)), []
