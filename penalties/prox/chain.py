"""The proximal operator of a penalty on first differences, in linear time."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized

_BLOCK = 16


@vectorized
def _clip_prefixes(y: Array, sizes: Array, lower: Array, upper: Array, x: Array, caps: Array, knots: Array) -> None:
    """Johnson's dynamic program, which leaves the solution in x.

    The derivative of the best cost of a prefix, as a function of its last value, is piecewise linear, and is clipped at
    each step. `knots` is scratch space for its breakpoints and the changes of slope and level there.
    """
    n, stride, sized, one = len(y), int(len(lower) > 1), int(len(sizes) > 1), np.uint64(1)
    left, right = np.uint64(n + 4), np.uint64(n + 3)  # unsigned, so that indexing has no test for negatives
    low_level, high_level, lines = 0.0, 0.0, np.empty((4, 4))
    for i in range(n):
        # The last step finds the root, which is a clip at 0.
        low, high = (lower[i * stride], upper[i * stride]) if i < n - 1 else (0.0, 0.0)
        slope = top_slope = sizes[i * sized]
        level, top_level = low_level - slope * y[i] - low, high_level - slope * y[i] - high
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
def _settle(y: Array, sizes: Array, lower: Array, upper: Array, x: Array) -> None:
    """Recompute each run of x from its own data, and join runs that differ by round-off alone."""
    n, stride, sized = len(y), int(len(lower) > 1), int(len(sizes) > 1)
    first, total, length, entering = 0, 0.0, 0.0, 0.0
    for i in range(n):
        total, length = total + sizes[i * sized] * (y[i] - x[first]), length + sizes[i * sized]
        jump = x[i + 1] - x[i] if i < n - 1 else np.inf
        if abs(jump) > 1e-13 * (abs(x[i]) + abs(y[i])):
            leaving = 0.0 if i == n - 1 else (lower[i * stride], upper[i * stride])[int(jump > 0)]
            value = x[first] + (total + leaving - entering) / length
            for j in range(first, i + 1):
                x[j] = value
            first, total, length, entering = i + 1, 0.0, 0.0, leaving


def _solve(y: Array, sizes: Array, lower: Array, upper: Array) -> Array:
    """Each value of y stands for as many points as its size. A single size stands for all."""
    x = np.empty(len(y))
    _clip_prefixes(y, sizes, lower, upper, x, np.empty(len(y)), np.empty((2 * len(y) + 8, 3)))
    _settle(y, sizes, lower, upper, x)
    return x


@compiled
def _sway(y: Array, limit: float, means: Array) -> float:
    """Fill in each block's mean, and return the largest partial sum of deviations from it, or stop past the limit."""
    sway = 0.0
    for block in range(len(means)):
        part, total, running, worst = y[block * _BLOCK : (block + 1) * _BLOCK], 0.0, 0.0, 0.0
        for i in range(_BLOCK):
            total += part[i] - part[0]  # so that a constant block has an exact mean
        mean = means[block] = part[0] + total / _BLOCK
        for i in range(_BLOCK):
            running += part[i] - mean
            worst = max(worst, abs(running))
        sway = max(sway, worst)
        if sway > limit:
            break
    return sway


@compiled
def _pool(y: Array, means: Array, flat: Array) -> tuple[Array, Array]:
    """The signal with one value for each flat block, and the number of points behind each value."""
    count = len(y) - (_BLOCK - 1) * flat.sum()
    values, sizes, i = np.empty(count), np.empty(count), 0
    for at in range(count):
        pooled = i // _BLOCK < len(flat) and flat[i // _BLOCK]
        values[at], sizes[at] = (means[i // _BLOCK], _BLOCK) if pooled else (y[i], 1)
        i += _BLOCK if pooled else 1
    return values, sizes


def _flat_blocks(y: Array, lower: Array, upper: Array) -> tuple[Array, Array] | None:
    """The means of the blocks, and which of them cannot hold a jump, if many cannot.

    Putting means in place of the data moves the tube around the taut string by at most the sway. The string then moves
    no further than that, and so a multiplier changes by at most twice the sway.
    """
    if len(lower) > 1 or len(y) < 10_000:
        return None
    means, limit = np.empty(len(y) // _BLOCK), 0.2 * min(upper[0], -lower[0])
    if (sway := _sway(y, limit, means)) >= limit:
        return None
    coarse, sizes = _pool(y, means, np.ones(len(means), dtype=bool))
    v = np.append(0, np.cumsum(sizes * (_solve(coarse, sizes, lower, upper) - coarse))[: len(means)])
    margin = 2 * sway + 0.01 * limit
    clear = (lower + margin < v) & (v < upper - margin)
    flat = clear[:-1] & clear[1:]
    return (means, flat) if flat.mean() > 0.4 else None


def fuse(y: Array, lower: Array, upper: Array, weights: Array | None = None) -> Array:
    """Minimize 0.5 ||y - x||^2 + sum_i max(lower_i d_i, upper_i d_i), where d_i = x_{i+1} - x_i.

    The bounds may be infinite, and a single pair stands for all. Positive `weights` multiply the squares.
    """
    # No multiplier exceeds the total deviation, so wider intervals change nothing but the round-off.
    widest = max(upper.max(), -lower.min())
    if widest > 1e3 * np.abs(y[:: 1 + len(y) // 1000]).max():
        reach = 2 * np.abs(y - y.mean()).sum() + 1e-300
        reach = reach if weights is None else weights.sum() * np.ptp(y) + 1e-300
        lower, upper = np.maximum(lower, -reach), np.minimum(upper, reach)
    if weights is not None:
        return _solve(y, weights, lower, upper)
    if (blocks := _flat_blocks(y, lower, upper)) is None:
        return _solve(y, np.ones(1), lower, upper)
    values, sizes = _pool(y, *blocks)
    return np.repeat(_solve(values, sizes, lower, upper), sizes.astype(np.intp))


@compiled
def complete(
    y: Array, lower: Array, upper: Array, x: Array, v: Array, places: Array, found: Array
) -> tuple[float, int]:
    """Fill v with the subgradient at x that cancels the running sum of residuals as far as it can.

    Where it cannot, `places` gets the position, and `found` the imbalance and the size of the terms summed since the
    last jump. Returns the objective, and the number of those places.
    """
    n, stride = len(y), int(len(lower) > 1)
    objective, running, size, count = 0.0, 0.0, 0.0, 0
    for i in range(n):
        residual, jump = y[i] - x[i], x[i + 1] - x[i] if i < n - 1 else 0.0
        low, high = (lower[i * stride], upper[i * stride]) if i < n - 1 else (0.0, 0.0)
        wanted, size = running - residual, max(size, abs(residual) + abs(running))
        ends = (low, high)  # indexing in place of branches, since the signs of jumps cannot be predicted
        running = min(max(wanted, ends[int(jump > 0)]), ends[int(jump >= 0)])
        v[i] = running
        objective += 0.5 * residual**2 + running * jump
        places[count], found[count, 0], found[count, 1] = i, running - wanted, size
        count, size = count + (running != wanted), size * (jump == 0)
    return objective, count
