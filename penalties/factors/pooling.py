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
def exclusive_levels(w: Array, starts: Array, radius: float) -> tuple[Array, float]:
    """The level at which each group is clipped, and the ratio of the remainder's l1 norm to it, which is common to all.

    At a given ratio, Michelot's iteration finds each level with no sorting. The levels' norm is convex in the ratio and
    falls, so Newton's method rises to where it is the radius.
    """
    levels, ratio = np.zeros(len(starts) - 1), 0.0
    for _ in range(200):
        squares = slope = 0.0
        for group in range(len(levels)):
            level, before, top = 0.0, -1, 0.0
            while True:
                total, count = 0.0, 0
                for i in range(starts[group], starts[group + 1]):
                    size = abs(w[i]) / radius
                    total, count, top = total + size * (size >= level), count + (size >= level), max(top, size)
                if count == before or not count:
                    break
                level, before = max(level, min(total / (ratio + count), top)), count
            levels[group] = radius * level
            squares, slope = squares + level * level, slope + level * level / (ratio + max(count, 1))
        length = np.sqrt(squares)
        if not length > 1 + 2 * EPS:
            break
        ratio += (length - 1) * squares / slope
    return levels, ratio
