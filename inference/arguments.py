"""Refuse an argument of the wrong kind, or one that voids the inference."""

from typing import Any, cast

from polarfit.penalties.sets.base import ConvexSet
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        hint = "; pass fit.problem" if isinstance(problem, Fit) else ""
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}{hint}")


def require_fit(fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"fit must be a Fit, from problem.solve(lam), path[i] or tuning.fit, not {type(fit).__name__}")


def require_set(K: Any, name: str = "K") -> None:
    if not isinstance(K, ConvexSet):
        raise TypeError(f"{name} must be a convex set, not {type(K).__name__}")


def require_function(function: Any, name: str, of: str) -> None:
    if not callable(function):
        raise TypeError(f"{name} must be a function of {of}, not {type(function).__name__}")


def require_fixed_model(problem: Any, call: str) -> None:
    """A null distribution holds only for weights and a model that were fixed before y was seen."""
    require_problem(problem)
    if problem.chosen_from_y:
        raise ValueError(
            f"{problem.chosen_from_y}, which voids {call}. Run it on a problem whose K and ridge were fixed "
            "in advance, such as lasso(p), or lasso(p, weights) with weights from other data, or make the choice "
            "inside fission_intervals"
        )


def problem_of(fit: Fit) -> Problem:
    """A fit's problem, which `Fit` itself knows only by its base class."""
    return cast(Problem, fit.problem)
