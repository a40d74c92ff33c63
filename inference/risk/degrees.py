"""Degrees of freedom, exact and simulated, and Stein's unbiased estimate of risk."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polarfit.inference.arguments import problem_of, require_fit, require_problem
from polarfit.inference.estimate import Estimate
from polarfit.inference.parallel import run_random_jobs
from polarfit.penalties.arrays import Array, as_array, as_count, as_scale
from polarfit.penalties.labels import Labelled, in_order
from polarfit.problems.data.tables import check_rows
from polarfit.problems.divergence import divergence
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import refit
from polarfit.problems.problem import Problem


def require_gaussian(problem: Problem, what: str) -> None:
    if not problem.loss.is_quadratic:
        raise ValueError(f"{what} assumes Gaussian noise, so it needs the squared loss, not {problem.loss.name}")


def observations(problem: Problem) -> int:
    """The number of responses that carry weight."""
    return problem.program.observations * problem.loss.outputs


def residual_sum_of_squares(fit: Fit) -> float:
    objective = fit.problem.program.objective
    return 2 * objective.loss.value(objective.predictor(fit.solution.x))


def degrees_of_freedom(fit: Fit) -> float:
    """The divergence sum_i d fitted_i / d y_i, exact for any K. It counts the intercept.

    For a loss that is not a function of y - eta, it is the divergence of the predictor in minus the offset, so the
    Fisher information stands in for X'X. Under the quantile or hinge loss and a polyhedral K, it is the number of rows
    on the kink of the loss, counting no more than the coefficients can fit independently. At a knot, where the
    divergence does not exist, this is the value on the smaller face: whatever is 0 or tied in the solution is held so.

    >>> import polarfit as pf
    >>> round(degrees_of_freedom(pf.Problem(None, [3, 4, 0], pf.Ball(3)).solve(2)), 12)
    2.2
    """
    require_fit(fit)
    return divergence(fit.solution)


def sure(fit: Fit, sigma: float) -> float:
    """||y - fitted||^2 - n sigma^2 + 2 sigma^2 df, an unbiased estimate of E ||fitted - mean||^2.

    With sample weights w, the noise has variance sigma^2 / w, and the squared norms are weighted.

    >>> import polarfit as pf
    >>> round(sure(pf.Problem(None, [3, 0.5], pf.lasso(2)).solve(1), sigma=1), 12)
    1.25
    """
    require_fit(fit)
    require_gaussian(problem_of(fit), "SURE")
    df, variance = degrees_of_freedom(fit), as_scale(sigma, "sigma") ** 2
    return residual_sum_of_squares(fit) + variance * (2 * df - observations(problem_of(fit)))


def _probe(fit: Fit, step: float, rng: np.random.Generator) -> float:
    probe = rng.choice([-1.0, 1.0], fit.fitted.shape)
    moved = fit.problem.replace(y=fit.problem.y + step * probe)
    return float(np.vdot(probe, refit(moved, fit.lam, fit.solution.point).fitted - fit.fitted)) / step


def randomized_divergence(fit: Fit, draws: int = 50, rng: Any = None, n_jobs: int | None = None) -> Estimate:
    """Estimate the divergence by refitting at y plus tiny random signs. It does not use the face.

    >>> import polarfit as pf
    >>> round(randomized_divergence(pf.Problem(None, [3, 0.5], pf.lasso(2)).solve(1), 5, rng=0).value, 6)
    1.0
    """
    require_fit(fit)
    require_gaussian(problem_of(fit), "the randomized divergence")
    spread = np.sqrt(residual_sum_of_squares(fit) / observations(problem_of(fit)))
    # A free level changes no derivative, and would force a step large enough to leave the face.
    if (program := fit.problem.program).constraints is None:
        y = program.objective.loss.target.reshape(fit.fitted.shape)
        fit = refit(fit.problem.replace(y=y, offset=None, toward=None), fit.lam, fit.solution.point)
    step = max(1e-6 * spread, 1e-9 * float(np.abs(fit.problem.y).max())) or 1e-9
    probes = run_random_jobs(partial(_probe, fit, step), as_count(draws, "draws", 2), rng, n_jobs, "probes")
    return Estimate.from_draws(np.array(probes))


def _covariance(
    problem: Problem, lam: float, mean: Array, centre: Array, sigma: float, rng: np.random.Generator
) -> float:
    root = np.sqrt(problem.loss.w).reshape((-1,) + (1,) * (mean.ndim - 1))
    noise = rng.normal(size=mean.shape)
    y = mean + sigma * np.divide(noise, root, out=np.zeros(mean.shape), where=root > 0)
    return float(np.vdot(root * noise, np.asarray(problem.replace(y=y).solve(lam).fitted) - centre)) / sigma


def simulated_degrees_of_freedom(
    problem: Problem,
    lam: float,
    sigma: float,
    mean: ArrayLike | None = None,
    draws: int = 200,
    rng: Any = None,
    n_jobs: int | None = None,
) -> Estimate:
    """sum_i Cov(y_i, fitted_i) / sigma^2, simulated for y = mean + noise. `mean` defaults to the fit at lam.

    This is the definition of the degrees of freedom. It is the expected value of the divergence.

    >>> import polarfit as pf
    >>> df = simulated_degrees_of_freedom(pf.Problem(None, [9, -9], pf.lasso(2)), 1, 1, draws=30, rng=0)
    >>> abs(df.value - 2) < 3 * df.stderr
    True
    """
    require_problem(problem)
    require_gaussian(problem, "the simulated degrees of freedom")
    check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), mean=mean)
    centre = (
        problem.solve(lam).fitted if mean is None else as_array(in_order(mean, problem.axes.tasks, "mean", 1), "mean")
    )
    if centre.shape != problem.y.shape:
        raise ValueError(f"mean has shape {centre.shape}, but y has shape {problem.y.shape}")
    # Subtracting the noiseless fit changes no covariance, and removes most of the variance.
    centre = np.asarray(centre)
    noiseless = np.asarray(problem.replace(y=centre).solve(lam).fitted)
    job = partial(_covariance, problem, lam, centre, noiseless, as_scale(sigma, "sigma", positive=True))
    return Estimate.from_draws(np.array(run_random_jobs(job, as_count(draws, "draws", 2), rng, n_jobs, "simulations")))
