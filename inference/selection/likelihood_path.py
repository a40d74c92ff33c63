"""The knots of a logistic, Poisson or Cox lasso path, and the covariance that each entering variable adds."""

from collections.abc import Iterator

import numpy as np

from polarfit.inference.arguments import problem_of
from polarfit.inference.selection import likelihood
from polarfit.inference.selection.lasso import require_lasso
from polarfit.inference.selection.unpenalized import Refit
from polarfit.penalties.arrays import Array
from polarfit.penalties.named.coordinates import lasso
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

# A knot is bracketed this closely, relative to its size, and then placed inside the bracket by Newton's method.
_RESOLUTION = 1e-6
# The path ends at this share of lambda_max, and one step lowers lam by at most this factor.
_END, _LONGEST_STEP = 1e-7, 30.0


def _signs(fit: Fit, weights: Array) -> Array:
    return np.sign(fit.solution.x[: len(weights)]) * (weights > 0)


def _in_use(fit: Fit, weights: Array) -> Refit:
    active = np.flatnonzero((_signs(fit, weights) != 0) | (weights == 0))
    return Refit.on_columns(fit.problem.program, active, fit.solution.x)


def _predicted_knot(fit: Fit, weights: Array, downward: bool) -> float:
    """Where the tangent of the path first meets a change of the active set."""
    refit, signs, p = _in_use(fit, weights), _signs(fit, weights), len(weights)
    out, sizes = (signs == 0) & (weights > 0) & (weights < np.inf), np.where(signs, weights, 0)
    direction = (sizes * signs) @ refit.span[:p] @ refit.inverse.root
    correlations, falls = -refit.objective.gradient(refit.x)[:p][out], refit.line(direction)[1][:p][out]
    bounds = fit.lam * weights[out]
    # How far each coefficient is from 0, and each correlation from its bounds, and how fast that shrinks as lam falls.
    slacks = np.r_[signs * refit.x[:p], bounds - correlations, bounds + correlations]
    rates = np.r_[-signs * refit.move(direction)[:p], weights[out] - falls, weights[out] + falls]
    rates = rates if downward else -rates
    closing = rates > np.r_[np.zeros(p), np.tile(1e-9 * weights[out], 2)]  # a copy of an active column never closes
    distance = np.min(slacks[closing] / rates[closing], initial=np.inf)
    return float(fit.lam - distance if downward else fit.lam + distance)


def _next_knot(above: Fit, weights: Array, end: float) -> tuple[float, Fit]:
    """The first knot below a fit, and a fit just below that. At the end of the path it is 0."""
    problem, signs, below, last, is_above = problem_of(above), _signs(above, weights), None, above, True
    while True:
        knot, low = _predicted_knot(last, weights, is_above), 0.0 if below is None else below.lam
        if below is not None and above.lam - low <= _RESOLUTION * low:
            return float(np.clip(knot, low, above.lam)), below
        if above.lam <= end:
            return 0.0, above
        # Aiming just past the knot closes the bracket from both sides.
        lam = max(knot * (1 + (-0.4 if is_above else 0.4) * _RESOLUTION), above.lam / _LONGEST_STEP)
        last = problem.solve(lam if low < lam < above.lam else (low + above.lam) / 2)
        is_above = np.array_equal(_signs(last, weights), signs)
        above, below = (last, below) if is_above else (above, last)


def _gain(problem: Problem, weights: Array, allowed: Array, fit: Fit, lam: float) -> float:
    """The residual of the lasso on the allowed columns, times what the others add to its predictor."""
    reduced = problem.replace(K=lasso(problem.p, np.where(allowed, weights, np.inf))).solve(lam)
    with_all, without = (
        (objective := each.problem.program.objective).predictor(each.solution.x) + objective.loss.offset
        for each in (fit, reduced)
    )
    return float(reduced.residual @ (with_all - without)[:, 0])


def likelihood_entries(problem: Problem, sigma: float | None, remarks: list[str]) -> Iterator[tuple[int, float, float]]:
    """Each entering variable, its knot and its statistic. Whatever the table should say is added to `remarks`."""
    likelihood.require_likelihood(problem, "covariance_test", sigma)
    weights, events = require_lasso(problem, "covariance_test"), likelihood.events(problem.loss)
    if problem.ridge:
        raise ValueError(f"covariance_test does not cover a ridge under the {problem.loss.name} loss; multi_split does")
    if not (knot := float(problem.lambda_max())):
        return
    end, before, after = _END * knot, np.zeros(problem.p, dtype=bool), problem.solve(knot * (1 - _RESOLUTION))
    while knot:
        support = _signs(after, weights) != 0
        entering, allowed = np.flatnonzero(support & ~before), support | (weights == 0)
        best = None
        if len(entering) and events < likelihood.LEAST_EVENTS * allowed.sum():
            obstacle = f"{events:g} events are fewer than {likelihood.LEAST_EVENTS} for each variable in the model"
        elif len(entering) and (best := likelihood.maximized(_in_use(after, weights))) is None:
            obstacle = "the next variable separates the responses"
        if len(entering) and best is None:
            if not before.any():
                raise ValueError(f"covariance_test is asymptotic, and does not hold here, since {obstacle}")
            remarks.append(f"the table ends early, since {obstacle}")
            return
        next_knot, following = _next_knot(after, weights, end)
        if best is not None:
            if (dispersion := likelihood.dispersion(best)) > 1:
                remarks.append("where y is overdispersed, the statistic is divided by Pearson's estimate")
            # When variables enter together, the next knot of all but the last is the same one.
            yield from ((variable, knot, 0.0) for variable in entering[:-1])
            allowed[entering[-1]] = False
            at_knot = problem.solve(next_knot) if next_knot else following
            yield entering[-1], knot, _gain(problem, weights, allowed, at_knot, at_knot.lam) / dispersion
        knot, before, after = next_knot, support, following
