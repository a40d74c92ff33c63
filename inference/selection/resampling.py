"""Inference after selection by refitting, splitting and subsampling."""

from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.special import ndtr, stdtr

from polarfit.inference.arguments import problem_of, require_fit, require_fixed_model
from polarfit.inference.parallel import run_random_jobs
from polarfit.inference.risk.degrees import observations
from polarfit.inference.risk.folds import on_rows
from polarfit.inference.risk.grids import Room, decades_below
from polarfit.inference.risk.tuning import tune
from polarfit.inference.selection import likelihood
from polarfit.inference.selection.table import stated
from polarfit.inference.selection.unpenalized import Refit
from polarfit.penalties.arrays import Array, as_count, as_fraction, as_scale, as_weights
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.sets import access
from polarfit.penalties.sets.atoms import Ball
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.problems.data.tables import names
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem
from polarfit.problems.program import Program
from polarfit.problems.results import Result


def relaxed_fit(fit: Fit) -> Fit:
    """Refit with no penalty or ridge on the fit's active face: zeros stay zero, and ties stay tied.

    For a curved face it is the tangent space. Slack constraints in K are dropped too, and the problem's
    `constraints` stay. The relaxed lasso is
    t * fit.coef + (1 - t) * relaxed_fit(fit).coef. Ordinary intervals around this refit ignore the selection.

    >>> import polarfit as pf
    >>> relaxed_fit(pf.Problem(None, [0, 1, 9], pf.fused_lasso(3)).solve(2)).coef.round(12)
    array([0.5, 0.5, 9. ])
    """
    require_fit(fit)
    form, face = fit.problem.program.form, fit.solution.witness().face
    rows = face.rows.tocsr()[face.compliance == 0][:, : form.C.dim]  # the loss and the constraints have the others
    rows = rows[np.diff(rows.indptr) > 0] @ form.M
    lowered = Lowered(form.dim, Triplets.of(rows), (Intervals.free(rows.shape[0]),), True)
    K = FromLowered(lowered, f"<the face of {fit.problem.K!r}>") if rows.shape[0] else Ball(form.dim, radius=0)
    return problem_of(fit).replace(K=access.marked(K, "relaxed_fit took its model from y"), ridge=0).solve(0)


def _in_proportion(problem: Problem, rows: Array, rng: np.random.Generator) -> Array:
    """The rows in a random order in which dealing them out keeps the proportions of classes and events."""
    rows, kinds = rng.permutation(rows), problem.loss.strata
    return rows if kinds is None else rows[np.argsort(kinds[rows], kind="stable")]


def _half(problem: Problem, rng: np.random.Generator) -> tuple[Array, Array]:
    """A random half of the rows that carry weight, and the others."""
    rows = _in_proportion(problem, np.flatnonzero(problem.loss.weights), rng)
    return np.sort(rows[1::2]), np.sort(rows[::2])


def _selected(fit: Fit) -> Array:
    coef, toward = fit.problem.program.coefficients(fit.solution.x), fit.problem.toward
    return (coef != (0 if toward is None else toward)).reshape(fit.problem.p, -1).any(axis=1)


def _t_tests(rest: Program, ranked: Array) -> tuple[Array, Array]:
    """As many of the ranked variables as the rows can test, and their p-values."""
    picks = ranked[: max(rest.n - 2 - rest.intercept, 0)]
    X, y = rest.least_squares_data("multi_split", columns=picks)
    left, values, right = np.linalg.svd(X / np.maximum(np.linalg.norm(X, axis=0), 1e-300), full_matrices=False)
    kept, p_values = values > 1e-10, np.ones(len(picks))
    freedom, inverse = rest.observations - rest.intercept - kept.sum(), right[kept].T / values[kept]
    noise = np.linalg.norm(y - left[:, kept] @ (y @ left[:, kept])) / np.sqrt(freedom)
    # A coefficient that collinearity leaves undetermined gets no test.
    estimable = (np.sum(right[kept] ** 2, axis=0) > 1 - 1e-9) & (noise > 0)
    t = inverse[estimable] @ (y @ left[:, kept]) / (noise * np.linalg.norm(inverse[estimable], axis=1))
    p_values[estimable] = 2 * stdtr(freedom, -np.abs(t))
    return picks, p_values


def _wald_tests(rest: Program, ranked: Array) -> tuple[Array, Array]:
    """The same under a likelihood. Variables that separate the responses get no test."""
    picks = ranked[: int(likelihood.events(rest.loss) // likelihood.LEAST_EVENTS)]
    p_values = np.ones(len(picks))
    if len(picks) and (best := likelihood.maximized(Refit.on_columns(rest, picks, np.zeros(rest.objective.size)))):
        estimable = np.sum(best.inverse.null[: len(picks)] ** 2, axis=1) < 1e-9
        z = best.x[picks[estimable]] / best.errors[picks[estimable]] / np.sqrt(likelihood.dispersion(best))
        p_values[estimable] = 2 * ndtr(-np.abs(z))
    return picks, p_values


def _split_p_values(problem: Problem, lam: float | None, rng: np.random.Generator) -> Array:
    first, second = _half(problem, rng)
    half, ratio = on_rows(problem, first)
    dealt = _in_proportion(problem, first, rng)
    folds = [(np.setdiff1d(first, dealt[fold::5]), dealt[fold::5]) for fold in range(5)]
    fit = (
        tune(half, lams=30, cv=folds if half.n == problem.n else 5, rng=rng).fit
        if lam is None
        else half.solve(ratio * lam)
    )
    rest = problem.replace(rows=second, ridge=0, constraints=None).program.without_level()
    sizes = np.abs(half.program.absolute(fit.solution.x[: problem.p])) * half.program.design.norms
    ranked, p_values = np.argsort(-sizes)[: np.count_nonzero(sizes)], np.ones(problem.p)
    picks, found = (_t_tests if problem.loss.is_quadratic else _wald_tests)(rest, ranked)
    p_values[picks] = np.minimum(len(picks) * found, 1)
    return p_values


def combine_splits(p_values: Array, least_share: float = 0.05) -> Array:
    """One p-value from those of many splits, which lie along the first axis."""
    shares = np.arange(1, len(p_values) + 1) / len(p_values)
    adjusted = (np.sort(p_values, axis=0).T / shares)[..., shares >= least_share]
    return np.minimum((1 - np.log(least_share)) * adjusted.min(axis=-1), 1)


def multi_split(
    problem: Problem, lam: float | None = None, splits: int = 50, rng: Any = None, n_jobs: int | None = None
) -> pd.DataFrame:
    """P-values by multiple sample splitting (Meinshausen, Meier and Buehlmann, 2009).

    Each split selects on one half, at `lam` rescaled to it or else by cross-validation, and tests by least
    squares on the other. The p-values control the family-wise error if the selections hold the true support.
    The logistic, Poisson and Cox losses use Wald tests, which are asymptotic, of at most one variable for every
    five events in the half.

    >>> import polarfit as pf
    >>> X = np.random.default_rng(0).normal(size=(60, 4))
    >>> problem = pf.Problem(X[:, :3], 2 * X[:, 0] + X[:, 3], pf.lasso(3))
    >>> (multi_split(problem, lam=10, splits=10, rng=0).p_value < 0.05).tolist()
    [True, False, False]
    """
    require_fixed_model(problem, "multi_split")
    if phrase := source(lam):
        raise ValueError(
            f"{phrase}, which voids multi_split; leave lam out, and each split tunes its own, or use fission_intervals"
        )
    allowed, least = ("toward", "ridge_matrix", "constraints"), 2 * likelihood.LEAST_EVENTS
    if problem.program.is_least_squares:
        problem.program.require_plain("multi_split", allowed)
    else:
        likelihood.require_likelihood(problem, "multi_split", allow=allowed)
        if likelihood.has_unit_rows(problem.loss) and problem.loss.weights.max() > 1:
            raise ValueError("multi_split must split single observations; repeat the rows in place of sample_weight")
        if (events := likelihood.events(problem.loss)) < least:
            raise ValueError(f"multi_split is asymptotic, and needs at least {least} events, but there are {events:g}")
    if observations(problem) < 10:
        raise ValueError(f"multi_split needs at least 10 observations, but there are {observations(problem)}")
    job = partial(_split_p_values, problem, None if lam is None else as_scale(lam, "lam"))
    p_values = np.array(run_random_jobs(job, as_count(splits, "splits"), rng, n_jobs, "splits"))
    columns = {"variable": names(problem.axes.coordinates, np.arange(problem.p)), "p_value": combine_splits(p_values)}
    covers = (
        f"each p-value tests whether its coefficient is {'0' if problem.toward is None else 'that of toward'} in the "
        "full model, with control of the family-wise error, if the selections hold the true support"
    )
    return stated(columns, "conservative" if problem.loss.is_quadratic else "asymptotic", covers)


@dataclass(frozen=True, eq=False, repr=False)
class Stability(Result):
    """Each variable's highest selection frequency over `lams`, and those `selected` at `threshold`.

    `bound` limits the expected number of false selections, if the null variables are exchangeable and selection
    is no worse than guessing.

    >>> round(Stability(pd.Series(np.zeros(30)), np.ones(1), 0.75, mean_selected=4).bound, 4)
    1.0667
    """

    frequencies: pd.Series
    lams: Array
    threshold: float
    mean_selected: float

    @property
    def selected(self) -> list[Any]:
        return self.frequencies.index[self.frequencies >= self.threshold].tolist()

    @property
    def bound(self) -> float:
        return self.mean_selected**2 / ((2 * self.threshold - 1) * len(self.frequencies))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"frequency": self.frequencies, "selected": self.frequencies >= self.threshold})

    def _facts(self) -> dict[str, Any]:
        shown = self.selected if len(self.selected) <= 10 else f"{len(self.selected)} variables"
        return {"selected": shown, "threshold": self.threshold, "bound": self.bound}


def _subsample_selections(problem: Problem, lams: Array, rng: np.random.Generator) -> Array:
    half, ratio = on_rows(problem, _half(problem, rng)[0])
    return np.array([_selected(fit) for fit in half.path(ratio * lams)])


def _sparse_lams(problem: Problem, allowed: float, rng: np.random.Generator) -> Array:
    """From lambda_max down, until a half-sample has selected more than `allowed` variables, or has saturated."""
    half, ratio = on_rows(problem, _half(problem, rng)[0])
    grid, room, seen = problem.grid(25, 0.05), Room(half), np.zeros(problem.p, dtype=bool)
    lams: list[float] = []
    for stretch in chain([grid], decades_below(grid)):
        path = half.path(ratio * stretch)
        room.extend(path)
        for lam, fit in zip(stretch, path):
            # The first variables to enter stay, however many they are.
            limit = max(allowed, seen.sum()) if seen.any() else problem.p
            seen |= _selected(fit)
            if seen.sum() > limit:
                return np.array(lams)
            lams.append(lam)
        if seen.all() or room.saturated(len(lams) - 1):
            break
    return np.array(lams)


def stability_selection(
    problem: Problem,
    lams: ArrayLike | None = None,
    threshold: float = 0.75,
    subsamples: int = 100,
    rng: Any = None,
    n_jobs: int | None = None,
) -> Stability:
    """Keep the variables that are nonzero in a large share of half-samples (Meinshausen and Buehlmann, 2010).

    `lams` are on the scale of the whole problem. By default they run down from lambda_max for as long as a
    pilot half-sample selects few enough variables to make the bound about 1.

    >>> import polarfit as pf
    >>> X = np.random.default_rng(0).normal(size=(60, 21))
    >>> stability_selection(pf.Problem(X[:, :20], 2 * X[:, 0] + X[:, 20], pf.lasso(20)), rng=0).selected
    [0]
    """
    require_fixed_model(problem, "stability_selection")
    if as_fraction(threshold, "threshold") <= 0.5:
        raise ValueError(f"threshold must be above 0.5, but is {threshold}")
    rng, phrase = np.random.default_rng(rng), source(lams)
    if lams is None:
        phrase = "stability_selection chose lam from y"
        lams = _sparse_lams(problem, np.sqrt((2 * threshold - 1) * problem.p), rng)
    lams = as_weights(np.atleast_1d(lams), "lams", infinite=False)
    job = partial(_subsample_selections, problem, lams)
    picks = np.array(run_random_jobs(job, as_count(subsamples, "subsamples"), rng, n_jobs, "subsamples"))
    frequencies = pd.Series(picks.mean(axis=0).max(axis=0), problem.axes.coordinates, name="frequency")
    lams = chosen(lams, phrase)
    return Stability(frequencies, lams, float(threshold), float(picks.any(axis=1).sum(axis=1).mean()))
