"""Criteria that charge a fit's deviance for its degrees of freedom."""

import numpy as np

from polarfit.inference.arguments import problem_of
from polarfit.inference.risk.degrees import degrees_of_freedom, observations, require_gaussian
from polarfit.inference.risk.noise import estimate_sigma
from polarfit.penalties.arrays import as_scale
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem


def check_criterion(problem: Problem, criterion: str) -> None:
    loss = problem.loss
    if criterion in ("sure", "cp"):
        require_gaussian(problem, 'SURE, unlike criterion="cv",')
    if criterion == "gcv" and not loss.is_canonical:
        raise ValueError(
            f'"gcv" assumes Gaussian noise, and under the {loss.name} loss one outlier could decide it; use "cv"'
        )
    if criterion in ("aic", "bic") and not loss.is_likelihood:
        raise ValueError(f'"{criterion}" needs a likelihood, and the {loss.name} loss is none; use "cv"')


def noise_variance(problem: Problem, criterion: str, sigma: float | None) -> float:
    if criterion not in ("sure", "cp", "aic", "bic") or not problem.loss.is_quadratic:
        return 1.0
    return (estimate_sigma(problem) if sigma is None else as_scale(sigma, "sigma", positive=True)) ** 2


def charged(fit: Fit, criterion: str, variance: float) -> tuple[float, float]:
    """The value and its standard error, from the spread of the observations' deviances."""
    objective, count = fit.problem.program.objective, observations(problem_of(fit))
    eta = objective.predictor(fit.solution.x)
    with np.errstate(all="ignore"):
        deviances = np.nan_to_num(objective.loss.deviances(eta)[objective.loss.weights > 0], nan=np.inf, posinf=np.inf)
        total, spread = deviances.sum(), deviances.std() * np.sqrt(len(deviances))
    spread = spread if fit.problem.program.summarizes is None else np.nan
    df = degrees_of_freedom(fit)
    match criterion:
        case "sure" | "cp":
            return total + variance * (2 * df - count), spread
        case "aic" | "bic":
            return total / variance + df * (
                2 if criterion == "aic" else np.log(fit.problem.program.observations)
            ), spread / variance
    if df > count - 0.5:
        return np.inf, np.nan
    scale = (1 - df / count) ** -2 / objective.loss.weights.sum()
    return total * scale, spread * scale
