"""Least squares with a generalized lasso whose rows are independent, as a lasso in the variables D b."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.intervals import Intervals
from polarfit.problems.engines.base import Candidate, Task, along_path
from polarfit.problems.exact.homotopy import lasso_homotopy
from polarfit.problems.program import Program


def _path(program: Program, box: Intervals, lams: Array) -> Iterator[Candidate]:
    """The new columns are nearly collinear, which the homotopy's QR factorization can bear."""
    X, y = program.least_squares_data("this engine")
    basis, R = linalg.qr(program.form.A.T.toarray())
    basis[:, : box.dim] = linalg.solve_triangular(R[: box.dim], basis[:, : box.dim].T).T
    free = (0, program.p - box.dim)
    X = X @ basis
    homotopy = lasso_homotopy(X, y, np.pad(box.lower, free), np.pad(box.upper, free))
    segment = next(segments := homotopy.segments())
    for lam in lams.tolist():
        while segment.end < 1 / lam:
            segment = next(segments)
        residual, residual_rate = homotopy.residuals
        share = 1 - lam * segment.mu
        a = np.zeros(program.p)
        a[segment.columns] = lam * segment.a + share * segment.a_rate
        pull = ((lam * residual + share * residual_rate) @ X)[: box.dim]
        pull = np.where(a[: box.dim] > 0, lam * box.upper, np.where(a[: box.dim] < 0, lam * box.lower, pull))
        yield Candidate(program.objective.with_intercept((basis @ a)[None])[0], pull)


@along_path
def points(task: Task) -> Iterator[Candidate]:
    assert task.program.form.box is not None
    with suppress(ConvergenceError, linalg.LinAlgError):  # the next engine takes over
        yield from _path(task.program, task.program.form.box, task.lams)
