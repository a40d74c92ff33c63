"""The algebra of second-order cones, each with its axis first. A cone of one coordinate is a half-line.

Half-lines are the many, so each function gives them a short cut.
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, inlined


@inlined
def _tail(left: Array, right: Array, first: int, last: int) -> float:
    total = 0.0
    for i in range(first + 1, last):
        total += left[i] * right[i]
    return total


@inlined
def _determinant(u: Array, first: int, last: int) -> float:
    radius = np.sqrt(_tail(u, u, first, last))
    return (u[first] - radius) * (u[first] + radius)


@compiled
def scaling(starts: Array, s: Array, z: Array) -> tuple[Array, Array]:
    """The W of Nesterov and Todd, with W z = W^-1 s. It is `size` times the boost that takes the axis to w."""
    w, size = np.empty(len(s)), np.empty(len(s))
    for cone in range(len(starts) - 1):
        first, last = starts[cone], starts[cone + 1]
        if last - first == 1:
            w[first], size[first] = 1.0, np.sqrt(s[first] / z[first])
            continue
        of_s, of_z = np.sqrt(_determinant(s, first, last)), np.sqrt(_determinant(z, first, last))
        norm = np.sqrt(2 + 2 * (s[first] * z[first] + _tail(s, z, first, last)) / (of_s * of_z))
        for i in range(first, last):
            w[i], size[i] = (s[i] / of_s + (z[i] if i == first else -z[i]) / of_z) / norm, np.sqrt(of_s / of_z)
    return w, size


@compiled
def boost(starts: Array, w: Array, u: Array, sign: float) -> Array:
    """The boost times u, or with the sign -1 its inverse."""
    found = u.copy()
    for cone in range(len(starts) - 1):
        first, last = starts[cone], starts[cone + 1]
        if last - first == 1:
            continue
        along = _tail(w, u, first, last)
        found[first], multiple = w[first] * u[first] + sign * along, sign * u[first] + along / (1 + w[first])
        for i in range(first + 1, last):
            found[i] = u[i] + multiple * w[i]
    return found


@compiled
def centring(starts: Array, point: Array, ds: Array, dz: Array, mu: float) -> Array:
    """The u whose Jordan product with the point is mu times the axis, less the product of ds and dz."""
    u = np.empty(len(point))
    for cone in range(len(starts) - 1):
        first, last = starts[cone], starts[cone + 1]
        if last - first == 1:
            u[first] = (mu - ds[first] * dz[first]) / point[first]
            continue
        for i in range(first + 1, last):
            u[i] = -ds[first] * dz[i] - dz[first] * ds[i]
        top = mu - ds[first] * dz[first] - _tail(ds, dz, first, last)
        u[first] = (point[first] * top - _tail(point, u, first, last)) / _determinant(point, first, last)
        for i in range(first + 1, last):
            u[i] = (u[i] - u[first] * point[i]) / point[first]
    return u


@compiled
def urgency(starts: Array, point: Array, step: Array) -> float:
    """1 over the longest multiple of the step that stays in the cones."""
    worst = 0.0
    for cone in range(len(starts) - 1):
        first, last = starts[cone], starts[cone + 1]
        if last - first == 1:
            worst = max(worst, -step[first] / point[first])
            continue
        size = np.sqrt(_determinant(point, first, last))
        height = (point[first] * step[first] - _tail(point, step, first, last)) / size
        multiple, squares = (height + step[first]) / (point[first] + size), 0.0
        for i in range(first + 1, last):
            squares += (step[i] - multiple * point[i]) ** 2
        worst = max(worst, (np.sqrt(squares) - height) / size)
    return worst
