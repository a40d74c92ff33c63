"""The projection on unit l_q balls, in logarithms, so that no entry is too small or too large for it."""

import numpy as np

from polarfit.penalties.arrays import EPS, Array
from polarfit.penalties.compiling import compiled, inner

# After a Newton step this short, the next would be lost in round-off.
_SETTLED = 1e-13
# The logarithm of a multiplier too small to move a point.
_LEAST_LOG = -80.0


@inner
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


@inner
def _log_norm(logs: Array, order: float, rates: Array) -> tuple[float, float]:
    """The logarithm of the norm, and the mean of the rates under the entries' shares of it."""
    top, total, mean = -np.inf, 0.0, 0.0
    for i in range(len(logs)):
        top = max(top, logs[i])
    for i in range(len(logs)):
        mass = np.exp(order * (logs[i] - top))
        total, mean = total + mass, mean + mass * rates[i]
    return top + np.log(total) / order, mean / total


@compiled
def log_shares(sizes: Array, starts: Array, q: float) -> Array:
    """log(remainder / projection) for each magnitude, by Newton's method on the multiplier of each ball."""
    shares, places = np.full(len(sizes), -np.inf), np.empty(len(sizes), np.intp)
    log_w, log_u, rate = np.empty(len(sizes)), np.empty(len(sizes)), np.zeros(len(sizes))
    for block in range(len(starts) - 1):
        count = 0
        for i in range(starts[block], starts[block + 1]):
            if sizes[i] > 0:
                log_w[count] = log_u[count] = np.log(sizes[i])
                places[count], count = i, count + 1
        log_gauge = _log_norm(log_w[:count], q, rate)[0] if count else 0.0
        if not log_gauge > 4 * EPS:
            continue
        # The multiplier is the dual norm of the remainder: below that of w, and near that of a radial remainder.
        most = _log_norm(log_w[:count], q / (q - 1), rate)[0]
        low, root, high = _LEAST_LOG, most + np.log(-np.expm1(-log_gauge)), most + 1
        moved = high - low
        for _ in range(200):
            for i in range(count):
                log_u[i], rate[i] = _log_shrunk(log_w[i], root, q, log_u[i])
                shares[places[i]] = root + (q - 2) * log_u[i]
            log_norm, slope = _log_norm(log_u[:count], q, rate)
            if moved <= _SETTLED or abs(log_norm) <= EPS / 2:
                break
            low, high = (root, high) if log_norm > 0 else (low, root)
            step = log_norm / slope
            if not (low <= root + step <= high and abs(step) <= moved):
                step = (low + high) / 2 - root
            root, moved = root + step, abs(step)
            for i in range(count):
                log_u[i] -= rate[i] * step
    return shares
