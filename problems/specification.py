"""A problem's checked data and labels, and its lowering to a program."""

import copy
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, as_flag, as_weights
from polarfit.penalties.labels import Labelled, in_order, is_default, pairs, read
from polarfit.penalties.provenance import source
from polarfit.penalties.sets.algebra import product
from polarfit.penalties.sets.base import ConvexSet
from polarfit.problems.constraints import Constraints, read_constraints, read_toward
from polarfit.problems.data import chunks, summaries
from polarfit.problems.data.design import Design, design_for
from polarfit.problems.data.digits import check_digits
from polarfit.problems.data.gaps import filled, with_gaps
from polarfit.problems.data.matrix_free import MatrixFreeDesign, is_operator, read_operator, take_rows
from polarfit.problems.data.tables import Axes, check_rows, column_labels, read_matrix
from polarfit.problems.feasibility import nearest_feasible
from polarfit.problems.formulas.recipe import Recipe
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.program import Program
from polarfit.problems.ridge import read_ridge

# The arguments that a summary of the rows is enough for.
_WITHOUT_ROWS = ("ridge", "standardize", "constraints", "toward")


def _matched(K: ConvexSet, axes: Axes, p: int, is_identity: bool) -> ConvexSet:
    """K with whatever it names matched to the variables. With X=None those are the rows of y."""
    if not K._has_names:
        return K
    variables = axes.rows if is_identity else axes.variables
    if variables is None or (axes.variables is None and is_default(variables) and not K._awaits_names):
        return K
    if K.dim == p:
        return K.with_columns(variables)
    return K.with_columns(pairs(variables, axes.outputs)) if K.dim == p * len(axes.outputs) else K


def _for_all_outputs(K: ConvexSet, p: int, outputs: int, design: Design | None) -> ConvexSet:
    """The set on all the working coefficients."""
    if design is not None and design.standardize and K.dim in (p * outputs, p) and K.chosen_from_y:
        K = K._standardized(np.repeat(design.scale, K.dim // p))
    if K.dim == p * outputs:
        return K
    if K.dim == p:
        return product(*[K] * outputs).on(np.arange(p * outputs).reshape(p, outputs).T.ravel(), p * outputs)
    data = f"y has length {p}" if design is None else f"X has {p} columns"
    raise ValueError(f"{K!r} has dimension {K.dim}, but {data}" + f" and there are {outputs} outputs" * (outputs > 1))


def _read_weights(sample_weight: Labelled | None, n: int) -> Array:
    weights = np.ones(n) if sample_weight is None else as_weights(sample_weight, "sample_weight", n, infinite=False)
    if not weights.any():
        raise ValueError("sample_weight is zero for every observation")
    return weights


class Specification:
    """All of a `Problem` but its methods of solution, so that results can refer to it."""

    formula: Recipe | None = None  # what `from_formula` learned from its table

    def __init__(
        self,
        X: Any,
        y: Any,
        K: ConvexSet,
        loss: str | Loss = "squared",
        intercept: bool = False,
        ridge: Any = 0.0,
        standardize: bool = False,
        sample_weight: Any = None,
        offset: Any = None,
        constraints: Any = None,
        toward: Any = None,
    ) -> None:
        if not isinstance(K, ConvexSet):
            raise TypeError(f"K must be a convex set such as lasso(p), not {type(K).__name__}")
        loss, summarizes = as_loss(loss), None
        if chunks.is_dask(X):
            if not loss.is_quadratic or offset is not None:
                raise ValueError(
                    "a Dask array is reduced to its triangular factor, which needs the squared loss and no offset"
                )
            X, y, sample_weight, summarizes = summaries.from_dask(X, y, sample_weight)
        X, y, sample_weight, offset = (None if a is None else read(a) for a in (X, y, sample_weight, offset))
        if y is None or not y.shape or not y.shape[0]:
            raise ValueError("y must be an array with a row for each observation, and at least one")
        intercept, standardize = as_flag(intercept, "intercept"), as_flag(standardize, "standardize")
        variables, matrix_free = column_labels(X), X is not None and is_operator(X.values)
        matrix = None if X is None else read_operator(X.values) if matrix_free else read_matrix(X, "X")
        n, p = (y.shape[0],) * 2 if matrix is None else matrix.shape
        per_row = sample_weight if sample_weight is not None and sample_weight.shape else None
        rows = check_rows(n, X=X, y=y, sample_weight=per_row, offset=offset, **loss.per_row)
        weights = _read_weights(sample_weight, n)
        y, gaps = filled(y, weights) if X is None else (y, None)
        self._gaps: Array | None = gaps
        loss = loss.on(y, weights, offset)
        if intercept and not loss.allows_intercept:
            raise ValueError(f"the {loss.name} loss has no intercept, since a constant cancels from it")
        self.axes = Axes(rows, variables, None if loss.is_vector else y.columns, loss.classes, loss.outputs, X is None)
        self.K = _matched(K, self.axes, p, X is None)
        if matrix_free and not loss.is_smooth:
            raise ValueError(
                f"the {loss.name} loss is not smooth, so it needs the entries of X, and a LinearOperator is never made "
                "dense; pass X as a sparse matrix, or use a smooth loss such as huber"
            )
        if matrix is not None and not matrix_free:
            check_digits(matrix, loss.weights, intercept or not loss.allows_intercept, self.axes, bool(summarizes))
        kind = MatrixFreeDesign if matrix_free else Design
        design = None if matrix is None else design_for(matrix, loss, intercept, standardize, kind)
        penalty = _for_all_outputs(self.K, p, loss.outputs, design)
        if not (penalty.structure or penalty.normal_form.holds_origin or penalty.contains(np.zeros(penalty.dim))):
            raise ValueError(f"K must contain 0 (the origin) so that the penalty is never negative, but {K!r} does not")
        program = Program(design, loss, penalty, intercept, 0.0, standardize, summarizes)
        # With X=None the variables are the rows of y.
        named = self._named = self.axes._replace(variables=rows) if X is None else self.axes
        program.ridge, program.ridge_matrix = read_ridge(ridge, p, loss.outputs, named.variables)
        program.toward = read_toward(toward, program.coef_shape, named)
        program.constraints = read_constraints(constraints, program.coef_shape, named)
        program.reach = nearest_feasible(program)
        self.program = program
        self._mark = (source(ridge) and "the ridge came from y") or (source(toward) and "toward came from y")
        if intercept:
            _ = self.program.baseline  # refuses a response for which it does not exist

    @classmethod
    def from_summary(
        cls, XtX: Any, Xty: Any, yty: float, n: int, K: ConvexSet, X_sum: Any = None, y_sum: Any = None, **options: Any
    ) -> Self:
        """Least squares from X'X, X'y, y'y and n. With `intercept=True`, the sums of X and y are needed too.

        The options are `intercept`, `ridge`, `standardize`, `constraints` and `toward`.
        """
        if unknown := options.keys() - {"intercept", *_WITHOUT_ROWS}:
            raise TypeError(f"from_summary takes intercept, {', '.join(_WITHOUT_ROWS)}, not {sorted(unknown)}")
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
        return with_program(problem, problem.program.derived(summarizes=count))

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self.__dict__ or hasattr(type(self), name):
            raise AttributeError(f"a Problem is immutable: use replace({name}=...) or build a new one")
        super().__setattr__(name, value)

    @property
    def X(self) -> Matrix:
        return self.program.design.original

    @property
    def y(self) -> Array:
        return self.loss.response

    @property
    def n(self) -> int:
        return self.program.n

    @property
    def p(self) -> int:
        return self.program.p

    @property
    def loss(self) -> Loss:
        return self.program.loss

    @property
    def intercept(self) -> bool:
        return self.program.intercept

    @property
    def ridge(self) -> Any:
        """A number, a vector or a matrix."""
        program = self.program
        return program.ridge if program.ridge_matrix is None else program.ridge_matrix.plus(program.ridge)

    @property
    def constraints(self) -> Constraints | None:
        return self.program.constraints

    @property
    def toward(self) -> Array | None:
        return self.program.toward

    @property
    def standardize(self) -> bool:
        return self.program.standardize

    @property
    def chosen_from_y(self) -> str | None:
        """A phrase that says what came from y, if the weights of K or the model did."""
        return self._mark or self.K.chosen_from_y

    def replace(self, rows: Any = None, **changes: Any) -> Self:
        """A new problem with some arguments changed, on all the observations or on the given rows."""
        program, axes, loss = self.program, self.axes, self.loss
        if rows is None and changes.keys() == {"ridge"}:  # the data can be shared
            ridge, matrix = read_ridge(changes["ridge"], self.p, loss.outputs, self._named.variables)
            changed = with_program(self, program.derived(ridge=ridge, ridge_matrix=matrix))
            changed.__dict__["_mark"] = self._mark or (source(changes["ridge"]) and "the ridge came from y")
            return changed
        if rows is not None or not changes.keys() <= {"K", *_WITHOUT_ROWS}:
            program.require_rows("changing the data, the loss or the intercept")
        picked = slice(None) if rows is None else rows
        index = None if axes.rows is None else axes.rows[picked]
        # Weights that are all 1 belong to no rows in particular, so they pair with any new data.
        weighted = rows is not None or not (loss.weights == 1).all()
        X = None if program.is_identity and rows is None else self.X if rows is None else take_rows(self.X, rows)
        arguments: dict[str, Any] = {
            "X": None if X is None else Labelled(X, index, axes.variables),
            "y": Labelled(
                (self.y if rows is not None or "X" in changes else with_gaps(self.y, self._gaps))[picked],
                index,
                axes.tasks,
            ),
            "sample_weight": Labelled(loss.weights[picked], index) if weighted else None,
            "offset": Labelled(loss.offset[picked], index, axes.named_outputs) if loss.offset.any() else None,
        }
        arguments |= {name: getattr(self, name) for name in ("K", "intercept", *_WITHOUT_ROWS)}
        if (names := axes.variables) is not None and column_labels(changes.get("X")) is not None:
            # With labels they follow the new columns.
            for name in ("ridge", "toward"):
                if np.ndim(value := arguments[name]) and value.shape[0] == self.p and not sparse.issparse(value):
                    arguments[name] = Labelled(value, names, names if name == "ridge" and value.ndim == 2 else None)
        arguments |= {"loss": loss if rows is None else loss.for_rows(rows)} | changes
        y = read(arguments["y"])
        if arguments["X"] is None and index is not None and y.rows is None and y.shape[:1] == index.shape:
            arguments["y"] = Labelled(y.values, index, y.columns)  # a signal keeps its index
        if as_loss(arguments["loss"]).takes_classes:
            arguments["y"] = loss.in_class_order(arguments["y"])
        changed = type(self)(**arguments)
        changed.__dict__["_mark"] = self._mark or changed._mark
        changed.__dict__["formula"] = self.formula and self.formula.following(changes)
        changed.program.summarizes = changed.program.summarizes if "X" in changes else program.summarizes
        return changed

    def __repr__(self) -> str:
        options: dict[str, Any] = {"loss": not self.loss.is_quadratic and repr(self.loss)}
        for name in ("intercept", *_WITHOUT_ROWS):
            value = getattr(self, name)
            options[name] = f"<{' x '.join(map(str, value.shape))} array>" if np.ndim(value) else value
        listed = "".join(f", {name}={value}" for name, value in options.items() if value)
        return f"Problem(n={self.program.summarizes or self.n}, p={self.p}, K={self.K!r}{listed})"


P = TypeVar("P", bound=Specification)


def with_program(problem: P, program: Program) -> P:
    """The problem's labels and set, on a program that was derived from its own."""
    if program is problem.program:
        return problem
    changed = copy.copy(problem)
    changed.__dict__["program"] = program
    return changed


def marked(problem: P, phrase: str) -> P:
    """The same problem, known to have come from y as the phrase says."""
    changed = copy.copy(problem)
    changed.__dict__["_mark"] = problem._mark or phrase
    return changed


def reweighted(problem: P, rows: Array) -> P:
    """The problem on some of the rows. X is shared where it can be, with weight 0 on the others."""
    program, loss = problem.program, problem.loss
    program.require_rows("resampling")
    weights = loss.weights * np.bincount(rows, minlength=problem.n)
    follows_scale = problem.standardize and problem.K.chosen_from_y  # so that the lowered K cannot be shared
    if follows_scale or (design := program.design.reweighted(weights)) is None:
        return problem.replace(rows=rows)
    if not design.is_matrix_free:
        check_digits(design.stored, weights, design.centred, problem.axes)
    loss = loss.on(loss.in_class_order(problem.y), weights, loss.offset)
    return with_program(problem, program.derived(design=design, loss=loss))
