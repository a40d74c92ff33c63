"""scikit-learn estimators. They only translate between its conventions and a Problem."""

from contextlib import suppress
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, validate_data

from polarfit.inference.risk.tuning import tune
from polarfit.penalties.arrays import Array, as_count, as_flag, as_scale, as_weights
from polarfit.penalties.labels import Labelled, in_order, read
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.provenance import chosen, source
from polarfit.problems.data.tables import check_rows
from polarfit.problems.fit import Fit
from polarfit.problems.losses import Loss, as_loss
from polarfit.problems.problem import Problem


class _SparseModelName(str):
    """SelectFromModel keeps a model's nonzero coefficients only if it finds "Lasso" in the name of its class.

    Otherwise it drops those below the mean, and it offers no tag to say which is meant.
    """

    def __contains__(self, part: Any) -> bool:
        return part == "Lasso" or super().__contains__(part)


def _check_pairing(X: Any, y: Any, sample_weight: Any) -> None:
    """Only labelled rows are looked at. Any other fault is scikit-learn's to report."""
    tables = {"X": read(X), "y": read(y), "sample_weight": read(sample_weight)}
    if labelled := {name: table for name, table in tables.items() if table.rows is not None}:
        check_rows(next(iter(labelled.values())).shape[0], **labelled)


class _Penalized(BaseEstimator):
    penalty: Any
    ridge: float
    fit_intercept: bool

    def _loss(self, y: Array) -> str | Loss:
        raise NotImplementedError

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__name__ = _SparseModelName(cls.__name__)

    def _problem(self, X: Any, y: Any, sample_weight: Any) -> tuple[Problem, float]:
        """The problem, and the total weight, which turns alpha into lam."""
        table, response = read(X), read(y)
        if np.ma.is_masked(X) or np.ma.is_masked(y):
            raise ValueError(f"{'X' if np.ma.is_masked(X) else 'y'} has masked (missing) entries")
        several = self.__sklearn_tags__().target_tags.multi_output
        X, y = validate_data(self, table.values, response.values, accept_sparse=True, multi_output=several)
        X, weights = Labelled(X, *table.axes), None
        if sample_weight is not None:
            weights = as_weights(sample_weight, "sample_weight", X.shape[0], infinite=False)
            check_rows(
                X.shape[0], X=X, y=Labelled(y, response.rows), sample_weight=Labelled(weights, read(sample_weight).rows)
            )
        total = X.shape[0] if weights is None else float(weights.sum())
        K = self.penalty or lasso
        K = K(X.shape[1]) if callable(K) else K
        y = self._response(y, weights)
        loss, ridge = self._loss(y), as_scale(self.ridge, "ridge") * total
        y = Labelled(y, response.rows, response.columns if y.ndim == 2 else None)
        return Problem(X, y, K, loss, as_flag(self.fit_intercept, "fit_intercept"), ridge, sample_weight=weights), total

    def _response(self, y: Array, weights: Array | None) -> Array:
        return y

    def _store(self, fit: Fit) -> Self:
        self.fit_, self.coef_, self.intercept_ = fit, np.array(fit.coef).T, fit.intercept
        return self

    def _linear_predictor(self, X: Any) -> Array:
        check_is_fitted(self)
        X = read(X)
        # scikit-learn checks the order of the columns only if they are named by text.
        if not hasattr(self, "feature_names_in_"):
            X = in_order(X, self.fit_.problem.axes.variables, "X", axis=1)
        if np.ma.is_masked(X.values):
            raise ValueError("X has masked (missing) entries")
        return validate_data(self, X.values, accept_sparse=True, reset=False) @ self.coef_.T + self.intercept_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class _AtAlpha(_Penalized):
    alpha: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        problem, total = self._problem(X, y, sample_weight)
        return self._store(problem.solve(chosen(as_scale(self.alpha, "alpha") * total, source(self.alpha))))


class _CrossValidated(_Penalized):
    alphas: Any
    cv: Any
    one_standard_error: bool
    n_jobs: int | None

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        problem, total = self._problem(X, y, sample_weight)
        if np.ndim(self.alphas):
            lams = chosen(total * as_weights(self.alphas, "alphas"), source(self.alphas))
        else:
            lams = as_count(self.alphas, "alphas") if problem.lambda_max() else np.ones(1)
        cv = self.cv
        if groups is None or not (cv is None or isinstance(cv, Integral)):
            check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), groups=groups)
            splitter = check_cv(cv, problem.y, classifier=is_classifier(self))
            cv = list(splitter.split(problem.X if problem.axes.variables is None else X, problem.y, groups))
        one_standard_error = as_flag(self.one_standard_error, "one_standard_error")
        self.tuning_ = tune(problem, lams=lams, cv=cv, groups=groups, rng=0, n_jobs=self.n_jobs)
        fit = self.tuning_.fit_1se if one_standard_error else self.tuning_.fit
        self.alphas_, self.alpha_ = self.tuning_.lams / total, fit.lam / total
        return self._store(fit)


class _Regressor(RegressorMixin, _Penalized):
    loss: str | Loss

    def _loss(self, y: Array) -> str | Loss:
        if (loss := as_loss(self.loss)).takes_classes or not loss.is_sum_over_rows:
            raise ValueError(f'loss must be "squared", "poisson" or a loss such as huber(1.0), not {self.loss!r}')
        return self.loss

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R^2, on rows that are paired as `fit` pairs them."""
        _check_pairing(X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def predict(self, X: Any) -> Array:
        return as_loss(self.loss).mean(self._linear_predictor(X))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        with suppress(ValueError):  # a wrong loss is for `fit` to report
            loss = as_loss(self.loss)
            tags.target_tags.multi_output, tags.target_tags.positive_only = loss.is_location, loss.takes_counts
        return tags


class _Classifier(ClassifierMixin, _Penalized):
    classes_: Any

    def _response(self, y: Array, weights: Array | None) -> Array:
        """Rows of a class that has no weight count for nothing, so they may take any other label."""
        check_classification_targets(y)
        self.classes_ = np.unique(y)
        if weights is None or not weights.any():
            return y
        return np.where(np.isin(y, y[weights > 0]), y, y[np.argmax(weights)])

    def _store(self, fit: Fit) -> Self:
        super()._store(fit)
        self.coef_, self.intercept_ = np.atleast_2d(self.coef_), np.atleast_1d(self.intercept_)
        if not (present := np.isin(self.classes_, fit.problem.y)).all():
            # A class with no weight has probability 0. The logistic loss has no row for its first class.
            rows = np.flatnonzero(present)[-len(self.coef_) :]
            coef, intercept = np.zeros((len(present), fit.problem.p)), np.where(present, 0, -np.inf)
            coef[rows], intercept[rows] = self.coef_, self.intercept_
            self.coef_, self.intercept_ = coef, intercept
        return self

    def _loss(self, y: Array) -> str | Loss:
        return "multinomial" if len(np.unique(y)) > 2 else "logistic"

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy, on rows that are paired as `fit` pairs them."""
        _check_pairing(X, y, sample_weight)
        return float(super().score(X, y, sample_weight))

    def decision_function(self, X: Any) -> Array:
        scores = self._linear_predictor(X)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def predict_log_proba(self, X: Any) -> Array:
        scores = self._linear_predictor(X)
        return log_softmax(np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores, axis=1)

    def predict_proba(self, X: Any) -> Array:
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        best = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[best]


class PenalizedRegressor(_Regressor, _AtAlpha):
    """minimize  mean loss + alpha * h_K(b) + 0.5 * ridge * ||b||^2,  so that alpha = lam / n.

    `penalty` is a set, or a function from the number of columns to one, and by default the lasso. `loss` is
    "squared", with its 0.5, "poisson", or a loss such as `huber(1.0)`.
    The certified `Fit` is kept in `fit_`.

    >>> PenalizedRegressor(alpha=0.5).fit([[-1], [1]], [0, 4]).coef_.round(12)
    array([1.5])
    """

    def __init__(
        self,
        penalty: Any = None,
        alpha: float = 1.0,
        *,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "squared",
    ) -> None:
        self.penalty, self.alpha, self.ridge, self.fit_intercept, self.loss = penalty, alpha, ridge, fit_intercept, loss


class PenalizedClassifier(_Classifier, _AtAlpha):
    """minimize  mean log loss + alpha * h_K(b) + 0.5 * ridge * ||b||^2,  so that alpha = lam / n.

    Two classes get the logistic loss, and more the multinomial. `penalty` is as in `PenalizedRegressor`.

    >>> PenalizedClassifier().fit([[-1], [1]], ["no", "yes"]).predict([[2]]).tolist()
    ['yes']
    """

    def __init__(
        self, penalty: Any = None, alpha: float = 0.01, *, ridge: float = 0.0, fit_intercept: bool = True
    ) -> None:
        self.penalty, self.alpha, self.ridge, self.fit_intercept = penalty, alpha, ridge, fit_intercept


class PenalizedRegressorCV(_Regressor, _CrossValidated):
    """`PenalizedRegressor` at the `alpha_` with the least cross-validated deviance. The curve is in `tuning_`.

    `alphas` is a list, or the length of the default grid. `fit` also takes `groups`.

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
        one_standard_error: bool = False,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "squared",
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.cv, self.one_standard_error = penalty, alphas, cv, one_standard_error
        self.ridge, self.fit_intercept, self.loss, self.n_jobs = ridge, fit_intercept, loss, n_jobs


class PenalizedClassifierCV(_Classifier, _CrossValidated):
    """`PenalizedClassifier` at the `alpha_` with the least cross-validated deviance, as in `PenalizedRegressorCV`.

    >>> X = np.random.default_rng(0).normal(size=(30, 3))
    >>> PenalizedClassifierCV(alphas=[9, 0.01]).fit(X, X[:, 0] > 0).alpha_
    0.01
    """

    def __init__(
        self,
        penalty: Any = None,
        alphas: Any = 50,
        *,
        cv: Any = None,
        one_standard_error: bool = False,
        ridge: float = 0.0,
        fit_intercept: bool = True,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.cv, self.one_standard_error = penalty, alphas, cv, one_standard_error
        self.ridge, self.fit_intercept, self.n_jobs = ridge, fit_intercept, n_jobs
