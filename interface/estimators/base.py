"""What the regressors and the classifiers share."""

from numbers import Integral
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, is_classifier
from sklearn.model_selection import check_cv
from sklearn.utils.validation import check_is_fitted, validate_data

from polarfit.inference.risk.folds import factors_for
from polarfit.inference.risk.splits import check_classes, is_fold_ids
from polarfit.inference.risk.tuning import tune
from polarfit.penalties.arrays import Array, as_array, as_count, as_flag, as_scale, as_weights
from polarfit.penalties.labels import Labelled, in_order, read
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.provenance import chosen, source
from polarfit.problems.data.tables import check_rows, read_offset
from polarfit.problems.fit import Fit
from polarfit.problems.losses import Loss
from polarfit.problems.losses.cox import with_strata
from polarfit.problems.problem import Problem


class _SparseModelName(str):
    """SelectFromModel keeps a model's nonzero coefficients only if it finds "Lasso" in the name of its class.

    Otherwise it drops those below the mean, and it offers no tag to say which is meant.
    """

    def __contains__(self, part: Any) -> bool:
        return part == "Lasso" or super().__contains__(part)


def check_pairing(X: Any, y: Any, sample_weight: Any) -> None:
    """Only labelled rows are looked at. Any other fault is scikit-learn's to report."""
    tables = {"X": read(X), "y": read(y), "sample_weight": read(sample_weight)}
    if labelled := {name: table for name, table in tables.items() if table.rows is not None}:
        check_rows(next(iter(labelled.values())).shape[0], **labelled)


class Penalized(BaseEstimator):
    penalty: Any
    ridge: Any
    fit_intercept: bool
    standardize: bool
    constraints: Any
    toward: Any

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        cls.__name__ = _SparseModelName(cls.__name__)

    def _validated(self, X: Any, y: Any) -> tuple[Any, Any]:
        several = self.__sklearn_tags__().target_tags.multi_output
        return validate_data(self, X, y, accept_sparse=True, multi_output=several)

    def _response(self, y: Any, weights: Array | None) -> tuple[Any, Array | None]:
        return y, weights

    def _loss(self, y: Any) -> Loss:
        raise NotImplementedError

    def _problem(self, X: Any, y: Any, sample_weight: Any, offset: Any, strata: Any) -> tuple[Problem, float, float]:
        """The problem, and the factors that turn alpha into lam, and the ridge into the problem's."""
        table, response = read(X), read(y)
        if np.ma.is_masked(X) or np.ma.is_masked(y):
            raise ValueError(f"{'X' if np.ma.is_masked(X) else 'y'} has masked (missing) entries")
        X, y = self._validated(table.values, response.values)
        X, weights = Labelled(X, *table.axes), None
        if sample_weight is not None:
            weights = as_weights(sample_weight, "sample_weight", X.shape[0], infinite=False)
            check_rows(
                X.shape[0], X=X, y=Labelled(y, response.rows), sample_weight=Labelled(weights, read(sample_weight).rows)
            )
        K = self.penalty or lasso
        K = K(X.shape[1]) if callable(K) else K
        y, weights = self._response(y, weights)
        loss, standardize = with_strata(self._loss(y), strata), as_flag(self.standardize, "standardize")
        total = X.shape[0] if weights is None else float(weights.sum())
        for_lam, for_ridge = factors_for(total or 1.0, loss.growth, standardize)
        is_table = y.ndim == 2 and response.shape[1:] == y.shape[1:] and loss.allows_intercept
        problem = Problem(
            X,
            Labelled(y, response.rows, response.columns if is_table else None),
            K,
            loss,
            as_flag(self.fit_intercept, "fit_intercept") and loss.allows_intercept,
            self.ridge,
            standardize,
            weights,
            offset,
            self.constraints,
            self.toward,
        )
        return problem.replace(ridge=for_ridge * problem.ridge), for_lam, for_ridge

    def _store(self, fit: Fit) -> Self:
        self.fit_, self.coef_, self.intercept_ = fit, np.array(fit.coef).T, fit.intercept
        return self

    def _checked_rows(self, X: Any) -> Labelled:
        check_is_fitted(self)
        X = read(X)
        # scikit-learn checks the order of the columns only if they are named by text.
        if not hasattr(self, "feature_names_in_"):
            X = in_order(X, self.fit_.problem.axes.variables, "X", axis=1)
        if np.ma.is_masked(X.values):
            raise ValueError("X has masked (missing) entries")
        return Labelled(validate_data(self, X.values, accept_sparse=True, reset=False), X.rows)

    def _linear_predictor(self, X: Any, offset: Any) -> Array:
        X = self._checked_rows(X)
        predictor = X.values @ self.coef_.T + self.intercept_
        if offset is None:
            if self.fit_.problem.loss.offset.any():
                raise ValueError("the model was fitted with an offset, so pass offset= for the new rows (0 for none)")
            return predictor
        if not read(offset).shape:
            return predictor + as_array(offset, "offset")
        check_rows(len(predictor), X=X, offset=offset)
        return predictor + read_offset(offset, predictor.shape, self.fit_.problem.axes.named_outputs)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags


class AtAlpha(Penalized):
    alpha: float

    def fit(self, X: Any, y: Any, sample_weight: Any = None, offset: Any = None, strata: Any = None) -> Self:
        problem, for_lam, _ = self._problem(X, y, sample_weight, offset, strata)
        return self._store(problem.solve(chosen(as_scale(self.alpha, "alpha") * for_lam, source(self.alpha))))


class CrossValidated(Penalized):
    alphas: Any
    cv: Any
    scoring: Any
    ridge_ratio: Any
    one_standard_error: bool
    n_jobs: int | None

    def _folds(self, problem: Problem, X: Any, groups: Any) -> Any:
        """As in scikit-learn, a number of folds does not shuffle."""
        cv = self.cv
        if is_fold_ids(cv) or (groups is not None and (cv is None or isinstance(cv, Integral))):
            return cv
        if cv is None or isinstance(cv, Integral):
            check_classes(problem)
        check_rows(problem.n, X=Labelled(problem.y, problem.axes.rows), groups=groups)
        kinds = problem.loss.strata
        y = problem.y if kinds is None else kinds
        splitter = check_cv(cv, y, classifier=is_classifier(self) or kinds is not None)
        return list(splitter.split(problem.X if problem.axes.variables is None else X, y, groups))

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None, offset: Any = None, strata: Any = None
    ) -> Self:
        problem, for_lam, for_ridge = self._problem(X, y, sample_weight, offset, strata)
        given = np.atleast_1d(as_array(self.ridge_ratio, "ridge_ratio"))
        ratios = given * (for_ridge / for_lam)
        if np.ndim(self.alphas):
            lams = chosen(for_lam * as_weights(self.alphas, "alphas"), source(self.alphas))
        else:
            lams = as_count(self.alphas, "alphas") if ratios.any() or problem.lambda_max() else np.ones(1)
        one_standard_error = as_flag(self.one_standard_error, "one_standard_error")
        self.tuning_ = tune(
            problem,
            lams=lams,
            cv=self._folds(problem, X, groups),
            groups=groups,
            score=self.scoring,
            rng=0,
            n_jobs=self.n_jobs,
            ridge_ratio=ratios,
        )
        fit = self.tuning_.fit_1se if one_standard_error else self.tuning_.fit
        self.alphas_, self.alpha_ = self.tuning_.lams / for_lam, fit.lam / for_lam
        self.ridge_ratio_ = float(given[ratios == self.tuning_.ridge_ratio][0])
        return self._store(fit)
