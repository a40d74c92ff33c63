"""What curved cones share, and the second-order cone."""

from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Face, Factor, as_rows
from polarfit.penalties.linalg.triplets import Triplets

# A point this near a cone, relative to its size, is in it up to round-off.
_ROUND_OFF = 1e-12


class Cone(Factor):
    conic = True
    bounded = False

    @property
    def to_dual(self) -> Matrix:
        """A matrix that maps this cone onto its dual cone."""
        return sparse.eye_array(self.dim, format="csr")

    @cached_property
    def from_dual(self) -> Matrix:
        """The inverse of `to_dual`, which has one entry in each row and column."""
        return self.to_dual.T.power(-1).tocsr()

    @property
    def extents(self) -> Array:
        return np.zeros(len(self.sizes))

    @property
    def growth(self) -> Array:
        return np.zeros(len(self.sizes))

    def scaled(self, by: Array) -> Self:
        return self

    def support(self, t: Array) -> float:
        return 0.0

    @abstractmethod
    def excess(self, v: Array) -> Array: ...

    def domain_excess(self, t: Array) -> Array:
        return self.excess(-(self.from_dual @ t))

    def gauges(self, v: Array) -> Array:
        return np.where(self.excess(v) <= _ROUND_OFF * self.block_max(v), 0.0, np.inf)

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        return cp.Constant(0.0), self.constraints(-self.from_dual @ t, 1)


class SecondOrderCones(Cone):
    """A product of cones ||x|| <= axis. The axis is the last of at least two coordinates."""

    def __init__(self, sizes: Array) -> None:
        self.sizes = sizes
        self.axes = np.cumsum(sizes) - 1

    @property
    def family(self) -> Hashable:
        return SecondOrderCones

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.sizes for f in factors]))

    @property
    def axis_first(self) -> Array:
        """The coordinates in the order that conic solvers use."""
        order = np.arange(self.dim) - 1
        order[self.starts] = self.axes
        return order

    def _polar_coordinates(self, w: Array) -> tuple[Array, Array, Array]:
        """Each block's distance from the axis, its height, and the boundary ray (unit x, 1) nearest to it."""
        ray = w.copy()
        ray[..., self.axes] = 0
        radius = np.sqrt(np.add.reduceat(ray * ray, self.starts, axis=-1))
        ray /= np.where(radius > 0, radius, 1)[..., self.block]
        ray[..., self.axes] = 1
        return radius, w[..., self.axes], ray

    def excess(self, v: Array) -> Array:
        radius, height, _ = self._polar_coordinates(v)
        return np.maximum(radius - height, 0.0)

    def domain_excess(self, t: Array) -> Array:
        return self.excess(-t)

    def project(self, w: Array) -> Array:
        radius, height, ray = self._polar_coordinates(w)
        along = np.maximum(radius + height, 0) / 2
        return np.where((radius <= height)[..., self.block], w, along[..., self.block] * ray)

    def face(self, w: Array, slack: Array) -> Face:
        radius, height, ray = self._polar_coordinates(w)
        inside = radius <= height + slack
        boundary = ~inside & (radius + height > 0)
        at = np.flatnonzero(boundary[self.block])
        row = (np.cumsum(boundary) - 1)[self.block[at]]
        rays = Triplets(row, at, ray[at] / np.sqrt(2), (int(boundary.sum()), self.dim))
        around = at[at != self.axes[self.block[at]]]
        block = self.block[around]
        compliance = (radius - height)[block] / (radius + height)[block]
        curved = Face.curving(around, self.dim, compliance, block, ray[around])
        pinned = Face.pinning(np.flatnonzero(inside[self.block]), self.dim)
        return Face.join([pinned, Face.of(rays), curved], self.dim)

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [cp.SOC(v[at[:, -1]], as_rows(v, at[:, :-1]), axis=1) for _, at in self.by_size()]
