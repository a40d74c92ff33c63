"""The multinomial loss, with a column of coefficients for every class."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from scipy.special import entr, softmax

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.labels import categories
from polarfit.penalties.sets.display import listing
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import OPEN, Notation, say
from polarfit.penalties.sizes import MOST_DENSE, check_dense
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, Loss, read_classes


class Multinomial(Loss):
    pointwise = is_strictly_convex = False
    ignores_common_shift = takes_classes = True
    name = "multinomial"
    divergence = "the classes are separable by variables that the penalty leaves free"
    is_vector = False
    classes: Array

    def read(self, y: Any) -> Array:
        labels = categories(y, "y")
        self.ordered = bool(labels.ordered)
        self.classes, self.codes = read_classes(y, labels, self.weights, self.name)
        if labels.categories.inferred_type in ("floating", "decimal") and (self.classes % 1).any():
            raise ValueError("the multinomial loss needs class labels, but y holds fractions")
        count, limit = len(self.classes), max(MOST_DENSE, 100 * len(self.codes))  # a hundred classes are always allowed
        check_dense(len(self.codes), count, f"the multinomial loss with {count:,} classes", "merge rare classes", limit)
        return (self.codes[:, None] == np.arange(len(self.classes))).astype(float)

    @property
    def response(self) -> Any:
        return self.classes[self.codes]

    @property
    def typical_curvature(self) -> float:
        return float(np.mean(self.average * (1 - self.average)))

    def rough_intercept(self) -> Array:
        return np.log(self.average) - self.offset.mean(axis=0)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return softmax(predictor, axis=1)

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        return 3 * np.argsort(np.argsort(signal / signal.std() + 2 * rng.normal(size=len(signal)))) // len(signal)

    def terms(self, eta: Array) -> Array:
        full = eta + self.offset
        margins = full - (self.y * full).sum(axis=1, keepdims=True)
        return self.weights * np.logaddexp.reduce(margins, axis=1)

    def residual(self, eta: Array) -> Array:
        # The true class takes the sum of the others, which keeps its digits when its probability is almost 1.
        others = self.w * (1 - self.y) * self.mean(eta + self.offset)
        return self.y * others.sum(axis=1, keepdims=True) - others

    def variance(self, eta: Array) -> Array:
        probabilities = self.mean(eta + self.offset)
        return self.w * probabilities * (1 - probabilities)

    def hessian_scales(self, eta: Array) -> Array:
        return self.w * self.mean(eta + self.offset)

    def hessian(self, eta: Array) -> Callable[[Array], Array]:
        probabilities = self.mean(eta + self.offset)
        weighted = self.w * probabilities
        return lambda change: weighted * (change - np.einsum("ij,ij->i", probabilities, change)[:, None])

    def whiten(self, eta: Array, changes: Matrix) -> Matrix:
        probabilities = self.mean(eta + self.offset)[..., None]
        by_class = dense(changes).reshape(*eta.shape, changes.shape[1])
        centred = by_class - (probabilities * by_class).sum(axis=1, keepdims=True)
        return (np.sqrt(self.w[..., None] * probabilities) * centred).reshape(changes.shape)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        full = self.with_offset(eta)
        own = cp.sum(cp.multiply(self.like(eta, self.y, "y"), full), axis=1)
        return self.total(cp.log_sum_exp(full, axis=1) - own, unit), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        mean, needs = self.dual_mean(residual)
        value = self.less_offset(self.total(cp.entr(mean), unit), residual, unit)
        return value, [cp.sum(mean, axis=1) == 1, *needs]

    def recession(self, change: cp.Expression) -> Epigraph:
        lead = cp.multiply(self.w > 0, cp.sum(cp.multiply(self.y, change), axis=1, keepdims=True) - change)
        return cp.sum(lead), [lead >= 0]

    def feasible_residual(self, residual: Array) -> Array:
        others = np.minimum(residual, 0) * (1 - self.y)
        lost = -others.sum(axis=1, keepdims=True)
        others *= np.divide(self.w, lost, out=np.ones(self.w.shape), where=lost > self.w)
        return others - self.y * others.sum(axis=1, keepdims=True)

    def conjugate_value(self, residual: Array) -> float:
        mean = np.maximum(self.y - residual * self.inverse_weights, 0)
        return float(np.sum(self.w * entr(mean) - self.offset * residual))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        by_row = Notation("sum_k {0:o}", r"\sum_k {0:o}", "cp.sum({0}, axis=1, keepdims=True)", OPEN)
        log_sum = Notation(
            "log(sum_k exp({0}))", r"\log \sum_k \exp({0})", "cp.log_sum_exp({0}, axis=1, keepdims=True)", OPEN
        )
        (mu, definition), classes = at.mean(), at.classes(self.classes)
        log_probability = at.eta_i - log_sum(at.eta_i)
        return LossPiece(
            at.rows.sum(nt.times(at.w_i, log_sum(at.eta_i) - by_row(nt.times(at.y_i, at.eta_i)))),
            -at.total(nt.x_log_x(mu)),
            at.is_residual(at.y_i - nt.exp(log_probability)),
            [at.i.each(nt.at_least(mu, 0)), at.rows.each(nt.equal(by_row(mu), 1))],
            recovery=at.each(nt.equal(log_probability, nt.log(mu))),
            definitions=[definition],
            response=say("the indicators of the classes {}", nt.label(listing(self.classes.tolist(), str, ", "))),
            preamble=[f"y = 1.0 * (np.reshape(np.asarray(y), (-1, 1)) == {classes.name})"],
        )
