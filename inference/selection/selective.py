"""Intervals and tests that condition on what a fit selected (Lee, Sun, Sun and Taylor, 2016)."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import expit

from polarfit.inference.arguments import problem_of, require_fit, require_fixed_model
from polarfit.inference.parallel import counted
from polarfit.inference.risk.noise import least_squares_noise
from polarfit.inference.selection import likelihood
from polarfit.inference.selection.contrasts import read_contrasts
from polarfit.inference.selection.lasso import lasso_weights
from polarfit.inference.selection.line import Lines
from polarfit.inference.selection.model import Model
from polarfit.inference.selection.table import guarantee_for, interval_table
from polarfit.inference.selection.truncated import Law
from polarfit.inference.selection.unpenalized import Refit, Target
from polarfit.penalties.arrays import Array, as_fraction, as_scale
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

# With fewer residual degrees of freedom, the intervals are too long to be of use.
_LEAST_FREEDOM = 15
# The line is followed until the density has fallen by exp(-_FAR^2 / 2) = 2e-11 from that of the observed value.
_FAR = 7.0
# Nor is it followed past this many standard errors, where a standard error nears the round-off of y.
_FARTHEST = 1e12
# One Newton step will do if it ends within this many standard errors of the maximum likelihood. Past that, its
# intervals cover too seldom, and the maximum takes its place. See docs/inference.md.
_NEAR_MAXIMUM = 0.5
# When the two are this far apart the maximum is biased too, unless there are this many events for each variable.
_FAR_FROM_MAXIMUM, _AMPLE_EVENTS = 1.5, 10


class Noise(NamedTuple):
    """sigma, its degrees of freedom if it was estimated, and the words for what follows from it."""

    sigma: float
    freedom: int
    guarantee: str
    remark: str = ""


def _gaussian_noise(problem: Problem, sigma: float | None) -> Noise:
    if sigma is not None:
        return Noise(as_scale(sigma, "sigma", positive=True), 0, guarantee_for(sigma))
    sigma, freedom = least_squares_noise(problem)
    if freedom < _LEAST_FREEDOM:
        raise ValueError(
            f"sigma cannot be estimated well, since least squares on all columns leaves only {freedom} residual "
            f"degrees of freedom, and {_LEAST_FREEDOM} are needed; pass sigma, for instance from earlier data"
        )
    return Noise(sigma, freedom, "exact", f"; sigma is estimated as {sigma:.4g} on {freedom} degrees of freedom")


def _likelihood_estimate(one_step: Refit) -> tuple[Refit, Noise]:
    """The one-step estimate of Taylor and Tibshirani (2018), or the maximum where shrinkage leaves that far short."""
    problem, fitted = one_step.program, len(one_step.step)
    count, events = fitted - problem.intercept, likelihood.events(problem.loss)
    advice = "raise lam, so that fewer are selected, or use stability_selection"
    if events < likelihood.LEAST_EVENTS * count:
        raise ValueError(
            f"the intervals are asymptotic, and need {likelihood.LEAST_EVENTS} events for each selected variable, but "
            f"there are {events:g} for {count}; {advice}"
        )
    if (best := likelihood.maximized(one_step)) is None:
        raise ValueError(
            "the selected variables separate the responses, so the selected model has no finite estimate; "
            "use stability_selection"
        )
    short = np.abs(best.x - one_step.x - one_step.move(one_step.step))[: problem.p]
    errors = best.errors[: problem.p]
    gap = np.max(short[errors > 0] / errors[errors > 0], initial=0.0)
    if events < _AMPLE_EVENTS * count and gap > _FAR_FROM_MAXIMUM:
        raise ValueError(
            f"the intervals are asymptotic, and with effects this strong need {_AMPLE_EVENTS} events for each selected "
            f"variable, but there are {events:g} for {count}; {advice}"
        )
    refit = best if gap > _NEAR_MAXIMUM else one_step
    dispersion = likelihood.dispersion(best)
    remark = f"; y is overdispersed, so variances are multiplied by {dispersion:.3g}" * (dispersion > 1)
    return refit, Noise(np.sqrt(dispersion), 0, "asymptotic", remark)


def _require_conditionable(fit: Fit, call: str, condition: str) -> None:
    require_fit(fit)
    require_fixed_model(problem := problem_of(fit), call)
    if condition not in ("signs", "model"):
        raise ValueError(f'condition must be "signs" or "model", not {condition!r}')
    if fit.chosen_from_y:
        raise ValueError(
            f"{fit.chosen_from_y}, which voids {call}; fix lam in advance, for instance by theoretical_lambda, or use "
            "fission_intervals or multi_split, which allow tuning"
        )
    problem.program.require_plain(call, allow=("nonsmooth", "constraints", "toward", "ridge_matrix"))
    forms = [problem.program.form, *(term.form for term in problem.program.further)]
    if problem.loss.is_quadratic and any(factor.matrix_side for form in forms for factor in form.C.factors):
        raise ValueError(
            f"{call} conditions on zeros and ties, but a spectral penalty or constraint selects a subspace that turns "
            "with y; use fission_intervals"
        )


class Selection:
    """A fit's model, the estimates in it, and the law of each given that the model was selected."""

    def __init__(self, fit: Fit, sigma: float | None, condition: str, call: str) -> None:
        _require_conditionable(fit, call, condition)
        problem = problem_of(fit)
        if problem.loss.is_quadratic:
            self.noise = _gaussian_noise(problem, sigma)
        else:
            likelihood.require_likelihood(problem, call, sigma)
            if lasso_weights(problem) is None or condition == "model":
                raise ValueError(
                    f'under the {problem.loss.name} loss, {call} covers the lasso with condition="signs" only; '
                    "stability_selection works with any K"
                )
        if not fit.unique:
            raise ValueError("the solution is not unique, so the selected model is ambiguous; drop collinear columns")
        self.model = Model(fit)
        self.refit = Refit(problem.program, self.model.span, fit.solution.x)
        if not problem.loss.is_quadratic:
            self.refit, self.noise = _likelihood_estimate(self.refit)
        self._lines = Lines(self.model, whole=condition == "model")
        event = "the model and its signs were" if condition == "signs" else "the model was"
        self.given = f"given that {event} selected{self.noise.remark}"

    def law(self, direction: Array, rank: int, means: Callable[[Law], list[float]]) -> tuple[Law, list[float]]:
        """The law along a direction, complete wherever it matters to the `means` that follow from it."""
        below, above = self._lines.sides(*self.refit.line(self.noise.sigma * direction))
        found, law = [0.0], None
        while True:
            far = [(mean, np.hypot(mean, _FAR + np.sqrt(rank))) for mean in np.clip(found, -_FARTHEST, _FARTHEST)]
            grown = below.extend(max(reach - mean for mean, reach in far))
            if not (above.extend(max(reach + mean for mean, reach in far)) or grown or law is None):
                return law, found
            law = Law(list(below.stretches), list(above.stretches), self.noise.freedom, rank)
            found = means(law)


def _interval(selection: Selection, target: Target, miss: float) -> tuple[float, float, float]:
    """The two ends, and the log odds of a larger estimate if the target is 0."""
    spread = selection.noise.sigma * target.error

    def means(law: Law) -> list[float]:
        # At a knot, the estimate is at the very end of its range, and says nothing.
        ends = [law.mean_at_tail(tail) for tail in (miss, 1 - miss)] if law.below and law.above else []
        return [-target.estimate / spread, *ends]

    law, (null, *ends) = selection.law(target.direction, 0, means)
    if not ends:
        return -np.inf, np.inf, np.nan
    return target.estimate + spread * ends[0], target.estimate + spread * ends[1], law.log_odds(-null)


def selective_intervals(
    fit: Fit,
    sigma: float | None = None,
    level: float = 0.95,
    alternative: str = "two-sided",
    contrasts: Any = None,
    condition: str = "signs",
) -> pd.DataFrame:
    """Intervals for the unpenalized coefficients of the selected model, which allow for the selection.

    The selected model is the one in which the fit's zeros and ties hold. The intervals are exact for any K under the
    squared loss, and asymptotic for the logistic, Poisson and Cox lasso. lam must be fixed before y is seen. An
    interval is very long, and may exclude its estimate, when the model was barely selected.

    Args:
        sigma: for the squared loss. If omitted, it is estimated from least squares on all columns.
        alternative: "one-sided" changes only `p_value`, toward the sign that a penalized target has in the fit.
        contrasts: by default there is a row for each nonzero coefficient, or for the first of each set of tied ones.
            "jumps" gives b[j] - b[j - 1], and "kinks" the change of slope at j. Or pass a matrix with a row for each
            contrast, or a dict from names to weights. They may depend on the selected model, but not otherwise on y.
            A contrast that the model fixes, such as the jump inside a segment, gets no row.
        condition: "signs" conditions on the model and its signs. "model" conditions on the model alone, which takes
            longer and gives shorter intervals.

    >>> import polarfit as pf
    >>> selective_intervals(pf.Problem(None, [2.5, 1], pf.lasso(2)).solve(2), sigma=1, level=0.9).round(4)
       variable  estimate   lower   upper  p_value
    0         0       2.5 -3.5787  3.9406   0.5459
    Exact: 90% intervals for the coefficients of the least squares fit to the mean of y in the selected
    model, given that the model and its signs were selected.
    """
    if alternative not in ("two-sided", "one-sided"):
        raise ValueError(f'alternative must be "two-sided" or "one-sided", not {alternative!r}')
    level = as_fraction(level, "level")
    selection = Selection(fit, sigma, condition, "selective_intervals")
    if alternative == "one-sided" and condition == "model":
        raise ValueError('a test toward the sign of the fit needs condition="signs", since the sign was chosen from y')
    wanted, rows, values = read_contrasts(contrasts, selection.model), [], []
    signs = selection.model.held_signs(wanted.rows) if alternative == "one-sided" else np.zeros(wanted.rows.shape[0])
    for target in counted(selection.refit.targets(wanted), "intervals"):
        *ends, odds = _interval(selection, target, (1 - level) / 2)
        p_value = expit(signs[target.row] * odds) if signs[target.row] else 2 * expit(-abs(odds))
        rows.append(target.row)
        values.append([target.estimate, *ends, 1.0 if np.isnan(odds) else p_value])
    how = "least squares" if fit.problem.loss.is_quadratic else "maximum likelihood"
    covers = f"of the {how} fit to the mean of y in the selected model, {selection.given}"
    return interval_table(wanted, rows, values, level, selection.noise.guarantee, covers)
