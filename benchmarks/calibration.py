"""Size of every test at the 5% level, and coverage and median length of 90% intervals, with standard errors.

python benchmarks/calibration.py [--table tests|selective|curved|likelihood] [--jobs N] [METHOD ...]
"""

import argparse
from functools import partial

import cvxpy as cp
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy import linalg
from scipy.special import expit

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
DESIGNS = ["orthogonal", "correlated", "unequal norms", "wide"]
SLOW = ("Kac-Rice, sparse group", "Kac-Rice, k-support", "multi split", "stability selection")


def design(name, tall=(60, P), wide=(10, P)):
    rng = np.random.default_rng(0)
    X = rng.normal(size=wide if name == "wide" else tall)
    if name == "orthogonal":
        return np.linalg.qr(X)[0]
    X += rng.normal(size=(len(X), 1)) * (name == "correlated")
    return X / np.linalg.norm(X, axis=0) * (np.geomspace(0.3, 3, X.shape[1]) if name == "unequal norms" else 1)


def lasso(X, y, **options):
    return pf.Problem(X, y, SETS["lasso"], **options)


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
}


def seeded(*words):
    return np.random.default_rng(list(map(ord, "".join(words))))


def mean_and_error(outcomes):
    """NaN stands for a draw with nothing to report."""
    outcomes = pd.Series(outcomes, dtype=float).dropna()
    return outcomes.mean(), outcomes.sem()


def rate(method, design_name, draws):
    X, rng = design(design_name), seeded(method, design_name)
    return mean_and_error([METHODS[method](X, noise) for noise in rng.normal(size=(draws, len(X)))])


# After selection. Each method takes X, the mean of y and a generator. It returns the p-value of one selected row,
# picked at random, and for an interval whether it covered and its length. The targets are computed here.
NOTHING = (np.nan,) * 3
JUMPS = np.diff(np.eye(P), axis=0)


def tied_columns(coef, runs):
    """A basis of the selected model: a column for each nonzero magnitude, or each run of equal neighbours."""
    sizes = np.abs(coef).round(9)
    if runs:
        return linalg.null_space(JUMPS[JUMPS @ coef == 0])
    return np.sign(coef)[:, None] * (sizes[:, None] == np.unique(sizes[sizes > 0]))


def judged(table, target):
    return table.p_value[0], table.lower[0] <= target <= table.upper[0], table.upper[0] - table.lower[0]


def selective(K, X, mean, rng, lam=1.0, ridge=0.0, jumps=False, sigma=1, **options):
    fit = pf.Problem(X, mean + rng.normal(size=len(X)), K, ridge=ridge).solve(lam)
    basis, contrasts = tied_columns(fit.coef, jumps), JUMPS if jumps else np.eye(K.dim)
    if not 0 < basis.shape[1] <= len(X) or not (contrasts @ fit.coef).any() or (sigma is None and len(X) < P):
        return NOTHING
    contrast = rng.choice(contrasts[contrasts @ fit.coef != 0])
    table = pf.selective_intervals(fit, sigma, level=0.9, contrasts=contrast, **options)
    return judged(table, contrast @ basis @ np.linalg.lstsq(X @ basis, mean)[0])


def group_test(X, mean, rng, sigma=1):
    table = pd.DataFrame()
    if sigma is not None or len(X) > P:
        table = pf.selective_group_tests(pf.Problem(X, mean + rng.normal(size=len(X)), SETS["group"]).solve(1), sigma)
    return NOTHING if table.empty or not table.df.all() else (rng.choice(table.p_value), np.nan, np.nan)


def fission(X, mean, rng):
    def select(noisy):
        """Weights from a ridge fit, and then cross-validation. It stops short of a saturated model."""
        adaptive = noisy.replace(K=pf.adaptive_lasso(noisy.replace(ridge=1).solve(0).coef))
        return pf.tune(adaptive, lams=adaptive.grid(8, 0.2), cv=3, rng=rng).fit

    table = pf.fission_intervals(lasso(X, mean + rng.normal(size=len(X))), 1, select, level=0.9, rng=rng)
    if table.empty:
        return NOTHING
    row = rng.integers(len(table))
    return judged(table.iloc[[row]].reset_index(), np.linalg.lstsq(X[:, table.variable], mean)[0][row])


SELECTIVE = {
    "lasso": (partial(selective, SETS["lasso"]), 600),
    "lasso, model alone": (partial(selective, SETS["lasso"], condition="model"), 600),
    "lasso, sigma estimated": (partial(selective, SETS["lasso"], sigma=None), 400),
    "elastic net": (partial(selective, SETS["lasso"], ridge=0.5), 600),
    "fused, jumps": (partial(selective, SETS["fused"], jumps=True), 600),
    "fused, jumps, model alone": (partial(selective, SETS["fused"], jumps=True, condition="model"), 400),
    "sparse fused": (partial(selective, SETS["fused"] + SETS["lasso"], lam=0.5), 300),
    "SLOPE": (partial(selective, SETS["slope"], lam=0.8), 300),
    "group": (partial(selective, SETS["group"]), 300),
    "group, model alone": (partial(selective, SETS["group"], condition="model"), 150),
    "sparse group": (partial(selective, SETS["sparse group"], lam=0.5), 300),
    "group test": (group_test, 300),
    "group test, sigma estimated": (partial(group_test, sigma=None), 300),
    "fission, adaptive and tuned": (fission, 300),
}
# An interval can take tens of solves here, so these run on small designs.
SMALL, SMALL_AND_WIDE = (20, 4), (3, 4)
CURVED = {
    "exclusive lasso": (partial(selective, pf.nested(pf.Ball(2), [pf.lasso(2)] * 2)), 130),
    "l1.5 groups": (partial(selective, pf.product(pf.Ball(2, q=3), pf.Ball(2, q=3))), 100),
    "overlapping groups": (partial(selective, pf.group_lasso([[0, 1], [1, 2], [2, 3]], weights=1), lam=0.6), 200),
}


def likelihood_problem(loss, X, eta, rng):
    """About half the rows are events, and a count has a mean of about 1."""
    if loss == "cox":
        times, censored = rng.exponential(np.exp(-eta)), rng.exponential(size=len(X))
        y = np.c_[np.minimum(times, censored), times < censored]
    else:
        y = rng.poisson(np.exp(eta)) if loss == "poisson" else rng.random(len(X)) < expit(eta)
    return pf.Problem(X, y, pf.lasso(X.shape[1]), loss, intercept=loss != "cox")


def best_fit(loss, columns, eta):
    """The maximum likelihood fit to the mean of y, by Newton's method."""
    mean, coef = np.exp if loss == "poisson" else expit, np.linalg.lstsq(columns, eta)[0]
    for _ in range(8):
        fitted = mean(columns @ coef)
        variance = fitted if loss == "poisson" else fitted * (1 - fitted)
        coef += np.linalg.solve(columns.T * variance @ columns, (mean(eta) - fitted) @ columns)
    return coef


def asymptotic(loss, X, eta, rng, ridge=0.0):
    """For the Cox loss, the target is known only where the selected model holds the signals."""
    spread = np.sqrt(len(X) * {"logistic": 0.25, "poisson": 1, "cox": 0.5}[loss])
    fit = (
        likelihood_problem(loss, X, eta, rng).replace(ridge=ridge).solve(spread * (2.2 if X.shape[1] > len(X) else 1.2))
    )
    if not len(active := np.flatnonzero(fit.coef)) or (loss == "cox" and eta.any() and not fit.coef[:2].all()):
        return NOTHING
    try:
        table = pf.selective_intervals(fit, level=0.9, contrasts=np.arange(X.shape[1]) == (j := rng.choice(active)))
    except ValueError:  # too few events for the selected model
        return NOTHING
    if loss == "cox":
        return judged(table, np.linalg.lstsq(X[:, active], eta)[0][active == j][0])
    return judged(table, best_fit(loss, np.c_[X[:, active], np.ones(len(X))], eta)[:-1][active == j][0])


def first_knot(loss, X, eta, rng):
    return pf.covariance_test(likelihood_problem(loss, X, eta, rng), steps=1).p_value[0], np.nan, np.nan


def split(loss, X, eta, rng):
    problem = likelihood_problem(loss, X, eta, rng)
    return pf.multi_split(problem, np.sqrt(len(X)), splits=5, rng=rng).p_value.min(), np.nan, np.nan


LIKELIHOOD = {
    f"{name}, {loss}": (partial(method, loss), draws)
    for name, method, draws in [
        ("interval", asymptotic, 300),
        ("covariance", first_knot, 300),
        ("multi split", split, 150),
    ]
    for loss in ("logistic", "poisson", "cox")
} | {"interval, logistic, ridge": (partial(asymptotic, "logistic", ridge=20.0), 300)}


def after_selection(method, design_name, draws=None):
    """The size with no signal, and the coverage and the median length with two, each with its standard error."""
    (job, usual), rng = (SELECTIVE | CURVED | LIKELIHOOD)[method], seeded(method, design_name)
    X, beta = design(design_name, SMALL, SMALL_AND_WIDE) if method in CURVED else design(design_name), [2, -1]
    if method in LIKELIHOOD:
        X = design(design_name, (300, P), (200, 240))
        X, beta = X * np.sqrt(len(X)), [0.6, -0.4] / np.linalg.norm(X[:, :2], axis=0)
    null = np.array([job(X, np.zeros(len(X)), rng) for _ in range(draws or usual)], dtype=float)
    null = null[~np.isnan(null[:, 0])]
    size = mean_and_error(null[:, 0] < 0.05)
    if np.isnan(null[:, 1]).all():
        return [size]
    _, covered, lengths = np.array([job(X, X[:, :2] @ beta, rng) for _ in range(draws or usual)], dtype=float).T
    low, median, high = np.nanquantile(lengths, 0.5 + np.array([-0.5, 0, 0.5]) / np.sqrt(np.isfinite(covered).sum()))
    return [size, mean_and_error(covered), (median, (high - low) / 2)]


def shown(value, error, digits=3):
    return "none" if np.isnan(value) else f"{value:.{digits}f} ({error:.{digits}f})"


if __name__ == "__main__":
    tables = {"tests": METHODS, "selective": SELECTIVE, "curved": CURVED, "likelihood": LIKELIHOOD}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("methods", nargs="*")
    parser.add_argument("--table", choices=tables, default="tests")
    parser.add_argument("--draws", type=int, help="in place of each method's usual number")
    parser.add_argument("--jobs", type=int, default=-1)
    options = parser.parse_args()
    is_tests, run = options.table == "tests", Parallel(n_jobs=options.jobs)
    header = ["Method", *[""] * (not is_tests), *DESIGNS]
    print(f"| {' | '.join(header)} |\n{'| --- ' * len(header)}|")
    for method in options.methods or tables[options.table]:
        if is_tests:
            cells = run(
                delayed(rate)(method, name, options.draws or (400 if method in SLOW else 2000)) for name in DESIGNS
            )
            print(f"| {method} | {' | '.join(shown(*cell) for cell in cells)} |", flush=True)
            continue
        columns = run(delayed(after_selection)(method, name, options.draws) for name in DESIGNS)
        for at, measure in enumerate(["size", "coverage", "length"][: max(map(len, columns))]):
            cells = [shown(*column[at], 2 if at == 2 else 3) if at < len(column) else "none" for column in columns]
            print(f"| {method * (not at)} | {measure} | {' | '.join(cells)} |", flush=True)
