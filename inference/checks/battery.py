"""A seeded battery of problems, chosen to expose the usual faults of solvers."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.sets.base import ConvexSet
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import refit
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.problem import Problem

Penalty = Callable[[int], ConvexSet]


class Case(NamedTuple):
    name: str
    X: Array
    y: Array
    exact: Fit


def build_problem(
    X: Array, y: Array, penalty: Penalty, loss: str | Loss, intercept: bool, constraints: Any = None
) -> Problem:
    if not callable(penalty):
        raise TypeError("penalty must be a function from the number of columns to a set, such as pf.lasso")
    return Problem(X, y, penalty(X.shape[1]), loss, intercept, constraints=constraints)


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
    name: str, X: Array, penalty: Penalty, loss: Loss, intercept: bool, rng: np.random.Generator
) -> Case | None:
    """Choose b and a subgradient u at it, and then bend X so that X'r = lam * u."""
    K, n = penalty(X.shape[1]), len(X)
    if K.dim != X.shape[1] or not (loss.is_vector and loss.is_smooth):
        return None
    point = rng.normal(size=K.dim)
    point *= 3 / gauge if 0 < (gauge := K.gauge(point)) < np.inf else 3
    u, b = K.project(point), K.prox(point)
    b = b / (2 * (X @ b).std() or 1)
    if loss.is_quadratic:
        r = rng.normal(size=n)
        r, lam = r - intercept * r.mean(), 3 / (largest(u) or 1)
    else:
        # With r tied to X b by the loss, lam must be the one for which the bend leaves X b alone.
        y = loss.simulate(X @ b, rng) if b.any() else None
        if y is None or u @ b <= 0:
            return None
        draft = Problem(X, y, K, loss, intercept)
        r = draft.program.objective.residual(draft.program.variables(b, None))[:, 0]
        if (lam := float(r @ X @ b / (u @ b))) <= 0:
            return None
    X = X + np.outer(r, lam * u - r @ X) / (r @ r)
    y = X @ b + r if loss.is_quadratic else y
    problem = Problem(X, y, K, loss, intercept)
    return Case(name, X, problem.y, refit(problem, lam, problem.program.point_at(problem.program.variables(b, None))))


def _typical_lam(problem: Problem) -> float:
    """The size of the loss's gradient at 0."""
    objective = problem.program.objective
    if problem.loss.is_smooth:
        return largest(objective.gradient(np.zeros(objective.size)))
    return largest(objective.value_unit / objective.units[np.isfinite(objective.units)]) / np.sqrt(problem.n)


def battery(
    penalty: Penalty, loss: str | Loss, intercept: bool, widths: tuple[int, int], rng: Any, constraints: Any = None
) -> list[Case]:
    """The cases, each with its exact fit. One that has no minimizer under this loss is left out."""
    rng, (narrow, wide), cases = np.random.default_rng(rng), widths, []
    loss = as_loss(loss)
    if loss.has_fixed_size:
        raise ValueError(f"the battery has several numbers of rows, and {loss!r} fits only one; use check_kkt")
    for name, X, truth, fractions in _designs(narrow, wide, 1e4 if loss.is_location else 1e2, rng):
        y = loss.simulate(X @ truth, rng)
        if name == "mixed_coefficients" and loss.is_location:
            y = X @ truth + 0.01 * rng.normal(size=len(X))
        with suppress(NoMinimizerError):
            problem = build_problem(
                X, y + 3 if intercept and loss.is_location else y, penalty, loss, intercept, constraints
            )
            top = problem.lambda_max()
            top = top if 0 < top < np.inf else _typical_lam(problem)
            for fraction in fractions:
                with suppress(NoMinimizerError):
                    cases.append(Case(f"{name}_{fraction:g}", X, problem.y, problem.solve(fraction * top)))
    for name, shape in [("planted_tall", (5 * narrow, narrow)), ("planted_wide", (2 * wide // 3, wide))]:
        with suppress(NoMinimizerError):
            if constraints is None and (case := _planted(name, rng.normal(size=shape), penalty, loss, intercept, rng)):
                cases.append(case)
    if not cases:
        raise NoMinimizerError("no case of the battery has a solution under this loss and these constraints")
    return cases
