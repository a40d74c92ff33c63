"""A problem as the engines see it: no labels, no options, and no results."""

import copy
from collections.abc import Collection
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
from polarfit.problems.constraints import Constraints
from polarfit.problems.data.design import Design, design_for
from polarfit.problems.level import exact_level, free_directions, high_level
from polarfit.problems.losses import Loss
from polarfit.problems.objective import Objective
from polarfit.problems.objective_kinds import MatrixFree, RidgeAlone
from polarfit.problems.ridge import RidgeMatrix
from polarfit.problems.separable import Blocks

_DERIVED = (
    "baseline",
    "further",
    "_anchored_loss",
    "_levelled",
    "objective",
    "scaled",
    "is_denoising",
    "known_lambda_max",
    "known_limit",
    "least_grip",
    "weak_free",
    "weak_all",
)
# With a LinearOperator as X, a level is sought along at most this many directions, since each is held as a column.
_FEW_LEVELS = 8


class Program:
    """minimize  loss(X b + b0) + 0.5 c'(ridge I + Q) c + lam h(c)  under any constraints on b, with c = b - toward.

    The variables x are the working coefficients by rows, then any intercepts, and then the hidden variables. They
    are measured from `toward`, the `baseline` of the intercepts, and any high level that the penalty leaves free.
    Everything is built on demand, since denoising a long signal or solving a small lasso needs little of it.

    Attributes:
        toward: coefficients in the units of X.
        reach: the working coefficients nearest to 0 that meet the constraints, roughly, unless 0 itself does.
        summarizes: the number of observations, if the rows only stand in for them.
    """

    known_lambda_max: float | None = None
    known_limit: Any = None
    ridge_matrix: RidgeMatrix | None = None
    constraints: Constraints | None = None
    toward: Array | None = None
    reach: Array | None = None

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
        self.is_matrix_free = design is not None and design.is_matrix_free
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
    def extras(self) -> dict[str, str]:
        """What the problem has beyond a smooth loss, a stored X, a penalty and a plain ridge, and its words."""
        present = {
            "nonsmooth": not self.loss.is_smooth and f"the {self.loss.name} loss, which is not smooth",
            "constraints": self.constraints is not None and "constraints",
            "toward": self.toward is not None and "toward",
            "ridge_matrix": self.ridge_matrix is not None and "a ridge that is a vector or a matrix",
            "operator": self.is_matrix_free and "a LinearOperator as X, which is never made dense",
        }
        return {name: words for name, words in present.items() if words}

    def require_plain(self, purpose: str, allow: Collection[str] = ()) -> None:
        """Refuse, by name, any of the `extras` that the purpose cannot take."""
        for name, words in self.extras.items():
            if name not in allow:
                raise ValueError(f"{purpose} is not available with {words}")

    def require_entries(self, purpose: str) -> None:
        self.require_plain(purpose, allow=self.extras.keys() - {"operator"})

    @cached_property
    def further(self) -> tuple[Term, ...]:
        """The terms beside the penalty: a loss that is not smooth, and then the constraints."""
        loss: Any = self.levelled_loss
        terms = [] if loss.is_smooth else [loss.lowered.through(self.objective.predictor_matrix())]
        return (*terms, *self.constraint_terms)

    @property
    def constraint_terms(self) -> tuple[Term, ...]:
        if self.constraints is None:
            return ()
        return (self.constraints.term(np.repeat(self.design.scale, self.loss.outputs), self._flat_toward),)

    @property
    def _flat_toward(self) -> Array:
        return np.zeros(self.coef_count) if self.toward is None else self.toward.ravel()

    @property
    def has_penalty_alone(self) -> bool:
        """Whether nothing but the penalty stands beside a smooth loss and a plain ridge."""
        return self.loss.is_smooth and self.constraints is None and self.ridge_matrix is None

    @property
    def is_injective(self) -> bool:
        """Whether it is evident that the loss alone determines b."""
        return (
            self.is_identity and self.loss.is_strictly_convex and not self.intercept and bool(self.loss.weights.all())
        )

    @cached_property
    def is_denoising(self) -> bool:
        """Whether the solution is the proximal operator of the penalty at y."""
        plain = self.is_least_squares and self.has_penalty_alone and not (self.intercept or self.ridge)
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
    def penalty_blocks(self) -> Blocks | None:
        """The penalty by variable, if it is a product of intervals and Euclidean balls."""
        return Blocks.of(self.form, self.coef_count + self.loss.outputs * self.intercept)

    @property
    def blocks(self) -> Blocks | None:
        """The same, if the penalty stands alone, so that its multiplier follows from x."""
        return self.penalty_blocks if self.has_penalty_alone else None

    @property
    def prox_plan(self) -> Plan | None:
        """The penalty's proximal operator, if it has a direct one and stands alone."""
        return plan(self.form) if self.has_penalty_alone else None

    @cached_property
    def _anchored_loss(self) -> Loss:
        """The loss, seen from `toward`."""
        if self.toward is None:
            return self.loss
        return self.loss.shifted(self.design.apply(self.toward.reshape(self.p, -1) * self.design.scale[:, None]))

    @cached_property
    def baseline(self) -> Array:
        """The intercepts of the null model, so that a large mean of y costs no digits."""
        return self._anchored_loss.starting_intercept() if self.intercept else np.zeros(self.loss.outputs)

    @cached_property
    def _levelled(self) -> tuple[Array | None, Loss]:
        loss = self._anchored_loss.shifted(self.baseline) if self.intercept else self._anchored_loss
        held = self.ridge or self.ridge_matrix or self.constraints or not (loss.is_smooth or loss.is_location)
        if held or not (free := free_directions(self.penalty)).shape[1]:
            return None, loss
        if self.is_matrix_free and free.shape[1] > min(_FEW_LEVELS, self.p - 1):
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
        kind = MatrixFree if self.is_matrix_free else Objective if self.loss.is_smooth else RidgeAlone
        root = self.ridge_matrix and self.ridge_matrix.root
        return kind(self.design, self.levelled_loss, self.intercept, self.ridge, root, self.reach)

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

    def multipliers(self, v: Array) -> list[Array]:
        """The parts of a multiplier: that of the penalty, and that of each further term."""
        return np.split(v, np.cumsum([self.form.C.dim, *(term.form.C.dim for term in self.further)])[:-1])

    def force(self, point: Point) -> Array:
        """What the penalty must balance: minus the gradient of the smooth part, and minus the further terms' pull."""
        (x, v, lag), size = point, self.objective.size
        force = -self.objective.gradient(x[:size], None if lag is None else lag[:size])
        for term, multiplier in zip(self.further, self.multipliers(v)[1:]):
            pull = (multiplier @ term.form.A) @ term.G
            force[: len(pull)] -= pull
        return force

    def residual(self, point: Point) -> Array:
        """Minus the loss's gradient in the predictor, or minus the subgradient that the multiplier selects."""
        loss: Any = self.levelled_loss
        if loss.is_smooth:
            return self.objective.residual(point.x, point.lag)
        return loss.lowered.residual(self.multipliers(point.v)[1]).reshape(self.n, -1)

    def coefficients(self, x: Array) -> Array:
        """The coefficients in the units of X."""
        coef = self.in_units_of_X(self.absolute(x[: self.coef_count]))
        coef = coef if self.toward is None else coef + self.toward
        if self.constraints is None:
            return coef
        return self.constraints.held(coef.ravel(), self._flat_toward).reshape(self.coef_shape)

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
        moved = by_output if self.toward is None else by_output - self.toward.reshape(self.p, -1)
        working = (moved * design.scale[:, None]).ravel()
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

        They are for b - toward. If `stacked`, a matrix response is allowed, and is flattened by rows.
        """
        k, width = self.loss.outputs, self.p if isinstance(columns, slice) else len(columns)
        if not self.loss.is_quadratic or (k > 1 and not stacked):
            found = f"{k} responses" if self.loss.is_quadratic else f"the {self.loss.name} loss"
            raise ValueError(f"{purpose} needs the squared loss with one response, not {found}")
        self.require_plain(purpose, allow=["toward"])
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
