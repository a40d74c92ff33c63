"""Which rows each fold of a cross-validation holds out."""

from collections.abc import Iterable
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_count
from polarfit.penalties.labels import Labelled, categories, read
from polarfit.problems.data.tables import check_rows
from polarfit.problems.problem import Problem

Fold = tuple[Array, Array]

FOLDS = 5


def is_fold_ids(cv: Any) -> bool:
    """Whether `cv` has a label for each row, and not a pair for each fold."""
    values = read(cv).values
    is_listed = isinstance(values, list | tuple | range | pd.Series | pd.Index | pd.Categorical)
    if not (is_listed or (isinstance(values, np.ndarray) and values.ndim == 1)):
        return False
    return len(values) > 0 and not pd.api.types.is_list_like(next(iter(values)))


def by_id(ids: Any, count: int, rows: pd.Index | None = None) -> list[Fold]:
    """Each distinct id is held out in turn."""
    check_rows(count, X=Labelled(np.empty(count), rows), cv=ids)
    codes = categories(ids, "cv").codes
    if not codes.any():
        raise ValueError("cv gives every row the same fold id, which leaves no training rows")
    return [(np.flatnonzero(codes != code), np.flatnonzero(codes == code)) for code in range(int(codes.max()) + 1)]


def dealt(order: Array, cv: Any, what: str) -> list[Fold]:
    """The items are dealt to the folds in the given order, as cards are."""
    count = min(FOLDS, max(len(order), 2)) if cv is None else as_count(cv, "cv", 2)
    if count > len(order):
        raise ValueError(f"cv asks for {count} folds, but there are only {len(order)} {what}")
    return [(np.sort(np.delete(order, slice(k, None, count))), np.sort(order[k::count])) for k in range(count)]


def check_classes(problem: Problem, train: Array | None = None) -> None:
    """Every class needs a row in the training rows. Without them, it needs one to train on and one to hold out."""
    if (classes := problem.loss.classes) is None:
        return
    labels = problem.y[:, None] == classes
    counts = np.count_nonzero(labels[problem.loss.weights > 0], axis=0)
    lacking = counts < 2 if train is None else ~labels[train][problem.loss.weights[train] > 0].any(axis=0)
    if not lacking.any():
        return
    name, count = classes[lacking].tolist()[0], counts[lacking][0]
    if count == 1:
        others = ', or use pf.tune with criterion="aic"' * problem.loss.is_likelihood
        raise ValueError(
            f"class {name!r} has only one row, so the fold that holds it out cannot learn it. Drop that row, merge "
            f"the class with another, or give cv a list of (train, test) that always trains on it{others}"
        )
    raise ValueError(
        f"class {name!r} is missing from the training rows of a fold, which holds out all its {count} rows; "
        "spread them over several folds, as a stratified splitter does, or merge the class with another"
    )


def _counted(problem: Problem, cv: Any, groups: Any, rng: Any) -> Iterable[Any]:
    from sklearn import model_selection

    check_classes(problem)
    kinds, rng = problem.loss.strata, np.random.default_rng(rng)
    if problem.program.is_identity and groups is None and problem.K.structure is not None:
        return dealt(np.flatnonzero(problem.loss.weights), cv, "points")  # so that no two neighbours leave together
    y = problem.y if kinds is None else kinds
    if cv is None and groups is not None and len(np.unique(groups)) <= 10:
        return model_selection.LeaveOneGroupOut().split(y, y, groups)
    name = "Stratified" * (kinds is not None) + "Group" * (groups is not None) + "KFold"
    count, seed = FOLDS if cv is None else as_count(cv, "cv", 2), int(rng.integers(2**31))
    return getattr(model_selection, name)(count, shuffle=True, random_state=seed).split(y, y, groups)


def _splits(problem: Problem, cv: Any, groups: Any, rng: Any) -> Iterable[Any]:
    if cv is None or isinstance(cv, Integral):
        return _counted(problem, cv, groups, rng)
    if is_fold_ids(cv):
        return by_id(cv, problem.n, problem.axes.rows)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(
            f"cv must be a number of folds, a fold id for each row, a splitter or a list of (train, test), "
            f"not {type(cv).__name__}"
        )
    if not hasattr(cv, "split"):
        return cv
    X = problem.X
    if problem.axes.variables is not None and not problem.program.design.is_sparse:
        X = pd.DataFrame(X, problem.axes.rows, problem.axes.variables, copy=False)
    return cv.split(X, problem.y if problem.loss.strata is None else problem.loss.strata, groups)


def read_fold(split: Any, count: int) -> Fold:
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
    problem.program.require_rows("cross-validation")
    check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), groups=groups)
    folds = [read_fold(split, problem.n) for split in _splits(problem, cv, groups, rng)]
    if groups is not None and any(
        np.isin(np.asarray(groups)[test], np.asarray(groups)[train]).any() for train, test in folds
    ):
        raise ValueError("cv puts one group in both the training and the test rows; use a splitter such as GroupKFold")
    if not (folds := [fold for fold in folds if problem.loss.weights[fold[1]].any()]):
        raise ValueError("cv has no fold with test rows that carry weight; an iterator of folds serves only once")
    for train, _ in folds:
        check_classes(problem, train)
    return folds
