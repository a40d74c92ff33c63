"""The l_q ball for 1 < q < inf, written with power cones."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy.optimize import brentq
from scipy.special import expit, logsumexp

from polarfit.penalties.arrays import EPS, Array, largest
from polarfit.penalties.factors.base import SOFTEST, STIFFEST, Face, Factor


def _norm(t: Array, order: float) -> float:
    top = largest(t)
    return top and top * float(np.linalg.norm(t / top, order))


def _log_shrunk(log_w: Array, log_multiplier: float, q: float) -> Array:
    """Solve u + multiplier * u^(q - 1) = w for log u, in which the equation is convex."""
    log_u = np.minimum(log_w, (log_w - log_multiplier) / (q - 1))
    for _ in range(100):
        log_t = log_multiplier + (q - 1) * log_u
        step = (np.logaddexp(log_u, log_t) - log_w) / (expit(log_u - log_t) + (q - 1) * expit(log_t - log_u))
        log_u = log_u - step
        if (step <= 1e-13 * (1 + np.abs(log_u))).all():
            break
    return log_u


class LqBall(Factor):
    def __init__(self, dim: int, q: float, radius: float) -> None:
        self.sizes, self.q, self.radius = np.array([dim]), q, radius
        self.dual_order = q / (q - 1)

    @property
    def extents(self) -> Array:
        return np.array([self.radius])

    def scaled(self, by: Array) -> "LqBall":
        return LqBall(self.dim, self.q, self.radius * by[0])

    def support(self, t: Array) -> float:
        return self.radius * _norm(t, self.dual_order)

    def gauges(self, v: Array) -> Array:
        return np.array([_norm(v, self.q) / self.radius])

    def _moreau(self, w: Array) -> tuple[Array, Array]:
        """The projection and the remainder, each accurate in its own small entries."""
        if self.gauges(w)[0] <= 1 + 4 * EPS:
            return w, np.zeros_like(w)
        nonzero = w != 0
        log_w = np.log(np.abs(w[nonzero]) / self.radius)

        def log_norm(log_multiplier: float) -> float:
            return float(logsumexp(self.q * _log_shrunk(log_w, log_multiplier, self.q))) / self.q

        # The multiplier is the dual norm of the remainder, so it is below that of w.
        high = np.log(_norm(w, self.dual_order) / self.radius) + 1
        root = brentq(log_norm, -80, high, xtol=EPS, rtol=4 * EPS, maxiter=500) if log_norm(-80) > 0 else -80
        log_u = _log_shrunk(log_w, root, self.q)
        share = np.zeros_like(w)
        share[nonzero] = root + (self.q - 2) * log_u
        return w * expit(-share), w * expit(share)

    def project(self, w: Array) -> Array:
        return np.apply_along_axis(lambda row: self._moreau(row)[0], -1, w)

    def face(self, w: Array, slack: Array) -> Face:
        v, t = self._moreau(w)
        everything = np.arange(self.dim)
        if largest(t) <= slack[0]:
            return Face.pinning(everything, self.dim)
        length = _norm(t, self.dual_order)
        at_zero = length / self.radius * (SOFTEST if self.q < 2 else STIFFEST)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            compliance = np.where(w == 0, at_zero, (self.q - 1) * np.abs(t / v))
        return Face.curving(everything, self.dim, compliance, self.block, t / length)

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return self.radius * cp.pnorm(t, self.dual_order, approx=False), []

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [cp.pnorm(v, self.q, approx=False) <= scale * self.radius]
