"""Taylor's generalized gradient iteration: a gradient step, and then what is left after projecting on K."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.prox.plan import Plan
from polarfit.penalties.solver.program import Point
from polarfit.problems.objective import Objective

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


class _LazyProducts:
    """Products with X that mostly read only the columns in use. The other forces are then a few steps old."""

    def __init__(self, objective: Objective) -> None:
        self.objective, self.age, self.held = objective, 0, np.zeros(len(objective.norms), dtype=bool)
        self.features, self.columns, self.pull = (
            np.zeros(0, dtype=np.intp),
            np.zeros((objective.design.rows, 0)),
            np.zeros(0),
        )

    def predictor(self, x: Array) -> Array:
        coef = x.reshape(len(self.held), -1)
        used = np.logical_or.reduce(coef != 0, axis=1)
        if (used > self.held).any():
            self.age = 0
            if 2 * np.count_nonzero(used) > len(used):
                return self.objective.predictor(x)
            # Columns that come and go stay, so that they are not copied again and again.
            self.held = used | self.held if 2 * np.count_nonzero(used) > len(self.features) else used
            self.features = np.flatnonzero(self.held)
            self.columns = self.objective.feature_columns(self.features)
        return self.columns @ coef[self.features]

    def forces(self, residual: Array) -> Array:
        if self.age % 10 == 0:
            self.pull = self.objective.forces(residual)
        else:
            self.pull[self.features] = self.columns.T @ residual
        self.age += 1
        return self.pull.copy()


def iterate(
    problem: Problem, plan: Plan, lam: float, x: Array, accelerated: bool = True, lazy: bool = False
) -> Iterator[tuple[Point, float]]:
    """Each iterate with its multiplier, and the size of its step in the problem's own units.

    The step size adapts to the curvature that the steps meet. Momentum restarts when it points uphill.
    """
    objective, loss, count = problem.objective, problem.objective.loss, problem.coef_count
    stiffness = loss.typical_curvature * largest(objective.design.norms) ** 2 + objective.ridge or 1.0
    # The intercept's column is scaled to match the others.
    metric = np.ones(objective.size)
    metric[count:] = loss.typical_curvature * loss.weights.sum() / stiffness
    products = _LazyProducts(objective) if lazy else objective
    eta = products.predictor(x)
    ahead, eta_ahead, momentum = x, eta, 1.0
    while True:
        residual = loss.residual(eta_ahead)
        force = products.forces(residual).ravel()
        force[:count] -= objective.ridge * ahead[:count]
        for _ in range(200):
            new = ahead + force / (stiffness * metric)
            new[:count], v = plan.prox(new[:count], lam / stiffness)
            move, eta_new = new - ahead, products.predictor(new)
            size, change = move @ (metric * move), eta_new - eta_ahead
            met = np.vdot(change, residual - loss.residual(eta_new)) + objective.ridge * move[:count] @ move[:count]
            if met <= 1.001 * stiffness * size or largest(move) <= 1e-15 * largest(new):
                break
            stiffness *= 2
        yield (
            Point(new, stiffness * v),
            stiffness * largest(metric * move * objective.finite_units) / objective.value_unit,
        )
        if not accelerated or move @ (metric * (new - x)) < 0:
            momentum = 1.0
        momentum, previous = (1 + np.sqrt(1 + 4 * momentum**2)) / 2, momentum
        weight = (previous - 1) / momentum
        ahead, eta_ahead = new + weight * (new - x), eta_new + weight * (eta_new - eta)
        x, eta, stiffness = new, eta_new, stiffness * (0.9 if met < 0.5 * stiffness * size else 1.0)
