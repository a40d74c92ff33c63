"""Certify a candidate from its witness, without trusting whatever produced it."""

import math
from dataclasses import dataclass, replace

import numpy as np

from polarfit.penalties.arrays import EPS, Array, dense, largest
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Face
from polarfit.penalties.solver.program import Point, Program

TOLERANCE = 1e-10
# A part of M x this small, relative to the dual side, cannot be told from a kink of the penalty.
SLACK = 1e-12


@dataclass(frozen=True)
class Certificate:
    """Evidence that a solution is optimal. The residuals are relative, so they have no units.

    Attributes:
        objective: the primal value.
        gap: a bound on the objective minus the optimum, at a dual point that is feasible to
            round-off. It is inf if there is no such point.
        relative_gap: the gap over the size of the objective.
        stationarity: how far the gradient of the loss is from being cancelled by the multiplier.
        primal_infeasibility: how far the coefficients are from the face that the multiplier
            selects, and from the domain of the penalty.
        dual_infeasibility: how far the multiplier is outside its set.

    >>> import polarfit as pf
    >>> pf.Problem(None, [3, 1], pf.lasso(2)).solve(2).certificate.dual_objective
    4.5
    """

    objective: float
    gap: float
    relative_gap: float
    stationarity: float
    primal_infeasibility: float
    dual_infeasibility: float

    @property
    def dual_objective(self) -> float:
        return self.objective - self.gap

    @property
    def kkt_residual(self) -> float:
        residuals = self.stationarity, self.primal_infeasibility, self.dual_infeasibility
        return math.nan if math.isnan(sum(residuals)) else float(max(residuals))

    @property
    def ok(self) -> bool:
        """Whether the gap and every residual are 1e-10 or better."""
        return self.kkt_residual <= TOLERANCE and self.relative_gap <= TOLERANCE

    def __repr__(self) -> str:
        return f"Certificate(ok={self.ok}, relative_gap={self.relative_gap:.1e}, kkt_residual={self.kkt_residual:.1e})"


class Witness:
    """A point, with w = v + step * (M x + offset) split into a multiplier in C and a part t normal to C there.

    The point is optimal when t = M x + offset and the multiplier cancels the gradient.
    """

    def __init__(self, program: Program, point: Point, doubt: float = 0.0) -> None:
        """`doubt` is an error in the fit that has been detected although the residuals do not show it."""
        self.program, self.point, self.doubt = program, point, doubt
        C = program.C
        self.image = program.image(point.x)
        self.gradient, self.dual_unit = program.gradient(point.x, point.lag)
        # Each block's step brings its two sides to one size, so that neither is lost in their sum.
        self.dual_sizes = np.maximum(C.block_max(point.v), self.dual_unit)
        self.steps = self.dual_sizes / np.maximum(C.block_max(self.image), min(self.dual_unit, 1.0) * program.finest)
        self.w = point.v + self.steps[C.block] * self.image
        self.multiplier = C.project(self.w)
        self.t = (self.w - self.multiplier) / self.steps[C.block]
        self.imbalance = self.gradient + program.MT @ self.multiplier

    @cached_property
    def face(self) -> Face:
        return self.program.C.face(self.w, SLACK * self.dual_sizes)

    @cached_property
    def _assessment(self) -> Certificate:
        """The split is checked by the support function and by membership, so a faulty projection fails."""
        program, C, (x, _, lag) = self.program, self.program.C, self.point
        force_size = self.dual_unit + program.abs_MT @ np.abs(self.multiplier)
        image_size = C.block_max(1 + program.abs_M @ np.abs(x) + np.abs(program.offset))
        force, misfit = np.abs(self.imbalance), np.abs(self.image - self.t)
        drift = np.zeros(0) if lag is None else dense(program.root(x, lag[:, None]))
        stationarity = max(
            self.doubt, largest(force / force_size), largest(drift) / float(np.clip(largest(x[: program.lead]), 1, 1e4))
        )
        primal = largest(np.maximum(C.block_max(misfit), C.domain_excess(self.t)) / image_size)
        dual = largest(C.excess(self.multiplier) / self.dual_sizes)

        # Round-off in the products M x and M'v is no evidence against a point. Curved cones get no such
        # allowance: where a minimum is not attained, variables run off and would hide a real error in it.
        force_noise, image_noise = 8 * EPS * force_size, 8 * EPS * image_size[C.block]
        if C.has_curved_cones:
            force_noise[program.lead :], image_noise = 0.0, 0 * image_noise
        penalty = C.support(self.t)
        objective = program.smooth_value(x) + penalty
        gap = (
            abs(penalty - self.multiplier @ self.t)
            + 0.5 * np.sum(drift**2)
            + np.abs(x) @ np.maximum(force - force_noise, 0)
            + np.abs(self.multiplier) @ np.maximum(misfit - image_noise, 0)
        )
        relative_gap = float(gap / max(abs(objective), abs(penalty), self.dual_unit))
        if not np.isfinite(objective + self.dual_unit):  # an overflow would shrink every ratio
            relative_gap = np.inf
        unit = program.value_unit
        return Certificate(float(objective * unit), float(gap * unit), relative_gap, stationarity, primal, dual)

    @cached_property
    def error(self) -> float:
        """The worst of the residuals and the gap, finite even where the dual point is not feasible."""
        worst = float(np.max([self._assessment.kkt_residual, self._assessment.relative_gap]))
        return np.inf if np.isnan(worst) else worst

    @property
    def certificate(self) -> Certificate:
        found = self._assessment
        feasible = found.stationarity <= TOLERANCE and found.dual_infeasibility <= TOLERANCE
        return found if feasible else replace(found, gap=np.inf, relative_gap=np.inf)

    @property
    def natural(self) -> Point:
        """The point in the caller's units, with a multiplier that lies in C."""
        return self.program.to_natural(self.point._replace(v=self.multiplier))

    @property
    def natural_t(self) -> Array:
        return self.t * self.program.row_units
