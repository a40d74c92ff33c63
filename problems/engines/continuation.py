"""Solve under a set with no direct proximal operator: find the face cheaply, and finish by Newton's method."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.solver.program import Point, Program
from polarfit.penalties.solver.solve import SETTLED, polish
from polarfit.problems.engines.finishing import certified, finish, solve_conic
from polarfit.problems.fit import Fit

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


@lru_cache(maxsize=1)
def _diagonalize(program: Program) -> tuple[Array, Array]:
    """V and d with V'(H + M'M) V = I and V'M'M V = diag(d), so that H + step * M'M is solved for any step."""
    count = len(program.units)
    root, coupling = (
        dense(program.root(np.zeros(count), sparse.eye_array(count, format="csr"))),
        dense(program.MT @ program.M),
    )
    return linalg.eigh(coupling, root.T @ root + coupling + 1e-10 * np.eye(count))


def _alternate(base: Program, program: Program, start: Point) -> Iterator[Point]:
    """The alternating direction method for a quadratic loss. It yields ever better points, each far cheaper than
    a Newton step.
    """
    shares, V = _diagonalize(base)
    pull, v, t = -program.gradient(0 * start.x)[0], start.v, program.M @ start.x
    step, goal = np.clip((np.linalg.norm(v) + 1e-9) / (np.linalg.norm(t) + 1e-9), 1e-3, 1.0), 1e-6
    for iteration in range(1, 2500):
        x = V @ ((pull + program.MT @ (step * t - v)) @ V / (1 + (step - 1) * shares))
        image = program.M @ x
        w = v + step * (1.7 * image - 0.7 * t)
        v, before = program.C.project(w), t
        t = (w - v) / step
        if iteration % 10 == 0:
            primal, dual = largest(image - t), step * largest(t - before) / (largest(v) + 1e-300)
            if max(primal, dual) <= goal:
                yield Point(x, v)
                goal /= 30
            elif iteration % 50 == 0:
                step *= np.clip(np.sqrt(primal / (dual + 1e-300)), 0.3, 3)
    if max(primal, dual) < 1e-4:
        yield Point(x, v)


def continue_from(problem: Problem, lam: float, previous: Fit | None) -> Fit:
    """Start from the previous fit if there is one. The conic solver is the last resort, and serves small problems."""
    program = problem.program.at(lam)
    start = program.origin
    if previous is not None:
        x, v, _ = previous.point
        start = program.from_natural(Point(x, v * (lam / (previous.witness_lam or previous.lam or 1))))
    quadratic = problem.loss.name == "squared" and program.M is problem.program.M and not problem.design.is_sparse
    cheap = program.C.has_small_faces and not program.C.has_curved_cones
    if lam and quadratic and problem.p > 30 and len(start.x) <= 2500 and cheap:
        point = None
        with np.errstate(all="ignore"):
            for point in islice(_alternate(problem.program, program, start), 3):
                witness = polish(program, point, rounds=0)
                if witness.error <= SETTLED:
                    return certified(problem, lam, "newton", witness)
        if point is None:
            return solve_conic(problem, lam)
        start = point
    elif previous is None:
        return solve_conic(problem, lam)
    return finish(problem, lam, "newton", program.to_natural(start))
