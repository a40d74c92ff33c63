"""The subdifferential of a support function at a solution: the face of its set that the solution exposes."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.normal_form import Lowered


def has_plain_faces(factor: Factor) -> bool:
    """Whether each block's faces are single points and the block itself."""
    return isinstance(factor, Intervals | Balls)


def exposed(factor: Factor, kinked: Array, multiplier: Array) -> Lowered:
    """The whole of each block that is `kinked`, where the argument is 0, and elsewhere just the multiplier.

    That is the subdifferential if the factor has plain faces, and otherwise a part of it.
    """
    whole = kinked[factor.block]
    parts = []
    if whole.any():
        part, kept = factor.restricted(whole)
        picks = np.flatnonzero(kept)
        lowered = Lowered.of(part)
        matrix = lowered.matrix._replace(value=1.0 * whole[picks])
        parts.append(Lowered(part.dim, matrix, (part,), part.holds_origin).on(picks, factor.dim))
    if not whole.all():
        points = multiplier[~whole]
        parts.append(Lowered.of(Intervals(points, points)).on(np.flatnonzero(~whole), factor.dim))
    return Lowered.combine(parts, side_by_side=False)
