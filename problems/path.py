"""Fits on a grid of lam."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, frozen
from polarfit.penalties.provenance import chosen, plain, source
from polarfit.problems.fit import Fit
from polarfit.problems.models.prediction import Rule
from polarfit.problems.models.summary import path_summary
from polarfit.problems.results import Result, class_facts


def by_output(variables: pd.Index, outputs: pd.Index) -> pd.MultiIndex:
    """Each variable with each output. Either may itself have several levels, which then stay together."""
    levels = [variables.to_flat_index(), outputs.to_flat_index()]
    return pd.MultiIndex(
        levels, np.indices([len(level) for level in levels]).reshape(2, -1), names=[variables.name, outputs.name]
    )


def coefficient_table(problem: Any, lams: Array, coefs: Array) -> pd.DataFrame:
    """A row for each lam, and a column for each variable, or for each variable and output."""
    columns = pd.RangeIndex(problem.p) if problem.axes.coordinates is None else problem.axes.coordinates
    if coefs.ndim == 3:
        columns = by_output(columns, problem.axes.outputs)
    return pd.DataFrame(
        coefs.reshape(len(lams), len(columns)), index=pd.Index(plain(lams), name="lam"), columns=columns
    )


@dataclass(frozen=True, eq=False, repr=False)
class Path(Result):
    """Certified fits, in the order of `lams`. `path[i]` is a `Fit`.

    >>> import polarfit as pf
    >>> pf.Problem(None, [3, 1], pf.lasso(2)).path([2, 0.5]).coefs
    array([[1. , 0. ],
           [2.5, 0.5]])
    """

    fits: tuple[Fit, ...]

    def __len__(self) -> int:
        return len(self.fits)

    def __getitem__(self, index: int) -> Fit:
        return self.fits[index]

    def __iter__(self) -> Iterator[Fit]:
        return iter(self.fits)

    @property
    def lams(self) -> Array:
        lams = [fit.lam for fit in self]
        return chosen(frozen(np.array(lams)), source(lams))

    def _coef_array(self) -> Array:
        return frozen(np.array([fit.problem.program.coefficients(fit.solution.x) for fit in self]))

    @property
    def coefs(self) -> Any:
        """A row for each lam. It is a DataFrame if X was one, or if a signal had an index."""
        return self._coef_array() if self[0].problem.axes.coordinates is None else self.to_frame()

    @property
    def intercepts(self) -> Array:
        return frozen(np.array([fit.intercept for fit in self]))

    @property
    def objectives(self) -> Array:
        return frozen(np.array([fit.objective for fit in self]))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean for new rows at each lam, so that `path.predict(X)[i]` is `path[i].predict(X)`."""
        rules = [Rule.of(fit.problem, fit.solution) for fit in self]
        rows = rules[0].rows(X, offset)
        return np.array([rule.mean(rule.predictor(*rows)) for rule in rules])

    def summary(self) -> pd.DataFrame:
        """A row for each lam, with the size of the model, its df and the deviance explained."""
        return path_summary(self[0].problem, self.lams, [fit.solution for fit in self])

    def to_frame(self) -> pd.DataFrame:
        return coefficient_table(self[0].problem, self.lams, self._coef_array())

    def _facts(self) -> dict[str, Any]:
        worst = max(fit.certificate.relative_gap for fit in self)
        return {
            "fits": len(self),
            "lams": f"{self[0].lam:.4g} to {self[-1].lam:.4g}",
            **class_facts(self[0].problem.loss),
            "worst_relative_gap": f"{worst:.1e}",
        }
