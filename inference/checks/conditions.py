"""How far given coefficients are from meeting the optimality conditions."""

from collections.abc import Sequence

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.caching import cached_property
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.smooth import Distance
from polarfit.penalties.solver.solve import polish
from polarfit.problems.problem import Problem


class Candidate:
    """Coefficients to be judged. Distances are in units in which every column, and y, has size 1.

    Each condition is measured by a projection or a proximal step, so it is continuous in the coefficients.
    """

    def __init__(self, problem: Problem, lam: float, x: Array, lag: Array | None = None) -> None:
        """The forces are taken at x + lag, where the lag is too small to store in x."""
        self.problem, self.lam, self.x = problem, lam, x
        self.scaled, self.count = problem.program.scaled.at(lam), problem.program.form.dim
        self.units = problem.program.scaled.units[: len(x)].copy()
        if (own := self.units[: self.count]).max() <= 4 * own.min():
            own[:] = own.min()
        with np.errstate(all="ignore"):
            self.force = -problem.program.objective.gradient(x, lag)
        self.overflows = not np.isfinite(self.force).all()

    @property
    def push(self) -> Array:
        """The gradient step of length 1 in these units."""
        return np.nan_to_num(self.force * self.units**2 / self.scaled.value_unit, nan=0, posinf=0, neginf=0)

    def _prox(self, point: Array, lam: float) -> Array:
        """The proximal step in the metric of the units. It is itself a problem, with a diagonal design."""
        problem, count = self.problem, self.count
        if (blocks := problem.program.penalty_blocks) is not None and blocks.balls is None:
            metric = self.units**2 / self.scaled.value_unit
            nearest = blocks.nearest_subgradients(np.array([lam]), 0 * point[None], point[None] / metric)
            return point - metric * nearest[0]
        root = np.sqrt(self.scaled.value_unit) / self.units[:count]
        if not np.ptp(root) and problem.program.prox_plan is not None:
            return np.append(problem.program.penalty.prox(point[:count], lam / root[0] ** 2), point[count:])
        if np.ptp(root):
            step = Problem(sparse.diags_array(root), root * point[:count], problem.program.penalty).solve(lam)
        else:
            step = Problem(None, point[:count], problem.program.penalty).solve(lam / root[0] ** 2)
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
        return self.x if self.problem.program.form.C.bounded else self._prox(self.x, 0.0)

    @property
    def primal_infeasibility(self) -> Array:
        return np.abs(self.feasible - self.x) / self.units

    @cached_property
    def penalty(self) -> float:
        """h_K at the nearest feasible point."""
        form, b = self.problem.program.form, self.feasible[: self.count]
        return float(self.problem.program.penalty.support(b)) if form.hidden else form.C.support(form.A @ b)

    @cached_property
    def objective(self) -> float:
        with np.errstate(all="ignore"):
            objective = self.problem.program.objective
            value = objective.loss.value(objective.predictor(self.feasible)) + objective.ridge_value(self.feasible)
            value += self.lam and self.lam * self.penalty
        return np.inf if np.isnan(value) else value

    @property
    def matching_lam(self) -> float:
        """The only lam at which the coefficients can be optimal, by complementary slackness; NaN if h is 0."""
        pull = float(self.force[: self.count] @ self.feasible[: self.count])
        return pull / self.penalty if 0 < self.penalty < np.inf else np.nan


class WithFurtherTerms(Candidate):
    """The proximal step also takes in a loss that is not smooth, and any constraints.

    Their multipliers in that step are the ones that suit the coefficients best, and they become part of the force.
    """

    def __init__(self, problem: Problem, lam: float, x: Array, lag: Array | None = None) -> None:
        super().__init__(problem, lam, x, lag)
        if not self.overflows:
            self._stepped, v, _ = self._step(x + self.push, lam, problem.program.further)
            self.force = problem.program.force(Point(x, v, lag))

    def _step(self, point: Array, lam: float, terms: Sequence[Term]) -> Point:
        M, C, offset, fixed = stack([Term(self.problem.program.form), *terms], len(point))
        step = ScaledProgram(Distance(point, self.units, self.scaled.value_unit), M, C, offset, fixed=fixed).at(lam)
        x, v, _ = polish(step, solve_primal(step)[0]).natural
        return Point(x[: len(point)], v)

    @cached_property
    def stationarity(self) -> Array:
        return np.full(len(self.x), np.inf) if self.overflows else np.abs(self._stepped - self.x) / self.units

    @cached_property
    def feasible(self) -> Array:
        terms = self.problem.program.constraint_terms
        if not terms:
            return self.x if self.problem.program.form.C.bounded else self._prox(self.x, 0.0)
        return self._step(self.x, 0.0, terms).x


def candidate_for(problem: Problem, lam: float, x: Array, lag: Array | None = None) -> Candidate:
    return (WithFurtherTerms if problem.program.further else Candidate)(problem, lam, x, lag)
