"""Cross-validation for the graphical lasso and for matrix completion."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.inference.parallel import run_jobs
from polarfit.inference.risk.folds import pooled
from polarfit.inference.risk.splits import Fold, by_id, dealt, is_fold_ids, read_fold
from polarfit.inference.risk.tuned import TUNED, Tuning
from polarfit.penalties.arrays import Array, as_count, as_weights, frozen
from polarfit.penalties.labels import flat_labels, read
from polarfit.penalties.provenance import chosen, plain
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import dense_within_limit
from polarfit.problems.data.tables import column_labels, read_matrix
from polarfit.problems.named.completion import complete_matrix, observed_entries
from polarfit.problems.named.graphical import graphical_lasso

# A default grid has this many values in a decade, and at most this many decades.
_PER_DECADE, _MOST_DECADES = 8, 12
# It ends once a whole decade has gained less than this many standard errors, or the curve is this many above its best.
_FAINT_GAIN, _CLEAR_RISE = 0.05, 5.0


def _folds(count: int, cv: Any, rng: Any, rows: pd.Index | None, what: str) -> list[Fold]:
    if cv is None or isinstance(cv, Integral):
        return dealt(np.random.default_rng(rng).permutation(count), cv, what)
    if is_fold_ids(cv):
        return by_id(cv, count, rows)
    if isinstance(cv, str) or not (hasattr(cv, "split") or isinstance(cv, Iterable)):
        raise TypeError(f"cv must be a number of folds, fold ids, a splitter or a list of (train, test), not {cv!r}")
    folds = [read_fold(split, count) for split in (cv.split(np.empty((count, 0))) if hasattr(cv, "split") else cv)]
    if not (folds := [fold for fold in folds if len(fold[1])]):
        raise ValueError(f"cv holds out none of the {what}")
    return folds


def _search(
    held_out: Callable[[Array, Fold], Array],
    folds: list[Fold],
    lams: Any,
    ends: Callable[[], tuple[float, float]],
    n_jobs: int | None,
) -> tuple[Array, Array, Array]:
    """The lams, the curve and its standard error.

    A default grid starts from the first of `ends`. It may stop once it is below the second, and the curve has turned.
    """
    sizes = [len(test) for _, test in folds]

    def measure(values: Array) -> Array:
        return np.array(run_jobs(partial(held_out, values), folds, n_jobs, "folds"))

    if lams is not None and not isinstance(lams, Integral):
        lams = as_weights(plain(lams), "lams", infinite=False)
        return lams, *pooled(list(measure(lams)), sizes)
    top, low = ends()
    if not 0 < top < np.inf:
        raise ValueError(f"lambda_max is {top:g}, so there is no default grid; pass lams")
    if lams is not None:
        grid = np.geomspace(top, min(low, top) / 100, as_count(lams, "lams"))
        return grid, *pooled(list(measure(grid)), sizes)
    grid, losses = np.zeros(0), np.zeros((len(folds), 0))
    for steps in np.arange(_MOST_DECADES * _PER_DECADE).reshape(-1, _PER_DECADE // 2):
        grid = np.r_[grid, more := top * 0.1 ** (steps / _PER_DECADE)]
        losses = np.hstack([losses, measure(more)])
        curve, stderr = pooled(list(losses), sizes)
        best = int(np.argmin(curve))
        rise, spread = pooled(list(losses[:, -1] - losses[:, best]), sizes)
        earlier = curve[:-_PER_DECADE].min(initial=np.inf)
        faint = earlier - curve[best] <= _FAINT_GAIN * np.nan_to_num(stderr[best])
        if grid[-1] <= low and (faint or rise > _CLEAR_RISE * spread):
            break
    return grid, curve, stderr


def _tuning(found: tuple[Array, ...], fits: Sequence[Any], label: str, sizes: list[int], size_label: str) -> Tuning:
    lams, curve, stderr = map(frozen, found)
    return Tuning("cv", tuple(fits), curve, stderr, chosen(lams, TUNED), label, frozen(np.array(sizes)), size_label)


def _gaussian_deviances(X: pd.DataFrame | Array, options: dict[str, Any], lams: Array, fold: Fold) -> Array:
    """The mean over the test rows of minus twice the log density, less p log(2 pi)."""
    train, test = (X.take(rows, axis=0) for rows in fold)
    centred, found = np.asarray(test) - np.asarray(train).mean(axis=0), []
    for lam in lams:
        try:
            precision = np.asarray(graphical_lasso(train, lam, from_data=True, **options).precision)
        except ValueError as error:
            raise ValueError(f"the training rows of a fold cannot be fitted alone: {error}") from error
        found.append(np.vdot(centred @ precision, centred) / len(centred) - np.linalg.slogdet(precision)[1])
    return np.array(found)


def tune_graphical_lasso(
    X: Any,
    lams: Any = None,
    weights: Any = None,
    K: ConvexSet | None = None,
    cv: Any = None,
    rng: Any = None,
    n_jobs: int | None = None,
) -> Tuning:
    """Choose lam for `graphical_lasso(X, lam, weights, K, from_data=True)` by the held-out Gaussian deviance.

    X has an observation in each row. `lams` and `cv` are as in `tune`. With `weights` or K, `lams` must be given.

    >>> X = np.random.default_rng(0).normal(size=(80, 3)) @ [[1, 1, 0], [0, 1, 0], [0, 0, 1]]
    >>> tune_graphical_lasso(X, rng=0).fit_1se.to_frame()[["first", "second"]].to_numpy()
    array([[0, 1]])
    """
    table, labels = read(X), column_labels(X)
    values = dense_within_limit(read_matrix(table, "X"), "the graphical lasso", "use fewer rows")
    if values.shape[0] == values.shape[1] > 1 and np.allclose(values, values.T, atol=0):
        raise ValueError("X is a symmetric matrix; cross-validation needs the observations, and not their covariance")
    data, options = values if labels is None else pd.DataFrame(values, columns=labels), {"weights": weights, "K": K}

    def ends() -> tuple[float, float]:
        """Where the first edge enters, and a third of where the last variable gets its first."""
        if weights is not None or K is not None:
            raise ValueError("with weights or K there is no default grid; pass lams")
        S = np.atleast_2d(np.abs(np.cov(values, rowvar=False, bias=True)))
        entries = (S - np.diag(S.diagonal())).max(axis=1)
        return entries.max(), entries.min(initial=np.inf, where=entries > 0) / 3

    folds = _folds(len(values), cv, rng, table.rows, "rows")
    found = _search(partial(_gaussian_deviances, data, options), folds, lams, ends, n_jobs)
    fits = [graphical_lasso(data, lam, from_data=True, **options) for lam in found[0]]
    return _tuning(found, fits, "deviance", [int(np.count_nonzero(np.triu(fit.precision, 1))) for fit in fits], "edges")


def _completion_errors(
    shape: tuple[int, int], positions: Array, values: Array, K: ConvexSet | None, lams: Array, fold: Fold
) -> Array:
    train, test = fold
    seen = sparse.coo_array((values[train], np.unravel_index(positions[train], shape)), shape)
    # The loss is a sum, so lam shrinks with the entries.
    estimates = (complete_matrix(seen, lam * len(train) / len(values), K).matrix for lam in lams)
    return np.array([np.mean((matrix.ravel()[positions[test]] - values[test]) ** 2) for matrix in estimates])


def tune_completion(
    Y: Any, lams: Any = None, K: ConvexSet | None = None, cv: Any = None, rng: Any = None, n_jobs: int | None = None
) -> Tuning:
    """Choose lam for `complete_matrix(Y, lam, K)` by the squared error on held-out entries.

    `lams` and `cv` are as in `tune`. Fold ids are for the observed entries, read by rows.

    >>> Y = np.outer([1, 2, 3, 4], [1, 2, 3, 4.0])
    >>> Y[0, 1] = np.nan
    >>> tune_completion(Y, lams=[20, 1], rng=0).lam
    1.0
    """
    table = read(Y)
    shape, positions, values = observed_entries(table.values)
    order = np.argsort(positions)
    positions, values = positions[order], values[order]
    if K is not None and (labels := flat_labels(table)) is not None:
        K = K.with_columns(labels)

    def ends() -> tuple[float, float]:
        """lambda_max, and the median singular value, which is about the level of the noise."""
        filled = np.bincount(positions, values, shape[0] * shape[1]).reshape(shape)
        top = float(np.linalg.norm(filled, 2) if K is None else K.gauge(filled))
        return top, top if K is not None else float(np.median(np.linalg.svd(filled, compute_uv=False))) or top

    folds = _folds(len(values), cv, rng, None, "observed entries")
    found = _search(partial(_completion_errors, shape, positions, values, K), folds, lams, ends, n_jobs)
    fits = [complete_matrix(Y, lam, K) for lam in found[0]]
    return _tuning(found, fits, "squared error", [fit.rank for fit in fits], "rank")
