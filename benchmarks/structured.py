"""Signals, images, matrices, and penalties that only CVXPY can otherwise solve."""

from functools import partial

import cvxpy as cp
import numpy as np
from harness import Excess, Workload, external, in_process
from regression import path_gap, simulate
from scipy import sparse
from sklearn.covariance import graphical_lasso

import polarfit as pf

CLARABEL = (1e-9, 1e-11, 1e-14)


def clarabel(model, tolerance):
    tight = {"tol_gap_abs": tolerance, "tol_gap_rel": tolerance, "tol_feas": tolerance}
    model.solve("CLARABEL", warm_start=False, direct_solve_method="qdldl", **tight)


def fused_signal(rng, lam=None, **_):
    import prox_tv

    y = np.repeat(rng.normal(size=100), 10_000) + rng.normal(size=1_000_000)
    lam = lam or np.abs(np.cumsum(y - y.mean())).max() / 100

    def gap(x):
        dual = np.diff(np.r_[0, np.clip(np.cumsum(x - y)[:-1], -lam, lam), 0]) + y
        return (0.5 * (y - x) @ (y - x) + lam * np.abs(np.diff(x)).sum() - 0.5 * (y - dual) @ (y + dual)) / (
            0.5 * y @ y
        )

    peers = [
        in_process(f"prox_tv, {m}", lambda _, m=m: prox_tv.tv1_1d(y, lam, method=m))
        for m in ("classictautstring", "condat")
    ]
    return Workload(gap, lambda: pf.Problem(None, y, pf.fused_lasso(len(y))).solve(lam).coef, peers)


def _denoising(y, lam, K, penalty):
    def by_hand(tolerance):
        b = cp.Variable(len(y))
        clarabel(cp.Problem(cp.Minimize(0.5 * cp.sum_squares(y - b) + lam * penalty(b))), tolerance)
        return b.value

    def ours():
        return pf.Problem(None, y, K()).solve(lam).coef

    gap = Excess(lambda b: 0.5 * (y - b) @ (y - b) + lam * penalty(cp.Constant(b)).value, ours, 0.5 * y @ y)
    return Workload(gap, ours, [in_process("CVXPY", by_hand, CLARABEL)])


def trend(rng, fraction):
    n = 10_000
    y = np.interp(np.arange(n), np.linspace(0, n, 9), 3 * rng.normal(size=9)) + rng.normal(size=n)
    lam = fraction * pf.Problem(None, y, pf.trend_filter(n, 1)).lambda_max()
    return _denoising(y, lam, lambda: pf.trend_filter(n, 1), lambda b: cp.norm1(cp.diff(b, 2)))


def variation(side, isotropic):
    step = sparse.diags_array([np.r_[-np.ones(side - 1), 0], np.ones(side - 1)], offsets=[0, 1])
    down, across = sparse.kron(step, sparse.eye_array(side), "csr"), sparse.kron(sparse.eye_array(side), step, "csr")
    return lambda b: cp.sum(cp.norm(cp.vstack([down @ b, across @ b]), 2 if isotropic else 1, axis=0))


def image(rng, isotropic, side):
    i, j = np.indices((side, side)) / side
    y = ((i - 0.4) ** 2 + (j - 0.4) ** 2 < 0.06) + 0.5 * ((i > 0.6) & (j > 0.3)) + 0.2 * rng.normal(size=i.shape)
    work = _denoising(y.ravel(), 0.2, lambda: pf.total_variation((side, side), isotropic), variation(side, isotropic))

    def by_prox_tv(method, iterations):
        import prox_tv

        return prox_tv.tv1_2d(y, 0.2, max_iters=iterations, method=method).ravel()

    ladder = [30 * 2**power for power in range(8)]
    others = [in_process(f"prox_tv, {name}", partial(by_prox_tv, name), ladder) for name in ("dr", "kolmogorov")]
    return work._replace(peers=work.peers + others * (not isotropic))


def _cvxpy_path(rng, K, penalty, shape=(200, 1000), **design):
    X, y, _ = simulate(*shape, rng, **design)
    lams = pf.Problem(X, y, K()).grid(20, 0.01)

    def by_hand(tolerance):
        b, lam, found = cp.Variable(shape[1]), cp.Parameter(nonneg=True), []
        model = cp.Problem(cp.Minimize(0.5 * cp.sum_squares(y - X @ b) + lam * penalty(b)))
        for lam.value in lams:
            clarabel(model, tolerance)
            found.append(b.value)
        return np.array(found)

    def objective(coefs):
        return 0.5 * ((y - coefs @ X.T) ** 2).sum(axis=1) + lams * [penalty(cp.Constant(b)).value for b in coefs]

    def ours():
        return pf.Problem(X, y, K()).path(lams).coefs

    gap = path_gap(X, y, lams) if penalty is cp.norm1 else Excess(objective, ours, 0.5 * y @ y)
    return Workload(gap, ours, [in_process("CVXPY", by_hand, CLARABEL)])


def overlapping(rng, **design):
    groups = np.arange(0, 396, 4)[:, None] + np.arange(8)

    def penalty(b):
        return np.sqrt(8) * cp.sum(cp.norm(cp.reshape(b[groups.ravel()], groups.shape, order="C"), axis=1))

    return _cvxpy_path(rng, lambda: pf.group_lasso(groups), penalty, (200, 400), **design)


def grid_regression(rng, **design):
    def penalty(b):
        picture = cp.reshape(b, (20, 20), order="C")
        return cp.norm1(b) + sum(cp.sum(cp.abs(cp.diff(picture, axis=axis))) for axis in (0, 1)) / 4

    return _cvxpy_path(rng, lambda: pf.lasso(400) + pf.total_variation((20, 20)) / 4, penalty, (200, 400), **design)


def isotropic_regression(rng, **design):
    def K():
        return pf.lasso(400) + pf.total_variation((20, 20), isotropic=True) / 4

    total = variation(20, isotropic=True)
    return _cvxpy_path(rng, K, lambda b: cp.norm1(b) + total(b) / 4, (200, 400), **design)


def graphical(rng, **_):
    p, lam = 300, 0.03
    S = np.corrcoef(simulate(500, p, rng)[0].T)
    off = 1 - np.eye(p)

    def gap(T):
        T = (T + T.T) / 2
        W = S + np.clip(np.linalg.inv(T) - S, -lam, lam) * off
        return (np.sum(S * T) + lam * np.abs(off * T).sum() - np.linalg.slogdet(T)[1] - np.linalg.slogdet(W)[1] - p) / p

    peers = [
        in_process(
            "scikit-learn", lambda tol: graphical_lasso(S, lam, tol=tol, enet_tol=tol / 10)[1], (1e-7, 1e-9, 1e-11)
        ),
        external("glasso", "glasso", {"X": S, "y": np.zeros(p), "lams": [lam]}, (p, p), (1e-7, 1e-8, 1e-9, 1e-10)),
    ]
    return Workload(gap, lambda: pf.graphical_lasso(S, lam).precision, peers)


def completion(rng, **_):
    n, seen = 1000, rng.random((1000, 1000)) < 0.1
    Y = np.where(seen, rng.normal(size=(n, 10)) @ rng.normal(size=(10, n)) + rng.normal(size=(n, n)), np.nan)
    lam, y = 30.0, Y[seen]

    def gap(Z):
        residual = np.nan_to_num(Y - Z)
        dual = residual[seen] / max(1, np.linalg.norm(residual, 2) / lam)
        return (0.5 * (residual**2).sum() + lam * np.linalg.norm(Z, "nuc") - dual @ (y - dual / 2)) / (0.5 * y @ y)

    arrays = {"X": Y.T, "y": np.zeros(n), "lams": [lam]}
    peers = [external(f"softImpute, {kind}", kind, arrays, (n, n), (1e-17, 1e-19, 1e-21)) for kind in ("als", "svd")]
    return Workload(gap, lambda: pf.complete_matrix(Y, lam).matrix, peers)


WORKLOADS = {
    "G1": fused_signal,
    "G1-small": lambda rng, **_: fused_signal(rng, 30.0),
    "G2-few": lambda rng, **_: trend(rng, 1e-2),
    "G2-many": lambda rng, **_: trend(rng, 1e-6),
    "H": graphical,
    "I1": lambda rng, **design: _cvxpy_path(rng, lambda: pf.lasso(1000), cp.norm1, **design),
    "I2": lambda rng, **design: _cvxpy_path(
        rng, lambda: pf.lasso(1000) + pf.fused_lasso(1000), lambda b: cp.norm1(b) + cp.tv(b), **design
    ),
    "image": lambda rng, **_: image(rng, False, 256),
    "image-isotropic": lambda rng, **_: image(rng, True, 256),
    "completion": completion,
    "no-prox-grid": grid_regression,
    "no-prox-isotropic": isotropic_regression,
    "no-prox-overlap": overlapping,
}
