"""Cross-validation of a path."""

from collections.abc import Callable, Iterable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.parallel import run_jobs
from polarfit.penalties.arrays import Array, as_count
from polarfit.penalties.labels import Labelled
from polarfit.problems.data.tables import check_rows
from polarfit.problems.problem import Problem
from polarfit.problems.specification import reweighted

Score = Callable[[Any, Array], float]
Fold = tuple[Array, Array]


def on_rows(problem: Problem, rows: Array) -> tuple[Problem, float]:
    """The problem on some rows, centred and scaled by them alone, and the factor that carries lam over to it.

    Losses are sums, so the penalty shrinks with the data. Standardized columns absorb the square root of that.
    """
    share = float(problem.loss.weights[rows].sum() / problem.loss.weights.sum())
    if (classes := problem.loss.classes) is not None and len(np.unique(problem.y[rows])) < len(classes):
        raise ValueError("a class is missing from the training rows; use a stratified splitter, or merge rare classes")
    try:
        part = reweighted(problem, rows)
    except ValueError as error:
        raise ValueError(f"the training rows of a fold cannot be fitted alone, since among them {error}") from error
    return (part, np.sqrt(share)) if problem.standardize else (part.replace(ridge=share * problem.ridge), share)


def held_out(problem: Problem, lams: Array, score: Score | None, fold: Fold) -> Array:
    """A row of mean held-out deviances, one for each lam, and then a row of scores if there is a `score`."""
    train, test = fold
    part, ratio = on_rows(problem, train)
    coefs = [(np.asarray(fit.coef), fit.intercept) for fit in part.path(ratio * lams)]
    del part
    xs = np.array([problem.program.variables(coef, np.atleast_1d(intercept)) for coef, intercept in coefs])
    loss, etas = problem.program.objective.loss, problem.program.objective.predictors(xs)
    deviances = np.array([loss.held_out_deviance(eta, train, test) for eta in etas]) / loss.weights[test].sum()
    if score is None:
        return deviances[None]
    test = test[loss.weights[test] > 0]
    if not loss.allows_intercept:
        # No intercept makes up for the solver's centring, and the score must see what `predict` gives.
        centre = problem.program.design.shift + problem.program.design.centre
        etas = etas + np.array([centre @ coef for coef, _ in coefs]).reshape(len(lams), 1, -1)
    means = (loss.mean((eta + loss.offset)[test]) for eta in etas)
    return np.array([deviances, [score(problem.y[test], mean[:, 0] if loss.is_vector else mean) for mean in means]])


def _splits(problem: Problem, cv: Any, groups: Any, rng: Any) -> Iterable[Any]:
    from sklearn import model_selection

    kinds = problem.loss.strata
    y = problem.y if kinds is None else kinds
    if cv is None and groups is not None and len(np.unique(groups)) <= 10:
        return model_selection.LeaveOneGroupOut().split(y, y, groups)
    if cv is None or isinstance(cv, Integral):
        name = "Stratified" * (kinds is not None) + "Group" * (groups is not None) + "KFold"
        count, seed = 5 if cv is None else as_count(cv, "cv", 2), int(np.random.default_rng(rng).integers(2**31))
        return getattr(model_selection, name)(count, shuffle=True, random_state=seed).split(y, y, groups)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(f"cv must be a number of folds, a splitter or a list of (train, test), not {type(cv).__name__}")
    if not hasattr(cv, "split"):
        return cv
    X = problem.X
    if problem.axes.variables is not None and not problem.program.design.is_sparse:
        X = pd.DataFrame(X, problem.axes.rows, problem.axes.variables, copy=False)
    return cv.split(X, y, groups)


def _read_fold(split: Any, count: int) -> Fold:
    try:
        train, test = (np.arange(count)[np.asarray(rows) if len(rows) else []] for rows in split)
    except (IndexError, TypeError, ValueError) as error:
        raise ValueError(f"each fold of cv must be a pair (train, test) of row positions or masks: {error}") from None
    if not len(train):
        raise ValueError("a fold of cv has no training rows")
    if len(both := np.intersect1d(train, test)):
        raise ValueError(f"a fold of cv has row {both[0]} in both its training and its test rows")
    return train, test


def make_folds(problem: Problem, cv: Any, groups: Any, rng: Any) -> list[Fold]:
    """The training and test rows of each fold whose test rows carry weight."""
    if problem.program.is_identity:
        raise ValueError('with X=None a held-out row has no coefficient of its own; use criterion="sure" or "gcv"')
    problem.program.require_rows("cross-validation")
    check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), groups=groups)
    folds = [_read_fold(split, problem.n) for split in _splits(problem, cv, groups, rng)]
    if groups is not None and any(
        np.isin(np.asarray(groups)[test], np.asarray(groups)[train]).any() for train, test in folds
    ):
        raise ValueError("cv puts one group in both the training and the test rows; use a splitter such as GroupKFold")
    if not (folds := [fold for fold in folds if problem.loss.weights[fold[1]].any()]):
        raise ValueError("cv has no fold with test rows that carry weight; an iterator of folds serves only once")
    return folds


def cross_validate(
    problem: Problem, lams: Array, folds: list[Fold], score: Score | None, n_jobs: int | None
) -> tuple[Array, Array]:
    """The mean of `held_out`, weighted by the folds' sizes, and its standard error."""
    job = partial(held_out, problem, lams, score)
    losses = np.array(run_jobs(job, folds, n_jobs, "folds", share_memory=problem.program.design.stored.size > 5e6))
    sizes = [problem.loss.weights[test].sum() for _, test in folds]
    mean = np.average(losses, axis=0, weights=sizes)
    variance = np.average((losses - mean) ** 2, axis=0, weights=sizes)
    return mean, np.sqrt(variance / (len(folds) - 1)) if len(folds) > 1 else np.full(mean.shape, np.nan)
