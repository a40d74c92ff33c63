"""A penalized regression problem."""

from __future__ import annotations

import copy
from itertools import repeat
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, as_count, as_flag, as_scale, as_weights
from polarfit.penalties.caching import cached_property
from polarfit.penalties.labels import Labelled, in_order, is_default, pairs, read
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.prox.plan import Plan, plan
from polarfit.penalties.sets.algebra import product
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.structure import Structure
from polarfit.penalties.sizes import MOST_DENSE
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.problems import chunks, formulations, null_model, summaries
from polarfit.problems.bound import solve_bound
from polarfit.problems.data import check_rows, column_labels, labelled, read_matrix
from polarfit.problems.design import Design
from polarfit.problems.engines import dispatch
from polarfit.problems.engines.blocks import Blocks
from polarfit.problems.exact.path import ExactPath, exact_path
from polarfit.problems.fit import Fit
from polarfit.problems.level import exact_level, free_directions, high_level
from polarfit.problems.losses import LOSSES, Loss
from polarfit.problems.objective import Objective
from polarfit.problems.path import Path


def _checked(options: dict[str, Any]) -> dict[str, Any]:
    return options | {name: as_flag(options[name], name) for name in options.keys() & {"accelerated", "record"}}


class Problem:
    """minimize  loss(offset + b0 + X b) + lam * h_K(b) + 0.5 * ridge * ||b||^2.

    Losses are sums, with no 1/n; the squared loss is 0.5 * ||y - eta||^2. The data are copied.

    Args:
        X: a dense or sparse matrix, a pandas, Polars or Arrow table, or None for the identity. A Dask array is
            reduced in one pass, and then whatever needs single rows, such as `fitted` or cross-validation, is refused.
        y: the response. The squared loss also takes a matrix, with a column for each task. Class labels
            may be strings. They are sorted, unless they are an ordered categorical, and the logistic loss
            models the second. For the Cox loss the columns are time and status.
        K: a convex set that contains 0. With k outputs, b is p x k, and K has dimension p * k, or
            dimension p to apply to each output.
        loss: "squared", "logistic", "poisson", "multinomial" or "cox".
        intercept: whether to fit an unpenalized b0.
        ridge: the weight of the squared l2 penalty.
        standardize: apply K and the ridge to the coefficients of unit-norm columns, which are first
            centred if there is an intercept. Coefficients are reported in the original units.
        sample_weight: a nonnegative multiplier for each observation's loss.
        offset: a known part of the linear predictor.

    >>> import polarfit as pf
    >>> problem = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2))
    >>> problem.lambda_max()
    5.0
    >>> problem.solve(2).coef.round(12)
    array([1.5, 0. ])
    """

    def __init__(
        self,
        X: Any,
        y: Any,
        K: ConvexSet,
        loss: str = "squared",
        intercept: bool = False,
        ridge: float = 0.0,
        standardize: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
    ) -> None:
        if not isinstance(K, ConvexSet):
            raise TypeError(f"K must be a convex set such as lasso(p), not {type(K).__name__}")
        if loss not in LOSSES:
            raise ValueError(f"loss must be one of {list(LOSSES)}, not {loss!r}")
        self.summarizes: int | None = None  # the number of observations, if the rows only stand in for them
        if chunks.is_dask(X):
            if loss != "squared" or offset is not None:
                raise ValueError(
                    "a Dask array is reduced to its triangular factor, which needs the squared loss and no offset"
                )
            X, y, sample_weight, self.__dict__["summarizes"] = summaries.from_dask(X, y, sample_weight)
        X, y, sample_weight, offset = (None if a is None else read(a) for a in (X, y, sample_weight, offset))
        if y is None or not (rows := y.shape[:1]) or not rows[0]:
            raise ValueError("y must be an array with a row for each observation, and at least one")
        self.intercept, self.standardize = as_flag(intercept, "intercept"), as_flag(standardize, "standardize")
        self.ridge, self.is_identity, self.labels = as_scale(ridge, "ridge"), X is None, column_labels(X)
        matrix = None if X is None else read_matrix(X, "X")
        shape: tuple[int, ...] = rows * 2 if matrix is None else matrix.shape
        self.n, self.p = shape
        per_row = sample_weight if sample_weight is not None and sample_weight.shape else None
        index = check_rows(self.n, X=X, y=y, sample_weight=per_row, offset=offset)
        self.index = None if index is None else index.to_series()
        weights = np.ones(self.n)
        if sample_weight is not None:
            weights = as_weights(sample_weight, "sample_weight", self.n, infinite=False)
            if not weights.any():
                raise ValueError("sample_weight is zero for every observation")
        self.loss = LOSSES[loss](y, weights, offset)
        if self.intercept and not self.loss.allows_intercept:
            raise ValueError(f"the {loss} loss has no intercept, since a constant cancels from it")
        self.coef_shape = (self.p,) if self.loss.is_vector else (self.p, self.loss.outputs)
        self._tasks = None if self.loss.is_vector else y.columns
        self.K = K = self._matched(K)
        self._mark = source(ridge) and "the ridge came from y"
        if X is not None:
            self.design = self._design_for(matrix)
        self.penalty_set = self._for_all_outputs(K)
        self.coef_count = self.penalty_set.dim
        if not (isinstance(K.structure, Structure) or self.form.holds_origin or K.contains(np.zeros(K.dim))):
            raise ValueError(f"K must contain 0 (the origin) so that the penalty is never negative, but {K!r} does not")
        # The solver's intercept starts from the null model's, so that a large mean of y costs no digits.
        self.baseline = self.loss.starting_intercept() if self.intercept else np.zeros(self.loss.outputs)

    @classmethod
    def from_summary(
        cls, XtX: Any, Xty: Any, yty: float, n: int, K: ConvexSet, X_sum: Any = None, y_sum: Any = None, **options: Any
    ) -> Problem:
        """Least squares from X'X, X'y, y'y and n. With `intercept=True`, the sums of X and y are needed too.

        The options are `intercept`, `ridge` and `standardize`.
        """
        if unknown := options.keys() - {"intercept", "ridge", "standardize"}:
            raise TypeError(f"from_summary takes intercept, ridge and standardize, not {sorted(unknown)}")
        if (X_sum is None) != (y_sum is None) or (options.get("intercept") and X_sum is None):
            raise ValueError("pass both X_sum and y_sum, which an intercept needs, or neither")
        labels = column_labels(XtX)
        if labels is None:
            X_sum = None if X_sum is None else in_order(X_sum, read(Xty).rows, "X_sum", 0).values
        XtX, Xty, X_sum = (
            in_order(value, labels, name, 0).values for name, value in [("XtX", XtX), ("Xty", Xty), ("X_sum", X_sum)]
        )
        X, y, weights, count = summaries.from_sums(XtX, Xty, yty, n, X_sum, y_sum)
        problem = cls(X if labels is None else pd.DataFrame(X, columns=labels), y, K, sample_weight=weights, **options)
        problem.__dict__["summarizes"] = count
        return problem

    @property
    def chosen_from_y(self) -> str | None:
        """A phrase that says what came from y, if the weights of K or the model did."""
        return self._mark or self.K.chosen_from_y

    def _marked(self, phrase: str) -> Problem:
        """The same problem, known to have come from y as the phrase says. Problems derived from it are too."""
        return self._sharing_data(_mark=phrase)

    @cached_property
    def output_labels(self) -> pd.Index:
        if self.loss.classes is not None:
            return pd.Index(self.loss.classes)
        return pd.RangeIndex(self.loss.outputs) if self._tasks is None else self._tasks

    @property
    def _outputs_if_named(self) -> pd.Index | None:
        return self._tasks if self.loss.classes is None or self.loss.is_vector else self.output_labels

    def _matched(self, K: ConvexSet) -> ConvexSet:
        """K with whatever it names matched to the variables. With X=None those are the rows of y."""
        if not K._has_names:
            return K
        variables = self.index.index if self.is_identity and self.index is not None else self.labels
        if variables is None or (self.labels is None and is_default(variables) and not K._awaits_names):
            return K
        if K.dim == self.p:
            return K.with_columns(variables)
        return K.with_columns(pairs(variables, self.output_labels)) if K.dim == self.p * self.loss.outputs else K

    def require_rows(self, purpose: str) -> None:
        if self.summarizes is not None:
            raise ValueError(f"{purpose} needs the observations themselves, and this problem holds only their summary")

    @property
    def observations(self) -> int:
        """The number of observations that carry weight."""
        return self.summarizes or int(np.count_nonzero(self.loss.weights))

    def _design_for(self, matrix: Matrix) -> Design:
        centred = self.intercept or not self.loss.allows_intercept
        extreme_rows = self.loss.extreme_rows if self.intercept else None
        return Design(matrix, self.loss.weights, centred, self.standardize, not self.loss.is_quadratic, extreme_rows)

    # Denoising a long signal needs none of the next three, so they are built on demand.
    @cached_property
    def design(self) -> Design:
        return self._design_for(sparse.eye_array(self.n, format="csc"))

    @cached_property
    def form(self) -> NormalForm:
        return self.penalty_set.normal_form

    @cached_property
    def _levelled(self) -> tuple[Array | None, Loss]:
        """The point from which the solver's variables are measured, unless it is 0, and the loss seen from there."""
        loss = self.loss.shifted(self.baseline) if self.intercept else self.loss
        if self.ridge or not (free := free_directions(self.penalty_set)).shape[1]:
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
    def level(self) -> Array | None:
        return self._levelled[0]

    @property
    def levelled_loss(self) -> Loss:
        return self._levelled[1]

    def absolute(self, x: Array) -> Array:
        """The leading variables of the solver along the last axis, with any level put back."""
        return x if self.level is None else x + self.level[: x.shape[-1]]

    def relative(self, x: Array) -> Array:
        return x if self.level is None else x - self.level[: x.shape[-1]]

    def without_level(self) -> Problem:
        """The same problem, with its variables measured from 0, as they are under any ridge."""
        return self._sharing_data(_levelled=self.with_ridge(1.0)._levelled)

    @cached_property
    def objective(self) -> Objective:
        return Objective(self.design, self.levelled_loss, self.intercept, self.ridge)

    def _for_all_outputs(self, K: ConvexSet) -> ConvexSet:
        outputs, count = self.loss.outputs, self.p * self.loss.outputs
        if self.standardize and K.dim in (count, self.p) and K.chosen_from_y:
            K = K._standardized(np.repeat(self.design.scale, K.dim // self.p))
        if K.dim == count:
            return K
        if K.dim == self.p:
            return product(*[K] * outputs).on(np.arange(count).reshape(self.p, outputs).T.ravel(), count)
        data = f"y has length {self.p}" if self.is_identity else f"X has {self.p} columns"
        raise ValueError(
            f"{K!r} has dimension {K.dim}, but {data}" + f" and there are {outputs} outputs" * (outputs > 1)
        )

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or name in ("X", "y"):
            raise AttributeError(f"a Problem is immutable: use replace({name}=...) or build a new one")
        super().__setattr__(name, value)

    @property
    def X(self) -> Matrix:
        return self.design.original

    @property
    def y(self) -> Array:
        return self.loss.response

    @property
    def is_injective(self) -> bool:
        """Whether it is evident that the loss alone determines b."""
        return self.is_identity and self.loss.pointwise and not self.intercept and bool(self.loss.weights.all())

    @cached_property
    def is_denoising(self) -> bool:
        """Whether the solution is the proximal operator of the penalty at y."""
        plain = self.loss.name == "squared" and self.loss.is_vector and not (self.intercept or self.ridge)
        return self.is_identity and plain and bool((self.loss.weights == 1).all())

    def replace(self, rows: Any = None, **changes: Any) -> Problem:
        """A new problem with some arguments changed, on all the observations or on the given rows."""
        if rows is not None or not changes.keys() <= {"K", "ridge", "standardize"}:
            self.require_rows("changing the data, the loss or the intercept")
        picked = slice(None) if rows is None else rows
        index = None if self.index is None else self.index.iloc[picked].index
        # Weights that are all 1 belong to no rows in particular, so they pair with any new data.
        weighted = rows is not None or not (self.loss.weights == 1).all()
        X = None if self.is_identity and rows is None else self.X if rows is None else self.X[rows]
        arguments: dict[str, Any] = {
            "X": None if X is None else Labelled(X, index, self.labels),
            "y": Labelled(self.y[picked], index, self._tasks),
            "sample_weight": Labelled(self.loss.weights[picked], index) if weighted else None,
            "offset": Labelled(self.loss.offset[picked], index, self._outputs_if_named)
            if self.loss.offset.any()
            else None,
        }
        if changes.get("loss", self.loss.name) in ("logistic", "multinomial"):
            changes["y"] = self.loss.in_class_order(changes.get("y", arguments["y"]))
        settings = {name: getattr(self, name) for name in ("K", "intercept", "ridge", "standardize")}
        settings["loss"] = self.loss.name
        changed = Problem(**(arguments | settings | changes))
        changed.__dict__["_mark"] = self._mark or changed._mark
        if "X" not in changes:
            changed.__dict__["summarizes"] = self.summarizes
        return changed

    def _sharing_data(self, **changes: Any) -> Problem:
        changed = copy.copy(self)
        for derived in ("_levelled", "objective", "program", "_lambda_max", "is_denoising"):
            changed.__dict__.pop(derived, None)
        changed.__dict__.update(changes)
        return changed

    def with_ridge(self, ridge: float) -> Problem:
        """The same data, not copied, under another ridge."""
        mark = self._mark or (source(ridge) and "the ridge came from y")
        return self._sharing_data(ridge=as_scale(ridge, "ridge"), _mark=mark)

    def on_rows(self, rows: Array) -> Problem:
        """The problem on some of the rows. X is shared where it can be, with weight 0 on the others."""
        self.require_rows("resampling")
        weights = self.loss.weights * np.bincount(rows, minlength=self.n)
        follows_scale = self.standardize and self.K.chosen_from_y  # so that the lowered K cannot be shared
        if follows_scale or (design := self.design.reweighted(weights)) is None:
            return self.replace(rows=rows)
        loss = type(self.loss)(self.loss.in_class_order(self.y), weights, self.loss.offset)
        return self._sharing_data(
            design=design, loss=loss, baseline=loss.starting_intercept() if self.intercept else self.baseline
        )

    def widened(self, form: NormalForm) -> Matrix:
        """The form's M over the solver's variables, which are b, the intercepts, and then z."""
        M, extra = form.M, self.objective.size - form.dim
        columns = np.where(M.indices < form.dim, M.indices, M.indices + extra)
        return sparse.csr_array((M.data, columns, M.indptr), shape=(M.shape[0], M.shape[1] + extra))

    def program_for(self, form: NormalForm) -> ScaledProgram:
        return ScaledProgram(self.objective, self.widened(form), form.C)

    @cached_property
    def program(self) -> ScaledProgram:
        return self.program_for(self.form)

    @cached_property
    def blocks(self) -> Blocks | None:
        """K by variable, if it is a product of intervals and Euclidean balls."""
        return Blocks.of(self.form, self.objective.size)

    @property
    def prox_plan(self) -> Plan | None:
        """K's proximal operator, if it has a direct one."""
        return plan(self.form)

    def point_at(self, x: Array) -> Point:
        """x with the multiplier that it implies for a product set, and otherwise with none."""
        x = np.concatenate([x, np.zeros(self.objective.size + self.form.hidden - len(x))])
        if not self.form.separable:
            return Point(x, np.zeros(self.form.C.dim))
        return Point(x, -(self.form.A @ self.objective.gradient(x)[: self.form.dim]))

    def coefficients(self, x: Array) -> Array:
        """The coefficients in the units of X, from the solver's variables."""
        return self.in_units_of_X(self.absolute(x[: self.coef_count]))

    def in_units_of_X(self, working: Array) -> Array:
        working = working.reshape(self.p, -1)
        return (working / self.design.scale[:, None] if self.standardize else working).reshape(self.coef_shape)

    def intercepts(self, x: Array) -> Any:
        level = np.zeros(self.loss.outputs)
        if self.intercept:
            centre = self.design.shift + self.design.centre
            level = (
                self.baseline + self.absolute(x)[self.form.dim : self.objective.size] - centre @ self.coefficients(x)
            )
        if self.loss.name == "multinomial":
            level -= level.mean()
        return float(level[0]) if self.loss.is_vector else level

    def label(self, values: Array, name: str) -> Any:
        return labelled(values, self.labels, self.output_labels, name)

    def least_squares_data(
        self, purpose: str, stacked: bool = False, columns: Any = slice(None)
    ) -> tuple[Array, Array]:
        """Dense X and y with the weights, intercept, standardization and ridge folded in.

        If `stacked`, a matrix response is allowed, and is flattened by rows.
        """
        k, width = self.loss.outputs, self.p if isinstance(columns, slice) else len(columns)
        if self.loss.name != "squared" or (k > 1 and not stacked):
            raise ValueError(f"{purpose} needs the squared loss with one response, not {self!r}")
        held = 0 if self.design.is_sparse else self.n * self.p
        if (self.n + width * (self.ridge > 0)) * width * k * k > max(MOST_DENSE, held):
            raise ValueError(f"{purpose} needs X as a dense matrix of at most {MOST_DENSE:,} entries; use path")
        root, loss = np.sqrt(self.loss.w), self.objective.loss
        X, y = self.design.columns(columns), (root * (loss.target - (loss.baseline() if self.intercept else 0))).ravel()
        X *= root
        X = np.kron(X, np.eye(k)) if k > 1 else X
        if self.ridge:
            return np.vstack([X, np.sqrt(self.ridge) * np.eye(width * k)]), np.pad(y, (0, width * k))
        return X, y

    def primal(self, lam: float) -> cp.Problem:
        """The problem in CVXPY, with variables named "coef" and, if there is one, "intercept"."""
        with cvxpy_lock:
            return formulations.primal(self, as_scale(lam, "lam"))

    def dual(self, lam: float, form: str = "projection") -> cp.Problem:
        """The dual in CVXPY, built from membership in K. Its optimal value is the primal's.

        The "projection" form has the variable "residual": for the squared loss it projects y on
        lam * {r : X'r in K}. The "row_space" form, for the squared loss, has the variable "u" = X'r.
        """
        builders = {"projection": formulations.projection_dual, "row_space": formulations.row_space_dual}
        if form not in builders:
            raise ValueError(f"form must be one of {list(builders)}, not {form!r}")
        with cvxpy_lock:
            return builders[form](self, as_scale(lam, "lam"))

    def solve(self, lam: float, method: str = "auto", **options: Any) -> Fit:
        """The certified solution at lam. Raises ConvergenceError rather than return anything else.

        Args:
            method: "auto" picks the fastest that applies. "cvxpy" solves the primal with a conic solver,
                and "dual" the dual alone; both take `solver`, which is Clarabel by default. "proximal" is
                generalized gradient descent, for a K with a direct proximal operator; it is `accelerated`
                unless told otherwise. "coordinate" is block coordinate descent, for products. These two take
                `record`, which keeps their iterates in `fit.history`, and `iterations`, the most that they
                take before Newton's method finishes.
        """
        (fit,) = dispatch.solve_all(self, np.array([as_scale(lam, "lam")]), method, **_checked(options))
        return fit._marked(source(lam))

    def solve_bound(self, bound: float) -> Fit:
        """Minimize the loss subject to h_K(b) <= bound.

        The result is the penalized fit at the matching `lam`, which is 0 if the bound does not bind.
        """
        return solve_bound(self, as_scale(bound, "bound"))._marked("solve_bound found lam from y")

    @cached_property
    def _lambda_max(self) -> float:
        return null_model.lambda_max(self)

    def lambda_max(self) -> float:
        """The least lam at which a solution has h_K(b) = 0. It is 0 for a cone, and may be inf."""
        return chosen(self._lambda_max, "lam came from lambda_max, which depends on y")

    def grid(self, count: int = 100, depth: float | None = None) -> Array:
        """`count` values of lam, evenly spaced in log from lambda_max down to `depth` times it.

        `depth` defaults to 0.01 if there are more variables than observations, and otherwise to 0.001.
        """
        top = self.lambda_max()
        if top in (0, np.inf):
            raise ValueError(f"lambda_max is {top:g}, so there is no default grid; pass lams")
        depth = (
            (0.01 if self.p > self.observations else 0.001)
            if depth is None
            else as_scale(depth, "depth", positive=True)
        )
        return top * np.geomspace(1, depth, as_count(count, "count"))

    def path(
        self, lams: ArrayLike | None = None, method: str = "auto", ridge_ratio: float = 0.0, **options: Any
    ) -> Path:
        """Certified fits at each of `lams`, which defaults to `grid()`.

        With `ridge_ratio`, the ridge at each lam is ridge + ridge_ratio * lam, as in the elastic net.
        """
        given = self.grid() if lams is None else lams
        lams = as_weights(given, "lams", infinite=False)
        sources = map(source, given) if isinstance(given, list | tuple) else repeat(source(given))
        order = np.argsort(-lams, kind="stable")
        fits = dispatch.solve_all(self, lams[order], method, as_scale(ridge_ratio, "ridge_ratio"), **_checked(options))
        return Path(
            tuple(fits[position]._marked(phrase) for position, phrase in zip(np.argsort(order).tolist(), sources))
        )

    def exact_path(self, steps: int | None = None) -> ExactPath:
        """Every knot of a piecewise linear path, or the first `steps` actions.

        It needs the squared loss, and either a weighted lasso, or a generalized lasso or nearly isotonic
        penalty with X of full column rank.
        """
        return exact_path(self, steps, least_angle=False)

    def least_angle_path(self, steps: int | None = None) -> ExactPath:
        """Least angle regression: the lasso's path, except that no variable ever leaves."""
        return exact_path(self, steps, least_angle=True)

    def __repr__(self) -> str:
        options = {"loss": self.loss.name != "squared" and repr(self.loss.name)}
        options |= {name: getattr(self, name) for name in ("intercept", "ridge", "standardize")}
        listed = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"Problem(n={self.summarizes or self.n}, p={self.p}, K={self.K!r}{listed})"

    def _repr_latex_(self) -> str:
        return formulations.latex(self)
