"""Predictions for new rows. A fit and a loaded model share them, and so agree to the last bit."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, Matrix, as_array
from polarfit.penalties.labels import read
from polarfit.problems.data.tables import Axes, check_rows, new_rows, read_offset
from polarfit.problems.formulas.inputs import as_table
from polarfit.problems.formulas.recipe import Recipe
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.cox_curves import Baseline
from polarfit.problems.solution import Solution
from polarfit.problems.specification import Specification


class Rule(NamedTuple):
    """All that a prediction needs."""

    coef: Array
    intercept: Any
    axes: Axes
    loss: str
    mean: Callable[[Array], Array]
    needs_offset: bool
    formula: Recipe | None

    @classmethod
    def of(cls, problem: Specification, solution: Solution) -> "Rule":
        program, loss = problem.program, problem.loss
        coef, intercept = np.ascontiguousarray(program.coefficients(solution.x)), program.intercepts(solution.x)
        return cls(coef, intercept, problem.axes, loss.name, loss.mean, bool(loss.offset.any()), problem.formula)

    def rows(self, X: Any, offset: Any) -> tuple[Matrix, Array | None]:
        """The checked design matrix and offset."""
        if self.formula is not None:
            X, offset = self.formula.new_rows(X, offset)
        matrix = new_rows(X := read(X), self.axes.variables, len(self.coef))
        if offset is None:
            if self.needs_offset:
                raise ValueError("the problem has an offset, so pass offset= for the new rows (0 for none)")
            return matrix, None
        if not (offset := read(offset)).shape:
            return matrix, as_array(offset, "offset")
        check_rows(matrix.shape[0], X=X, offset=offset)
        return matrix, read_offset(offset, (matrix.shape[0], *self.coef.shape[1:]), self.axes.named_outputs)

    def predictor(self, matrix: Matrix, offset: Array | None) -> Array:
        predictor = matrix @ self.coef + self.intercept
        return predictor if offset is None else predictor + offset


def baseline_of(problem: Specification, coef: Array) -> Baseline | None:
    loss = problem.loss
    return Baseline.of(loss, problem.X @ coef + loss.offset[:, 0]) if isinstance(loss, Cox) else None


def classes_at(predictor: Array, classes: Array) -> Array:
    return classes[(predictor > 0).astype(int) if predictor.ndim == 1 else predictor.argmax(axis=1)]


class Predicts:
    @property
    def _rule(self) -> Rule:
        raise NotImplementedError

    @property
    def _baseline(self) -> Baseline | None:
        raise NotImplementedError

    def linear_predictor(self, X: Any, offset: Any = None) -> Array:
        """X @ coef + intercept + offset. A DataFrame's columns are matched by name.

        A model from a formula takes raw rows: a table, or one row as a dict.
        """
        rule = self._rule
        return rule.predictor(*rule.rows(X, offset))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean for new rows, on the scale of `fitted`."""
        return self._rule.mean(self.linear_predictor(X, offset))

    def classify(self, X: Any, offset: Any = None) -> Array:
        """The most probable class label for new rows."""
        if (classes := self._rule.axes.classes) is None:
            raise ValueError(f"this {self._rule.loss} problem has no classes; use predict")
        return classes_at(self.linear_predictor(X, offset), classes)

    def survival(self, X: Any, times: Any, strata: Any = None, offset: Any = None) -> Array:
        """Under the Cox loss, the chance of no event up to each time: a row for each of X, a column for each time.

        The curve is exp(-cumulative hazard), as in R's `survfit`, and is flat after the last event. `strata` has
        a label for each new row, or one for all. A formula with strata(...) reads them from X.
        """
        if (baseline := self._baseline) is None:
            raise ValueError(f"survival curves need the Cox loss, not the {self._rule.loss} loss")
        predictor, formula = self.linear_predictor(X, offset), self._rule.formula
        if strata is None and formula is not None and formula.strata and formula.is_raw(X):
            strata = formula.stratum_labels(as_table(X, "X")).reset_index(drop=True)
        elif read(strata).rows is not None and not isinstance(X, pd.Series) and read(X).rows is not None:
            check_rows(len(predictor), X=X, strata=strata)
        return baseline.survival(predictor, times, strata)
