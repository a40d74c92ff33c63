"""The alternating direction method, for a quadratic loss and any set whose factors have a projection."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.solver.program import Point, ScaledProgram


@lru_cache(maxsize=1)
def _diagonalize(program: ScaledProgram) -> tuple[Array, Array]:
    """V and d with V'(H + M'M) V = I and V'M'M V = diag(d), so that H + step * M'M is solved for any step."""
    count = len(program.units)
    root, coupling = (
        dense(program.root(np.zeros(count), sparse.eye_array(count, format="csr"))),
        dense(program.MT @ program.M),
    )
    return linalg.eigh(coupling, root.T @ root + coupling + 1e-10 * np.eye(count))


def alternate(base: ScaledProgram, program: ScaledProgram, start: Point) -> Iterator[Point]:
    """Ever better points, each far cheaper than a Newton step."""
    shares, V = _diagonalize(base)
    pull, v, t = -program.gradient(0 * start.x), start.v, program.M @ start.x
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
