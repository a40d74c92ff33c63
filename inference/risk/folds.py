"""Cross-validation of a path."""

from collections.abc import Callable
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np

from polarfit.inference.checks.conditions import solver_variables
from polarfit.inference.parallel import run_jobs
from polarfit.penalties.arrays import Array
from polarfit.problems.data import check_rows
from polarfit.problems.problem import Problem

Score = Callable[[Any, Array], float]


def on_rows(problem: Problem, rows: Array) -> tuple[Problem, float]:
    """The problem on some rows, centred and scaled by them alone, and the factor that carries lam over to it.

    Losses are sums, so the penalty shrinks with the data. Standardized columns absorb the square root of that.
    """
    share = float(problem.loss.weights[rows].sum() / problem.loss.weights.sum())
    if (classes := problem.loss.classes) is not None and len(np.unique(problem.y[rows])) < len(classes):
        raise ValueError("a class is missing from the training rows; use a stratified splitter, or merge rare classes")
    part = problem.on_rows(rows)
    return (part, np.sqrt(share)) if problem.standardize else (part.with_ridge(share * problem.ridge), share)


def _held_out(problem: Problem, lams: Array, score: Score | None, fold: tuple[Array, Array]) -> Array:
    train, test = fold
    part, ratio = on_rows(problem, train)
    coefs = [(np.asarray(fit.coef), fit.intercept) for fit in part.path(ratio * lams)]
    del part
    xs = np.array([solver_variables(problem, coef, np.atleast_1d(intercept)) for coef, intercept in coefs])
    loss, etas = problem.objective.loss, problem.objective.predictors(xs)
    if score is not None:
        means = (loss.mean(eta + loss.offset)[test] for eta in etas)
        return np.array([score(problem.y[test], mean[:, 0] if loss.is_vector else mean) for mean in means])
    return np.array([loss.held_out_deviance(eta, train, test) for eta in etas]) / loss.weights[test].sum()


def _folds(problem: Problem, cv: Any, groups: Any, rng: Any) -> list[tuple[Array, Array]]:
    from sklearn import model_selection

    check_rows(problem.n, X=problem.index, groups=groups)
    strata = problem.y[:, 1] if problem.loss.name == "cox" else problem.y
    if cv is None and groups is not None and len(np.unique(groups)) <= 10:
        cv = model_selection.LeaveOneGroupOut()
    elif cv is None or isinstance(cv, Integral):
        stratified = problem.loss.classes is not None or problem.loss.name == "cox"
        splitter = getattr(model_selection, "Stratified" * stratified + "Group" * (groups is not None) + "KFold")
        cv = splitter(cv or 5, shuffle=True, random_state=int(np.random.default_rng(rng).integers(2**31)))
    rows = np.arange(problem.n)
    folds = [
        (rows[train], rows[test]) for train, test in model_selection.check_cv(cv).split(rows[:, None], strata, groups)
    ]
    if groups is not None and any(
        np.isin(np.asarray(groups)[test], np.asarray(groups)[train]).any() for train, test in folds
    ):
        raise ValueError("cv puts one group in both the training and the test rows; use a splitter such as GroupKFold")
    return [fold for fold in folds if problem.loss.weights[fold[1]].any()]


def cross_validate(
    problem: Problem, lams: Array, cv: Any, groups: Any, score: Score | None, rng: Any, n_jobs: int | None
) -> tuple[Array, Array]:
    """The mean held-out loss at each lam, weighted by the folds' sizes, and its standard error."""
    if problem.is_identity:
        raise ValueError('with X=None a held-out row has no coefficient of its own; use criterion="sure" or "gcv"')
    problem.require_rows("cross-validation")
    folds = _folds(problem, cv, groups, rng)
    losses = np.array(
        run_jobs(
            partial(_held_out, problem, lams, score),
            folds,
            n_jobs,
            "folds",
            share_memory=problem.design.stored.size > 5e6,
        )
    )
    sizes = [problem.loss.weights[test].sum() for _, test in folds]
    mean = np.average(losses, axis=0, weights=sizes)
    variance = np.average((losses - mean) ** 2, axis=0, weights=sizes)
    return mean, np.sqrt(variance / (len(folds) - 1)) if len(folds) > 1 else np.full(len(lams), np.nan)
