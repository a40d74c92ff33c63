"""The lam that the theory recommends: twice the gauge that noise alone is likely to reach."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from polarfit.inference.arguments import require_set
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry.bodies import gaussian_width
from polarfit.inference.geometry.monte_carlo import Effort, chunk_of, draw
from polarfit.inference.selection.maximizer import ProductGeometry, residualized
from polarfit.penalties.arrays import Array, as_fraction, as_scale
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.spectral import SingularValueBall
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.problems.problem import Problem


def noise_problem(X: Any, K: Any, intercept: bool = False) -> Problem:
    require_set(K)
    if X is not None and not np.shape(X):
        raise TypeError(f"X must be a matrix or None, not {type(X).__name__}")
    return Problem(X, np.zeros(K.dim if X is None else np.shape(X)[0]), K, intercept=intercept)


def _reduced(problem: Problem) -> tuple[Array, ConvexSet]:
    """The design with its unpenalized directions projected out, and the set on its columns."""
    X, y = problem.replace(ridge=0).program.least_squares_data("theoretical_lambda", stacked=True)
    if problem.program.form.C.conic or (found := residualized(problem.program.form, X, y)) is None:
        raise ValueError(f"the theory needs a norm or a seminorm, which the penalty of {problem.K!r} is not")
    X, _, geometry = found
    if not isinstance(geometry, ProductGeometry):
        return X, problem.program.penalty
    return X, FromLowered(
        Lowered.combine([Lowered.of(f) for f in problem.program.form.C.factors], side_by_side=True), repr(problem.K)
    )


def _radius(X: Array, K: ConvexSet) -> tuple[float, bool]:
    """The greatest ||X e|| with h(e) <= 1, or an upper bound, and whether it is exact."""
    form, radii, exact = K.normal_form, [0.0], True
    if not form.separable:
        _, values, right = np.linalg.svd(X, full_matrices=False)
        rows = values[values > 1e-12 * values[0], None] * right[values > 1e-12 * values[0]]
        return float(np.linalg.norm(np.maximum(access.gauges(K, rows), access.gauges(K, -rows)))), False
    for factor, columns in form.C.pair(form.A @ X.T):
        if isinstance(factor, Intervals):
            widths = np.minimum(factor.upper, -factor.lower)
            radii.append(np.max(np.linalg.norm(columns, axis=1) / np.where(widths > 0, widths, np.inf)))
        elif isinstance(factor, Balls):
            radii += [
                np.max(np.linalg.norm(columns[at], 2, axis=(1, 2)) / factor.radii[which])
                for which, at in factor.by_size()
            ]
        else:
            # h is at least the largest entry times its extent, and for the nuclear norm at least the l2 norm times it.
            spread = 1 if isinstance(factor, SingularValueBall) else np.sqrt(factor.dim)
            radii, exact = [*radii, np.linalg.norm(columns, 2) * spread / factor.extents[0]], False
    return float(max(radii)), exact


def _noise_gauges(X: Array, K: ConvexSet, count: int, rng: np.random.Generator) -> Array:
    return access.gauges(K, rng.normal(size=(count, len(X))) @ X)


def concentration_terms(problem: Problem, effort: Effort) -> tuple[Estimate, float, bool]:
    """W = E gauge(X'g), the radius R, and whether R is exact."""
    X, K = _reduced(problem)
    identity = X.shape[0] == X.shape[1] and np.array_equal(X, np.eye(len(X)))
    return gaussian_width(
        K.polar() if identity else X @ K.polar(), effort.rng, effort.precision, effort.n_jobs
    ), *_radius(X, K)


def concentration_lam(width: Estimate, radius: float, sigma: float, delta: float) -> Estimate:
    value = 2 * sigma * (width.value + radius * np.sqrt(2 * np.log(1 / delta)))
    return Estimate(float(value), 2 * sigma * width.stderr, width.draws)


def theoretical_lambda(
    X: Any,
    K: ConvexSet | float | None = None,
    sigma: float | None = None,
    delta: float = 0.05,
    intercept: bool = False,
    method: str = "concentration",
    rng: Any = None,
    precision: float = 0.005,
    n_jobs: int | None = None,
) -> Estimate:
    """A lam that is at least 2 gauge(X' noise) with probability 1 - delta, for a norm or seminorm. It needs no y.

    Call it as `theoretical_lambda(problem, sigma)`, which follows the problem's intercept, standardization and
    sample weights, or as `theoretical_lambda(X, K, sigma)`.

    "concentration" gives 2 sigma (W + R sqrt(2 log(1 / delta))), with W the Gaussian width of X @ K.polar() and R
    its radius or a bound on it. "quantile" simulates the gauge itself, and gives a smaller lam.

    >>> import polarfit as pf
    >>> round(theoretical_lambda(None, pf.lasso(100), sigma=1).value, 5)
    10.38941
    """
    if not isinstance(X, Problem):
        problem = noise_problem(X, K, intercept)
    elif intercept or isinstance(K, ConvexSet) or (K is not None and sigma is not None):
        raise TypeError("a Problem has its own K and intercept; call theoretical_lambda(problem, sigma, delta=...)")
    else:
        problem, sigma = X, sigma if K is None else K
    if sigma is None:
        raise TypeError("theoretical_lambda needs sigma, the standard deviation of the noise")
    phrase, effort = source(sigma), Effort(precision, rng, n_jobs)
    sigma, delta = as_scale(sigma, "sigma", positive=True), as_fraction(delta, "delta")
    if method == "concentration":
        found = concentration_lam(*concentration_terms(problem, effort)[:2], sigma, delta)
        return replace(found, value=chosen(found.value, phrase))
    if method != "quantile":
        raise ValueError(f'method must be "concentration" or "quantile", not {method!r}')
    if delta < 1e-4:
        raise ValueError('the quantile cannot be simulated for a delta below 1e-4; use method="concentration"')
    X, K = _reduced(problem)
    count = int(100 / min(delta, 1 - delta))
    gauges = 2 * sigma * draw(partial(_noise_gauges, X, K), count, effort, chunk_of(max(X.shape)))
    wobble = 2 * np.sqrt(delta * (1 - delta) / len(gauges))
    low, value, high = np.quantile(gauges, 1 - delta + wobble * np.array([-1, 0, 1]))
    return Estimate(chosen(float(value), phrase), float(high - low) / 4, len(gauges))
