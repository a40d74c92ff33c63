"""Follow the minimizer of  0.5 ||mu y - G a||^2 + sum_j phi_j(a_j)  as mu = 1 / lam grows from 0.

Each phi_j is convex and piecewise linear, with at most two kinks. That covers the lasso, where
phi_j is a weighted absolute value, and the dual of the generalized lasso, where it confines a_j to an
interval. At every knot the new direction is a least squares fit of y under sign constraints, which
Lawson and Hanson's method finds however many events coincide.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, aligned_zeros
from polarfit.penalties.errors import ConvergenceError
from polarfit.problems.exact.basis import Basis
from polarfit.problems.exact.events import COARSE, State, compiled_turn, turn

_SAME_KNOT = 1e-11


class Segment(NamedTuple):
    """A linear piece, from `mu` to `end`. Rates are derivatives in mu."""

    mu: float
    end: float
    columns: Array  # those to which a and its rate refer; the others are 0
    a: Array
    a_rate: Array


def _views(arrays: Any) -> Any:
    """Plain Python reads single numbers from a memoryview in a third of the time that NumPy takes."""
    whole = ("G", "coarse", "Q", "R", "residual", "rates", "feasible")
    return arrays._make(array if name in whole else memoryview(array) for name, array in zip(arrays._fields, arrays))


class Homotopy:
    """phi_j has the `slopes` below, between and above its two `kinks`, which enclose 0.

    With `one_way`, a variable that starts to move loses its kink, as in least angle regression.
    """

    def __init__(self, G: Array, y: Array, kinks: Array, slopes: Array, one_way: bool = False) -> None:
        self.norms, count = np.sqrt(np.einsum("ij,ij->j", G, G)), G.shape[1]
        self.norms[self.norms == 0] = 1
        self.y_norm, self.one_way, self.many = float(np.sqrt(y @ y)) or 1.0, one_way, count > 30
        self.basis, rows = Basis.empty(y / self.y_norm, count), np.divide(G.T, self.norms[:, None], order="C")
        coarse = aligned_zeros(count * (self.many and G.size > 50_000), len(y), np.int16)
        for first in range(0, len(coarse), 64):
            coarse[first : first + 64, : len(y)] = np.rint(COARSE * rows[first : first + 64])
        kinks, slopes = np.multiply(kinks, self.norms, order="C"), np.divide(slopes, self.norms, order="C")
        self.state = State(
            rows, coarse, kinks, slopes, np.zeros(len(y)), np.zeros(count, dtype=bool), *np.zeros((12, count))
        )
        self.state.floor[:] = slopes[(kinks < 0).sum(axis=0), np.arange(count)]
        self.state.ceiling[:] = slopes[(kinks <= 0).sum(axis=0), np.arange(count)]

    @property
    def residuals(self) -> tuple[Array, Array]:
        """The residual at the start of the latest segment, and its rate."""
        return self.state.residual, self.basis.residual * self.y_norm

    @property
    def pulled(self) -> Array:
        """Which columns are not orthogonal to the residual along the latest segment."""
        return (self.state.c != 0) | (self.state.c_rate != 0)

    def segments(self) -> Iterator[Segment]:
        """The pieces in turn, in the caller's units. Events that differ only by round-off share a knot."""
        state, basis, size, mu, step = self.state, self.basis, self.y_norm, 0.0, -1.0
        everything, to_caller = np.arange(len(self.norms)) if state.kinks.any() else None, 1 / self.norms
        next_step = partial(compiled_turn(), state, basis) if self.many else partial(turn, _views(state), _views(basis))
        for _ in range(200 * (len(self.norms) + 10)):
            if (step := next_step(mu, step, self.one_way)) < 0:
                raise ConvergenceError(f"the exact path cycles at lam = {size / mu:g}; use path")
            if step > _SAME_KNOT * mu:
                columns = basis.members[: basis.size[0]].copy() if everything is None else everything
                scale = to_caller[columns]
                a, a_rate = state.a[columns] * scale, state.a_rate[columns] * scale
                yield Segment(mu / size, (mu + step) / size, columns, a, a_rate * size)
            if step == np.inf:
                return
            mu += step
        raise ConvergenceError("the exact path did not end; use path")


def lasso_homotopy(X: Array, y: Array, lower: Array, upper: Array, one_way: bool = False) -> Homotopy:
    return Homotopy(X, y, np.zeros((2, len(lower))), np.array([lower, lower, upper]), one_way)
