"""Sweeps of coordinate descent."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled
from polarfit.penalties.linalg.vectors import dot, subtract


@compiled
def block_sweeps(
    columns: tuple[Array, Array, Array],
    rows: int,
    starts: Array,
    curvatures: Array,
    bounds: tuple[Array, Array],
    ridge: Array,
    force: Array,
    x: Array,
    sweeps: int,
) -> Array:
    """Block coordinate descent from x on a quadratic with gradient -force and Hessian Z'Z + ridge.

    `columns` holds Z by columns. A block of one variable is minimized exactly. A longer one is a ball of
    radius `upper`, and takes a proximal step.
    """
    (pointer, row, value), (lower, upper) = columns, bounds
    new, change, trial = x.copy(), np.zeros(rows), np.empty(len(x))
    for _ in range(sweeps):
        for block in range(len(curvatures)):
            first, last, curvature = starts[block], starts[block + 1], curvatures[block]
            if curvature == 0:
                continue
            length = 0.0
            for j in range(first, last):
                pull = force[j] - ridge[j] * (new[j] - x[j])
                for at in range(pointer[j], pointer[j + 1]):
                    pull -= value[at] * change[row[at]]
                trial[j] = curvature * new[j] + pull
                length += trial[j] ** 2
            for j in range(first, last):
                if last - first == 1:
                    target = (trial[j] - min(max(trial[j], lower[block]), upper[block])) / curvature
                else:
                    target = trial[j] * max(1 - upper[block] / np.sqrt(length), 0.0) / curvature if length else 0.0
                move = target - new[j]
                if move != 0:
                    new[j] = target
                    for at in range(pointer[j], pointer[j + 1]):
                        change[row[at]] += move * value[at]
    return new


@compiled
def covariance_sweep(S: Array, bounds: Array, W: Array, slopes: Array) -> float:
    """One pass over the columns of the graphical lasso's covariance W, and the largest change of a slope.

    Row j of `slopes` is the lasso regression of variable j on the others. Each is only improved, not solved.
    """
    p, worst = len(S), 0.0
    pull = np.empty(p)
    for j in range(p):
        own = slopes[j]
        for i in range(p):
            pull[i] = S[j, i]
        for i in range(p):
            if own[i] != 0:
                subtract(pull, own[i], W[i])
        first = 0.0
        for sweep in range(100):
            biggest = 0.0
            for i in range(p):
                trial = own[i] + pull[i]
                move = trial - min(max(trial, -bounds[j, i]), bounds[j, i]) - own[i]
                if move != 0 and i != j:
                    own[i] = own[i] + move if abs(trial) > bounds[j, i] else 0.0
                    subtract(pull, move, W[i])
                    biggest = max(biggest, abs(move))
            first = biggest if sweep == 0 else first
            if biggest <= max(0.25 * first, 1e-15):
                break
        worst = max(worst, first)
        for i in range(p):
            if i != j:
                W[i, j] = W[j, i] = S[j, i] - pull[i]
    return worst


@compiled
def block_dots(starts: Array, left: Array, right: Array) -> Array:
    totals = np.empty(len(starts) - 1)
    for block in range(len(totals)):
        total = 0.0
        for j in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            total += left[j] * right[j]
        totals[block] = total
    return totals


@compiled
def across_rays(starts: Array, rays: Array, scale: Array, vector: Array, along: Array) -> Array:
    """In each block, scale times the part of the vector across the ray, plus `along` times the ray."""
    result, components = np.empty(len(vector)), block_dots(starts, rays, vector)
    for block in range(len(along)):
        own, radial = scale[block], along[block] - scale[block] * components[block]
        for j in range(np.uint64(starts[block]), np.uint64(starts[block + 1])):
            result[j] = own * vector[j] + radial * rays[j]
    return result


@compiled
def sampled_product(left: Array, right: Array, rows: Array, columns: Array) -> Array:
    """Some entries of left @ right.T."""
    entries = np.zeros(len(rows))
    for at in range(len(rows)):
        entries[at] = dot(left[rows[at]], right[columns[at]])
    return entries
