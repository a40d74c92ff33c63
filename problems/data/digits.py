"""Refuse an X whose huge entries hide its other entries from double precision.

If two columns hold 1e20 in the same row, they are parallel to round-off, and yet their difference is an ordinary
column that the fit should use. No residual can show that, so the data are examined before they are centred.
"""

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.outliers import lowest_tier, without_dust
from polarfit.problems.data.tables import Axes

# In a column that is shorter than this, entries small enough to be hidden count as the round-off of zeros.
_LARGE = 1e6
# A column is in tiers if nothing lies between two of its magnitudes that are this far apart.
_JUMP = 1e8
# A combination of columns that is this small beside them is within the certificate's tolerance of 0.
_HIDDEN = 1e-10
# One that is this large once the huge rows are scaled down is no accident of rounding.
_PLAIN = 1e-6
# A dependence among some of the columns is one among all, so no more entries than this are examined.
_MOST_ENTRIES = 5_000_000


def _rank(A: Array, least: float) -> int:
    return int(np.count_nonzero(linalg.svdvals(A / np.linalg.norm(A, axis=0)) > least))


def _tiers(X: Matrix, rows: Array) -> dict[int, float]:
    """For each column that is in tiers on the rows, the size of its ordinary entries."""
    squares = X.power(2).sum(axis=0) if sparse.issparse(X) else np.einsum("ij,ij->j", X, X)
    found, large = {}, np.flatnonzero(squares > _LARGE**2).tolist()
    for j in large if len(large) > 1 else []:
        sizes = without_dust(np.abs(dense(X[:, [j]])[rows, 0]))
        if (ordinary := lowest_tier(sizes, _JUMP)) < sizes.max():
            found[j] = ordinary
            if len(found) > max(_MOST_ENTRIES // len(sizes), 2):
                break
    return found


def check_digits(X: Matrix, weights: Array, centred: bool, axes: Axes, is_summary: bool = False) -> None:
    """Raise if the columns have a greater rank once their huge rows are scaled down than they seem to have."""
    entries = X.data if sparse.issparse(X) else X.ravel(order="K")
    if np.vdot(entries, entries) <= _LARGE**2:
        return
    present = weights > 0
    with np.errstate(over="ignore"):
        tiers = _tiers(X, present)
    if len(tiers) < 2:
        return
    columns = list(tiers)
    values = dense(X[:, columns])[present]
    relative = np.hstack([values / list(tiers.values()), np.ones((len(values), int(centred)))])
    heights = np.maximum(np.abs(relative).max(axis=1), 1.0)
    if _rank(relative / np.abs(relative).max(axis=0), _HIDDEN) >= _rank(relative / heights[:, None], _PLAIN):
        return
    huge = np.abs(relative[:, : len(columns)]) > 1
    at = int(np.argmax(huge.sum(axis=1)))
    place = int(np.argmax(huge[at]))
    row = "some row" if is_summary else axes.row_name(int(np.flatnonzero(present)[at]))
    raise ValueError(
        f"{axes.column_name(columns[place])} of X is {values[at, place]:g} in {row}, and other columns are huge in the "
        "same rows. Beside those entries double precision cannot see the rest of the columns. If they stand for "
        "missing values, impute them or drop their rows."
    )
