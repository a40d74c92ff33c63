"""The model that the penalty leaves free: lambda_max, and whether a minimizer exists at all."""

from __future__ import annotations

from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

import cvxpy as cp
import numpy as np
from numpy.polynomial import Polynomial
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.conic import run, solve_primal
from polarfit.penalties.solver.restriction import independent_rows
from polarfit.penalties.solver.solve import failure, polish, solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.blocks import Blocks
from polarfit.problems.obstacles import obstacle

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem

# Beside a total gain of 1, no row of a real direction of descent loses more than this.
_RECESSION_TOLERANCE = 1e-7


@lru_cache(maxsize=1)  # a path asks at every lam
def refuse_divergence(problem: Problem, penalized: bool) -> None:
    """Raise if the loss falls for ever along a direction that costs nothing in the penalty."""
    objective = problem.objective
    if objective.loss.divergence is None or problem.ridge:
        return
    if not _diverges(problem, penalized):
        return
    if outliers := problem.design.outliers:
        # Their rows gain so fast that a direction within the search's tolerance can pass. A real one serves the rest.
        with suppress(ValueError):
            rest = np.setdiff1d(np.arange(problem.n), np.concatenate(list(outliers.values())))
            if not _diverges(problem.replace(rows=rest), penalized):
                return
    remedy = "penalize those variables or add a ridge" if penalized else "use lam > 0 or a ridge"
    raise NoMinimizerError(f"a minimizer does not exist: {objective.loss.divergence}; {remedy}")


def _diverges(problem: Problem, penalized: bool) -> bool:
    objective = problem.objective
    program = problem.program_for(queries.generated_form(problem.form)) if penalized else problem.program.at(0)
    with cvxpy_lock:
        x = cp.Variable(len(program.units))
        changes = objective.predictor_changes(sparse.diags_array(program.units[: program.lead], format="csr"))
        change = cp.reshape(changes @ x[: program.lead], (problem.n, objective.outputs), order="C")
        gain, needs = objective.loss.recession(change)
        # The constraints are homogeneous, so the best gain is either 0 or the cap.
        search = cp.Problem(cp.Maximize(gain), [gain <= 1, *needs, *program.C.epigraph(program.M @ x)[1]])
    if run(search) not in ("optimal", "optimal_inaccurate") or search.value <= 0.5:
        return False
    # The solver's tolerance is relative to the direction, which is huge on nearly collinear columns.
    return all(largest(need.violation()) <= _RECESSION_TOLERANCE for need in needs)


def check_existence(problem: Problem, x: Array | None, penalized: bool) -> None:
    """A certified x away from the edge of the loss's domain proves that a minimizer exists."""
    if problem.loss.divergence is not None and not (penalized and problem.blocks and problem.blocks.is_norm):
        with np.errstate(all="ignore"):
            suspect = x is None or problem.objective.loss.near_edge(problem.objective.predictor(x))
        if suspect:
            refuse_divergence(problem, penalized)


def _for_product(problem: Problem, blocks: Blocks) -> float:
    """A norm's null model is the intercept alone, which is the baseline unless there is an offset."""
    objective, layout = problem.objective, blocks.layout()
    forces = objective.forces(objective.loss.null_residual()).ravel()
    forces[problem.coef_count :] = 0
    with np.errstate(invalid="ignore"):
        return float(np.fmax.reduce(layout.critical_lams(forces[layout.variables]), initial=0.0))


def _by_search(problem: Problem) -> float:
    """Find where the solution's penalty vanishes. It serves where the origin is on a curved part of K's boundary."""

    def penalty(lam: float) -> float:
        witness = solve_certified(problem.program.at(lam), "lambda_max", solvable=True)
        return problem.form.C.support(witness.natural_t)

    natural = 1 / largest(problem.program.C.extents)
    floor = 1e-13 * problem.program.value_unit / natural
    far = [penalty(natural * 10.0**power) for power in (2, 3, 4)]
    if far[2] > floor:
        # If K is smooth at the origin, the penalty only fades like a power of lam.
        if far[2] < far[1] / 3 < far[0] / 9 and not problem.form.C.polyhedral:
            return np.inf
        raise ConvergenceError(f"lambda_max could not be certified; it is above {1e4 * natural:g}")
    low, high = 0.0, natural * 10.0 ** (2 + sum(value > floor for value in far))
    for width in (1e-3, 1e-11):
        while high - low > width * high and high > 1e-11 * natural:
            middle = (low + high) / 2
            low, high = (middle, high) if penalty(middle) > floor else (low, middle)
        if not low:
            return 0.0
        # Fits very close to lambda_max are degenerate, so where the penalty is smooth it is extrapolated to 0.
        lams = low * (1 - 1e-3 * np.arange(4))
        values = [penalty(lam) for lam in lams]
        quadratic, cubic = (Polynomial.fit(values[:count], lams[:count], count - 1)(0) for count in (3, 4))
        if low <= cubic <= high and abs(cubic - quadratic) <= 1e-7 * cubic:
            return float(cubic)
    return high


def _for_graph(problem: Problem) -> float | None:
    """Dinkelbach's iteration: lambda_max is the greatest y'b / h(b), and a fit below it gives a better b."""
    from polarfit.problems.engines.quadratic_models import solve_by_models

    form, y = problem.form, problem.levelled_loss.target[:, 0]
    piece = connected_components(abs(form.A).T @ abs(form.A))[1]
    first = np.unique(piece, return_index=True)[1][piece]
    y = y - y[first]
    y -= (np.bincount(piece, y) / np.bincount(piece))[piece]
    lam, b, centred = 0.0, y, problem.replace(y=y)
    while (penalty := form.C.support(form.A @ b)) and (better := float(y @ b) / penalty) > lam * (1 + 1e-11):
        lam = better
        if problem.prox_plan is not None:
            b = problem.prox_plan.prox(y, lam * (1 + 1e-9))[0]
        else:
            program = centred.program.at(lam * (1 + 1e-9))
            with np.errstate(all="ignore"):
                point = solve_by_models(centred, program, program.origin, 1e-11)
            if point is None or not Witness(program, point).certificate.ok:
                return None
            b = program.to_natural(point).x
        b = b - b[first]
    return lam


def _for_signal(problem: Problem) -> float | None:
    y = problem.levelled_loss.target[:, 0] - problem.levelled_loss.baseline()
    match problem.K.structure:
        case Chain(-1, 1):
            return largest(np.cumsum(y))
        case LinearTrend(positions):
            t = positions - positions.mean()
            residual = y - t * (t @ y) / (t @ t)
            bent = largest(residual) > 1e-14 * largest(y)
            return largest(np.cumsum(np.cumsum(residual)[:-1] * np.diff(positions))) * bent
    C = problem.form.C
    is_norm = C.bounded and all(
        isinstance(f, Balls) or (isinstance(f, Intervals) and (f.lower * f.upper < 0).all()) for f in C.factors
    )
    return _for_graph(problem) if problem.p > 30 and is_norm and problem.form.is_graph else None


def lambda_max(problem: Problem) -> float:
    if problem.is_denoising and (found := _for_signal(problem)) is not None:
        return found
    form = problem.form
    if form.C.conic:
        return 0.0
    plain_intercept = not problem.intercept or (
        problem.design.extreme_rows is None and (problem.loss.is_quadratic or not problem.loss.offset.any())
    )
    if problem.blocks is not None and problem.blocks.is_norm and plain_intercept:
        return _for_product(problem, problem.blocks)
    program = problem.program_for(queries.generated_form(form))
    linear = all(isinstance(f, Intervals) and (f.lower == -f.upper).all() for f in program.C.factors)
    witness = polish(program, None if linear else solve_primal(program)[0])
    check_existence(problem, witness.natural.x if witness.certificate.ok else None, penalized=True)
    if not witness.certificate.ok:
        # The null fit's multiplier is lambda_max itself, so it has none when lambda_max is infinite.
        if not form.C.polyhedral:
            return _by_search(problem)
        raise ConvergenceError(failure(witness, "the fit at lambda_max", obstacle(problem, witness.natural.x)))
    if largest(witness.gradient) <= 1e-14 * max(1.0, largest(witness.point.x[: program.lead])):
        return 0.0
    v = witness.natural.v
    if form.C.holds_origin and not form.hidden and independent_rows(form.A):
        return largest(form.C.gauges(v))
    pull = (program.MT @ witness.multiplier * program.value_unit / program.units)[: form.dim]
    with suppress(ConvergenceError):
        if (top := queries.gauge(form, pull)) < np.inf:
            return top
    return _by_search(problem)
