"""The evidence for a point of any program, gathered without trusting whatever produced it."""

from collections.abc import Callable

import numpy as np

from polarfit.penalties.arrays import EPS, Array, dense, largest
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Face
from polarfit.penalties.solver.certificate import PRICING_DAMPING, ROUND_OFF, Certificate, Evidence, Rates, certify
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.restriction import Restriction

# A part of M x this small, relative to the dual side, cannot be told from a kink of the penalty.
SLACK = 1e-12
# A part of M x counts as at least this share of its summands, so that their round-off cannot swamp a small multiplier.
_LEAST_SHARE = 1e-4
# Variables that exceed their units by more than this have run off, and earn no wider allowance for it.
_MOST_GROWTH = 1e4
# In multiples of the variables' size. It errs toward refusing.
_TRUSTED_STEP = 10.0


class Witness:
    """A point, with w = v + step * (M x + offset) split into a multiplier in C and a part t normal to C there.

    The point is optimal when t = M x + offset and the multiplier cancels the gradient.
    """

    def __init__(self, program: ScaledProgram, point: Point) -> None:
        self.program, self.point = program, point
        C = program.C
        self.image, self.gradient = program.image(point.x), program.gradient(point.x, point.lag)
        self.sizes = program.sizes(point.x, point.lag)
        self.dual_unit = self.sizes.dual_unit
        # Each block's step brings its two sides to one size, so that neither is lost in their sum.
        self.dual_sizes = np.maximum(C.block_max(point.v), self.dual_unit)
        self._summands = program.abs_M @ np.abs(point.x) + np.abs(program.offset)
        image_sizes = C.block_max(np.maximum(np.abs(self.image), _LEAST_SHARE * self._summands))
        self.steps = self.dual_sizes / np.maximum(image_sizes, min(self.dual_unit, 1.0) * program.finest)
        # The round-off of a long row says nothing about its multiplier, and the step would magnify it.
        is_zero = (C.block_max(self.image) <= ROUND_OFF * C.block_max(self._summands)) & program.fixed
        self.w = point.v + np.where(is_zero, 0.0, self.steps)[C.block] * self.image
        self.multiplier = C.project(self.w)
        self.t = (self.w - self.multiplier) / self.steps[C.block]
        self.imbalance = self.gradient + program.MT @ self.multiplier

    @cached_property
    def face(self) -> Face:
        return self.program.C.face(self.w, SLACK * self.dual_sizes)

    @cached_property
    def restriction(self) -> Restriction:
        return Restriction(self.program, self.face, self.steps)

    def _drift(self) -> tuple[float, float]:
        """How far the lag moves the fit, overall and beside each variable's own data, and what that costs."""
        program, (x, _, lag) = self.program, self.point
        if lag is None:
            return 0.0, 0.0
        move, size = dense(program.root(x, lag[:, None])), float(np.clip(largest(x[: program.lead]), 1, _MOST_GROWTH))
        local = np.minimum(np.abs(lag), np.abs(self.gradient - program.gradient(x)))
        local /= self.sizes.resolution + np.minimum(np.abs(x), 1.0) + self.dual_unit
        return max(largest(move), largest(local)) / size, 0.5 * float(np.sum(move**2))

    @cached_property
    def _evidence(self) -> Evidence:
        """The split is checked by the support function and by membership, so a faulty projection fails."""
        program, C, x = self.program, self.program.C, self.point.x
        terms = self.dual_unit + self.sizes.terms + program.abs_MT @ np.abs(self.multiplier)
        resolution = np.minimum(program.abs_M @ self.sizes.resolution + self.dual_unit, 1.0)
        image_size = C.block_max(resolution + self._summands)
        imbalance, misfit = np.abs(self.imbalance), np.abs(self.image - self.t)
        penalty, (drift, drift_cost) = C.support(self.t), self._drift()
        objective = program.smooth_value(x) + penalty
        slackness = abs(penalty - self.multiplier @ self.t) + drift_cost
        if C.has_curved_cones:
            # Where a minimum is not attained, variables run off, and would hide a real error in their round-off.
            slackness += np.abs(self.multiplier) @ misfit + np.abs(x[program.lead :]) @ imbalance[program.lead :]
        else:
            slackness += np.abs(self.multiplier) @ np.maximum(misfit - ROUND_OFF * image_size[C.block], 0)
        return Evidence(
            x[None],
            imbalance[None],
            terms[None],
            objective=np.array([objective]),
            headroom=np.array([objective - program.smooth.least_value / program.value_unit]),
            scale=np.array([max(abs(objective), abs(penalty), self.dual_unit)]),
            slackness=float(slackness),
            drift=drift,
            primal_infeasibility=largest(np.maximum(C.block_max(misfit), C.domain_excess(self.t)) / image_size),
            dual_infeasibility=largest(C.excess(self.multiplier) / self.dual_sizes),
        )

    @cached_property
    def residual(self) -> float:
        found = self._evidence
        return float(np.max([found.stationarity[0], found.primal_infeasibility, found.dual_infeasibility]))

    @cached_property
    def error(self) -> float:
        """A measure of progress: the worst of the residuals and of the gap to first order. It proves nothing."""
        found = self._evidence
        gap = (found.slackness + np.abs(found.x[0]) @ found.surplus[0]) / found.scale[0]
        worst = float(np.max([self.residual, gap]))
        return worst if np.isfinite(worst + found.objective[0] + self.dual_unit) else np.inf

    @cached_property
    def _undamped_steps(self) -> Callable[[Array], tuple[Array, Array]]:
        """Barely damped Newton steps from this point, for any multiplier, on one factorization."""
        return self.restriction.newton_steps(self.point.x, PRICING_DAMPING, self.dual_unit, accuracy=0.0)

    def _undamped_step(self, multiplier: Array) -> Array:
        with np.errstate(all="ignore"):
            return self._undamped_steps(multiplier)[0]

    @cached_property
    def _remaining_step(self) -> Array:
        return self._undamped_step(self.multiplier)

    def _newton_gain(self, _: int) -> float:
        """What the surplus buys along a barely damped Newton step.

        A variable with no loss meets a kink of the penalty within its own size, or that of the others' step.
        """
        try:
            program, step = self.program, np.abs(self._remaining_step)
        except ValueError:  # the face is past the size limit of Newton's method
            return np.inf
        in_loss = largest(step[: program.lead]) if np.isfinite(program.smooth.least_value) else 0.0
        return float(self._evidence.surplus[0] @ np.minimum(step, 1 + np.abs(self.point.x) + in_loss))

    def _hidden_drift(self) -> float:
        """How far the fit still moves in a barely damped Newton step, or would if the set were larger by round-off.

        Where curved sets only touch, the error is a root of the residuals, and so they cannot show it.
        """
        program, C, (x, v, _) = self.program, self.program.C, self.point
        outward = self.t * (self.dual_sizes / np.maximum(C.block_max(self.t), 1e-300))[C.block]
        probe = np.nan_to_num(self._undamped_step(self.multiplier + 2 * EPS * outward))
        # The linear model holds for a step of about the variables' own size, and most of the move comes by then.
        probe /= max(1.0, largest(probe) / (_TRUSTED_STEP * max(1.0, largest(x))))
        moves = dense(program.root(x, np.column_stack([probe, np.nan_to_num(self._remaining_step)])))
        size = max(1.0, largest(x[: program.lead]))
        growth = max(largest(x) / size, largest(v) / max(1.0, largest(C.extents)))
        # Near the apex, a misfit is an angle, and its square is how far inside the set the dual point may be.
        angle = largest(self.image - self.t) / (largest(self.image) or 1.0)
        # An image that is only the round-off of the coefficients has no direction.
        height = largest(x[: program.lead])
        near_apex = min(angle**2, height) if largest(self.image) > ROUND_OFF * height else 0.0
        return max(largest(moves) / size, 10 * PRICING_DAMPING * growth, near_apex)

    @cached_property
    def certificate(self) -> Certificate:
        program, evidence = self.program, self._evidence
        rates = program.rates(self.point.x) if evidence.surplus.any() else Rates()
        (found,) = certify(evidence, rates, self._newton_gain, program.value_unit)
        if found.ok and program.C.may_touch:
            evidence = evidence._replace(drift=max(evidence.drift, self._hidden_drift()))
            (found,) = certify(evidence, rates, self._newton_gain, program.value_unit)
        self.__dict__.pop("_undamped_steps", None)  # a fit may keep its witness, and a factorization does not pickle
        return found

    @property
    def objective(self) -> float:
        """In the program's own units."""
        return float(self._evidence.objective[0])

    @property
    def natural(self) -> Point:
        """The point in the caller's units, with a multiplier that lies in C."""
        return self.program.to_natural(self.point._replace(v=self.multiplier))

    @property
    def natural_t(self) -> Array:
        return self.t * self.program.row_units
