"""Which engine solves a program that has further terms, a ridge matrix or an operator as X.

The sizes were set by the workloads of `benchmarks/losses.py`.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from polarfit.problems.engines import driver, general, null_model, substituted, table
from polarfit.problems.engines.base import Candidate, Engine, Task
from polarfit.problems.engines.further import dense_newton, differences, limit, matrix_free, reductions
from polarfit.problems.program import Program
from polarfit.problems.solution import Solution

# A pivot costs the square of the number of free variables and pinned rows. Past this many, an interior point wins.
MOST_MEMBERS = 2500
# With a sparse X, it wins already when this many variables have no kink of their own, and so must all be free.
MOST_LOOSE = 300
# Up to this many variables and rows, a dense Newton step is quicker than a sparse one.
MOST_DENSE_NEWTON = 250
# Huber's loss is taken as least squares with a shift for each of at most this many observations.
MOST_SHIFTS = 1000


def _is_wide_huber(program: Program) -> bool:
    """Whether there may be more free variables than rows with curvature, on which Newton's method stalls."""
    loss = program.loss
    return loss.clipped_at is not None and table.TINY < program.n <= min(2 * program.p, MOST_SHIFTS / loss.outputs)


def _takes_kinks(task: Task) -> bool:
    program = task.program
    if not (program.further or _is_wide_huber(program)) or any(
        term.box is None for term in [program.form, *(t.form for t in program.further)]
    ):
        return False
    M = program.scaled.M
    loose = M.shape[1] - len(np.unique(M.indices[M.indptr[:-1][np.diff(M.indptr) == 1]]))
    return loose <= MOST_LOOSE or (not program.design.is_sparse and loose <= min(program.n, MOST_MEMBERS // 2))


def _takes_differences(task: Task) -> bool:
    """A ridge or a constraint on b would be a dense one on the differences."""
    program = task.program
    if program.loss.is_smooth or program.constraints or task.ridges.any() or program.ridge_matrix or not task.lam:
        return False
    form, loss = program.form, program.further[0].form
    sized = table.SMALL < program.p <= table.MOST_DENSE_BASIS and program.n * program.p <= table.MOST_DENSE_BASIS**2
    boxes = form.box is not None and form.C.holds_origin and loss.box is not None and not loss.hidden
    return sized and boxes and program.loss.outputs == 1 and differences.last_columns(form) is not None


def _kinks(task: Task) -> Iterator[Candidate]:
    from polarfit.problems.engines.further import kinks  # Numba is slow to import

    return kinks.points(task, MOST_MEMBERS, _is_wide_huber(task.program))


def _takes_dense_newton(task: Task) -> bool:
    program = task.program
    curved = program.loss.is_smooth or program.loss.is_root_of_squares
    return bool(curved and task.lam and sum(program.scaled.M.shape) <= MOST_DENSE_NEWTON)


def _takes_stacked(task: Task) -> bool:
    program = task.program
    if program.further or not program.is_least_squares or program.ridge_matrix is None:
        return False
    stays_sparse = program.design.is_sparse and not program.intercept
    return stays_sparse or (program.n + program.ridge_matrix.root.shape[0]) * program.p <= table.MOST_ENTRIES


def _takes_square_root(task: Task) -> bool:
    program = task.program
    return program.loss.is_root_of_squares and len(program.further) == 1 and not program.objective.has_ridge


KINKS = Engine("kinks", _takes_kinks, _kinks, exact=True)
DIFFERENCES = Engine(
    "differences",
    _takes_differences,
    partial(substituted.points, engines=[KINKS], find=differences.by_differences),
    exact=True,
)
LIMIT = Engine("limit", limit.applies, limit.points, exact=True)
ENGINES = (
    LIMIT,
    Engine("stacked", _takes_stacked, reductions.stacked, exact=True),
    Engine("square_root", _takes_square_root, reductions.square_root, exact=True),
    DIFFERENCES,
    KINKS,
    Engine("dense_newton", _takes_dense_newton, dense_newton.points),
    table.BARRIER,
    Engine("newton", lambda _: True, partial(general.previous, persist_from=table.COSTLY_CONIC)),
    table.CONIC,
)
# They are marked exact so that the driver never turns to the conic solver for a better lam.
MATRIX_FREE = (
    LIMIT,
    Engine("proximal", table.PROXIMAL.applies, matrix_free.gradient_steps, exact=True),
    Engine("multipliers", lambda _: True, matrix_free.multipliers, exact=True, interior=True),
)


def engines_for(program: Program, method: str, options: dict[str, Any]) -> tuple[Engine, ...]:
    """The rows for a user's `method`. A plain program gets those of the main table."""
    if method in ("proximal", "coordinate"):
        program.require_plain(f'method="{method}"', allow=["toward", *["operator"] * (method == "proximal")])
    engines = table.engines_for(program, method, options)
    if program.is_matrix_free:
        if options or method not in ("auto", "proximal"):
            program.require_entries(f'method="{method}"' + f" with {', '.join(options)}" * bool(options))
        return MATRIX_FREE
    if method != "auto" or options:
        return engines
    if not program.has_penalty_alone:
        return ENGINES
    return (KINKS, *engines) if _is_wide_huber(program) and not program.is_identity else engines


def last_resort(program: Program) -> Engine:
    return MATRIX_FREE[-1] if program.is_matrix_free else table.CONIC


def _remembering(engine: Engine, memory: dict[Any, Any], task: Task) -> Iterator[Candidate]:
    return engine.points(task._replace(memory=memory))


def lambda_max(program: Program) -> float:
    if not program.further:
        return null_model.lambda_max(program)
    if program.known_lambda_max is None:
        memory: dict[Any, Any] = {}
        # The pivots can go on from any lam to any other, so they keep their state throughout the search.
        engines = [
            row._replace(points=partial(_remembering, row, memory)) if row in (KINKS, DIFFERENCES) else row
            for row in engines_for(program, "auto", {})
        ]

        def solve(lam: float) -> Solution:
            return next(driver.solve(program, np.array([lam]), engines, {}))

        top, program.known_limit = limit.find_limit(program, solve)
        program.known_lambda_max = top
    return program.known_lambda_max
