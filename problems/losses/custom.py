"""A loss that a user writes in CVXPY."""

from collections.abc import Callable
from itertools import product
from typing import Any, Self

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Power
from cvxpy.atoms.elementwise.huber import HuberAtom
from scipy import sparse
from scipy.special import expit

from polarfit.penalties.arrays import Array, as_array
from polarfit.penalties.caching import cached_property
from polarfit.penalties.lowering.audit import exact_constraints, exact_expression
from polarfit.penalties.lowering.conic_data import conic_data, cvxpy_lock
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ONE, say
from polarfit.penalties.sets.symbolic.normal_forms import conic_split
from polarfit.penalties.sets.symbolic.transcript import transcribe
from polarfit.penalties.solver.scaling import power_of_two
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.homogeneous import lower_with_constant
from polarfit.problems.losses.base import Epigraph, Loss
from polarfit.problems.losses.formula import Formula, formula_of
from polarfit.problems.losses.nonsmooth import LoweredLoss, NonSmooth, resolved_size, typical_size
from polarfit.problems.losses.piecewise import lines_of, lower_lines
from polarfit.problems.snapshot import Snapshot

_SOURCE = "the custom loss"
# Beyond this predictor a term counts as being at infinity. Its square does not overflow.
_FAR = 1e100
# Halvings of asinh(eta) that leave a term within round-off of its least value.
_BISECTIONS = 40
# A predictor that misses the domain of its term by less than this share of the largest is on its edge.
_OUTSIDE = 1e-9


def _in_own_units(node: Any, count: int) -> Any:
    """The same expression, with each power taken of an argument of order 1, since its cone compares that with 1."""
    if node.is_constant() or not node.args:
        return node
    if isinstance(node, Power | HuberAtom) and (lines := lines_of(node.args[0], count)) is not None:
        levels = lines[:, 1]
        unit = float(power_of_two(typical_size(levels - np.median(levels, axis=1, keepdims=True))))
        if isinstance(node, Power):
            return unit ** float(node.p.value) * node.copy([node.args[0] / unit])
        return unit**2 * cp.huber(node.args[0] / unit, node.M.value / unit)
    return node.copy([_in_own_units(arg, count) for arg in node.args])


class Custom(NonSmooth):
    """Any convex expression. Its epigraph is a cone once the constants are a variable that is held at 1."""

    name = "custom_loss"
    outputs = 1
    lines: Array | None  # whose greatest is each term, if the terms are piecewise linear

    def __init__(self, function: Snapshot) -> None:
        self.function = function
        self.parameters = (function,)

    def read(self, y: Any) -> Array:
        values = as_array(y, "y")
        if values.ndim > 2:
            raise ValueError(f"y must be a vector or a matrix, but has shape {values.shape}")
        return values.reshape(len(values), -1)

    def on(self, y: Any, weights: Array, offset: Any = None) -> Any:
        loss = Loss.on(Custom(self.function), y, weights, offset)
        with cvxpy_lock:
            terms = loss._checked_terms(cp.Variable(len(loss.y), name="eta"))
            formula = formula_of(terms)
            loss.lines = lines_of(terms, len(loss.y))
        smooth = None if formula is None else SmoothCustom.of(loss, formula)
        return smooth or loss

    def _checked_terms(self, eta: cp.Expression) -> cp.Expression:
        terms, n = self.function(eta, self.response), len(self.y)
        if not isinstance(terms, cp.Expression):
            raise TypeError(f"{_SOURCE} must return a CVXPY expression of eta, not {type(terms).__name__}")
        if terms.shape != (n,):
            raise ValueError(
                f"{_SOURCE} must return a vector with a term for each of the {n} observations, not their sum, "
                f"but its result has shape {terms.shape}"
            )
        if terms.is_constant() or {v.id for v in terms.variables()} != {v.id for v in eta.variables()}:
            raise ValueError(f"{_SOURCE} must depend on eta, and on no other CVXPY variable")
        if not all(np.isfinite(abs(constant.value).max()) for constant in terms.constants()):
            raise ValueError(f"{_SOURCE} holds NaN or infinite constants for this y, as log(y) does where y is 0")
        if not (terms := exact_expression(terms, _SOURCE)).is_convex() or terms.is_complex():
            raise ValueError(
                f"{_SOURCE} is not convex in eta for this y by CVXPY's rules (DCP): its curvature is "
                f"{terms.curvature.lower()}. A factor of y must have the right sign in every row"
            )
        return terms

    def _needs_absent_rows(self) -> bool:
        """Whether a term that counts changes with the predictor of a row of weight 0, as a mean of eta does."""
        at, present, rng = cp.Variable(len(self.y)), self.weights > 0, np.random.default_rng(0)
        terms, size = self._checked_terms(at), typical_size(self.y)
        for centre, scale in product((0 * self.weights, self.y[:, 0]), (1.0, -1.0, size, -size)):
            first, second = centre + scale * rng.random((2, len(present)))
            with np.errstate(all="ignore"):
                at.save_value(first)
                before = terms.value
                at.save_value(np.where(present, first, second))
                if (np.abs(terms.value - before)[present] > 0).any():
                    return True
        return False

    def _total(self, predictor: cp.Expression, unit: float, rescaled: bool = False) -> cp.Expression:
        """A row of weight 0 gets a predictor of its own, so that the domain of its term binds nothing."""
        if not (self.weights.all() or self._needs_absent_rows()):
            absent = sparse.eye_array(len(self.y), format="csc")[:, self.weights == 0]
            predictor = cp.multiply(1.0 * (self.weights > 0), predictor) + absent @ cp.Variable(absent.shape[1])
        if not rescaled:
            return self.total(self._checked_terms(predictor), unit)
        eta = cp.Variable(len(self.y))
        terms = _in_own_units(self._checked_terms(eta), len(self.y))
        return self.total(terms.tree_copy({id(eta): predictor}), unit)

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        return self._total(self.with_offset(cp.vec(eta, order="C")), unit), []

    @cached_property
    def _form(self) -> NormalForm:
        """The set whose support function at (eta + offset, 1) is the loss."""
        if self.lines is not None:
            return lower_lines(self.lines, self.weights)
        n = len(self.y)
        with cvxpy_lock:
            x = cp.Variable(n + 1)
            data = conic_data(x, exact_constraints([self._total(x[:n], 1.0, rescaled=True) <= x[n]], _SOURCE))
        return lower_with_constant(data, n, valued=True)

    def lower(self) -> LoweredLoss:
        n = len(self.y)
        return LoweredLoss(self._form, sparse.eye_array(n + 1, n, format="csr"), np.append(self.offset, 1.0))

    def terms(self, eta: Array) -> Array:
        """inf outside the domain."""
        if self.lines is not None:
            return self.weights * (self.lines[:, 0] * (eta + self.offset).T + self.lines[:, 1]).max(axis=0)
        with cvxpy_lock, np.errstate(all="ignore"):
            at = cp.Variable(len(self.y))
            terms = self._checked_terms(at)
            at.save_value((eta + self.offset)[:, 0])
            values = np.nan_to_num(terms.value, nan=np.inf, posinf=np.inf, neginf=np.inf)
            for limit in (found for found in terms.domain if found.shape == values.shape):
                values[limit.residual > _OUTSIDE * np.abs(at.value).max()] = np.inf
            return np.where(self.weights > 0, self.weights * values, 0.0)

    @property
    def _anchors(self) -> Array:
        """The predictors at which the rows of the conic form that hold one of them change sign."""
        form, E, offset = self.lowered
        rows = form.A @ E
        single = np.flatnonzero(np.diff(rows.indptr) == 1)
        return -(form.A @ offset)[single] / rows.data[rows.indptr[single]]

    def shifted(self, level: Array) -> Self:
        moved = super().shifted(level)
        for name in ("spread", "value_size"):
            moved.__dict__.pop(name, None)
        return moved

    @cached_property
    def spread(self) -> float:
        return resolved_size(self._anchors)

    @cached_property
    def value_size(self) -> float:
        steps = np.array([self.terms(np.full(self.offset.shape, k * self.spread)) for k in (-1, 0, 1, 2)])
        with np.errstate(invalid="ignore"):
            gains = np.abs(np.diff(steps, axis=0))[:, self.weights > 0]
        return typical_size(gains[np.isfinite(gains)]) * gains.shape[1]

    def rough_intercept(self) -> Array:
        return np.array([np.median(anchors) if len(anchors := self._anchors) else 0.0])

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        """Responses between 0 and 1 suit losses for real numbers, counts and proportions alike."""
        return expit(signal / signal.std() + 0.3 * rng.normal(size=len(signal)))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        """The function has seen y as numbers, so they are constants of the formulas."""
        with cvxpy_lock:
            eta = cp.Variable(len(self.y))
            written = transcribe([eta], self._total(eta, 1.0), [])
        conic = conic_split(at.board, self._form, at.eta, ONE, constant=True)
        piece = conic.joined()
        value, domain = written.at(at.board, at.eta) if written else (piece.value, piece.domain)
        membership = [nt.equal(-at.r, conic.image), *piece.membership]
        conditions = [*membership, nt.equal(value + nt.dot(at.r, at.eta), conic.gain)]
        y = at.board.data("y_fixed", self.response, say("the response, from which the constants of the loss were made"))
        guard = f'assert np.array_equal(np.ravel(y), {y.name}.ravel()), "the loss was written out for {y.name}"'
        return LossPiece(
            value, conic.gain, conditions, membership, domain, has_gradient=self.is_smooth, preamble=[guard]
        )


class SmoothCustom(Custom):
    """Terms that are differentiable everywhere and bounded below, which the engines take like a built-in loss.

    Attributes:
        minimizers: for each term, the predictor nearest to 0 at which it is least.
    """

    is_smooth = True
    formula: Formula
    minimizers: Array

    @classmethod
    def of(cls, general: Custom, formula: Formula) -> Self | None:
        """None if some term falls without bound."""
        loss = cls(general.function)
        loss.__dict__.update(general.__dict__, formula=formula)
        left, right = loss._far_slopes
        if ((left > 0) | (right < 0)).any():
            return None
        place, step = np.zeros(loss.offset.shape), np.arcsinh(_FAR)
        for _ in range(_BISECTIONS):
            slopes, step = loss._jet(np.sinh(place))[1], step / 2
            place -= step * np.sign(np.where(slopes == 0, place, slopes))
        loss.minimizers = np.sinh(place)
        loss.is_twice_differentiable = not formula.operations & {"huber", "maximum", "minimum"}
        if formula.operations & {"exp", "logistic", "log_sum_exp", "norm"} and ((left == 0) != (right == 0)).any():
            loss.divergence = "the custom loss keeps falling along variables that the penalty leaves free"
        return loss

    def _jet(self, predictor: Array) -> list[Array]:
        """The weighted terms and their derivatives, at a predictor that includes the offset."""
        with np.errstate(over="ignore", invalid="ignore"):
            parts = [self.weights * part for part in self.formula.at(predictor[:, 0])]
        return [(part if self.weights.all() else np.where(self.weights > 0, part, 0.0))[:, None] for part in parts]

    @property
    def _far_slopes(self) -> list[Array]:
        return [self._jet(np.full(self.offset.shape, far))[1] for far in (-_FAR, _FAR)]

    def terms(self, eta: Array) -> Array:
        return self._jet(eta + self.offset)[0][:, 0]

    def residual(self, eta: Array) -> Array:
        return -self._jet(eta + self.offset)[1]

    def variance(self, eta: Array) -> Array:
        return self._jet(eta + self.offset)[2]

    def saturated_terms(self) -> Array:
        return self._jet(self.minimizers)[0][:, 0]

    @cached_property
    def _attained(self) -> Array:
        """The minimizers, and 0 for a term that is flat on one side."""
        left, right = self._far_slopes
        return np.where((left < 0) & (right > 0), self.minimizers, 0.0)

    def rough_intercept(self) -> Array:
        return np.median((self._attained - self.offset)[self.weights > 0], axis=0)

    def baseline(self) -> Array:
        if self.divergence and any(not slopes.any() for slopes in self._far_slopes):
            raise ValueError(f"{_SOURCE} falls for ever as the intercept moves, so a minimizer does not exist")
        return Loss.baseline(self)

    starting_intercept = baseline

    @property
    def predictor_size(self) -> Array:
        return np.where(self._attained != 0, np.abs(self._attained), 1.0) + np.abs(self.offset)

    @cached_property
    def typical_curvature(self) -> float:
        """The slope over the distance to the minimizer, or the second derivative, at the null model."""
        eta = np.zeros(self.offset.shape) + self.rough_intercept()
        distance = np.abs(self._attained - self.offset - eta)
        with np.errstate(all="ignore"):
            secant = np.abs(self.residual(eta)) / distance
        curvature = np.where((self._attained != 0) & (distance > 0), secant, self.variance(eta))
        return typical_size((curvature * self.inverse_weights)[np.isfinite(curvature)])

    def recession(self, change: cp.Expression) -> Epigraph:
        can_fall, can_rise = (1.0 * (slopes == 0) for slopes in self._far_slopes)
        needs = [cp.multiply(1 - can_rise, change) <= 0, cp.multiply(1 - can_fall, change) >= 0]
        return cp.sum(cp.multiply(can_rise - can_fall, change)), needs


def custom_loss(f: Callable[[cp.Expression, Array], cp.Expression]) -> Loss:
    """The loss whose terms are the convex CVXPY expression `f(eta, y)`, a vector with an entry for each row.

    eta includes the intercept and the offset, and `sample_weight` multiplies the terms. `fitted` and `predict` give
    eta itself. `f` is copied with the values that it refers to, so the loss pickles even if `f` is a lambda.

    >>> import cvxpy as cp, numpy as np, polarfit as pf
    >>> gamma = custom_loss(lambda eta, y: eta + cp.multiply(y, cp.exp(-eta)))
    >>> np.exp(pf.Problem([[1], [1], [1]], [1, 2, 6], pf.lasso(1), gamma).solve(0).coef).round(9)
    array([3.])
    """
    if not callable(f):
        raise TypeError(f"custom_loss takes a function of (eta, y), not {type(f).__name__}")
    return Custom(Snapshot(f, _SOURCE))
