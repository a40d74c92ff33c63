"""How far given coefficients are from meeting the optimality conditions."""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.caching import cached_property
from polarfit.problems.problem import Problem

# A trust region that doubles crosses any range of doubles that occurs in this many steps.
_MOST_STEPS = 400


def _best_intercept(problem: Problem, eta: Array) -> Array:
    """Newton's method in a trust region, which doubles while the loss still falls at the end of a step."""
    loss, k = problem.objective.loss, problem.loss.outputs
    if loss.is_quadratic:
        return loss.shifted(eta).baseline()
    level, radius = -np.median(eta, axis=0), 1.0
    with np.errstate(all="ignore"):
        level = min(level, loss.shifted(eta).baseline(), key=lambda c: np.nan_to_num(loss.value(eta + c), nan=np.inf))
        for _ in range(_MOST_STEPS):
            at = eta + level
            force = loss.residual(at).sum(axis=0)
            hessian = np.array([loss.hessian(at)(np.broadcast_to(unit, at.shape)).sum(axis=0) for unit in np.eye(k)])
            if not (force.any() and np.isfinite(force + hessian).all()):
                break
            step = np.linalg.lstsq(hessian + largest(force) / radius * np.eye(k), force)[0]
            # Past the minimum along the step, the slope is no steeper than at its start unless the step is too long.
            slope = loss.residual(at + step).sum(axis=0) @ step
            level, radius = (level + step, 2 * radius) if slope > -0.5 * force @ step else (level, radius / 4)
            if largest(step) <= 4 * EPS * max(1.0, largest(level)):
                break
    return level


def solver_variables(problem: Problem, coef: Array, intercept: Array | None) -> Array:
    """The solver's x for coefficients in the units of X. A missing intercept is the best one for them."""
    design, by_output = problem.design, coef.reshape(problem.p, -1)
    working = (by_output * design.scale[:, None]).ravel()
    if not problem.intercept:
        return problem.relative(working)
    if intercept is None:
        working = problem.relative(working)
        return np.append(working, _best_intercept(problem, design.apply(working.reshape(by_output.shape))))
    centred = intercept - problem.baseline + (design.shift + design.centre) @ by_output
    return problem.relative(np.append(working, centred))


class Candidate:
    """Coefficients to be judged. Distances are in units in which every column, and y, has size 1.

    Each condition is measured by a projection or a proximal step, so it is continuous in the coefficients.
    """

    def __init__(self, problem: Problem, lam: float, x: Array) -> None:
        self.problem, self.lam, self.x = problem, lam, x
        self.program, self.count = problem.program.at(lam), problem.form.dim
        self.units = problem.program.units[: len(x)].copy()
        if (own := self.units[: self.count]).max() <= 4 * own.min():
            own[:] = own.min()
        with np.errstate(all="ignore"):
            self.force = -problem.objective.gradient(x)
        # The gradient step of length 1 in these units.
        self.push = np.nan_to_num(self.force * self.units**2 / self.program.value_unit, nan=0, posinf=0, neginf=0)
        self.overflows = not np.isfinite(self.force).all()

    def _prox(self, point: Array, lam: float) -> Array:
        """The proximal step in the metric of the units. It is itself a problem, with a diagonal design."""
        problem, count = self.problem, self.count
        if problem.blocks is not None and problem.blocks.balls is None:
            metric = self.units**2 / self.program.value_unit
            nearest = problem.blocks.nearest_subgradients(np.array([lam]), 0 * point[None], point[None] / metric)
            return point - metric * nearest[0]
        root = np.sqrt(self.program.value_unit) / self.units[:count]
        if not np.ptp(root) and problem.prox_plan is not None:
            return np.append(problem.penalty_set.prox(point[:count], lam / root[0] ** 2), point[count:])
        if np.ptp(root):
            step = Problem(sparse.diags_array(root), root * point[:count], problem.penalty_set).solve(lam)
        else:
            step = Problem(None, point[:count], problem.penalty_set).solve(lam / root[0] ** 2)
        return np.append(step.coef, point[count:])

    @cached_property
    def stationarity(self) -> Array:
        """The move of each variable in one proximal gradient step, which is 0 only at a solution."""
        if self.overflows:
            return np.full(len(self.x), np.inf)
        return np.abs(self._prox(self.x + self.push, self.lam) - self.x) / self.units

    @cached_property
    def dual_infeasibility(self) -> Array:
        """What is left of X'r after projecting it on lam * K."""
        return np.full(len(self.x), np.inf) if self.overflows else np.abs(self._prox(self.push, self.lam)) / self.units

    @cached_property
    def feasible(self) -> Array:
        """The nearest point at which the penalty is finite."""
        return self.x if self.problem.form.C.bounded else self._prox(self.x, 0.0)

    @property
    def primal_infeasibility(self) -> Array:
        return np.abs(self.feasible - self.x) / self.units

    @cached_property
    def penalty(self) -> float:
        """h_K at the nearest feasible point."""
        form, b = self.problem.form, self.feasible[: self.count]
        return float(self.problem.penalty_set.support(b)) if form.hidden else form.C.support(form.A @ b)

    @cached_property
    def objective(self) -> float:
        with np.errstate(all="ignore"):
            value = self.problem.objective.value(self.feasible) + (self.lam and self.lam * self.penalty)
        return np.inf if np.isnan(value) else value

    @property
    def matching_lam(self) -> float:
        """The only lam at which the coefficients can be optimal, by complementary slackness; NaN if h is 0."""
        pull = float(self.force[: self.count] @ self.feasible[: self.count])
        return pull / self.penalty if 0 < self.penalty < np.inf else np.nan
