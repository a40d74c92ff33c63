"""Trend filtering of scattered points: merge the repeats, and read the fit at other positions."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.named.differences import trend_filter
from polarfit.penalties.solver.certificate import TOLERANCE
from polarfit.problems.fit import Fit
from polarfit.problems.models.pattern import pattern_of
from polarfit.problems.models.splines import KnotSearch
from polarfit.problems.problem import Problem

# Positions this close, relative to the largest, differ by round-off alone, as 0.1 + 0.2 and 0.3 do.
_SAME = 8 * EPS
# Past this many pieces, a fit of the values is quicker than a search for the knots.
_MANY_PIECES = 40
# On more positions than this, the multipliers of one straight line can have too few digits for the certificate.
_LONG_LINE = 5000


class Smooth(NamedTuple):
    fit: Fit
    curve: Callable[[Array], Array]
    pieces: int


def _interpolated(positions: Array, values: Array, order: int, x: Array) -> Array:
    """Between two positions, the polynomial through the `order` + 1 that end at the right one."""
    if not order:
        return values[np.searchsorted((positions[1:] + positions[:-1]) / 2, x)]
    last = np.clip(np.searchsorted(positions, x), order, len(positions) - 1)
    differences, total, product = values, values[last], np.ones(len(x))
    for k in range(1, order + 1):  # Newton's form
        differences = np.diff(differences) / (positions[k:] - positions[:-k])
        product = product * (x - positions[last - k + 1])
        total = total + differences[last - k] * product
    return total


class Scatter:
    """The weighted mean at each distinct position. `firsts` has the row of a point at each."""

    def __init__(self, x: Array, y: Array, weights: Array, order: int) -> None:
        ranked = np.lexsort([weights, y, x])  # so that the order of the rows changes no sum
        x, y, weights = x[ranked], y[ranked], weights[ranked]
        is_first = np.r_[True, np.diff(x) > _SAME * largest(x)]
        starts, place = np.flatnonzero(is_first), np.cumsum(is_first) - 1
        self.positions, self.firsts, self.weights = x[starts], ranked[starts], np.bincount(place, weights)
        self.means = y[starts] + np.bincount(place, weights * (y - y[starts][place])) / self.weights
        self._order, self._pieces = min(order, len(starts) - 1), 1
        K = trend_filter(len(starts), order, self.positions)
        self._problem = Problem(None, self.means, K, sample_weight=self.weights)
        self._search = KnotSearch(self.positions, self.means, self.weights, self._order) if self._order else None

    def lambda_max(self) -> float:
        return float((self._search or self._problem).lambda_max())

    def _of_values(self, fit: Fit) -> Smooth:
        curve = partial(_interpolated, self.positions, fit.coef, self._order)
        return Smooth(fit, curve, pattern_of(fit.solution).counts.get("pieces", 1))

    def _by_values(self, lam: float) -> Smooth:
        return self._of_values(self._problem.solve(lam))

    def _by_knots(self, lam: float) -> Smooth:
        assert self._search is not None
        fit, spline = self._search.solve(lam)
        return Smooth(fit, spline.at, 1 + len(spline.jumps))

    def _solve(self, lam: float) -> Smooth:
        """Long pieces make the differences ill-conditioned, and many pieces the basis."""
        by_values = self._pieces > _MANY_PIECES or not lam
        first, second = (self._by_values, self._by_knots)[:: 1 if by_values else -1]
        try:
            smooth = first(lam)
        except ConvergenceError:
            smooth = second(lam)
        self._pieces = smooth.pieces
        return smooth

    def path(self, lams: Array) -> list[Smooth]:
        """At decreasing lams."""
        if self._order > 1:
            return list(map(self._solve, lams))
        if self._search and len(self.positions) > _LONG_LINE and lams[0] >= (1 - TOLERANCE) * self.lambda_max():
            return [self._by_knots(lams[0]), *(self.path(lams[1:]) if len(lams) > 1 else [])]
        try:
            return list(map(self._of_values, self._problem.path(lams)))
        except ConvergenceError:
            if self._search is None:
                raise
            return list(map(self._by_knots, lams))
