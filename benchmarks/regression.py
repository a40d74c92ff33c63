"""Paths for products, and small problems."""

import numpy as np
from harness import Workload, external, in_process
from scipy.special import entr, expit
from sklearn.linear_model import Lasso, lars_path, lasso_path

import polarfit as pf

# A run of a millisecond needs many repeats to show its least time.
SMALL_REPEATS = 300


def simulate(n, p, rng, equicorrelated=False, group=1, order="F"):
    """Standardized AR(1) or equicorrelated columns, 20 nonzero coefficients, and a signal-to-noise ratio of 3."""
    X = rng.normal(size=(p, n))
    if equicorrelated:
        X = np.sqrt(0.2) * X + np.sqrt(0.8) * rng.normal(size=n)
    else:
        for j in range(1, p):
            X[j] = 0.5 * X[j - 1] + np.sqrt(0.75) * X[j]
    X = np.asarray(((X - X.mean(axis=1, keepdims=True)) / X.std(axis=1, keepdims=True)).T, order=order)
    truth = np.zeros((p // group, group))
    truth[rng.choice(len(truth), min(20 // group, p // 2), replace=False)] = 1
    signal = X @ (truth.ravel() * rng.normal(size=p))
    return X, signal + signal.std() / np.sqrt(3) * rng.normal(size=n), signal


def path_gap(X, y, lams, group=1, logistic=False):
    """The duality gap at the rescaled residual."""

    def gap(coefs):
        coefs = np.asarray(coefs)
        eta = X @ coefs.T
        residuals = y[:, None] - (expit(eta) if logistic else eta)
        dual_norms = np.linalg.norm((X.T @ residuals).reshape(-1, group, len(lams)), axis=1).max(axis=0) / np.sqrt(
            group
        )
        penalties = np.sqrt(group) * np.linalg.norm(coefs.reshape(len(lams), -1, group), axis=2).sum(axis=1)
        means = y[:, None] - residuals / np.maximum(dual_norms / lams, 1)
        if logistic:
            gaps = (np.logaddexp(0, eta) - y[:, None] * eta - entr(means) - entr(1 - means)).sum(axis=0)
            return np.max(gaps + lams * penalties) / (len(y) * np.log(2))
        gaps = 0.5 * (residuals**2 + means**2).sum(axis=0) - 0.5 * y @ y
        return np.max(gaps + lams * penalties) / (0.5 * y @ y)

    return gap


def _path(n, p, rng, depth=0.01, group=1, logistic=False, **design):
    X, y, signal = simulate(n, p, rng, group=group, **design)
    y = (rng.random(n) < expit(3 * signal / signal.std())).astype(float) if logistic else y
    loss = "logistic" if logistic else "squared"

    def problem():
        return pf.Problem(X, y, pf.lasso(p) if group == 1 else pf.group_lasso(np.arange(p) // group), loss)

    lams = problem().grid(100, depth)
    arrays, task = {"X": X, "y": y, "lams": lams / n, "group": [group]}, "binomial" if logistic else "gaussian"
    slow = group == 1 and not logistic  # tightened, adelie and glmnet are far behind scikit-learn here

    def by_lars(_):
        alphas, _, coefs = lars_path(X, y, method="lasso", alpha_min=lams[-1] / n, max_iter=100_000)
        above = np.clip(np.searchsorted(-alphas, -lams / n), 1, len(alphas) - 1)
        share = (alphas[above - 1] - lams / n) / (alphas[above - 1] - alphas[above])
        return (coefs[:, above - 1] * (1 - share) + coefs[:, above] * share).T

    def by_descent(tolerance):
        return lasso_path(X, y, alphas=lams / n, tol=tolerance, max_iter=100_000)[1].T

    peers = [in_process("lars_path", by_lars)] * slow + [in_process("lasso_path", by_descent, (1e-9, 1e-10))] * (n > p)
    peers.append(external("adelie", task, arrays, (100, p), () if slow else (1e-19, 1e-20, 1e-21, 1e-22)))
    peers += [external("glmnet", task, arrays, (100, p), (1e-20, 1e-21) * logistic)] * (group == 1)
    return Workload(path_gap(X, y, lams, group, logistic), lambda: problem().path(lams).coefs, peers)


def knots(rng, **design):
    X, y, _ = simulate(500, 2000, rng, **design)

    def ours():
        path = pf.Problem(X, y, pf.lasso(2000)).exact_path()
        return path.knots, path.coefs

    def by_lars(_):
        alphas, _, coefs = lars_path(X, y, method="lasso", max_iter=100_000)
        return 500 * alphas[:-1], coefs.T[:-1]

    return Workload(lambda found: path_gap(X, y, found[0])(found[1]), ours, [in_process("lars_path", by_lars)])


def small_solve(rng, **design):
    X, y, _ = simulate(100, 10, rng, **design)
    lam = 0.1 * np.abs(y @ X).max()
    peer = in_process("Lasso.fit", lambda _: [Lasso(lam / 100, fit_intercept=False).fit(X, y).coef_])
    gap = path_gap(X, y, np.array([lam]))
    return Workload(gap, lambda: [pf.Problem(X, y, pf.lasso(10)).solve(lam).coef], [peer], repeats=SMALL_REPEATS)


def small_test(rng, **design):
    """The answers compared are the knots."""
    X, y, _ = simulate(100, 10, rng, **design)
    first = np.abs(y @ X).max()
    peer = in_process("lars_path", lambda _: 100 * lars_path(X, y, method="lasso")[0])
    return Workload(
        lambda lams: abs(lams[0] / first - 1),
        lambda: pf.covariance_test(pf.Problem(X, y, pf.lasso(10)))["lam"],
        [peer],
        repeats=SMALL_REPEATS,
    )


WORKLOADS = {
    "A": lambda rng, **design: _path(500, 5000, rng, **design),
    "B": lambda rng, **design: _path(5000, 500, rng, depth=0.001, **design),
    "C": lambda rng, **design: _path(500, 5000, rng, equicorrelated=True, **design),
    "D": lambda rng, **design: _path(500, 5000, rng, group=10, **design),
    "E": lambda rng, **design: _path(1000, 5000, rng, logistic=True, **design),
    "F": knots,
    "small-solve": small_solve,
    "small-test": small_test,
}
