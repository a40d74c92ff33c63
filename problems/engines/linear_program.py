"""Linear programs with a dense matrix and a sparse solution, by the simplex method on a working set.

    minimize  sum_j max(lower_j b_j, upper_j b_j)    subject to  floor <= G b <= ceiling

HiGHS holds the rows that were once violated and the signed columns that once paid, and keeps its basis as they grow.
Its tolerances are absolute, so the data must be of order 1.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import highspy
import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix

# The least tolerance that HiGHS takes. A row or column joins when it is violated by more than round-off.
_TOLERANCE, _VIOLATED = 1e-10, 1e-12
# Each round admits this many of the worst rows and columns, or this share of those held if that is more.
_LEAST_BATCH, _GROWTH = 20, 0.25
_SOLVED = highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kModelEmpty
_OPTIONS: dict[str, Any] = {
    "output_flag": False,
    "presolve": "off",
    "solver": "simplex",
    "simplex_strategy": 0,  # primal after new columns, and dual after new rows
    "simplex_scale_strategy": 0,
    "small_matrix_value": 1e-12,
    "primal_feasibility_tolerance": _TOLERANCE,
    "dual_feasibility_tolerance": _TOLERANCE,
}


class LinearProgram(NamedTuple):
    """G is known by its products, and by `entries(rows, columns)`. An infinite slope forbids that sign of b_j."""

    apply: Callable[[Array], Array]
    adjoint: Callable[[Array], Array]
    entries: Callable[[Array, Array], Matrix]
    lower: Array
    upper: Array
    floor: Array
    ceiling: Array


def _packed(matrix: Matrix) -> tuple[int, Any, Any, Any]:
    rows = sparse.csr_array(matrix)
    return rows.nnz, rows.indptr[:-1].astype(np.int32), rows.indices.astype(np.int32), rows.data


def _worst(violations: Array, held: Array) -> Array:
    violations[held] = 0
    found = np.flatnonzero(violations > _VIOLATED)
    return found[np.argsort(-violations[found])[: max(_LEAST_BATCH, int(_GROWTH * len(held)))]]


class _WorkingSet:
    """Column j is the positive part of b_j, and column p + j its negative part."""

    def __init__(self, program: LinearProgram) -> None:
        self.program, self.count = program, len(program.upper)
        self.costs = np.r_[program.upper, -program.lower]
        self.rows, self.columns = np.zeros((2, 0), dtype=np.intp)
        self.highs = highspy.Highs()
        for name, value in _OPTIONS.items():
            self.highs.setOptionValue(name, value)

    def entries(self, rows: Array, columns: Array) -> Matrix:
        return self.program.entries(rows, columns % self.count) * np.where(columns < self.count, 1.0, -1.0)

    def add_rows(self, new: Array) -> None:
        floor, ceiling = self.program.floor[new], self.program.ceiling[new]
        self.highs.addRows(len(new), floor, ceiling, *_packed(self.entries(new, self.columns)))
        self.rows = np.r_[self.rows, new]

    def add_columns(self, new: Array) -> None:
        least, most = np.zeros(len(new)), np.full(len(new), np.inf)
        self.highs.addCols(len(new), self.costs[new], least, most, *_packed(self.entries(self.rows, new).T))
        self.columns = np.r_[self.columns, new]

    def move_to(self, program: LinearProgram) -> None:
        """Take another floor and ceiling. The basis stays dual feasible, so the dual simplex method goes on from it."""
        self.program = program
        for place, row in enumerate(self.rows):
            self.highs.changeRowBounds(place, program.floor[row], program.ceiling[row])

    def spread(self, parts: Array, duals: Array) -> tuple[Array, Array]:
        """b and the multiplier of every row, from those of the working set."""
        signed = np.bincount(self.columns, parts, 2 * self.count)
        return signed[: self.count] - signed[self.count :], np.bincount(self.rows, duals, len(self.program.floor))

    def vertex(self) -> tuple[Array, Array]:
        """The solution from a fresh factorization of the basis, since the simplex method's updates lose digits."""
        basis, found = self.highs.getBasis(), self.highs.getSolution()
        basic = np.array([status == highspy.HighsBasisStatus.kBasic for status in basis.col_status], dtype=bool)
        tight = np.array([status != highspy.HighsBasisStatus.kBasic for status in basis.row_status], dtype=bool)
        parts, duals = np.array(found.col_value) * basic, np.array(found.row_dual) * tight
        matrix = self.entries(rows := self.rows[tight], self.columns[basic])
        if len(rows) and not sparse.issparse(matrix):
            factor, value = linalg.lu_factor(matrix), matrix @ parts[basic]
            floor, ceiling = self.program.floor[rows], self.program.ceiling[rows]
            parts[basic] += linalg.lu_solve(factor, np.where(value - floor < ceiling - value, floor, ceiling) - value)
            duals[tight] += linalg.lu_solve(factor, self.costs[self.columns[basic]] - duals[tight] @ matrix, trans=1)
        return self.spread(parts, duals)


def solve_linear(
    program: LinearProgram, rows: Array, positive: Array, negative: Array, memory: dict[Any, Any]
) -> tuple[Array, Array] | None:
    """b, and a multiplier m of the rows with G'm in [lower, upper]; or None if HiGHS finds no solution.

    The search starts from the given rows, and from masks of the variables that may take each sign. A `memory` that
    has served a program with another floor and ceiling adds its working set and its basis.
    """
    if (held := memory.get(_WorkingSet)) is None:
        held = memory[_WorkingSet] = _WorkingSet(program)
    held.move_to(program)
    allowed = np.isfinite(held.costs)
    rows = np.setdiff1d(rows, held.rows)
    columns = np.setdiff1d(np.flatnonzero(np.r_[positive, negative] & allowed), held.columns)
    while True:
        held.add_rows(rows)
        held.add_columns(columns)
        held.highs.run()
        if held.highs.getModelStatus() not in _SOLVED:
            # The columns at hand may be too few to meet the rows, and then there are no prices to choose more by.
            rows, columns = rows[:0], np.setdiff1d(np.flatnonzero(allowed), held.columns)
            if not len(columns):
                return None
            held.highs.clearSolver()
            continue
        found = held.highs.getSolution()
        b, multiplier = held.spread(np.array(found.col_value), np.array(found.row_dual))
        values, pull = program.apply(b), program.adjoint(multiplier)
        rows = _worst(np.maximum(program.floor - values, values - program.ceiling), held.rows)
        columns = _worst(np.r_[pull, -pull] - held.costs, held.columns)
        if not len(rows) + len(columns):
            return held.vertex()
