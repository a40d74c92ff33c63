"""Intervals after any rule of selection, by data fission (Leiner, Duan, Wasserman and Ramdas, 2023)."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from polarfit.inference.arguments import require_function, require_problem
from polarfit.inference.parallel import streams
from polarfit.inference.selection.contrasts import read_contrasts
from polarfit.inference.selection.model import Model
from polarfit.inference.selection.table import guarantee_for, interval_table
from polarfit.inference.selection.unpenalized import Refit
from polarfit.penalties.arrays import as_fraction, as_scale
from polarfit.penalties.labels import Labelled
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem
from polarfit.problems.program import Program


def _require_fit_of(noisy: Problem, fit: Any) -> None:
    if not isinstance(fit, Fit):
        raise TypeError(f"select must return a Fit, such as tune(noisy).fit, not {type(fit).__name__}")
    parts = ("y", "weights", "offset")
    if not all(np.array_equal(getattr(fit.problem.loss, part), getattr(noisy.loss, part)) for part in parts):
        raise ValueError(
            "select must fit the problem that it is given, with its y, weights and offset; it may change K, "
            "the columns or the other options with noisy.replace(...)"
        )


def _least_squares(model: Model, problem: Problem) -> Refit:
    """In a model that was chosen under any loss or ridge, for the y of another problem."""
    chosen, span = model.fit.problem.program, model.span
    program = Program(chosen.design, problem.loss, chosen.penalty, chosen.intercept, 0.0, chosen.standardize)
    return Refit(program, span, program.variables(chosen.coefficients(model.fit.solution.x), None))


def fission_intervals(
    problem: Problem,
    sigma: float,
    select: Callable[[Problem], Fit],
    level: float = 0.95,
    rng: Any = None,
    contrasts: Any = None,
    noise: float = 1.0,
) -> pd.DataFrame:
    """Exact intervals for the least squares coefficients of a model that was chosen by any rule.

    With w drawn like the noise in y, the copies y + noise * w and y - w / noise are independent. The model is selected
    on the first and estimated on the second, so tuning and adaptive weights are allowed. The price is a noisier
    selection, and intervals sqrt(1 + 1 / noise^2) times as long as the naive ones.

    Args:
        sigma: the standard deviation of the Gaussian noise in y.
        select: takes the problem with the first copy as its y, and returns a fit of it. It must not see the true y.
        contrasts: as in `selective_intervals`.
        noise: a smaller value selects better, and gives longer intervals.

    >>> import polarfit as pf
    >>> problem = pf.Problem(None, [0, 30, 1], pf.lasso(3))
    >>> table = fission_intervals(problem, 1, lambda noisy: noisy.solve(noisy.lambda_max() / 2), rng=0)
    >>> table.variable.tolist(), (table.upper - table.lower).round(4).tolist()
    ([1], [5.5436])
    """
    require_problem(problem)
    require_function(select, "select", "a Problem, which returns a Fit")
    if not problem.loss.is_quadratic:
        raise ValueError(
            f"fission_intervals assumes Gaussian noise, so it needs the squared loss, not {problem.loss.name}; "
            "multi_split allows tuning under the logistic, Poisson and Cox losses"
        )
    if problem.chosen_from_y:
        raise ValueError(f"{problem.chosen_from_y}, which voids fission_intervals; make that choice inside select")
    if sigma is None:
        raise ValueError("fission_intervals needs sigma; when n is well above p, pass estimate_sigma(problem)")
    problem.program.require_rows("fission_intervals")
    problem.program.require_plain("fission_intervals", allow=("constraints", "toward", "ridge_matrix"))
    guarantee, sigma = guarantee_for(sigma), as_scale(sigma, "sigma", positive=True)
    level, noise = as_fraction(level, "level"), as_scale(noise, "noise", positive=True)
    (stream,) = streams(rng, 1)
    drawn = sigma * np.sqrt(problem.loss.inverse_weights) * stream.normal(size=problem.loss.y.shape)
    drawn = drawn.reshape(problem.y.shape)
    noisy, held_out = (
        problem.replace(y=Labelled(y, problem.axes.rows, problem.axes.tasks))
        for y in (problem.y + noise * drawn, problem.y - drawn / noise)
    )
    _require_fit_of(noisy, fit := select(noisy))
    model = Model(fit)
    wanted, rows, values = read_contrasts(contrasts, model), [], []
    for row, estimate, error, _ in _least_squares(model, held_out).targets(wanted):
        spread = error * sigma * np.hypot(1, 1 / noise)
        reach = -ndtri((1 - level) / 2) * spread
        rows.append(row)
        values.append([estimate, estimate - reach, estimate + reach, 2 * ndtr(-abs(estimate) / spread)])
    covers = "of the least squares fit to the mean of y in the model that was selected on a noisier copy of y"
    return interval_table(wanted, rows, values, level, guarantee, covers)
