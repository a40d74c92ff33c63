import numpy as np
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.linear_model import ElasticNet, LassoCV
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

import polarfit as pf


@parametrize_with_checks(
    [
        pf.PenalizedRegressor(),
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
