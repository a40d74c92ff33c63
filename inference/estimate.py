"""A number with its Monte Carlo error."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array
from polarfit.problems.results import Result


@dataclass(frozen=True, eq=False, repr=False)
class Estimate(Result):
    """A number or an array, with its standard error, which is 0 for a closed form.

    >>> Estimate.from_draws(np.array([1.0, 3.0]))
    Estimate(value=2, stderr=1, draws=2)
    """

    value: Any
    stderr: Any
    draws: int = 0

    @classmethod
    def exact(cls, value: Any) -> "Estimate":
        return cls(value, np.zeros(np.shape(value))) if np.ndim(value) else cls(float(value), 0.0)

    @classmethod
    def from_draws(cls, draws: Array) -> "Estimate":
        """The mean along the first axis."""
        value, stderr = draws.mean(axis=0), draws.std(axis=0, ddof=1) / np.sqrt(len(draws))
        return cls(value, stderr, len(draws)) if draws.ndim > 1 else cls(float(value), float(stderr), len(draws))

    def __float__(self) -> float:
        return float(self.value)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"value": np.atleast_1d(self.value), "stderr": np.atleast_1d(self.stderr)})

    def _facts(self) -> dict[str, Any]:
        def short(number: Any, digits: int) -> Any:
            return np.array2string(number, precision=digits) if np.ndim(number) else f"{number:.{digits}g}"

        return {"value": short(self.value, 6), "stderr": short(self.stderr, 3), "draws": self.draws}
