"""Judge anybody's coefficients."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.inference.arguments import problem_of
from polarfit.inference.checks.conditions import Candidate, candidate_for
from polarfit.inference.checks.diagnosis import diagnose
from polarfit.penalties.arrays import EPS, Array, as_array, as_scale, largest
from polarfit.penalties.labels import flat, in_order, is_default, pairs, read
from polarfit.penalties.outliers import ORDINARY_SPREAD, lowest_tier
from polarfit.penalties.solver.certificate import ROUND_OFF
from polarfit.problems.data.tables import names
from polarfit.problems.fit import Fit
from polarfit.problems.path import by_output
from polarfit.problems.problem import Problem
from polarfit.problems.results import Result

# A y that is more than this many times its residual, through a level or a huge entry, earns no wider tolerance.
_WIDEST_RATIO = 1e3


@dataclass(frozen=True, eq=False, repr=False)
class KKTReport(Result):
    """The verdict of `check_kkt`. Printing it explains the verdict.

    Attributes:
        ok: whether every violation is within `tolerance`, and any `coef_error` within its square root.
        gap: an upper bound on the objective minus the optimum. It is inf for infeasible coefficients;
            those within `tolerance` of feasible are judged at the nearest feasible point.
        fitted_bound: sqrt(2 gap), which bounds the Euclidean distance from the exact fitted values under
            the squared loss. It is None for other losses.
        violations: each condition's violation, in units in which every column, and y, has size 1.
        coef_error: the largest error of a coefficient, relative to the largest one, in the same units.
            It is None when the coefficients are wrong only in a way that non-uniqueness allows.
        by_variable: the violations of each coefficient, beside the exact value.
        diagnosis: a verified explanation of a failure, or None.
        exact: the exact fit.

    >>> import polarfit as pf
    >>> round(check_kkt(pf.Problem(None, [3, 1], pf.lasso(2)), 2, [0, 0]).gap, 12)
    0.5
    """

    ok: bool
    gap: float
    fitted_bound: float | None
    violations: dict[str, float]
    coef_error: float | None
    tolerance: float
    by_variable: pd.DataFrame
    diagnosis: str | None
    exact: Fit

    def __bool__(self) -> bool:
        return self.ok

    def worst(self, count: int = 5) -> pd.DataFrame:
        """The coefficients that violate stationarity the most."""
        return self.by_variable.nlargest(count, "stationarity")

    def to_frame(self) -> pd.DataFrame:
        return self.by_variable.copy()

    def __repr__(self) -> str:
        verdict = "passed" if self.ok else "FAILED"
        lines = [f"KKT check at lam = {self.exact.lam:.6g}: {verdict} (tolerance {self.tolerance:g})"]
        lines += [f"  {name.replace('_', ' '):24}{value:.2e}" for name, value in self.violations.items()]
        if self.coef_error is not None:
            lines.append(f"  {'coefficient error':24}{self.coef_error:.2e}")
        bound = "" if self.fitted_bound is None else f", so the fitted values are within {self.fitted_bound:.2e}"
        lines.append(f"  The objective is at most {self.gap:.2e} above the optimum{bound}.")
        if not self.ok:
            worst = [
                f"{name} ({size:.1e})" for name, size in self.worst(3).stationarity.items() if size > self.tolerance
            ]
            lines += [f"  Worst: {', '.join(worst)}"] * bool(worst)
        return "\n".join(lines + ([f"  {self.diagnosis}"] if self.diagnosis else []))


def _distances(candidate: Candidate, exact: Fit) -> tuple[dict[str, Array], float]:
    """Each variable's violations, and the share of y's size in which they are measured."""
    program, count = candidate.scaled, len(candidate.x)
    x, v, lag = program.from_natural(exact.solution.point)
    sizes = program.sizes(x, lag)
    residual = largest(np.minimum(sizes.terms, sizes.dual_unit))
    # Huge entries may be the majority, so the data's size is that of their lowest tier.
    ordinary = lowest_tier(sizes.resolution)
    if candidate.problem.program.further:
        measure = max(sizes.dual_unit, largest(program.abs_MT @ np.abs(v)))
    elif program.C.extents.any():
        measure = sizes.dual_unit
    elif residual <= _WIDEST_RATIO * ROUND_OFF * min(np.median(sizes.resolution), ordinary):  # the fit interpolates
        measure = 1.0
    else:
        measure = residual
    share = min(1.0, _WIDEST_RATIO * min(measure, ordinary / ORDINARY_SPREAD))
    # Coefficients that hold a high level cannot be given more finely than its round-off.
    noise = EPS * largest(candidate.problem.program.absolute(np.zeros(count)) / candidate.units)
    noise += 0.0 if share == 1 else ROUND_OFF * (sizes.resolution + np.abs(x))[:count]
    names = "stationarity", "dual_infeasibility", "primal_infeasibility"
    return {name: np.maximum(getattr(candidate, name) - noise, 0) / share for name in names}, share


def _is_shown_unique(exact: Fit) -> bool:
    """An operator may not give the columns that would show it, and then the conditions alone decide."""
    if not exact.problem.program.is_matrix_free:
        return exact.unique
    with suppress(ValueError):
        return exact.unique
    return False


def _judge(candidate: Candidate, exact: Fit, tolerance: float) -> tuple[bool, float, dict[str, float], float | None]:
    problem, count, unit = candidate.problem, candidate.count, candidate.scaled.value_unit
    distances, share = _distances(candidate, exact)
    infeasibility = largest(distances["primal_infeasibility"])
    best = exact.solution.x[: len(candidate.x)]
    # Both objectives are rounded, so the bound allows for that.
    round_off = 4 * EPS * max(abs(exact.objective), abs(candidate.objective))
    excess = candidate.objective - exact.objective + exact.certificate.gap
    gap = max(excess, 0.0) + round_off if infeasibility <= tolerance else np.inf
    scale = max(abs(exact.objective - problem.loss.saturated_terms().sum()), tolerance * unit * share**2)
    size = max(1.0, largest(best / candidate.units))
    pull = float(candidate.force[:count] @ candidate.feasible[:count]) if not candidate.overflows else np.inf
    violations = {
        "primal_infeasibility": infeasibility,
        "dual_infeasibility": largest(distances["dual_infeasibility"]),
        "complementary_slackness": abs((candidate.lam and candidate.lam * candidate.penalty) - pull)
        / (unit * size * count),
        "stationarity": largest(distances["stationarity"]),
        "relative_gap": max(gap - 64 * EPS * abs(exact.objective), 0.0) / scale,
    }
    ok = all(value <= tolerance for value in violations.values())
    # On nearly collinear data all of those can be small while the coefficients are far off.
    error: float | None = largest(((candidate.x - best) / candidate.units)[:count]) / size
    if error is not None and error > np.sqrt(tolerance):
        ok, error = (False, error) if _is_shown_unique(exact) else (ok, None)
    return ok, gap, violations, error


def _support_diagnosis(table: pd.DataFrame, candidate: Candidate, exact: Fit, tolerance: float) -> str | None:
    units = candidate.units[: candidate.count]
    given, best = np.abs(candidate.x[: len(units)]) / units, np.abs(exact.solution.x[: len(units)]) / units
    faults = {
        "should be nonzero": table.index[(given <= tolerance) & (best > 10 * tolerance)],
        "should be 0": table.index[(given > 10 * tolerance) & (best == 0)],
    }
    listed = [
        f"{labels[:8].tolist()}{' and more' * (len(labels) > 8)} {fault}"
        for fault, labels in faults.items()
        if len(labels)
    ]
    return f"Wrong support: {'; '.join(listed)}." if listed and _is_shown_unique(exact) else None


def _table(candidate: Candidate, coef: Array, exact: Fit) -> pd.DataFrame:
    problem, count = candidate.problem, candidate.count
    index = pd.Index(names(problem.axes.coordinates, np.arange(problem.p)), name="variable")
    if not problem.loss.is_vector:
        index = by_output(index, problem.axes.outputs).set_names(["variable", "output"])
    table = pd.DataFrame(
        {"coef": coef.ravel(), "exact": problem.program.coefficients(exact.solution.x).ravel()}, index=index
    )
    table["dual"] = candidate.force[:count]
    for name, distances in _distances(candidate, exact)[0].items():
        table[name] = distances[:count]
    return table


def read_coefficients(problem: Problem, coef: Any, intercept: Any) -> tuple[Array, Array | None]:
    """The coefficients and the intercepts, with any labels matched to the variables and the outputs."""
    table, outputs = read(coef), problem.axes.named_outputs
    if len(table.shape) == 2 and not problem.loss.is_vector:
        table = in_order(in_order(table, problem.axes.coordinates, "coef", 0), outputs, "coef", 1, or_position=True)
    elif problem.loss.is_vector:
        table = in_order(
            table, problem.axes.coordinates, "coef", axis=int(table.shape == (1, problem.p) and problem.p > 1)
        )
    elif table.rows is not None and not is_default(table.rows):
        variables = range(problem.p) if problem.axes.coordinates is None else problem.axes.coordinates
        table = in_order(table, pairs(variables, problem.axes.outputs), "coef", 0)
    coef = as_array(table, "coef")
    expected = [side for side in problem.program.coef_shape if side > 1]
    if [side for side in coef.shape if side > 1] not in (expected, [problem.program.form.dim]):
        raise ValueError(
            f"coef has shape {coef.shape}, but the problem's coefficients have shape {problem.program.coef_shape}"
        )
    if intercept is not None:
        intercept = as_array(in_order(flat(intercept), outputs, "intercept", 0, or_position=True), "intercept").ravel()
        if not problem.intercept and intercept.any():
            raise ValueError("an intercept was given, but the problem has none; build it with intercept=True")
        if problem.intercept and len(intercept) != problem.loss.outputs:
            raise ValueError(f"intercept has length {len(intercept)}, but there are {problem.loss.outputs} outputs")
    return coef.reshape(problem.program.coef_shape), intercept


def _rounded_away(x: Array, exact: Fit) -> Array:
    """What rounding may have taken from x. A coefficient of 1e16 cannot show that the penalty shrank it by 0.7."""
    best, _, lag = exact.solution.point
    missing = best[: len(x)] - x + (0 if lag is None else lag[: len(x)])
    return np.where(np.abs(missing) <= 4 * EPS * np.abs(x), missing, 0.0)


def report(exact: Fit, coef: Array, intercept: Array | None, tolerance: float, explain: bool = True) -> KKTReport:
    problem, lam = problem_of(exact), exact.lam
    x = problem.program.variables(coef, intercept)
    candidate = candidate_for(problem, lam, x, _rounded_away(x, exact))
    ok, gap, violations, error = _judge(candidate, exact, tolerance)
    table, diagnosis = _table(candidate, coef, exact), None
    if not ok and explain:

        def passes(other: Candidate) -> bool:
            return _judge(other, other.problem.solve(other.lam), tolerance)[0]

        diagnosis = diagnose(exact, coef, intercept, tolerance, passes)
        diagnosis = diagnosis or _support_diagnosis(table, candidate, exact, tolerance)
    lightest = problem.loss.weights.min() if problem.program.summarizes is None else 0
    bound = float(np.sqrt(2 * gap / lightest)) if problem.loss.is_quadratic and lightest else None
    return KKTReport(ok, float(gap), bound, violations, error, tolerance, table, diagnosis, exact)


def check_kkt(problem: Problem, lam: float, coef: Any, intercept: Any = None, tolerance: float = 1e-6) -> KKTReport:
    """Check whether `coef` minimizes the problem at lam, and if it does not, say why.

    Only coefficients are needed: without `intercept`, the best one for them is used. The check is
    continuous, so 1e-12 in place of a zero passes. It solves the problem itself, to get a tight bound.

    >>> import polarfit as pf
    >>> problem = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2))
    >>> check_kkt(problem, 2, [1.5, 1e-12]).ok
    True
    >>> check_kkt(problem, 2 / 3, [1.5, 0]).diagnosis[:62]
    'The coefficients are optimal at lam = 2; that is a factor of n'
    """
    if not isinstance(problem, Problem):
        raise TypeError(f"problem must be a Problem, not {type(problem).__name__}")
    coef, intercept = read_coefficients(problem, coef, intercept)
    return report(problem.solve(lam), coef, intercept, as_scale(tolerance, "tolerance", positive=True))
