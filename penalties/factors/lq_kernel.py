"""The projection on unit l_q balls, in logarithms, so that no entry is too small or too large for it."""

import numpy as np

from polarfit.penalties.arrays import EPS, Array
from polarfit.penalties.compiling import compiled

# After a Newton step this short, the next would be lost in round-off.
_SETTLED = 1e-13
# The logarithm of a multiplier too small to move a point.
_LEAST_LOG = -80.0


@compiled
def _log_shrunk(log_w: float, log_multiplier: float, q: float, start: float) -> tuple[float, float]:
    """Solve u + multiplier * u^(q - 1) = w for log u, in which it is convex. Also -d log u / d log multiplier."""
    ceiling = min(log_w, (log_w - log_multiplier) / (q - 1))
    log_u, cut, slope = min(start, ceiling), 0.0, 1.0
    for _ in range(100):
        log_t = log_multiplier + (q - 1) * log_u
        lesser = np.exp(-abs(log_t - log_u))
        cut = (1.0 if log_t > log_u else lesser) / (1 + lesser)
        slope = 1 + (q - 2) * cut
        step = (max(log_u, log_t) + np.log1p(lesser) - log_w) / slope
        log_u = min(log_u - step, ceiling)
        if abs(step) * min(slope, 1.0) <= _SETTLED * (1 + abs(log_u)):
            break
    return log_u, cut / slope


@compiled
def log_shares(log_w: Array, starts: Array, q: float, guess: Array, most: Array) -> Array:
    """log(remainder / projection) for nonzero entries outside the balls, by Newton's method on each multiplier."""
    log_u, rate, shares = log_w.copy(), np.empty(len(log_w)), np.empty(len(log_w))
    for block in range(len(guess)):
        first, last, low, root, high = starts[block], starts[block + 1], _LEAST_LOG, guess[block], most[block]
        moved = high - low
        for _ in range(200):
            top, total, slope = -np.inf, 0.0, 0.0
            for i in range(first, last):
                log_u[i], rate[i] = _log_shrunk(log_w[i], root, q, log_u[i])
                top, shares[i] = max(top, log_u[i]), root + (q - 2) * log_u[i]
            for i in range(first, last):
                mass = np.exp(q * (log_u[i] - top))
                total, slope = total + mass, slope + mass * rate[i]
            log_norm = top + np.log(total) / q
            if moved <= _SETTLED or abs(log_norm) <= EPS / 2:
                break
            low, high = (root, high) if log_norm > 0 else (low, root)
            step = log_norm * total / slope
            if not (low <= root + step <= high and abs(step) <= moved):
                step = (low + high) / 2 - root
            root, moved = root + step, abs(step)
            for i in range(first, last):
                log_u[i] -= rate[i] * step
    return shares
