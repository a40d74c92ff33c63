"""Tails of truncated normal, t, chi and F laws, accurate however far out the limits are.

A limit is an offset from the observed statistic, so that nothing cancels when the statistic is huge.
"""

from collections.abc import Callable, Sequence
from functools import reduce
from math import erf, expm1, inf, log, sqrt
from typing import NamedTuple

import numpy as np
from scipy.optimize import brentq
from scipy.special import erfcx

from polarfit.penalties.arrays import Array

Stretches = Sequence[tuple[float, float]]

_ROOT_2 = sqrt(2)
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(80)
# A density that has fallen by this much in its log adds nothing in double precision.
_NEGLIGIBLE = 45


def log_integral(log_density: Callable[[Array], Array], low: float, high: float) -> float:
    """Close in on the stretch where a log-concave density is not negligible, and integrate over that."""
    for _ in range(12):
        grid = np.linspace(low, high, 65)
        values = log_density(grid)
        alive = np.flatnonzero(values >= values.max() - _NEGLIGIBLE)
        low, high = grid[max(alive[0] - 1, 0)], grid[min(alive[-1] + 1, 64)]
        if len(alive) > 32:
            break
    values = log_density(low + (high - low) * (_NODES + 1) / 2)
    mass = _WEIGHTS @ np.exp(values - values.max()) * (high - low) / 2
    return float(values.max() + log(mass)) if mass > 0 else -inf


def _normal_log_mass(z: float, low: float, high: float) -> float:
    """log P(z + low < Z < z + high) + z^2 / 2."""
    if z + high <= 0:
        z, low, high = -z, -high, -low
    if (start := z + low) < 0:
        return log((erf((z + high) / _ROOT_2) - erf(start / _ROOT_2)) / 2) + z * z / 2
    here, width = erfcx(start / _ROOT_2), high - low
    drop = -inf if width == inf else log(erfcx((start + width) / _ROOT_2) / here) - width * (start + width / 2)
    return log(-expm1(drop) * here / 2) - low * (z + low / 2) if drop < 0 else -inf


class Law(NamedTuple):
    """The law of a statistic, in standard errors, given that it lies in some stretches.

    With sigma estimated on nu degrees of freedom, the law is also given z^2 + nu, which frees it of sigma
    (Fithian, Sun and Taylor, 2014). Untruncated, it then gives the usual t and F tests.

    Attributes:
        below, above: the distances from the observed value at which each stretch starts and stops.
        freedom: nu, or 0 if sigma is known.
        rank: 0 for a signed statistic, and otherwise the dimension of the vector whose length it is.
    """

    below: Stretches
    above: Stretches
    freedom: int = 0
    rank: int = 0

    def _log_mass(self, z: float, low: float, high: float) -> float:
        if self.rank:
            low = max(low, -z)
        if self.freedom:
            far = abs(z) + sqrt(z * z + self.freedom)
            under, over = (far, self.freedom / far) if z >= 0 else (self.freedom / far, far)
            low, high = max(low, -under), min(high, over)
        elif self.rank:
            high = min(high, max(low, 0) + sqrt(self.rank) + _NEGLIGIBLE)
        if low >= high:
            return -inf
        if not self.freedom and self.rank <= 1:
            return _normal_log_mass(z, low, high)

        def log_density(offset: Array) -> Array:
            if self.freedom:
                found = (self.freedom / 2 - 1) * np.log(np.maximum((1 + offset / under) * (1 - offset / over), 1e-300))
            else:
                found = -offset * (z + offset / 2)
            return found + (self.rank - 1) * np.log(np.maximum(1 + offset / z, 1e-300)) if self.rank > 1 else found

        return log_integral(log_density, low, high)

    def log_odds(self, z: float) -> float:
        """The log odds of a value above the observed one, which is z above the mean."""
        upper = reduce(np.logaddexp, [self._log_mass(z, near, far) for near, far in self.above] or [-inf])
        lower = reduce(np.logaddexp, [self._log_mass(z, -far, -near) for near, far in self.below] or [-inf])
        return inf if lower == -inf else float(upper - lower)

    def mean_at_tail(self, tail: float) -> float:
        """The mean, as an offset from the observed value, at which the upper tail is `tail`."""
        odds = log(tail / (1 - tail))

        def excess(mean: float) -> float:
            return self.log_odds(-mean) - odds

        reach = 4.0 if excess(0.0) < 0 else -4.0
        while excess(reach) * reach < 0:
            if abs(reach := 4 * reach) > 1e100:
                return reach * inf
        return float(brentq(excess, 0, reach, xtol=1e-13, rtol=1e-14))


def tail_log_odds(z: float, below: float, above: float) -> float:
    """log P(z < Z < z + above) - log P(z - below < Z < z), for a standard normal Z."""
    return Law([(0.0, below)], [(0.0, above)]).log_odds(z)
