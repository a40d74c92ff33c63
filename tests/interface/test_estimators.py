import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_diabetes, load_wine
from sklearn.ensemble import BaggingClassifier
from sklearn.feature_selection import SelectFromModel
from sklearn.linear_model import ElasticNet, LassoCV, LogisticRegression, PoissonRegressor
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from sklearn.utils.estimator_checks import parametrize_with_checks

import polarfit as pf


@pytest.mark.slow
@parametrize_with_checks(
    [
        pf.PenalizedRegressor(),
        pf.PenalizedRegressor(alpha=0.01, loss="poisson"),
        pf.PenalizedClassifier(),
        pf.PenalizedClassifier(class_weight="balanced", standardize=True),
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


def test_standardize_is_a_scaler_in_front():
    wide = X * [1, 100, 0.01, 1] + 5
    peer = make_pipeline(StandardScaler(), ElasticNet(0.5, l1_ratio=0.6, tol=1e-13)).fit(wide, y)
    model = pf.PenalizedRegressor(alpha=0.3, ridge=0.2, standardize=True).fit(wide, y)
    tuned = pf.PenalizedRegressorCV(alphas=[0.3], ridge_ratio=[2 / 3, 50], standardize=True).fit(wide, y)
    np.testing.assert_allclose([model.predict(wide), tuned.predict(wide)], [peer.predict(wide)] * 2)
    assert tuned.ridge_ratio_ == 2 / 3 and tuned.alpha_ == pytest.approx(0.3)


def test_an_offset_is_an_exposure():
    exposure, counts = np.linspace(1, 9, 60), np.round(np.abs(y))
    peer = PoissonRegressor(alpha=0.1, tol=1e-12, solver="newton-cholesky").fit(X, counts / exposure, exposure)
    model = pf.PenalizedRegressor(alpha=0, ridge=0.5, loss="poisson").fit(X, counts, offset=np.log(exposure))
    np.testing.assert_allclose(model.predict(X, np.log(exposure)), exposure * peer.predict(X))
    with pytest.raises(ValueError, match="pass offset="):
        model.predict(X)


@pytest.mark.parametrize("class_weight", ["balanced", {True: 5}])
def test_class_weight(class_weight):
    labels = X[:, 0] + X[:, 1] ** 3 > 1
    total = 60 if class_weight == "balanced" else 60 + 4 * labels.sum()
    peer = LogisticRegression(class_weight=class_weight, tol=1e-12, solver="newton-cholesky").fit(X, labels)
    model = pf.PenalizedClassifier(alpha=0, ridge=1 / total, class_weight=class_weight).fit(X, labels)
    np.testing.assert_allclose(model.predict_proba(X), peer.predict_proba(X), atol=1e-9)
    with pytest.raises(ValueError, match="names 'True'"):
        pf.PenalizedClassifier(class_weight={"True": 5}).fit(X, labels)


def test_other_losses_and_constraints():
    labels = X[:, 0] + X[:, 1] ** 3 > 0
    model = pf.PenalizedClassifier(alpha=0, ridge=1 / 60, loss="hinge").fit(X, labels)
    np.testing.assert_allclose(model.coef_, SVC(kernel="linear", tol=1e-9).fit(X, labels).coef_, atol=1e-5)
    assert not hasattr(model, "predict_proba")
    options = {"constraints": pf.bounds(0, 5), "toward": np.ones(4), "loss": "square_root"}
    fit = pf.Problem(X, y, pf.lasso(4), intercept=True, ridge=60**0.5 * np.eye(4), **options).solve(0.1 * 60**0.5)
    np.testing.assert_allclose(pf.PenalizedRegressor(alpha=0.1, ridge=np.eye(4), **options).fit(X, y).coef_, fit.coef)
