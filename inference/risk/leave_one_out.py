"""Leave-one-out deviances: a Newton step for every row, and refits for as many as its error calls for."""

from functools import partial

import numpy as np

from polarfit.inference.parallel import run_jobs
from polarfit.inference.risk.folds import held_out
from polarfit.inference.risk.jacobian import leave_one_out_predictor
from polarfit.inference.risk.splits import check_classes
from polarfit.penalties.arrays import Array, dense
from polarfit.problems.fit import Fit
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem

# The standard error to reach, relative to the true leave-one-out value.
_PRECISION = 0.01
# The steps' errors have long tails, so their spread is not judged from fewer rows.
_FIRST_SAMPLE = 24
# With this many rows for each coefficient, all the optimism is about 2%, and only single rows can matter.
_ROWS_PER_COEFFICIENT, _MANY_ROWS = 100, 1000
# A row matters if it holds this share of a column's sum of squares, or its step adds that share of _PRECISION.
_LARGE_SHARE = 0.1


def _stepped(fit: Fit) -> tuple[Array, Array]:
    """Each row's deviance after the step, and the share of the total that the step added: 1 where it has none."""
    objective = fit.problem.program.objective
    with np.errstate(all="ignore"):
        own, left_out = map(
            objective.loss.deviances, (objective.predictor(fit.solution.x), leave_one_out_predictor(fit))
        )
    known = np.isfinite(left_out)
    left_out = np.where(known, left_out, own)
    return left_out, np.where(known, np.abs(left_out - own) / (left_out.sum() or 1), 1)


def _column_shares(problem: Problem) -> Array:
    """Each row's largest share of a column. It shows the rows that keep a column out, which no leverage does."""
    design = problem.program.design
    inverse = np.divide(1, design.norms * design.scale, out=np.zeros(problem.p), where=design.norms > 0)
    if design.is_sparse:
        return problem.loss.weights * dense(abs(design.stored.multiply(inverse)).max(axis=1)).ravel() ** 2
    pieces = np.array_split(design.stored, 1 + design.stored.size // 1_000_000)
    sizes = np.concatenate([np.abs((piece - design.centre) * inverse).max(axis=1) for piece in pieces if len(piece)])
    return problem.loss.weights * sizes**2


def _refitted(problem: Problem, lams: Array, ridge_ratio: float, row: int) -> Array:
    fold = np.delete(np.arange(problem.n), row), np.array([row])
    return held_out(problem, lams, None, fold, ridge_ratio)[0] * problem.loss.weights[row]


def leave_one_out(problem: Problem, path: Path, ridge_ratio: float, n_jobs: int | None) -> tuple[Array, Array]:
    """The mean leave-one-out deviance at each lam, and its standard error over the observations.

    The step assumes that the face stays as it is, which fails on wide data. So the most influential rows are
    refitted, and an even sample of the others measures the step's bias. Both double until that is known well.
    Without a Hessian to step by, every row is refitted.
    """
    lams, can_step = path.lams, problem.loss.is_smooth and not problem.program.design.is_matrix_free
    steps, risk = np.zeros((len(lams), problem.n)), np.zeros(problem.n)
    problem.program.require_rows("leave-one-out")
    check_classes(problem)
    if can_step:
        steps, gains = np.array([_stepped(fit) for fit in path]).transpose(1, 0, 2)
        risk = np.maximum(gains.max(axis=0) / _PRECISION, _column_shares(problem))
    rows = np.flatnonzero(problem.loss.weights)
    rows = rows[np.argsort(-risk[rows], kind="stable")]
    errors, bias = np.full(steps.shape, np.nan), np.zeros(len(lams))

    def refit(chosen: Array, pending: Array) -> None:
        if len(new := chosen[np.isnan(errors[np.argmax(pending), chosen])]):
            found = run_jobs(partial(_refitted, problem, lams[pending], ridge_ratio), list(new), n_jobs, "rows")
            errors[np.ix_(pending, new)] = np.transpose(found) - steps[np.ix_(pending, new)]

    pending, count = np.ones(len(lams), dtype=bool), _FIRST_SAMPLE
    if can_step and len(rows) >= max(_MANY_ROWS, _ROWS_PER_COEFFICIENT * problem.program.coef_count):
        refit(rows[risk[rows] >= _LARGE_SHARE], pending)
        pending = ~pending
    while pending.any():
        if 3 * count >= len(rows) or not can_step:
            refit(rows, pending)
            bias[pending] = 0
            break
        # Halving the stride keeps every row that is already refitted.
        stride = 2 ** int(np.log2((len(rows) - count) / count))
        sample = rows[count:][np.arange(count, len(rows)) % stride == 0]
        refit(np.r_[rows[:count], sample], pending)
        seen, unseen = errors[np.ix_(pending, sample)], len(rows) - count - len(sample)
        with np.errstate(invalid="ignore"):
            bias[pending] = unseen * seen.mean(axis=1)
            doubt = seen.std(axis=1, ddof=1) * np.sqrt(unseen * (len(rows) - count) / len(sample))
        totals = steps.sum(axis=1) + np.nansum(errors, axis=1) + bias
        pending[pending] = doubt > _PRECISION * totals[pending]
        count *= 2
    deviances, weight = (steps + np.where(np.isnan(errors), 0, errors))[:, rows], problem.loss.weights.sum()
    with np.errstate(invalid="ignore"):
        return (deviances.sum(axis=1) + bias) / weight, deviances.std(axis=1) * np.sqrt(len(rows)) / weight
