"""The proximal operator of a penalty on first differences, in linear time."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized


@vectorized
def fuse(y: Array, lower: Array, upper: Array, x: Array, caps: Array, knots: Array) -> None:
    """Minimize 0.5 ||y - x||^2 + sum_i max(lower_i d_i, upper_i d_i), where d_i = x_{i+1} - x_i, into x.

    The bounds are finite, and a single pair stands for all. This is Johnson's dynamic program: the derivative
    of the best cost of a prefix, as a function of its last value, is piecewise linear, and is clipped at each
    step. `knots` is scratch space of shape (2 n + 8, 3) for its breakpoints and the changes of slope and level there.
    """
    n, stride, one = len(y), int(len(lower) > 1), np.uint64(1)
    left, right = np.uint64(n + 4), np.uint64(n + 3)  # unsigned, so that indexing has no test for negatives
    low_level, high_level, lines = 0.0, 0.0, np.empty((4, 4))
    for i in range(n):
        # The last step finds the root, which is a clip at 0.
        low, high = (lower[i * stride], upper[i * stride]) if i < n - 1 else (0.0, 0.0)
        slope, level, top_slope, top_level = 1.0, low_level - y[i] - low, 1.0, high_level - y[i] - high
        # How many knots a clip removes cannot be predicted, so three from each end are tried without branching.
        below, above, cut, top_cut = True, True, np.uint64(0), np.uint64(0)
        for depth in range(4):
            lines[depth, 0], lines[depth, 1], lines[depth, 2], lines[depth, 3] = slope, level, top_slope, top_level
            if depth < 3:
                j, k = left + np.uint64(depth), right - np.uint64(depth)
                below &= (j <= right) & (slope * knots[j, 0] + level < 0)
                above &= (k >= left) & (top_slope * knots[k, 0] + top_level > 0)
                slope, level, cut = slope + knots[j, 1], level + knots[j, 2], cut + np.uint64(below)
                top_slope, top_level, top_cut = (
                    top_slope - knots[k, 1],
                    top_level - knots[k, 2],
                    top_cut + np.uint64(above),
                )
        slope, level, left = lines[cut, 0], lines[cut, 1], left + cut
        while below and left <= right and slope * knots[left, 0] + level < 0:
            slope, level, left = slope + knots[left, 1], level + knots[left, 2], left + one
        top_cut = min(top_cut, right + one - left)
        top_slope, top_level, right = lines[top_cut, 2], lines[top_cut, 3], right - top_cut
        while above and left <= right and top_slope * knots[right, 0] + top_level > 0:
            top_slope, top_level, right = top_slope - knots[right, 1], top_level - knots[right, 2], right - one
        floor, cap, left, right = -level / slope, -top_level / top_slope, left - one, right + one
        knots[left, 0], knots[left, 1], knots[left, 2] = floor, slope, level
        knots[right, 0], knots[right, 1], knots[right, 2] = cap, -top_slope, -top_level
        x[i], caps[i], low_level, high_level = floor, cap, low, high
    for i in range(n - 2, -1, -1):
        x[i] = min(max(x[i + 1], x[i]), caps[i])


@compiled
def settle(y: Array, lower: Array, upper: Array, x: Array) -> None:
    """Recompute each run of x from its own data, and join runs that differ by round-off alone."""
    n, stride = len(y), int(len(lower) > 1)
    first, total, entering = 0, 0.0, 0.0
    for i in range(n):
        total += y[i] - x[first]
        jump = x[i + 1] - x[i] if i < n - 1 else np.inf
        if abs(jump) > 1e-13 * (abs(x[i]) + abs(y[i])):
            leaving = 0.0 if i == n - 1 else upper[i * stride] if jump > 0 else lower[i * stride]
            value = x[first] + (total + leaving - entering) / (i + 1 - first)
            for j in range(first, i + 1):
                x[j] = value
            first, total, entering = i + 1, 0.0, leaving


@compiled
def audit(y: Array, lower: Array, upper: Array, x: Array, v: Array) -> tuple[float, float, float]:
    """The objective, the duality gap and the relative stationarity of x. A feasible multiplier is left in v."""
    n, stride = len(y), int(len(lower) > 1)
    objective = gap = worst = running = size = 0.0
    for i in range(n):
        residual, jump = y[i] - x[i], x[i + 1] - x[i] if i < n - 1 else 0.0
        low, high = (lower[i * stride], upper[i * stride]) if i < n - 1 else (0.0, 0.0)
        wanted = running - residual
        running = high if jump > 0 else low if jump < 0 else min(max(wanted, low), high)
        v[i] = running
        objective += 0.5 * residual**2 + running * jump
        gap += 0.5 * (wanted - running) ** 2
        worst, size = max(worst, abs(wanted - running)), max(size, abs(residual) + abs(running))
    return objective, gap, worst / size if worst else 0.0
