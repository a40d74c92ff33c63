"""The functions of `triangular` for compiled code, with loops in place of NumPy's temporary arrays.

Matrices are read four rows at a time, which hides the delay of each sum and division.
"""

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled_as, include, inlined, inner
from polarfit.penalties.linalg import triangular

Four = tuple[Array, Array, Array, Array]


@compiled_as(triangular.dot)
def dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@compiled_as(triangular.subtract)
def subtract(target: Array, multiple: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] -= multiple * source[i]


@compiled_as(triangular.assign)
def assign(target: Array, multiple: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] = multiple * source[i]


@compiled_as(triangular.rotate)
def rotate(upper: Array, lower: Array, cosine: float, sine: float) -> None:
    for i in range(len(upper)):
        upper[i], lower[i] = cosine * upper[i] + sine * lower[i], cosine * lower[i] - sine * upper[i]


@inlined
def _four_rows(matrix: Array, row: int, start: int, stop: int) -> Four:
    return (
        matrix[row, start:stop],
        matrix[row + 1, start:stop],
        matrix[row + 2, start:stop],
        matrix[row + 3, start:stop],
    )


@inlined
def _dot_four(rows: Four, vector: Array) -> tuple[float, float, float, float]:
    a, b, c, d = rows
    on_a = on_b = on_c = on_d = 0.0
    for i in range(len(vector)):
        on_a, on_b = on_a + a[i] * vector[i], on_b + b[i] * vector[i]
        on_c, on_d = on_c + c[i] * vector[i], on_d + d[i] * vector[i]
    return on_a, on_b, on_c, on_d


@inlined
def _subtract_four(target: Array, multiples: Array, rows: Four) -> None:
    (a, b, c, d), on_a, on_b, on_c, on_d = rows, multiples[0], multiples[1], multiples[2], multiples[3]
    for i in range(len(target)):
        target[i] -= on_a * a[i] + on_b * b[i] + on_c * c[i] + on_d * d[i]


@compiled_as(triangular.project_out)
def project_out(Q: Array, k: int, rest: Array, along: Array) -> None:
    for first in range(0, k - 3, 4):
        rows = _four_rows(Q, first, 0, len(rest))
        along[first], along[first + 1], along[first + 2], along[first + 3] = _dot_four(rows, rest)
        _subtract_four(rest, along[first:], rows)
    for row in range(k - k % 4, k):
        along[row] = dot(rest, Q[row])
        subtract(rest, along[row], Q[row])


@compiled_as(triangular.backward)
def backward(U: Array, k: int, vector: Array) -> None:
    for last in range(k, 0, -4):
        first, known = max(last - 4, 0), vector[last:k]
        if last >= 4:
            for i, total in enumerate(_dot_four(_four_rows(U, first, last, k), known)):
                vector[first + i] -= total
        for i in range(last - 1, first - 1, -1):
            value = vector[i]
            for j in range(i + 1, last if last >= 4 else k):
                value -= U[i, j] * vector[j]
            vector[i] = value / U[i, i]


@inner
def forward(U: Array, k: int, vectors: Array) -> None:
    """Solve U'x = vector in place for each row of `vectors`, in one pass over U."""
    for first in range(0, k, 4):
        last = min(first + 4, k)
        for row in range(len(vectors)):
            vector = vectors[row]
            for i in range(first, last):
                value = vector[i]
                for j in range(first, i):
                    value -= U[j, i] * vector[j]
                vector[i] = value / U[i, i]
            if last < k:
                _subtract_four(vector[last:k], vector[first:], _four_rows(U, first, last, k))


@inner
def subtract_rows(target: Array, multiples: Array, H: Array, rows: Array) -> None:
    for at in range(0, len(rows) - 3, 4):
        _subtract_four(target, multiples[at:], (H[rows[at]], H[rows[at + 1]], H[rows[at + 2]], H[rows[at + 3]]))
    for at in range(len(rows) - len(rows) % 4, len(rows)):
        subtract(target, multiples[at], H[rows[at]])


delete = include(triangular.delete)
