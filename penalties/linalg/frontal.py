"""A multifrontal Cholesky factorization U'U. SciPy has only a sparse LU, which takes ten times as long on an image.

`fronts` holds, for each part of a dissection: its first row, the first row of the parts that it separates, where its
border starts in the list of borders, that list, and where its rows of U start. Those rows form a dense panel.
"""

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled, vectorized
from polarfit.penalties.linalg.vectors import assign

Fronts = tuple[Array, Array, Array, Array, Array]
# Fill-in decays with distance. Below this share of its pivot it is lost in round-off, and would only breed denormals.
_DECAYED = 1e-19
_at = np.uint64  # an unsigned index needs no test for negatives, which would keep a loop from vectorizing


@vectorized
def _eliminate(panel: Array) -> None:
    """Factor the rows in place. Two rows at a time meet four above them, which halves the loads."""
    height, width = panel.shape
    for i in range(0, height, 2):
        k = min(i + 1, height - 1)
        shared = i - i % 4 if k > i else 0
        for above in range(0, shared, 4):
            a_i, b_i, c_i, d_i = panel[above, i], panel[above + 1, i], panel[above + 2, i], panel[above + 3, i]
            a_k, b_k, c_k, d_k = panel[above, k], panel[above + 1, k], panel[above + 2, k], panel[above + 3, k]
            for j in range(_at(i), _at(width)):
                a, b, c, d = panel[above, j], panel[above + 1, j], panel[above + 2, j], panel[above + 3, j]
                panel[i, j] -= a_i * a + b_i * b + c_i * c + d_i * d
                panel[k, j] -= a_k * a + b_k * b + c_k * c + d_k * d
        for row in range(i, k + 1):  # the rows are short, so slices for `subtract` and `assign` would cost time
            for above in range(shared, row):
                multiple = panel[above, row]
                for j in range(_at(row), _at(width)):
                    panel[row, j] -= multiple * panel[above, j]
            scale = 1 / np.sqrt(panel[row, row])
            for j in range(_at(row), _at(width)):
                panel[row, j] *= scale


@compiled
def _scatter(update: Array, places: Array, first: int, last: int, sign: float, target: Array, width: int) -> None:
    """Add rows of an update's upper triangle to the rows and columns `places` of a flat matrix."""
    for i in range(first, last):
        source, where, row = update[i, i:], places[i:], places[i] * width
        for j in range(len(source)):
            target[_at(row + where[j])] += sign * source[j]


@compiled
def _upper_gram(panel: Array, gram: Array) -> None:
    """Fill the upper triangle from the border's columns. Numba has only the general product, so bands save half."""
    height, width = len(panel), len(gram)
    columns, band = np.empty((width, height)), 1 + width // 4
    for j in range(width):
        for i in range(height):
            columns[j, i] = panel[i, _at(height + j)]
    if height * width < 4000:
        np.dot(columns, columns.T, gram)
        return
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
                _eliminate(panel.reshape(height, width))
                _upper_gram(panel.reshape(height, width), update)
        while len(waiting) > depth:
            waiting.pop()
        waiting.append((part, update))


@vectorized
def substitute(fronts: Fronts, U: Array, x: Array, forward: bool) -> None:
    """Replace x by its product with the inverse of U' if `forward`, and otherwise of U."""
    starts, begins, offsets, borders, panels = fronts
    local = np.empty(starts[-1])
    for turn in range(len(begins)):
        part = turn if forward else len(begins) - 1 - turn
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


@vectorized
def forward_columns(fronts: Fronts, U: Array, columns: Array) -> None:
    """The forward substitution for many columns at once. It skips the zeros that a panel stores."""
    starts, begins, offsets, borders, panels = fronts
    for part in range(len(begins)):
        first, height = starts[part], starts[part + 1] - starts[part]
        width = height + offsets[part + 1] - offsets[part]
        for i in range(height):
            row, scale = first + i, 1 / U[panels[part] + i * width + i]
            for k in range(columns.shape[1]):
                columns[row, k] *= scale
            for j in range(i + 1, width):
                multiple = U[panels[part] + i * width + j]
                if abs(multiple) * scale > _DECAYED:
                    below = first + j if j < height else borders[offsets[part] + j - height]
                    source, target = columns[row], columns[below]
                    for k in range(len(source)):
                        target[k] -= multiple * source[k]
