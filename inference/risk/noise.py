"""Estimates of the noise level."""

import numpy as np
from scipy import linalg

from polarfit.inference.arguments import problem_of
from polarfit.inference.risk.degrees import (
    degrees_of_freedom,
    observations,
    require_gaussian,
    residual_sum_of_squares,
)
from polarfit.penalties.provenance import chosen
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem


def least_squares_noise(problem: Problem) -> tuple[float, int]:
    """sigma from the residual of least squares on all columns, and its degrees of freedom."""
    if problem.program.is_identity:
        raise ValueError(
            "sigma cannot be estimated with X=None, which leaves no residual degrees of freedom; pass sigma"
        )
    plain = problem.replace(ridge=0) if problem.constraints is None else problem.replace(ridge=0, constraints=None)
    X, y = plain.program.least_squares_data("the estimate of sigma", stacked=True)
    X /= np.maximum(np.linalg.norm(X, axis=0), 1e-300)
    coef, _, rank, _ = linalg.lstsq(X, y, cond=1e-11, lapack_driver="gelsy", check_finite=False)
    freedom = observations(problem) - problem.intercept * problem.loss.outputs - int(rank)
    if freedom < 1:
        raise ValueError(
            "sigma cannot be estimated, since least squares leaves no residual degrees of freedom; "
            "pass sigma, for instance from earlier data or from estimate_sigma(fit)"
        )
    rest = float(np.linalg.norm(y - X @ coef))
    if rest <= 1e-13 * np.linalg.norm(y):
        raise ValueError("sigma cannot be estimated, since least squares fits y exactly; pass sigma")
    return rest / np.sqrt(freedom), freedom


def estimate_sigma(source: Problem | Fit) -> float:
    """The standard deviation of the noise, as sqrt(RSS / (n - df)).

    Given a Problem, RSS and df are those of least squares on all columns. Given a Fit they are its own,
    which also serves when p >= n. That estimate is biased, so take the fit from `tune`.

    >>> import polarfit as pf
    >>> round(estimate_sigma(pf.Problem([[1], [1], [1]], [1, 2, 3], pf.lasso(1))), 12)
    1.0
    """
    if isinstance(source, Problem):
        return float(least_squares_noise(source)[0])
    if not isinstance(source, Fit):
        raise TypeError(f"source must be a Problem or a Fit, not {type(source).__name__}")
    freedom = observations(problem_of(source)) - degrees_of_freedom(source)
    require_gaussian(problem_of(source), "the estimate of sigma")
    if freedom < 1:
        raise ValueError("the fit leaves no residual degrees of freedom to estimate sigma; use a larger lam")
    # Unlike the residual of least squares, this one depends on X'y, and so would a lam that is set from it.
    return chosen(float(np.sqrt(residual_sum_of_squares(source) / freedom)), "estimate_sigma(fit) took sigma from y")
