"""Huber's loss: quadratic near 0, and linear beyond delta."""

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array, as_scale
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import Notation, Symbol, say
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, Loss
from polarfit.problems.losses.location import LARGEST_RESPONSE, Location


class Huber(Location):
    name = "huber"
    is_strictly_convex = is_canonical = is_twice_differentiable = False

    def __init__(self, delta: float) -> None:
        self.delta = as_scale(delta, "delta", positive=True)
        if self.delta > LARGEST_RESPONSE:
            raise ValueError(f'delta is {self.delta:g}, whose square overflows; use loss="squared"')
        self.parameters, self.clipped_at = (self.delta,), self.delta

    @property
    def typical_curvature(self) -> float:
        """The slope over the residual, at the null model."""
        sizes = np.abs(self.target - self.rough_intercept())[self.weights > 0]
        return float(np.mean(self.delta / np.maximum(sizes, self.delta)))

    def terms(self, eta: Array) -> Array:
        error = self.target - eta
        slope = np.clip(error, -self.delta, self.delta)
        return self.weights * (slope * (error - slope / 2)).sum(axis=1)

    def residual(self, eta: Array) -> Array:
        return self.w * np.clip(self.target - eta, -self.delta, self.delta)

    def variance(self, eta: Array) -> Array:
        return self.w * (np.abs(self.target - eta) <= self.delta)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        error = (self.like(eta, self.target, "y") - eta) / self.delta
        return self.total(cp.huber(error), 2 * unit / self.delta**2), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        slope = cp.multiply(self.like(residual, self.inverse_weights / self.delta, "1/(w delta)"), residual)
        gain = cp.sum(cp.multiply(self.like(residual, self.target / unit, "y"), residual))
        bound = cp.abs(residual / self.delta) <= self.like(residual, self.w, "w")
        return gain - self.total(cp.square(slope), 2 * unit / self.delta**2), [bound]

    def feasible_residual(self, residual: Array) -> Array:
        return np.clip(residual, -self.delta * self.w, self.delta * self.w)

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        delta, e = at.board.data("delta", np.array(self.delta), say("the threshold of Huber's loss")), Symbol("e")
        term = Notation("H({0})", "H({0})", "(cp.huber({0}, {1}) / 2)")
        inner, outer = 0.5 * nt.square(e), delta * nt.absolute(e) - 0.5 * nt.square(delta)
        at.board.remark(
            say("{} is {} if {}, and otherwise {}.", term(e, delta), inner, nt.at_most(nt.absolute(e), delta), outer)
        )
        error, size, bound = at.y_i - at.eta_i, nt.absolute(at.r_i), delta * at.w_i
        piece = LossPiece(
            at.total(term(error, delta)),
            at.quadratic_conjugate,
            at.is_residual(nt.greatest([-delta, nt.lesser(delta, error)])),
            at.each(nt.at_most(size, bound)),
            recovery=[at.i.where(nt.equal(at.eta_i, at.y_i - at.r_i / at.w_i), nt.below(size, bound))],
        )
        return at.of_reals(piece)


def huber(delta: float) -> Loss:
    """The loss 0.5 r^2 where abs(r) <= delta, and delta abs(r) - 0.5 delta^2 elsewhere, for r = y - eta.

    >>> import polarfit as pf
    >>> pf.Problem([[1], [1], [1]], [1, 2, 100], pf.lasso(1), huber(1)).solve(0).coef.round(12)
    array([2.])
    """
    return Huber(delta)
