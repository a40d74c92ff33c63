"""A product of Euclidean balls of any sizes."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import Face, Factor, as_rows, compact, weighted_sum


class Balls(Factor):
    def __init__(self, sizes: Array, radii: Array) -> None:
        self.sizes, self.radii = sizes, radii

    @property
    def family(self) -> Hashable:
        return Balls

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.sizes for f in factors]), np.concatenate([f.radii for f in factors]))

    @property
    def extents(self) -> Array:
        return self.radii

    def scaled(self, by: Array) -> "Balls":
        scaled = Balls(self.sizes, self.radii * by)
        scaled.starts, scaled.block = self.starts, self.block
        return scaled

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        counts = self.block_sum(live.astype(np.intp))
        kept = live | (counts == 1)[self.block]  # a ball has at least two coordinates
        return Balls(np.where(counts == 1, self.sizes, counts)[counts > 0], self.radii[counts > 0]), kept

    def norms(self, w: Array) -> Array:
        return np.sqrt(self.block_sum(w * w))

    def support(self, t: Array) -> float:
        return float(self.radii @ self.norms(t))

    def gauges(self, v: Array) -> Array:
        return self.norms(v) / self.radii

    def project(self, w: Array) -> Array:
        return w / np.maximum(self.gauges(w), 1).take(self.block, axis=-1)

    def face(self, w: Array, slack: Array) -> Face:
        norms = self.norms(w)
        outside = (norms > self.radii + slack)[self.block]
        moving = np.flatnonzero(outside)
        block = self.block[moving]
        compliance = ((norms - self.radii) / self.radii)[block]
        curved = Face.curving(moving, self.dim, compliance, block, w[moving] / norms[block])
        return Face.join([Face.pinning(np.flatnonzero(~outside), self.dim), curved], self.dim)

    def _cvxpy_norms(self, t: cp.Expression) -> list[tuple[Array, cp.Expression]]:
        return [(self.radii[which], cp.norm(as_rows(t, at), 2, axis=1)) for which, at in self.by_size()]

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        terms = [weighted_sum(radii, norms) for radii, norms in self._cvxpy_norms(t)]
        return sum(terms[1:], terms[0]), []

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [norms <= scale * compact(radii) for radii, norms in self._cvxpy_norms(v)]
