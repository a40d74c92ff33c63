"""Least squares with a generalized lasso whose rows are independent, as a lasso in the variables D b."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
from scipy import linalg

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.solver.program import Point
from polarfit.problems.exact.homotopy import lasso_homotopy

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def difference_path(problem: Problem, box: Intervals, lams: Array) -> Iterator[Point]:
    """The new columns are nearly collinear, which the homotopy's QR factorization can bear."""
    X, y = problem.least_squares_data("this engine")
    basis, R = linalg.qr(problem.form.A.T.toarray())
    basis[:, : box.dim] = linalg.solve_triangular(R[: box.dim], basis[:, : box.dim].T).T
    free = (0, problem.p - box.dim)
    X = X @ basis
    homotopy = lasso_homotopy(X, y, np.pad(box.lower, free), np.pad(box.upper, free))
    segment = next(segments := homotopy.segments())
    for lam in lams.tolist():
        while segment.end < 1 / lam:
            segment = next(segments)
        residual, residual_rate = homotopy.residuals
        share = 1 - lam * segment.mu
        a = np.zeros(problem.p)
        a[segment.columns] = lam * segment.a + share * segment.a_rate
        pull = ((lam * residual + share * residual_rate) @ X)[: box.dim]
        pull = np.where(a[: box.dim] > 0, lam * box.upper, np.where(a[: box.dim] < 0, lam * box.lower, pull))
        yield Point(problem.objective.with_intercept((basis @ a)[None])[0], pull)
