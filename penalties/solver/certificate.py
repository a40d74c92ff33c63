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

    The first three have a row for each point, and may leave out variables whose imbalance is 0. The others have an
    entry for each point.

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
    slackness: Array | float = 0.0
    drift: Array | float = 0.0
    primal_infeasibility: Array | float = 0.0
    dual_infeasibility: Array | float = 0.0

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
        by_growth = np.where(rates.growth > 0, surplus / rates.growth * np.abs(headroom)[:, None], np.inf)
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
    columns = np.empty((6, len(evidence.x)))
    columns[0], columns[3] = evidence.objective, evidence.stationarity
    columns[4], columns[5] = evidence.primal_infeasibility, evidence.dual_infeasibility
    # An overflow would shrink every ratio.
    finite = np.isfinite(evidence.objective + evidence.terms.max(axis=1, initial=0.0))
    feasible = finite & (columns[3:].max(axis=0) <= TOLERANCE)
    surplus, allowed = evidence.surplus, TOLERANCE * evidence.scale - evidence.slackness
    gains = price(surplus, evidence.x, rates, evidence.headroom) if surplus.any() else np.zeros(len(surplus))
    if newton_gain is not None:
        for row in np.flatnonzero(feasible & (allowed > 0) & ~(gains <= allowed)).tolist():
            if (gain := newton_gain(row)) <= allowed[row]:
                gains[row] = gain
    columns[1] = np.where(feasible, evidence.slackness + gains, np.inf)
    columns[2] = np.divide(columns[1], np.maximum(evidence.scale, 1e-300), out=columns[1].copy(), where=feasible)
    columns[:2] *= unit
    return [Certificate(*row) for row in columns.T.tolist()]
