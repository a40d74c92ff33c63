"""Projection on a set that need not be convex: some points, or a curve."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize
from scipy.spatial import KDTree

from polarfit.penalties.arrays import Array, as_array, as_flag, as_vector, frozen

CURVE_POINTS = 2001
# Distances that agree to this share of the coordinates' size are tied, as round-off would leave them.
_TIED = 1e-11
# A minimum of a distance is located to about the square root of round-off, so nearer points are the same one.
SAME_POINT = 1e-6


def unit_rows(points: Array, name: str) -> Array:
    lengths = np.linalg.norm(points, axis=-1, keepdims=True)
    if not lengths.all():
        raise ValueError(f"{name} is 0 somewhere, where it has no direction")
    return points / lengths


def read_points(A: Any, angular: bool) -> Array:
    points = as_array(A, "the points")
    if points.ndim != 2 or not points.size:
        raise ValueError(f"give a function, or a matrix with a point in each row; this has shape {points.shape}")
    return unit_rows(points, "a point") if angular else points


class Curve:
    """A function of one number, sampled evenly over its span."""

    def __init__(self, x: Callable[[float], ArrayLike], span: Any, angular: bool) -> None:
        if span is None or not np.less(*(span := as_vector(span, "span", 2))):
            raise ValueError("a curve needs span=(start, stop), with start < stop")
        self._x, self._angular, self.grid = x, angular, np.linspace(span[0], span[1], CURVE_POINTS)
        self.points = np.array([self(t) for t in self.grid])

    def __call__(self, t: float) -> Array:
        point = as_vector(self._x(t), "x(t)")
        return unit_rows(point, "x(t)") if self._angular else point

    def _refined(self, y: Array, at: int) -> Array:
        """The nearest point between the neighbours of a sample."""
        low, high = self.grid[max(at - 1, 0)], self.grid[min(at + 1, CURVE_POINTS - 1)]
        step = 1e-3 * (high - low)

        def slope(t: float) -> float:
            return float((self(t) - y) @ (self(min(t + step, high)) - self(max(t - step, low))))

        # A change of sign is located to round-off, where a search on the distance would lose half of the digits.
        found = [self.points[at]]
        with suppress(ValueError):
            found.insert(0, self(optimize.brentq(slope, low, high, xtol=1e-14 * (high - low))))
        return min(found, key=lambda point: float(np.linalg.norm(point - y)))

    def candidates(self, y: Array) -> Array:
        """Every local minimum of the distance that could be the least."""
        distances = np.linalg.norm(self.points - y, axis=1)
        padded, spacing = np.pad(distances, 1, constant_values=np.inf), np.diff(self.points, axis=0)
        local = (distances <= padded[:-2]) & (distances <= padded[2:])
        close = distances <= distances.min() + np.linalg.norm(spacing, axis=1).max()
        return np.array([self._refined(y, int(at)) for at in np.flatnonzero(local & close)])


def distinct(points: Array, radius: float) -> Array:
    """The points, without any that lie within the radius of an earlier one."""
    return np.delete(points, KDTree(points).query_pairs(radius, output_type="ndarray")[:, 1], axis=0)


def nearest_points(A: Any, y: ArrayLike, span: tuple[float, float] | None = None, angular: bool = False) -> Array:
    """All the points of A that are nearest to y, one in each row. Several rows mean that the projection is not unique.

    A is a matrix with a point in each row, or a curve x(t) over a `span` (start, stop). A curve is searched at 2,001
    values of t and then refined, so it must not turn between them. If `angular`, A and y are scaled to the unit
    sphere, and the nearest points maximize x'y. There is one row whenever y is closer than `critical_radius`.

    >>> nearest_points(lambda t: [2 * np.cos(t), np.sin(t)], [0.75, 0], span=(0, 2 * np.pi)).round(6)
    array([[ 1.      ,  0.866025],
           [ 1.      , -0.866025]])
    """
    angular, y = as_flag(angular, "angular"), as_vector(y, "y")
    curve = Curve(A, span, angular) if callable(A) else None
    if curve is None and span is not None:
        raise ValueError("span goes with a curve, and A is a matrix of points")
    points = read_points(A, angular) if curve is None else curve.points
    if points.shape[1] != len(y):
        raise ValueError(f"y has {len(y)} coordinates, but the points of A have {points.shape[1]}")
    y, extent = unit_rows(y, "y") if angular else y, np.ptp(points, axis=0).max()
    points = points if curve is None else curve.candidates(y)
    distances = np.linalg.norm(points - y, axis=1)
    tied = points[distances <= distances.min() * (1 + _TIED) + 4 * np.spacing(np.abs(y).max())]
    return frozen(distinct(tied, 0 if curve is None else SAME_POINT * extent))


def radius_of_points(A: Any, angular: bool) -> float:
    """Half the least distance, or angle, between two distinct points."""
    points = np.unique(read_points(A, angular), axis=0)
    points = distinct(points, _TIED) if angular else points
    if len(points) == 1:
        return np.inf
    half = KDTree(points).query(points, 2)[0][:, 1].min() / 2
    return float(np.arcsin(min(half, 1)) if angular else half)
