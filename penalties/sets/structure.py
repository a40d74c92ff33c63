"""Facts about a whole set that let an engine skip its normal form. Every such set contains 0."""

from typing import NamedTuple

from polarfit.penalties.arrays import Array


class Chain(NamedTuple):
    """One interval for every first difference."""

    lower: float
    upper: float


class LinearTrend(NamedTuple):
    """The total change of slope over the positions."""

    positions: Array


class CurvedTrend(NamedTuple):
    """The divided differences that vanish on polynomials of a `degree` above 1."""

    positions: Array
    degree: int


Structure = Chain | LinearTrend | CurvedTrend
