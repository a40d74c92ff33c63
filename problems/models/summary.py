"""Tables for a paper."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array
from polarfit.penalties.provenance import plain
from polarfit.problems.divergence import divergence
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.custom import Custom
from polarfit.problems.models.links import link_of
from polarfit.problems.models.pattern import pattern_of
from polarfit.problems.models.prediction import Rule
from polarfit.problems.results import class_facts
from polarfit.problems.solution import Solution
from polarfit.problems.specification import Specification


class Summary(pd.DataFrame):
    """A DataFrame of coefficients that prints the facts in its `attrs` above itself. `summary.df` reads one."""

    @property
    def _constructor(self) -> type:
        return Summary

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in self.attrs and name not in self.columns:
            return self.attrs[name]
        return super().__getattr__(name)

    def _heading(self) -> str:
        width = max(map(len, self.attrs), default=0)
        shown = {name: f"{value:.6g}" if isinstance(value, float) else value for name, value in self.attrs.items()}
        return "".join(f"{name.replace('_', ' '):{width}}  {value}\n" for name, value in shown.items())

    def __repr__(self) -> str:
        return f"{self._heading()}\n{super().__repr__()}".lstrip("\n")

    def _repr_html_(self) -> str | None:
        return (table := super()._repr_html_()) and f"<pre>{escape(self._heading())}</pre>{table}"

    def to_latex(self, *arguments: Any, **options: Any) -> Any:
        """As in pandas, except that names are escaped by default."""
        return super().to_latex(*arguments, **{"escape": True} | options)


def _null_deviance(problem: Specification) -> float:
    """That of the intercept and offset alone. A signal is compared with a constant, with or without an intercept."""
    loss = problem.loss
    if isinstance(loss, Custom) and not loss.is_smooth:
        return np.nan  # its least value is not known, so no share of it is
    has_constant = problem.intercept or (problem.program.is_identity and loss.allows_intercept)
    try:
        return float(loss.deviances(np.zeros(loss.offset.shape) + (loss.baseline() if has_constant else 0)).sum())
    except ValueError:  # no constant minimizes the loss
        return np.nan


def _df(solution: Solution) -> float:
    try:
        return float(divergence(solution))
    except ValueError:  # past a size limit, which is no reason to withhold the rest
        return np.nan


def _measures(solution: Solution, null_deviance: float) -> dict[str, Any]:
    objective = solution.program.objective
    deviance = float(objective.loss.deviances(objective.predictor(solution.x)).sum())
    return {
        "nonzero": int(np.count_nonzero(solution.program.coefficients(solution.x))),
        **pattern_of(solution).counts,
        "df": _df(solution),
        "deviance": deviance,
        "deviance_explained": 1 - deviance / null_deviance if 0 < null_deviance < np.inf else np.nan,
        "relative_gap": float(solution.certificate.relative_gap),
    }


def facts_of(problem: Specification, lam: float, solution: Solution) -> dict[str, Any]:
    loss, ridge = problem.loss, problem.ridge
    facts = {
        "formula": problem.formula and problem.formula.text,
        "loss": repr(loss) if "(" in repr(loss) else loss.name,
        **class_facts(loss),
        "penalty": repr(problem.K),
        "constraints": problem.constraints and repr(problem.constraints),
        "standardize": problem.standardize or None,
        "observations": int(problem.program.observations),
        "events": int(np.count_nonzero(loss.events)) if isinstance(loss, Cox) else None,
        "lam": float(lam),
        "ridge": f"of shape {np.shape(ridge)}" if np.shape(ridge) else float(ridge) or None,
    }
    measures = _measures(solution, _null_deviance(problem))
    return {name: value for name, value in facts.items() if value is not None} | measures


def _by_piece(table: pd.DataFrame, pieces: Array) -> pd.DataFrame:
    _, first, sizes = np.unique(pieces, return_index=True, return_counts=True)
    last = len(pieces) - 1 - np.unique(pieces[::-1], return_index=True)[1]
    ends = pd.DataFrame({"first": table.index[first], "last": table.index[last], "size": sizes})
    return ends.join(table.iloc[first].reset_index(drop=True)).rename_axis("piece")


def coefficient_summary(rule: Rule, has_intercept: bool, pieces: Array | None, facts: Mapping[str, Any]) -> Summary:
    labels = pd.RangeIndex(len(rule.coef)) if rule.axes.coordinates is None else rule.axes.coordinates
    columns = ["coef"] if rule.coef.ndim == 1 else rule.axes.outputs
    table = pd.DataFrame(rule.coef, labels.to_flat_index(), columns, copy=True)
    fused = pieces is not None and rule.coef.ndim == 1
    if fused and pieces is not None and rule.axes.is_signal and pieces.min() >= 0:
        table, fused = _by_piece(table, pieces), False
    elif fused:
        table["piece"] = pd.Series(pieces, dtype="Int64").mask(lambda piece: piece < 0).array
    if has_intercept:
        name = "(intercept)" if "intercept" in table.index else "intercept"
        table = pd.concat([pd.DataFrame([np.atleast_1d(rule.intercept)], [name], columns), table])[table.columns]
    if link_of(rule.mean) in ("log", "logit") and rule.coef.ndim == 1:
        with np.errstate(over="ignore"):
            table.insert(table.columns.get_loc("coef") + 1, "exp(coef)", np.exp(table["coef"]))
    summary = Summary(table)
    summary.attrs = dict(facts)
    return summary


def summary_of(problem: Specification, lam: float, solution: Solution) -> Summary:
    facts = facts_of(problem, lam, solution)
    return coefficient_summary(Rule.of(problem, solution), problem.intercept, pattern_of(solution).pieces, facts)


def path_summary(problem: Specification, lams: Array, solutions: Sequence[Solution]) -> pd.DataFrame:
    null_deviance = _null_deviance(problem)
    table = pd.DataFrame([_measures(found, null_deviance) for found in solutions], pd.Index(plain(lams), name="lam"))
    if problem.intercept and problem.loss.is_vector:
        table.insert(0, "intercept", [found.program.intercepts(found.x) for found in solutions])
    if np.ptp(ridges := [found.program.ridge for found in solutions]):
        table.insert(0, "ridge", ridges)
    return table
