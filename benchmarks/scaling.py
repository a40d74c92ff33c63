"""Time and peak memory of public calls at a small size, a usual size, and ten times that."""

import sys
import tracemalloc
from functools import cache

import cvxpy as cp
import numpy as np
import pandas as pd
from harness import timed
from scipy import sparse

import polarfit as pf

SHAPES = [(50, 20), (500, 400), (2000, 1000)]
LENGTHS, SIDES = [1000, 100_000, 1_000_000], [16, 81, 256]


@cache
def data(size):
    rng = np.random.default_rng(7)
    X = rng.normal(size=SHAPES[size]) + 0.3 * rng.normal(size=(SHAPES[size][0], 1))
    return X, X[:, 4:12].sum(axis=1) + 2 * rng.normal(size=len(X))


def problem(size, penalty=pf.lasso, loss="squared", container=np.asarray):
    X, y = data(size)
    ranks = np.argsort(np.argsort(y))
    response = {
        "logistic": y > 0,
        "poisson": 5 * ranks // len(y),
        "multinomial": 3 * ranks // len(y),
        "cox": np.c_[-y, ranks % 4 > 0],
    }
    return pf.Problem(container(X), response.get(loss, y), penalty(X.shape[1]), loss, intercept=loss != "cox")


def solve(given):
    return given.solve(0.1 * given.lambda_max())


def denoise(K, lam):
    y = np.sin(np.linspace(0, 20, K.dim)) + np.random.default_rng(7).normal(size=K.dim)
    return pf.Problem(None, y, K).solve(lam)


def of_fit(function, build):
    """Time only the function, on a fit that is made once."""
    fits = cache(build)
    return lambda size: function(fits(size))


def kkt(fit):
    return pf.check_kkt(fit.problem, fit.lam, fit.coef)


def groups(p):
    return pf.group_lasso(np.arange(p) // 4)


def low_rank(size):
    rng, side = np.random.default_rng(7), [20, 200, 640][size]
    return np.where(rng.random((side, side)) < 0.3, rng.normal(size=(side, 3)) @ rng.normal(size=(3, side)), np.nan)


PENALTIES = {
    "lasso": pf.lasso,
    "group": groups,
    "sparse group": lambda p: groups(p) + pf.lasso(p),
    "fused": pf.fused_lasso,
    "slope": lambda p: pf.slope(np.linspace(2, 1, p)),
    "nuclear": lambda p: pf.nuclear_norm((p // 10, 10)),
    "trend": pf.trend_filter,
    "latent group": lambda p: pf.latent_group_lasso([range(j, j + 8) for j in range(0, p - 4, 4)]),
    "from_constraints": lambda p: pf.from_constraints(p, lambda u: [cp.sum_largest(cp.square(u), 3) <= 1]),
}
SIGNALS = {
    "fused signal": lambda size: denoise(pf.fused_lasso(LENGTHS[size]), 5),
    "trend signal": lambda size: denoise(pf.trend_filter(LENGTHS[size]), 1e3),
    "cubic trend": lambda size: denoise(pf.trend_filter(LENGTHS[size] // 100 + 90, 3), 1e4),
    "image": lambda size: denoise(pf.total_variation((SIDES[size],) * 2), 0.5),
}
CALLS = {
    **{f"solve, {name}": lambda size, K=K: solve(problem(size, K)) for name, K in PENALTIES.items()},
    **{
        f"path, {loss}": lambda size, loss=loss: problem(size, loss=loss).path(problem(size, loss=loss).grid(30, 0.02))
        for loss in ("squared", "logistic", "poisson", "multinomial", "cox")
    },
    "solve, DataFrame": lambda size: solve(problem(size, container=pd.DataFrame)),
    "solve, sparse": lambda size: solve(problem(size, container=lambda X: sparse.csr_array(X * (X > 1.5)))),
    "PenalizedRegressor": lambda size: pf.PenalizedRegressor(alpha=0.2).fit(*data(size)),
    "PenalizedClassifier": lambda size: pf.PenalizedClassifier(alpha=0.03).fit(data(size)[0], data(size)[1] > 0),
    "exact_path": lambda size: problem(size).exact_path(),
    "solve_bound": lambda size: problem(size).solve_bound(5),
    **{
        f"df, {name}": of_fit(pf.degrees_of_freedom, lambda size, name=name: solve(problem(size, PENALTIES[name])))
        for name in ("group", "fused", "nuclear")
    },
    **{
        f"check_kkt, {name}": of_fit(kkt, lambda size, name=name: solve(problem(size, PENALTIES[name])))
        for name in ("lasso", "group", "fused")
    },
    **SIGNALS,
    **{f"df, {name}": of_fit(pf.degrees_of_freedom, build) for name, build in SIGNALS.items()},
    **{
        f"lambda_max, {name}": of_fit(lambda fit: fit.problem.replace().lambda_max(), build)
        for name, build in SIGNALS.items()
    },
    "check_kkt, fused signal": of_fit(kkt, SIGNALS["fused signal"]),
    "prox, fused signal": of_fit(lambda fit: fit.problem.K.prox(fit.problem.y), SIGNALS["fused signal"]),
    "covariance_test": lambda size: pf.covariance_test(problem(size), steps=20),
    "spacing_test": lambda size: pf.spacing_test(problem(size), 2, steps=20),
    "kac_rice_test": lambda size: pf.kac_rice_test(problem(size, groups), 2),
    "selective_intervals": lambda size: pf.selective_intervals(solve(problem(size)), 2),
    "tune, cv": lambda size: pf.tune(problem(size), rng=0),
    "tune, loo": lambda size: pf.tune(problem(size), "loo", lams=problem(size).grid(30, 0.02)),
    "stability_selection": lambda size: pf.stability_selection(problem(size), subsamples=20, rng=0),
    "multi_split": lambda size: pf.multi_split(problem(size), splits=5, rng=0),
    "theoretical_lambda": lambda size: pf.theoretical_lambda(data(size)[0], groups(SHAPES[size][1]), 1, rng=0),
    "basis_pursuit": lambda size: pf.basis_pursuit(
        data(size)[0][: SHAPES[size][1] // 4], data(size)[1][: SHAPES[size][1] // 4]
    ),
    "dantzig_selector": lambda size: pf.dantzig_selector(
        *(part[: SHAPES[size][1] // 4] for part in data(size)), SHAPES[size][1] / 10
    ),
    "graphical_lasso": lambda size: pf.graphical_lasso(data(size)[0], 0.1, from_data=True),
    "complete_matrix": lambda size: pf.complete_matrix(low_rank(size), 3),
    "hierarchical_lasso": lambda size: pf.hierarchical_lasso(data(1)[0][:, : [5, 15, 47][size]], data(1)[1], 100),
    "sparse_pca": lambda size: pf.sparse_pca(data(size)[0], 3),
}


def measure(call, size):
    """The first run warms caches and gives the memory, which tracing would add to the time."""
    try:
        tracemalloc.start()
        call(size)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        seconds = timed(call, size)[0]
    except (ValueError, pf.ConvergenceError) as error:
        tracemalloc.stop()
        return type(error).__name__
    return f"{seconds:.2g} s, {peak / 1e6:.0f} MB"


if __name__ == "__main__":
    print("| Call | Small | Usual | Ten times |\n| --- | --- | --- | --- |")
    for name in sys.argv[1:] or CALLS:
        print(f"| {name} | {' | '.join(measure(CALLS[name], size) for size in range(3))} |", flush=True)
