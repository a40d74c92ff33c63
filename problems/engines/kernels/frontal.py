"""A multifrontal Cholesky factorization U'U. SciPy has only a sparse LU, which takes ten times as long on an image.

`fronts` holds, for each part of a dissection: its first row, the first row of the parts that it separates, where its
border starts in the list of borders, that list, and where its rows of U start. Those rows form a dense panel.
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized
from polarfit.problems.engines.kernels.vectors import assign, subtract, subtract_four

Fronts = tuple[Array, Array, Array, Array, Array]
_at = np.uint64  # an unsigned index needs no test for negatives, which would keep a loop from vectorizing


@vectorized
def _eliminate(panel: Array, height: int, width: int) -> None:
    for i in range(height):
        row, above = panel[i * width + i : (i + 1) * width], 0
        while above + 4 <= i:
            a, b = panel[above * width + i :], panel[(above + 1) * width + i :]
            c, d = panel[(above + 2) * width + i :], panel[(above + 3) * width + i :]
            subtract_four(row, (a[0], b[0], c[0], d[0]), (a, b, c, d))
            above += 4
        for rest in range(above, i):
            subtract(row, panel[rest * width + i], panel[rest * width + i :])
        assign(row, 1 / np.sqrt(row[0]), row)


@compiled
def _scatter(update: Array, places: Array, first: int, last: int, sign: float, target: Array, width: int) -> None:
    """Add rows of an update's upper triangle to the rows and columns `places` of a flat matrix."""
    for i in range(first, last):
        source, where, row = update[i, i:], places[i:], places[i] * width
        for j in range(len(source)):
            target[_at(row + where[j])] += sign * source[j]


@compiled
def _upper_gram(rows: Array, gram: Array) -> None:
    """Fill the upper triangle. Numba has only the general product, so a large one is taken in bands."""
    height, width = rows.shape
    if height * width < 4000:
        whole = np.ascontiguousarray(rows)
        np.dot(whole.T, whole, gram)
        return
    columns, band = np.ascontiguousarray(rows.T), 1 + width // 4
    for first in range(0, width, band):
        part = np.dot(columns[first : first + band], columns[first:].T)
        for i in range(len(part)):
            assign(gram[first + i, first:], 1.0, part[i])


@compiled
def factor(fronts: Fronts, pointer: Array, column: Array, value: Array, U: Array) -> None:
    """Factor the matrix whose upper triangle is given by rows. If it is not definite, U has NaN."""
    starts, begins, offsets, borders, panels = fronts
    place, places = np.empty(starts[-1], np.intp), np.empty(starts[-1], np.intp)
    waiting = [(0, np.empty((0, 0))) for _ in range(0)]
    for part in range(len(begins)):
        first, height, border = (
            starts[part],
            starts[part + 1] - starts[part],
            borders[offsets[part] : offsets[part + 1]],
        )
        width, panel = height + len(border), U[panels[part] : panels[part + 1]]
        for i in range(width):
            place[first + i if i < height else border[i - height]] = i
        for at in range(len(panel)):
            panel[at] = 0
        for i in range(height):
            for at in range(pointer[first + i], pointer[first + i + 1]):
                panel[i * width + place[column[at]]] = value[at]
        depth, update = len(waiting), np.empty((len(border), len(border)))
        while depth and starts[waiting[depth - 1][0]] >= begins[part]:
            depth -= 1
        # The parts below change this one's own rows before their elimination, and its border's rows after.
        for eliminated in range(2):
            for index in range(depth, len(waiting)):
                (child, change), own = waiting[index], 0
                for i in range(len(change)):
                    places[i] = place[borders[offsets[child] + i]] - eliminated * height
                    own += places[i] + eliminated * height < height
                if eliminated:
                    _scatter(change, places, own, len(change), 1.0, update.reshape(-1), len(border))
                else:
                    _scatter(change, places, 0, own, -1.0, panel, width)
            if not eliminated:
                _eliminate(panel, height, width)
                _upper_gram(panel.reshape(height, width)[:, height:], update)
        while len(waiting) > depth:
            waiting.pop()
        waiting.append((part, update))


@vectorized
def substitute(fronts: Fronts, U: Array, rows: Array, forward: bool) -> None:
    """Replace each of the rows by its product with the inverse of U' if `forward`, and otherwise of U."""
    starts, begins, offsets, borders, panels = fronts
    local = np.empty(starts[-1])
    for turn in range(len(rows) * len(begins)):
        x, part = rows[turn // len(begins)], turn % len(begins)
        part = part if forward else len(begins) - 1 - part
        first, height, border = (
            starts[part],
            starts[part + 1] - starts[part],
            borders[offsets[part] : offsets[part + 1]],
        )
        width = height + len(border)
        for i in range(width):
            local[i] = x[first + i if i < height else border[i - height]]
        for step in range(height):
            i = step if forward else height - 1 - step
            diagonal, total = panels[part] + i * width + i, local[i]
            if forward:
                total /= U[diagonal]
                for j in range(1, width - i):
                    local[_at(i + j)] -= total * U[_at(diagonal + j)]
            else:
                for j in range(1, width - i):
                    total -= local[_at(i + j)] * U[_at(diagonal + j)]
                total /= U[diagonal]
            local[i] = total
        for i in range(width if forward else height):
            x[first + i if i < height else border[i - height]] = local[i]
