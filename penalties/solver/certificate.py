"""The one judge of whether a point minimizes  P(x) = f(x) + h(M x + offset).

Its evidence is a multiplier v in the set of h, which leaves the imbalance e = gradient + M'v. For every x*,

    P(x*) >= P(x) - slackness + e'(x* - x) + (the curvature of f between x and x*),

so the gap is the slackness plus whatever e could still buy. A small e alone proves nothing: along a nearly flat
direction it can buy the whole objective.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import EPS, Array

TOLERANCE = 1e-10
# A sum that is this small beside its terms would be 0 if the data were rounded differently.
ROUND_OFF = 16 * EPS
# The Newton step that prices an imbalance is damped by the square of about the smallest singular value that counts.
PRICING_DAMPING = 1e-18


@dataclass(frozen=True)
class Certificate:
    """Evidence that a solution is optimal. Each residual is relative to the terms that enter it, so it has no units.

    Attributes:
        objective: the primal value.
        gap: a bound on the objective minus the optimum, for data that differ from these by round-off at most.
            It is inf if no bound could be proved.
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


class Rates(NamedTuple):
    """What limits the move to the optimum, for each variable.

    Attributes:
        curvature: the Hessian of f is at least this diagonal.
        growth: the penalty is at least sum_j growth_j abs(x_j).
    """

    curvature: Array | float = 0.0
    growth: Array | float = 0.0


class Evidence(NamedTuple):
    """The optimality conditions at several points.

    The first three have a row for each point, and may leave out variables whose imbalance is 0. The next three have
    an entry for each point, and the rest hold for all of them.

    Attributes:
        imbalance: abs(e).
        terms: the total size of what was added to give e.
        headroom: the objective minus the infimum of f, which bounds the penalty at the optimum.
        scale: the size of the objective.
        slackness: how far the multiplier, and the dual point, are from complementary to x.
        drift: the relative distance between x and the point at which the gradient was taken.
    """

    x: Array
    imbalance: Array
    terms: Array
    objective: Array
    headroom: Array
    scale: Array
    slackness: float = 0.0
    drift: float = 0.0
    primal_infeasibility: float = 0.0
    dual_infeasibility: float = 0.0

    @property
    def stationarity(self) -> Array:
        return np.maximum((self.imbalance / np.maximum(self.terms, 1e-300)).max(axis=1, initial=0.0), self.drift)

    @property
    def surplus(self) -> Array:
        """The imbalance that round-off does not explain."""
        return np.maximum(self.imbalance - ROUND_OFF * self.terms, 0)


def price(surplus: Array, x: Array, rates: Rates, headroom: Array) -> Array:
    """A bound on what each row's surplus can buy, or inf if some variable has no rate."""
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        by_curvature = surplus * surplus / (2 * rates.curvature)
        by_growth = surplus / rates.growth * (np.abs(headroom)[:, None] + 1e-300)
        curved = by_curvature <= by_growth
        linear = (surplus > 0) & ~curved
        return (
            by_curvature.sum(axis=1, where=curved & (surplus > 0))
            + by_growth.max(axis=1, where=linear, initial=0.0)
            + (surplus * np.abs(x)).sum(axis=1, where=linear)
        )


def certify(
    evidence: Evidence, rates: Rates, newton_gain: Callable[[int], float] | None = None, unit: float = 1.0
) -> list[Certificate]:
    """A certificate for each point, with its values times `unit`.

    Where the rates do not price a row's surplus low enough, `newton_gain(row)` is asked what a Newton step on the face
    would gain. That is a local measure, so it counts only if it is negligible.
    """
    surplus = evidence.surplus
    gains = price(surplus, evidence.x, rates, evidence.headroom).tolist() if surplus.any() else [0.0] * len(surplus)
    objectives, scales = evidence.objective.tolist(), evidence.scale.tolist()
    terms, others = (
        evidence.terms.max(axis=1, initial=0.0),
        (evidence.primal_infeasibility, evidence.dual_infeasibility),
    )
    found = []
    for row, stationarity in enumerate(evidence.stationarity.tolist()):
        gap, scale = math.inf, max(scales[row], 1e-300)
        # An overflow would shrink every ratio.
        if math.isfinite(objectives[row] + terms[row]) and all(r <= TOLERANCE for r in (stationarity, *others)):
            gap = evidence.slackness + gains[row]
            if newton_gain is not None and evidence.slackness < TOLERANCE * scale < gap:
                local = evidence.slackness + newton_gain(row)
                gap = local if local <= TOLERANCE * scale else gap
        relative_gap = gap / scale if gap < math.inf else math.inf
        found.append(Certificate(objectives[row] * unit, gap * unit, relative_gap, stationarity, *others))
    return found
