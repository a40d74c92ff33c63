"""Support functions of the residual: the quantile and square-root losses, and that of any set."""

from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, as_fraction
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.balls import lower_balls
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.outliers import outlying
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ONE, say
from polarfit.penalties.sets.symbolic.pieces import derive
from polarfit.penalties.sets.symbolic.simple_sets import ball
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.certificate import ROUND_OFF
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.losses.base import Epigraph, Loss
from polarfit.problems.losses.location import Location
from polarfit.problems.losses.nonsmooth import LoweredLoss, NonSmooth, resolved_size, typical_size

# Rows that share a block are certified to 1e-10 of the largest, which past this ratio says little of the others.
_WIDEST_RANGE = 1e9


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
        is_rounding = np.abs(self.target) <= ROUND_OFF * np.abs(self.y)
        return resolved_size(np.where(is_rounding, 0.0, self.target)[self.weights > 0])

    def _gain(self, residual: cp.Expression, unit: float) -> cp.Expression:
        return cp.sum(cp.multiply(self.like(residual, self.target / unit, "y"), residual))


class Quantile(OfResidual):
    name = "quantile"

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

    def feasible_residual(self, residual: Array) -> Array:
        return np.clip(residual, (self.tau - 1) * self.w, self.tau * self.w)

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        tau = at.board.data("tau", np.array(self.tau), say("the level of the quantile"))
        return at.of_reals(at.kinked(at.y_i - at.eta_i, at.r_i, tau - 1, tau, at.inner(at.y, at.r)))


class SquareRoot(OfResidual):
    name = "square_root"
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

    def feasible_residual(self, residual: Array) -> Array:
        return residual / max(1.0, np.sqrt(np.sum(self.inverse_weights * residual**2)))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        error, slope = at.y - at.eta, at.r
        if at.is_weighted:
            rows = (lambda x: x) if at.rows.subset is None else (lambda x: nt.pick(x, at.rows.subset))
            roots = nt.root(rows(at.weights))
            error, slope = nt.hadamard(roots, rows(error)), nt.divided(rows(slope), roots)
        piece = ball(2, 1, at.board, at.flat(error), at.flat(slope), ONE)
        return at.of_reals(
            LossPiece(piece.value, at.inner(at.y, at.r), [*piece.membership, *piece.tight], piece.membership)
        )


class Support(OfResidual):
    name = "support_loss"
    is_sum_over_rows, has_fixed_size = False, True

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

    def on(self, y: Any, weights: Array, offset: Any = None) -> Self:
        loss = super().on(y, weights, offset)
        sizes = np.abs(loss.w * (loss.target - loss.rough_intercept())).ravel()
        huge = outlying(sizes) & (sizes > _WIDEST_RANGE * typical_size(sizes))
        if huge.any() and self.L.normal_form.box is None:
            raise ValueError(
                f"y is so large in row {np.argmax(huge) // loss.outputs} that the set {self.L!r}, which weighs the "
                "rows together, cannot resolve the others; correct that row or give it weight 0"
            )
        return loss

    def lower(self) -> LoweredLoss:
        return self._lowered_on(self.L.normal_form, self.weights, np.arange(self.L.dim))

    @property
    def value_size(self) -> float:
        form, signs = self.L.normal_form, np.random.default_rng(0).choice([-1.0, 1.0], self.y.shape)
        if not form.hidden and (gain := abs(form.C.support(form.A @ (self.w * signs).ravel()))):
            return self.spread * gain
        return float(self.spread * (queries.reach(form) or 1.0) * self.weights.sum())

    @property
    def growth(self) -> float:  # type: ignore[override]
        """As measured on every other row: 1 for a box, 0.5 for a ball, and 0 for the largest error."""
        half = np.repeat(np.arange(len(self.y)) % 2 == 0, self.outputs)
        part, whole = (self.L.support(1.0 * rows) + self.L.support(-1.0 * rows) for rows in (half, half | True))
        if half.all() or not 0 < part <= whole < np.inf:
            return 1.0
        return min(float(np.log(part / whole) / np.log(half.mean())), 1.0)

    def _value_on(self, eta: Array, rows: Array | slice) -> float:
        errors = np.zeros(eta.shape)
        errors[rows] = (self.w * (self.target - eta))[rows]
        return queries.support(self.L.normal_form, errors.ravel())

    def terms(self, eta: Array) -> Array:
        """The loss is no sum, so it is shared out by weight."""
        return np.where(self.weights > 0, self._value_on(eta, slice(None)), 0.0) * (self.weights / self.weights.sum())

    def held_out_deviance(self, eta: Array, train: Array, test: Array) -> float:
        return 2 * self._value_on(eta, test)

    def feasible_residual(self, residual: Array) -> Array | None:
        if not self.weights.all():
            return None
        return residual - self.w * access.excess(self.L, (residual / self.w).ravel()).reshape(residual.shape)

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        error, slope, link = at.y - at.eta, at.r, []
        if at.is_weighted:
            error, slope = nt.hadamard(at.weights, error), at.board.variable("v", at.shape)
            link = [nt.equal(at.r, nt.hadamard(at.weights, slope))]
        piece = derive(at.board, access.terms(self.L), at.flat(error), at.flat(slope), ONE)
        membership, gain = [*link, *piece.membership], at.inner(at.y, at.r)
        whole = LossPiece(piece.value, gain, [*membership, *piece.tight], membership, piece.domain, has_gradient=False)
        return at.of_reals(whole)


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
