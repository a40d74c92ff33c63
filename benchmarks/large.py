"""A cancer-sized multinomial path on SIMULATED spectra, and a sparse lasso with a million columns."""

import os
import tracemalloc

import numpy as np
from harness import Workload, external, in_process, timed
from scipy import sparse
from scipy.signal import lfilter
from scipy.special import entr, logsumexp, softmax

import polarfit as pf


def simulated_spectra(rng, n=8000, p=11_000):
    """Smooth noise around a baseline, a shift for each of 10 patients, and 40 peaks for each of 3 tissues."""
    patient, tissue = np.arange(n) * 10 // n, rng.integers(3, size=n)
    X = lfilter([0.8], [1, -0.6], rng.normal(size=(n, p)), axis=1)
    X += rng.uniform(1, 4, p)
    for who in range(10):
        X[patient == who] += 0.3 * rng.normal(size=p)
    for kind in range(3):
        X[np.ix_(tissue == kind, rng.choice(p, 40, replace=False))] += rng.uniform(0.1, 0.8, 40)
    return X, tissue, patient


def cancer(rng, cross_validated, order):
    X, y, patient = simulated_spectra(rng)
    X, (n, p), truth = np.asarray(X, order=order), X.shape, np.eye(3)[y]
    deviations = X.std(axis=0)

    def problem():
        return pf.Problem(X, y, pf.lasso(p), "multinomial", intercept=True, standardize=True)

    pilot = problem().path(problem().grid(30, 0.02))
    lams = np.geomspace(pilot[0].lam, next(fit.lam for fit in pilot if fit.coef.any(axis=1).sum() >= 100), 50)
    del pilot

    def ours():
        jobs = int(os.environ.get("OMP_NUM_THREADS", 1))
        path = (
            pf.tune(problem(), lams=lams, groups=patient, n_jobs=jobs).path if cross_validated else problem().path(lams)
        )
        return np.concatenate([path.intercepts[:, None], path.coefs], axis=1)

    def gap(answer):
        gaps = []
        for lam, (intercept, coef) in zip(lams[::7] * np.sqrt(n), ((b[0], b[1:]) for b in answer[::7])):
            eta = X @ coef + intercept
            residual = truth - softmax(eta, axis=1)
            shrink = max(1, np.abs((X.T @ (residual - residual.mean(axis=0))).T / deviations).max() / lam)
            primal = logsumexp(eta, axis=1).sum() - np.vdot(truth, eta) + lam * np.abs(coef.T * deviations).sum()
            gaps.append(abs(primal - entr(truth - residual / shrink).sum()))
        return max(gaps) / (n * np.log(3))

    def remark(seconds):
        tracemalloc.start()
        ours()
        peak = 1 + tracemalloc.get_traced_memory()[1] / X.nbytes
        tracemalloc.stop()
        three, one = (timed(lambda r=r: r.T @ X)[0] for r in (truth, truth[:, 0].copy()))
        return f"{seconds / three:.0f} products X'R, {seconds / one:.0f} for one class; peak memory {peak:.2f} times X"

    arrays = {"X": X, "y": y, "lams": lams / np.sqrt(n), "group": patient}
    peer = external("glmnet", "patients" if cross_validated else "multinomial", arrays, (50, p + 1, 3), ())
    return Workload(gap, ours, [peer], remark)


def sparse_path(rng, **_):
    import celer
    import skglm

    n, p = 20_000, 1_000_000
    X = sparse.random_array((n, p), density=2e-4, rng=rng, format="csc", data_sampler=rng.standard_normal)
    X = sparse.csc_matrix((X.data, X.indices.astype(np.int32), X.indptr.astype(np.int32)), shape=X.shape)
    signal = X[:, rng.choice(p, 1000, replace=False)] @ rng.normal(size=1000)
    y = 1 + signal + signal.std() / np.sqrt(3) * rng.normal(size=n)
    lams = pf.Problem(X, y, pf.lasso(p), intercept=True).grid(30, 0.05)

    def gap(coefs):
        centred, gaps = y - y.mean(), []
        for lam, coef in zip(lams, coefs):
            residual = y - X @ coef
            residual -= residual.mean()
            dual = residual / max(1, np.abs(residual @ X).max() / lam)
            gaps.append(0.5 * residual @ residual + lam * np.abs(coef).sum() - dual @ (centred - dual / 2))
        return max(gaps) / (0.5 * centred @ centred)

    def warm_started(library):
        def run(tolerance):
            model = library.Lasso(tol=tolerance, warm_start=True, max_iter=1000)
            return [model.set_params(alpha=lam / n).fit(X, y).coef_.copy() for lam in lams]

        return run

    peers = [
        in_process("celer", warm_started(celer), (1e-10, 1e-11)),
        in_process("skglm", warm_started(skglm), (1e-11, 1e-12, 1e-13)),
    ]
    return Workload(gap, lambda: [fit.coef for fit in pf.Problem(X, y, pf.lasso(p), intercept=True).path(lams)], peers)


WORKLOADS = {
    "cancer-path": lambda rng, order: cancer(rng, False, order),
    "cancer": lambda rng, order: cancer(rng, True, order),
    "sparse": sparse_path,
}
