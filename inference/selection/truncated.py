"""Tails of a truncated normal, accurate however far out the limits are."""

import numpy as np
from scipy.special import erf, erfcx

_ROOT_2 = np.sqrt(2)


def _log_mass_beyond(start: float, width: float) -> float:
    """log P(start < Z < start + width) + start^2 / 2, for start >= 0."""
    here = erfcx(start / _ROOT_2)
    if width == np.inf:
        return float(np.log(here / 2))
    drop = np.log(erfcx((start + width) / _ROOT_2) / here) - width * (start + width / 2)
    return float(np.log(here / 2) + np.log(-np.expm1(drop))) if drop < 0 else -np.inf


def tail_log_odds(z: float, below: float, above: float) -> float:
    """log P(z < Z < z + above) - log P(z - below < Z < z), for a standard normal Z.

    The widths are given apart from z, so that nothing cancels when z is huge.
    """
    if z < 0:
        return -tail_log_odds(-z, above, below)
    if below <= 0:
        return np.inf
    upper = _log_mass_beyond(z, above)
    if below > z:
        return upper - z * z / 2 - float(np.log((erf(z / _ROOT_2) + erf((below - z) / _ROOT_2)) / 2))
    return upper - below * (z - below / 2) - _log_mass_beyond(z - below, below)
