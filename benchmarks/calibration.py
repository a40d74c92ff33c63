"""Size of every test at the 5% level, and coverage of 90% intervals, with standard errors."""

import argparse

import cvxpy as cp
import numpy as np
import pandas as pd
from joblib import Parallel, delayed

import polarfit as pf

P = 12
SETS = {
    "lasso": pf.lasso(P),
    "group": pf.group_lasso(np.arange(P) // 3),
    "fused": pf.fused_lasso(P),
    "nuclear": pf.nuclear_norm((4, 3)),
    "slope": pf.slope(np.linspace(2, 1, P)),
    "sparse group": pf.sparse_group_lasso(np.arange(P) // 3),
    "k-support": pf.from_constraints(P, lambda u: [cp.sum_largest(cp.square(u), 3) <= 1]),
}
SLOW = ("Kac-Rice, sparse group", "Kac-Rice, k-support", "multi split", "stability selection")


def design(name):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10 if name == "wide" else 60, P))
    if name == "orthogonal":
        return np.linalg.qr(X)[0]
    X += rng.normal(size=(len(X), 1)) * (name == "correlated")
    return X / np.linalg.norm(X, axis=0) * (np.geomspace(0.3, 3, P) if name == "unequal norms" else 1)


def lasso(X, y, **options):
    return pf.Problem(X, y, SETS["lasso"], **options)


def covered(X, noise):
    """Whether the interval of the first selected variable covers its target. NaN if nothing is selected."""
    mean = X[:, :2] @ [2, -1]
    table = pf.selective_intervals(lasso(X, mean + noise).solve(1), 1, level=0.9)
    return (
        np.nan if table.empty else table.lower[0] <= np.linalg.lstsq(X[:, table.variable], mean)[0][0] <= table.upper[0]
    )


def false_selections(X, y):
    return len(pf.stability_selection(lasso(X, y), subsamples=20, rng=0).selected)


METHODS = {
    "covariance": lambda X, y: pf.covariance_test(lasso(X, y), 1, steps=1).p_value[0] < 0.05,
    "covariance, sigma estimated": lambda X, y: (
        pf.covariance_test(lasso(X, y), steps=1).p_value[0] < 0.05 if len(X) > P else np.nan
    ),
    "covariance, ridge 1, standardized": lambda X, y: (
        pf.covariance_test(lasso(X, y, ridge=1, standardize=True), 1, steps=1).p_value[0] < 0.05
    ),
    "spacing, step 1": lambda X, y: pf.spacing_test(lasso(X, y), 1, steps=1).p_value[0] < 0.05,
    "spacing, step 3": lambda X, y: pf.spacing_test(lasso(X, y), 1, steps=3).p_value[2] < 0.05,
    "forward stepwise (invalid)": lambda X, y: pf.forward_stepwise(lasso(X, y), 1, steps=1).invalid_p_value[0] < 0.05,
    **{
        f"Kac-Rice, {name}": lambda X, y, K=K: pf.kac_rice_test(pf.Problem(X, y, K), 1).p_value < 0.05
        for name, K in SETS.items()
    },
    "multi split": lambda X, y: pf.multi_split(lasso(X, y), 1, splits=10, rng=0).p_value.min() < 0.05,
    "stability selection": false_selections,
    "selective interval": covered,
}


def rate(method, design_name, draws):
    X, rng = design(design_name), np.random.default_rng(list(map(ord, method + design_name)))
    outcomes = pd.Series(
        [METHODS[method](X, noise) for noise in rng.normal(size=(draws, len(X)))], dtype=float
    ).dropna()
    return outcomes.mean(), outcomes.sem()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=2000, help="a fifth as many for the slow methods")
    draws, designs = parser.parse_args().draws, ["orthogonal", "correlated", "unequal norms", "wide"]
    print(f"| Method | {' | '.join(designs)} |\n{'| --- ' * 5}|")
    for method in METHODS:
        cells = Parallel(n_jobs=-1)(
            delayed(rate)(method, name, draws // 5 if method in SLOW else draws) for name in designs
        )
        print(
            f"| {method} | {' | '.join('none' if np.isnan(m) else f'{m:.3f} ({s:.3f})' for m, s in cells)} |",
            flush=True,
        )
