"""Name what keeps a fit from being certified."""

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array, dense
from polarfit.penalties.outliers import in_tiers, outlying
from polarfit.problems.specification import Specification

# Looking for a cause is worth no more work than on a table of this many entries.
_MOST_ENTRIES = 5_000_000
# The certificate needs ten of the sixteen digits, so a ratio that costs the other six is a cause.
_COSTLY = 1e6


def _huge_entry(problem: Specification) -> str | None:
    loss, present = problem.loss, problem.loss.w > 0
    tables = [("y", loss.y * present), ("offset", loss.offset * present), ("sample_weight", loss.w)]
    for name, table in tables:
        if (found := outlying(table.ravel())).any():
            at = int(np.argmax(np.abs(table.ravel()) * found))
            return f"{name} is {table.ravel()[at]:g} in {problem.axes.row_name(at // table.shape[1])}"
    if loss.is_location and (sizes := np.abs(loss.y) * present).max() > _COSTLY and in_tiers(sizes):
        row, output = np.unravel_index(np.argmax(sizes), sizes.shape)
        return f"y is {loss.y[row, output]:g} in {problem.axes.row_name(int(row))}"
    for column, rows in {} if problem.program.is_identity else problem.program.design.find_outliers().items():
        value = dense(problem.program.design.stored[:, [column]])[rows[0], 0] + problem.program.design.shift[column]
        return f"{problem.axes.column_name(column)} of X is {value:g} in {problem.axes.row_name(int(rows[0]))}"
    return None


def _collinear(problem: Specification, used: Array) -> str | None:
    if problem.program.is_matrix_free or not 1 < len(used) <= problem.n or problem.n * len(used) > _MOST_ENTRIES:
        return None
    X = problem.program.design.columns(used) * np.sqrt(problem.loss.w)
    _, values, right = linalg.svd(X / np.maximum(np.linalg.norm(X, axis=0), 1e-300), full_matrices=False)
    near = np.flatnonzero((values < 1 / _COSTLY) & (values > 1e-15))
    if not len(near):
        return None
    first, second = (problem.axes.column_name(int(j)) for j in sorted(used[np.argsort(-np.abs(right[near[-1]]))[:2]]))
    return f"{first} and {second} of X are part of a combination that is {values[near[-1]]:.0e} of their size, not 0"


def _unequal_columns(problem: Specification) -> str | None:
    norms = np.where(problem.program.design.norms > 0, problem.program.design.norms, np.nan)
    if problem.program.form.separable or not np.fmax.reduce(norms) > _COSTLY / 10 * np.fmin.reduce(norms):
        return None
    large, small = (problem.axes.column_name(int(pick(norms))) for pick in (np.nanargmax, np.nanargmin))
    return f"K joins the columns, and {large} of X is {np.nanmax(norms) / np.nanmin(norms):.0e} times {small}"


def obstacle(problem: Specification, x: Array) -> str:
    """A sentence about the row or column at fault, or "" if the data show none."""
    if (entry := _huge_entry(problem)) is not None:
        return f" Double precision cannot settle it: {entry}, which dwarfs other entries. Correct or drop that row."
    used = np.flatnonzero(x[: problem.program.coef_count].reshape(problem.p, -1).any(axis=1))
    # A column that the solver left at 0 may be the near copy of one that it used.
    cause = _collinear(problem, used) or _collinear(problem, np.arange(problem.p)) or _unequal_columns(problem)
    return "" if cause is None else f" Double precision cannot settle it: {cause}."
