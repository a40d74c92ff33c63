"""scikit-learn estimators. They only translate between its conventions and a Problem."""

from polarfit.estimators.classifiers import PenalizedClassifier, PenalizedClassifierCV
from polarfit.estimators.regressors import PenalizedRegressor, PenalizedRegressorCV
from polarfit.estimators.trend import TrendFilter

__all__ = ["PenalizedClassifier", "PenalizedClassifierCV", "PenalizedRegressor", "PenalizedRegressorCV", "TrendFilter"]
