"""A certified solution at one lam."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, frozen
from polarfit.penalties.caching import cached_property
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.solver.certificate import Certificate
from polarfit.penalties.solver.program import Point
from polarfit.problems import uniqueness
from polarfit.problems.history import History
from polarfit.problems.losses.cox_curves import Baseline
from polarfit.problems.models.pattern import pattern_of
from polarfit.problems.models.prediction import Predicts, Rule, baseline_of
from polarfit.problems.models.saved import Model
from polarfit.problems.models.summary import Summary, summary_of
from polarfit.problems.results import Result, class_facts
from polarfit.problems.solution import Attempt, Solution
from polarfit.problems.specification import Specification


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result, Predicts):
    """A solution of `problem` at `lam`, with the `certificate` that proves it and the `method` that found it.

    >>> import polarfit as pf
    >>> fit = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)).solve(2)
    >>> fit.coef.round(12), round(fit.objective, 12), fit.certificate.ok
    (array([1.5, 0. ]), 4.75, True)
    """

    problem: Specification
    lam: float
    solution: Solution

    @property
    def method(self) -> str:
        return self.solution.method

    @property
    def certificate(self) -> Certificate:
        return self.solution.certificate

    @property
    def attempts(self) -> pd.DataFrame:
        """A row for each engine that was tried: its columns, iterations and seconds, and the outcome."""
        return pd.DataFrame(self.solution.attempts, columns=Attempt._fields)

    @cached_property
    def history(self) -> History | None:
        """The iterates, if they were recorded."""
        return None if (iterates := self.solution.iterates) is None else History.of(self.solution, iterates)

    @property
    def chosen_from_y(self) -> str | None:
        """A phrase that says what came from y: lam, the weights or the model. It voids inference at a fixed lam."""
        return self.problem.chosen_from_y or source(self.lam)

    @property
    def objective(self) -> float:
        return self.certificate.objective

    @property
    def coef(self) -> Any:
        """The coefficients in the units of X, labelled if X was a DataFrame, or a signal had an index."""
        return self.problem.axes.label(self.problem.program.coefficients(self.solution.x), "coef")

    @property
    def intercept(self) -> Any:
        """A number, or one for each output. It is 0 if the problem has no intercept."""
        return self.problem.program.intercepts(self.solution.x)

    def _shaped(self, values: Array, name: str) -> Any:
        """A signal keeps its index."""
        axes, values = self.problem.axes, values[:, 0] if self.problem.loss.is_vector else values
        return axes.label(frozen(values), name) if axes.is_signal else frozen(values)

    @cached_property
    def fitted(self) -> Any:
        """The mean: probabilities for classes, and relative risks for the Cox loss."""
        self.problem.program.require_rows("fitted")
        objective, design = self.problem.program.objective, self.problem.program.design
        predictor = objective.predictor(self.solution.x) + objective.loss.offset
        if not self.problem.loss.allows_intercept:
            predictor += (design.shift + design.centre) @ self.problem.program.coefficients(self.solution.x)
        return self._shaped(objective.loss.mean(predictor), "fitted")

    @property
    def _point(self) -> Point:
        x, v, lag = self.solution.x, self.solution.v, self.solution.lag
        return Point(x, np.zeros(0) if v is None else v, lag)

    @cached_property
    def residual(self) -> Any:
        """Minus the loss's gradient in the linear predictor, which is the dual solution.

        Under a loss that is not smooth it is a multiplier, and may be one of several.
        """
        self.problem.program.require_rows("residual")
        return self._shaped(self.problem.program.residual(self._point), "residual")

    @property
    def dual(self) -> Any:
        """X'r less the pull of the ridge and of any constraints, which lies in lam * K.

        With `standardize`, X and b are the standardized ones.
        """
        program = self.problem.program
        force = program.force(self._point)[: program.coef_count]
        return self.problem.axes.label(force.reshape(program.coef_shape), "dual")

    @cached_property
    def penalty(self) -> float:
        """h_K at the coefficients, less any `toward`."""
        if not self.lam:
            return float(self.problem.program.penalty.support(self.solution.x[: self.problem.program.coef_count]))
        C = self.problem.program.form.C
        return C.support(self.solution.witness().natural_t[: C.dim])

    @cached_property
    def unique(self) -> bool:
        """Whether no other coefficients solve the problem. Under a loss that is not smooth, the intercept counts."""
        return uniqueness.is_unique(self.solution)

    @property
    def parts(self) -> list[Any]:
        """The pieces into which an intersection or latent groups split `coef`, less any `toward`."""
        problem = self.problem
        x = problem.program.absolute(self.solution.x)
        hidden = x[problem.program.objective.size :]
        parts = problem.program.penalty._parts(x[: problem.program.coef_count], hidden[: problem.program.form.hidden])
        if parts is None:
            raise ValueError(f"{problem.K!r} does not split b into parts; one intersection or latent_group_lasso does")
        return [problem.axes.label(problem.program.in_units_of_X(part), "part") for part in parts]

    @property
    def _rule(self) -> Rule:
        return Rule.of(self.problem, self.solution)

    @cached_property
    def _baseline(self) -> Baseline | None:
        return baseline_of(self.problem, self._rule.coef)

    def summary(self) -> Summary:
        """A DataFrame of the intercept and coefficients. Above it are the df, the deviance explained, and so on."""
        return summary_of(self.problem, self.lam, self.solution)

    def save(self, file: Any) -> None:
        """Write one JSON file for `load`, with what prediction needs and the certificate, but no training rows."""
        Model.of(self.problem, self.lam, self.solution).save(file)

    def to_frame(self) -> pd.DataFrame:
        """A row for each variable, with its coefficient and its entry of `dual`."""
        return pd.concat({"coef": pd.DataFrame(self.coef), "dual": pd.DataFrame(self.dual)}, axis=1).pipe(
            lambda table: table.droplevel(1, axis=1) if self.problem.loss.is_vector else table
        )

    def _facts(self) -> dict[str, Any]:
        coef = self.problem.program.coefficients(self.solution.x)
        return {
            "lam": self.lam,
            "nonzero": f"{np.count_nonzero(coef)} of {coef.size}",
            **pattern_of(self.solution).counts,
            **class_facts(self.problem.loss),
            "objective": self.objective,
            "relative_gap": f"{self.certificate.relative_gap:.1e}",
            "method": self.method,
        }


def at_chosen_lam(fit: Fit, phrase: str | None) -> Fit:
    """The same fit, at a lam that is known to have come from y as the phrase says."""
    return fit if phrase is None else Fit(fit.problem, chosen(fit.lam, phrase), fit.solution)
