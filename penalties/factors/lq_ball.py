"""A product of l_q balls with one q, 1 < q < inf, written with power cones."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy.special import expit

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import SOFTEST, STIFFEST, Face, Factor
from polarfit.penalties.linalg.triplets import Triplets


class LqBall(Factor):
    def __init__(self, sizes: Array, q: float, radii: Array) -> None:
        self.sizes, self.q, self.radii = sizes, q, radii
        self.dual_order = q / (q - 1)

    @property
    def family(self) -> Hashable:
        return LqBall, self.q

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.sizes for f in factors]), factors[0].q, np.concatenate([f.radii for f in factors]))

    @property
    def extents(self) -> Array:
        return self.radii

    def scaled(self, by: Array) -> "LqBall":
        return LqBall(self.sizes, self.q, self.radii * by)

    def _norms(self, t: Array, order: float) -> Array:
        top = self.block_max(t)
        return top * self.block_sum(np.abs(t / np.where(top > 0, top, 1)[self.block]) ** order) ** (1 / order)

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        counts = self.block_sum(live.astype(np.intp))
        return LqBall(counts[counts > 0], self.q, self.radii[counts > 0]), live

    def support(self, t: Array) -> float:
        return float(self.radii @ self._norms(t, self.dual_order))

    def gauges(self, v: Array) -> Array:
        return self._norms(v, self.q) / self.radii

    def split(self, w: Array) -> tuple[Array, Array]:
        """Each part is accurate in its own small entries."""
        from polarfit.penalties.factors.lq_kernel import log_shares

        share = log_shares(np.abs(w) / self.radii[self.block], np.append(self.starts, self.dim), float(self.q))
        return w * expit(-share), w * expit(share)

    def project(self, w: Array) -> Array:
        copies = self if w.ndim == 1 else LqBall.merge([self] * (w.size // self.dim))
        return copies.split(w.ravel())[0].reshape(w.shape)

    def face(self, w: Array, slack: Array) -> Face:
        v, t = self.split(w)
        outside = (self.block_max(t) > slack)[self.block]
        at = np.flatnonzero(outside)
        block = self.block[at]
        length = self._norms(t, self.dual_order)[block]
        at_zero = length / self.radii[block] * (SOFTEST if self.q < 2 else STIFFEST)
        with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
            compliance = np.where(w[at] == 0, at_zero, (self.q - 1) * np.abs(t[at] / v[at]))
        curved = Face.curving(at, self.dim, compliance, block, t[at] / length)
        return Face.join([Face.pinning(np.flatnonzero(~outside), self.dim), curved], self.dim)

    def _bounded(self, t: cp.Expression, order: float, levels: cp.Expression) -> list[cp.Constraint]:
        """Each block's norm is at most its level. CVXPY's pnorm takes one block at a time."""
        shares, totals = cp.Variable(self.dim), Triplets.picking(self.block, len(self.sizes)).tocsr().T
        return [cp.PowCone3D(shares, levels[self.block], t, np.full(self.dim, 1 / order)), totals @ shares == levels]

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        if len(self.sizes) == 1:
            return self.radii[0] * cp.pnorm(t, self.dual_order, approx=False), []
        levels = cp.Variable(len(self.sizes))
        return self.radii @ levels, self._bounded(t, self.dual_order, levels)

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        if len(self.sizes) == 1:
            return [cp.pnorm(v, self.q, approx=False) <= scale * self.radii[0]]
        return self._bounded(v, self.q, scale * cp.Constant(self.radii))
