"""A problem as the engines see it: no labels, no options, and no results."""

import copy
from typing import Any, Self

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.caching import cached_property
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.prox.plan import Plan, plan
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import MOST_DENSE
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.problems.collinearity import Weak, weak_directions
from polarfit.problems.data.design import Design, design_for
from polarfit.problems.level import exact_level, free_directions, high_level
from polarfit.problems.losses import Loss
from polarfit.problems.objective import Objective
from polarfit.problems.separable import Blocks

_DERIVED = (
    "baseline",
    "_levelled",
    "objective",
    "scaled",
    "is_denoising",
    "known_lambda_max",
    "least_grip",
    "weak_free",
    "weak_all",
)


class Program:
    """minimize  loss(X b + b0) + 0.5 ridge ||b||^2 + lam h(b) + any further terms.

    The variables x are the working coefficients by rows, then any intercepts, and then the hidden variables. They
    are measured from the `baseline` of the intercepts, and from any high level that the penalty leaves free.
    Everything is built on demand, since denoising a long signal or solving a small lasso needs little of it.

    Attributes:
        further: terms beside the penalty, such as constraints.
        summarizes: the number of observations, if the rows only stand in for them.
    """

    known_lambda_max: float | None = None

    def __init__(
        self,
        design: Design | None,
        loss: Loss,
        penalty: ConvexSet,
        intercept: bool = False,
        ridge: float = 0.0,
        standardize: bool = False,
        summarizes: int | None = None,
    ) -> None:
        """Without a design, X is the identity."""
        self.loss, self.penalty, self.intercept, self.ridge = loss, penalty, intercept, ridge
        self.standardize, self.summarizes, self.is_identity = standardize, summarizes, design is None
        self.further: tuple[Term, ...] = ()
        self.n = len(loss.weights)
        self.p = self.n if design is None else design.width
        self.coef_count = self.p * loss.outputs
        self.coef_shape = (self.p,) if loss.is_vector else (self.p, loss.outputs)
        if design is not None:
            self.design = design

    def derived(self, **changes: Any) -> Self:
        """A program that shares the data and the penalty, with other attributes."""
        changed = copy.copy(self)
        for name in _DERIVED:
            changed.__dict__.pop(name, None)
        changed.__dict__.update(changes)
        return changed

    def without_level(self) -> Self:
        """The same program, with its coefficients measured from 0, as they are under any ridge."""
        return self.derived(_levelled=self.derived(ridge=1.0)._levelled)

    def on_design(self, design: Design, penalty: ConvexSet) -> "Program":
        """Other columns and another penalty, under the same loss. Its intercepts have the same origin."""
        other = Program(design, self.levelled_loss, penalty, self.intercept, self.ridge, self.standardize)
        other.__dict__["_levelled"] = None, self.levelled_loss
        return other

    @property
    def observations(self) -> int:
        """The number of observations that carry weight."""
        return self.summarizes or int(np.count_nonzero(self.loss.weights))

    def require_rows(self, purpose: str) -> None:
        if self.summarizes is not None:
            raise ValueError(f"{purpose} needs the observations themselves, and this problem holds only their summary")

    @property
    def is_injective(self) -> bool:
        """Whether it is evident that the loss alone determines b."""
        return (
            self.is_identity and self.loss.is_strictly_convex and not self.intercept and bool(self.loss.weights.all())
        )

    @cached_property
    def is_denoising(self) -> bool:
        """Whether the solution is the proximal operator of the penalty at y."""
        plain = self.is_least_squares and not (self.intercept or self.ridge)
        return self.is_identity and plain and bool((self.loss.weights == 1).all())

    @property
    def is_least_squares(self) -> bool:
        return self.loss.is_quadratic and self.loss.is_vector

    @cached_property
    def design(self) -> Design:
        return design_for(sparse.eye_array(self.n, format="csc"), self.loss, self.intercept, self.standardize)

    @property
    def form(self) -> NormalForm:
        return self.penalty.normal_form

    @cached_property
    def blocks(self) -> Blocks | None:
        """The penalty by variable, if it is a product of intervals and Euclidean balls."""
        return Blocks.of(self.form, self.coef_count + self.loss.outputs * self.intercept)

    @property
    def prox_plan(self) -> Plan | None:
        """The penalty's proximal operator, if it has a direct one."""
        return plan(self.form)

    @cached_property
    def baseline(self) -> Array:
        """The intercepts of the null model, so that a large mean of y costs no digits."""
        return self.loss.starting_intercept() if self.intercept else np.zeros(self.loss.outputs)

    @cached_property
    def _levelled(self) -> tuple[Array | None, Loss]:
        loss = self.loss.shifted(self.baseline) if self.intercept else self.loss
        if self.ridge or not (free := free_directions(self.penalty)).shape[1]:
            return None, loss
        if self.is_denoising:
            changes = free[: self.p]
        else:
            count, intercepts = self.coef_count, sparse.eye_array(self.loss.outputs * self.intercept)
            free = sparse.block_array([[free[:count], None], [None, intercepts], [free[count:], None]], format="csr")
            changes = Objective(self.design, loss, self.intercept, 0.0).predictor_changes(free)
        found = high_level(loss, changes)
        return (None, loss) if found is None else (exact_level(free @ found[0]), found[1])

    @property
    def levelled_loss(self) -> Loss:
        """The loss, seen from where the variables are measured."""
        return self._levelled[1]

    def absolute(self, x: Array) -> Array:
        """The leading variables along the last axis, with any level put back."""
        return x if (level := self._levelled[0]) is None else x + level[: x.shape[-1]]

    def relative(self, x: Array) -> Array:
        return x if (level := self._levelled[0]) is None else x - level[: x.shape[-1]]

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.design, self.levelled_loss, self.intercept, self.ridge)

    @cached_property
    def least_grip(self) -> float:
        """The lightest weight of the penalty over the length of the longest column, and 0 for a pure constraint."""
        extents = self.form.C.extents
        lightest = extents.min(initial=np.inf, where=extents > 0)
        return float(lightest / (self.objective.norms.max() or 1.0)) if lightest < np.inf else 0.0

    @cached_property
    def weak_free(self) -> Weak | None:
        """The nearly null combinations of columns along which the penalty is constant."""
        if (free := free_directions(self.penalty)).shape[1] < 2:
            return None
        return weak_directions(self.objective, sparse.csr_array(free[: self.coef_count]))

    @cached_property
    def weak_all(self) -> Weak | None:
        """All the nearly null combinations of columns."""
        return weak_directions(self.objective, sparse.eye_array(self.coef_count, format="csr"))

    def scaled_with(self, *terms: Term) -> ScaledProgram:
        """The smooth part under any terms, in units that suit Newton's method and the conic solver."""
        M, C, offset, fixed = stack(terms, self.objective.size)
        return ScaledProgram(self.objective, M, C, offset, fixed=fixed)

    @cached_property
    def scaled(self) -> ScaledProgram:
        """At lam = 1."""
        return self.scaled_with(Term(self.form), *self.further)

    def point_at(self, x: Array) -> Point:
        """x with the multiplier that it implies for a product set, and otherwise with none."""
        forms = [self.form, *(term.form for term in self.further)]
        x = np.concatenate([x, np.zeros(self.objective.size + sum(form.hidden for form in forms) - len(x))])
        if self.further or not self.form.separable:
            return Point(x, np.zeros(sum(form.C.dim for form in forms)))
        return Point(x, -(self.form.A @ self.objective.gradient(x)[: self.coef_count]))

    def coefficients(self, x: Array) -> Array:
        """The coefficients in the units of X."""
        return self.in_units_of_X(self.absolute(x[: self.coef_count]))

    def in_units_of_X(self, working: Array) -> Array:
        working = working.reshape(self.p, -1)
        return (working / self.design.scale[:, None] if self.standardize else working).reshape(self.coef_shape)

    def intercepts(self, x: Array) -> Any:
        """A number, or one for each output."""
        level = np.zeros(self.loss.outputs)
        if self.intercept:
            own = self.absolute(x[: self.objective.size])[self.coef_count :]
            level = self.baseline + own - (self.design.shift + self.design.centre) @ self.coefficients(x)
        if self.loss.ignores_common_shift:
            level -= level.mean()
        return float(level[0]) if self.loss.is_vector else level

    def variables(self, coef: Array, intercept: Array | None) -> Array:
        """The x for coefficients in the units of X. A missing intercept is the best one for them."""
        design, by_output = self.design, coef.reshape(self.p, -1)
        working = (by_output * design.scale[:, None]).ravel()
        if not self.intercept:
            return self.relative(working)
        if intercept is None:
            working = self.relative(working)
            return np.append(working, self.levelled_loss.shifted(design.apply(working.reshape(self.p, -1))).baseline())
        return self.relative(np.append(working, intercept - self.baseline + (design.shift + design.centre) @ by_output))

    def least_squares_data(
        self, purpose: str, stacked: bool = False, columns: Array | slice = slice(None)
    ) -> tuple[Array, Array]:
        """Dense X and y with the weights, intercept, standardization and ridge folded in.

        If `stacked`, a matrix response is allowed, and is flattened by rows.
        """
        k, width = self.loss.outputs, self.p if isinstance(columns, slice) else len(columns)
        if not self.loss.is_quadratic or (k > 1 and not stacked):
            found = f"{k} responses" if self.loss.is_quadratic else f"the {self.loss.name} loss"
            raise ValueError(f"{purpose} needs the squared loss with one response, not {found}")
        held = 0 if self.design.is_sparse else self.n * self.p
        if (self.n + width * (self.ridge > 0)) * width * k * k > max(MOST_DENSE, held):
            raise ValueError(f"{purpose} needs X as a dense matrix of at most {MOST_DENSE:,} entries; use path")
        root, loss = np.sqrt(self.loss.w), self.levelled_loss
        X, y = self.design.columns(columns), (root * (loss.target - (loss.baseline() if self.intercept else 0))).ravel()
        X *= root
        X = np.kron(X, np.eye(k)) if k > 1 else X
        if self.ridge:
            return np.vstack([X, np.sqrt(self.ridge) * np.eye(width * k)]), np.pad(y, (0, width * k))
        return X, y
