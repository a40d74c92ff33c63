"""The iterates of a first-order method, kept for teaching."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, frozen
from polarfit.problems.results import Result

if TYPE_CHECKING:
    from polarfit.problems.fit import Fit


@dataclass(frozen=True, eq=False, repr=False)
class History(Result):
    """The coefficients after each iteration, before the Newton finish. A gap is the objective minus the optimum.

    >>> import polarfit as pf
    >>> pf.Problem([[1, 0], [0, 1]], [3, 1], pf.lasso(2)).solve(2, "coordinate", record=True).history.gaps
    array([0.5, 0. ])
    """

    iterates: Array
    objectives: Array
    gaps: Array

    @classmethod
    def of(cls, fit: Fit, xs: list[Array]) -> History:
        problem, form = fit.problem, fit.problem.form
        values = np.array([problem.objective.value(x) + fit.lam * form.C.support(form.A @ x[: form.dim]) for x in xs])
        iterates = np.array([problem.coefficients(x) for x in xs])
        return cls(frozen(iterates), frozen(values), frozen(np.maximum(values - fit.objective, 0)))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"objective": self.objectives, "gap": self.gaps}).rename_axis("iteration")

    def _facts(self) -> dict[str, Any]:
        return {"iterations": len(self.gaps) - 1, "last_gap": float(self.gaps[-1])}
