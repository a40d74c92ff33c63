"""A program as the data of a conic solver. The common pieces are written down directly, and CVXPY compiles the rest."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.solver.interior_point import Cone
from polarfit.penalties.solver.program import ScaledProgram

Epigraph = Callable[[cp.Expression], tuple[cp.Expression, list[cp.Constraint]]]


class ConicForm(NamedTuple):
    """g(u) = min over a of 0.5 z'P z + c'z, subject to b - A z in Clarabel's `cones`, where z = (u, a).

    `P` is an upper triangle, and u has `dim` entries.
    """

    dim: int
    P: Triplets
    c: Array
    A: Triplets
    b: Array
    cones: list[Cone]

    @property
    def sides(self) -> list[int]:
        """The orders of the semidefinite cones."""
        return [cone[1] for cone in self.cones if cone[0] == "PSDTriangleConeT"]

    @classmethod
    def homogeneous(cls, dim: int, c: Array, A: Triplets, cones: list[Cone]) -> "ConicForm":
        return cls(dim, Triplets.zeros(len(c), len(c)), c, A, np.zeros(A.shape[0]), cones)

    @classmethod
    def add(cls, forms: Sequence["ConicForm"], arguments: Sequence[Array], dim: int) -> "ConicForm":
        """The sum of the functions, each at its own entries of u."""
        ends = dim + np.cumsum([len(form.c) - form.dim for form in forms])
        places = [np.r_[at, end - len(form.c) + form.dim : end] for form, at, end in zip(forms, arguments, ends)]
        place, size = np.concatenate(places), int(ends[-1])
        P, A = Triplets.diagonal([form.P for form in forms]), Triplets.diagonal([form.A for form in forms])
        return cls(
            dim,
            Triplets(place[P.row], place[P.column], P.value, (size, size)),
            np.bincount(place, np.concatenate([form.c for form in forms]), size),
            Triplets(A.row, place[A.column], A.value, (A.shape[0], size)),
            np.concatenate([form.b for form in forms]),
            [cone for form in forms for cone in form.cones],
        )

    def compose(self, M: Matrix, offset: Array) -> "ConicForm":
        """x -> g(M x + offset) up to a constant, for a form with P = 0."""
        lift = Triplets.diagonal([Triplets.of(M), _identity(len(self.c) - self.dim)]).tocsr()
        A, shift = self.A.tocsr(), np.r_[offset, np.zeros(len(self.c) - self.dim)]
        P = Triplets.zeros(lift.shape[1], lift.shape[1])
        return self._replace(dim=M.shape[1], P=P, c=self.c @ lift, A=Triplets.of(A @ lift), b=self.b - A @ shift)

    def subgradient(self, duals: Array) -> Array:
        """Of g at u, from the duals of the cones, for a form with P = 0."""
        return (self.c + np.bincount(self.A.column, self.A.value * duals[self.A.row], len(self.c)))[: self.dim]

    @classmethod
    def of_data(cls, data: dict[str, Any]) -> "ConicForm":
        """From what CVXPY prepares for Clarabel. Every variable is an argument."""
        size, dims = len(data["c"]), data["dims"]
        P = Triplets.of(sparse.triu(data["P"])) if "P" in data else Triplets.zeros(size, size)
        cones: list[Cone] = [("ZeroConeT", dims.zero), ("NonnegativeConeT", dims.nonneg)]
        cones += [("SecondOrderConeT", size) for size in dims.soc] + [("PSDTriangleConeT", side) for side in dims.psd]
        cones += [("ExponentialConeT",)] * dims.exp + [("PowerConeT", power) for power in dims.p3d]
        cones += [("GenPowerConeT", powers, 1) for powers in dims.pnd]
        return cls(size, P, data["c"], Triplets.of(data["A"]), data["b"], cones)


def _identity(size: int) -> Triplets:
    return Triplets.picking(np.arange(size), size)


def _compiled(epigraph: Epigraph, dim: int) -> ConicForm:
    with cvxpy_lock:
        u = cp.Variable(dim)
        value, domain = epigraph(u)
        # The zero term keeps u among the variables, whatever the function.
        data = cp.Problem(cp.Minimize(value + np.zeros(dim) @ u), domain).get_problem_data(cp.CLARABEL)[0]
    form, first = ConicForm.of_data(data), data[cp.settings.PARAM_PROB].var_id_to_col[u.id]
    order = np.r_[first : first + dim, :first, first + dim : len(form.c)]
    place, P = np.argsort(order), form.P
    row, column = np.sort([place[P.row], place[P.column]], axis=0)
    A = form.A._replace(column=place[form.A.column])
    return form._replace(dim=dim, P=P._replace(row=row, column=column), c=form.c[order], A=A)


def _of_intervals(box: Intervals) -> ConicForm:
    """A bounded interval costs centre * t + radius * a with a >= abs(t). An infinite end restricts the sign of t."""
    floored, capped = np.isfinite(box.lower), np.isfinite(box.upper)
    lower, upper = np.where(floored, box.lower, 0.0), np.where(capped, box.upper, 0.0)
    kinked = np.flatnonzero(floored & capped & (lower < upper))
    free, signed = np.flatnonzero(~floored & ~capped), np.flatnonzero(floored != capped)
    c = np.r_[(lower + upper) / (1 + (floored & capped)), (upper - lower)[kinked] / 2]
    signs = np.r_[np.ones(len(free)), np.where(floored[signed], 1, -1), np.repeat([1, -1], len(kinked))]
    on_t = Triplets.picking(np.r_[free, signed, kinked, kinked], len(c), signs)
    A = on_t._replace(
        row=np.r_[on_t.row, len(free) + len(signed) : len(signs)],
        column=np.r_[on_t.column, box.dim : len(c), box.dim : len(c)],
        value=np.r_[signs, -np.ones(2 * len(kinked))],
    )
    cones = [("ZeroConeT", len(free)), ("NonnegativeConeT", len(signs) - len(free))]
    return ConicForm.homogeneous(box.dim, c, A, cones)


def _of_balls(balls: Balls) -> ConicForm:
    """radius * a, with (a, t) in a second-order cone."""
    c = np.r_[np.zeros(balls.dim), balls.radii]
    columns = np.insert(np.arange(balls.dim), balls.starts, np.arange(balls.dim, len(c)))
    cones = [("SecondOrderConeT", size + 1) for size in balls.sizes.tolist()]
    return ConicForm.homogeneous(balls.dim, c, Triplets.picking(columns, len(c), -1.0), cones)


def _of_second_order_cones(factor: SecondOrderCones) -> ConicForm:
    """-t lies in the cones."""
    A = Triplets.picking(factor.axis_first, factor.dim)
    cones = [("SecondOrderConeT", size) for size in factor.sizes.tolist()]
    return ConicForm.homogeneous(factor.dim, np.zeros(factor.dim), A, cones)


_DIRECT: dict[type[Factor], Callable[[Any], ConicForm]] = {
    Intervals: _of_intervals,
    Balls: _of_balls,
    SecondOrderCones: _of_second_order_cones,
}


def support_form(C: Factors) -> ConicForm:
    """The support function of C."""
    pairs = list(C.pair(np.arange(C.dim)))
    parts = [(_DIRECT[type(factor)](factor), at) for factor, at in pairs if type(factor) in _DIRECT]
    if others := [(factor, at) for factor, at in pairs if type(factor) not in _DIRECT]:
        rest = Factors([factor for factor, _ in others])
        parts.append((_compiled(rest.epigraph, rest.dim), np.concatenate([at for _, at in others])))
    return ConicForm.add([form for form, _ in parts], [at for _, at in parts], C.dim)


def smooth_form(program: ScaledProgram, unit: float) -> ConicForm:
    """f / unit up to a constant, on the leading variables."""
    smooth, lead, unit = program.smooth, program.lead, unit * program.value_unit
    units = program.units[:lead]
    if (squares := smooth.least_squares()) is None:
        return _compiled(lambda x: smooth.epigraph(cp.multiply(units, x), unit), lead)
    # The residual a = T x - target is a variable, so that T'T is never formed.
    T, count = Triplets.of(squares.T), len(squares.target)
    rows, own, size = np.arange(count), lead + np.arange(count), lead + count
    values = np.r_[T.value * units[T.column] / np.sqrt(unit), -np.ones(count)]
    return ConicForm(
        lead,
        Triplets(own, own, np.ones(count), (size, size)),
        np.r_[squares.slope * units / unit, np.zeros(count)],
        Triplets(np.r_[T.row, rows], np.r_[T.column, own], values, (count, size)),
        squares.target / np.sqrt(unit),
        [("ZeroConeT", count)],
    )


def program_form(program: ScaledProgram, support: ConicForm, unit: float = 1.0) -> ConicForm:
    """f(x) / unit + support(M x + offset). The rows of the support function come last."""
    count = len(program.units)
    forms = [smooth_form(program, unit), support.compose(program.M, program.offset)]
    return ConicForm.add(forms, [np.arange(program.lead), np.arange(count)], count)
