"""The one route from a program to certified solutions: choose an engine, polish, certify, and fall back."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from time import perf_counter
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array, frozen, largest, times
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.snapping import snapped
from polarfit.penalties.solver.solve import SETTLED, WARM_ROUNDS, polish
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.collinearity import slopes_and_curvatures
from polarfit.problems.engines import shortcuts, table
from polarfit.problems.engines.base import Candidate, Engine, Task
from polarfit.problems.engines.null_model import check_existence, lambda_max
from polarfit.problems.engines.working_set import WorkingSet
from polarfit.problems.program import Program
from polarfit.problems.solution import Attempt, Solution, Uncertified

# A ridge above this share of X'X gives every direction a curvature that the certificate can see.
_FAINT_RIDGE = 1e-12
# A common shift of several intercepts has this share of their curvature, which is round-off.
_SINGULAR = 1e-10
# Below this many entries of the design, a second opinion from the conic solver costs little.
_AFFORDABLE = 20_000
# At lam = 0, an engine that is this many units out has run off along a flat direction, and lost the fit's digits.
_RUN_OFF = 1e5
# A penalty below this share of the loss may be what a degenerate face at lambda_max leaves in place of 0.
_TRACE = 1e-5
# A penalty this small beside the largest possible force may not hold back a nearly null combination of columns.
_FAINT = 1e-8


def _with_exact_intercept(program: Program, x: Array) -> Array:
    """The penalty does not hold an intercept, so the certificate would price its least imbalance by a factorization."""
    objective, loss = program.objective, program.objective.loss
    if not (program.intercept and loss.is_smooth) or (loss.is_quadratic and not objective.design.is_sparse):
        return x
    hessian, x = loss.hessian(eta := objective.predictor(x)), x.copy()
    curvature = np.array([hessian(0 * eta + row).sum(axis=0) for row in np.eye(loss.outputs)])
    if np.isfinite(curvature).all() and np.isfinite(force := loss.residual(eta).sum(axis=0)).all():
        step = np.linalg.lstsq(curvature, force, _SINGULAR)[0]
        x[program.coef_count : objective.size] += step * (largest(step) <= TOLERANCE * largest(loss.predictor_size))
    return x


def _polished(task: Task, candidate: Candidate, interior: bool) -> tuple[Witness, bool]:
    """The candidate after Newton's method, and whether that is good enough to stop."""
    program, scaled = task.program, task.program.scaled.at(task.lam)
    x = candidate.x if np.isfinite(candidate.x).all() else np.zeros(len(candidate.x))
    if candidate.on_face and candidate.lag is None:
        x = _with_exact_intercept(program, x)
    start = scaled.from_natural(program.point_at(x) if candidate.v is None else Point(x, candidate.v, candidate.lag))
    if interior:
        witness = polish(scaled, start)
        return witness, witness.certificate.ok
    large = program.coef_count > table.SMALL or not scaled.C.has_small_faces
    on_face = candidate.on_face and (large or candidate.polished)
    if on_face and not scaled.C.has_small_faces:  # Newton's method cannot afford such a face
        witness = Witness(scaled, start)
        return snapped(witness, on_face=True) if witness.certificate.ok else witness, witness.certificate.ok
    usable = task.lam or largest(start.x) < _RUN_OFF
    witness = polish(scaled, start if usable else None, WARM_ROUNDS if candidate.last else 0, on_face)
    if not (candidate.last or on_face):
        return witness, witness.error <= SETTLED and witness.certificate.ok
    affordable = program.n * len(scaled.units) < _AFFORDABLE and not on_face
    return witness, not (affordable and witness.error > 10 * SETTLED) and witness.certificate.ok


def _moderate_lam(task: Task, witness: Witness) -> float | None:
    """A better place to solve, if the fit may be degenerate because lam is at lambda_max or far past it.

    Past lambda_max nothing changes. At it the multiplier is on the edge of its face, and far beyond it round-off
    swamps the witness.
    """
    if task.program.further:
        return None
    scaled = witness.program
    penalty = scaled.C.support(witness.t)
    faint = penalty < _TRACE * min(abs(witness.objective), 1.0) or not witness.objective
    if (
        task.lam
        and faint
        and not task.program.further
        and (scaled.C.support(witness.image) > 0 or witness.error > SETTLED)
    ):
        with suppress(ConvergenceError):
            top = lambda_max(task.program)
            moderate = 2 * top or 1 / (largest(task.program.scaled.C.extents) or 1)
            if task.lam >= top * (1 - SETTLED) and not moderate / 1.5 < task.lam < 2 * moderate:
                return moderate
    return None


def _judged(task: Task, engine: Engine, candidate: Candidate) -> tuple[Solution, Witness | None]:
    """The solution that a candidate leads to. If it falls short, its witness comes with it."""
    program, lam, extras = task.program, task.lam, (candidate.independent, candidate.iterates)
    if candidate.v is None and (found := shortcuts.certified(task, candidate)) is not None:
        if shortcuts.is_settled(found[0]):
            return Solution(program, lam, engine.name, *found, *extras), None
        candidate = candidate._replace(v=found[2])
    witness, accepted = _polished(task, candidate, engine.interior)
    if not engine.exact and (accepted or engine.interior) and (moderate := _moderate_lam(task, witness)):
        with suppress(ConvergenceError):
            (solution,) = solve(
                program, np.array([moderate]), [engine] if engine.interior else [engine, table.CONIC], task.options
            )
            return solution._replace(lam=lam, witness_lam=moderate), None
    x, v, lag = witness.natural
    solution = Solution(program, lam, engine.name, witness.certificate, frozen(x), frozen(v), lag, False, extras[1])
    return solution, None if accepted else witness


def _from_engine(task: Task, engine: Engine, attempts: list[Attempt]) -> Iterator[Candidate]:
    """The engine's candidates. Its attempt is kept up to date, with a time that includes the caller's."""
    started, place = perf_counter(), len(attempts)
    for candidate in engine.points(task):
        attempts[place:] = [Attempt(engine.name, task.program.p, candidate.iterations, perf_counter() - started)]
        yield candidate
        if candidate.last:
            return


def _on_subproblem(part: Task, attempts: list[Attempt], by_conic: bool) -> Iterator[tuple[Engine, Candidate]]:
    """Ever better points. Most subproblems only show which columns are missing, so the certified one comes last."""
    count = len(attempts)
    for engine in table.ON_A_WORKING_SET:
        if len(attempts) == count and engine.applies(part):
            yield from ((engine, candidate) for candidate in _from_engine(part, engine, attempts))
    if not (by_conic or part.program.p <= table.TINY):
        return
    solution = _solve_task(part, (table.CONIC,))
    attempts += solution.attempts
    yield table.CONIC._replace(interior=False), Candidate(*solution.point, on_face=True)


def _screened(task: Task, attempts: list[Attempt]) -> Iterator[tuple[Engine, Candidate]]:
    """Solve on the working set, and enlarge it until nothing outside it would move."""
    by_conic = task.program.design.entries > table.COSTLY_CONIC
    if WorkingSet not in task.memory:
        task.memory[WorkingSet] = WorkingSet.of(task.program, by_conic)
    working = task.memory[WorkingSet]
    with suppress(ConvergenceError):  # of a conic solve, and then the engines take all the columns
        while working and (part := working.subproblem(task)) is not None:
            for engine, found in _on_subproblem(part, attempts, by_conic):
                if (candidate := working.check(task, found)) is None:
                    attempts[-1] = attempts[-1]._replace(outcome="enlarged")
                    break
                yield engine, candidate
            else:
                return


def _candidates(task: Task, engines: Sequence[Engine], attempts: list[Attempt]) -> Iterator[tuple[Engine, Candidate]]:
    """The first engine that yields anything has its turn. Then the last one takes over."""
    for engine in engines[:-1]:
        if not engine.applies(task):
            continue
        if engine.screens:
            yield from _screened(task, attempts)
            continue
        candidate = None
        for candidate in _from_engine(task, engine, attempts):
            yield engine, candidate
        if candidate is not None:
            break
    yield from ((engines[-1], candidate) for candidate in _from_engine(task, engines[-1], attempts))


def _solve_task(task: Task, engines: Sequence[Engine]) -> Solution:
    attempts: list[Attempt] = []
    shortfall, iterates = None, None
    for engine, candidate in _candidates(task, engines, attempts):
        if candidate.preview:
            continue
        started, iterates = perf_counter(), candidate.iterates or iterates
        solution, shortfall = _judged(task, engine, candidate)
        seconds = attempts[-1].seconds + perf_counter() - started
        attempts[-1] = Attempt(*attempts[-1][:3], seconds, "fell short" if shortfall else "certified")
        solution = solution._replace(attempts=tuple(attempts), iterates=iterates)
        if shortfall is None:
            return solution
    assert shortfall is not None  # the last engine always yields a point
    check_existence(task.program, None, penalized=task.lam > 0)
    raise Uncertified(solution, shortfall)


def _with_hidden_gain(solution: Solution) -> Solution:
    """The solution, with a gap that covers what nearly collinear columns could buy. It is refused if that is much."""
    program, lam, certificate = solution.program, solution.lam, solution.certificate
    if program.is_identity or program.further or program.ridge > _FAINT_RIDGE * largest(program.design.norms) ** 2:
        return solution
    objective = program.objective
    scale = max(abs(certificate.objective), certificate.objective - objective.least_value)
    faint = not lam or lam * program.least_grip <= _FAINT * scale**0.5
    if (weak := program.weak_all if faint else program.weak_free) is None:
        return solution
    slopes, curvatures = slopes_and_curvatures(objective, weak, solution.x)
    # The penalty is subadditive, so it rises along a direction by at most its value there.
    steps = (weak.directions[: program.coef_count] * np.sign(slopes)).T
    costs = times(lam, np.array([program.penalty.support(step) for step in steps])) if faint else 0
    gain = float(np.sum(np.maximum(np.abs(slopes) - costs, 0) ** 2 / (2 * curvatures), where=curvatures > 0))
    if gain <= certificate.gap:
        return solution
    if (relative := gain / max(scale, TOLERANCE * objective.value_unit)) <= TOLERANCE:
        wider = replace(certificate, gap=gain, relative_gap=max(relative, certificate.relative_gap))
        return solution._replace(certificate=wider)
    unproved = replace(certificate, gap=np.inf, relative_gap=np.inf)
    raise Uncertified(solution._replace(certificate=unproved), solution.witness())


def _ignores_lam(program: Program, engines: Sequence[Engine]) -> bool:
    """A cone is its own multiple, so one solution serves a path, unless a method has brought its own points."""
    automatic = any(engine.screens for engine in engines)
    return automatic and program.penalty.structure is None and program.form.C.conic


def solve(
    program: Program,
    lams: Array,
    engines: Sequence[Engine],
    options: Mapping[str, Any],
    ridge_ratio: float = 0.0,
    start: Point | None = None,
) -> Iterator[Solution]:
    """A solution at each of the decreasing `lams`, where the ridge is the program's plus ridge_ratio * lam."""
    ridges = program.ridge + ridge_ratio * lams
    program = program.without_level() if ridge_ratio else program
    memory: dict[Any, Any] = {}
    solution: Solution | None = None
    for done, (lam, ridge) in enumerate(zip(lams.tolist(), ridges.tolist())):
        current = program if ridge == program.ridge else program.derived(ridge=ridge)
        if solution and solution.program is current and solution.v is not None and _ignores_lam(current, engines):
            yield solution._replace(lam=lam, attempts=(solution.attempts[-1]._replace(iterations=0, seconds=0.0),))
            continue
        task = Task(current, lam, start, lams[done:], ridges[done:], memory, options)
        # Trial steps may overflow. They are then rejected by their error, which is not finite.
        with np.errstate(all="ignore"):
            solution = _solve_task(task, engines)
            check_existence(current, solution.x, penalized=lam > 0)
            solution = _with_hidden_gain(solution)
        yield solution
        if done + 1 < len(lams):
            start = solution.start_for(lams[done + 1])
