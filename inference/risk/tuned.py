"""The result of tuning."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array
from polarfit.penalties.provenance import chosen, plain
from polarfit.problems.results import Result

TUNED = "lam was tuned on this y"


@dataclass(frozen=True, eq=False, repr=False)
class Tuning(Result):
    """The criterion's `curve` and its `stderr` at each of `lams`, with the fits in `path`.

    `fit` is at the best `lam`. `fit_1se` is at `lam_1se`, the largest within one standard error of the best.

    Attributes:
        label: what the curve measures. Lower is better, unless `greater_is_better`, as for a scikit-learn scorer.
        sizes: the size of each fit, in the unit `size_label`.
        penalty, ridge_ratio: the winner of a search, to which the curve and the fits belong.
        candidates: the `Tuning` of each (penalty, ridge_ratio) in a search. `summary()` compares them.

    >>> import polarfit as pf
    >>> pf.tune(pf.Problem(None, [9, 0.5, -0.5], pf.lasso(3)), "sure", lams=[0.1, 0.6, 3], sigma=1).lam
    0.6
    """

    criterion: str
    path: Any
    curve: Array
    stderr: Array
    lams: Array
    label: str
    sizes: Array
    size_label: str = "nonzero"
    greater_is_better: bool = False
    penalty: Any = None
    ridge_ratio: float = 0.0
    candidates: Mapping[tuple[Any, float], "Tuning"] = field(default_factory=dict)

    @property
    def _losses(self) -> Array:
        return -self.curve if self.greater_is_better else self.curve

    def _largest_within(self, standard_errors: int) -> int:
        losses = self._losses
        least = losses == np.nanmin(losses)
        best = np.argmax(np.where(least, self.lams, -1))
        near = losses <= losses[best] + standard_errors * np.nan_to_num(self.stderr[best])
        return int(np.argmax(np.where(near, self.lams, -1)))

    @property
    def fit(self) -> Any:
        return self.path[self._largest_within(0)]

    @property
    def fit_1se(self) -> Any:
        return self.path[self._largest_within(1)]

    @property
    def lam(self) -> float:
        return chosen(float(self.lams[self._largest_within(0)]), TUNED)

    @property
    def lam_1se(self) -> float:
        return chosen(float(self.lams[self._largest_within(1)]), TUNED)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame({self.criterion: self.curve, "stderr": self.stderr}, pd.Index(plain(self.lams), name="lam"))

    def _at_best(self) -> dict[str, Any]:
        best = self._largest_within(0)
        measures = {self.label: self.curve[best], "stderr": self.stderr[best], self.size_label: self.sizes[best]}
        return {"lam": float(self.lam), "lam_1se": float(self.lam_1se), **measures}

    def summary(self) -> pd.DataFrame:
        """A row for each candidate of a search, at its own best lam."""
        candidates = self.candidates or {(self.penalty, self.ridge_ratio): self}
        rows = [{"penalty": key[0], "ridge_ratio": key[1], **own._at_best()} for key, own in candidates.items()]
        return pd.DataFrame(rows).drop(columns=["penalty"] * all(key[0] is None for key in candidates))

    def _facts(self) -> dict[str, Any]:
        facts: dict[str, Any] = {"criterion": self.criterion}
        facts |= {} if self.penalty is None else {"penalty": repr(self.penalty)}
        facts |= {"ridge_ratio": self.ridge_ratio} if self.ridge_ratio else {}
        at_edge = {"note": "the best lam is the smallest tried"} if self.lam == self.lams.min() > 0 else {}
        return {**facts, "lam": self.lam, "lam_1se": self.lam_1se, **at_edge}
