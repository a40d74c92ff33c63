"""Support functions of the residual: the quantile and square-root losses, and that of any set."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, as_fraction
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.balls import lower_balls
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.solver import queries
from polarfit.problems.losses.base import Epigraph, Loss
from polarfit.problems.losses.location import Location
from polarfit.problems.losses.nonsmooth import LoweredLoss, NonSmooth, typical_size


class OfResidual(NonSmooth, Location):
    def _lowered_on(self, form: NormalForm, factors: Array, entries: Array) -> LoweredLoss:
        """h at some entries of the flattened residual, each times its row's factor."""
        factors = np.repeat(factors, self.outputs)
        E = sparse.diags_array(-factors, format="csr")[entries]
        return LoweredLoss(form, E, (factors * self.target.ravel())[entries])

    @property
    def _present(self) -> Array:
        return np.flatnonzero(np.repeat(self.weights, self.outputs))

    @property
    def spread(self) -> float:
        return typical_size(self.target[self.weights > 0])

    def _gain(self, residual: cp.Expression, unit: float) -> cp.Expression:
        return cp.sum(cp.multiply(self.like(residual, self.target / unit, "y"), residual))


class Quantile(OfResidual):
    name, latex = "quantile", r"\sum_i \max\left(\tau (y_i - \eta_i), (\tau - 1)(y_i - \eta_i)\right)"

    def __init__(self, tau: float) -> None:
        self.tau = as_fraction(tau, "tau")
        self.parameters = (self.tau,)

    def lower(self) -> LoweredLoss:
        weights = np.repeat(self.weights, self.outputs)[self._present]
        box = Lowered.of(Intervals((self.tau - 1) * weights, self.tau * weights)).finish()
        return self._lowered_on(box, np.ones(len(self.y)), self._present)

    def terms(self, eta: Array) -> Array:
        error = self.target - eta
        return self.weights * np.maximum(self.tau * error, (self.tau - 1) * error).sum(axis=1)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        error = self.like(eta, self.target, "y") - eta
        return self.total(cp.maximum(self.tau * error, (self.tau - 1) * error), unit), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        weights = self.like(residual, self.w, "w")
        return self._gain(residual, unit), [residual >= (self.tau - 1) * weights, residual <= self.tau * weights]


class SquareRoot(OfResidual):
    name, latex = "square_root", r"\|y - \eta\|_2"
    is_sum_over_rows, is_root_of_squares, growth = False, True, 0.5

    def lower(self) -> LoweredLoss:
        ball = lower_balls(np.array([len(self._present)]), 2, np.ones(1)).finish()
        return self._lowered_on(ball, np.sqrt(self.weights), self._present)

    def baseline(self) -> Array:
        return self.weights @ self.target / self.weights.sum()

    @property
    def spread(self) -> float:
        return float(self.residual_size() / np.sqrt(self.weights.sum())) or 1.0

    @property
    def value_size(self) -> float:
        return float(self.spread * np.sqrt(self.weights.sum()))

    def deviances(self, eta: Array) -> Array:
        """The squared errors, which order fits as the loss does, and which add up over rows."""
        return self.weights * ((self.target - eta) ** 2).sum(axis=1)

    def terms(self, eta: Array) -> Array:
        squares = self.deviances(eta)
        return squares / (np.sqrt(squares.sum()) or 1.0)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        error = self.like(eta, self.target, "y") - eta
        if (self.weights != 1).any():
            error = cp.multiply(self.like(eta, np.sqrt(self.w), "sqrt(w)"), error)
        return cp.norm(cp.vec(error, order="C")) / unit, []


class Support(OfResidual):
    name, latex = "support_loss", r"h_L(y - \eta)"
    is_sum_over_rows = False

    def __init__(self, L: ConvexSet) -> None:
        if not isinstance(L, ConvexSet):
            raise TypeError(f"support_loss takes a convex set with a coordinate for each row, not {type(L).__name__}")
        self.L = L
        self.parameters = (L,)

    def read(self, y: Array) -> Array:
        values = super().read(y)
        if values.size != self.L.dim:
            raise ValueError(f"the loss's set {self.L!r} has dimension {self.L.dim}, but y has {values.size} entries")
        return values

    def lower(self) -> LoweredLoss:
        return self._lowered_on(self.L.normal_form, self.weights, np.arange(self.L.dim))

    @property
    def value_size(self) -> float:
        form, signs = self.L.normal_form, np.random.default_rng(0).choice([-1.0, 1.0], self.y.shape)
        if not form.hidden and (gain := abs(form.C.support(form.A @ (self.w * signs).ravel()))):
            return self.spread * gain
        return float(self.spread * (queries.reach(form) or 1.0) * self.weights.sum())

    def _value_on(self, eta: Array, rows: Array | slice) -> float:
        errors = np.zeros(eta.shape)
        errors[rows] = (self.w * (self.target - eta))[rows]
        return queries.support(self.L.normal_form, errors.ravel())

    def terms(self, eta: Array) -> Array:
        """The loss is no sum, so it is shared out by weight."""
        return np.where(self.weights > 0, self._value_on(eta, slice(None)), 0.0) * (self.weights / self.weights.sum())

    def held_out_deviance(self, eta: Array, train: Array, test: Array) -> float:
        return 2 * self._value_on(eta, test)


def quantile(tau: float) -> Loss:
    """The loss max(tau r, (tau - 1) r) for r = y - eta, which fits the tau quantile of y. Its set is a box.

    >>> import polarfit as pf
    >>> pf.Problem([[1], [1], [1]], [1, 2, 100], pf.lasso(1), quantile(0.5)).solve(0).coef.round(12)
    array([2.])
    """
    return Quantile(tau)


def support_loss(L: ConvexSet) -> Loss:
    """The loss h_L(w * (y - eta)), for a set with a coordinate for each entry of y. It confines the residual to L.

    >>> import polarfit as pf
    >>> worst_error = support_loss(pf.Ball(3, 1))
    >>> pf.Problem([[1], [1], [1]], [1, 2, 9], pf.lasso(1), worst_error).solve(0).coef.round(12)
    array([5.])
    """
    return Support(L)
