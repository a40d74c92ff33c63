"""The proximal and coordinate methods, each finished by Newton's method."""

from __future__ import annotations

from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.solver.solve import SETTLED, polish
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines import proximal
from polarfit.problems.engines.finishing import certified, finish, finish_product
from polarfit.problems.engines.history import History
from polarfit.problems.fit import Fit

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def _recorded(fit: Fit, xs: list[Array] | None) -> Fit:
    return fit if xs is None else replace(fit, history=History.of(fit, xs))


def solve_proximal(
    problem: Problem, lam: float, start: Array, accelerated: bool = True, record: bool = False, iterations: int = 3000
) -> Fit:
    if problem.prox_plan is None:
        raise ValueError(
            f'method="proximal" needs a direct proximal operator, which {problem.K!r} lacks; use method="auto"'
        )
    xs, program = [start] if record else None, problem.program.at(lam)
    # Newton's method is tried whenever the steps have shrunk by another factor, unless the face is too big for it.
    threshold = 1e-9 if record else 1e-4 if program.C.has_small_faces else 1e-14
    # On a large face a few hundred steps cost less than Newton's method, and often make it needless.
    patience = 400 if problem.coef_count > 300 and not record else 0
    lazy = not record and problem.design.stored.size > 200_000
    with np.errstate(all="ignore"):
        steps = proximal.iterate(problem, problem.prox_plan, lam, start, accelerated, lazy)
        for done, (point, size) in enumerate(
            islice(steps, iterations if program.C.has_small_faces else 30 * iterations)
        ):
            if xs is not None:
                xs.append(point.x)
            if size <= threshold and (done >= patience or size <= 2e-15):
                witness = Witness(program, program.from_natural(point))
                if not patience or witness.error > SETTLED:
                    witness = polish(program, witness.point, rounds=0, on_face=not program.C.has_small_faces)
                if witness.error <= SETTLED and witness.certificate.ok:
                    return _recorded(certified(problem, lam, "proximal", witness), xs)
                if (threshold := min(threshold, size) / 30) < 1e-17:
                    break
    return _recorded(finish(problem, lam, "proximal", point), xs)


def solve_coordinate(problem: Problem, lam: float, start: Array, record: bool = False, iterations: int = 1000) -> Fit:
    from polarfit.problems.engines.block_newton import BlockNewton
    from polarfit.problems.engines.models import CoordinateModel
    from polarfit.problems.engines.products import solve_product
    from polarfit.problems.engines.working_set import WorkingSet

    if problem.blocks is None:
        raise ValueError(
            f'method="coordinate" needs a product of intervals and Euclidean balls, which {problem.K!r} is not; '
            'use method="auto"'
        )
    layout = problem.blocks.layout()
    working = WorkingSet(problem.objective, layout)
    working.add(np.argsort(layout.variables[layout.starts]))
    working.move_to(start[working.variables])
    working.set_lam(lam)
    newton, model, xs = BlockNewton(working), CoordinateModel(working, count=1), [start]
    with np.errstate(all="ignore"):
        for _ in range(iterations):
            rays, _, imbalance, sizes = newton.imbalance()
            if largest(imbalance / sizes) <= (1e-9 if record else 1e-4):
                break
            if not newton.search(model.step(rays, sizes) - working.x):
                break
            xs = [*(xs if record else []), working.x[np.argsort(working.variables)]]
        ((lams, found, at, _),) = solve_product(problem, np.array([lam]), np.array([problem.ridge]), xs[-1])
    return _recorded(finish_product(problem, lams, "coordinate", found, at)[0], xs if record else None)
