"""Choose an engine from the facts of K and the shape of X."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from polarfit.penalties.arrays import Array, as_count
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.restriction import independent_rows
from polarfit.problems.engines.continuation import continue_from
from polarfit.problems.engines.differences import difference_path
from polarfit.problems.engines.finishing import finish, finish_product, solve_conic
from polarfit.problems.engines.first_order import solve_coordinate, solve_proximal
from polarfit.problems.engines.structured import solve_structured
from polarfit.problems.fit import Fit

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem

_OPTIONS = {
    "auto": {"solver"},
    "cvxpy": {"solver"},
    "dual": {"solver"},
    "proximal": {"accelerated", "record", "iterations"},
    "coordinate": {"record", "iterations"},
}


def _check(method: str, options: dict[str, Any]) -> None:
    if method not in _OPTIONS:
        raise ValueError(f"method must be one of {list(_OPTIONS)}, not {method!r}")
    if unknown := options.keys() - _OPTIONS[method]:
        raise TypeError(f"method={method!r} takes the options {sorted(_OPTIONS[method])}, not {sorted(unknown)}")
    as_count(options.get("iterations", 1), "iterations")


def _products(problem: Problem, lams: Array, ridge_ratio: float) -> list[Fit]:
    from polarfit.problems.engines.products import solve_product

    fits = []
    with np.errstate(all="ignore"):
        for batch in solve_product(problem, lams, problem.ridge + ridge_ratio * lams):
            fits += finish_product(
                problem, batch.lams, "active_set", batch.xs, batch.at, batch.independent, ridge_ratio
            )
    return fits


def _as_lasso(problem: Problem, lams: Array) -> list[Fit] | None:
    """The fits, if a change of variables makes this least squares problem a lasso."""
    entries = (problem.n + problem.p * (problem.ridge > 0)) * problem.p
    plain = problem.loss.name == "squared" and problem.loss.is_vector and not problem.is_denoising
    if not plain or not lams.all() or entries > 5e7 or min(problem.n, problem.p) > 2000:
        return None
    form, plan, box = problem.form, problem.prox_plan, problem.form.box
    with np.errstate(all="ignore"):
        if plan is not None and plan.chain is not None:
            from polarfit.problems.engines.intervals import fused_path

            method, points = "runs", list(fused_path(problem, plan, lams))
        elif box and box.bounded and not form.hidden and 100 < problem.p <= 3000 and independent_rows(form.A):
            try:
                method, points = "differences", list(difference_path(problem, box, lams))
            except (ConvergenceError, np.linalg.LinAlgError):
                return None
        else:
            return None
    return [
        finish(problem, lam, method, point, on_face=problem.p > 100 and method == "runs")
        for lam, point in zip(lams.tolist(), points)
    ]


def _solve_one(problem: Problem, lam: float, method: str, previous: Fit | None, options: dict[str, Any]) -> Fit:
    if method in ("cvxpy", "dual"):
        return solve_conic(problem, lam, method, **options)
    if method == "auto" and (fit := solve_structured(problem, lam, previous)):
        return fit
    start = np.zeros(problem.objective.size) if previous is None else previous.x[: problem.objective.size]
    if method == "coordinate":
        return solve_coordinate(problem, lam, start, **options)
    if method == "proximal" or (problem.prox_plan is not None and not problem.prox_plan.by_cuts):
        return solve_proximal(problem, lam, start, **options)
    return continue_from(problem, lam, previous)


def solve_all(problem: Problem, lams: Array, method: str, ridge_ratio: float = 0.0, **options: Any) -> list[Fit]:
    """A fit at each of the decreasing `lams`."""
    _check(method, options)
    method = "cvxpy" if method == "auto" and options else method
    problem = problem.without_level() if ridge_ratio else problem
    if method == "auto" and (ridge_ratio or not problem.is_denoising) and problem.blocks is not None:
        return _products(problem, lams, ridge_ratio)
    if method == "auto" and not ridge_ratio and (transformed := _as_lasso(problem, lams)):
        return transformed
    fits: list[Fit] = []
    for lam in lams.tolist():
        current = problem.with_ridge(problem.ridge + ridge_ratio * lam) if ridge_ratio * lam else problem
        fits.append(_solve_one(current, lam, method, fits[-1] if fits else None, options))
    return fits
