"""A smoother for one column of positions."""

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from polarfit.estimators.base import check_pairing
from polarfit.inference.risk.smoothing import tune_scatter
from polarfit.penalties.arrays import Array, as_count, as_scale, as_vector, as_weights
from polarfit.penalties.labels import Labelled, read
from polarfit.penalties.provenance import chosen, source
from polarfit.problems.data.gaps import filled
from polarfit.problems.data.tables import check_rows
from polarfit.problems.fit import at_chosen_lam
from polarfit.problems.models.scatter import Scatter


def _one_column(value: Any, name: str) -> pd.Series:
    values = read(value).values
    if np.ma.is_masked(values):
        values = np.ma.filled(values.astype(float), np.nan)
    if not isinstance(values, pd.Series | pd.DataFrame | pd.Index) and np.ndim(values) != 1:
        values = np.atleast_1d(values)
    if np.shape(values)[1:] not in ((), (1,)) or not len(values):
        raise ValueError(f"TrendFilter takes one nonempty column as {name}, but {name} has shape {np.shape(values)}")
    return pd.DataFrame(values).iloc[:, 0].infer_objects()


def _as_times(column: pd.Series) -> pd.Series:
    """Dates of any kind as timestamps. Anything else is left alone."""
    if isinstance(column.dtype, pd.PeriodDtype):
        return column.dt.to_timestamp()
    kind = pd.api.types.infer_dtype(column)
    if kind == "string":
        raise TypeError("X holds text; convert it with pd.to_datetime or pd.to_numeric")
    return pd.to_datetime(column) if kind == "date" else column


def _numbers(column: pd.Series, origin: Any) -> Array:
    """Times count in days from the origin, which is None for plain numbers."""
    if (column.dtype.kind in "mM") == (origin is None):
        raise TypeError(
            f"X has type {column.dtype}, but the model was fitted on {'numbers' if origin is None else 'times'}"
        )
    if origin is not None:
        try:
            column = (column - origin) / pd.Timedelta(days=1)
        except TypeError as error:
            raise TypeError(f"X has type {column.dtype}, unlike the fitted times such as {origin!r}") from error
    return as_vector(column.rename(str(column.name or "X")), "X")


class TrendFilter(RegressorMixin, BaseEstimator):
    """A piecewise polynomial of degree `order` in one column, whose knots are chosen by the data.

    It minimizes  mean 0.5 (y - f(x))^2 + alpha * (the total variation of the derivative of that order of f),
    as `trend_filter` measures it at the distinct positions. They may be unsorted, repeated, or dates, which count
    in days. y may be NaN where `sample_weight` is 0. `alpha=None` chooses `alpha_` by `cv`-fold cross-validation,
    and keeps the curve in `tuning_`. `pieces_` counts the pieces. `fit_` is the certified fit: of the values at
    `positions_` or, where their differences are ill-conditioned, of the jumps at a working set of knots. Its
    certificate then covers every other knot too.

    `predict` follows the pieces between the positions, and extends the outer ones beyond them. For order 0 it
    gives the value at the nearest position.

    >>> TrendFilter(alpha=0.01).fit([[2], [0], [1], [1]], [4, 0, 1, 3]).predict([[0.5], [3]]).round(9)
    array([1., 6.])
    """

    def __init__(self, order: int = 1, alpha: float | None = None, *, cv: int = 5) -> None:
        self.order, self.alpha, self.cv = order, alpha, cv

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        order, column, response = as_count(self.order, "order", 0), _as_times(_one_column(X, "X")), _one_column(y, "y")
        weights = as_weights(1 if sample_weight is None else sample_weight, "sample_weight", len(column), False)
        check_rows(len(column), y=response.to_numpy())
        check_pairing(X, y, sample_weight)
        if not weights.any():
            raise ValueError("sample_weight is zero for every observation")
        origin = column.min() if column.dtype.kind in "mM" else None
        x, values = _numbers(column, origin), as_vector(filled(Labelled(response, response.index), weights)[0], "y")
        x, values, column, weights = (part[weights > 0] for part in (x, values, column.array, weights))
        scatter, total = Scatter(x, values, weights, order), float(weights.sum())
        if self.alpha is None:
            self.tuning_, smooth = tune_scatter(x, values, weights, order, as_count(self.cv, "cv", 2))
            lam = self.tuning_.lam
        else:
            self.__dict__.pop("tuning_", None)
            lam = chosen(as_scale(self.alpha, "alpha") * total, source(self.alpha))
            (smooth,) = scatter.path(np.array([float(lam)]))
        self.fit_, self.pieces_ = at_chosen_lam(smooth.fit, source(lam)), smooth.pieces
        self.alpha_, self.positions_ = lam / total, pd.Index(column[scatter.firsts])
        self._origin, self._curve, self.n_features_in_ = origin, smooth.curve, 1
        return self

    def predict(self, X: Any) -> Array:
        check_is_fitted(self)
        return self._curve(_numbers(_as_times(_one_column(X, "X")), self._origin))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, on rows that are paired as `fit` pairs them."""
        check_pairing(X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.one_d_array = True
        return tags
