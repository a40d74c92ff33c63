"""Cross-validation of a path."""

from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
from scipy.interpolate import make_interp_spline

from polarfit.inference.parallel import run_jobs
from polarfit.inference.risk.scores import Score
from polarfit.inference.risk.splits import Fold, check_classes
from polarfit.penalties.arrays import Array
from polarfit.penalties.named.differences import fused_lasso, trend_filter
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.problems.problem import Problem
from polarfit.problems.specification import reweighted

# Past this many entries of X, workers are threads, which share it.
_SHARED_ENTRIES = 5e6
# The predictors of this many entries in all are held at once.
_BATCH_ENTRIES = 5e6


def factors_for(rows: float, growth: float, standardize: bool) -> tuple[float, float]:
    """What keeps lam, and the ridge, in step with a loss on `rows` times as many rows.

    The loss grows by a power of that number. Standardized coefficients grow by its square root, and make up for part.
    """
    return rows ** (growth - standardize / 2), rows ** (growth - standardize)


def _factors(problem: Problem, rows: Array) -> tuple[float, float]:
    share = float(problem.loss.weights[rows].sum() / problem.loss.weights.sum())
    return factors_for(share, problem.loss.growth, problem.standardize and not problem.program.is_identity)


def on_rows(problem: Problem, rows: Array) -> tuple[Problem, float]:
    """The problem on some rows, centred and scaled by them alone, and the factor that carries lam over to it."""
    check_classes(problem, rows)
    try:
        part = reweighted(problem, rows)
    except ValueError as error:
        raise ValueError(f"the training rows of a fold cannot be fitted alone, since among them {error}") from error
    for_lam, for_ridge = _factors(problem, rows)
    return (part if for_ridge == 1 else part.replace(ridge=for_ridge * problem.ridge)), for_lam


def _between_neighbours(problem: Problem, lams: Array, train: Array) -> list[Array] | None:
    """A fused or linear trend fit with gaps is the fit without those points, joined by straight lines.

    That is quicker, and it settles the value in a gap at a jump, where any between the two sides is optimal.
    """
    program, loss = problem.program, problem.loss
    weights = loss.weights * np.bincount(train, minlength=problem.n)
    kept, is_plain = np.flatnonzero(weights), not (program.extras or problem.intercept or problem.standardize)
    if not (program.is_identity and is_plain and not program.ridge and loss.is_location and len(kept) > 1):
        return None
    match program.penalty.structure:
        case Chain(lower, upper) if lower == -upper and upper < np.inf:
            positions, K, lams = np.arange(problem.n), fused_lasso(len(kept)), upper * lams
            wanted = np.clip(positions, kept[0], kept[-1])
        case LinearTrend(positions):
            K, wanted = trend_filter(len(kept), 1, positions[kept]), positions
        case _:
            return None
    part = Problem(None, loss.target[kept], K, loss, sample_weight=weights[kept])
    path = part.path(_factors(problem, train)[0] * lams)
    return [make_interp_spline(positions[kept], fit.coef, k=1)(wanted) for fit in path]


def _predictors(problem: Problem, lams: Array, ridge_ratio: float, train: Array) -> Iterator[tuple[Array, Array]]:
    """For each lam, the fold's predictor on all the rows as the solver measures it, and its coefficients."""
    program = problem.program
    if not ridge_ratio and (signals := _between_neighbours(problem, lams, train)) is not None:
        found = [(signal, 0.0) for signal in signals]
    else:
        (part, for_lam), for_ridge = on_rows(problem, train), _factors(problem, train)[1]
        path = part.path(for_lam * lams, ridge_ratio=ridge_ratio * for_ridge / for_lam)
        found = [(np.asarray(fit.coef), fit.intercept) for fit in path]
        del part, path
    step = 1 + int(_BATCH_ENTRIES // problem.loss.offset.size)
    for batch in (found[first : first + step] for first in range(0, len(found), step)):
        xs = np.array([program.variables(coef, np.atleast_1d(intercept)) for coef, intercept in batch])
        yield from zip(program.objective.predictors(xs), (coef for coef, _ in batch))


def held_out(problem: Problem, lams: Array, score: Score | None, fold: Fold, ridge_ratio: float = 0.0) -> Array:
    """A row of mean held-out deviances, one for each lam, and then a row of scores if there is a `score`."""
    (train, test), loss, design = fold, problem.program.objective.loss, problem.program.design
    scored, measures, deviance = test[loss.weights[test] > 0], [], None
    for eta, coef in _predictors(problem, lams, ridge_ratio, train):
        deviance = deviance or loss.held_out(train, test)  # only now, so that a fold that cannot be fitted says so
        measures.append([deviance(eta) / loss.weights[test].sum()])
        if score is not None:
            if not loss.allows_intercept:
                # No intercept makes up for the solver's centring, and the score must see what `predict` gives.
                eta = eta + (design.shift + design.centre) @ (coef if problem.toward is None else coef - problem.toward)
            measures[-1].append(score.of(loss, scored, (eta + loss.offset)[scored]))
    return np.transpose(measures)


def pooled(losses: Sequence[Array], sizes: Sequence[float]) -> tuple[Array, Array]:
    """The mean over the folds, weighted by their sizes, and its standard error."""
    mean = np.average(losses, axis=0, weights=sizes)
    with np.errstate(invalid="ignore"):
        variance = np.average((losses - mean) ** 2, axis=0, weights=sizes)
    return mean, np.sqrt(variance / (len(sizes) - 1)) if len(sizes) > 1 else np.full(mean.shape, np.nan)


def check_signal(problem: Problem) -> None:
    """With X=None a held-out point has no data of its own, so its neighbours must speak for it."""
    program = problem.program
    if not program.is_identity:
        return
    if problem.standardize:
        raise ValueError("with X=None a held-out point has no scale, so cross-validation needs standardize=False")
    if not (problem.K.structure or program.extras.keys() & {"ridge_matrix", "constraints"}) and program.form.separable:
        raise ValueError(
            f"with X=None, {problem.K!r} ties no point to its neighbours, so a held-out point cannot be predicted; "
            'use criterion="sure" or "gcv"'
        )


def cross_validate(
    problem: Problem, lams: Array, folds: list[Fold], score: Score | None, n_jobs: int | None, ridge_ratio: float = 0.0
) -> tuple[Array, Array]:
    """The mean of `held_out`, and its standard error."""
    job = partial(held_out, problem, lams, score, ridge_ratio=ridge_ratio)
    losses = run_jobs(job, folds, n_jobs, "folds", share_memory=problem.program.design.entries > _SHARED_ENTRIES)
    return pooled(losses, [problem.loss.weights[test].sum() for _, test in folds])
