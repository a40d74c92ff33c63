"""The Poisson loss, without its constant log y!."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, logsumexp

from polarfit.penalties.arrays import Array, as_array
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import say
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, Loss, one_column


class Poisson(Loss):
    name = "poisson"
    takes_counts = True
    divergence = "variables that the penalty leaves free separate some zero counts, whose means fall to 0"

    def read(self, y: Any) -> Array:
        counts = one_column(as_array(y, "y"), self.name)
        if (counts < 0).any():
            raise ValueError(f"the poisson loss needs counts, but y is negative in row {np.argmax(counts < 0)}")
        return counts

    @property
    def typical_curvature(self) -> float:
        return float(self.average[0]) or 1.0

    def rough_intercept(self) -> Array:
        if not self.average[0]:
            raise ValueError("y is all zero, so the intercept is unbounded below and a minimizer does not exist")
        return np.log(self.weights @ self.y) - logsumexp(self.offset, b=self.w)

    def level_guess(self) -> Array:
        return super().level_guess() if self.average[0] else np.zeros(self.offset.shape)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return np.exp(predictor)

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        eta = signal / signal.std()
        return rng.poisson(np.exp(0.5 + 0.5 * (eta - eta.mean()))).astype(float)

    def terms(self, eta: Array) -> Array:
        return (self.variance(eta) - self.w * self.y * (eta + self.offset))[:, 0]

    def saturated_terms(self) -> Array:
        return self.weights * (self.y + entr(self.y))[:, 0]

    def residual(self, eta: Array) -> Array:
        return self.w * self.y - self.variance(eta)

    def variance(self, eta: Array) -> Array:
        return self.w * np.exp(np.where(self.w > 0, eta + self.offset, 0))

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        # Counts are measured in their average, so that the exponential cones stay of order 1.
        level, full = self.typical_curvature, self.with_offset(eta)
        terms = cp.exp(full - np.log(level)) - cp.multiply(self.like(eta, self.y / level, "y/mean(y)"), full)
        return self.total(terms, unit / level), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        level, (mean, needs) = self.typical_curvature, self.dual_mean(residual)
        terms = cp.entr(mean / level) + (1 - np.log(level)) / level * mean
        return self.less_offset(self.total(terms, unit / level), residual, unit), needs

    def recession(self, change: cp.Expression) -> Epigraph:
        present = self.w > 0
        needs = [cp.multiply(present, change) <= 0, cp.multiply(present & (self.y > 0), change) >= 0]
        return -cp.sum(cp.multiply(present, change)), needs

    def feasible_residual(self, residual: Array) -> Array:
        return np.minimum(residual, self.w * self.y)

    def conjugate_value(self, residual: Array) -> float:
        mean = np.maximum(self.y - residual * self.inverse_weights, 0)
        return float(np.sum(self.w * (mean + entr(mean)) - self.offset * residual))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        mu, definition = at.mean()
        return LossPiece(
            at.total(nt.exp(at.eta_i) - nt.times(at.y_i, at.eta_i)),
            at.total(mu - nt.x_log_x(mu)),
            at.is_residual(at.y_i - nt.exp(at.eta_i)),
            at.each(nt.at_least(mu, 0)),
            recovery=at.each(nt.equal(at.eta_i, nt.log(mu))),
            definitions=[definition],
            mean_at_zero=1,
            response=say("the counts"),
        )
