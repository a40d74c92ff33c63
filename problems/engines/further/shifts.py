"""Huber's loss as least squares in which each observation has a shift of its own, at the price delta abs(shift)."""

from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, scale_rows
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import LeastSquares, Smooth
from polarfit.problems.program import Program


class _Squares(Smooth):
    def __init__(self, squares: LeastSquares, units: Array, value_unit: float) -> None:
        self.squares, self.units, self.value_unit = squares, units, value_unit

    def _misfit(self, x: Any) -> Any:
        return self.squares.T @ x - self.squares.target

    def value(self, x: Array) -> float:
        return 0.5 * float(np.sum(self._misfit(x) ** 2))

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self._misfit(x if lag is None else x + lag) @ self.squares.T

    def least_squares(self) -> LeastSquares:
        return self.squares

    def epigraph(self, x: cp.Expression, unit: float) -> tuple[cp.Expression, list[cp.Constraint]]:
        return 0.5 * cp.sum_squares(self._misfit(x)) / unit, []


def with_shifts(program: Program) -> ScaledProgram:
    """The shifts follow the intercepts, and their term comes last."""
    objective, loss = program.objective, program.levelled_loss
    assert loss.clipped_at is not None
    weights, count, size = np.repeat(loss.weights, loss.outputs), loss.target.size, objective.size
    root, X = np.sqrt(weights), objective.predictor_matrix()
    if sparse.issparse(X) or objective.has_ridge:
        ridge = objective.ridge_root @ sparse.eye_array(program.coef_count, size)
        rows = [sparse.csr_array(scale_rows(root, X)), sparse.diags_array(root)]
        T = sparse.block_array([rows, [ridge, None]], format="csr")
    else:
        T = np.hstack([scale_rows(root, X), np.diag(root)])
    squares = LeastSquares(T, np.pad(root * loss.target.ravel(), (0, T.shape[0] - count)))
    units = np.r_[objective.units, np.full(count, np.sqrt(objective.value_unit / weights.mean()))]
    prices = Lowered.of(Intervals(-loss.clipped_at * weights, loss.clipped_at * weights)).finish()
    own = Term(prices, sparse.eye_array(count, size + count, k=size, format="csr"), follows_lam=False)
    M, C, offset, fixed = stack([Term(program.form), *program.further, own], size + count)
    return ScaledProgram(_Squares(squares, units, objective.value_unit), M, C, offset, fixed=fixed)
