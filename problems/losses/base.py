"""What a problem needs from a loss."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, Self

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.penalties.arrays import EPS, Array, Matrix, largest, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import compact
from polarfit.penalties.labels import Labelled, categories, read
from polarfit.penalties.solver.certificate import ROUND_OFF
from polarfit.problems.data.tables import read_offset
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols

Epigraph = tuple[cp.Expression, list[cp.Constraint]]

# A trust region that doubles crosses any range of doubles that occurs in this many steps.
_MOST_STEPS = 400


def one_column(y: Array, loss: str) -> Array:
    if y.ndim > 2 or y.size != len(y):
        raise ValueError(f"the {loss} loss needs y of one column, but y has shape {y.shape}")
    return y.reshape(-1, 1)


def read_classes(y: Any, labels: pd.Categorical, weights: Array, loss: str) -> tuple[Array, Array]:
    """The class labels in order, and the position among them of each observation's."""
    codes, classes, given = labels.codes.astype(np.intp), labels.categories, read(y).values
    present = np.bincount(codes, weights) > 0
    if present.sum() < 2:
        raise ValueError(
            f"y has a single class, {classes[np.argmax(present)]!r}; the {loss} loss needs more than one class"
        )
    if not present.all():
        raise ValueError(f"every observation of class {classes[np.argmin(present)]!r} has sample_weight 0")
    return np.asarray(classes, dtype=given.dtype if isinstance(given, np.ndarray) else None), codes


class Loss(ABC):
    """A weighted sum over observations. `eta` is the linear predictor without the offset.

    A loss holds its parameters, and `on` gives a copy that holds data too. Every array has a row for each
    observation and a column for each output. In CVXPY, a loss with one output also takes plain vectors.
    """

    name: ClassVar[str]
    parameters: tuple[Any, ...] = ()
    is_quadratic = False
    is_location = False  # whether it depends on y - eta alone
    is_strictly_convex = True
    is_sum_over_rows = is_twice_differentiable = True
    is_smooth = True  # whether it has a gradient everywhere. If not, it is a term of the program
    is_likelihood = True  # whether twice the loss is a deviance, up to the noise level of the squared loss
    is_root_of_squares = False  # whether it is the square root of twice the squared loss
    has_fixed_size = False  # whether its parameters fit one number of rows only
    clipped_at: float | None = None  # if its residual is that of the squared loss, clipped at this size
    growth = 1.0  # the power of the number of rows with which it grows
    is_canonical = True  # whether its gradient is linear in y, as for an exponential family with its natural link
    takes_classes = takes_counts = False
    ignores_common_shift = False  # whether adding one number to all of a row's outputs changes nothing
    pointwise = True  # whether the Hessian is diagonal
    allows_intercept: ClassVar[bool] = True
    # Why a minimizer can fail to exist, and None for a loss that always has one.
    divergence: str | None = None
    classes: Array | None = None
    ordered = False  # whether the classes came in an order of their own
    is_vector = True
    target: Array  # y less the offset, for a location loss only
    weights: Array
    w: Array  # the weights as a column
    y: Array
    offset: Array

    def on(self, y: Any, weights: Array, offset: Any = None) -> Self:
        """A loss with the same parameters, on these data."""
        loss = type(self)(*self.parameters)
        loss.weights, loss.w = weights, weights[:, None]
        loss.y = loss.read(y)
        loss.offset = np.zeros((len(loss.y), loss.outputs))
        if offset is not None:
            outputs = read(y).columns if loss.classes is None else pd.Index(loss.classes)
            loss.offset = read_offset(offset, loss.offset.shape, outputs)
        return loss

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(repr, self.parameters))})" if self.parameters else repr(self.name)

    @property
    def per_row(self) -> dict[str, Any]:
        """Its parameters that have an entry for each row, by name."""
        return {}

    def for_rows(self, rows: Any) -> Self:
        """The loss whose parameters suit some of the rows."""
        return self

    @property
    def whitened_rows(self) -> int:
        """The height of `whiten`'s L."""
        return self.offset.size

    def in_class_order(self, y: Any) -> Any:
        """Another response, whose labels keep the order of these classes unless they bring their own."""
        if not self.ordered or (labels := categories(y, "y")).ordered or not labels.categories.isin(self.classes).all():
            return y
        return Labelled(pd.Series(labels.set_categories(self.classes, ordered=True)), read(y).rows)

    @abstractmethod
    def read(self, y: Any) -> Array:
        """The checked response."""

    @cached_property
    def inverse_weights(self) -> Array:
        """1 / w, and 0 for an observation that is left out."""
        return np.divide(1, self.w, out=np.zeros(self.w.shape), where=self.w > 0)

    @property
    def outputs(self) -> int:
        return int(self.y.shape[1])

    @property
    def response(self) -> Any:
        """The response in a form that `read` takes."""
        return self.y[:, 0] if self.y.shape[1] == 1 and self.is_vector else self.y

    @property
    def average(self) -> Array:
        return self.weights @ self.y / self.weights.sum()

    @property
    @abstractmethod
    def typical_curvature(self) -> float:
        """The order of the second derivative for one observation of unit weight."""

    @abstractmethod
    def rough_intercept(self) -> Array:
        """A start for `baseline`."""

    def baseline(self) -> Array:
        """The intercepts that minimize the loss in the model with no variables.

        Newton's method runs in a trust region, which doubles while the loss still falls at the end of a step.
        """
        zero, eye = np.zeros(self.offset.shape), np.eye(self.outputs)
        with np.errstate(all="ignore"):
            starts = [self.rough_intercept(), -np.median(self.offset, axis=0)]
            level = min(starts, key=lambda c: np.nan_to_num(self.value(zero + c), nan=np.inf))
            radius = unit = float(np.median(self.shifted(level).predictor_size)) if self.is_location else 1.0
            for _ in range(_MOST_STEPS):
                residual, hessian = self.residual(at := zero + level), self.hessian(at)
                descent, curvature = residual.sum(axis=0), np.array([hessian(zero + row).sum(axis=0) for row in eye])
                if largest(descent) <= EPS * np.abs(residual).sum() or not np.isfinite(descent + curvature).all():
                    break
                radius = radius or largest(self.predictor_size)
                step = np.linalg.lstsq(curvature + largest(descent) / radius * eye, descent)[0]
                # A step is too long if the loss rises at its end half as fast as it fell at its start.
                slope = self.residual(at + step).sum(axis=0) @ step
                level, radius = (level + step, 2 * radius) if slope > -0.5 * descent @ step else (level, radius / 4)
                if largest(step) <= 4 * EPS * max(unit, largest(level)):
                    break
        return level

    @property
    def strata(self) -> Array | None:
        """What a split of the rows should keep in proportion."""
        return None if self.classes is None else self.response

    @abstractmethod
    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        """A response that follows the signal with some noise, for the solver battery."""

    @property
    def extreme_rows(self) -> Array | None:
        """Which rows have a response that would swamp the others in a mean, if any have."""
        return None

    def starting_intercept(self) -> Array:
        """The value from which the solver measures the intercept."""
        return self.baseline()

    def level_guess(self) -> Array:
        """A predictor that shows any high level in the response."""
        return np.broadcast_to(self.rough_intercept(), self.offset.shape)

    @property
    def predictor_size(self) -> Array:
        """The size of the numbers with which the predictor is combined, and whose round-off its residual has."""
        return 1 + np.abs(self.felt_offset)

    def null_residual(self) -> Array:
        """The residual at a predictor of 0, or 0 if that fits exactly but for round-off."""
        eta = np.zeros(self.offset.shape)
        residual = self.residual(eta)
        return residual * (np.abs(residual) > ROUND_OFF * self.variance(eta) * self.predictor_size).any()

    def residual_size(self) -> float:
        """How far the response is from the mean at a predictor of 0."""
        with np.errstate(over="ignore"):
            return float(np.linalg.norm(self.residual(np.zeros(self.offset.shape))))

    @property
    def felt_offset(self) -> Array:
        """The offset without any common level that cancels from the loss, and would only cost digits."""
        if self.allows_intercept:
            return self.offset
        return self.offset - min(max(0.0, self.offset.min()), self.offset.max())

    def shifted(self, level: Array) -> Self:
        """The same loss with `level` added to the offset."""
        moved = copy.copy(self)
        moved.offset = self.offset + level
        return moved

    @staticmethod
    @abstractmethod
    def mean(predictor: Array) -> Array:
        """The fitted value at a linear predictor that includes the offset."""

    @abstractmethod
    def terms(self, eta: Array) -> Array:
        """Each observation's share of the loss."""

    def value(self, eta: Array) -> float:
        return float(self.terms(eta).sum())

    def evaluate(self, etas: Array) -> tuple[Array, Array]:
        """The value and the residual at each of a stack of predictors."""
        return np.array([self.value(eta) for eta in etas]), np.array([self.residual(eta) for eta in etas])

    def saturated_terms(self) -> Array:
        """The shares of the infimum of the loss, from which deviances are measured."""
        return np.zeros(len(self.y))

    def deviances(self, eta: Array) -> Array:
        return 2 * (self.terms(eta) - self.saturated_terms())

    def held_out_deviance(self, eta: Array, train: Array, test: Array) -> float:
        return float(self.deviances(eta)[test].sum())

    def held_out(self, train: Array, test: Array) -> Callable[[Array], float]:
        """`held_out_deviance` as a function of eta, so that a loss can prepare once for a whole path."""
        return partial(self.held_out_deviance, train=train, test=test)

    def residual(self, eta: Array) -> Array:
        """Minus the gradient."""
        return self.w * (self.y - self.mean(eta + self.offset))

    def variance(self, eta: Array) -> Array:
        """The diagonal of the Hessian. A loss whose Hessian is not diagonal overrides the next two as well."""
        raise NotImplementedError

    def hessian_scales(self, eta: Array) -> Array:
        """The squares of a diagonal L, for which the Hessian is L P L with a projection P."""
        return self.variance(eta)

    def hessian(self, eta: Array) -> Callable[[Array], Array]:
        """The Hessian, as a function of a change of eta."""
        return partial(np.multiply, self.variance(eta))

    def whiten(self, eta: Array, changes: Matrix) -> Matrix:
        """L @ changes, where L'L is the Hessian. Each column is a flattened change of eta."""
        return scale_rows(np.sqrt(self.variance(eta)).ravel(), changes)

    @abstractmethod
    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        """The loss over `unit` in CVXPY, and the constraints on any variables of its own."""

    @abstractmethod
    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        """The least value of loss(eta) + residual'eta, over `unit`, and the constraints that keep it finite."""

    def recession(self, change: cp.Expression) -> Epigraph:
        """Constraints under which the loss never rises along `change`, and a gain that is positive if it falls."""
        raise NotImplementedError

    def near_edge(self, eta: Array) -> bool:
        """Whether some fitted value is so extreme that the fit may be running off to infinity."""
        return bool((self.variance(eta) < 1e-8 * self.typical_curvature * self.w).any())

    @staticmethod
    def like(expression: cp.Expression, values: Array, name: str) -> Any:
        """Data in the shape of an expression, under a name for printing."""
        values = np.broadcast_to(values, (len(values), expression.size // len(values))).reshape(expression.shape)
        return cp.Constant(values, name=name)

    def with_offset(self, eta: cp.Expression) -> cp.Expression:
        return eta + self.like(eta, self.felt_offset, "offset") if self.offset.any() else eta

    def total(self, terms: cp.Expression, unit: float) -> cp.Expression:
        """The weighted sum of a term for each observation, over `unit`."""
        weight = compact(self.weights / unit)
        if np.ndim(weight):
            return cp.sum(cp.multiply(self.like(terms, self.w / unit, "w"), terms))
        return cp.sum(terms) if weight == 1 else weight * cp.sum(terms)

    def dual_mean(self, residual: cp.Expression) -> Epigraph:
        """The fitted values that a residual stands for. An observation of weight 0 has no residual."""
        y = self.like(residual, self.y, "y")
        if (self.weights == 1).all():
            return y - residual, []
        absent = np.flatnonzero(self.weights == 0)
        mean = y - cp.multiply(self.like(residual, self.inverse_weights, "1/w"), residual)
        return mean, [residual[absent] == 0] if len(absent) else []

    def less_offset(self, value: cp.Expression, residual: cp.Expression, unit: float) -> cp.Expression:
        """A conjugate written for no offset, corrected for the offset."""
        if not self.offset.any():
            return value
        return value - cp.sum(cp.multiply(self.like(residual, self.felt_offset / unit, "offset"), residual))

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        """The loss, its conjugate and its optimality conditions, as formulas for `Problem.explain`."""
        raise ValueError(f"explain has no formulas for the {self.name} loss")

    def feasible_residual(self, residual: Array) -> Array | None:
        """A nearby residual at which the conjugate is finite, or None if the conjugate has no closed form."""
        return None

    def conjugate_value(self, residual: Array) -> float:
        """The least value of loss(eta) + residual'eta, at a feasible residual."""
        raise NotImplementedError
