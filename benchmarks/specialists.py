"""Paths of 30 lams for structured penalties and other losses, beside the package that specializes in each."""

from functools import partial

import numpy as np
from harness import Excess, Workload, external, in_process
from regression import simulate
from scipy import sparse
from scipy.stats import norm

import polarfit as pf

GROUP = 10
DECADES = tuple(10.0**-power for power in range(3, 15))


def _workload(X, y, K, penalty, peers, loss="squared", terms=None):
    """`peers(lams)` lists the peers. `terms(etas)` is the loss at each column of linear predictors."""
    terms = terms or (lambda etas: 0.5 * ((y[:, None] - etas) ** 2).sum(axis=0))
    lams = pf.Problem(X, y, K(), loss).grid(30, 0.03)

    def ours():
        return pf.Problem(X, y, K(), loss).path(lams).coefs

    def objective(coefs):
        return terms(X @ np.transpose(coefs)) + lams * [penalty(b) for b in coefs]

    return Workload(Excess(objective, ours, abs(terms(np.zeros((len(X), 1)))[0])), ours, peers(lams))


def l1(b):
    return np.abs(b).sum()


def slope(rng, shape, **design):
    X, y, _ = simulate(*shape, rng, **design)
    weights = norm.ppf(1 - 0.05 * np.arange(1, shape[1] + 1) / shape[1])

    def by_sortedl1(lams, tolerance):
        from sortedl1 import Slope

        model = Slope(lam=weights, fit_intercept=False, tol=tolerance, centering="none", scaling="none")
        path = model.path(X, y, alphas=lams / len(y), tol_dev_change=0, tol_dev_ratio=1, max_clusters=10 * shape[1])
        return path.coefs[:, 0].T

    def peers(lams):
        return [in_process("sortedl1", partial(by_sortedl1, lams), DECADES)]

    return _workload(X, y, lambda: pf.slope(weights), lambda b: np.sort(np.abs(b))[::-1] @ weights, peers)


def sparse_group(rng, shape, **design):
    X, y, _ = simulate(*shape, rng, group=GROUP, **design)
    p, count = shape[1], shape[1] // GROUP

    def by_skglm(lams, tolerance):
        from skglm.datafits import QuadraticGroup
        from skglm.penalties import WeightedL1GroupL2
        from skglm.solvers import GroupBCD

        layout, b, found = (np.arange(0, p + 1, GROUP, dtype=np.int32), np.arange(p, dtype=np.int32)), np.zeros(p), []
        solver = GroupBCD(max_epochs=10**5, tol=tolerance, ws_strategy="fixpoint")
        for lam in lams:
            penalty = WeightedL1GroupL2(lam / len(y), np.full(count, np.sqrt(GROUP)), np.ones(p), *layout)
            found.append(b := solver.solve(X, y, QuadraticGroup(*layout), penalty, b.copy(), X @ b)[0])
        return found

    def penalty(b):
        return l1(b) + np.sqrt(GROUP) * np.linalg.norm(b.reshape(-1, GROUP), axis=1).sum()

    def peers(lams):
        return [in_process("skglm", partial(by_skglm, lams), DECADES)]

    return _workload(X, y, lambda: pf.sparse_group_lasso(np.arange(p) // GROUP), penalty, peers)


def tree(rng, shape, **design):
    """One binary tree, numbered depth first as SPAMS asks."""
    X, y, _ = simulate(*shape, rng, **design)
    p = shape[1]
    parents, ends = np.full(p, -1), np.full(p, p)
    for node in range(p):
        middle = (node + 2 + ends[node]) // 2
        for child, end in [(node + 1, middle), (middle, ends[node])]:
            if child < end:
                parents[child], ends[child] = node, end

    def by_spams(lams, tolerance):
        import spams

        children = sparse.csc_matrix((np.ones(p - 1, dtype=bool), (np.arange(1, p), parents[1:])), shape=(p, p))
        own = {"own_variables": np.arange(p, dtype=np.int32), "N_own_variables": np.ones(p, dtype=np.int32)}
        nodes, b, found = {"eta_g": np.ones(p), "groups": children, **own}, np.zeros((p, 1), order="F"), []
        options = {"loss": "square", "regul": "tree-l2", "tol": tolerance, "max_it": 10**5, "numThreads": 1, "it0": 10}
        for lam in lams:
            b = spams.fistaTree(np.asfortranarray(y[:, None]), np.asfortranarray(X), b, nodes, lambda1=lam, **options)
            found.append(b[:, 0].copy())
        return found

    def penalty(b):
        return sum(np.linalg.norm(b[node:end]) for node, end in enumerate(ends))

    def peers(lams):
        return [in_process("SPAMS", partial(by_spams, lams), DECADES)]

    return _workload(X, y, lambda: pf.tree_lasso(parents, np.ones(p)), penalty, peers)


def cox(rng, shape, **design):
    X, _, signal = simulate(*shape, rng, **design)
    (n, p), time, died = shape, rng.exponential(np.exp(-signal / signal.std())), rng.random(len(X)) < 0.7
    late_first = np.argsort(-time)

    def terms(etas):
        return (np.logaddexp.accumulate(etas[late_first]) - etas[late_first])[died[late_first]].sum(axis=0)

    def by_sksurv(lams, tolerance):
        from sksurv.linear_model import CoxnetSurvivalAnalysis
        from sksurv.util import Surv

        model = CoxnetSurvivalAnalysis(alphas=lams / n, l1_ratio=1.0, tol=tolerance, max_iter=10**8)
        coefs = model.fit(X, Surv.from_arrays(died, time)).coef_.T
        return coefs[np.minimum(np.arange(len(lams)), len(coefs) - 1)]

    def peers(lams):
        arrays = {"X": X, "y": time, "lams": lams / n, "group": died}
        glmnet = external("glmnet", "cox", arrays, (len(lams), p), DECADES[6:], also_at_defaults=False)
        return [glmnet, in_process("scikit-survival", partial(by_sksurv, lams), DECADES[6:])]

    return _workload(X, np.c_[time, died], lambda: pf.lasso(p), l1, peers, "cox", terms)


def poisson(rng, shape, **design):
    X, _, signal = simulate(*shape, rng, **design)
    (n, p), y = shape, rng.poisson(np.exp(0.7 * signal / signal.std())).astype(float)

    def by_glum(lams, tolerance):
        from glum import GeneralizedLinearRegressor

        options = {"alpha_search": True, "l1_ratio": 1, "fit_intercept": False, "max_iter": 1000}
        model = GeneralizedLinearRegressor(family="poisson", alphas=lams / n, gradient_tol=tolerance, **options)
        return model.fit(X, y).coef_path_

    def peers(lams):
        arrays = {"X": X, "y": y, "lams": lams / n}
        glmnet = external("glmnet", "poisson", arrays, (len(lams), p), DECADES[6:], also_at_defaults=False)
        return [glmnet, in_process("glum", partial(by_glum, lams), DECADES)]

    return _workload(X, y, lambda: pf.lasso(p), l1, peers, "poisson", lambda etas: np.exp(etas).sum(axis=0) - y @ etas)


WORKLOADS = {
    make.__name__.replace("_", "-") + suffix: partial(make, shape=shape)
    for suffix, shape in [("", (200, 1500)), ("-large", (630, 4750))]
    for make in (slope, sparse_group, tree, cox, poisson)
}
