"""The homotopy's loops over variables. They run as plain Python on a few variables, and compiled on many.

`state` has a row for each of: a, its rate, the limit it moves toward, c, its rate, and the floor and ceiling of c.
"""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array

A, A_RATE, A_LIMIT, C, C_RATE, FLOOR, CEILING = range(7)
# With unit columns and a unit y, anything below this is round-off.
NOISE = 1e-13


def strongest_pull(state: Array, rates: Array, excluded: Array) -> int:
    """Store the rates of c, and return the variable that they push hardest off its kink, or -1."""
    c, c_rate, floor, ceiling = state[C], state[C_RATE], state[FLOOR], state[CEILING]
    best, urge = -1, 0.0
    for j in range(len(rates)):
        rate = rates[j]
        rate = c_rate[j] = 0.0 if excluded[j] or abs(rate) <= NOISE else rate
        if abs(rate) > urge and (c[j] >= ceiling[j] if rate > 0 else c[j] <= floor[j]):
            best, urge = j, abs(rate)
    return best


def next_event(state: Array, kinks: Array, members: Array, rates: Array) -> float:
    """Store the members' rates and limits, and return the step in mu to the next event."""
    a, a_rate, a_limit, c, c_rate = state[A], state[A_RATE], state[A_LIMIT], state[C], state[C_RATE]
    floor, ceiling, step, fastest = state[FLOOR], state[CEILING], np.inf, 0.0
    for j in range(len(a)):
        a_rate[j], rate = 0.0, c_rate[j]
        if rate != 0:
            step = min(step, ((ceiling[j] if rate > 0 else floor[j]) - c[j]) / rate)
    for rate in rates:
        fastest = max(fastest, abs(rate))
    for position in range(len(members)):
        j, rate = members[position], rates[position]
        value, low, high = a[j], kinks[0, j], kinks[1, j]
        if rate > 0:
            a_limit[j] = low if value < low else high if value < high else np.inf
        else:
            a_limit[j] = high if value > high else low if value > low else -np.inf
        if abs(rate) > 10 * NOISE * fastest:
            a_rate[j], step = rate, min(step, (a_limit[j] - value) / rate)
    return max(step, 0.0)


def advance(state: Array, kinks: Array, slopes: Array, members: Array, step: float, mu: float) -> bool:
    """Take the step, and land exactly on every limit that is reached. Returns whether a member is at a kink."""
    a, a_rate, a_limit, c, c_rate = state[A], state[A_RATE], state[A_LIMIT], state[C], state[C_RATE]
    floor, ceiling, size, at_kink = state[FLOOR], state[CEILING], 0.0, False
    for j in range(len(a)):
        rate = c_rate[j]
        if rate != 0:
            value, limit = c[j] + step * rate, ceiling[j] if rate > 0 else floor[j]
            c[j] = limit if abs(limit - value) <= NOISE * abs(value) + 1e-15 * mu else value
    for j in members:
        before = a[j]
        a[j] = before + step * a_rate[j]
        size = max(size, abs(before), abs(a[j]))
    for j in members:
        value = a[j] = a_limit[j] if abs(a_limit[j] - a[j]) <= NOISE * size else a[j]
        low, high = kinks[0, j], kinks[1, j]
        floor[j] = slopes[2 if value > high else 1 if value > low else 0, j]
        ceiling[j] = slopes[0 if value < low else 1 if value < high else 2, j]
        at_kink = at_kink or floor[j] < ceiling[j]
    return at_kink


class Loops(NamedTuple):
    strongest_pull: Callable[..., Any]
    next_event: Callable[..., Any]
    advance: Callable[..., Any]


@cache
def loops(many: bool) -> Loops:
    plain = Loops(strongest_pull, next_event, advance)
    if not many:
        return plain
    from polarfit.penalties.compiling import compiled

    return Loops(*map(compiled, plain))
