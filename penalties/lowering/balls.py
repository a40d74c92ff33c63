"""Products of norm balls, each as the simplest factor that describes it."""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.lq_ball import LqBall
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.lowering.normal_form import Lowered


def dual_order(q: float) -> float:
    return np.inf if q == 1 else 1 / (1 - 1 / q)


def ball_factor(sizes: Array, q: float, radii: Array) -> Factor:
    """Balls of finite order, with positive and finite radii."""
    if q == 1:
        return SortedBall(np.bincount(np.cumsum(sizes) - sizes, radii, sizes.sum()), sizes)
    return Balls(sizes, radii) if q == 2 else LqBall(sizes, q, radii)


def lower_balls(sizes: Array, q: float, radii: Array) -> Lowered:
    """The product of l_q balls over consecutive blocks. A radius may be 0 or inf."""
    proper = (sizes > 1) & (radii > 0) & np.isfinite(radii) & (q < np.inf)
    in_ball = np.repeat(proper, sizes)
    bounds = np.repeat(radii, sizes)[~in_ball]
    factors = [(ball_factor(sizes[proper], q, radii[proper]), in_ball), (Intervals(-bounds, bounds), ~in_ball)]
    parts = [Lowered.of(factor).on(np.flatnonzero(at), len(at)) for factor, at in factors if at.any()]
    return Lowered.combine(parts, side_by_side=False)
