"""Grade a solver's answers to the battery."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.arguments import problem_of
from polarfit.inference.checks.kkt import read_coefficients, report
from polarfit.inference.checks.verdict import Verdict
from polarfit.penalties.arrays import Array, largest
from polarfit.problems.fit import Fit


def _support_agreement(coef: Array, exact: Fit, tolerance: float) -> float:
    """The share of coefficients that are 0 in both or in neither. Values within the tolerance count as either."""
    given, best = exact.problem.program.variables(coef, None)[: coef.size], exact.solution.x[: coef.size]
    faint = np.abs(given - best) <= tolerance * exact.problem.program.scaled.units[: coef.size]
    return float(np.mean(((given == 0) == (best == 0)) | faint))


def _misfit(exact: Fit, x: Array) -> float:
    """The error of the residual or, where that is a multiplier, of the predictor."""
    objective = exact.problem.program.objective
    loss: Any = objective.loss
    with np.errstate(all="ignore"):
        eta = objective.predictor(x)
        if not loss.is_smooth:
            return largest(eta - objective.predictor(exact.solution.x)) / loss.spread if exact.unique else np.nan
        size = largest(loss.residual(np.zeros(eta.shape))) or 1.0
        return largest(loss.residual(eta) - np.reshape(np.asarray(exact.residual), eta.shape)) / size


def grade(exact: Fit, answer: Any, tolerance: float, explain: bool = True) -> dict[str, Any]:
    """A row of the report. The answer is coefficients, a pair with the intercept, or an exception."""
    problem = problem_of(exact)
    row = {"n": problem.n, "p": problem.p, "lam": exact.lam, "ok": False}
    row |= dict.fromkeys(("gap", "error", "support_agreement"), np.nan)
    if isinstance(answer, Exception):
        return row | {"note": f"raised {type(answer).__name__}: {answer}"}
    paired = isinstance(answer, tuple) and len(answer) == 2 and np.ndim(answer[0]) > 0
    try:
        given, intercept = answer if paired else (answer, None)
        coef, intercept = read_coefficients(problem, given, intercept)
        if min(coef.shape) > 1 and coef.ndim == 2 and np.shape(given) != coef.shape:
            raise ValueError(
                f"coef has shape {np.shape(given)}, which could run by rows or by columns; "
                f"give {coef.shape[0]} rows of {coef.shape[1]}"
            )
    except (TypeError, ValueError) as error:
        return row | {"note": f"bad output: {error}"}
    found = report(exact, coef, intercept, tolerance, explain)
    return row | {
        "ok": found.ok,
        "gap": found.violations["relative_gap"],
        "error": _misfit(exact, problem.program.variables(coef, intercept)),
        "support_agreement": _support_agreement(coef, exact, tolerance) if exact.unique else np.nan,
        "note": "" if found.ok else found.diagnosis or "not optimal",
    }


@dataclass(frozen=True, eq=False, repr=False)
class SolverReport(Verdict):
    """A row for each case of the battery.

    `gap` is relative to the optimal objective. `error` is that of the fitted values, relative to the size of
    y, so it has a meaning where coefficients are not unique; `support_agreement` is NaN there.
    `reproduction` is Python code for a shrunken version of the first failure, and `shrunken` is its exact fit.

    >>> import polarfit as pf
    >>> report = pf.validate_solver(lambda X, y, lam: np.zeros(X.shape[1]), pf.lasso)
    >>> report.ok, bool(report.to_frame().loc["tall_1.5", "ok"])
    (False, True)
    """

    table: pd.DataFrame
    shrunken: Fit | None = None
    reproduction: str | None = None

    def __repr__(self) -> str:
        failed = self.table[~self.table["ok"]]
        lines = [
            f"passed all {len(self.table)} cases" if self.ok else f"FAILED {len(failed)} of {len(self.table)} cases"
        ]
        if self.ok:
            worst = self.table[["gap", "error"]].max()
            return f"{lines[0]}, with gaps up to {worst['gap']:.1e} and errors up to {worst['error']:.1e}"
        lines += [f"  {name} (gap {row.gap:.1e}): {row.note}" for name, row in failed.head(6).iterrows()]
        lines += [f"  and {len(failed) - 6} more; see to_frame()"] * (len(failed) > 6)
        return "\n".join(lines + (["A small case that fails:", self.reproduction] if self.reproduction else []))
