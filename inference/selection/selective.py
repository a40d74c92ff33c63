"""Intervals that condition on what the lasso selected (Lee, Sun, Sun and Taylor, 2016)."""

import numpy as np
import pandas as pd
from scipy.optimize import brentq
from scipy.special import expit, logit

from polarfit.inference.arguments import problem_of, require_fit, require_fixed_model
from polarfit.inference.selection.covariance import lasso_data
from polarfit.inference.selection.truncated import tail_log_odds
from polarfit.penalties.arrays import as_fraction, as_scale
from polarfit.problems.data.tables import names
from polarfit.problems.fit import Fit


def mean_at_tail(below: float, above: float, tail: float) -> float:
    """The mean, in standard deviations from the observed value, at which its truncated upper tail is `tail`."""

    def excess(mean: float) -> float:
        return tail_log_odds(-mean, below, above) - logit(tail)

    reach = 1.0 if excess(0.0) < 0 else -1.0
    while excess(reach) * reach < 0:
        if abs(reach := 4 * reach) > 1e100:
            return reach * np.inf
    return float(brentq(excess, 0, reach, xtol=1e-13, rtol=1e-14))


def selective_intervals(fit: Fit, sigma: float, level: float = 0.95, alternative: str = "two-sided") -> pd.DataFrame:
    """Intervals for the least squares coefficients of the selected model, exact given its variables and signs.

    lam must be fixed before seeing y, and sigma known. An interval is very long, and may exclude its estimate,
    when a variable was barely selected. "one-sided" changes only `p_value`, toward the coefficient's sign.

    >>> import polarfit as pf
    >>> selective_intervals(pf.Problem(None, [2.5, 1], pf.lasso(2)).solve(2), sigma=1, level=0.9).round(4)
       variable  estimate   lower   upper  p_value
    0         0       2.5 -3.5787  3.9406   0.5459
    """
    require_fit(fit)
    require_fixed_model(problem_of(fit), "selective_intervals")
    if alternative not in ("two-sided", "one-sided"):
        raise ValueError(f'alternative must be "two-sided" or "one-sided", not {alternative!r}')
    if fit.chosen_from_y:
        raise ValueError(
            f"{fit.chosen_from_y}, which voids the intervals; fix lam in advance, for instance by "
            "theoretical_lambda, or use multi_split"
        )
    problem, sigma, miss = (
        problem_of(fit),
        as_scale(sigma, "sigma", positive=True),
        (1 - as_fraction(level, "level")) / 2,
    )
    X, y, weights = lasso_data(problem, "selective_intervals")
    if problem.ridge:
        raise ValueError("selective_intervals does not cover a ridge; use multi_split")
    coef = fit.solution.x[: problem.p]
    active = np.flatnonzero((coef != 0) | (weights == 0))
    norms = np.maximum(np.linalg.norm(X[:, active], axis=0), 1e-300)
    left, values, right = np.linalg.svd(X[:, active] / norms, full_matrices=False)
    if np.count_nonzero(values > 1e-10) < len(active) or not fit.unique:
        raise ValueError(
            "the lasso's solution is not unique, so the selected model is ambiguous; drop collinear columns"
        )
    inverse = right.T / values / norms[:, None]
    estimates, covariance = inverse @ (y @ left), inverse @ inverse.T
    estimates += problem.program.absolute(np.zeros(problem.p))[active]
    # The selection holds until a penalized coefficient reaches 0.
    signs, rows = np.sign(coef[active]) * (weights[active] * fit.lam > 0), []
    for j, estimate in enumerate(estimates):
        spread = sigma * np.sqrt(covariance[j, j])
        rates = signs * covariance[j] / covariance[j, j] * spread
        below, above = (np.min(np.abs(coef[active][at] / rates[at]), initial=np.inf) for at in (rates > 0, rates < 0))
        odds = tail_log_odds(estimate / spread, below, above)
        toward_sign = expit(odds if coef[active[j]] >= 0 else -odds)
        one_sided = alternative == "one-sided" and signs[j] != 0
        ends = [estimate + spread * mean_at_tail(below, above, tail) for tail in (miss, 1 - miss)]
        rows.append(
            [
                *(np.array([estimate, *ends]) / problem.program.design.scale[active[j]]),
                toward_sign if one_sided else 2 * expit(-abs(odds)),
            ]
        )
    table = pd.DataFrame(np.reshape(rows, (-1, 4)), columns=["estimate", "lower", "upper", "p_value"])
    table.insert(0, "variable", names(problem.axes.variables, active))
    return table
