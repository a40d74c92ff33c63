"""A first, approximate solution of a program from a conic solver, through CVXPY."""

import warnings
from typing import Any

import cvxpy as cp
import numpy as np

from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.solver.background import solve_in_background
from polarfit.penalties.solver.program import Point, ScaledProgram

MOST_ENTRIES, LARGEST_SIDE = 20_000_000, 150
_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10, "accept_unknown": True},
    # Newton's method does the same job afterwards, and OSQP forgets a Ctrl-C that comes while it polishes.
    "OSQP": {"polishing": False},
}


def solver_name(solver: str | None) -> str:
    """The CVXPY name of an installed solver; Clarabel by default."""
    if solver is None:
        return "CLARABEL"
    if str(solver).upper() not in cp.installed_solvers():
        raise ValueError(f"solver {solver!r} is not installed; choose from {cp.installed_solvers()}")
    return solver.upper()


def run(problem: cp.Problem, solver: str = "CLARABEL") -> str:
    """Solve a CVXPY problem, and return its status or "solver_error"."""
    options = dict(_OPTIONS.get(solver, {}))
    with cvxpy_lock:
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
        except cp.SolverError as error:
            raise ValueError(f"solver {solver} cannot take this problem: {error}") from None
    try:
        raw = solve_in_background(problem, chain, data, options)
        with cvxpy_lock, warnings.catch_warnings(action="ignore"):
            problem.unpack_results(raw, chain, inverse)
    except cp.SolverError:
        return "solver_error"
    return str(problem.status)


def _check_size(program: ScaledProgram) -> None:
    """Refuse, before anything is built, what an interior-point method would need tens of gigabytes for."""
    entries, side = program.smooth.entries + program.M.nnz, max(f.matrix_side for f in program.C.factors)
    if entries > MOST_ENTRIES or max(side, program.smooth.matrix_side) > LARGEST_SIDE:
        raise ValueError(
            f"this conic program is past the limits of {MOST_ENTRIES:,} nonzeros and of semidefinite blocks of order "
            f'{LARGEST_SIDE}; use method="auto" with a penalty that has a direct proximal operator, or less data'
        )


def _objective_unit(program: ScaledProgram) -> float:
    """Midway between the loss and a small penalty, so that the solver's tolerance resolves both."""
    return float(np.sqrt(np.clip(program.C.extents.max(), 1e-12, 1.0))) if program.C.extents.any() else 1.0


def _capped(program: ScaledProgram) -> ScaledProgram:
    """Very wide blocks act as constraints, and slightly narrower ones give the solver the same face."""
    extents = program.C.extents
    reach = 1e4 * max(1, len(program.units)) ** 2
    points = [f.lower == f.upper if isinstance(f, Intervals) else np.zeros(len(f.sizes)) for f in program.C.factors]
    by = np.where(np.concatenate(points), 1.0, reach / np.maximum(extents, reach))
    return program.with_factors(program.C.scaled(by)) if program.C.holds_origin else program


def solve_primal(program: ScaledProgram, solver: str = "CLARABEL") -> tuple[Point | None, str]:
    """Minimize over x. The multiplier of t = M x + offset is v."""
    _check_size(program)
    unit = _objective_unit(program)
    with cvxpy_lock:
        x, t = cp.Variable(len(program.units)), cp.Variable(program.C.dim)
        link = program.M @ x + program.offset == t
        objective, domain = _capped(program).times(1 / unit).C.epigraph(t)
        if program.lead:
            natural = cp.multiply(program.units[: program.lead], x[: program.lead])
            smooth, needs = program.smooth.epigraph(natural, program.value_unit * unit)
            objective, domain = objective + smooth, domain + needs
        problem = cp.Problem(cp.Minimize(objective), [link, *domain])
    status = run(problem, solver)
    if x.value is None or link.dual_value is None:
        return None, status
    return Point(x.value, unit * np.reshape(link.dual_value, -1)), status


def solve_dual(program: ScaledProgram, solver: str = "CLARABEL") -> tuple[Point | None, str]:
    """Maximize over v in C, using membership alone. The multiplier of stationarity is x."""
    _check_size(program)
    with cvxpy_lock:
        v, side = cp.Variable(program.C.dim), program.smooth.conjugate(program.value_unit)
        pull = cp.multiply(program.units[: program.lead] / program.value_unit, side.pull)
        if hidden := len(program.units) - program.lead:
            pull = cp.hstack([pull, np.zeros(hidden)])
        link = pull == program.MT @ v
        constraints = [link, *side.constraints, *_capped(program).C.constraints(v, 1)]
        problem = cp.Problem(cp.Maximize(side.value + program.offset @ v), constraints)
    status = run(problem, solver)
    if v.value is None or link.dual_value is None:
        return None, status
    return Point(np.reshape(link.dual_value, -1), v.value), status
