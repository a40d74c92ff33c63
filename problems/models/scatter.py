"""Trend filtering of scattered points: merge the repeats, and read the fit at other positions."""

from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.named.differences import trend_filter
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

# Positions this close, relative to the largest, differ by round-off alone, as 0.1 + 0.2 and 0.3 do.
_SAME = 8 * EPS


class Curve(NamedTuple):
    """The discrete spline through the values: between two positions, the polynomial through the `order` + 1 that
    end at the right one (Tibshirani, Divided differences, falling factorials, and discrete splines, 2022)."""

    positions: Array
    values: Array
    order: int

    def __call__(self, x: Array) -> Array:
        positions, order = self.positions, min(self.order, len(self.positions) - 1)
        if not order:
            return self.values[np.searchsorted((positions[1:] + positions[:-1]) / 2, x)]
        last = np.clip(np.searchsorted(positions, x), order, len(positions) - 1)
        # Newton's form, from the nearest position outward.
        differences, total, product = self.values, self.values[last], np.ones(len(x))
        for k in range(1, order + 1):
            differences = np.diff(differences) / (positions[k:] - positions[:-k])
            product = product * (x - positions[last - k + 1])
            total = total + differences[last - k] * product
        return total


class Scatter(NamedTuple):
    """The problem on the mean at each distinct position, and the first of the points at each."""

    problem: Problem
    positions: Array
    firsts: Array
    order: int

    @classmethod
    def of(cls, x: Array, y: Array, weights: Array, order: int) -> "Scatter":
        ranked = np.lexsort([weights, y, x])  # so that the order of the rows changes no sum
        x, y, weights = x[ranked], y[ranked], weights[ranked]
        is_first = np.r_[True, np.diff(x) > _SAME * largest(x)]
        starts, place = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        totals = np.bincount(place, weights)
        means = y[starts] + np.bincount(place, weights * (y - y[starts][place])) / totals
        problem = Problem(None, means, trend_filter(len(starts), order, x[starts]), sample_weight=totals)
        return cls(problem, x[starts], ranked[starts], order)

    def curve(self, fit: Fit) -> Curve:
        return Curve(self.positions, fit.coef, self.order)
