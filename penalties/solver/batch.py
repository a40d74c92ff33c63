"""Supports, gauges and projections at many points, to the modest accuracy that Monte Carlo needs.

A set with no formula is compiled once, and its data go to Clarabel point by point.
"""

from collections.abc import Iterator
from typing import Any

import clarabel
import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.lowering.conic_data import cvxpy_lock, lower_polar
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance

_STEP, _SOFTNESS = 1e-6, 1e-6


def _cones(dims: Any) -> list[Any]:
    return [
        *[clarabel.ZeroConeT(dims.zero), clarabel.NonnegativeConeT(dims.nonneg)],
        *map(clarabel.SecondOrderConeT, dims.soc),
        *map(clarabel.PSDTriangleConeT, dims.psd),
        *(clarabel.ExponentialConeT() for _ in range(dims.exp)),
        *map(clarabel.PowerConeT, dims.p3d),
        *(clarabel.GenPowerConeT(powers, 1) for powers in dims.pnd),
    ]


def _solve_each(program: ScaledProgram, targets: Array, offsets: Array) -> Iterator[tuple[str, float, Array, Array]]:
    """min 0.5 ||x[:lead] - target||^2 + h_C(M x + offset) for each row: the status, h, x and the multiplier."""
    (rows, count), lead = program.M.shape, program.lead
    with cvxpy_lock:
        x, t = cp.Variable(count + 1), cp.Variable(rows)
        value, domain = program.C.epigraph(t)
        # Marks in the costs and constants show where CVXPY has put the variables and the rows.
        marks = 1e30 * np.arange(1, rows + 1)
        needs = [program.M @ x[:count] - t == marks, value <= x[count], *domain]
        data = cp.Problem(cp.Minimize(np.arange(1, count + 2) @ x), needs).get_problem_data(cp.CLARABEL)[0]
    columns, links = np.argsort(data["c"])[-count - 1 :], np.argsort(data["b"])[-rows:]
    q, b, curvature = np.zeros(len(data["c"])), data["b"].copy(), np.zeros(len(data["c"]))
    q[columns[-1]], curvature[columns[:lead]], b[links] = 1, 1, 0
    settings = clarabel.DefaultSettings()
    settings.verbose = settings.presolve_enable = settings.chordal_decomposition_enable = False
    settings.direct_solve_method, settings.input_sparse_dropzeros = "qdldl", False
    solver = clarabel.DefaultSolver(
        sparse.diags_array(curvature, format="csc"), q, data["A"], b, _cones(data["dims"]), settings
    )
    for target, offset in zip(targets, offsets):
        q[columns[:lead]], b[links] = -target, -offset
        solver.update(q=q.tolist(), b=b.tolist())
        found = solver.solve()
        solution = np.array(found.x)[columns]
        yield str(found.status), solution[-1], solution[:-1], np.array(found.z)[links]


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
