"""Engines whose steps solve with the matrix H + M'D M: semismooth Newton, and an interior-point method."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.solver import barrier, semismooth
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.penalties.solver.inequalities import Inequalities
from polarfit.penalties.solver.normal_matrix import NormalMatrix, Root, can_hold
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.solve import SETTLED
from polarfit.problems.engines.base import Candidate, Task, halvings
from polarfit.problems.objective import Objective

# Quadratic models for one loss, which is about five times what is usual.
_MOST_MODELS = 30
# A model that moves x by less than _NEAR needs no line search, and one that moves it by less than _FINAL is the last.
_NEAR, _FINAL = 1e-4, 1e-6
# The accuracy to which a model is solved before that, and between the two.
_ROUGH, _FINE = 1e-3, 1e-9


def _root(objective: Objective, program: ScaledProgram, x: Array) -> Root:
    scale = sparse.diags_array(program.units / np.sqrt(program.value_unit), format="csr")
    short, none = objective.ridge_root @ scale[: objective.coef_count], np.zeros((0, len(x)))
    if not objective.loss.is_smooth:
        return Root(short, none)
    rows = objective.loss.whiten(objective.predictor(x * program.units), objective.predictor_changes(scale))
    return Root(sparse.vstack([short, rows], format="csr"), none) if sparse.issparse(rows) else Root(short, rows)


def _can_hold(task: Task, program: ScaledProgram, refined: bool) -> bool:
    objective = task.program.objective
    is_dense = objective.loss.is_smooth and not objective.design.is_sparse
    return can_hold(program, objective.outputs * objective.design.rows * is_dense, refined)


def _matrix_at(task: Task, program: ScaledProgram, refined: bool, x: Array) -> NormalMatrix | None:
    """A quadratic loss has one matrix for all lam, as long as the units and the ridge stay."""
    objective, matrix = task.program.objective, task.memory.get(key := (NormalMatrix, refined))
    curves = objective.loss.is_smooth and not objective.loss.is_quadratic
    if matrix is None or matrix.M is not program.M or curves:
        matrix = task.memory[key] = NormalMatrix.of(program, _root(objective, program, x), refined, matrix)
    return matrix


def solve(task: Task, goal: float) -> tuple[Point | None, int]:
    """A point in natural units whose error is near the goal, if one is found, and the number of steps.

    A loss that is not quadratic takes damped steps to the solutions of its quadratic models.
    """
    objective, program = task.program.objective, task.program.scaled.at(task.lam)
    if not (semismooth.suits(program) and _can_hold(task, program, False)):
        return None, 0

    def value(x: Array) -> float:
        return program.smooth_value(x) + program.C.support(program.image(x))

    start = program.origin if task.start is None else program.from_natural(task.start)
    move, point, steps = 0.0 if objective.loss.is_quadratic else np.inf, None, 0
    for _ in range(_MOST_MODELS):
        if (matrix := _matrix_at(task, program, False, start.x)) is None:
            return None, steps
        matrix.steps = 0
        point = semismooth.solve(program, matrix, start, goal if move < _FINAL else _FINE if move < _NEAR else _ROUGH)
        steps += matrix.steps
        if point is None or move < _FINAL:
            break
        step, before = point.x - start.x, value(start.x)
        lengths = (length for length in halvings() if move < _NEAR or value(start.x + length * step) <= before)
        start, move = Point(start.x + next(lengths, 1.0) * step, point.v), largest(step)
    return point and program.to_natural(point), steps


def points(task: Task, large: int) -> Iterator[Candidate]:
    """With more than `large` columns, no Newton step on the face is to follow, so the certificate is the goal."""
    point, steps = solve(task, 0.1 * TOLERANCE if task.program.p > large else 0.5 * SETTLED)
    if point is not None:
        yield Candidate(*point, iterations=steps, on_face=True)


def interior(task: Task, most_sorted: int) -> Iterator[Candidate]:
    """Polyhedral blocks of up to `most_sorted` coordinates are written out, at a cost of up to their square."""
    given = program = task.program.scaled.at(task.lam)
    start, written = task.start and given.from_natural(task.start), None
    if others := [factor for factor in given.C.factors if not barrier.takes(factor)]:
        if not all(factor.polyhedral and factor.sizes.max() <= most_sorted for factor in others):
            return
        written = Inequalities(given, [factor in others for factor in given.C.factors])
        program, start = written.program, None
    if _can_hold(task, program, True):
        point, steps = barrier.solve(program, partial(_matrix_at, task, program, True), start)
        if point is not None:
            yield Candidate(*given.to_natural(written.original(point) if written else point), iterations=steps)
