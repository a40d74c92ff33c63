"""The compiled loop of the method of kinks, a primal active-set method for

    slope'x + 0.5 damping ||x||^2 + 0.5 ||T x - target||^2 + sum_i h_i(a_i'x + offset_i) + sum_k h_k(x_j(k) - place_k),

where each h is the support function of an interval. Without curvature it is the simplex method of Barrodale and
Roberts. Some variables are held and some rows are pinned at their kinks. The other variables and the pinned rows are
the members of a nonsingular KKT matrix, whose inverse is updated. Each pivot releases the member or variable whose
multiplier is furthest out of its interval, and follows the line through every kink at which the objective still falls.
"""

from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled
from polarfit.problems.engines.further.tableau import (
    Lines,
    add_line,
    add_lines,
    border,
    drop,
    line_dot,
    sift,
    solve,
    sweep,
)

OPTIMAL, TIRED, FULL, UNBOUNDED = range(4)
# A row that a direction changes by less than this share of its length is not moved by it, and is never a pivot.
_PARALLEL = 1e-11
# A line search does not cross a kink beyond which less than this share of the slope is left.
_FLAT = 1e-11
# A Newton step below this share of x only corrects round-off, and needs no line search.
_CORRECTION = 1e-11
# Ends of a line search. Otherwise it ends at row i, as i, or at kink k, as the number of rows + k.
_BETWEEN, _NOWHERE = -1, -2
# Numba compiles a function again for each literal that it is passed, so those are cast.
_integer: Any = np.int64
_flag: Any = np.bool_


class Model(NamedTuple):
    """Variable j has the kinks from first_kink[j] to first_kink[j + 1]. The intervals of the rows come first."""

    rows: Lines
    columns: Lines
    offset: Array
    first_kink: Array
    owner: Array
    place: Array
    lower: Array
    upper: Array
    root_rows: Lines
    root_columns: Lines
    target: Array
    slope: Array
    damping: float


class State(NamedTuple):
    """Variables are numbered first, and then rows.

    Attributes:
        v: the multipliers of the rows and kinks. A kink that holds its variable has 0.
        held_by: for a variable that is no member, its kink, or -1 if it has not been released from its start.
        slots: the place of each member in `members` and `table`, and -1 for the others.
        size: the number of members, as an array of one entry.
        image, gradient: A x + offset, and the gradient of the objective under v.
    """

    x: Array
    v: Array
    held_by: Array
    slots: Array
    members: Array
    size: Array
    table: Array
    image: Array
    gradient: Array


@compiled
def refresh(model: Model, state: State) -> None:
    """Compute afresh what the pivots update."""
    x, image, gradient, m = state.x, state.image, state.gradient, len(model.offset)
    misfit = np.empty(len(model.target))
    for i in range(len(misfit)):
        misfit[i] = -model.target[i]
    add_lines(model.root_columns, x, misfit)
    for i in range(m):
        image[i] = model.offset[i]
    add_lines(model.columns, x, image)
    for j in range(len(x)):
        gradient[j] = model.slope[j] + model.damping * x[j]
    add_lines(model.root_rows, misfit, gradient)
    add_lines(model.rows, state.v[:m], gradient)
    for kink in range(len(model.owner)):
        gradient[model.owner[kink]] += state.v[m + kink]


@compiled
def _set_multiplier(model: Model, state: State, which: int, value: float) -> None:
    change, m = value - state.v[which], len(model.offset)
    state.v[which] = value
    if which < m:
        add_line(model.rows, which, change, state.gradient)
    else:
        state.gradient[model.owner[which - m]] += change


@compiled
def _border(model: Model, state: State, member: int, place: int) -> None:
    """Put a member's column of the KKT matrix [[T'T + damping, A'], [A, 0]] at `place` of the table."""
    p, column = len(state.x), np.zeros(place + 1)
    state.members[place] = member
    if member < p:
        line, root = np.zeros(len(model.offset)), np.zeros(len(model.target))
        add_line(model.columns, member, 1.0, line)
        add_line(model.root_columns, member, 1.0, root)
        for at in range(place + 1):
            other = state.members[at]
            column[at] = line_dot(model.root_columns, other, root) if other < p else line[other - p]
        column[place] += model.damping
    else:
        line = np.zeros(p)
        add_line(model.rows, member - p, 1.0, line)
        for at in range(place + 1):
            column[at] = line[state.members[at]] if state.members[at] < p else 0.0
    border(state.table, state.size[0], place, column)


@compiled
def _end_of(model: Model, which: int, rate: float) -> float:
    """The slope of a row or kink on the side to which it is moving."""
    return model.upper[which] if rate > 0 else model.lower[which]


@compiled
def _kinks_ahead(model: Model, state: State, rates: Array) -> tuple[Array, Array, int]:
    """A heap of the steps at which rows and kinks that move at these rates change their slope."""
    p, m = len(state.x), len(model.offset)
    lengths, items, count = np.empty(len(rates)), np.empty(len(rates), np.int64), _integer(0)
    for i in range(len(rates)):
        if rates[i] == 0 or (i < m and state.slots[p + i] >= 0) or state.v[i] == _end_of(model, i, rates[i]):
            continue
        image = state.image[i] if i < m else state.x[model.owner[i - m]] - model.place[i - m]
        lengths[count], items[count] = max(-image / rates[i], 0.0), i
        count += 1
    for at in range(count // 2, -1, -1):
        sift(lengths, items, count, at)
    return lengths, items, count


@compiled
def _line_search(model: Model, state: State, rates: Array, slope: float, curvature: float) -> tuple[float, int, bool]:
    """The step to the least objective, where it ends, and whether it crosses any kink. Those crossed change slope."""
    lengths, items, count = _kinks_ahead(model, state, rates)
    crossed = False
    while count > 0 and slope + curvature * lengths[0] < 0:
        length, i = lengths[0], items[0]
        beyond = _end_of(model, i, rates[i])
        jump = (beyond - state.v[i]) * rates[i]
        if slope + jump + curvature * length >= _FLAT * slope:
            return length, i, crossed
        _set_multiplier(model, state, i, beyond)
        slope += jump
        count -= 1
        lengths[0], items[0], crossed = lengths[count], items[count], True
        sift(lengths, items, count, _integer(0))
    return -slope / curvature, _BETWEEN, crossed


@compiled
def _search(model: Model, state: State, direction: Array, total: int, searching: bool) -> tuple[int, bool]:
    """Move along a direction of the first `total` members: to the least objective, or else by one whole step.

    Returns where it ended, and whether it crossed any kink.
    """
    p, m = len(state.x), len(model.offset)
    rates, bend = np.zeros(len(state.v)), np.zeros(len(model.target))
    change, slope, curvature, longest = np.zeros(m), 0.0, 0.0, 0.0
    for at in range(total):
        j, rate = state.members[at], direction[at]
        if j < p and rate != 0:
            add_line(model.columns, j, rate, change)
            add_line(model.root_columns, j, rate, bend)
            for kink in range(model.first_kink[j], model.first_kink[j + 1]):
                rates[m + kink] = rate
            slope += state.gradient[j] * rate
            curvature += model.damping * rate * rate
            longest = max(longest, abs(rate))
    for value in bend:
        curvature += value * value
    length, end, crossed = 1.0, _integer(_BETWEEN), False
    if searching:
        for i in range(len(rates)):
            moved = change[i] if i < m else rates[i]
            rates[i] = moved if abs(moved) > _PARALLEL * longest else 0.0
        length, end, crossed = _line_search(model, state, rates, slope, curvature)
        if end == _BETWEEN and curvature <= (_PARALLEL * longest) ** 2:
            return _NOWHERE, crossed
    for at in range(total):
        if state.members[at] < p:
            state.x[state.members[at]] += length * direction[at]
            state.gradient[state.members[at]] += model.damping * length * direction[at]
    for i in range(m):
        state.image[i] += length * change[i]
    for i in range(len(bend)):
        add_line(model.root_rows, i, length * bend[i], state.gradient)
    return end, crossed


@compiled
def _exchange(model: Model, state: State, released: int, end: int) -> None:
    """Update the inverse for what was released, at that place or -1, and for the kink at which the search ended."""
    p, m, size = len(state.x), len(model.offset), state.size[0]
    total, stopped = size + (released == size), -1
    if end >= m:
        j = model.owner[end - m]
        _set_multiplier(model, state, end, 0.0)
        state.x[j], state.held_by[j], stopped = model.place[end - m], end - m, state.slots[j]
        if stopped < 0:  # the released variable went from one of its kinks to another
            return
    elif end >= 0:
        _border(model, state, p + end, total)
        stopped, total = total, total + 1
    sweep(state.table, total, max(released, stopped), min(released, stopped))
    for place in (max(released, stopped), min(released, stopped)):
        if 0 <= place < size:
            state.slots[state.members[place]] = -1
            drop(state.table, total, place)
            total -= 1
            state.members[place] = state.members[total]
    state.size[0] = total
    for place in range(total):
        state.slots[state.members[place]] = place


@compiled
def newton(model: Model, state: State, searching: bool) -> bool:
    """One step toward the minimizer among the members. Returns whether it got there."""
    p, size = len(state.x), state.size[0]
    right, longest, largest, pinned = np.empty(size), 0.0, 1.0, 0
    for at in range(size):
        member = state.members[at]
        right[at] = -state.gradient[member] if member < p else -state.image[member - p]
    step, slope = solve(state.table, size, right), 0.0
    for at in range(size):
        member = state.members[at]
        if member < p:
            longest, largest = max(longest, abs(step[at])), max(largest, abs(state.x[member]))
            slope -= right[at] * step[at]
        pinned += member >= p
    if not searching or (2 * pinned < size and longest > _CORRECTION * largest and slope < 0):
        end, crossed = _search(model, state, step, size, searching)
        if end >= 0:
            _exchange(model, state, _integer(-1), end)
        if end >= 0 or crossed:
            return False
    for at in range(size):
        i = state.members[at] - p
        if i >= 0:
            _set_multiplier(model, state, i, state.v[i] + step[at])
    return True


@compiled
def _worst_variable(model: Model, state: State) -> tuple[int, float]:
    """The held variable whose multiplier is furthest out of its interval, and the signed distance."""
    worst, most, m = -1, 0.0, len(model.offset)
    for j in range(len(state.x)):
        if state.slots[j] < 0:
            excess = -state.gradient[j]
            kink = state.held_by[j]
            if kink >= 0:
                excess -= min(max(excess, model.lower[m + kink]), model.upper[m + kink])
            if abs(excess) > abs(most):
                worst, most = j, excess
    return worst, most


@compiled
def _edge_length(state: State, place: int, start: float) -> float:
    total, row = start, state.table[place]
    for at in range(state.size[0]):
        total += row[at] * row[at] * (state.members[at] < len(state.x))
    return np.sqrt(total)


@compiled
def pivots(model: Model, state: State, tolerance: float, limit: int) -> tuple[int, int]:
    """Pivot until every multiplier is within the tolerance of its interval. Returns why it ended, and the steps."""
    p, m, table = len(state.x), len(model.offset), state.table
    for done in range(limit):
        size = state.size[0]
        if size + 2 > len(table):
            return FULL, done
        if not newton(model, state, _flag(True)):
            continue
        # Rows compete by the slope along their edges, and the best of them with the worst variable.
        place, steepest, sign = -1, 0.0, 0.0
        for at in range(size):
            i = state.members[at] - p
            excess = state.v[i] - min(max(state.v[i], model.lower[i]), model.upper[i]) if i >= 0 else 0.0
            if abs(excess) > tolerance:
                steep = abs(excess) / _edge_length(state, at, 0.0)
                if steep > steepest:
                    place, steepest, sign = at, steep, np.sign(excess)
        j, excess = _worst_variable(model, state)
        if abs(excess) > tolerance:
            _border(model, state, j, size)
            if abs(excess) / _edge_length(state, size, 1.0) > steepest:
                place, sign = size, np.sign(excess)
        if place < 0:
            return OPTIMAL, done
        direction = np.empty(size + 1)
        for at in range(size):
            direction[at] = -sign * table[place, at]
        released = state.members[place] - p
        if place == size:
            direction[size], released = sign, m + state.held_by[j] if state.held_by[j] >= 0 else -1
        if released >= 0:
            _set_multiplier(model, state, released, _end_of(model, released, sign))
        end = _search(model, state, direction, size + (place == size), _flag(True))[0]
        if end == _NOWHERE:
            return UNBOUNDED, done
        _exchange(model, state, place, end)
    return TIRED, limit
