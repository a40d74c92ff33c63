"""Taylor's generalized gradient iteration:  x+ = prox(x - gradient / L, lam / L),  and two ways to speed it up."""

from collections.abc import Iterator

import numpy as np

from polarfit.penalties.arrays import Array, Matrix, Sparse, largest
from polarfit.penalties.caching import cached_property
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.solver.anderson import Anderson
from polarfit.penalties.solver.program import Point
from polarfit.problems.program import Program

# A step of this share of x is round-off.
ROUND_OFF = 2e-15
# L doubles at most this often in one step, which is enough to come back from an overflow.
_MOST_DOUBLINGS = 200
# L shrinks by the first factor after a step that met less than the second share of it.
_LONGER, _TIMID = 0.9, 0.5
# Up to this many entries, or ten times as many of a sparse X, a copy for each lam costs less than it saves.
_MOST_COPIED = 200_000
# Anderson's memory.
_MEMORY = 25


class ProxSteps:
    """The gradient step, with L adapted to the curvature that the steps meet."""

    def __init__(self, program: Program, plan: Plan, lam: float) -> None:
        self.objective, self.plan, self.lam, self.count = program.objective, plan, lam, program.coef_count
        self.form, loss, norms = program.form, self.objective.loss, program.design.norms
        self.L = loss.typical_curvature * largest(norms) ** 2 + program.ridge or 1.0
        self.least_curvature = loss.typical_curvature * norms.min(initial=np.inf, where=norms > 0) ** 2 + program.ridge
        self.least_curvature = min(self.least_curvature, self.L)
        # The intercept's column is scaled to match the others.
        self.metric = np.ones(self.objective.size)
        self.metric[self.count :] = loss.typical_curvature * loss.weights.sum() / self.L
        self._units = self.metric * self.objective.finite_units / self.objective.value_unit

    @cached_property
    def _columns(self) -> tuple[Matrix, Matrix] | None:
        """A small X with its centres and intercept folded in, and its transpose, for products with less overhead."""
        objective, design = self.objective, self.objective.design
        if design.is_matrix_free or design.entries > _MOST_COPIED * (1 + 9 * design.is_sparse):
            return None
        columns = objective.feature_columns(np.arange(len(objective.norms)))
        return columns, columns.T

    def _predictor(self, x: Array) -> Array:
        if self._columns is None:
            return self.objective.predictor(x)
        return self._columns[0] @ x.reshape(-1, self.objective.outputs)

    def _descent(self, x: Array, residual: Array) -> Array:
        descent = (self.objective.forces(residual) if self._columns is None else self._columns[1] @ residual).ravel()
        if self.objective.ridge:
            descent[: self.count] -= self.objective.ridge * x[: self.count]
        return descent

    def step(self, x: Array, descent: Array, L: float) -> Point:
        """h is homogeneous, so the prox is always that of lam h, whose scaled set can be kept."""
        new = L * x + descent / self.metric
        new[: self.count], v = self.plan.prox(new[: self.count], self.lam)
        return Point(new / L, v)

    def size(self, move: Array) -> float:
        """In the program's own units."""
        return self.L * largest(move * self._units)

    @cached_property
    def _adjoint(self) -> Sparse:
        return self.form.M.T

    def subgradient(self, point: Point) -> Array:
        return np.append(self._adjoint @ point.v, np.zeros(len(point.x) - self.count))

    def value(self, x: Array) -> float:
        """The objective, and inf outside the penalty's domain."""
        C, t = self.form.C, self.form.M @ x[: self.count]
        return (
            self.objective.value(x) + self.lam * C.support(t) if C.bounded or not C.domain_excess(t).any() else np.inf
        )

    def with_momentum(self, x: Array, accelerated: bool) -> Iterator[tuple[Point, float]]:
        """Each iterate with its multiplier, and the size of its step. Momentum restarts when it points uphill."""
        objective, loss, count, metric = self.objective, self.objective.loss, self.count, self.metric
        eta = self._predictor(x)
        ahead, eta_ahead, momentum = x, eta, 1.0
        while True:
            descent = self._descent(ahead, residual := loss.residual(eta_ahead))
            for _ in range(_MOST_DOUBLINGS):
                new = (point := self.step(ahead, descent, self.L)).x
                move, eta_new = new - ahead, self._predictor(new)
                size = move @ (weighted := metric * move)
                change = eta_new - eta_ahead
                met = np.vdot(change, loss.w * change if loss.is_quadratic else residual - loss.residual(eta_new))
                met += objective.ridge and objective.ridge * move[:count] @ move[:count]
                if met <= 1.001 * self.L * size or largest(move) <= ROUND_OFF / 2 * largest(new):
                    break
                self.L *= 2
            yield point, self.size(move)
            advance = new - x
            if not accelerated or weighted @ advance < 0:
                momentum = 1.0
            momentum, previous = (1 + (1 + 4 * momentum**2) ** 0.5) / 2, momentum
            weight = (previous - 1) / momentum
            ahead, eta_ahead = new + weight * advance, eta_new + weight * (eta_new - eta)
            x, eta = new, eta_new
            self.L *= _LONGER if met < _TIMID * self.L * size else 1.0

    def by_anderson(self, x: Array) -> Iterator[tuple[Point, float]]:
        """The same for Anderson's iterates. On one face they act as a Krylov method."""
        anderson = Anderson(len(x), _MEMORY)
        while True:
            found = self.step(x, self._descent(x, self.objective.loss.residual(self._predictor(x))), self.L)
            yield found, self.size(move := found.x - x)
            x = anderson.next(x, move)
