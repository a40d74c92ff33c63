"""Robust and non-smooth losses, constraints and operators, beside their peers, in CPU seconds.

The excess is the worst objective over the certified one along a path, relative to the first objective. A peer's
tolerance is tightened until that is 1e-9, and ReHLine stops at 5,000 passes a fit. polarfit's time includes building
the problem and certifying every fit.
"""

import argparse
import os
import subprocess
import tempfile
import time
import tracemalloc
import warnings
from functools import partial
from pathlib import Path

import cvxpy as cp
import numpy as np
from harness import TARGET
from regression import simulate
from scipy import fft, sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import LinearOperator
from sklearn.linear_model import QuantileRegressor

import polarfit as pf

TAU, COUNT, DEPTH = 0.7, 20, 0.05


def cpu_seconds(function, *arguments):
    """The best of three runs, or one run if it is slow, and the answer."""
    times = []
    while len(times) < 3 and sum(times) < 1:
        start = time.process_time()
        answer = function(*arguments)
        times.append(time.process_time() - start)
    return min(times), answer


def report(name, build, peers, alone, count=COUNT, objective=None, depth=DEPTH):
    """Each peer maps lams and a tolerance to rows of the intercept and the coefficients, or to seconds and those."""
    problem = build()
    top = problem.lambda_max()
    lams = top * np.geomspace(0.99, depth, count) if count > 1 else np.array([0.2 * top])
    problem.solve(lams[0])  # compiles
    seconds, path = cpu_seconds(lambda: build().path(lams))
    print(f"{name}: polarfit {seconds:.3g} s by {sorted({fit.method for fit in path})}", flush=True)

    def excess(rows):
        values = [objective(row[0] + problem.X @ row[1:], row[1:], lam) for row, lam in zip(rows, lams)]
        return np.max(np.abs(values - path.objectives)) / abs(path.objectives[0])

    for peer, (run, tolerances) in {} if alone else peers.items():
        for tolerance in tolerances:
            own, rows = cpu_seconds(run, lams, tolerance)
            own, rows = rows if isinstance(rows, tuple) else (own, rows)
            if (found := excess(rows)) <= TARGET:
                break
        print(f"    {peer}: {own:.3g} s, excess {found:.0e}, ratio {own / seconds:.3g}", flush=True)


def heavy_tailed(n, p, rng):
    X, _, signal = simulate(n, p, rng)
    return X, signal + rng.standard_t(2, n)


def quantile(n, p, rng, alone):
    X, y = heavy_tailed(n, p, rng)

    def by_sklearn(lams, _):
        models = (QuantileRegressor(quantile=TAU, alpha=lam / n).fit(X, y) for lam in lams)
        return [np.r_[model.intercept_, model.coef_] for model in models]

    def by_quantreg(lams, tolerance):
        with tempfile.TemporaryDirectory() as folder:
            for name, array in {"X": X, "y": y, "lams": lams, "tau": TAU, "tolerance": tolerance}.items():
                np.asarray(array, dtype=float).T.tofile(f"{folder}/{name}")
            script = Path(__file__).with_name("quantreg.R")
            subprocess.run([os.environ.get("RSCRIPT", "Rscript"), script, folder], check=True, capture_output=True)
            result = np.fromfile(f"{folder}/result")
        return result[0], result[1:].reshape(len(lams), -1)

    report(
        f"quantile lasso, {n} x {p}",
        lambda: pf.Problem(X, y, pf.lasso(p), pf.quantile(TAU), intercept=True),
        {"scikit-learn": (by_sklearn, [None]), "quantreg": (by_quantreg, [1e-6, 1e-8])},
        alone,
        objective=lambda eta, b, lam: np.maximum(TAU * (y - eta), (TAU - 1) * (y - eta)).sum() + lam * np.abs(b).sum(),
    )


def huber(n, p, rng, alone):
    X, y = heavy_tailed(n, p, rng)

    def by_skglm(lams, tolerance):
        from skglm import GeneralizedLinearEstimator, datafits, penalties, solvers

        solver = solvers.AndersonCD(tol=tolerance, warm_start=True, max_iter=500)
        model, rows = GeneralizedLinearEstimator(datafits.Huber(1.0), penalties.L1(1.0), solver), []
        for lam in lams:
            model.penalty = penalties.L1(lam / n)
            rows.append(np.r_[model.fit(X, y).intercept_, model.coef_])
        return rows

    def objective(eta, b, lam):
        slopes = np.clip(y - eta, -1, 1)
        return slopes @ (y - eta - slopes / 2) + lam * np.abs(b).sum()

    if not alone:
        by_skglm([n], 1e-2)  # compiles
    build = partial(pf.Problem, X, y, pf.lasso(p), pf.huber(1.0), intercept=True)
    report(
        f"Huber lasso, {n} x {p}", build, {"skglm": (by_skglm, 10.0 ** -np.arange(4, 10))}, alone, objective=objective
    )


def square_root(n, p, rng, alone):
    X, y, _ = simulate(n, p, rng)

    def by_skglm(lams, tolerance):
        from skglm.experimental import SqrtLasso

        coefs = SqrtLasso(tol=tolerance, max_iter=500, fit_intercept=False).path(X, y, alphas=np.array(lams))[1]
        return np.pad(coefs, ((0, 0), (1, 0)))

    if not alone:
        by_skglm([np.sqrt(n) / 3], 1e-2)
    report(
        f"square-root lasso, {n} x {p}",
        lambda: pf.Problem(X, y, pf.lasso(p), "square_root"),
        {"skglm": (by_skglm, 10.0 ** -np.arange(3, 10))},
        alone,
        objective=lambda eta, b, lam: np.linalg.norm(y - eta) + lam * np.abs(b).sum(),
        depth=0.25 if p > n else DEPTH,  # below it the fit interpolates, and skglm stops
    )


def hinge(n, p, rng, alone, ridge=0.0):
    X, y, _ = simulate(n, p, rng)
    signs = np.sign(y)

    def by_highs(lams, _):
        margins = sparse.hstack([-signs[:, None] * X, signs[:, None] * X, -sparse.eye_array(n)], format="csc")
        found = (linprog(np.r_[np.full(2 * p, lam), np.ones(n)], margins, -np.ones(n)).x for lam in lams)
        return [np.r_[0, x[:p] - x[p : 2 * p]] for x in found]

    def by_rehline(lams, tolerance):
        from rehline import ReHLine_solver

        rows, warm, by_rows = [], {}, np.ascontiguousarray(X)
        for lam in lams:
            pieces, rho = (-signs[None] / ridge, np.ones((1, n)) / ridge), np.full(p, lam / ridge)
            found = ReHLine_solver(by_rows, *pieces, rho=rho, tol=tolerance, max_iter=5000, verbose=0, **warm)
            warm = {"Lambda": found.Lambda, "mu": found.mu}
            rows.append(np.r_[0, found.beta])
        return rows

    report(
        f"hinge lasso{' with a ridge' * bool(ridge)}, {n} x {p}",
        lambda: pf.Problem(X, signs, pf.lasso(p), "hinge", ridge=ridge),
        {"ReHLine": (by_rehline, [1e-9])} if ridge else {"HiGHS": (by_highs, [None])},
        alone,
        objective=lambda eta, b, lam: np.maximum(1 - signs * eta, 0).sum() + lam * np.abs(b).sum() + ridge / 2 * b @ b,
    )


def squares(eta, y):
    return 0.5 * cp.square(y - eta)


WRITTEN = {
    "gamma": (lambda eta, y: eta + cp.multiply(y, cp.exp(-eta)), None),
    "insensitive": (lambda eta, y: cp.pos(cp.abs(y - eta) - 0.1), None),
    "power": (lambda eta, y: cp.abs(y - eta) ** 1.5, None),
    "budget": (squares, lambda b: [cp.sum(b) == 1, b >= -0.1]),
    "ball": (squares, lambda b: [cp.norm(b) <= 1]),
    "group-budget": (squares, lambda b: [cp.sum(b) == 0, b >= -0.1]),
}


def written(name, n, p, rng, alone):
    """Plain CVXPY, at its default tolerances with Clarabel, and with lam as a Parameter along a path."""
    X, y, _ = simulate(n, p, rng)
    y, (terms, constraints) = np.exp(y / y.std()) if name == "gamma" else y, WRITTEN[name]
    size = 5 if name.startswith("group") else 1

    def penalty(b):
        return cp.norm1(b) if size == 1 else size**0.5 * cp.sum(cp.norm(cp.reshape(b, (-1, size), order="C"), axis=1))

    def by_cvxpy(lams, _):
        b, b0, lam = cp.Variable(p), cp.Variable(), cp.Parameter(nonneg=True) if len(lams) > 1 else lams[0]
        model = cp.Problem(
            cp.Minimize(cp.sum(terms(X @ b + b0, y)) + lam * penalty(b)), constraints(b) if constraints else []
        )
        rows = []
        for value in lams:
            if len(lams) > 1:
                lam.value = value
            model.solve("CLARABEL")
            rows.append(np.r_[b0.value, b.value])
        return rows

    def build():
        K = pf.lasso(p) if size == 1 else pf.group_lasso(np.arange(p) // size)
        loss = "squared" if constraints else pf.custom_loss(terms)
        return pf.Problem(X, y, K, loss, intercept=True, constraints=constraints)

    def objective(eta, b, lam):
        return cp.sum(terms(cp.Constant(eta), y)).value + lam * penalty(cp.Constant(b)).value

    for count, label in [(1, "one fit"), (COUNT, "path")]:
        report(f"{name}, {label}, {n} x {p}", build, {"CVXPY": (by_cvxpy, [None])}, alone, count, objective)


def deconvolution(n, rng, alone):
    """Spikes at one point in 200, under a Gaussian blur of width 3, at a twentieth of lambda_max."""
    gain = fft.rfft(np.roll(np.exp(-0.5 * ((np.arange(n) - n // 2) / 3) ** 2), n // 2)).real

    def blur(b):
        return fft.irfft(gain * fft.rfft(b), n)

    y = blur(rng.normal(size=n) * (rng.random(n) < 0.005)) + 0.02 * rng.normal(size=n)

    def solve():
        problem = pf.Problem(LinearOperator((n, n), blur, blur, dtype=float), y, pf.lasso(n))
        return problem.solve(0.05 * problem.lambda_max())

    seconds, fit = cpu_seconds(solve)
    tracemalloc.start()
    solve()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    print(f"deconvolution, {n} points: {seconds:.3g} s, {peak / n:.0f} bytes a point, {fit.certificate}", flush=True)


SHAPES = {"wide": (200, 1000), "tall": (5000, 50)}
PATHS = {"quantile": quantile, "huber": huber, "square-root": square_root, "hinge": hinge}
PATHS["hinge-ridge"] = partial(hinge, ridge=1.0)
WORKLOADS = {f"{name}-{kind}": partial(run, *shape) for name, run in PATHS.items() for kind, shape in SHAPES.items()}
for kind, shape in {"small": (100, 20), "wide": (150, 300)}.items():
    WORKLOADS |= {f"{name}-{kind}": partial(written, name, *shape) for name in WRITTEN}
WORKLOADS |= {f"deconvolution-{n}": partial(deconvolution, n) for n in (10_000, 100_000)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=", ".join(WORKLOADS))
    parser.add_argument("--alone", action="store_true", help="skip the peers")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for name in options.names or WORKLOADS:
        WORKLOADS[name](np.random.default_rng(0), options.alone)
