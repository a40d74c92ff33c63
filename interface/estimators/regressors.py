"""Estimators for numbers, counts and survival times."""

from contextlib import suppress
from typing import Any

from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import validate_data

from polarfit.estimators.base import AtAlpha, CrossValidated, Penalized, check_pairing
from polarfit.penalties.arrays import Array
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.cox_curves import concordance
from polarfit.problems.losses.cox_response import read_survival


class _Regressor(RegressorMixin, Penalized):
    loss: str | Loss

    def _is_survival(self) -> bool:
        with suppress(ValueError):  # a wrong loss is for `fit` to report
            return isinstance(as_loss(self.loss), Cox)
        return False

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        if self._is_survival():
            return validate_data(self, X, accept_sparse=True), read_survival(y)
        return super()._validated(X, y)

    def _loss(self, y: Any) -> Loss:
        if (loss := as_loss(self.loss)).takes_classes:
            raise ValueError(f"loss must be one for numbers, and {self.loss!r} is for classes; use PenalizedClassifier")
        return loss

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None) -> float:
        """R^2 or, under the Cox loss, the concordance. Rows are paired as `fit` pairs them."""
        check_pairing(X, y, sample_weight)
        if self._is_survival():
            return concordance(y, self._linear_predictor(X, offset), strata, sample_weight)
        return float(r2_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def predict(self, X: Any, offset: Any = None) -> Array:
        """The mean or, under the Cox loss, the relative risk."""
        return as_loss(self.loss).mean(self._linear_predictor(X, offset))

    @available_if(_is_survival)
    def survival(self, X: Any, times: Any, strata: Any = None, offset: Any = None) -> Array:
        """As `Fit.survival`."""
        rows = self._checked_rows(X)
        return self.fit_.survival(rows, times, strata, offset)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):
            loss = as_loss(self.loss)
            tags.target_tags.multi_output, tags.target_tags.positive_only = loss.is_location, loss.takes_counts
        return tags


class PenalizedRegressor(_Regressor, AtAlpha):
    """minimize  mean loss + alpha * h_K(b) + 0.5 * ridge * ||b||^2,  so that alpha = lam / n.

    `penalty` is a set, or a function from the number of columns to one, and by default the lasso. `loss` is any
    that `Problem` takes, except those for classes. With `standardize`, the penalty and the ridge act on columns of
    unit variance, as in glmnet, and `coef_` is in the units of X. `ridge`, `constraints` and `toward` are as in
    `Problem`. `fit` takes an `offset`, and under the Cox loss `strata`. The certified `Fit` is kept in `fit_`.

    >>> PenalizedRegressor(alpha=0.5).fit([[-1], [1]], [0, 4]).coef_.round(12)
    array([1.5])
    """

    def __init__(
        self,
        penalty: Any = None,
        alpha: float = 1.0,
        *,
        ridge: Any = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "squared",
        standardize: bool = False,
        constraints: Any = None,
        toward: Any = None,
    ) -> None:
        self.penalty, self.alpha, self.ridge, self.fit_intercept, self.loss = penalty, alpha, ridge, fit_intercept, loss
        self.standardize, self.constraints, self.toward = standardize, constraints, toward


class PenalizedRegressorCV(_Regressor, CrossValidated):
    """`PenalizedRegressor` at the `alpha_` with the best cross-validated deviance. The curve is in `tuning_`.

    `alphas` is a list, or the length of the default grid. `cv`, `scoring` and `ridge_ratio` are as `cv`, `score` and
    `ridge_ratio` in `tune`, and the ridge grows by `ridge_ratio_` * alpha. `fit` also takes `groups`.

    >>> import numpy as np
    >>> X = np.random.default_rng(0).normal(size=(30, 3))
    >>> PenalizedRegressorCV(alphas=[9, 0.01]).fit(X, X[:, 0]).alpha_
    0.01
    """

    def __init__(
        self,
        penalty: Any = None,
        alphas: Any = 100,
        *,
        cv: Any = None,
        scoring: Any = None,
        one_standard_error: bool = False,
        ridge: Any = 0.0,
        ridge_ratio: Any = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "squared",
        standardize: bool = False,
        constraints: Any = None,
        toward: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.cv, self.one_standard_error = penalty, alphas, cv, one_standard_error
        self.ridge, self.fit_intercept, self.loss, self.n_jobs = ridge, fit_intercept, loss, n_jobs
        self.standardize, self.constraints, self.toward = standardize, constraints, toward
        self.scoring, self.ridge_ratio = scoring, ridge_ratio
