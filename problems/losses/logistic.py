"""The logistic loss, for two classes or for proportions."""

from decimal import Decimal
from numbers import Real
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, expit, logit

from polarfit.penalties.arrays import Array
from polarfit.penalties.labels import categories
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import Notation
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, Loss, read_classes


def _are_proportions(levels: Any) -> bool:
    if levels.dtype.kind != "f" and not all(isinstance(level, Real | Decimal) for level in levels):
        return False
    values = np.asarray(levels, dtype=float)
    return bool(((values >= 0) & (values <= 1)).all() and (values % 1).any())


class Logistic(Loss):
    name = "logistic"
    takes_classes = True
    divergence = "the classes are separable by variables that the penalty leaves free"

    def read(self, y: Any) -> Array:
        labels = categories(y, "y")
        if not labels.ordered and _are_proportions(labels.categories):
            return np.asarray(labels.categories, dtype=float)[labels.codes, None]
        self.ordered = bool(labels.ordered)
        self.classes, codes = read_classes(y, labels, self.weights, self.name)
        if len(self.classes) > 2:
            raise ValueError(f'y has {len(self.classes)} classes; use loss="multinomial" for more than two')
        return codes[:, None].astype(float)

    @property
    def response(self) -> Any:
        return self.y[:, 0] if self.classes is None else self.classes[self.y[:, 0].astype(int)]

    @property
    def typical_curvature(self) -> float:
        return float(self.average[0] * (1 - self.average[0]))

    def rough_intercept(self) -> Array:
        return logit(self.average) - self.offset.mean()

    mean = staticmethod(expit)

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        return (rng.random(len(signal)) < expit(signal / signal.std())).astype(float)

    def terms(self, eta: Array) -> Array:
        full = eta + self.offset
        return self.weights * (np.log1p(np.exp(-np.abs(full))) + ((full > 0) - self.y) * full)[:, 0]

    def saturated_terms(self) -> Array:
        return self.weights * (entr(self.y) + entr(1 - self.y))[:, 0]

    def residual(self, eta: Array) -> Array:
        # Taken from the nearer tail, which keeps its digits when a probability is almost 1.
        full = eta + self.offset
        tail = expit(-np.abs(full))
        return self.w * np.where(full > 0, self.y - 1 + tail, self.y - tail)

    def variance(self, eta: Array) -> Array:
        tail = expit(-np.abs(eta + self.offset))
        return self.w * tail * (1 - tail)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        full = self.with_offset(eta)
        return self.total(cp.logistic(full) - cp.multiply(self.like(eta, self.y, "y"), full), unit), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        mean, needs = self.dual_mean(residual)
        return self.less_offset(self.total(cp.entr(mean) + cp.entr(1 - mean), unit), residual, unit), needs

    def recession(self, change: cp.Expression) -> Epigraph:
        can_fall, can_rise = self.w * (self.y < 1), self.w * (self.y > 0)
        needs = [cp.multiply(can_fall > 0, change) <= 0, cp.multiply(can_rise > 0, change) >= 0]
        return cp.sum(cp.multiply(np.sign(can_rise) - np.sign(can_fall), change)), needs

    def feasible_residual(self, residual: Array) -> Array:
        return np.clip(residual, self.w * (self.y - 1), self.w * self.y)

    def conjugate_value(self, residual: Array) -> float:
        mean = np.clip(self.y - residual * self.inverse_weights, 0, 1)
        return float(np.sum(self.w * (entr(mean) + entr(1 - mean)) - self.offset * residual))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        softplus = Notation("log(1 + exp({0}))", r"\log(1 + \exp({0}))", "cp.logistic({0})")
        mu, definition = at.mean()
        piece = LossPiece(
            at.total(softplus(at.eta_i) - nt.times(at.y_i, at.eta_i)),
            -at.total(nt.x_log_x(mu) + nt.x_log_x(1 - mu)),
            at.is_residual(at.y_i - 1 / (1 + nt.exp(-at.eta_i))),
            at.each(nt.at_least(mu, 0), nt.at_most(mu, 1)),
            recovery=at.each(nt.equal(at.eta_i, nt.log(mu / (1 - mu)))),
            definitions=[definition],
            mean_at_zero=0.5,
        )
        return piece if self.classes is None else at.of_two_classes(piece, self.classes, 0)
