"""The model that the penalty leaves free: lambda_max, and whether a minimizer exists at all."""

from contextlib import suppress
from functools import lru_cache
from typing import Any

import cvxpy as cp
import numpy as np
from numpy.polynomial import Polynomial
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.lowering.conic_data import cvxpy_lock
from polarfit.penalties.lowering.terms import Term
from polarfit.penalties.solver import queries
from polarfit.penalties.solver.conic import run, solve_primal
from polarfit.penalties.solver.solve import polish, solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.data.design import design_for
from polarfit.problems.engines.base import Task
from polarfit.problems.engines.special import signals
from polarfit.problems.exposed import has_plain_faces
from polarfit.problems.program import Program
from polarfit.problems.separable import Blocks
from polarfit.problems.solution import Solution, Uncertified

# Beside a total gain of 1, no row of a real direction of descent loses more than this.
_RECESSION_TOLERANCE = 1e-7
# A number below this share of those that it was computed from is the round-off of 0.
_ROUND_OFF = 1e-14
# In the program's own units, a penalty below this is taken to have vanished.
_VANISHED = 1e-13
# The search brackets lambda_max to the first relative width and extrapolates. If the quadratic and the cubic
# extrapolation differ by more than _AGREEMENT, it goes on to the second, which is also where Dinkelbach's ends.
_ROUGH, _FINE, _AGREEMENT = 1e-3, 1e-11, 1e-7
# Dinkelbach's iteration solves this far above its lam, so that at lambda_max the fit is plainly 0.
_ABOVE = 1 + 1e-9
# On a graph with fewer nodes, one conic solve is quicker than that iteration.
_SMALL_GRAPH = 30


@lru_cache(maxsize=1)  # a path asks at every lam
def refuse_divergence(program: Program, penalized: bool) -> None:
    """Raise if the loss falls for ever along a direction that costs nothing in the penalty."""
    objective = program.objective
    if objective.loss.divergence is None or program.ridge:
        return
    program.require_entries("showing that a minimizer exists at so extreme a fit")
    if not _diverges(program, penalized):
        return
    if outliers := program.design.outliers:
        # Their rows gain so fast that a direction within the search's tolerance can pass. A real one serves the rest.
        with suppress(ValueError):
            weights = program.loss.weights.copy()
            weights[np.concatenate(list(outliers.values()))] = 0
            rest, loss = np.flatnonzero(weights), program.loss
            loss = loss.for_rows(rest).on(loss.response[rest], weights[rest], loss.offset[rest])
            design = design_for(program.design.original[rest], loss, program.intercept, program.standardize)
            if not _diverges(program.derived(design=design, loss=loss, n=len(rest)), penalized):
                return
    remedy = "penalize those variables or add a ridge" if penalized else "use lam > 0 or a ridge"
    raise NoMinimizerError(f"a minimizer does not exist: {objective.loss.divergence}; {remedy}")


def _diverges(program: Program, penalized: bool) -> bool:
    objective = program.objective
    scaled = (
        program.scaled_with(Term(queries.generated_form(program.form)), *program.further)
        if penalized
        else program.scaled.at(0)
    )
    with cvxpy_lock:
        x = cp.Variable(len(scaled.units))
        changes = objective.predictor_changes(sparse.diags_array(scaled.units[: scaled.lead], format="csr"))
        change = cp.reshape(changes @ x[: scaled.lead], (program.n, objective.outputs), order="C")
        gain, needs = objective.loss.recession(change)
        if (root := objective.matrix_root) is not None:
            rows = root @ sparse.diags_array(scaled.units[: program.coef_count] / np.sqrt(scaled.value_unit))
            needs.append(rows @ x[: program.coef_count] == 0)
        # The constraints are homogeneous, so the best gain is either 0 or the cap.
        search = cp.Problem(cp.Maximize(gain), [gain <= 1, *needs, *scaled.C.epigraph(scaled.M @ x)[1]])
    if run(search) not in ("optimal", "optimal_inaccurate") or search.value <= 0.5:
        return False
    # The solver's tolerance is relative to the direction, which is huge on nearly collinear columns.
    return all(largest(need.violation()) <= _RECESSION_TOLERANCE for need in needs)


def check_existence(program: Program, x: Array | None, penalized: bool) -> None:
    """A certified x away from the edge of the loss's domain proves that a minimizer exists."""
    if program.loss.divergence is None:
        return
    if not (penalized and program.form.is_definite):
        with np.errstate(all="ignore"):
            suspect = x is None or program.objective.loss.near_edge(program.objective.predictor(x))
        if suspect:
            refuse_divergence(program, penalized)


def _for_product(program: Program, blocks: Blocks) -> float:
    """A norm's null model is the intercept alone, which is the baseline."""
    objective, layout = program.objective, blocks.layout()
    forces = objective.forces(objective.loss.null_residual()).ravel()
    forces[program.coef_count :] = 0
    with np.errstate(invalid="ignore"):
        return float(np.fmax.reduce(layout.critical_lams(forces[layout.variables]), initial=0.0))


def _by_search(program: Program) -> float:
    """Find where the solution's penalty vanishes. It serves where the origin is on a curved part of K's boundary."""

    def penalty(lam: float) -> float:
        witness = solve_certified(program.scaled.at(lam), "lambda_max", solvable=True)
        return program.form.C.support(witness.natural_t)

    natural = 1 / largest(program.scaled.C.extents)
    floor = _VANISHED * program.scaled.value_unit / natural
    far = [penalty(natural * 10.0**power) for power in (2, 3, 4)]
    if far[2] > floor:
        # If K is smooth at the origin, the penalty only fades like a power of lam.
        if far[2] < far[1] / 3 < far[0] / 9 and not program.form.C.polyhedral:
            return np.inf
        raise ConvergenceError(f"lambda_max could not be certified; it is above {1e4 * natural:g}")
    low, high = 0.0, natural * 10.0 ** (2 + sum(value > floor for value in far))
    for width in (_ROUGH, _FINE):
        while high - low > width * high and high > _FINE * natural:
            middle = (low + high) / 2
            low, high = (middle, high) if penalty(middle) > floor else (low, middle)
        if not low:
            return 0.0
        # Fits very close to lambda_max are degenerate, so where the penalty is smooth it is extrapolated to 0.
        lams = low * (1 - _ROUGH * np.arange(4))
        values = [penalty(lam) for lam in lams]
        quadratic, cubic = (Polynomial.fit(values[:count], lams[:count], count - 1)(0) for count in (3, 4))
        if low <= cubic <= high and abs(cubic - quadratic) <= _AGREEMENT * cubic:
            return float(cubic)
    return high


def _for_graph(program: Program) -> float | None:
    """Dinkelbach's iteration: lambda_max is the greatest y'b / h(b), and a fit below it gives a better b."""
    from polarfit.problems.engines import primal_dual

    form, y = program.form, program.levelled_loss.target[:, 0]
    piece = connected_components(abs(form.A).T @ abs(form.A))[1]
    first = np.unique(piece, return_index=True)[1][piece]
    y = y - y[first]
    y -= (np.bincount(piece, y) / np.bincount(piece))[piece]
    lam, b, centred = 0.0, y, program.derived(loss=program.loss.on(y, program.loss.weights), toward=None)
    memory: dict[Any, Any] = {}
    while (penalty := form.C.support(form.A @ b)) and (better := float(y @ b) / penalty) > lam * (1 + _FINE):
        lam = better
        if program.prox_plan is not None:
            b = program.prox_plan.prox(y, lam * _ABOVE)[0]
        else:
            above, scaled = np.array([lam * _ABOVE]), centred.scaled.at(lam * _ABOVE)
            with np.errstate(all="ignore"):
                point, _ = primal_dual.solve(Task(centred, above[0], None, above, 0 * above, memory, {}), _FINE)
            if point is None or not Witness(scaled, scaled.from_natural(point)).certificate.ok:
                return None
            b = point.x
        b = b - b[first]
    return lam


def _for_signal(program: Program) -> float | None:
    if (found := signals.trend_lambda_max(program)) is not None or not program.is_denoising:
        return found
    C = program.form.C
    is_norm = C.bounded and all(map(has_plain_faces, C.factors)) and (C.growth > 0).all()
    return _for_graph(program) if program.p > _SMALL_GRAPH and is_norm and program.form.is_graph else None


def _lambda_max(program: Program) -> float:
    if signals.is_signal(program) and (found := _for_signal(program)) is not None:
        return found
    form = program.form
    if form.C.conic:
        return 0.0
    if (blocks := program.penalty_blocks) is not None and blocks.is_norm and program.design.extreme_rows is None:
        return _for_product(program, blocks)
    if form.is_definite and program.design.extreme_rows is None:  # the null model is the intercept alone
        pull = program.objective.forces(program.objective.loss.null_residual()).ravel()[: form.dim]
        with suppress(ConvergenceError):
            return queries.gauge(form, pull)
    scaled = program.scaled_with(Term(queries.generated_form(form)))
    # Under equations alone Newton's method needs no start.
    ones = np.ones(scaled.C.dim)
    linear = scaled.C.polyhedral and np.array_equal(scaled.C.project(ones), -scaled.C.project(-ones))
    witness = polish(scaled, None if linear or program.is_matrix_free else solve_primal(scaled)[0])
    check_existence(program, witness.natural.x if witness.certificate.ok else None, penalized=True)
    if not witness.certificate.ok:
        # The null fit's multiplier is lambda_max itself, so it has none when lambda_max is infinite.
        if not form.C.polyhedral:
            return _by_search(program)
        raise Uncertified(Solution(program, np.inf, "cvxpy", witness.certificate, *witness.natural), witness)
    if largest(witness.gradient) <= _ROUND_OFF * max(1.0, largest(witness.point.x[: scaled.lead])):
        return 0.0
    v = witness.natural.v
    if form.C.holds_origin and form.has_independent_rows:
        return largest(form.C.gauges(v))
    pull = (scaled.MT @ witness.multiplier * scaled.value_unit / scaled.units)[: form.dim]
    with suppress(ConvergenceError):
        if (top := queries.gauge(form, pull)) < np.inf:
            return top
    return _by_search(program)


def lambda_max(program: Program) -> float:
    """For a program with no further terms."""
    if program.further:
        raise ConvergenceError("with further terms, the fit at lambda_max need not be the null model")
    if program.known_lambda_max is None:
        program.known_lambda_max = _lambda_max(program)
    return program.known_lambda_max
