"""Solve from another fit, without letting it change the answer."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.labels import in_order
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines.base import Engine
from polarfit.problems.fit import Fit
from polarfit.problems.fitting import fits
from polarfit.problems.specification import Specification
from polarfit.problems.uniqueness import at_a_glance


def _point(problem: Specification, start: Any, lam: float) -> Point:
    if not isinstance(start, Fit):
        raise TypeError(f"start must be a Fit, such as problem.solve(lam), not {type(start).__name__}")
    program = problem.program
    if start.problem.program is program:
        return start.solution.start_for(lam)
    if (shape := start.problem.program.coef_shape) != program.coef_shape:
        raise ValueError(f"start has coefficients of shape {shape}, but this problem's have {program.coef_shape}")
    coef = np.asarray(in_order(start.coef, problem.axes.variables, "start", 0).values)
    with np.errstate(all="ignore"):
        return program.point_at(program.variables(coef, np.atleast_1d(start.intercept)))


def warm_fit(
    problem: Specification, lams: Array, engines: Sequence[Engine], options: Mapping[str, Any], start: Any
) -> Fit | None:
    """The fit at the one lam, or None if a solve without the start might give another.

    An operator's columns are not formed to show that, so there the start may choose among several solutions.
    """
    point = _point(problem, start, float(lams[0]))
    with suppress(ConvergenceError, ValueError):  # whatever is at fault beyond the start, the cold solve says
        (fit,) = fits(problem, lams, engines, options, start=point)
        if problem.program.is_matrix_free or at_a_glance(fit.solution):
            return fit
    return None
