"""The hinge loss of a support vector machine."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.special import expit

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.labels import categories
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, read_classes
from polarfit.problems.losses.nonsmooth import LoweredLoss, NonSmooth


class Hinge(NonSmooth):
    """y holds the signs: +1 for the second class, and -1 for the first."""

    name = "hinge"
    takes_classes, spread = True, 1.0

    def read(self, y: Any) -> Array:
        labels = categories(y, "y")
        if len(labels.categories) > 2:
            raise ValueError(f"y has {len(labels.categories)} classes, but the hinge loss takes two")
        self.ordered = bool(labels.ordered)
        self.classes, codes = read_classes(y, labels, self.weights, self.name)
        return 2.0 * codes[:, None] - 1

    @property
    def response(self) -> Any:
        assert self.classes is not None
        return self.classes[(self.y[:, 0] > 0).astype(int)]

    def lower(self) -> LoweredLoss:
        present, signs = np.flatnonzero(self.weights), self.y[:, 0]
        box = Lowered.of(Intervals(np.zeros(len(present)), self.weights[present])).finish()
        E = sparse.diags_array(-signs, format="csr")[present]
        return LoweredLoss(box, E, (1 - signs * self.offset[:, 0])[present])

    def rough_intercept(self) -> Array:
        return -np.median(self.offset, axis=0)

    def terms(self, eta: Array) -> Array:
        return self.weights * np.maximum(1 - self.y * (eta + self.offset), 0)[:, 0]

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        return np.where(rng.random(len(signal)) < expit(signal / signal.std()), 1.0, -1.0)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        return self.total(cp.pos(1 - cp.multiply(self.like(eta, self.y, "s"), self.with_offset(eta))), unit), []

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        share = cp.multiply(self.like(residual, self.y, "s"), residual)
        needs = [share >= 0, share <= self.like(residual, self.w, "w")]
        return self.less_offset(cp.sum(share) / unit, residual, unit), needs

    def feasible_residual(self, residual: Array) -> Array:
        return self.y * np.clip(self.y * residual, 0, self.w)

    def conjugate_value(self, residual: Array) -> float:
        return float(np.sum((self.y - self.offset) * residual))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        assert self.classes is not None
        margin, share = nt.times(at.y_i, at.eta_i), nt.times(at.y_i, at.r_i)
        piece = at.kinked(1 - margin, share, 0, 1, at.i.sum(share))
        return at.of_two_classes(piece, self.classes, -1)
