"""Least squares with a fused penalty, as a lasso whose columns are sums of X over runs of variables.

Any b is a sum of constants on runs, one for each stretch of a level set, and its penalty is the sum of
theirs. The proximal operator shows which runs are worth adding.
"""

from collections.abc import Iterator

import numpy as np

from polarfit.penalties.arrays import Array, times
from polarfit.problems.engines.active_set.hessians import Factored
from polarfit.problems.engines.base import Candidate, Task, along_path

# Rounds of new runs at one lam. A path needs two or three.
_MOST_ROUNDS = 200
# The round-off of X'r, as a share of the norms of the column and of y.
_ROUND_OFF = 1e-14


def _runs(values: Array) -> Array:
    """The start and the end of each stretch of equal nonzero values."""
    cuts = np.concatenate([[0], np.flatnonzero(values[1:] != values[:-1]) + 1, [len(values)]])
    return np.array([cuts[:-1], cuts[1:]])[:, values[cuts[:-1]] != 0]


def _path(task: Task) -> Iterator[Candidate]:
    program, plan = task.program, task.program.prox_plan
    assert plan is not None and plan.chain is not None
    X, y = program.least_squares_data("this engine")
    p, sums = program.p, np.vstack([np.zeros(len(y)), np.cumsum(X.T, axis=0)])
    steps, (least, most) = np.pad(plan.chain, ((0, 0), (1, 1))), plan.each
    L, size = np.vdot(X, X) / p or 1.0, np.sqrt(y @ y)
    runs, heights, columns, b = np.zeros((2, 0), dtype=np.intp), np.zeros(0), np.zeros((0, len(y))), np.zeros(p)
    residual = y
    for lam in task.lams.tolist():
        alive = heights != 0
        runs, heights, columns = runs[:, alive], heights[alive], columns[alive]
        factored, known = Factored(columns @ columns.T), set((runs[0] * (p + 1) + runs[1]).tolist())
        for attempt in range(_MOST_ROUNDS):
            starts, ends = runs
            lower = times(lam, (ends - starts) * least + steps[0, starts] - steps[1, ends])
            upper = times(lam, (ends - starts) * most + steps[1, starts] - steps[0, ends])
            tolerance = _ROUND_OFF * size * np.sqrt(factored.H.diagonal()[: len(heights)])
            factored.minimize(heights, columns @ residual, lower, upper, tolerance)
            descent = (residual := y - heights @ columns) @ X
            # Each stretch between two ends gets one value, so ties are exact, and it is 0 if no run covers it.
            alive = heights != 0
            cuts = np.unique(np.append(runs[:, alive], [0, p]))
            b = np.repeat(
                heights[alive] @ ((starts[alive, None] <= cuts[:-1]) & (cuts[:-1] < ends[alive, None])), np.diff(cuts)
            )
            stepped, v = plan.prox(descent + L * b, lam)
            move = stepped - L * b
            move[np.abs(move) <= 10 * _ROUND_OFF * size * np.sqrt(L)] = 0
            if not move.any():
                break
            found = np.hstack([_runs(stepped * (move != 0)), _runs(np.sign(move))])
            if attempt % 3 == 2:
                found = np.hstack([found, _runs(np.sign(plan.prox(descent, lam * (1 + 100 * _ROUND_OFF))[0]))])
            codes = np.array(list(set((found[0] * (p + 1) + found[1]).tolist()) - known), dtype=np.intp)
            if not len(codes) and attempt % 3 == 2:
                break
            known.update(codes.tolist())
            fresh = np.array(np.divmod(codes, p + 1))
            runs, heights = np.hstack([runs, fresh]), np.append(heights, np.zeros(len(codes)))
            columns = np.vstack([columns, sums[fresh[1]] - sums[fresh[0]]])
            factored.extend(columns[len(columns) - len(codes) :] @ columns.T)
        yield Candidate(program.objective.with_intercept(b[None])[0], v, iterations=attempt + 1, on_face=True)


@along_path
def points(task: Task) -> Iterator[Candidate]:
    """The whole path first, since certificates in between would push its matrices out of the cache."""
    yield from list(_path(task))
