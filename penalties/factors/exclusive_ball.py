"""The set whose support function is the l2 norm of the l1 norms of groups, as in the exclusive lasso."""

from typing import Any

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import SOFTEST, STIFFEST, Face, Factor
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.linalg.triplets import Triplets


class ExclusiveBall(Factor):
    """The v for which the greatest magnitudes of the groups have an l2 norm of at most `radius`."""

    def __init__(self, group_sizes: Array, radius: float) -> None:
        self.sizes, self.radius = np.array([group_sizes.sum()]), radius
        self.groups = SortedBall(np.ones(self.dim), group_sizes)

    @property
    def extents(self) -> Array:
        return np.array([self.radius])

    def scaled(self, by: Array) -> "ExclusiveBall":
        scaled = ExclusiveBall(self.groups.sizes, self.radius * by[0])
        scaled.groups = self.groups
        return scaled

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        counts = self.groups.block_sum(live.astype(np.intp))
        return ExclusiveBall(counts[counts > 0], self.radius), live

    def support(self, t: Array) -> float:
        return self.radius * float(np.linalg.norm(self.groups.block_sum(np.abs(t))))

    def gauges(self, v: Array) -> Array:
        return np.array([np.linalg.norm(self.groups.block_max(v)) / self.radius])

    def _thresholds(self, w: Array) -> tuple[Array, float]:
        from polarfit.penalties.factors.pooling import exclusive_levels

        return exclusive_levels(np.array(w, dtype=float), np.append(self.groups.starts, self.dim), float(self.radius))

    def project(self, w: Array) -> Array:
        if w.ndim > 1:
            return np.apply_along_axis(self.project, -1, w)
        levels, ratio = self._thresholds(w)
        levels = levels[self.groups.block]
        return np.minimum(np.maximum(w, -levels), levels) if ratio else w.copy()

    def face(self, w: Array, slack: Array) -> Face:
        levels, ratio = self._thresholds(w)
        moving = (np.abs(w) > levels[self.groups.block] + slack[0]) & (ratio > 0)
        at, pinned = np.flatnonzero(moving), Face.pinning(np.flatnonzero(~moving), self.dim)
        if not len(at):
            return pinned
        # With the signs held, the l1 norms are linear, and h is that of a ball in them.
        present, row = np.unique(self.groups.block[at], return_inverse=True)
        sums, ray = Triplets(row, at, np.sign(w[at]), (len(present), self.dim)), levels[present]
        radial = Triplets.picking(0 * present, 1, ray / np.linalg.norm(ray))
        return Face.join([pinned, Face(sums, np.full(len(ray), np.clip(ratio, STIFFEST, SOFTEST)), radial)], self.dim)

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        totals = Triplets.picking(self.groups.block, len(self.groups.sizes)).tocsr().T
        levels = cp.Variable(len(self.groups.sizes))
        return self.radius * cp.norm(levels), [totals @ cp.abs(t) <= levels]

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        levels = cp.Variable(len(self.groups.sizes))
        return [cp.abs(v) <= levels[self.groups.block], cp.norm(levels) <= scale * self.radius]
