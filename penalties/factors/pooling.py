"""Pool adjacent violators in many short blocks at once."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled


@compiled
def pool_starts(values: Array, block: Array) -> Array:
    """Where each pool begins, in the decreasing fit to each block of the values."""
    first, mean, count = np.empty(len(values), np.intp), np.empty(len(values)), 0
    for i in range(len(values)):
        start, level = i, values[i]
        while count and block[first[count - 1]] == block[i] and mean[count - 1] <= level:
            count -= 1
            level += (mean[count] - level) * (start - first[count]) / (i + 1 - first[count])
            start = first[count]
        first[count], mean[count] = start, level
        count += 1
    return first[:count]
