"""Supports, gauges and projections at many points, to the modest accuracy that Monte Carlo needs.

A set with no formula is compiled once, and its data go to Clarabel point by point.
"""

from collections.abc import Iterator

import numpy as np

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.conic_data import lower_polar
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.capacity import fits_interior_point
from polarfit.penalties.solver.conic import clarabel_arguments
from polarfit.penalties.solver.conic_form import support_form
from polarfit.penalties.solver.interior_point import prepare
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance

# Central differences of a projection at points of order 1 are accurate to about 1e-10 at this step.
_STEP = 1e-6
# The compliance given to a pinned direction. It is far below the 4 decimals to which eigenvalues are rounded.
_SOFTNESS = 1e-6


def _solve_each(program: ScaledProgram, targets: Array, offsets: Array) -> Iterator[tuple[str, float, Array, Array]]:
    """min 0.5 ||x[:lead] - target||^2 + h_C(M x + offset) for each row: the status, h, x and the multiplier."""
    support, lead = support_form(program.C), np.arange(program.lead)
    if not fits_interior_point(support.sides):
        raise ValueError(f"Monte Carlo cannot hold a semidefinite block of order {max(support.sides)} in memory")
    form, on_offset = support.compose(program.M, np.zeros(support.dim)), support.A.tocsr()[:, : support.dim]
    arguments = clarabel_arguments(
        form._replace(P=Triplets(lead, lead, np.ones(len(lead)), form.P.shape)),
        presolve_enable=False,  # either would forbid new data
        chordal_decomposition_enable=False,
    )
    solver = prepare(*arguments)
    for target, offset in zip(targets, offsets):
        cost = form.c.copy()
        cost[lead] -= target
        solver.update(q=cost.tolist(), b=(form.b - on_offset @ offset).tolist())
        found = solver.solve()
        z = np.array(found.x)
        value = form.c @ z + support.c[: support.dim] @ offset
        yield str(found.status), value, z[: form.dim], support.subgradient(np.array(found.z))


def supports(form: NormalForm, points: Array) -> Array:
    """The support function at each row, or inf throughout if it is infinite at any."""
    images = points @ form.A.T
    if not form.hidden:
        finite = form.C.bounded or not any(form.C.domain_excess(t).any() for t in images)
        return np.array([form.C.support(t) for t in images]) if finite else np.full(len(points), np.inf)
    program, values = queries.support_program(form, np.full(form.dim, largest(points))), []
    for point, (status, value, _, _) in zip(points, _solve_each(program, points[:, :0], images / program.row_units)):
        values.append(value * program.value_unit if status == "Solved" else queries.support(form, point))
        if values[-1] == np.inf:
            return np.full(len(points), np.inf)
    return np.array(values)


def gauges(form: NormalForm, points: Array) -> Array:
    if form.separable and form.holds_origin and form.C.dim == form.dim:
        return np.array([largest(form.C.gauges(v)) for v in points @ form.A.T])
    return supports(lower_polar(form).finish(), points)


def _block_jacobians(C: Factor, w: Array) -> Array:
    """The derivative of the projection at each row of w. Blocks are independent, so they are probed together."""
    jacobians, place = np.zeros((*w.shape, C.dim)), np.arange(C.dim) - C.starts[C.block]
    for position in range(C.sizes.max()):
        bump, rows = _STEP * (place == position), np.flatnonzero(C.sizes[C.block] > position)
        change = (C.project(w + bump) - C.project(w - bump)) / (2 * _STEP)
        jacobians[:, rows, C.starts[C.block[rows]] + position] = change[:, rows]
    return (jacobians + jacobians.transpose(0, 2, 1)) / 2


def projections(form: NormalForm, points: Array, derivative: bool = False) -> tuple[Array, Array]:
    """The projection of each row, which should be of order 1, and if asked the eigenvalues of its derivative."""
    if form.separable:
        w, spectra = points @ form.A.T, np.zeros((len(points), form.dim * derivative))
        if derivative:
            spectra[:, : form.C.dim] = np.linalg.eigvalsh(_block_jacobians(form.C, w))
        return form.C.project(w) @ form.A, spectra.round(5).clip(0, 1)
    program = ScaledProgram(Distance.euclidean(np.zeros(form.dim), 1.0), form.M, form.C)
    xs, vs = np.empty((len(points), len(program.units))), np.empty((len(points), form.C.dim))
    for row, (status, _, x, v) in enumerate(_solve_each(program, points, np.zeros(vs.shape))):
        xs[row], vs[row] = x, v
        if status not in ("Solved", "AlmostSolved"):
            xs[row], vs[row], _ = program.from_natural(queries.moreau_witness(form, points[row]).natural)
    if not derivative:
        return points - xs[:, : form.dim], points[:, :0]
    # The linearized optimality conditions, with pinned directions made very stiff.
    M, J = dense(program.M), _block_jacobians(program.C, vs + xs @ program.MT)
    stiffness = M.T @ np.linalg.solve((1 + _SOFTNESS) * np.eye(len(M)) - J, J @ M)
    stiffness += np.diag(np.r_[np.ones(form.dim), np.full(form.hidden, _SOFTNESS)])
    remainder = np.linalg.solve(stiffness, np.eye(M.shape[1], form.dim))[:, : form.dim]
    return points - xs[:, : form.dim], (1 - np.linalg.eigvalsh(remainder)).round(4).clip(0, 1)
