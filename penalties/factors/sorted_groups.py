"""The set whose support function is a sorted l1 norm of the l2 norms of groups, as in group SLOPE."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Face, Factor, as_rows
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.linalg.triplets import Triplets


class SortedGroups(Factor):
    """The v whose groups' norms lie in `outer`."""

    def __init__(self, outer: SortedBall, group_sizes: Array) -> None:
        self.outer, self.groups = outer, Balls(group_sizes, np.ones(len(group_sizes)))
        self.sizes = outer.block_sum(group_sizes)

    @property
    def family(self) -> Hashable:
        return SortedGroups

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(SortedBall.merge([f.outer for f in factors]), np.concatenate([f.groups.sizes for f in factors]))

    @property
    def extents(self) -> Array:
        return self.outer.extents

    def scaled(self, by: Array) -> "SortedGroups":
        return SortedGroups(self.outer.scaled(by), self.groups.sizes)

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        counts = self.groups.block_sum(live.astype(np.intp))
        outer = self.outer.shortened(self.outer.block_sum(np.minimum(counts, 1)))
        return SortedGroups(outer, counts[counts > 0]), live

    def support(self, t: Array) -> float:
        return self.outer.support(self.groups.norms(t))

    def gauges(self, v: Array) -> Array:
        return self.outer.gauges(self.groups.norms(v))

    def project(self, w: Array) -> Array:
        norms = self.groups.norms(w)
        return w * (self.outer.project(norms) / np.where(norms > 0, norms, 1))[..., self.groups.block]

    def face(self, w: Array, slack: Array) -> Face:
        norms, group = self.groups.norms(w), self.groups.block
        kept, (ties, zeros) = self.outer.project(norms), self.outer.kinks(norms, slack)
        unit, pinned = w / np.where(norms > 0, norms, 1)[group], np.isin(group, zeros)
        radial = Triplets.picking(group, len(norms), unit).tocsr().T
        # Each group that moves is a ball, whose radius is its share of the weights.
        at = np.flatnonzero(~pinned & (kept > 0)[group])
        curved = Face.curving(at, self.dim, (norms - kept)[group[at]] / kept[group[at]], group[at], unit[at])
        tied = Face.of(Triplets.of(ties.tocsr() @ radial))
        return Face.join([tied, Face.pinning(np.flatnonzero(pinned), self.dim), curved], self.dim)

    def _levels(self, t: cp.Expression) -> tuple[cp.Variable, list[cp.Constraint]]:
        levels = cp.Variable(self.outer.dim)
        return levels, [cp.SOC(levels[which], as_rows(t, at), axis=1) for which, at in self.groups.by_size()]

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        levels, cones = self._levels(t)
        value, domain = self.outer.epigraph(levels)
        return value, cones + domain

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        levels, cones = self._levels(v)
        return cones + self.outer.constraints(levels, scale)
