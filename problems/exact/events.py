"""The homotopy's steps. They run as plain Python on a few variables, and compiled on many."""

from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.linalg.triangular import assign, dot, subtract
from polarfit.problems.exact.basis import Basis, add, coefficients, remove

# With unit columns and a unit y, anything below this is round-off.
NOISE = 1e-13
# Unit vectors times this fit 16-bit integers, and their inner products fit 32 bits.
COARSE = 32000.0


class State(NamedTuple):
    """The variables a, and c = G' residual, which must stay between its floor and ceiling. Rates are in mu.

    On a large G, an entry of c that is far from its limits is followed through `coarse`, a 16-bit copy that is four
    times as quick to read. Its `blur` bounds the error, and it is computed anew when it may be near a limit.
    """

    G: Array  # a row for each variable
    coarse: Array
    kinks: Array
    slopes: Array
    residual: Array
    excluded: Array  # the basis's members, and columns seen to depend on them
    a: Array
    a_rate: Array
    a_limit: Array
    c: Array
    c_rate: Array
    floor: Array
    ceiling: Array
    blur: Array
    blur_rate: Array
    heading: Array  # the sign that a member's rate must have, if it sits at a kink
    rates: Array  # of the members, in their order
    feasible: Array  # the last of those that had the right signs


def _drop(state: State, basis: Basis, position: int) -> None:
    remove(basis, position)
    for j in range(len(state.excluded)):
        state.excluded[j] = False
    for j in basis.members[: basis.size[0]]:
        state.excluded[j] = True


def _restore_signs(state: State, basis: Basis) -> None:
    """Move from the last direction toward the least squares one, dropping members that would turn back."""
    rates, feasible, heading, members = state.rates, state.feasible, state.heading, basis.members
    assign(feasible, 1.0, rates)
    feasible[basis.size[0] - 1] = 0
    while True:
        coefficients(basis, rates)
        k, first, least, fastest = basis.size[0], -1, np.inf, 0.0
        for i in range(k):
            fastest = max(fastest, abs(float(rates[i])))
        for i in range(k):
            sign = heading[members[i]]
            if sign != 0 and sign * rates[i] <= 10 * NOISE * fastest:
                reach = sign * feasible[i] / max(sign * feasible[i] - min(sign * rates[i], 0.0), 1e-300)
                if reach < least:
                    first, least = i, reach
        if first < 0:
            return
        for i in range(k):
            feasible[i - (i > first)] = feasible[i] + least * (rates[i] - feasible[i])
        _drop(state, basis, first)


def _find_direction(state: State, basis: Basis) -> bool:
    """Add the variables that the residual pushes off their kinks, hardest first. Returns False if that cycles."""
    c, floor, ceiling, excluded, dropped = state.c, state.floor, state.ceiling, state.excluded, False
    for position in range(basis.size[0] - 1, -1, -1):
        j = basis.members[position]
        state.heading[j] = 0.0
        if floor[j] < ceiling[j]:
            _drop(state, basis, position)
            dropped = True
    if dropped:
        coefficients(basis, state.rates)
    for _ in range(10 * len(c)):
        best, urge = -1, NOISE
        for j in range(len(c)):
            if ((c[j] >= ceiling[j]) | (c[j] <= floor[j])) > excluded[j]:
                rate = dot(state.G[j], basis.residual)
                if abs(rate) > abs(urge) and (c[j] >= ceiling[j] if rate > 0 else c[j] <= floor[j]):
                    best, urge = j, rate
        if best < 0:
            return True
        if add(basis, best, state.G[best]):
            state.heading[best] = (1.0 if urge > 0 else -1.0) * (floor[best] < ceiling[best])
            _restore_signs(state, basis)
        excluded[best] = True
    return False


def _next_member_event(state: State, basis: Basis) -> float:
    a, a_rate, a_limit, rates, step, fastest = state.a, state.a_rate, state.a_limit, state.rates, np.inf, 0.0
    for j in range(len(a)):
        a_rate[j] = 0.0
    for position in range(basis.size[0]):
        fastest = max(fastest, abs(float(rates[position])))
    for position in range(basis.size[0]):
        j, rate = basis.members[position], float(rates[position])
        value, low, high = a[j], state.kinks[0, j], state.kinks[1, j]
        if rate > 0:
            a_limit[j] = low if value < low else high if value < high else np.inf
        else:
            a_limit[j] = high if value > high else low if value > low else -np.inf
        if abs(rate) > 10 * NOISE * fastest:
            a_rate[j], step = rate, min(step, (a_limit[j] - value) / rate)
    return step


def _rounded(vector: Array, width: int) -> tuple[Array, float, float]:
    """A 16-bit copy, the unit of its products with `coarse`, and a bound on their error."""
    copy, length = np.zeros(width, np.int16), dot(vector, vector) ** 0.5
    for i in range(len(vector)):
        copy[i] = np.rint(vector[i] * (COARSE / (length + 1e-100)))
    return copy, length / COARSE**2, length * (width**0.5 / COARSE + width / COARSE**2) + NOISE


def _screen(state: State, direction: Array, horizon: float, mu: float, last_step: float) -> None:
    """Bound the rates of c. Those that may matter before the next event are left with no blur rate."""
    c, c_rate, floor, ceiling, excluded = state.c, state.c_rate, state.floor, state.ceiling, state.excluded
    coarse, blur, blur_rate, speed = state.coarse, state.blur, state.blur_rate, dot(direction, direction) ** 0.5 + NOISE
    place, place_unit, place_error = _rounded(state.residual, coarse.shape[1])
    heading, unit, error = _rounded(direction, coarse.shape[1])
    c_rate.fill(0.0)
    blur_rate.fill(speed)
    rooms, due = np.empty(len(c)), np.empty(len(c) + 1, np.uintp)
    for j in range(len(c)):
        rooms[j] = np.inf if excluded[j] else min(ceiling[j] - c[j], c[j] - floor[j]) - blur[j]
    # No entry moves faster than the residual, so most need no look. The likeliest go first, to shorten the horizon.
    for likeliest in range(1, -1, -1):
        count, reach = 0, speed * (min(last_step, horizon) if likeliest else horizon)
        for j in range(len(c)):
            due[count] = j
            count += rooms[j] < reach
        for j in due[:count]:
            if rooms[j] >= speed * horizon:
                continue
            level = total = np.int32(0)
            for i in range(len(heading)):
                level = np.int32(level + np.int32(coarse[j, i]) * np.int32(place[i]))
                total = np.int32(total + np.int32(coarse[j, i]) * np.int32(heading[i]))
            if blur[j] > place_error:
                c[j], blur[j] = level * place_unit, place_error
            rate, rooms[j] = total * unit, np.inf
            c_rate[j], blur_rate[j], room = rate, error, (ceiling[j] - c[j] if rate > 0 else c[j] - floor[j]) + blur[j]
            if room < horizon * (abs(rate) - error):
                horizon = room / (abs(rate) - error)
    for j in range(len(c)):
        margin, move = blur[j] + horizon * blur_rate[j] + 1e-9 * abs(c[j]) + 1e-12 * mu, horizon * c_rate[j]
        safe = (c[j] + max(move, 0.0) + margin < ceiling[j]) & (c[j] + min(move, 0.0) - margin > floor[j])
        blur_rate[j] *= safe > excluded[j]


def turn(state: State, basis: Basis, mu: float, last_step: float, one_way: bool) -> float:
    """Step to the knot at mu, and find the rates there. Returns the step to the next, or -1 if the search cycles."""
    if last_step >= 0:
        _advance(state, basis, last_step, mu, one_way)
    if not _find_direction(state, basis):
        return -1.0
    step = _next_member_event(state, basis)
    if len(state.coarse):
        _screen(state, basis.residual, step, mu, last_step)
    c, c_rate, floor, ceiling, blur = state.c, state.c_rate, state.floor, state.ceiling, state.blur
    for j in range(len(c)):
        if state.blur_rate[j]:
            continue
        if blur[j]:
            c[j], blur[j] = min(max(dot(state.G[j], state.residual), floor[j]), ceiling[j]), 0.0
        rate = 0.0 if state.excluded[j] else dot(state.G[j], basis.residual)
        c_rate[j] = rate if abs(rate) > NOISE else 0.0
        if c_rate[j]:
            step = min(step, ((ceiling[j] if rate > 0 else floor[j]) - c[j]) / rate)
    return max(step, 0.0)


def _advance(state: State, basis: Basis, step: float, mu: float, one_way: bool) -> None:
    """Take the step, which ends at mu, and land exactly on every limit that is reached."""
    a, a_limit, c, c_rate, kinks, slopes = state.a, state.a_limit, state.c, state.c_rate, state.kinks, state.slopes
    floor, ceiling, members, size = state.floor, state.ceiling, basis.members[: basis.size[0]], 0.0
    subtract(state.residual, -step, basis.residual)
    if len(state.coarse):
        subtract(state.blur, -step, state.blur_rate)
    for j in range(len(a)):
        rate, value, high, low = c_rate[j], c[j] + step * c_rate[j], ceiling[j], floor[j]
        limit = high if rate > 0 else low
        c[j] = limit if (rate != 0) & (abs(limit - value) <= NOISE * abs(value) + 1e-15 * mu) else value
    for j in members:
        before = a[j]
        a[j] = before + step * state.a_rate[j]
        size = max(size, abs(before), abs(a[j]))
    for j in members:
        if one_way:
            slopes[0, j] = slopes[1, j] = slopes[2, j] = c[j]
            kinks[0, j], kinks[1, j] = -np.inf, np.inf
        value = a[j] = a_limit[j] if abs(a_limit[j] - a[j]) <= NOISE * size else a[j]
        low, high = kinks[0, j], kinks[1, j]
        floor[j] = slopes[2 if value > high else 1 if value > low else 0, j]
        ceiling[j] = slopes[0 if value < low else 1 if value < high else 2, j]


@cache
def compiled_turn() -> Callable[..., Any]:
    import polarfit.penalties.linalg.vectors  # noqa: F401
    from polarfit.penalties.compiling import compiled, include

    of_basis = add, remove, coefficients, _drop, _restore_signs, _find_direction
    for function in (*of_basis, _next_member_event, _rounded, _screen, _advance):
        include(function)
    return compiled(turn)
