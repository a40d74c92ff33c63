"""The compiled loops of the sets that sort their coordinates."""

import numpy as np

from polarfit.penalties.arrays import EPS, Array
from polarfit.penalties.compiling import compiled


@compiled
def pool(w: Array, weights: Array, order: Array, block: Array) -> Array:
    """Pool adjacent violators of the sorted magnitudes less the weights, in each block.

    The rows are the projection, the remainder, and in the sorted order the remainder's magnitude before its cut at 0.
    """
    first, mean, count, found = np.empty(len(w) + 1, np.intp), np.empty(len(w)), 0, np.empty((3, len(w)))
    for i in range(len(w)):
        start, level = i, abs(w[order[i]]) - weights[i]
        while count and block[first[count - 1]] == block[i] and mean[count - 1] <= level:
            count -= 1
            level += (mean[count] - level) * (start - first[count]) / (i + 1 - first[count])
            start = first[count]
        first[count], mean[count] = start, level
        count += 1
    first[count] = len(w)
    for at in range(count):
        # Differences within a pool are as small as the weights, so a far-off w loses no digits.
        top, shift = abs(w[order[first[at]]]), 0.0
        for i in range(first[at], first[at + 1]):
            shift += abs(w[order[i]]) - top - weights[i]
        shift /= first[at + 1] - first[at]
        for i in range(first[at], first[at + 1]):
            j, level = order[i], top + shift
            found[0, j] = np.sign(w[j]) * (abs(w[j]) - top - shift) if level > 0 else w[j]
            found[1, j], found[2, i] = np.sign(w[j]) * level if level > 0 else 0.0, level
    return found


@compiled
def common_ratio(sums: Array, ranks: Array, levels: Array, ratio: float) -> float:
    """The ratio at which levels_g = max_k sums_gk / (ratio + k) has norm 1, from a lower bound. Fills the levels.

    That norm is convex in the ratio and falls, so Newton's method rises to the root.
    """
    slopes = np.empty(len(levels))
    for _ in range(100):
        group = -1
        for i in range(len(sums)):
            group, trial = group + (ranks[i] == 0), sums[i] / (ratio + ranks[i] + 1)
            if ranks[i] == 0 or trial >= levels[group]:
                levels[group], slopes[group] = trial, trial * trial / (ratio + ranks[i] + 1)
        squares = slope = 0.0
        for group in range(len(levels)):
            squares, slope = squares + levels[group] ** 2, slope + slopes[group]
        length = np.sqrt(squares)
        if length <= 1 + 2 * EPS:
            break
        ratio += (length - 1) * length / slope
    return ratio
