"""A seeded battery of problems, chosen to expose the usual faults of solvers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
from scipy.special import expit

from polarfit.inference.checks.conditions import solver_variables
from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.sets.base import ConvexSet
from polarfit.problems.engines.finishing import finish
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

Penalty = Callable[[int], ConvexSet]


class Case(NamedTuple):
    name: str
    X: Array
    y: Array
    exact: Fit


def build_problem(X: Array, y: Array, penalty: Penalty, loss: str, intercept: bool) -> Problem:
    if not callable(penalty):
        raise TypeError("penalty must be a function from the number of columns to a set, such as pf.lasso")
    return Problem(X, y, penalty(X.shape[1]), loss, intercept)


def _response(signal: Array, loss: str, rng: np.random.Generator) -> Array:
    n, eta = len(signal), signal / signal.std()
    match loss:
        case "logistic":
            return (rng.random(n) < expit(eta)).astype(float)
        case "poisson":
            return rng.poisson(np.exp(0.5 + 0.5 * (eta - eta.mean()))).astype(float)
        case "multinomial":
            return 3 * np.argsort(np.argsort(eta + 2 * rng.normal(size=n))) // n
        case "cox":
            return np.c_[np.ceil(10 * rng.exponential(np.exp(eta.mean() - eta))), rng.random(n) < 0.8]
    return signal + 0.3 * signal.std() * rng.normal(size=n)


def _designs(
    narrow: int, wide: int, large: float, rng: np.random.Generator
) -> Iterator[tuple[str, Array, Array, list[float]]]:
    """A name, X, the true coefficients, and the values of lam to try, as fractions of lambda_max."""
    n = 8 * narrow

    def normal(rows: int = n, p: int = narrow) -> Array:
        return rng.normal(size=(rows, p))

    def truth(p: int = narrow) -> Array:
        return np.resize([2.0, -1.5, 0, 0, 1, 0, 0, 0], p) * (np.arange(p) < narrow)

    yield "tall", normal(), truth(), [0, 0.001, 0.03, 0.3, 0.9, 0.999, 1, 1.5]
    yield "wide", normal(wide // 3 + 2, wide), truth(wide), [0.02, 0.1, 0.5]
    yield "correlated", normal() + 2 * normal(p=1), truth(), [0, 0.003, 0.03, 0.3]
    yield "negative", normal(), -np.abs(truth()), [0.1, 0.9]
    yield "uncentred", normal() + rng.uniform(1, 4, narrow), truth(), [0.003, 0.1]
    repeated = normal()
    repeated[:, -2:] = repeated[:, :2] * [1, -1]
    yield "duplicate_columns", repeated, truth(), [0.02, 0.3]
    yield "zero_column", normal() * (np.arange(narrow) != 2), truth(), [0.1]
    yield "binary", (normal() > 0.3).astype(float), truth(), [0.01, 0.2]
    scales = rng.permutation(np.geomspace(0.01, 100, narrow))
    yield "mixed_column_scales", normal() * scales, truth() / scales, [1e-4, 0.01]
    yield "large_columns", large * normal(), truth() / large, [0.01, 0.3]
    yield "small_columns", 1e-3 * normal(), 1e3 * truth(), [0.01, 0.3]
    yield "mixed_coefficients", normal(), np.geomspace(100, 0.01, narrow) * (-1) ** np.arange(narrow), [1e-4, 0.003]


def _planted(
    name: str, X: Array, penalty: Penalty, loss: str, intercept: bool, rng: np.random.Generator
) -> Case | None:
    """Choose b and a subgradient u at it, and then bend X so that X'r = lam * u."""
    K, n = penalty(X.shape[1]), len(X)
    if K.dim != X.shape[1] or loss == "multinomial":
        return None
    point = rng.normal(size=K.dim)
    point *= 3 / gauge if 0 < (gauge := K.gauge(point)) < np.inf else 3
    u, b = K.project(point), K.prox(point)
    b = b / (2 * (X @ b).std() or 1)
    if loss == "squared":
        r = rng.normal(size=n)
        r, lam = r - intercept * r.mean(), 3 / (largest(u) or 1)
    else:
        # With r tied to X b by the loss, lam must be the one for which the bend leaves X b alone.
        y = _response(X @ b, loss, rng) if b.any() else None
        if y is None or u @ b <= 0:
            return None
        draft = Problem(X, y, K, loss, intercept)
        r = draft.objective.residual(solver_variables(draft, b, None))[:, 0]
        if (lam := float(r @ X @ b / (u @ b))) <= 0:
            return None
    X = X + np.outer(r, lam * u - r @ X) / (r @ r)
    y = X @ b + r if loss == "squared" else y
    problem = Problem(X, y, K, loss, intercept)
    return Case(
        name, X, problem.y, finish(problem, float(lam), "planted", problem.point_at(solver_variables(problem, b, None)))
    )


def battery(penalty: Penalty, loss: str, intercept: bool, widths: tuple[int, int], rng: Any) -> list[Case]:
    """The cases, each with its exact fit. One that has no minimizer under this loss is left out."""
    rng, (narrow, wide), cases = np.random.default_rng(rng), widths, []
    for name, X, truth, fractions in _designs(narrow, wide, 1e4 if loss == "squared" else 1e2, rng):
        y = _response(X @ truth, loss, rng)
        if name == "mixed_coefficients" and loss == "squared":
            y = X @ truth + 0.01 * rng.normal(size=len(X))
        with suppress(NoMinimizerError):
            problem = build_problem(X, y + 3 if intercept and loss == "squared" else y, penalty, loss, intercept)
            top = problem.lambda_max()
            top = top if 0 < top < np.inf else largest(problem.objective.gradient(np.zeros(problem.objective.size)))
            for fraction in fractions:
                with suppress(NoMinimizerError):
                    cases.append(Case(f"{name}_{fraction:g}", X, problem.y, problem.solve(fraction * top)))
    for name, shape in [("planted_tall", (5 * narrow, narrow)), ("planted_wide", (2 * wide // 3, wide))]:
        with suppress(NoMinimizerError):
            if case := _planted(name, rng.normal(size=shape), penalty, loss, intercept, rng):
                cases.append(case)
    return cases
