"""Predictions that are already made, in the form of the estimators that scikit-learn's scorers call."""

from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, RegressorMixin

from polarfit.penalties.arrays import Array


class PredictedValues(RegressorMixin, BaseEstimator):
    def __init__(self, means: Array) -> None:
        self.means = means

    def predict(self, X: Any) -> Array:
        return self.means


class PredictedClasses(ClassifierMixin, BaseEstimator):
    """The scorers take the classes to be sorted. With two, the predictor has one column, for the second."""

    def __init__(self, classes: Array, predictor: Array, probabilities: Array | None) -> None:
        self.classes, self.predictor, self.probabilities = classes, predictor, probabilities
        self.classes_ = np.sort(classes)

    def _scores(self) -> Array:
        scores = np.hstack([0 * self.predictor, self.predictor]) if self.predictor.shape[1] == 1 else self.predictor
        return scores[:, np.argsort(self.classes)]

    def predict(self, X: Any) -> Array:
        return self.classes_[self._scores().argmax(axis=1)]

    def decision_function(self, X: Any) -> Array:
        scores = self._scores()
        return scores[:, 1] - scores[:, 0] if len(self.classes) == 2 else scores

    def predict_proba(self, X: Any) -> Array:
        if (shares := self.probabilities) is None:
            raise ValueError("it gives no probabilities")
        return (np.hstack([1 - shares, shares]) if shares.shape[1] == 1 else shares)[:, np.argsort(self.classes)]
