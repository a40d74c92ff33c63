"""What the conic solvers can hold."""

from collections.abc import Sequence

import numpy as np

from polarfit.penalties.solver.conic_form import ConicForm
from polarfit.penalties.solver.program import ScaledProgram

# CVXPY and Clarabel together hold some 200 bytes for each nonzero, and this many take 4 GB.
MOST_ENTRIES = 20_000_000
# Each iteration of SCS takes an eigendecomposition, and past this order its thousands of iterations take many minutes.
LARGEST_SIDE = 400
# Clarabel holds a dense d x d matrix for a semidefinite block with d entries in its triangle, and with its copies and
# factors that takes about 55 bytes an entry. This is 0.9 GB, or one block of order 89.
_MOST_SEMIDEFINITE = 16_000_000
# Eliminating the rows leaves a matrix on the variables, and the other way round. Filled, one of this order takes 2 GB.
_SAFE_ORDER = 16_000
# Supernodes repay their cost once about this many rows of the factor are dense.
_SUPERNODAL_ROWS = 400
# Up to this order a sparse pattern leaves fewer dense rows than that.
_SUPERNODAL_ORDER = 30_000


def check_entries(program: ScaledProgram) -> None:
    """Refuse, before anything is built, a program whose data alone are too large."""
    entries, side = program.smooth.entries + program.M.nnz, program.C.matrix_side
    if entries > MOST_ENTRIES or max(side, program.smooth.matrix_side) > LARGEST_SIDE:
        raise ValueError(
            f"this conic program is past the limits of {MOST_ENTRIES:,} nonzeros and of semidefinite blocks of order "
            f'{LARGEST_SIDE}; use method="auto" with a penalty that has a direct proximal operator, or less data'
        )


def fits_interior_point(sides: Sequence[int]) -> bool:
    """Whether Clarabel can hold semidefinite blocks of these orders."""
    return sum((side * (side + 1) // 2) ** 2 for side in sides) <= _MOST_SEMIDEFINITE


def may_fill_memory(form: ConicForm) -> bool:
    return min(form.A.shape) > _SAFE_ORDER


def factorization(form: ConicForm) -> str:
    """Clarabel's own choice turns to supernodes too soon: with a dense 180 x 300 X they take twice as long."""
    long_rows = np.count_nonzero(np.bincount(form.A.row) > _SUPERNODAL_ROWS)
    return "auto" if form.sides or long_rows > _SUPERNODAL_ROWS / 2 or len(form.c) > _SUPERNODAL_ORDER else "qdldl"
