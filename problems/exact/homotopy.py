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
from polarfit.problems.exact.events import A_RATE, C_RATE, CEILING, FLOOR, NOISE, A, C, loops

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
        self.state, self.residual, self.mu = np.zeros((7, count)), np.zeros(len(y)), 0.0
        self.state[FLOOR] = self.slopes[(self.kinks < 0).sum(axis=0), np.arange(count)]
        self.state[CEILING] = self.slopes[(self.kinks <= 0).sum(axis=0), np.arange(count)]
        self.excluded = np.zeros(count, dtype=bool)  # the basis's members, and columns seen to depend on them
        self.rate, self.loops = np.zeros(0), loops(many=count > 30)  # the rate of each member
        self.c_rate = self.basis.residual @ self.basis.G

    def _remove(self, positions: Array) -> None:
        for position in positions[::-1]:
            self.basis.remove(position)
        self.excluded[:] = False
        self.excluded[self.basis.members] = True

    def _find_direction(self, at_kink: bool) -> None:
        basis, state = self.basis, self.state
        if at_kink:
            self._remove(np.flatnonzero((state[FLOOR] < state[CEILING])[basis.members]))
            self.rate, self.c_rate = basis.coefficients(), basis.residual @ basis.G
        heading = np.zeros(len(self.norms))  # the sign that a member's rate must have, if it sits at a kink
        for _ in range(10 * len(heading)):
            if (j := self.loops.strongest_pull(state, self.c_rate, self.excluded)) < 0:
                return
            if basis.add(j):
                if state[FLOOR, j] < state[CEILING, j]:
                    heading[j] = 1 if self.c_rate[j] > 0 else -1
                self._restore_signs(heading)
                self.c_rate = basis.residual @ basis.G
            self.excluded[j] = True
        raise ConvergenceError(f"the exact path cycles at lam = {self.y_norm / self.mu:g}; use path")

    def _restore_signs(self, heading: Array) -> None:
        """Move from the last direction toward the least squares one, dropping members that would turn back."""
        feasible = np.concatenate([self.rate, [0.0]])
        while True:
            self.rate, signs = self.basis.coefficients(), heading[self.basis.members]
            wrong = ((signs * self.rate <= 10 * NOISE * largest(self.rate)) & (signs != 0)).nonzero()[0]
            if not len(wrong):
                return
            have, want = (signs * feasible)[wrong], np.minimum(signs * self.rate, 0)[wrong]
            reach = have / np.maximum(have - want, 1e-300)
            first = wrong[[reach.argmin()]]
            feasible = np.delete(feasible + reach.min() * (self.rate - feasible), first)
            self._remove(first)

    def segments(self) -> Iterator[Segment]:
        """The pieces in turn, in the caller's units. Events that differ only by round-off share a knot."""
        state, basis, size, at_kink = self.state, self.basis, self.y_norm, False
        to_caller = np.array([1 / self.norms, size / self.norms, self.norms, self.norms, size * self.norms])
        for _ in range(200 * (len(self.norms) + 10)):
            self._find_direction(at_kink)
            step = self.loops.next_event(state, self.kinks, basis.members, self.rate)
            if step > _SAME_KNOT * self.mu:
                a, a_rate, c, c_rate = (state[row] * to_caller[row] for row in (A, A_RATE, C, C_RATE))
                yield Segment(self.mu / size, a, a_rate, c, c_rate, self.residual, basis.residual * size)
            if step == np.inf:
                return
            if self.one_way:
                self.slopes[:, basis.members], self.kinks[:, basis.members] = (
                    state[C, basis.members],
                    [[-np.inf], [np.inf]],
                )
            self.mu, self.residual = self.mu + step, self.residual + step * basis.residual
            at_kink = self.loops.advance(state, self.kinks, self.slopes, basis.members, step, self.mu)
        raise ConvergenceError("the exact path did not end; use path")


def lasso_homotopy(X: Array, y: Array, lower: Array, upper: Array, one_way: bool = False) -> Homotopy:
    return Homotopy(X, y, np.zeros((2, len(lower))), np.array([lower, lower, upper]), one_way)
