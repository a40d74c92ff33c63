"""The Dantzig selector and basis pursuit under a box [lower, upper], where they are linear programs."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import EPS, Array, Matrix, times
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.scaling import power_of_two
from polarfit.penalties.solver.smooth import Linear
from polarfit.penalties.solver.solve import polish
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.linear_program import LinearProgram, solve_linear

# Basis pursuit starts from the fit at this share of a typical lambda_max, with this many columns for each equation.
_NEAR_THE_LIMIT, _SPARE = 1e-3, 1.8

Lasso = Callable[[float], Array]  # the coefficients of penalized least squares at a lam, in the user's units


class BoxedData(NamedTuple):
    """X, y and the box in units that make them of order 1. They are powers of 2, so the problem is the same one.

    Attributes:
        units: the size of each coefficient.
        value_unit: the size of the penalty.
        y_unit: the size of y.
    """

    X: Matrix
    y: Array
    lower: Array
    upper: Array
    units: Array
    value_unit: float
    y_unit: float

    @classmethod
    def of(cls, X: Matrix, y: Array, form: NormalForm) -> "BoxedData | None":
        """None unless the set is a box."""
        if not form.separable or (box := form.box) is None:
            return None
        norms, y_unit = power_of_two(np.sqrt((X * X).sum(axis=0))), float(power_of_two(np.linalg.norm(y)))
        ends, units = np.zeros((2, form.dim)), y_unit / norms
        ends[:, form.M.indices] = np.sort(form.M.data * np.array([box.lower, box.upper]), axis=0)
        ends *= units
        slopes = np.abs(ends[np.isfinite(ends) & (ends != 0)])
        value_unit = float(power_of_two(np.quantile(slopes, 0.5, method="lower") if len(slopes) else 1.0))
        X = sparse.csc_array(X / norms) if sparse.issparse(X) else X / norms
        return cls(X, y / y_unit, ends[0] / value_unit, ends[1] / value_unit, units, value_unit, y_unit)

    def certified(self, M: Matrix, rows: Intervals, offset: Array, point: Point) -> Witness | None:
        """Judge a point of  min h(b) + h_rows(M (b, z) + offset),  for a cone of `rows`, in the user's units."""
        units = np.r_[self.units, np.ones(M.shape[1] - len(self.units))]
        M = sparse.vstack([sparse.eye_array(len(self.units), len(units), format="csr"), M], format="csr")
        M.data /= units[M.indices]
        C = Factors([Intervals.merge([Intervals(self.lower * self.value_unit, self.upper * self.value_unit), rows])])
        program = ScaledProgram(Linear(np.zeros(len(units)), units), M, C, np.r_[np.zeros(len(self.units)), offset])
        natural = Point(point.x * units, point.v * self.value_unit)
        # With no loss, the program took its scale from the widest interval, which may play no part.
        narrowest = program.C.extents.min(initial=1.0, where=program.C.extents > 0)
        program = program.in_value_units(program.C.support(program.image(point.x)) or narrowest)
        witness = polish(program, program.from_natural(natural), rounds=2, on_face=True)
        return witness if witness.certificate.ok else None


def _levels(data: BoxedData, residual: Array) -> tuple[Array, Array]:
    """For each sign of each coefficient, the lam below which it would pay to move it from this residual."""
    pull = data.X.T @ residual
    return pull / (data.upper + EPS), pull / (data.lower - EPS)


def linear_basis_pursuit(data: BoxedData, lasso: Lasso) -> Witness | None:
    """minimize h(b) subject to X b = y. None if that finds no certified solution.

    It is the limit of penalized least squares as lam falls, so the search starts from the columns nearest to that fit.
    """
    X, y, (n, p) = data.X, data.y, data.X.shape
    program = LinearProgram(X.__matmul__, X.T.__matmul__, lambda i, j: X[:, j][i], data.lower, data.upper, y, y)
    first = np.ones((2, p), dtype=bool)
    if p > n:
        near = lasso(_NEAR_THE_LIMIT * data.y_unit**2 / data.value_unit) / data.units
        levels = np.array(_levels(data, y - X @ near))
        first = (levels >= np.sort(levels, axis=None)[-int(_SPARE * n)]) | [near > 0, near < 0]
    if (found := solve_linear(program, np.arange(min(n, p)), first[0], first[1], {})) is None:
        return None
    b, multiplier = found
    point = Point(b, np.r_[X.T @ multiplier, -multiplier])
    return data.certified(sparse.csr_array(X), Intervals.free(n), -y, point)


def linear_dantzig(lam: float, data: BoxedData, lasso: Lasso, memory: dict[Any, Any] | None = None) -> Witness | None:
    """minimize h(b) subject to X'(y - X b) in lam * box. None if that finds no certified solution.

    The penalized least squares fit at lam is feasible, so the search starts from its support, and from the
    basis that an earlier lam has left in `memory`.
    """
    X, y, (n, p) = data.X, data.y, data.X.shape
    low, high = (times(lam * data.value_unit / data.y_unit**2, end) for end in (data.lower, data.upper))
    pull, near = X.T @ y, lasso(lam)

    def gram(b: Array) -> Array:
        return X.T @ (X @ b)

    program = LinearProgram(
        gram, gram, lambda i, j: X[:, i].T @ X[:, j], data.lower, data.upper, pull - high, pull - low
    )
    memory = {} if memory is None else memory
    if (found := solve_linear(program, np.flatnonzero(near), near > 0, near < 0, memory)) is None:
        return None
    b, multiplier = found
    # The variables are b, the residual r and its correlations c. The rows say that X b + r = y and X'r = c,
    # and that c is at most `high` and at least `low`.
    capped, floored = np.flatnonzero(np.isfinite(high)), np.flatnonzero(np.isfinite(low))
    S, eye = sparse.csr_array(X), sparse.eye_array(p, format="csr")
    M = sparse.block_array(
        [[S, sparse.eye_array(n), None], [None, S.T, -eye], [None, None, eye[capped]], [None, None, -eye[floored]]],
        format="csr",
    )
    rows = Intervals.merge([Intervals.free(n + p), Intervals.repeat(0.0, np.inf, len(capped) + len(floored))])
    offset = np.r_[-y, np.zeros(p), -high[capped], low[floored]]
    residual, push = y - X @ b, X @ multiplier
    v = np.r_[X.T @ push, -push, multiplier, np.maximum(multiplier, 0)[capped], np.maximum(-multiplier, 0)[floored]]
    return data.certified(M, rows, offset, Point(np.r_[b, residual, X.T @ residual], v))
