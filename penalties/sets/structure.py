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


class Grid(NamedTuple):
    """The l1 norm of the differences of a matrix, in the order of their first pixels, vertical before horizontal."""

    shape: tuple[int, ...]


Structure = Chain | LinearTrend | Grid
