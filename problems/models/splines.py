"""Trend filtering as a lasso on the jumps of a discrete spline.

Differences of high order divide by the gaps between positions again and again, and so lose every digit where two
positions are close. The falling factorial basis, in which those differences are the coefficients, never divides.
"""

from dataclasses import replace
from math import factorial
from typing import NamedTuple

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import linalg

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sizes import check_dense
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE, Certificate
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

# Around each peak of the multiplier, the knots at these offsets join the working set too. The best is often nearby.
_AROUND = np.array([0, -1, 1, -3, 3, -10, 10])
# Rounds of iterative refinement of the dual point. Each gains the digits that the columns' conditioning leaves.
_REFINEMENTS = 3
# A multiplier within this share of lam is on its bound, with room to spare in the certificate.
_ON_BOUND = TOLERANCE / 10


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


def _near_peaks(excess: Array) -> Array:
    padded = np.pad(excess, 1)
    peaks = np.flatnonzero((excess > 0) & (excess >= padded[:-2]) & (excess >= padded[2:]))
    return np.clip(peaks[:, None] + _AROUND, 0, len(excess) - 1)


def _certificate(
    lam: float, residual: Array, change: Array, v: Array, knots: Array, jumps: Array, working: Certificate
) -> Certificate:
    """Weak duality over all the knots. The dual point is residual + change, shrunk until its v is within lam."""
    shrink = lam / largest(v) if largest(v) > lam else 1.0
    distance = (1 - shrink) * residual - shrink * change
    gap = float(distance @ distance / 2 + np.abs(lam * np.abs(jumps) - shrink * v[knots] * jumps).sum())
    return replace(
        working,
        gap=max(gap, working.gap),
        relative_gap=max(gap / (working.objective or 1.0), working.relative_gap),
        dual_infeasibility=max(1 - shrink, working.dual_infeasibility),
    )


class KnotSearch:
    """Solves on a working set of knots, and checks all the others by their multipliers. It remembers the last set."""

    def __init__(self, positions: Array, y: Array, weights: Array, order: int) -> None:
        self.positions, self.order, self.root = positions, order, np.sqrt(weights)
        self.knots, self.size = np.zeros(0, dtype=np.intp), np.linalg.norm(self.root * y)
        self.basis, self.triangle = np.linalg.qr(self._columns(self.knots))
        self._ends = np.column_stack([self._sums(column)[1] for column in self.basis.T])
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

    def _sums(self, residual: Array) -> tuple[Array, Array]:
        """The v with D'v equal to the weighted residual, by one running sum for each difference.

        Also the last entry of each sum. These are 0 if the residual is orthogonal to the polynomials.
        """
        v, x, ends = self.root * residual, self.positions, []
        for k in range(self.order + 1):
            sums = -np.cumsum(v * (x[k:] - x[:-k]) / k if k else v)
            v = sums[:-1]
            ends.append(sums[-1])
        return v, np.array(ends)

    def _multipliers(self, residual: Array) -> tuple[Array, Array]:
        """Those of the residual plus a polynomial, and that polynomial, which cancels what the sums leave over."""
        v, ends = self._sums(residual)
        polynomial = -self.basis @ np.linalg.solve(self._ends, ends)
        return v + self._sums(polynomial)[0], polynomial

    def lambda_max(self) -> float:
        return largest(self._multipliers(self.target)[0])

    def _dual(self, residual: Array, columns: Array, knots: Array, bounds: Array) -> tuple[Array, Array]:
        """Multipliers that meet their bounds at the knots, and the change of the residual that gives them.

        The sums magnify round-off in the residual into a smooth error, which its values at the knots reveal. The
        change that cancels it is too small to add to the residual, so it is summed apart.
        """
        v, change = self._multipliers(residual)
        basis, triangle = np.linalg.qr(columns)
        for _ in range(_REFINEMENTS * bool(len(knots))):
            step = basis @ linalg.solve_triangular(triangle, bounds - v[knots], trans="T")
            more, polynomial = self._multipliers(step)
            v, change = v + more, change + step + polynomial
        return v, change

    def solve(self, lam: float) -> tuple[Fit, Spline]:
        """The lasso on the triangular factor of the working columns, certified for all the knots, and its curve."""
        knots, count = self.knots, len(self.positions) - self.order - 1
        knots = knots if len(knots) else np.arange(count)[count // 2 :][:1]
        while True:
            truncated = self._columns(knots)[:, self.order + 1 :]
            columns = self._beyond_polynomials(truncated) if count else np.zeros((len(self.target), 1))
            factor = np.asarray(np.linalg.qr(np.column_stack([columns, self.target]), mode="r"))
            fit = Problem(factor[:, :-1], factor[:, -1], lasso(columns.shape[1])).solve(lam)
            used = np.flatnonzero(fit.coef)
            jumps, residual = fit.coef[used], self.target - columns @ fit.coef
            v, change = self._dual(residual, columns[:, used], knots[used], lam * np.sign(jumps))
            if not len(new := np.setdiff1d(_near_peaks(np.abs(v) - lam * (1 + _ON_BOUND)), knots)):
                break
            knots = np.union1d(knots, new)
        certificate = _certificate(lam, residual, change, v, knots[used], jumps, fit.certificate)
        if not certificate.ok:
            raise ConvergenceError(
                f"the trend of order {self.order} at lam = {lam:g} is too ill-conditioned on these positions to be "
                "certified; use a lower order, a larger alpha, or more even positions, such as their logarithms"
            )
        polynomial = linalg.solve_triangular(self.triangle, self.level - self.basis.T @ (truncated[:, used] @ jumps))
        self.knots = knots[used]
        fit = Fit(fit.problem, fit.lam, fit.solution._replace(certificate=certificate))
        return fit, self._spline(self.knots, polynomial, jumps)
