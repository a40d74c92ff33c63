"""Refuse a dense matrix that would exhaust the memory, before it is built."""

from polarfit.penalties.arrays import Array
from polarfit.problems.problem import Problem

# 400 MB. A test holds up to about six such matrices at once.
MOST_ENTRIES = 50_000_000


def require_small(height: int, width: int, purpose: str, held: int = 0) -> None:
    """A matrix no larger than the `held` entries that the user already has is always allowed."""
    if height * width > max(MOST_ENTRIES, held):
        raise ValueError(
            f"{purpose} needs a dense {height:,} x {width:,} matrix, past the limit of {MOST_ENTRIES:,} entries"
        )


def dense_data(problem: Problem, purpose: str, stacked: bool = False) -> tuple[Array, Array]:
    """The problem's `least_squares_data`, if there is room to work on copies of it."""
    k, held = problem.loss.outputs, 0 if problem.design.is_sparse else problem.n * problem.p
    require_small(k * (problem.n + problem.p * (problem.ridge > 0)), k * problem.p, purpose, held)
    return problem.least_squares_data(purpose, stacked)
