"""The default lams of a path whose ridge follows lam."""

from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array

# A ridge path runs from this many times all the loss's curvature, down to that share of the flattest column's.
_HEAVIEST_RIDGE, _LIGHTEST_RIDGE = 100.0, 1e-4


def default_lams(problem: Any, ridge_ratio: float, count: int = 100) -> Array:
    """The problem's grid or, if lam acts only through the ridge, one from a fit near 0 to one near no ridge."""
    if problem.lambda_max():
        return problem.grid(count)
    if not ridge_ratio:
        raise ValueError("lambda_max is 0, so there is no default grid; pass lams, or ridge_ratio=1 for a ridge path")
    program = problem.program
    curvatures = program.loss.typical_curvature * program.design.norms**2
    if not curvatures.any():
        raise ValueError("every column of X is constant, so there is no default grid; pass lams")
    ends = _HEAVIEST_RIDGE * curvatures.sum(), _LIGHTEST_RIDGE * curvatures[curvatures > 0].min()
    return np.geomspace(*ends, count) / ridge_ratio
