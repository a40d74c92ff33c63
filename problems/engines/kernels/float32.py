"""Single-precision copies of some columns of X, and products with them."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized


@compiled
def gather_columns(source: Array, which: Array, scales: Array, target: Array, first: int) -> None:
    """Scale some rows of the source into the target's columns from `first` on, in tiles that stay in the cache."""
    for tile in range(0, len(which), 16):
        for i in range(len(target)):
            for j in range(tile, min(tile + 16, len(which))):
                target[i, np.uint64(first + j)] = scales[j] * source[np.uint64(which[j]), i]


@vectorized
def gram_product(Z: Array, width: int, weights: Array, slots: Array, norms: Array, x: Array) -> Array:
    """X' diag(weights) X x, where X is Z[:, slots] * norms. Each row is used twice while it is in the cache."""
    vector, total, size, last = np.zeros(width, np.float32), np.zeros(width, np.float32), 1e-300, len(Z) - 1
    for j in range(len(x)):
        size = max(size, abs(norms[j] * x[j]))
    for j in range(len(x)):
        vector[slots[j]] += norms[j] * x[j] / size
    for i in range(0, len(Z), 4):
        a, b, c, d = Z[i], Z[min(i + 1, last)], Z[min(i + 2, last)], Z[min(i + 3, last)]
        on_a = on_b = on_c = on_d = np.float32(0)
        for j in range(width):
            on_a, on_b = on_a + a[j] * vector[j], on_b + b[j] * vector[j]
            on_c, on_d = on_c + c[j] * vector[j], on_d + d[j] * vector[j]
        on_a = np.float32(on_a * weights[i])
        on_b = np.float32(on_b * weights[i + 1] if i + 1 <= last else 0.0)
        on_c = np.float32(on_c * weights[i + 2] if i + 2 <= last else 0.0)
        on_d = np.float32(on_d * weights[i + 3] if i + 3 <= last else 0.0)
        for j in range(width):
            total[j] += on_a * a[j] + on_b * b[j] + on_c * c[j] + on_d * d[j]
    product = np.empty(len(x))
    for j in range(len(x)):
        product[j] = size * norms[j] * total[slots[j]]
    return product


@compiled
def unit_rows(X: Array, features: Array, centres: Array, scales: Array, target: Array) -> None:
    """Copy some columns of X, centred and scaled, into rows. Tiles suit either memory order."""
    for tile in range(0, len(X), 512):
        for row in range(len(features)):
            source, copy = X[tile : tile + 512, features[row]], target[row, tile : tile + 512]
            centre, scale = centres[row], scales[row]
            for i in range(len(copy)):
                copy[i] = scale * (source[i] - centre)
