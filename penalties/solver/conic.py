"""A first, approximate solution of a program from a conic solver."""

import warnings
from threading import Event
from typing import Any

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import scale_rows
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.solver.background import solve_in_background
from polarfit.penalties.solver.capacity import check_entries, factorization, fits_interior_point, may_fill_memory
from polarfit.penalties.solver.conic_form import ConicForm, program_form, support_form
from polarfit.penalties.solver.interior_point import prepare, solve_in_child
from polarfit.penalties.solver.program import Point, ScaledProgram

# Newton's method needs the right face. From a start at 1e-8 it can diverge, and this costs about 3 more iterations.
_START_TOLERANCE = 1e-12
# A model whose answer is used as it stands is solved to the certificate's tolerance.
_MODEL_TOLERANCE = 1e-10
_OPTIONS: dict[str, dict[str, Any]] = {
    "CLARABEL": {"accept_unknown": True},
    # Newton's method does the same job afterwards, and OSQP forgets a Ctrl-C that comes while it polishes.
    "OSQP": {"polishing": False},
}
# SCS stands in where Clarabel would not fit. It converges linearly, so its iterations are capped.
_STAND_IN = {"eps_abs": _START_TOLERANCE, "eps_rel": _START_TOLERANCE, "max_iters": 10_000}
_NO_SOLUTION = {
    "PrimalInfeasible": "infeasible",
    "DualInfeasible": "unbounded",
    "AlmostPrimalInfeasible": "infeasible_inaccurate",
    "AlmostDualInfeasible": "unbounded_inaccurate",
}
# A penalty below this share of the loss is beyond the conic solver, and is left to Newton's method.
_LEAST_PENALTY = 1e-12
# Times the square of the number of variables, this exceeds the multipliers of a program in its own units.
_WIDEST_BLOCK = 1e4
# A kink is brought this near, in units of the variables, if it is ten times as far, as an outlier's may be.
_FAR_KINK = 1e3


def solver_name(solver: str | None) -> str:
    """The CVXPY name of an installed solver; Clarabel by default."""
    if solver is None:
        return "CLARABEL"
    if str(solver).upper() not in cp.installed_solvers():
        raise ValueError(f"solver {solver!r} is not installed; choose from {cp.installed_solvers()}")
    return solver.upper()


def clarabel_arguments(form: ConicForm, **options: Any) -> tuple[Any, ...]:
    data = form.P.tocsr().tocsc(), form.c, form.A.tocsr().tocsc(), form.b
    return data, form.cones, {"verbose": False, "direct_solve_method": factorization(form), **options}


def _interior_point(form: ConicForm, tolerance: float) -> Any:
    arguments = clarabel_arguments(form, tol_gap_abs=tolerance, tol_gap_rel=tolerance, tol_feas=tolerance)
    if may_fill_memory(form):
        return solve_in_child(*arguments)

    def solve(abandoned: Event) -> Any:
        solver = prepare(*arguments)
        solver.set_termination_callback(lambda _: abandoned.is_set())
        return solver.solve()

    return solve_in_background("CLARABEL", solve)


def run(problem: cp.Problem, solver: str = "CLARABEL", options: dict[str, Any] | None = None) -> str:
    """Solve a CVXPY problem, and return its status or "solver_error"."""
    options = dict(options or _OPTIONS.get(solver, {}))
    with cvxpy_lock:
        try:
            data, chain, inverse = problem.get_problem_data(solver, solver_opts=options)
        except cp.SolverError as error:
            raise ValueError(f"solver {solver} cannot take this problem: {error}") from None
    try:
        if solver != "CLARABEL":
            raw = solve_in_background(solver, lambda _: chain.solve_via_data(problem, data, False, False, options))
        elif fits_interior_point((form := ConicForm.of_data(data)).sides):
            raw = _interior_point(form, _MODEL_TOLERANCE)
        else:
            return run(problem, "SCS", _STAND_IN)
        with cvxpy_lock, warnings.catch_warnings(action="ignore"):
            problem.unpack_results(raw, chain, inverse)
    except cp.SolverError:
        return "solver_error"
    return str(problem.status)


def _objective_unit(program: ScaledProgram) -> float:
    """Midway between the loss and a small penalty, so that the solver's tolerance resolves both."""
    return float(np.sqrt(np.clip(program.C.extents.max(), _LEAST_PENALTY, 1.0))) if program.C.extents.any() else 1.0


def _capped(program: ScaledProgram) -> ScaledProgram:
    """Very wide blocks act as constraints, and slightly narrower ones give the solver the same face."""
    extents = program.C.extents
    reach = _WIDEST_BLOCK * max(1, len(program.units)) ** 2
    points = [f.lower == f.upper if isinstance(f, Intervals) else np.zeros(len(f.sizes)) for f in program.C.factors]
    by = np.where(np.concatenate(points), 1.0, reach / np.maximum(extents, reach))
    return program.with_factors(program.C.scaled(by)) if program.C.holds_origin else program


def _with_nearer_kinks(program: ScaledProgram, solver: str) -> tuple[Point, str] | None:
    """A far kink costs the solver the digits of the others. If the solution stays clear of it, it can come nearer."""
    if not program.offset.any():
        return None
    C, moves = program.C, _FAR_KINK * program.abs_M.sum(axis=1)
    on_line = np.concatenate([np.full(len(f.sizes), isinstance(f, Intervals)) for f in C.factors])
    if not (far := (on_line & (C.extents > 0))[C.block] & (moves > 0) & (np.abs(program.offset) > 10 * moves)).any():
        return None
    by = np.divide(np.abs(program.offset), moves, out=np.ones(C.dim), where=far)
    nearer = program.with_factors(C.scaled(1 / C.block_max(by)))
    nearer.M, nearer.abs_M = scale_rows(by, program.M), scale_rows(by, program.abs_M)
    nearer.MT, nearer.abs_MT = nearer.M.T, nearer.abs_M.T
    point, status = solve_primal(nearer, solver)
    if point is None or (nearer.image(point.x)[far] / program.offset[far] < 0.5).any():
        return None
    return Point(point.x, point.v * by), status


def solve_primal(program: ScaledProgram, solver: str = "CLARABEL") -> tuple[Point | None, str]:
    """Minimize over x. v is the subgradient of h at M x + offset that the solver's duals give."""
    check_entries(program)
    if found := _with_nearer_kinks(program, solver):
        return found
    unit = _objective_unit(program)
    C = _capped(program).times(1 / unit).C
    if solver == "CLARABEL":
        form = program_form(program, support := support_form(C), unit)
        if fits_interior_point(form.sides):
            raw = _interior_point(form, _START_TOLERANCE)
            if status := _NO_SOLUTION.get(str(raw.status)):
                return None, status
            # Even a solver that has stalled leaves a better start than none.
            x, duals = np.array(raw.x[: form.dim]), np.array(raw.z[len(form.b) - len(support.b) :])
            status = "optimal" if str(raw.status) == "Solved" else "optimal_inaccurate"
            return Point(x, unit * support.subgradient(duals)), status
    with cvxpy_lock:
        x, t = cp.Variable(len(program.units)), cp.Variable(program.C.dim)
        link = program.M @ x + program.offset == t
        objective, domain = C.epigraph(t)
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
    check_entries(program)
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
