"""Time all the selective intervals of one fit, in CPU seconds on one thread. All data are simulated.

python benchmarks/intervals.py [NAME ...]
"""

import argparse
import time

import cvxpy as cp
import numpy as np
from threadpoolctl import threadpool_limits

import polarfit as pf

N, P = 200, 1000
CHAINED = [range(start, min(start + 5, P)) for start in range(0, P, 4)]


def regression(K, selected=20, ridge=0.0, run=1):
    """Ten true signals of `run` equal coefficients, at the first lam of a grid that selects enough variables."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P)) / np.sqrt(N)
    y = X[:, : 10 * run] @ np.repeat(np.linspace(6, 4, 10) * (-1) ** np.arange(10), run) + rng.normal(size=N)
    problem = pf.Problem(X, y, K, ridge=ridge)
    fits = (problem.solve(float(lam)) for lam in problem.grid(60, 0.1))
    return next(fit for fit in fits if len(np.unique(np.abs(fit.coef))) > selected), None


def signal(K, lam, contrasts):
    """10,000 points, with a jump or a change of slope every 500."""
    rng = np.random.default_rng(0)
    steps = np.repeat(rng.normal(size=20), 500)
    mean = 2 * steps if contrasts == "jumps" else np.cumsum(steps) / 100
    return pf.Problem(None, mean + rng.normal(size=10_000), K).solve(lam), contrasts


WORKLOADS = {
    "lasso": lambda: regression(pf.lasso(P)),
    "elastic net": lambda: regression(pf.lasso(P), ridge=0.5),
    "slope": lambda: regression(pf.slope(np.linspace(2, 1, P))),
    "sparse fusion": lambda: regression(pf.lasso(P) + pf.fused_lasso(P), run=3),
    "sparse fusion, ridge": lambda: regression(pf.lasso(P) + pf.fused_lasso(P), ridge=0.5, run=3),
    "weighted fusion, ridge": lambda: regression(
        pf.lasso(P, np.linspace(1, 2, P)) + pf.fused_lasso(P), ridge=0.5, run=3
    ),
    "written": lambda: regression(pf.from_support(P, lambda b: cp.norm1(b) + cp.sum_largest(cp.abs(b), 5))),
    "groups": lambda: regression(pf.group_lasso(np.arange(P) // 4), selected=20, run=2),
    "20 groups": lambda: regression(pf.group_lasso(np.arange(P) // 5), selected=100, run=5),
    "sparse groups": lambda: regression(pf.sparse_group_lasso(np.arange(P) // 4), run=2),
    "overlapping groups": lambda: regression(pf.group_lasso(CHAINED), run=2),
    "latent groups": lambda: regression(pf.latent_group_lasso(CHAINED), run=2),
    "change points": lambda: signal(pf.fused_lasso(10_000), 40, "jumps"),
    "many change points": lambda: signal(pf.fused_lasso(10_000), 2, "jumps"),
    "trend": lambda: signal(pf.trend_filter(10_000), 2000, "kinks"),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--condition", choices=["signs", "model"], default="signs")
    options = parser.parse_args()
    with threadpool_limits(1):
        for name in options.names or WORKLOADS:
            fit, contrasts = WORKLOADS[name]()
            start = time.process_time()
            table = pf.selective_intervals(fit, 1, contrasts=contrasts, condition=options.condition)
            print(f"{name}: {len(table)} intervals in {time.process_time() - start:.2g} s", flush=True)
