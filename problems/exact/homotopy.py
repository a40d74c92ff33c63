"""Follow the minimizer of  0.5 ||mu y - G a||^2 + sum_j phi_j(a_j)  as mu = 1 / lam grows from 0.

Each phi_j is convex and piecewise linear, with at most two kinks. That covers the lasso, where
phi_j is a weighted absolute value, and the dual of the generalized lasso, where it confines a_j to an
interval. At every knot the new direction is a least squares fit of y under sign constraints, which
Lawson and Hanson's method finds however many events coincide.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.problems.exact.basis import Basis

# With unit columns and a unit y, anything below this is round-off.
_NOISE = 1e-13
_SAME_KNOT = 1e-11


class Segment(NamedTuple):
    """A linear piece, from `mu` on. The `rate`s are derivatives in mu."""

    mu: float
    a: Array
    a_rate: Array
    c: Array  # G' times the residual
    c_rate: Array
    residual: Array
    residual_rate: Array


class Homotopy:
    """phi_j has the `slopes` below, between and above its two `kinks`, which enclose 0.

    With `one_way`, a variable that starts to move loses its kink, as in least angle regression.
    """

    def __init__(self, G: Array, y: Array, kinks: Array, slopes: Array, one_way: bool = False) -> None:
        self.norms = np.sqrt(np.einsum("ij,ij->j", G, G))
        self.norms[self.norms == 0] = 1
        self.y_norm, self.one_way = float(np.sqrt(y @ y)) or 1.0, one_way
        self.basis = Basis(np.divide(G, self.norms, order="F"), y / self.y_norm)
        self.kinks, self.slopes = kinks * self.norms, slopes / self.norms
        count = G.shape[1]
        self.a, self.c, self.residual, self.mu = np.zeros(count), np.zeros(count), np.zeros(len(y)), 0.0
        self.floor, self.ceiling = np.zeros(count), np.zeros(count)  # the range of c at the present a
        self._update_ranges(np.arange(count))
        self.dependent = np.zeros(count, dtype=bool)
        self.rate = np.zeros(0)  # of the basis's members
        self._update_c_rate()

    def _update_ranges(self, which: Array) -> None:
        a, kinks = self.a[which], self.kinks[:, which]
        self.floor[which] = self.slopes[(a > kinks).sum(axis=0), which]
        self.ceiling[which] = self.slopes[(a >= kinks).sum(axis=0), which]

    def _update_c_rate(self) -> None:
        rate = self.basis.residual @ self.basis.G
        rate[self.basis.members] = 0
        rate[(np.abs(rate) <= _NOISE) | self.dependent] = 0
        self.c_rate = rate

    def _remove(self, positions: Array) -> None:
        for position in positions[::-1]:
            self.basis.remove(position)
        self.dependent[:] = False

    def _find_direction(self) -> None:
        basis = self.basis
        at_kink = np.flatnonzero(self.floor[basis.members] < self.ceiling[basis.members])
        if len(at_kink):
            self._remove(at_kink)
            self.rate = basis.coefficients()
            self._update_c_rate()
        rising, falling = self.c >= self.ceiling, self.c <= self.floor
        movable = np.flatnonzero(rising | falling)
        heading = np.zeros(len(self.a))  # the sign that a member's rate must have, if it sits at a kink
        for _ in range(10 * len(movable) + 1):
            pull = self.c_rate[movable]
            urge = np.where(pull > 0, rising[movable], falling[movable]) * np.abs(pull)
            if not urge.any():
                return
            j = movable[urge.argmax()]
            if basis.add(j):
                heading[j] = np.sign(self.c_rate[j]) * (self.floor[j] < self.ceiling[j])
                self._restore_signs(np.append(self.rate, 0.0), heading)
                self.dependent[j] = j not in basis.members
            else:
                self.dependent[j] = True
            self._update_c_rate()
        raise ConvergenceError(f"the exact path cycles at lam = {self.y_norm / self.mu:g}; use path")

    def _restore_signs(self, feasible: Array, heading: Array) -> None:
        """Move from a feasible direction toward the least squares one, dropping members that would turn back."""
        while True:
            self.rate, signs = self.basis.coefficients(), heading[self.basis.members]
            tiny = 10 * _NOISE * largest(self.rate)
            wrong = np.flatnonzero((signs * self.rate <= tiny) & (signs != 0))
            if not len(wrong):
                return
            have, want = (signs * feasible)[wrong], np.minimum(signs * self.rate, 0)[wrong]
            reach = have / np.maximum(have - want, 1e-300)
            first = wrong[[reach.argmin()]]
            feasible = np.delete(feasible + reach.min() * (self.rate - feasible), first)
            self._remove(first)

    def _next_event(self) -> tuple[float, Array, Array]:
        """The step in mu to the next event, and the limits toward which a and c move."""
        members = self.basis.members
        a, (low, high) = self.a[members], self.kinks[:, members]
        self.rate[np.abs(self.rate) <= 10 * _NOISE * largest(self.rate)] = 0
        above = np.where(a < low, low, np.where(a < high, high, np.inf))
        below = np.where(a > high, high, np.where(a > low, low, -np.inf))
        a_limit, c_limit = (
            np.where(self.rate > 0, above, below),
            np.where(self.c_rate > 0, self.ceiling, self.floor),
        )
        with np.errstate(divide="ignore", invalid="ignore"):
            speeds = np.concatenate([self.rate / (a_limit - a), self.c_rate / (c_limit - self.c)])
            return 1 / np.fmax.reduce(np.abs(speeds), initial=0.0), a_limit, c_limit

    def _advance(self, step: float, a_limit: Array, c_limit: Array) -> None:
        members = self.basis.members
        if self.one_way:
            moving = members[(self.a[members] == 0) & (self.rate != 0)]
            self.slopes[:, moving] = self.c[moving]
            self.kinks[:, moving] = [[-np.inf], [np.inf]]
        self.mu += step
        self.residual = self.residual + step * self.basis.residual
        a = self.a[members] + step * self.rate
        close = np.abs(a_limit - a) <= _NOISE * max(largest(a), largest(self.a))
        self.a[members] = np.where(close, a_limit, a)
        self.c += step * self.c_rate
        arrived = np.abs(c_limit - self.c) <= _NOISE * np.abs(self.c) + 1e-15 * self.mu
        np.copyto(self.c, c_limit, where=arrived & (self.c_rate != 0))
        self._update_ranges(members)

    def segments(self) -> Iterator[Segment]:
        """The pieces in turn, in the caller's units. Events that differ only by round-off share a knot."""
        for _ in range(200 * (len(self.a) + 10)):
            self._find_direction()
            step, a_limit, c_limit = self._next_event()
            if step > _SAME_KNOT * self.mu:
                a_rate, size = np.zeros(len(self.a)), self.y_norm
                a_rate[self.basis.members] = self.rate * size
                yield Segment(
                    self.mu / size,
                    self.a / self.norms,
                    a_rate / self.norms,
                    self.c * self.norms,
                    self.c_rate * (size * self.norms),
                    self.residual,
                    self.basis.residual * size,
                )
            if step == np.inf:
                return
            self._advance(step, a_limit, c_limit)
        raise ConvergenceError("the exact path did not end; use path")


def lasso_homotopy(X: Array, y: Array, lower: Array, upper: Array, one_way: bool = False) -> Homotopy:
    return Homotopy(X, y, np.zeros((2, len(lower))), np.array([lower, lower, upper]), one_way)
