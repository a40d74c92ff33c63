"""A certified solution at one lam."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array, frozen
from polarfit.penalties.caching import cached_property
from polarfit.penalties.labels import read
from polarfit.penalties.provenance import chosen, source
from polarfit.penalties.solver.certificate import Certificate
from polarfit.penalties.solver.program import Point
from polarfit.penalties.solver.witness import Witness
from polarfit.problems import uniqueness
from polarfit.problems.data import check_rows, new_rows, read_offset
from polarfit.problems.engines.history import History
from polarfit.problems.results import Result, class_facts

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


@dataclass(frozen=True, eq=False, repr=False)
class Fit(Result):
    """A solution of `problem` at `lam`, with the `certificate` that proves it and the `method` that found it.

    >>> import polarfit as pf
    >>> fit = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)).solve(2)
    >>> fit.coef.round(12), round(fit.objective, 12), fit.certificate.ok
    (array([1.5, 0. ]), 4.75, True)
    """

    problem: Problem
    lam: float
    method: str
    certificate: Certificate
    x: Array = field(repr=False)  # the solver's variables: working coefficients, intercepts, and z
    v: Array | None = None  # the multiplier; for a product set it follows from x
    lag: Array | None = None
    witness_lam: float | None = None  # a smaller lam with the same solution, at which v was found
    independent: bool = False  # whether the engine has seen that the active columns are independent
    history: History | None = None

    @classmethod
    def of(cls, problem: Problem, lam: float, method: str, witness: Witness) -> Fit:
        x, v, lag = witness.natural
        return cls(problem, lam, method, witness.certificate, frozen(x), frozen(v), lag)

    @property
    def chosen_from_y(self) -> str | None:
        """A phrase that says what came from y: lam, the weights or the model. It voids inference at a fixed lam."""
        return self.problem.chosen_from_y or source(self.lam)

    def _marked(self, phrase: str | None) -> Fit:
        """The same fit, at a lam that is known to have come from y as the phrase says."""
        if phrase is None:
            return self
        marked = object.__new__(Fit)  # dataclasses.replace would add a quarter to the time of a small path
        marked.__dict__.update(self.__dict__, lam=chosen(self.lam, phrase))
        return marked

    @property
    def point(self) -> Point:
        return self.problem.point_at(self.x) if self.v is None else Point(self.x, self.v, self.lag)

    def witness(self) -> Witness:
        program = self.problem.program.at(float(self.witness_lam or self.lam))
        return Witness(program, program.from_natural(self.point))

    @property
    def objective(self) -> float:
        return self.certificate.objective

    @property
    def coef(self) -> Any:
        """The coefficients in the units of X, labelled if X was a DataFrame."""
        return self.problem.label(self.problem.coefficients(self.x), "coef")

    @property
    def intercept(self) -> Any:
        """A number, or one for each output. It is 0 if the problem has no intercept."""
        return self.problem.intercepts(self.x)

    def _shaped(self, values: Array) -> Array:
        return frozen(values[:, 0] if self.problem.loss.is_vector else values)

    @cached_property
    def fitted(self) -> Array:
        """The mean: probabilities for classes, and relative risks for the Cox loss."""
        self.problem.require_rows("fitted")
        objective, design = self.problem.objective, self.problem.design
        predictor = objective.predictor(self.x) + objective.loss.offset
        if not self.problem.loss.allows_intercept:
            predictor += (design.shift + design.centre) @ self.problem.coefficients(self.x)
        return self._shaped(objective.loss.mean(predictor))

    @cached_property
    def residual(self) -> Array:
        """Minus the loss's gradient in the linear predictor, which is the dual solution."""
        self.problem.require_rows("residual")
        return self._shaped(self.problem.objective.residual(self.x, self.lag))

    @property
    def dual(self) -> Any:
        """X'r - ridge * b, which lies in lam * K. With `standardize`, X and b are the standardized ones."""
        objective = self.problem.objective
        pull = -objective.gradient(self.x[: objective.size], None if self.lag is None else self.lag[: objective.size])
        return self.problem.label(pull[: objective.coef_count].reshape(self.problem.coef_shape), "dual")

    @cached_property
    def penalty(self) -> float:
        """h_K at the coefficients."""
        if not self.lam:
            return float(self.problem.penalty_set.support(self.x[: self.problem.coef_count]))
        return self.problem.form.C.support(self.witness().natural_t)

    @cached_property
    def unique(self) -> bool:
        """Whether no other coefficients solve the problem. The residual is unique in any case."""
        return uniqueness.is_unique(self)

    @property
    def parts(self) -> list[Any]:
        """The pieces into which an intersection or latent groups split the coefficients. They add up to `coef`."""
        problem = self.problem
        x = problem.absolute(self.x)
        parts = problem.penalty_set._parts(x[: problem.coef_count], x[problem.objective.size :])
        if parts is None:
            raise ValueError(f"{problem.K!r} does not split b into parts; one intersection or latent_group_lasso does")
        return [problem.label(problem.in_units_of_X(part), "part") for part in parts]

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """X @ coef + intercept + offset. A DataFrame's columns are matched by name."""
        X = read(X)
        predictor = (
            new_rows(X, self.problem.labels, self.problem.p) @ self.problem.coefficients(self.x) + self.intercept
        )
        if offset is None:
            if self.problem.loss.offset.any():
                raise ValueError("the problem has an offset, so pass offset= for the new rows (0 for none)")
            return predictor
        if not (offset := read(offset)).shape:
            return predictor + as_array(offset, "offset")
        check_rows(len(predictor), X=X, offset=offset)
        return predictor + read_offset(offset, predictor.shape, self.problem._outputs_if_named)

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean for new rows, on the scale of `fitted`."""
        return self.problem.loss.mean(self.linear_predictor(X, offset))

    def classify(self, X: Any, offset: Any = None) -> Array:
        """The most probable class label for new rows."""
        if (classes := self.problem.loss.classes) is None:
            raise ValueError(f"this {self.problem.loss.name} problem has no classes; use predict")
        predictor = self.linear_predictor(X, offset)
        return classes[(predictor > 0).astype(int) if predictor.ndim == 1 else predictor.argmax(axis=1)]

    def to_frame(self) -> pd.DataFrame:
        """A row for each variable, with its coefficient and its entry of `dual`."""
        return pd.concat({"coef": pd.DataFrame(self.coef), "dual": pd.DataFrame(self.dual)}, axis=1).pipe(
            lambda table: table.droplevel(1, axis=1) if self.problem.loss.is_vector else table
        )

    def _facts(self) -> dict[str, Any]:
        coef = self.problem.coefficients(self.x)
        return {
            "lam": self.lam,
            "nonzero": f"{np.count_nonzero(coef)} of {coef.size}",
            **class_facts(self.problem.loss),
            "objective": self.objective,
            "relative_gap": f"{self.certificate.relative_gap:.1e}",
            "method": self.method,
        }
