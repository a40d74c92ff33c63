"""Semismooth Newton steps on dense matrices, for a program so small that sparse ones would cost most of the time.

    gradient(x) + M'v = 0,        v = project(v + M x + offset).

The derivative of the projection is taken by differences, in one call, so any set will do.
"""

from collections.abc import Iterator

import numpy as np

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.problems.engines.base import Candidate, Task, halvings

# The step of the differences, relative to the point. It balances their round-off and their curvature.
_DIFFERENCE = 1e-8
# The residual that ends the method, and the one at which a step that fails to gain shows round-off.
_SOLVED, _ROUND_OFF = 1e-15, 1e-13
# From a neighbouring lam five steps are usual. A line search that needs more halvings than this has met a kink.
_MOST_STEPS, _MOST_HALVINGS = 30, 6
# The damping is this share of the residual, which keeps quadratic convergence where the solution is not unique.
_DAMPING = 1e-3


def _solve(program: ScaledProgram, start: Point, is_quadratic: bool) -> tuple[Point | None, int]:
    M, C, count = program.M.toarray(), program.C, len(start.x)
    eye, hessian = np.eye(count + C.dim), None

    def residual(z: Array) -> tuple[Array, Array]:
        w = z[count:] + M @ z[:count] + program.offset
        return np.concatenate([program.gradient(z[:count]) + z[count:] @ M, z[count:] - C.project(w)]), w

    found, w = residual(z := np.r_[start.x, start.v])
    for done in range(_MOST_STEPS):  # noqa: B007
        if (error := float(np.linalg.norm(found))) <= _SOLVED or not np.isfinite(error):
            break
        if hessian is None or not is_quadratic:
            root = dense(program.root(z[:count], eye[:count, :count]))
            hessian = root.T @ root
        width = _DIFFERENCE * max(largest(w), 1.0)
        J = (C.project(w + width * eye[count:, count:]) - C.project(w)).T / width
        matrix = np.block([[hessian, M.T], [-J @ M, eye[count:, count:] - J]]) + _DAMPING * min(error, 1.0) * eye
        try:
            step = np.linalg.solve(matrix, -found)
        except np.linalg.LinAlgError:
            break
        for length in halvings(1 if error <= _ROUND_OFF else _MOST_HALVINGS):
            if np.linalg.norm((trial := residual(z + length * step))[0]) < error:
                break
        z, (found, w) = z + length * step, trial
        if error <= _ROUND_OFF:
            break
    return Point(z[:count], z[count:]) if np.linalg.norm(found) <= _ROUND_OFF else None, done + 1


def points(task: Task) -> Iterator[Candidate]:
    program, scaled = task.program, task.program.scaled.at(task.lam)
    start = scaled.origin if task.start is None else scaled.from_natural(task.start)
    point, steps = _solve(scaled, start, program.loss.is_quadratic or not program.loss.is_smooth)
    if point is not None:
        # A product has zeros and no ties, and those are made exact without the polish.
        settled = program.penalty_blocks is not None
        yield Candidate(*scaled.to_natural(point), iterations=steps, on_face=settled, polished=settled)
