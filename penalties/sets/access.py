"""What the packages above may ask of a set beyond its public methods. Users do not see these on Tab."""

from typing import Any

from polarfit.penalties.arrays import Array
from polarfit.penalties.sets.base import ConvexSet


def supports(K: ConvexSet, points: Array) -> Array:
    """The support function at each row."""
    return K._supports(points)


def gauges(K: ConvexSet, points: Array) -> Array:
    return K._gauges(points)


def projections(K: ConvexSet, points: Array, derivative: bool = False) -> tuple[Array, Array]:
    """The projection of each row and, if asked, the eigenvalues of its derivative."""
    return K._projections(points, derivative)


def with_argument(K: ConvexSet, value: Any, name: str) -> tuple[ConvexSet, Array]:
    """The set matched to the labels of an argument, and the argument as a checked vector."""
    return K._at(value, name)


def marked(K: ConvexSet, phrase: str) -> ConvexSet:
    """The same set, known to have come from y as the phrase says."""
    return K._marked(phrase)
