"""Trend filtering as a lasso on the jumps of a discrete spline.

Differences of high order divide by the gaps between positions again and again, and so lose every digit where two
positions are close. The falling factorial basis, in which those differences are the coefficients, never divides.
"""

from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sizes import check_dense
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

# Around each peak of the multiplier, the knots at these offsets join the working set too. The best is often nearby.
_AROUND = np.array([0, -1, 1, -3, 3, -10, 10])
# Multipliers whose round-off is more than this share of lam cannot tell which knots are missing.
_COARSEST = 1e-5


class Spline(NamedTuple):
    """A polynomial plus a truncated one for each knot, which vanishes at that knot's row of `roots`.

    Each is truncated toward the nearer end of the `span`, which keeps the columns apart.
    """

    span: tuple[float, float]
    roots: Array
    polynomial: Array
    jumps: Array

    def columns(self, x: Array) -> Array:
        (low, high), order = self.span, self.roots.shape[1]
        knots = self.roots[:, -1]
        truncated = ((x[:, None] > knots) - 1.0 * (knots < (low + high) / 2)) / factorial(order)
        for root in self.roots.T:
            truncated *= x[:, None] - root
        return np.hstack([legvander((2 * x - low - high) / (high - low), order), truncated])

    def at(self, x: Array) -> Array:
        return self.columns(x) @ np.r_[self.polynomial, self.jumps]


class KnotSearch:
    """Solves on a working set of knots, and checks all the others by their multipliers. It remembers the last set."""

    def __init__(self, positions: Array, y: Array, weights: Array, order: int) -> None:
        self.positions, self.order, self.root = positions, order, np.sqrt(weights)
        self.knots, self.size = np.zeros(0, dtype=np.intp), np.linalg.norm(self.root * y)
        self.basis, self.triangle = np.linalg.qr(self._columns(self.knots))
        self.level = self.basis.T @ (self.root * y)
        self.target = self._beyond_polynomials(self.root * y - self.basis @ self.level)
        if np.linalg.norm(self.target) <= ROUND_OFF * self.size:
            self.target[:] = 0

    def _spline(self, knots: Array, polynomial: Array, jumps: Array) -> Spline:
        roots = self.positions[knots[:, None] + np.arange(1, self.order + 1)]
        return Spline((self.positions[0], self.positions[-1]), roots, polynomial, jumps)

    def _columns(self, knots: Array) -> Array:
        advice = "use order 1, a larger alpha, or positions that are rounded to fewer distinct values"
        check_dense(len(self.positions), len(knots), "a trend with this many knots", advice)
        return self.root[:, None] * self._spline(knots, knots[:0], knots[:0]).columns(self.positions)

    def _beyond_polynomials(self, values: Array) -> Array:
        return values - self.basis @ (self.basis.T @ values)

    def _multipliers(self, residual: Array) -> Array:
        """The v with D'v equal to the weighted residual, by one running sum for each difference."""
        v, x = -np.cumsum(self.root * self._beyond_polynomials(residual))[:-1], self.positions
        for k in range(1, self.order + 1):
            v = -np.cumsum(v * (x[k:] - x[:-k]) / k)[:-1]
        return v

    def lambda_max(self) -> float:
        return largest(self._multipliers(self.target))

    def _entering(self, residual: Array, lam: float, knots: Array) -> Array:
        """The knots near each peak of a multiplier past lam, by more than the error that those in use show."""
        excess = np.abs(self._multipliers(residual)) - lam
        if (error := excess[knots].max(initial=0.0)) > _COARSEST * lam:
            raise ConvergenceError(
                f"the trend of order {self.order} at lam = {lam:g} is too ill-conditioned on these positions to be "
                "checked; use a lower order, a larger alpha, or more even positions, such as their logarithms"
            )
        excess -= max(TOLERANCE * lam, 2 * error)
        padded = np.pad(excess, 1)
        peaks = np.flatnonzero((excess > 0) & (excess >= padded[:-2]) & (excess >= padded[2:]))
        return np.setdiff1d(np.clip(peaks[:, None] + _AROUND, 0, len(excess) - 1), knots)

    def solve(self, lam: float) -> tuple[Fit, Spline]:
        """The certified lasso on the triangular factor of the working columns, and its curve."""
        knots, count = self.knots, len(self.positions) - self.order - 1
        knots = knots if len(knots) else np.arange(count)[count // 2 :][:1]
        while True:
            truncated = self._columns(knots)[:, self.order + 1 :]
            columns = self._beyond_polynomials(truncated) if count else np.zeros((len(self.target), 1))
            factor = np.asarray(np.linalg.qr(np.column_stack([columns, self.target]), mode="r"))
            fit = Problem(factor[:, :-1], factor[:, -1], lasso(columns.shape[1])).solve(lam)
            if not count or not len(new := self._entering(self.target - columns @ fit.coef, lam, knots)):
                break
            knots = np.union1d(knots, new)
        jumps = fit.coef[: len(knots)]
        polynomial = linalg.solve_triangular(self.triangle, self.level - self.basis.T @ (truncated @ jumps))
        self.knots = knots[jumps != 0]
        return fit, self._spline(self.knots, polynomial, jumps[jumps != 0])
