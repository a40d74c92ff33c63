"""What the packages above may ask of a set beyond its public methods. Users do not see these on Tab."""

from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.symbolic.pieces import Term

# On the boundary a projection is degenerate, and can be off by the square root of round-off.
_DEGENERATE = 1e-7


def supports(K: ConvexSet, points: Array) -> Array:
    """The support function at each row."""
    return K._supports(points)


def gauges(K: ConvexSet, points: Array) -> Array:
    return K._gauges(points)


def projections(K: ConvexSet, points: Array, derivative: bool = False) -> tuple[Array, Array]:
    """The projection of each row and, if asked, the eigenvalues of its derivative."""
    return K._projections(points, derivative)


def terms(K: ConvexSet) -> list[Term]:
    """The penalty in symbols, as a sum of terms."""
    return K._terms()


def excess(K: ConvexSet, point: Array, scale: float = 1.0) -> Array:
    """A point less its projection on scale * K. Near the boundary, only as much of that as it proves itself."""
    found = K._moreau(point, scale)[1]
    if not (scale and 0 < largest(found) <= _DEGENERATE * largest(point)):
        return found
    # The half-space with this normal holds the set, so the distance is at least the distance to it.
    return found * np.clip((point @ found - scale * K.support(found)) / (found @ found), 0, 1)


def with_argument(K: ConvexSet, value: Any, name: str) -> tuple[ConvexSet, Array]:
    """The set matched to the labels of an argument, and the argument as a checked vector."""
    return K._at(value, name)


def marked(K: ConvexSet, phrase: str) -> ConvexSet:
    """The same set, known to have come from y as the phrase says."""
    return K._marked(phrase)
