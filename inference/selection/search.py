"""Step along a line until the selection changes, and locate the change."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError

# A change is bracketed this closely, in standard errors, and then placed inside the bracket by extrapolation.
RESOLUTION = 1e-6
# A step may depart from its linear prediction by this share of the penalty's size. The path then stays within a
# quarter of that of the chord, which bounds how far a group can enter, and leave again, unseen.
BEND = 4e-3
# A step grows by at most this factor, and a probe lands this share of the bracket beyond the predicted change.
_GROWTH, _PAD = 4.0, 0.01
# A search takes some tens of steps, and one that takes this many has stalled.
_MOST_STEPS = 5000


class Step(NamedTuple):
    """A point on the line.

    Attributes:
        trace: a vector that is smooth along the line, except for a kink where the selection changes.
        bend: the departure from the linear prediction, as a share of what is allowed.
    """

    at: float
    inside: bool
    trace: Array
    bend: float = 0.0
    state: Any = None


def extrapolated(steps: list[Step], at: float) -> tuple[Array, Array]:
    """The value and slope of the trace, on the line through the last two steps."""
    first, last = steps[-2:][0], steps[-1]
    slope = (last.trace - first.trace) / (last.at - first.at or 1.0)
    return last.trace + (at - last.at) * slope, slope


def _kink(inside: list[Step], outside: list[Step]) -> float | None:
    """Where the lines from the two sides meet, if that is in the bracket. It is exact for a polyhedral K."""
    if len(outside) < 2:
        return None
    low, high = inside[-1].at, outside[-1].at
    apart, rate = np.subtract(extrapolated(outside, high), extrapolated(inside, high))
    at = high - apart @ rate / (rate @ rate) if rate.any() else np.inf
    return float(np.clip(at, low, high)) if low - RESOLUTION <= at <= high else None


def follow(start: list[Step], step_to: Callable[[float, list[Step]], Step], length: float) -> Iterator[float]:
    """Ever farther points up to which the selection holds. The last, if there is one, is where it changes."""
    inside, last_gap = list(start), np.inf
    outside: list[Step] = []
    for _ in range(_MOST_STEPS):
        here = inside[-1].at
        aim, resolution = here + length, RESOLUTION * max(1.0, here)
        if outside:
            gap, kink = outside[-1].at - here, _kink(inside, outside)
            if gap <= resolution:
                yield here + gap / 2 if kink is None else kink
                return
            if kink is None or gap > 0.6 * last_gap:
                aim = min(aim, here + gap / 2)
            else:  # just past the kink, toward the farther end of the bracket
                away = max(here - kink, here + gap - kink, key=abs)
                aim = min(aim, kink + np.sign(away) * max(_PAD * abs(away), resolution / 4))
            last_gap = gap
        step = step_to(aim, inside)
        if step.bend > 1 and (aim - here > resolution / 8 or step.bend == np.inf):
            length = (aim - here) * max(0.7 / np.sqrt(step.bend), 1 / _GROWTH)
        elif step.inside:
            inside = [inside[-1], step]
            length = max(length, (aim - here) * min(0.8 / np.sqrt(step.bend or 1e-300), _GROWTH))
            yield aim
        else:
            outside = [*outside[-1:], step]
    raise ConvergenceError("the solution could not be followed along the line; use fission_intervals")
