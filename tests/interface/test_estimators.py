import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNet, LassoCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import polarfit as pf


@parametrize_with_checks(
    [
        pf.PenalizedRegressor(),
        pf.PenalizedRegressor(alpha=0.01, loss="poisson"),
        pf.PenalizedClassifier(),
        pf.PenalizedRegressorCV(alphas=8),
        pf.PenalizedClassifierCV(alphas=4, cv=3),
    ]
)
def test_scikit_learn_conventions(estimator, check):
    check(estimator)


def test_against_scikit_learn():
    X, y = load_diabetes(return_X_y=True)
    peer = ElasticNet(0.1, l1_ratio=0.9, tol=1e-13).fit(X, y)
    np.testing.assert_allclose(pf.PenalizedRegressor(alpha=0.09, ridge=0.01).fit(X, y).predict(X), peer.predict(X))
    assert pf.PenalizedRegressorCV().fit(X, y).alpha_ == pytest.approx(
        LassoCV(tol=1e-10, max_iter=10**5).fit(X, y).alpha_
    )


def test_grid_search_over_sets_in_a_pipeline():
    X, y = load_wine(return_X_y=True, as_frame=True)
    by_name = pf.lasso(13) + pf.group_lasso([["hue", "ash"]], dim=13)
    model = make_pipeline(StandardScaler().set_output(transform="pandas"), pf.PenalizedClassifier())
    grid = {"penalizedclassifier__penalty": [pf.row_groups((13, 3)), pf.Ball, by_name]}
    assert GridSearchCV(model, grid, cv=3, error_score="raise").fit(X, y).cv_results_["mean_test_score"].min() > 0.9


rng = np.random.default_rng(0)
X = rng.normal(size=(60, 4))
y = X @ [9, 0, -1, 0] + 0.1 * rng.normal(size=60)


@pytest.mark.parametrize("penalty", [None, pf.lasso, pf.group_lasso([[0], [1, 3], [2]])])
def test_select_from_model_keeps_small_coefficients(penalty):
    selector = SelectFromModel(pf.PenalizedRegressor(penalty, 0.1)).fit(X, y)
    assert selector.get_support().tolist() == [True, False, True, False]


def test_one_number_as_the_weight_changes_nothing():
    assert pf.PenalizedRegressor(alpha=0.5).fit([[-1], [1]], [0, 4], sample_weight=3).coef_ == pytest.approx([1.5])


@pytest.mark.parametrize(("count", "absent"), [(3, 0), (3, 1), (4, 3)])
def test_a_class_without_weight_has_probability_zero(count, absent):
    labels = np.argsort(np.argsort(y)) * count // 60
    kept = labels != absent
    expected = pf.PenalizedClassifier().fit(X[kept], labels[kept]).predict_proba(X)
    model = pf.PenalizedClassifier().fit(X, labels, sample_weight=kept)
    np.testing.assert_allclose(model.predict_proba(X), np.insert(expected, absent, 0, axis=1), atol=1e-9)


def test_bagging_with_a_rare_class():
    labels = np.where(np.arange(60) < 2, 2, y > 0)
    assert BaggingClassifier(pf.PenalizedClassifier(), 20, random_state=0).fit(X, labels).score(X, labels) > 0.9


def test_columns_named_by_numbers_are_matched():
    frame = pd.DataFrame(X)[[2, 0, 3, 1]]
    model = pf.PenalizedRegressor(pf.lasso(4, {0: 50}), 0.1).fit(frame, y)
    expected = pf.PenalizedRegressor(pf.lasso(4, [50, 1, 1, 1]), 0.1).fit(X, y).predict(X)
    np.testing.assert_allclose(model.predict(pd.DataFrame(X)), expected)


def test_a_splitter_sees_the_table():
    class BySign:
        def split(self, X, y=None, groups=None):
            side = X["b"].to_numpy() > 0
            return [(np.flatnonzero(side), np.flatnonzero(~side)), (np.flatnonzero(~side), np.flatnonzero(side))]

    frame, alphas = pd.DataFrame(X, columns=list("abcd")), [1, 0.1]
    peer = LassoCV(alphas=alphas, cv=BySign().split(frame), tol=1e-12).fit(X, y)
    model = pf.PenalizedRegressorCV(alphas=alphas, cv=BySign()).fit(frame, y)
    sizes = [len(test) for _, test in BySign().split(frame)]
    np.testing.assert_allclose(model.tuning_.curve, np.average(peer.mse_path_, axis=1, weights=sizes))
