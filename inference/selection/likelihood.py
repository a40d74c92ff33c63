"""What the asymptotic methods for the logistic, Poisson and Cox lasso share."""

from collections.abc import Collection

import numpy as np
from scipy.special import chdtrc

from polarfit.inference.selection.lasso import loss_phrase
from polarfit.inference.selection.unpenalized import Refit
from polarfit.penalties.arrays import largest
from polarfit.problems.losses import Loss
from polarfit.problems.problem import Problem

# With fewer events than this for each variable, the normal approximation fails. See docs/inference.md.
LEAST_EVENTS = 5
# A dispersion is used once Pearson's test finds it above 1 at this level.
_OVERDISPERSED = 0.01
# Newton's method has converged after a step of this many standard errors. It needs few steps, if there is a maximum.
_CONVERGED, _MOST_STEPS = 1e-6, 25


def has_unit_rows(loss: Loss) -> bool:
    """Whether a row is one label or one survival time, and so cannot show a dispersion of its own."""
    return loss.classes is not None or not loss.is_sum_over_rows


def require_likelihood(problem: Problem, call: str, sigma: object = None, allow: Collection[str] = ("toward",)) -> None:
    loss = problem.loss
    if not (loss.is_canonical and loss.is_vector) or loss.is_location:
        raise ValueError(
            f"{call} covers the squared, logistic, Poisson and Cox losses with one response, not "
            f"{loss_phrase(problem)}; stability_selection works with any loss"
        )
    if sigma is not None:
        raise ValueError(f"the {loss.name} loss has no sigma, since its variance follows from its mean; leave it out")
    if has_unit_rows(loss) and (loss.weights % 1).any():
        raise ValueError(
            f"under the {loss.name} loss, {call} reads sample_weight as a count of identical observations, so it "
            "must hold whole numbers; sampling or class weights void its variances"
        )
    problem.program.require_plain(f"{call} under the {loss.name} loss", allow)


def events(loss: Loss) -> float:
    """The count that limits the information: the rarer class, the total count, or the events of a Cox model."""
    if not loss.allows_intercept:
        return min(float(loss.weights @ loss.y[:, -1]), float(np.count_nonzero(loss.weights * loss.y[:, -1])))
    total, y = float(loss.weights @ loss.y[:, 0]), loss.y[loss.weights > 0, 0]
    if loss.takes_counts:
        return total
    if loss.classes is not None:  # a weight repeats a row, and so adds no way to separate the classes
        return min(total, loss.weights.sum() - total, y.sum(), len(y) - y.sum())
    return min(total, loss.weights.sum() - total)


def maximized(refit: Refit) -> Refit | None:
    """The same model at its maximum likelihood, or None if there is none."""
    objective = refit.objective
    for _ in range(_MOST_STEPS):
        move, before = refit.move(refit.step), objective.loss.value(refit.eta)
        change = objective.predictor(move)
        # Under separation the standard errors run off, and so the predictor must settle as well.
        if largest(refit.step) <= _CONVERGED and largest(change[objective.loss.weights > 0]) <= 1e3 * _CONVERGED:
            return refit
        with np.errstate(over="ignore", invalid="ignore"):
            while not objective.loss.value(refit.eta + change) <= before + 1e-12 * abs(before) and change.any():
                move, change = move / 2, change / 2
        rank, refit = len(refit.step), Refit(refit.program, refit.span, refit.x + move)
        if len(refit.step) < rank:
            break
    return None


def dispersion(best: Refit) -> float:
    """Pearson's estimate for counts or proportions that clearly vary more than the model says, and otherwise 1."""
    loss, eta = best.objective.loss, best.eta
    used = loss.weights > 0
    if has_unit_rows(loss) or (freedom := int(used.sum()) - len(best.step)) < 1:
        return 1.0
    squares = float(np.sum(loss.residual(eta)[used] ** 2 / np.maximum(loss.variance(eta)[used], 1e-300)))
    return squares / freedom if chdtrc(freedom, squares) < _OVERDISPERSED else 1.0
