"""Estimators for classes."""

from collections.abc import Mapping
from typing import Any, Self

import numpy as np
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from polarfit.estimators.base import AtAlpha, CrossValidated, Penalized, check_pairing
from polarfit.penalties.arrays import Array, as_weights
from polarfit.problems.fit import Fit
from polarfit.problems.losses import Loss, as_loss


class _Classifier(ClassifierMixin, Penalized):
    classes_: Any
    class_weight: Any
    loss: str | Loss

    def _class_weights(self, codes: Array, weights: Array) -> Array:
        given, classes = self.class_weight, self.classes_.tolist()
        if isinstance(given, str) and given == "balanced":
            totals = np.bincount(codes, weights)
            return np.divide(totals.sum(), np.count_nonzero(totals) * totals, out=0 * totals, where=totals > 0)
        if not isinstance(given, Mapping):
            raise ValueError(f'class_weight must be None, "balanced" or a dict from classes to weights, not {given!r}')
        # A fold may lack a class that the dict names, but then the dict names all the others too.
        if (unknown := [label for label in given if label not in classes]) and not set(classes) <= set(given):
            raise ValueError(f"class_weight names {unknown[0]!r}, which is none of the classes {classes[:20]}")
        return as_weights([given.get(label, 1.0) for label in classes], "class_weight", infinite=False)

    def _response(self, y: Array, weights: Array | None) -> tuple[Array, Array | None]:
        """Rows of a class that has no weight count for nothing, so they may take any other label."""
        check_classification_targets(y)
        self.classes_, codes = np.unique(y, return_inverse=True)
        if self.class_weight is not None:
            weights = np.ones(len(y)) if weights is None else weights
            weights = weights * self._class_weights(codes, weights)[codes]
        if weights is None or not weights.any():
            return y, weights
        return np.where(np.isin(y, y[weights > 0]), y, y[np.argmax(weights)]), weights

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

    def _has_probabilities(self) -> bool:
        try:
            return as_loss(self.loss).is_likelihood
        except ValueError:  # a wrong loss is for `fit` to report
            return True

    def _loss(self, y: Array) -> Loss:
        if not (loss := as_loss(self.loss)).takes_classes:
            raise ValueError(f'loss must be "logistic" or "hinge", not {self.loss!r}')
        if loss.is_likelihood:
            return as_loss("multinomial" if len(np.unique(y)) > 2 else "logistic")
        if len(self.classes_) > 2:
            raise ValueError(
                f"Only binary classification is supported by the {loss.name} loss; use OneVsRestClassifier"
            )
        return loss

    def score(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None) -> float:
        """The accuracy, on rows that are paired as `fit` pairs them."""
        check_pairing(X, y, sample_weight)
        return float(accuracy_score(y, self.predict(X, offset), sample_weight=sample_weight))

    def _scores(self, X: Any, offset: Any) -> Array:
        scores = self._linear_predictor(X, offset)
        return np.hstack([0 * scores, scores]) if scores.shape[1] == 1 else scores

    def decision_function(self, X: Any, offset: Any = None) -> Array:
        scores = self._linear_predictor(X, offset)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    @available_if(_has_probabilities)
    def predict_log_proba(self, X: Any, offset: Any = None) -> Array:
        return log_softmax(self._scores(X, offset), axis=1)

    @available_if(_has_probabilities)
    def predict_proba(self, X: Any, offset: Any = None) -> Array:
        return np.exp(self.predict_log_proba(X, offset))

    def predict(self, X: Any, offset: Any = None) -> Array:
        best = self._scores(X, offset).argmax(axis=1)
        return self.classes_[best]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = self._has_probabilities()
        return tags


class PenalizedClassifier(_Classifier, AtAlpha):
    """minimize  mean log loss + alpha * h_K(b) + 0.5 * ridge * ||b||^2,  so that alpha = lam / n.

    Two classes get the logistic loss, and more the multinomial. `loss="hinge"` takes two, and gives no probabilities.
    `class_weight` is "balanced" or a dict, and multiplies `sample_weight`. The rest is as in `PenalizedRegressor`.

    >>> PenalizedClassifier().fit([[-1], [1]], ["no", "yes"]).predict([[2]]).tolist()
    ['yes']
    """

    def __init__(
        self,
        penalty: Any = None,
        alpha: float = 0.01,
        *,
        ridge: Any = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "logistic",
        class_weight: Any = None,
        standardize: bool = False,
        constraints: Any = None,
        toward: Any = None,
    ) -> None:
        self.penalty, self.alpha, self.ridge, self.fit_intercept, self.loss = penalty, alpha, ridge, fit_intercept, loss
        self.standardize, self.constraints, self.toward = standardize, constraints, toward
        self.class_weight = class_weight


class PenalizedClassifierCV(_Classifier, CrossValidated):
    """`PenalizedClassifier` at the `alpha_` with the best cross-validated deviance, as in `PenalizedRegressorCV`.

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
        scoring: Any = None,
        one_standard_error: bool = False,
        ridge: Any = 0.0,
        ridge_ratio: Any = 0.0,
        fit_intercept: bool = True,
        loss: str | Loss = "logistic",
        class_weight: Any = None,
        standardize: bool = False,
        constraints: Any = None,
        toward: Any = None,
        n_jobs: int | None = None,
    ) -> None:
        self.penalty, self.alphas, self.cv, self.one_standard_error = penalty, alphas, cv, one_standard_error
        self.ridge, self.fit_intercept, self.loss, self.n_jobs = ridge, fit_intercept, loss, n_jobs
        self.standardize, self.constraints, self.toward = standardize, constraints, toward
        self.scoring, self.ridge_ratio, self.class_weight = scoring, ridge_ratio, class_weight
