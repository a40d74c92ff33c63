"""What losses without a gradient share: each is a support function of an affine map of the predictor."""

from abc import abstractmethod
from typing import NamedTuple, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, Sparse
from polarfit.penalties.caching import cached_property
from polarfit.penalties.lowering.normal_form import NormalForm, multiply
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.outliers import lowest_tier, ordinary_top, without_dust
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Linear
from polarfit.penalties.solver.solve import solve_certified
from polarfit.problems.losses.base import Epigraph, Loss

# A unit of the predictor is at most this many times the lowest tier of the data, which so keeps five certified digits.
_ABOVE_LOWEST = 1e5


def _compressed(matrix: Matrix) -> Sparse:
    """SciPy's own conversion of a dense matrix sorts its entries, which takes several times as long."""
    if sparse.issparse(matrix):
        return sparse.csr_array(matrix)
    height, width = matrix.shape
    places = np.tile(np.arange(width, dtype=np.int32), height), width * np.arange(height + 1)
    rows = sparse.csr_array((matrix.ravel(), *places), shape=matrix.shape)
    rows.eliminate_zeros()
    return rows


class LoweredLoss(NamedTuple):
    """loss(eta) = h(E eta + offset), for the set whose normal form is given. eta is flattened by rows."""

    form: NormalForm
    E: Sparse
    offset: Array

    def through(self, changes: Matrix) -> Term:
        """The loss as a term in variables that change the predictor by the columns of `changes`."""
        return Term(self.form, _compressed(self.E @ changes), self.offset, follows_lam=False)

    def residual(self, multiplier: Array) -> Array:
        """Minus the subgradient in eta that a point of the form's C stands for."""
        return -((multiplier @ self.form.A) @ self.E)


def typical_size(values: Array) -> float:
    """The median magnitude of those that are not 0, and 1 if all are."""
    return float(np.median(np.abs(values[values != 0]))) if values.any() else 1.0


def resolved_size(values: Array) -> float:
    """The typical size, unless huge values are the majority and the others could not be resolved beside it."""
    sizes = without_dust(np.abs(values))
    return min(typical_size(values), _ABOVE_LOWEST * lowest_tier(sizes) or 1.0)


class NonSmooth(Loss):
    """The residual is a multiplier, which only a fit knows."""

    is_smooth = is_strictly_convex = is_twice_differentiable = is_canonical = is_likelihood = False

    @abstractmethod
    def lower(self) -> LoweredLoss:
        """The loss with its weights and its offset."""

    @cached_property
    def lowered(self) -> LoweredLoss:
        return self.lower()

    def shifted(self, level: Array) -> Self:
        moved = super().shifted(level)
        moved.__dict__.pop("lowered", None)
        return moved

    @property
    @abstractmethod
    def spread(self) -> float:
        """The order of the change of eta that a fit makes in one row."""

    @property
    def value_size(self) -> float:
        """The order of what that change, in every row, gains."""
        return float(self.spread * np.minimum(self.weights, ordinary_top(self.weights)).sum() / 2)

    @property
    def typical_curvature(self) -> float:
        """That of a quadratic with the same spread and gain."""
        return float(self.value_size / self.weights.sum() / self.spread / self.spread)

    def starting_intercept(self) -> Array:
        return self.rough_intercept()

    def baseline(self) -> Array:
        level, k = self.rough_intercept(), self.outputs
        moved = self.shifted(level)
        M, C, offset, _ = stack([moved.lowered.through(np.tile(np.eye(k), (len(self.y), 1)))], k)
        program = ScaledProgram(Linear(np.zeros(k), np.full(k, moved.spread)), M, C, offset)
        # The widest row would set the unit, and beside an outlier any intercept would then pass.
        program = program.in_value_units(moved.value_size / program.value_unit)
        return level + solve_certified(program, "the intercept").natural.x[:k]

    def residual(self, eta: Array) -> Array:
        raise ValueError(f"the {self.name} loss is not smooth, so its residual is a multiplier that only a fit has")

    variance = residual

    @staticmethod
    def mean(predictor: Array) -> Array:
        return predictor

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        form, E, offset = self.lowered
        value, needs = form.epigraph(multiply(E, cp.vec(eta, order="C"), "E") + offset)
        return value / unit, needs

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        form, E, offset = self.lowered
        u = cp.Variable(form.dim, name="slope")
        link = cp.vec(residual, order="C") == multiply(-E.T, u, "-E.T")
        return offset / unit @ u, [link, *form.constraints(u, 1)]
