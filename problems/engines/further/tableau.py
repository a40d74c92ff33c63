"""Compiled pieces of the method of kinks: a matrix by lines, and the inverse of a symmetric matrix that grows."""

from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized


class Lines(NamedTuple):
    """The rows of a matrix, compressed and sorted. A full row needs no `places`, so a dense matrix has none."""

    pointer: Array
    places: Array
    value: Array


@vectorized
def add_line(lines: Lines, line: int, factor: float, out: Array) -> None:
    first, last = lines.pointer[line], lines.pointer[line + 1]
    values = lines.value[first:last]
    if last - first == len(out):
        for at in range(len(out)):
            out[at] += factor * values[at]
    else:
        for at in range(last - first):
            out[lines.places[first + at]] += factor * values[at]


@vectorized
def line_dot(lines: Lines, line: int, vector: Array) -> float:
    first, last, total = lines.pointer[line], lines.pointer[line + 1], 0.0
    values = lines.value[first:last]
    if last - first == len(vector):
        for at in range(len(vector)):
            total += vector[at] * values[at]
    else:
        for at in range(last - first):
            total += vector[lines.places[first + at]] * values[at]
    return total


@compiled
def add_lines(lines: Lines, factors: Array, out: Array) -> None:
    for line in range(len(factors)):
        if factors[line] != 0:
            add_line(lines, line, factors[line], out)


@vectorized
def solve(table: Array, size: int, right: Array) -> Array:
    """K^-1 right, where the leading block of the table is -K^-1."""
    found = np.zeros(size)
    for i in range(size):
        if right[i] != 0:
            row, factor = table[i], right[i]
            for j in range(size):
                found[j] -= factor * row[j]
    return found


@compiled
def border(table: Array, size: int, place: int, column: Array) -> None:
    """Add the matrix's `column` at `place`, not yet swept: K^-1 times it, and the Schur complement."""
    solved = solve(table, size, column)
    for i in range(size):
        table[i, place] = table[place, i] = solved[i]
    for other in range(size, place + 1):
        entry = column[other]
        for i in range(size):
            entry -= column[i] * table[other, i]
        table[other, place] = table[place, other] = entry


@vectorized
def sweep(table: Array, total: int, first: int, second: int) -> None:
    """Pivot on one index, or on two at once, since either alone may be singular. `second` is -1 for none.

    That takes a bordered index into K, and takes any other out of it.
    """
    u, w = table[first, :total].copy(), np.zeros(total)
    a, b, c = 1 / u[first], 0.0, 0.0
    if second >= 0:
        w = table[second, :total].copy()
        determinant = u[first] * w[second] - u[second] ** 2
        a, b, c = w[second] / determinant, -u[second] / determinant, u[first] / determinant
    left, right = np.empty(total), np.empty(total)
    for i in range(total):
        left[i], right[i] = a * u[i] + b * w[i], b * u[i] + c * w[i]
    for i in range(total):
        row, by_first, by_second = table[i], left[i], right[i]
        for j in range(total):
            row[j] -= by_first * u[j] + by_second * w[j]
    left[first] = -a
    if second >= 0:
        left[second], right[first], right[second] = -b, -b, -c
        for i in range(total):
            table[i, second] = table[second, i] = right[i]
    for i in range(total):
        table[i, first] = table[first, i] = left[i]


@compiled
def drop(table: Array, total: int, place: int) -> None:
    """Move the last index to `place`."""
    for i in range(total):
        table[place, i] = table[total - 1, i]
    for i in range(total):
        table[i, place] = table[i, total - 1]


@compiled
def sift(keys: Array, items: Array, count: int, at: int) -> None:
    """Restore a heap with the least key first, below `at`."""
    while 2 * at + 1 < count:
        child = 2 * at + 1
        if child + 1 < count and keys[child + 1] < keys[child]:
            child += 1
        if keys[at] <= keys[child]:
            break
        keys[at], keys[child], items[at], items[child] = keys[child], keys[at], items[child], items[at]
        at = child
