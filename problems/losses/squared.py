"""Least squares, for a vector or a matrix response."""

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.outliers import outlying
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph
from polarfit.problems.losses.location import Location


class Squared(Location):
    name = "squared"
    typical_curvature, is_quadratic = 1.0, True

    def baseline(self) -> Array:
        # The mean of the differences from one entry is exact for a constant response.
        anchor = self.target[np.argmax(self.weights)]
        return anchor + self.weights @ (self.target - anchor) / self.weights.sum()

    @property
    def extreme_rows(self) -> Array | None:
        found = outlying(np.abs(self.target).max(axis=1) * (self.weights > 0))
        return found if found.any() else None

    def starting_intercept(self) -> Array:
        if (extreme := self.extreme_rows) is None:
            return self.baseline()
        return np.average(self.target[~extreme], axis=0, weights=self.weights[~extreme])

    def terms(self, eta: Array) -> Array:
        return 0.5 * np.einsum("ij,ij->i", self.residual(eta), self.target - eta)

    def residual(self, eta: Array) -> Array:
        return self.w * (self.target - eta)

    def evaluate(self, etas: Array) -> tuple[Array, Array]:
        residuals = self.residual(etas)
        return 0.5 * np.einsum("lij,lij->l", residuals, self.target - etas), residuals

    def variance(self, eta: Array) -> Array:
        return np.broadcast_to(self.w, eta.shape)

    def _half_square(self, error: cp.Expression, weights: Array) -> cp.Expression:
        if not (weights == 1).all():
            error = cp.multiply(self.like(error, np.sqrt(weights), "sqrt(w)"), error)
        return 0.5 * cp.sum_squares(error)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        return self._half_square(self.like(eta, self.target, "y") - eta, self.w / unit), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        mean, needs = self.dual_mean(residual)
        fit = mean - self.like(mean, self.offset, "offset") if self.offset.any() else mean
        return self.value(0 * self.y) / unit - self._half_square(fit, self.w / unit), needs

    def feasible_residual(self, residual: Array) -> Array:
        return residual

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        if at.is_weighted:
            value, conjugate = 0.5 * at.total(nt.square(at.y_i - at.eta_i)), at.quadratic_conjugate
            condition = at.is_residual(at.y_i - at.eta_i)
            recovery = at.each(nt.equal(at.eta_i, at.y_i - at.r_i / at.w_i))
        else:
            squares = nt.squared_frobenius if at.outputs else nt.squared_norm
            value, conjugate = 0.5 * squares(at.y - at.eta), 0.5 * squares(at.y) - 0.5 * squares(at.y - at.r)
            condition, recovery = [nt.equal(at.r, at.y - at.eta)], [nt.equal(at.eta, at.y - at.r)]
        return at.of_reals(LossPiece(value, conjugate, condition, recovery=recovery, mean_at_zero=0))
