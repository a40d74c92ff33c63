"""Cross-validation for trend filtering of scattered points."""

import numpy as np

from polarfit.inference.risk.folds import pooled
from polarfit.inference.risk.splits import dealt
from polarfit.inference.risk.tuned import TUNED, Tuning
from polarfit.penalties.arrays import EPS, Array, frozen
from polarfit.penalties.errors import ConvergenceError
from polarfit.problems.fit import at_chosen_lam
from polarfit.problems.models.scatter import Scatter, Smooth
from polarfit.problems.path import Path

# The steps in a decade of lam at order 0. Higher orders need fewer, since the pieces go as lam^(-1 / (order + 1)).
_STEPS, _LEAST_STEPS = 12, 4
# The search goes on until the fit has this many times the pieces of the best one.
_OVERSHOOT = 1.5
# A fit that leaves this share of the variance has nothing left to gain.
_EXACT = 1e-10


def _noise_variance(x: Array, y: Array, weights: Array) -> float:
    """From how far each point is from the line through its neighbours (Gasser, Sroka and Jennen-Steinmetz, 1986)."""
    span = x[2:] - x[:-2]
    share = np.divide(x[2:] - x[1:-1], span, out=np.full(len(span), 0.5), where=span > 0)
    misses = share * y[:-2] + (1 - share) * y[2:] - y[1:-1]
    return float(np.mean(misses**2 / (share**2 / weights[:-2] + (1 - share) ** 2 / weights[2:] + 1 / weights[1:-1])))


def tune_scatter(x: Array, y: Array, weights: Array, order: int, count: int) -> tuple[Tuning, Smooth]:
    """The points are dealt to `count` folds in the order of x. The two ends are never held out.

    The grid goes down until the curve has turned and the residuals are no larger than the noise. The second
    condition carries it across a plateau, on which a slow trend is fitted and a quick one has yet to enter.
    """
    ranked = np.lexsort([weights, y, x])
    ranked = ranked[np.lexsort([np.random.default_rng(0).random(len(x)), x[ranked]])]  # repeats in no order of y
    x, y, weights = x[ranked], y[ranked], weights[ranked]
    whole = Scatter(x, y, weights, order)
    if len(x) < order + 4:
        raise ValueError(
            f"choosing alpha for order {order} needs at least {order + 4} points, not {len(x)}; pass alpha"
        )
    tests = [test for _, test in dealt(np.arange(1, len(x) - 1), min(count, len(x) - 2), "points")]
    parts = [Scatter(np.delete(x, test), np.delete(y, test), np.delete(weights, test), order) for test in tests]
    sizes, top = [weights[test].sum() for test in tests], whole.lambda_max()

    def error(smooth: Smooth, rows: Array | slice = slice(None)) -> float:
        return float(np.average((y[rows] - smooth.curve(x[rows])) ** 2, weights=weights[rows]))

    noise, steps = _noise_variance(x, y, weights) / weights.mean(), max(_STEPS // (order + 1), _LEAST_STEPS)
    smooths: list[Smooth] = []
    errors, best = np.zeros((len(tests), 0)), 0
    for halves in np.arange(int(-np.log10(EPS)) * steps).reshape(-1, steps // 2):
        lams = top * 0.1 ** (halves / steps) if top else np.zeros(1)
        try:
            found = [
                [error(smooth, test) for smooth in part.path(lams * (1 - size / weights.sum()))]
                for part, test, size in zip(parts, tests, sizes)
            ]
            smooths += whole.path(lams)
        except ConvergenceError as failure:
            if best < len(smooths) - 1 and error(smooths[-1]) <= noise:
                break
            raise ConvergenceError(
                f"an alpha below {lams[0] / weights.sum():g} may be better, but cannot be certified at order {order}. "
                "Pass alpha, a lower order, or more even positions, such as their logarithms"
            ) from failure
        errors = np.hstack([errors, found])
        curve, stderr = pooled(list(errors), sizes)
        best, last = int(np.argmin(curve)), smooths[-1]
        has_turned = best < len(curve) - steps // 2 and last.pieces >= _OVERSHOOT * smooths[best].pieces
        unfitted = np.average((whole.means - last.curve(whole.positions)) ** 2, weights=whole.weights)
        if (has_turned and error(last) <= noise) or not top or unfitted <= _EXACT * error(smooths[0]):
            break
    path = Path(tuple(at_chosen_lam(smooth.fit, TUNED) for smooth in smooths))
    pieces = frozen(np.array([smooth.pieces for smooth in smooths]))
    tuning = Tuning("cv", path, frozen(curve), frozen(stderr), path.lams, "squared error", pieces, "pieces")
    return tuning, smooths[best]
