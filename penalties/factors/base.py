"""What the solver needs from a factor of the product C in the normal form."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple, Self

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.caching import cached_property
from polarfit.penalties.linalg.triplets import Triplets

# Curvatures are clipped to this range, beyond which they are 0 or infinite to working precision.
STIFFEST, SOFTEST = 1e-30, 1e30


class Face(NamedTuple):
    """The second-order shape of a support function h at t = w - project(w).

    Along a direction d, h grows beyond its linear term by the minimum over a of

        0.5 * sum_i (rows @ d - radial @ a)_i^2 / compliance_i.

    A row with compliance 0 is *pinned*: h has a kink across it, and rows @ d must vanish.
    `radial` spans the directions in which h stays linear. It keeps a ball's curvature sparse.
    """

    rows: Triplets
    compliance: Array
    radial: Triplets

    @classmethod
    def of(cls, rows: Triplets, compliance: Array | None = None) -> "Face":
        height = rows.shape[0]
        return cls(rows, np.zeros(height) if compliance is None else compliance, Triplets.zeros(height, 0))

    @classmethod
    def pinning(cls, coordinates: Array, dim: int) -> "Face":
        return cls.of(Triplets.picking(coordinates, dim))

    @classmethod
    def curving(cls, coordinates: Array, dim: int, compliance: Array, block: Array, ray: Array) -> "Face":
        """Curvature on single coordinates, except along `ray` in each block."""
        present, label = np.unique(block, return_inverse=True)
        return cls(
            Triplets.picking(coordinates, dim),
            np.clip(compliance, STIFFEST, SOFTEST),
            Triplets.picking(label, len(present), ray),
        )

    @classmethod
    def join(cls, faces: Sequence["Face"], dim: int | None = None) -> "Face":
        """Faces of consecutive factors or, with `dim`, of the same coordinates."""
        rows = [face.rows for face in faces]
        return cls(
            Triplets.diagonal(rows) if dim is None else Triplets.stack(rows, dim),
            np.concatenate([face.compliance for face in faces]),
            Triplets.diagonal([face.radial for face in faces]),
        )


class Factor(ABC):
    """A product of like sets, one for each block of consecutive coordinates."""

    sizes: Array
    polyhedral = False
    conic = False
    bounded = True
    holds_origin = True
    matrix_side = 0  # the order of the semidefinite block in its conic form
    has_small_faces = True  # whether Newton's method can afford to work with them

    @cached_property
    def dim(self) -> int:
        return int(self.sizes.sum())

    @cached_property
    def starts(self) -> Array:
        return np.cumsum(self.sizes) - self.sizes

    @cached_property
    def block(self) -> Array:
        """The block of each coordinate."""
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    def block_max(self, values: Array) -> Array:
        return np.maximum.reduceat(np.abs(values), self.starts)

    def block_sum(self, values: Array) -> Array:
        return np.add.reduceat(values, self.starts, axis=-1)

    def by_size(self) -> list[tuple[Array, Array]]:
        """For each distinct size, its blocks and their coordinates, a row for each block."""
        blocks = [(size, np.flatnonzero(self.sizes == size)) for size in np.unique(self.sizes)]
        return [(which, self.starts[which, None] + np.arange(size)) for size, which in blocks]

    @property
    def family(self) -> Hashable:
        """Factors of one family merge into a single vectorized factor. None stands alone."""
        return None

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> "Factor":
        raise NotImplementedError(f"{cls.__name__} has no family")

    @property
    @abstractmethod
    def extents(self) -> Array:
        """How far each block reaches in its bounded directions: 0 for a cone."""

    @property
    def is_zero(self) -> Array:
        """Which blocks are the single point 0, and so add nothing to the penalty."""
        return np.zeros(len(self.sizes), dtype=bool)

    @property
    def growth(self) -> Array:
        """For each block, a c with support(t) >= c ||t||_1. This one suits sets that signed permutations preserve."""
        return 1 / self.gauges(np.ones(self.dim))

    @abstractmethod
    def scaled(self, by: Array) -> "Factor":
        """Each block times its own positive number."""

    def restricted(self, live: Array) -> "tuple[Factor, Array]":
        """A factor with the same support function where t is 0 outside `live`, and the coordinates that it keeps."""
        return self, np.ones(self.dim, dtype=bool)

    @abstractmethod
    def support(self, t: Array) -> float:
        """The support function, for t in its domain."""

    def domain_excess(self, t: Array) -> Array:
        """How far each block of t lies outside the domain of the support function."""
        return np.zeros(len(self.sizes))

    @abstractmethod
    def gauges(self, v: Array) -> Array:
        """The gauge of each block, if the factor holds the origin."""

    def excess(self, v: Array) -> Array:
        """How far each block of v lies outside its set."""
        return self.block_max(v) * (1 - 1 / np.maximum(self.gauges(v), 1))

    @abstractmethod
    def project(self, w: Array) -> Array:
        """The Euclidean projection, along the last axis."""

    def split(self, w: Array) -> tuple[Array, Array]:
        """The projection, and the remainder with its exact zeros and ties."""
        v = self.project(w)
        return v, w - v

    @abstractmethod
    def face(self, w: Array, slack: Array) -> Face:
        """The face at w. A piece of w - project(w) within its block's `slack` of 0 is pinned."""

    @abstractmethod
    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        """The support function in CVXPY, and the constraints that give its domain."""

    @abstractmethod
    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        """Membership of v in `scale` times the factor."""


def as_rows(expression: cp.Expression, coordinates: Array) -> cp.Expression:
    """The entries at a matrix of coordinates, without an index list where a reshape will do."""
    if coordinates.size < expression.size:
        expression = expression[coordinates.ravel()]
    return cp.reshape(expression, coordinates.shape, order="C")


def compact(values: Array) -> Any:
    """One number in place of equal ones, so that a CVXPY problem prints briefly."""
    return float(values[0]) if (values == values[0]).all() else values


def weighted_sum(weights: Array, expression: cp.Expression) -> cp.Expression:
    weight = compact(weights)
    if np.ndim(weight):
        return weights @ expression
    return cp.sum(expression) if weight == 1 else weight * cp.sum(expression)
