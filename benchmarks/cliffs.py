"""Cross the named penalties with the losses and the kinds of X. Each cell is a path's time over the lasso's.

A path has 30 values of lam, down to 0.03 lambda_max. Times are CPU seconds, the better of two runs, with the set and
the problem built anew. A cell that passes the cap prints as "cap", and one that raises prints its error's initials.
"""

import argparse
import math
import signal
import time
import warnings

import numpy as np
from scipy import sparse
from scipy.special import expit, softmax
from scipy.stats import norm

import polarfit as pf

GROUP, WIDTH = 10, 50


def windows(p):
    return [list(range(start, min(start + GROUP, p))) for start in range(0, p - 3, GROUP - 3)]


PENALTIES = {
    "lasso": pf.lasso,
    "group": lambda p: pf.group_lasso(np.arange(p) // GROUP),
    "sparse_group": lambda p: pf.sparse_group_lasso(np.arange(p) // GROUP),
    "nonnegative_group": lambda p: pf.group_lasso(np.arange(p) // GROUP) + pf.nonnegative(p),
    "slope": lambda p: pf.slope(norm.ppf(1 - 0.05 * np.arange(1, p + 1) / p)),
    "tree": lambda p: pf.tree_lasso([-1 if j % GROUP == 0 else j - (j % GROUP + 2) // 2 for j in range(p)]),
    "latent": lambda p: pf.latent_group_lasso(windows(p)),
    "overlapping": lambda p: pf.group_lasso(windows(p)),
    "max_groups": lambda p: pf.product(*[pf.Ball(GROUP, q=1)] * (p // GROUP)),
    "zero_sum": lambda p: pf.lasso(p) + pf.Subspace(np.ones((p, 1))),
    "sparse_fused": lambda p: pf.lasso(p) + pf.fused_lasso(p),
    "sparse_trend": lambda p: pf.lasso(p) + pf.trend_filter(p),
    "sparse_grid": lambda p: pf.lasso(p) + pf.total_variation((p // math.gcd(p, WIDTH), math.gcd(p, WIDTH))),
}


def correlated(rng, n, p):
    X = rng.normal(size=(p, n))
    for j in range(1, p):
        X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    return X.T


# Each gives X, or None, and the options of the problem. The sizes n and p are those of the wide design.
DESIGNS = {
    "wide": lambda rng, n, p: (correlated(rng, n, p), {}),
    "tall": lambda rng, n, p: (correlated(rng, 10 * n, p // 500 * WIDTH), {}),
    "unscaled": lambda rng, n, p: ((correlated(rng, 500, 20) + 2) * np.geomspace(0.1, 150, 20), {}),
    "sparse": lambda rng, n, p: (sparse.random_array((3 * n, 2 * p), density=20 / (3 * n), format="csc", rng=rng), {}),
    "weighted": lambda rng, n, p: (correlated(rng, n, p), {"sample_weight": rng.integers(0, 4, n)}),
    "identity": lambda rng, n, p: (None, {"intercept": False}),
}

RESPONSES = {
    "squared": lambda rng, eta: 2 * eta + rng.normal(size=len(eta)),
    "logistic": lambda rng, eta: rng.random(len(eta)) < expit(2 * eta),
    "poisson": lambda rng, eta: rng.poisson(np.exp(0.7 * np.clip(eta, -4, 4))),
    "cox": lambda rng, eta: np.c_[rng.exponential(np.exp(-eta)), rng.random(len(eta)) < 0.7],
    "multinomial": lambda rng, eta: (
        softmax(np.c_[2 * eta, 0 * eta, -eta], axis=1).cumsum(axis=1) < rng.random((len(eta), 1))
    ).sum(axis=1),
}


def simulate(design, loss, seed, scale):
    """X, y and the options. Three stretches of coefficients are not 0."""
    rng, n, p = np.random.default_rng(seed), round(200 * scale**0.5), round(30 * scale**0.5) * WIDTH
    X, options = DESIGNS[design](rng, n, p)
    truth = np.zeros(p := p if X is None else X.shape[1])
    for start in rng.choice(p - 7, 3, replace=False):
        truth[start : start + 7] = rng.choice([-1, 1]) * rng.uniform(0.5, 1.5, 7)
    eta = truth if X is None else X @ (truth / np.sqrt((X * X).mean(axis=0) - X.mean(axis=0) ** 2))
    return X, RESPONSES[loss](rng, (eta - eta.mean()) / eta.std()), {"loss": loss, "intercept": loss != "cox"} | options


def path(penalty, X, y, options):
    problem = pf.Problem(X, y, PENALTIES[penalty](len(y) if X is None else X.shape[1]), **options)
    return problem.path(problem.grid(30, 0.03))


def stop(*_):
    raise TimeoutError


def seconds(cap, *arguments):
    times = []
    signal.signal(signal.SIGPROF, stop)
    try:
        while len(times) < 2 and sum(times) < cap / 3:
            signal.setitimer(signal.ITIMER_PROF, cap)
            start = time.process_time()
            path(*arguments)
            times.append(time.process_time() - start)
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return min(times)


def cell(cap, unit, *arguments):
    try:
        return f"{seconds(cap, *arguments) / unit:.1f}"
    except TimeoutError:
        return "cap"
    except (ValueError, pf.ConvergenceError) as error:
        return "".join(filter(str.isupper, type(error).__name__))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    for flag, names in [("--penalties", PENALTIES), ("--losses", RESPONSES), ("--designs", DESIGNS)]:
        parser.add_argument(flag, nargs="+", choices=names, default=list(names))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scale", type=float, default=1, help="times the entries of X")
    parser.add_argument("--cap", type=float, default=30, help="CPU seconds for a path")
    given = parser.parse_args()
    warnings.simplefilter("ignore")
    others = [name for name in given.penalties if name != "lasso"]
    print("| X | Loss | lasso |", " | ".join(others), "|")
    for design in given.designs:
        for loss in given.losses:
            data = simulate(design, loss, given.seed, given.scale)
            unit = seconds(np.maximum(given.cap, 60), "lasso", *data)
            print(f"| {design} | {loss} | {unit:.3f} s |", end="", flush=True)
            for name in others:
                print(f" {cell(given.cap, unit, name, *data)} |", end="", flush=True)
            print()
