"""The functions of `triangular` for compiled code, with loops in place of NumPy's temporary arrays."""

from polarfit.penalties.arrays import Array
from polarfit.penalties.compiling import compiled_as, include
from polarfit.problems import triangular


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


@compiled_as(triangular.project_out)
def project_out(Q: Array, k: int, rest: Array, along: Array) -> None:
    # Four rows at a time are still in the nearest cache when they are subtracted.
    for first in range(0, k - 3, 4):
        a, b, c, d = Q[first], Q[first + 1], Q[first + 2], Q[first + 3]
        on_a = on_b = on_c = on_d = 0.0
        for i in range(len(rest)):
            on_a, on_b = on_a + a[i] * rest[i], on_b + b[i] * rest[i]
            on_c, on_d = on_c + c[i] * rest[i], on_d + d[i] * rest[i]
        for i in range(len(rest)):
            rest[i] -= on_a * a[i] + on_b * b[i] + on_c * c[i] + on_d * d[i]
        along[first], along[first + 1], along[first + 2], along[first + 3] = on_a, on_b, on_c, on_d
    for row in range(k - k % 4, k):
        along[row] = dot(rest, Q[row])
        subtract(rest, along[row], Q[row])


forward, backward, delete = include(triangular.forward), include(triangular.backward), include(triangular.delete)
