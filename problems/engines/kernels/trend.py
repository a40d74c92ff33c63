"""Piecewise linear fits on a given set of knots, in linear time."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled

# A multiplier must pass its bound by more than round-off, or knots would come and go for ever.
_PAST_BOUND = 1 + 1e-13
# Sums go by blocks of this many points. One long sum would leave its round-off as an imbalance at the two ends.
_BLOCK = 256


@compiled
def _hat_moments(t: Array, y: Array, w: Array, left: int, right: int, moments: Array) -> None:
    """Weighted sums over [left, right) of the products of the falling hat, the rising hat and y."""
    scale = 1 / (t[right] - t[left])
    moments[:] = 0.0
    for first in range(left, right, _BLOCK):
        falling = both = rising = y_falling = y_rising = 0.0
        for i in range(first, min(first + _BLOCK, right)):
            up = (t[i] - t[left]) * scale
            down, weighted = w[i] * (1 - up), w[i] * up
            falling, both, rising = falling + down * (1 - up), both + down * up, rising + weighted * up
            y_falling, y_rising = y_falling + down * y[i], y_rising + weighted * y[i]
        for k, part in enumerate((falling, both, rising, y_falling, y_rising)):
            moments[k] += part


@compiled
def _fit_nodes(t: Array, y: Array, w: Array, nodes: Array, v: Array, moments: Array) -> Array:
    """The values at the nodes when each bends with multiplier v, by a tridiagonal solve."""
    count = len(nodes)
    diagonal, values = np.zeros(count), np.zeros(count)
    for k in range(count - 1):
        left, right = nodes[k], nodes[k + 1]
        shear = (v[right] - v[left]) / (t[right] - t[left])
        diagonal[k] += moments[left, 0]
        values[k] += moments[left, 3] - shear
        ratio = moments[left, 1] / diagonal[k]
        diagonal[k + 1] = moments[left, 2] - ratio * moments[left, 1]
        values[k + 1] = moments[left, 4] + shear - ratio * values[k]
    values[-1] = (values[-1] + w[-1] * y[-1]) / (diagonal[-1] + w[-1])
    for k in range(count - 2, -1, -1):
        values[k] = (values[k] - moments[nodes[k], 1] * values[k + 1]) / diagonal[k]
    return values


@compiled
def _bend(t: Array, nodes: Array, values: Array, k: int) -> float:
    after = (values[k + 1] - values[k]) / (t[nodes[k + 1]] - t[nodes[k]])
    return after - (values[k] - values[k - 1]) / (t[nodes[k]] - t[nodes[k - 1]])


@compiled
def add_knots(t: Array, y: Array, w: Array, lam: float, x: Array, v: Array, sign: Array, careful: bool) -> int:
    """One round of an active-set method for 0.5 w'(y - x)^2 + lam * (total change of slope of x over t).

    It finds the best x whose bends have the given signs, and its multiplier v. Each stretch between knots on which
    |v| exceeds lam then gets a new knot. Returns how many were added.

    Knots that would bend the wrong way are dropped together, which is fast but can cycle. If `careful`, x moves
    only as far as the first of them, so that the objective never rises.
    """
    n = len(y)
    nodes, count, moments = np.empty(n, np.int64), 0, np.empty((n, 5))
    for i in range(n):
        if sign[i] or i == 0 or i == n - 1:
            nodes[count], v[i], count = i, lam * sign[i], count + 1
    now = np.empty(count)
    for k in range(count):
        now[k] = x[nodes[k]]
        if k:
            _hat_moments(t, y, w, nodes[k - 1], nodes[k], moments[nodes[k - 1]])
    while True:
        target = _fit_nodes(t, y, w, nodes[:count], v, moments)
        kept, dropped = 1, False
        wrong = np.zeros(count)
        for k in range(1, count - 1):
            have, want = sign[nodes[k]] * _bend(t, nodes, now, k), sign[nodes[k]] * _bend(t, nodes, target, k)
            wrong[k] = want / (want - max(have, 0.0) - 1e-300) + 1e-300 if want <= 0 else 0.0
        first = 0
        for k in range(count):
            first = k if wrong[k] > wrong[first] else first
        for k in range(count if careful else 0):
            now[k] += (1 - wrong[first]) * (target[k] - now[k])
        for k in range(1, count):
            if wrong[k] > 0 and (k == first if careful else wrong[k - 1] <= wrong[k] > wrong[k + 1]):
                sign[nodes[k]], dropped = 0, True
                _hat_moments(t, y, w, nodes[kept - 1], nodes[k + 1], moments[nodes[kept - 1]])
            else:
                nodes[kept], now[kept], kept = nodes[k], now[k], kept + 1
        if not dropped:
            break
        count = kept
    added = 0
    for k in range(count - 1):
        left, right = nodes[k], nodes[k + 1]
        width = t[right] - t[left]
        slope, shear, moment = (target[k + 1] - target[k]) / width, 0.0, 0.0
        x[left] = target[k]
        # The multiplier is the double sum of the residuals, tilted to meet its value at the next knot.
        # It is tiny near the ends of the signal, so the last stretch is summed from the right, to keep its digits.
        near, far, step = (right, left, -1) if 0 < k == count - 2 else (left, right, 1)
        for i in range(near + step, far, step):
            moment += shear * abs(t[i] - t[i - step])
            x[i], v[i] = target[k] + slope * (t[i] - t[left]), moment
            shear += w[i] * (y[i] - x[i])
        tilt = (v[far] - v[near] - moment - shear * abs(t[far] - t[far - step])) / width
        peak, where = lam * _PAST_BOUND, -1
        for i in range(left + 1, right):
            v[i] += v[near] + tilt * abs(t[i] - t[near])
            if abs(v[i]) > peak:
                peak, where = abs(v[i]), i
        if where >= 0:
            sign[where], added = np.sign(v[where]), added + 1
    x[-1] = target[-1]
    return added
