"""Constraints on the coefficients, in the units of X."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from operator import eq, ge, le
from textwrap import shorten
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, as_array, frozen
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.factors.base import compact
from polarfit.penalties.labels import Labelled, in_order, read, read_named
from polarfit.penalties.lowering.audit import exact_constraints
from polarfit.penalties.lowering.conic_data import ConicData, conic_data, cvxpy_lock
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.lowering.terms import Term
from polarfit.penalties.sets.by_name import Along, is_named
from polarfit.penalties.sets.symbolic.transcript import Transcript, transcribe
from polarfit.problems.data.tables import Axes
from polarfit.problems.homogeneous import lower_with_constant
from polarfit.problems.snapshot import Snapshot

# A coefficient that is this close to a bound, relative to the numbers that were added to give it, is on it.
_ON_BOUND = 1e-13
_LONGEST_TEXT = 80


def _read_values(value: Any, name: str, infinite: bool) -> Labelled:
    """A private copy, with labels only if it must go by name."""
    if isinstance(value, Mapping) and not value:
        raise ValueError(f"{name} names no variable")
    table = read_named(value)
    return Labelled(as_array(table, name, infinite), table.rows if is_named(value) else None, table.columns)


def _per_coefficient(table: Labelled, name: str, default: float, shape: tuple[int, ...], axes: Axes | None) -> Array:
    """Values in the shape of the coefficients. A vector applies to each output, and `default` to names left out."""
    values = table.values
    if table.columns is not None and axes is not None and values.shape[1] > 1:
        values = in_order(table, axes.named_outputs, name, 1, or_position=True).values
    if table.rows is not None:
        if (names := None if axes is None else axes.variables) is None:
            raise ValueError(
                f"{name} goes by name, and there are no names to match. Pass X as a DataFrame, and give bounds to "
                "constraints= alone or in a list, not inside a function"
            )
        columns = values.reshape(len(values), -1).T
        by_output = [Along(Labelled(column, table.rows), default=default).arranged(names, name) for column in columns]
        values = np.column_stack([read(column).values for column in by_output])
    if values.ndim and values.shape not in (shape, shape[:1], (shape[0], 1)):
        raise ValueError(f"{name} has shape {values.shape}, but the coefficients have shape {shape}")
    by_variable = values.reshape(shape[0], -1) if values.ndim else values
    return frozen(np.broadcast_to(by_variable, (shape[0], int(np.prod(shape[1:])))).reshape(shape).astype(float))


def read_toward(toward: Any, shape: tuple[int, ...], axes: Axes) -> Array | None:
    """The point toward which K and the ridge shrink, or None for 0."""
    if toward is None:
        return None
    values = _per_coefficient(_read_values(toward, "toward", False), "toward", 0.0, shape, axes)
    return values if values.any() else None


class Bounds:
    """lower <= b <= upper, as a function from a CVXPY expression to its constraints."""

    def __init__(self, lower: Any, upper: Any) -> None:
        self.lower = _read_values(-np.inf if lower is None else lower, "lower", True)
        self.upper = _read_values(np.inf if upper is None else upper, "upper", True)
        if not self.lower.shape and not self.upper.shape:
            self._ends((1,), None)

    def _ends(self, shape: tuple[int, ...], axes: Axes | None) -> tuple[Array, Array]:
        lower = _per_coefficient(self.lower, "lower", -np.inf, shape, axes).ravel()
        upper = _per_coefficient(self.upper, "upper", np.inf, shape, axes).ravel()
        if (empty := (lower > upper) | (lower == np.inf) | (upper == -np.inf)).any():
            at = int(np.argmax(empty))
            where = f" for {axes.column_name(at // axes.output_count)}" if axes else ""
            raise NoMinimizerError(
                f"the bounds are infeasible: lower is {lower[at]:g} and upper is {upper[at]:g}{where}", infeasible=True
            )
        return lower, upper

    def __call__(self, b: cp.Expression, axes: Axes | None = None) -> list[cp.Constraint]:
        (lower, upper), b = self._ends(b.shape or (1,), axes), cp.vec(b, order="C")
        fixed, found = lower == upper, []
        for ends, at, relation in [(lower, fixed, eq), (lower, ~fixed, ge), (upper, ~fixed, le)]:
            if len(at := np.flatnonzero(at & np.isfinite(ends))):
                found.append(relation(b if len(at) == b.size else b[at], compact(ends[at])))
        return found

    def __repr__(self) -> str:
        ends = (f"<{end.shape[0]} values>" if end.shape else f"{end.values:g}" for end in (self.lower, self.upper))
        return f"bounds({', '.join(ends)})"


def bounds(lower: Any = None, upper: Any = None) -> Callable[[cp.Expression], list[cp.Constraint]]:
    """The constraints lower <= b <= upper, for `Problem(..., constraints=)`. They hold exactly in every fit.

    Each end is a number, an array, None, or a dict or Series by column name. A name that is left out has no bound.

    >>> import polarfit as pf
    >>> pf.Problem(None, [3, -3, 1.5], pf.lasso(3), constraints=bounds(0, 1)).solve(1).coef.round(12)
    array([1. , 0. , 0.5])
    """
    return Bounds(lower, upper)


@dataclass(frozen=True, eq=False, repr=False)
class Constraints:
    """A user's constraints, compiled once. Called on a CVXPY expression, they give constraints with the same meaning.

    Attributes:
        form: a cone whose support function at (b, 1) is 0 where b is feasible, and inf elsewhere. b is flat.
        lower, upper: the bounds that the constraints put on single coefficients.
        only_bounds: whether they say nothing else.
        functions: copies of the functions of b that they were compiled from.
    """

    form: NormalForm
    lower: Array
    upper: Array
    only_bounds: bool
    shape: tuple[int, ...]
    axes: Axes
    functions: tuple[Bounds | Snapshot, ...]
    text: str

    def __call__(self, b: cp.Expression) -> list[cp.Constraint]:
        return self.form.epigraph(cp.hstack([cp.vec(b, order="C"), np.ones(1)]))[1]

    def __repr__(self) -> str:
        return self.text

    @property
    def transcript(self) -> Transcript | None:
        """What the user wrote, as formulas in the flat b, if it can be displayed."""
        with cvxpy_lock:
            flat = cp.Variable(len(self.lower))
            return transcribe([flat], None, _written(self.functions, self.shape, self.axes, flat))

    def term(self, scale: Array, toward: Array) -> Term:
        """The constraints on the working coefficients scale * (b - toward)."""
        G = sparse.diags_array(1 / scale, shape=(len(scale) + 1, len(scale)), format="csr")
        return Term(self.form, G, np.append(toward, 1.0), follows_lam=False)

    def held(self, b: Array, toward: Array) -> Array:
        """Coefficients that meet their bounds to round-off, made to meet them exactly."""
        for ends in (self.lower, self.upper):
            near = np.abs(b - ends) <= _ON_BOUND * (np.abs(b) + np.abs(toward))
            b = np.where(near & (b != toward), ends, b)
        return np.clip(b, self.lower, self.upper) + 0.0


def _single_bounds(data: ConicData, count: int) -> tuple[Array, Array, bool]:
    """The bounds among the linear rows, and whether there are no other rows."""
    linear = data.G[: data.zeros + data.signs]
    linear.eliminate_zeros()
    rows = np.flatnonzero(np.diff(linear.indptr) == 1)
    rows = rows[linear.indices[linear.indptr[rows]] < count]
    variables, slopes = linear.indices[linear.indptr[rows]], linear.data[linear.indptr[rows]]
    ends, lower, upper = data.constant[rows] / slopes, np.full(count, -np.inf), np.full(count, np.inf)
    np.maximum.at(lower, variables, np.where((slopes < 0) | (rows < data.zeros), ends, -np.inf))
    np.minimum.at(upper, variables, np.where((slopes > 0) | (rows < data.zeros), ends, np.inf))
    return frozen(lower), frozen(upper), len(rows) == data.G.shape[0]


def _written(functions: Sequence[Any], shape: tuple[int, ...], axes: Axes, flat: cp.Variable) -> list[cp.Constraint]:
    b, written = flat if len(shape) == 1 else cp.reshape(flat, shape, order="C"), []
    for f in functions:
        found = f(b, axes) if isinstance(f, Bounds) else f(b)
        written += list(found) if isinstance(found, Iterable) else [found]
    if strays := [item for item in written if not isinstance(item, cp.Constraint)]:
        raise TypeError(f"constraints must return a list of CVXPY constraints, but returned {strays[0]!r}")
    return written


def _copied(f: Any) -> Bounds | Snapshot:
    if not callable(f) or isinstance(f, cp.Constraint):
        raise TypeError(
            f"constraints must be a function such as lambda b: [cp.sum(b) == 1], or bounds(lower, upper), or a list "
            f"of those, not {type(f).__name__}"
        )
    return f if isinstance(f, Bounds | Snapshot) else Snapshot(f, "constraints")


def read_constraints(given: Any, shape: tuple[int, ...], axes: Axes) -> Constraints | None:
    """The constraints from a function of b, a list of such functions, or another problem."""
    if given is None:
        return None
    if isinstance(given, Constraints):
        names = given.axes.variables
        if given.shape == shape and (axes.variables is None or names is None or names.equals(axes.variables)):
            return given
        given = given.functions
    functions = tuple(map(_copied, given if isinstance(given, list | tuple) else [given]))
    with cvxpy_lock:
        flat = cp.Variable(count := int(np.prod(shape)), name="b")
        if not (written := _written(functions, shape, axes, flat)):
            return None
        if not any(variable is flat for constraint in written for variable in constraint.variables()):
            raise ValueError("the constraints do not involve b; write them on the argument of the function")
        data = conic_data(flat, exact_constraints(written, "a constraint"))
    if not np.isfinite(data.constant).any():
        return None
    if len(functions) == 1 and isinstance(functions[0], Bounds):
        text = repr(functions[0])
    else:
        text = f"lambda b: [{shorten(', '.join(map(str, written[:_LONGEST_TEXT])), _LONGEST_TEXT)}]"
    form = lower_with_constant(data, count, valued=False)
    return Constraints(form, *_single_bounds(data, count), shape, axes._replace(rows=None), functions, text)
