"""The projection on a product of intervals and balls, and the linear model of it that primal-dual Newton uses.

A block of several rows is a ball of radius `upper`. Its model is gain * (I - (tilt ray' + ray tilt') / 2), and `model`
has a row for each of gain, tilt and ray.
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled

Bounds = tuple[Array, Array, Array, Array]  # where each block starts, its two ends, and its size as a number


@compiled
def linearize(bounds: Bounds, w: Array, guess: Array, caution: float, model: Array) -> Array:
    """The projection of w. The model is its derivative if the `guess` is that projection, and stiffer if not."""
    starts, lower, upper, reach = bounds
    projected = np.empty(len(w))
    for block in range(len(lower)):
        first, last = np.uint64(starts[block]), np.uint64(starts[block + 1])
        if last - first == 1:
            low, high = lower[block], upper[block]
            end = projected[first] = min(max(w[first], low), high)
            room = max(abs(end - min(max(guess[first], low), high)), caution * reach[block])
            model[0, first] = 1.0 if low < w[first] < high else room / (abs(w[first] - end) + reach[block])
            model[1, first] = model[2, first] = 0.0
            continue
        length = guessed = 0.0
        for row in range(first, last):
            length, guessed = length + w[row] ** 2, guessed + guess[row] ** 2
        radius, length = upper[block], np.sqrt(length)
        gain, ray = (radius / length, 1 / length) if length > radius else (1.0, 0.0)
        tilt = 1 / max(np.sqrt(guessed) / (1 - caution**2), radius)
        for row in range(first, last):
            projected[row], model[0, row], model[1, row], model[2, row] = (
                gain * w[row],
                gain,
                tilt * guess[row],
                ray * w[row],
            )
    return projected


@compiled
def apply_model(starts: Array, model: Array, change: Array) -> Array:
    result = np.empty(len(change))
    for block in range(len(starts) - 1):
        first, last = np.uint64(starts[block]), np.uint64(starts[block + 1])
        tilted = along = 0.0
        for row in range(first, last):
            tilted, along = tilted + model[1, row] * change[row], along + model[2, row] * change[row]
        for row in range(first, last):
            result[row] = model[0, row] * (change[row] - 0.5 * (model[1, row] * along + model[2, row] * tilted))
    return result


@compiled
def entry_pairs(starts: Array, column: Array, most: int) -> Array:
    """The pairs of a matrix's entries that share a block and meet in the upper triangle of its Gram matrix."""
    pairs, count = np.empty((2, most), np.uint32), 0
    for block in range(len(starts) - 1):
        for left in range(starts[block], starts[block + 1]):
            for right in range(starts[block], starts[block + 1]):
                if column[left] <= column[right]:
                    pairs[0, count], pairs[1, count], count = left, right, count + 1
    return pairs[:, :count]


@compiled
def add_curvature(rows: Array, products: Array, slots: Array, stiffness: Array, model: Array, values: Array) -> None:
    """Add M' (stiffness * model) M, given the two `rows` of each pair of entries, their product and its slot."""
    for pair in range(len(slots)):
        left, right = rows[0, pair], rows[1, pair]
        turning = model[1, left] * model[2, right] + model[2, left] * model[1, right]
        values[slots[pair]] += products[pair] * stiffness[left] * model[0, left] * ((left == right) - 0.5 * turning)
