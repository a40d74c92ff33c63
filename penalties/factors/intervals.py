"""A product of intervals. With infinite ends it also gives free, zero and signed coordinates."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import Face, Factor, compact, weighted_sum


def _finite(bounds: Array) -> Array:
    return np.where(np.isfinite(bounds), bounds, 0.0)


def _part(expression: cp.Expression, mask: Array) -> cp.Expression:
    return expression if mask.all() else expression[np.flatnonzero(mask)]


class Intervals(Factor):
    polyhedral = True

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper = lower, upper
        self.sizes = np.ones(len(lower), dtype=np.intp)

    @classmethod
    def repeat(cls, lower: float, upper: float, dim: int) -> Self:
        return cls(np.full(dim, lower, dtype=float), np.full(dim, upper, dtype=float))

    @classmethod
    def free(cls, dim: int) -> Self:
        return cls.repeat(-np.inf, np.inf, dim)

    @property
    def conic(self) -> bool:  # type: ignore[override]
        return not self.extents.any()

    @property
    def bounded(self) -> bool:  # type: ignore[override]
        return bool(np.isfinite(self.lower).all() and np.isfinite(self.upper).all())

    @property
    def holds_origin(self) -> bool:  # type: ignore[override]
        return bool((self.lower <= 0).all() and (self.upper >= 0).all())

    @property
    def family(self) -> Hashable:
        return Intervals

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.lower for f in factors]), np.concatenate([f.upper for f in factors]))

    @property
    def extents(self) -> Array:
        return np.maximum(np.abs(_finite(self.lower)), np.abs(_finite(self.upper)))

    @property
    def is_zero(self) -> Array:
        return (self.lower == 0) & (self.upper == 0)

    @property
    def growth(self) -> Array:
        return np.minimum(self.upper, -self.lower)

    def block_max(self, values: Array) -> Array:
        return np.abs(values)

    def scaled(self, by: Array) -> "Intervals":
        return Intervals(self.lower * by, self.upper * by)

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        return Intervals(self.lower[live], self.upper[live]), live

    def support(self, t: Array) -> float:
        return float(t @ _finite(np.where(t > 0, self.upper, self.lower)))

    def domain_excess(self, t: Array) -> Array:
        return np.where(np.isinf(np.where(t > 0, self.upper, self.lower)), np.abs(t), 0.0)

    def gauges(self, v: Array) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.where(v == 0, 0.0, np.abs(v / np.where(v > 0, self.upper, self.lower)))

    def excess(self, v: Array) -> Array:
        return np.maximum(np.maximum(v - self.upper, self.lower - v), 0.0)

    def project(self, w: Array) -> Array:
        return np.minimum(np.maximum(w, self.lower), self.upper)

    def face(self, w: Array, slack: Array) -> Face:
        inside = (self.lower - slack <= w) & (w <= self.upper + slack) & (self.lower < self.upper)
        return Face.pinning(np.flatnonzero(inside), self.dim)

    def _kinds(self) -> tuple[Array, Array, Array]:
        """Masks of the coordinates that are bounded below, bounded above, and single points."""
        return np.isfinite(self.lower), np.isfinite(self.upper), self.lower == self.upper

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        floored, capped, point = self._kinds()
        kinked = floored & capped & ~point
        lower, upper = _finite(self.lower), _finite(self.upper)
        slope = np.where(floored & capped, (lower + upper) / 2, lower + upper)
        terms = [slope @ t] if slope.any() else []
        if kinked.any():
            terms.append(weighted_sum((upper - lower)[kinked] / 2, cp.abs(_part(t, kinked))))
        domain = []
        if (mask := ~floored & ~capped).any():
            domain.append(_part(t, mask) == 0)
        if (mask := floored & ~capped).any():
            domain.append(_part(t, mask) <= 0)
        if (mask := ~floored & capped).any():
            domain.append(_part(t, mask) >= 0)
        return (sum(terms[1:], terms[0]) if terms else cp.Constant(0.0)), domain

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        floored, capped, point = self._kinds()
        symmetric = capped & ~point & (self.lower == -self.upper)
        found = []
        if symmetric.any():
            found.append(cp.abs(_part(v, symmetric)) <= scale * compact(self.upper[symmetric]))
        if point.any():
            found.append(_part(v, point) == scale * compact(self.upper[point]))
        if (mask := capped & ~point & ~symmetric).any():
            found.append(_part(v, mask) <= scale * compact(self.upper[mask]))
        if (mask := floored & ~point & ~symmetric).any():
            found.append(_part(v, mask) >= scale * compact(self.lower[mask]))
        return found
