"""The iterates of a first-order method, kept for teaching."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, frozen
from polarfit.problems.results import Result
from polarfit.problems.solution import Solution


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
    def of(cls, solution: Solution, xs: list[Array]) -> Self:
        program, form, lam = solution.program, solution.program.form, solution.lam
        values = np.array([program.objective.value(x) + lam * form.C.support(form.A @ x[: form.dim]) for x in xs])
        iterates = np.array([program.coefficients(x) for x in xs])
        return cls(frozen(iterates), frozen(values), frozen(np.maximum(values - solution.certificate.objective, 0)))

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"objective": self.objectives, "gap": self.gaps}).rename_axis("iteration")

    def _facts(self) -> dict[str, Any]:
        return {"iterations": len(self.gaps) - 1, "last_gap": float(self.gaps[-1])}
