"""The Cartesian product of factors."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.base import Face, Factor
from polarfit.penalties.factors.intervals import Intervals


def _slices(lengths: Sequence[int]) -> list[slice]:
    ends = [0, *accumulate(lengths)]
    return [slice(start, stop) for start, stop in pairwise(ends)]


def recession_cone(factor: Factor) -> Factor:
    """The limit of c * factor as c falls to 0."""
    if isinstance(factor, Intervals):
        return Intervals(*(np.where(np.isinf(end), end, 0.0) for end in (factor.lower, factor.upper)))
    return factor if factor.conic else Intervals.repeat(0.0, 0.0, factor.dim)


def generated_cone(factor: Factor) -> Factor:
    """The limit of c * factor as c grows, for a factor that holds the origin."""
    if isinstance(factor, Intervals):
        return Intervals(np.where(factor.lower < 0, -np.inf, 0.0), np.where(factor.upper > 0, np.inf, 0.0))
    return factor if factor.conic else Intervals.free(factor.dim)


class Factors(Factor):
    def __init__(self, factors: Sequence[Factor]) -> None:
        self.factors = tuple(factors)
        self.sizes = np.concatenate([factor.sizes for factor in factors])
        self.coordinates = _slices([factor.dim for factor in factors])
        self.blocks = _slices([len(factor.sizes) for factor in factors])
        self.polyhedral = all(factor.polyhedral for factor in factors)
        self.conic = all(factor.conic for factor in factors)
        self.bounded = all(factor.bounded for factor in factors)
        self.has_curved_cones = not all(factor.polyhedral or factor.bounded for factor in factors)
        self.has_small_faces = all(factor.has_small_faces for factor in factors)
        self.matrix_side = max(factor.matrix_side for factor in factors)
        self.holds_origin = all(factor.holds_origin for factor in factors)
        # Only a curved part that does not have the origin inside it can meet a linear constraint at a tangent.
        self.may_touch = self.has_curved_cones or not (self.polyhedral or self.holds_origin)

    def pair(self, vector: Any) -> Iterator[tuple[Factor, Any]]:
        """Each factor with its own coordinates of a vector or CVXPY expression."""
        if len(self.factors) == 1:
            return iter([(self.factors[0], vector)])
        return zip(self.factors, (vector[at] for at in self.coordinates))

    @property
    def extents(self) -> Array:
        return np.concatenate([factor.extents for factor in self.factors])

    @property
    def is_zero(self) -> Array:
        return np.concatenate([factor.is_zero for factor in self.factors])

    @property
    def growth(self) -> Array:
        return np.concatenate([factor.growth for factor in self.factors])

    def block_max(self, values: Array) -> Array:
        return np.concatenate([factor.block_max(part) for factor, part in self.pair(values)])

    def scaled(self, by: Array) -> "Factors":
        return Factors([factor.scaled(by[at]) for factor, at in zip(self.factors, self.blocks)])

    def support(self, t: Array) -> float:
        return float(sum(factor.support(part) for factor, part in self.pair(t)))

    def domain_excess(self, t: Array) -> Array:
        return np.concatenate([factor.domain_excess(part) for factor, part in self.pair(t)])

    def gauges(self, v: Array) -> Array:
        return np.concatenate([factor.gauges(part) for factor, part in self.pair(v)])

    def excess(self, v: Array) -> Array:
        return np.concatenate([factor.excess(part) for factor, part in self.pair(v)])

    def project(self, w: Array) -> Array:
        return np.concatenate([f.project(w[..., at]) for f, at in zip(self.factors, self.coordinates)], axis=-1)

    def face(self, w: Array, slack: Array) -> Face:
        return Face.join([factor.face(part, slack[at]) for (factor, part), at in zip(self.pair(w), self.blocks)])

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        pieces = [factor.epigraph(part) for factor, part in self.pair(t)]
        terms = [term for term, _ in pieces if not term.is_zero()] or [cp.Constant(0.0)]
        return sum(terms[1:], terms[0]), [constraint for _, domain in pieces for constraint in domain]

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        return [found for factor, part in self.pair(v) for found in factor.constraints(part, scale)]
