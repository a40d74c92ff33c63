import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy.sparse.linalg import aslinearoperator
from sklearn import metrics
from sklearn.covariance import GraphicalLassoCV
from sklearn.linear_model import ElasticNet, Ridge
from sklearn.model_selection import KFold, PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import polarfit as pf
from polarfit.inference.risk.matrices import tune_completion, tune_graphical_lasso

rng = np.random.default_rng(0)
N = 60
X = rng.normal(size=(N, 5)) * [1, 5, 1, 1, 1]
y = X @ [1, 0.2, 0, 0, -1] + rng.normal(size=N)
IDS = np.arange(N) % 3
PROBLEM = pf.Problem(X, y, pf.lasso(5), intercept=True)
LABELS = np.where(y > 0, "yes", "no")
THREE = np.array(list("abc"))[np.digitize(y, [-0.7, 0.7])]


def test_fold_ids():
    expected = pf.tune(PROBLEM, lams=[9, 1], cv=PredefinedSplit(IDS)).curve
    for ids in (IDS + 1, IDS.tolist(), pd.Series(np.array(list("abc"))[IDS]), 1.0 * IDS):
        np.testing.assert_array_equal(pf.tune(PROBLEM, lams=[9, 1], cv=ids).curve, expected)
    with pytest.raises(ValueError, match="different indexes"):
        pf.tune(PROBLEM.replace(y=pd.Series(y)), cv=pd.Series(IDS)[::-1])


@pytest.mark.parametrize(
    ("score", "loss", "response"),
    [
        ("roc_auc", "logistic", LABELS),
        ("roc_auc", "hinge", LABELS),
        ("neg_brier_score", "logistic", y > 0),
        ("accuracy", "multinomial", THREE),
        ("neg_log_loss", "multinomial", THREE),
        (metrics.make_scorer(metrics.f1_score, pos_label="no"), "logistic", LABELS),
        (metrics.get_scorer("roc_auc"), "logistic", LABELS),
        ("r2", "squared", y),
        ("neg_mean_absolute_error", pf.quantile(0.5), y),
    ],
)
def test_scorers_against_scikit_learn(score, loss, response):
    kind = pf.PenalizedRegressor if response is y else pf.PenalizedClassifier
    scores = [cross_val_score(kind(alpha=a, loss=loss), X, response, cv=KFold(3), scoring=score) for a in (9, 0.021)]
    if response.dtype.kind == "U":
        response = pd.Categorical(response, sorted(set(response), reverse=True), ordered=True)
    problem = pf.Problem(X, response, pf.lasso(5), loss, intercept=True)
    tuned = pf.tune(problem, lams=[9 * N, 0.021 * N], cv=KFold(3), score=score)
    assert tuned.curve[1] == pytest.approx(scores[1].mean()) and tuned.curve[0] < tuned.curve[1]
    assert tuned.lam == 0.021 * N


@pytest.mark.parametrize(
    ("score", "message"),
    [
        (metrics.roc_auc_score, 'pass score="roc_auc"'),
        (metrics.cohen_kappa_score, r"make_scorer\(cohen_kappa_score\)"),
        ("auc", "not a valid scoring"),
        ("roc_auc", "cannot judge a fold under the squared loss"),
        ("concordance", "needs the Cox loss"),
    ],
)
def test_refused_scores(score, message):
    with pytest.raises(ValueError, match=message):
        pf.tune(PROBLEM, lams=[1], score=score)


@pytest.mark.parametrize("standardize", [False, True])
def test_a_search_over_ridge_ratios(standardize):
    problem, for_lam, for_ridge = PROBLEM.replace(standardize=standardize), *([N**0.5, 1] if standardize else [N, N])
    tuned = pickle.loads(pickle.dumps(pf.tune(problem, lams=[4, 1], cv=KFold(3), ridge_ratio=[0, 0.5, 20])))
    for (_, ratio), candidate in tuned.candidates.items():
        l1, l2 = 4 / for_lam, 4 * ratio / for_ridge
        peer = make_pipeline(
            StandardScaler(with_std=standardize), ElasticNet(l1 + l2, l1_ratio=l1 / (l1 + l2), tol=1e-13)
        )
        errors = cross_val_score(peer, X, y, cv=KFold(3), scoring="neg_mean_squared_error")
        assert candidate.curve[0] == pytest.approx(-errors.mean())
    assert tuned.curve.min() == tuned.summary().deviance.min() and len(tuned.summary()) == 3
    assert tuned.fit.problem.ridge == tuned.ridge_ratio * tuned.lam


def test_a_search_over_penalties():
    wide = np.random.default_rng(1).normal(size=(N, 12))
    problem = pf.Problem(wide, wide.sum(axis=1) + y, pf.lasso(12))
    sets = {"sparse": pf.lasso, "flat": pf.fused_lasso(12), "positive": pf.nonnegative(12)}
    tuned = pf.tune(problem, lams=10, rng=0, penalties=sets)
    assert tuned.penalty == "flat" and tuned.summary().penalty.tolist() == list(sets)
    np.testing.assert_array_equal(tuned.candidates["sparse", 0].curve, pf.tune(problem, lams=10, rng=0).curve)
    with pytest.raises(ValueError, match="fission_intervals"):
        pf.covariance_test(tuned.candidates["sparse", 0].fit.problem)


def test_a_ridge_path():
    problem = PROBLEM.replace(K=0 * pf.lasso(5))
    path = problem.path(ridge_ratio=1)
    np.testing.assert_allclose(path[40].coef, Ridge(float(path.lams[40])).fit(X, y).coef_)
    assert path.summary().df.iloc[[0, -1]].tolist() == pytest.approx([1, 6], abs=0.02)
    tuned = pf.tune(problem, "gcv", ridge_ratio=1)
    assert path.lams[-1] < tuned.lam < path.lams[0]


def test_a_class_with_one_row_is_named_and_the_remedies_work():
    labels = np.where(np.arange(N) == 7, "odd", LABELS)
    problem = pf.Problem(X, labels, pf.lasso(5), "multinomial", intercept=True)
    for options in ({}, {"cv": IDS}, {"criterion": "loo"}):
        with pytest.raises(ValueError, match="class 'odd' has only one row"):
            pf.tune(problem, lams=[1], **options)
    with pytest.raises(ValueError, match="class 'odd' has only one row"):
        pf.PenalizedClassifierCV().fit(X, labels)
    assert pf.tune(problem, "aic", lams=[99, 1]).lam == 1
    assert pf.tune(problem.replace(rows=labels != "odd"), lams=[99, 1], rng=0).lam == 1
    assert pf.tune(problem, lams=[99, 1], cv=[(np.arange(40), np.arange(40, N))]).lam == 1


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"loss": pf.quantile(0.8)}, 2 / 3),
        ({"loss": "square_root"}, (2 / 3) ** 0.5),
        ({"loss": pf.custom_loss(lambda eta, y: cp.abs(eta - y) - 5)}, 2 / 3),
        ({"constraints": lambda b: [cp.sum(b) == 1], "toward": np.ones(5), "ridge": np.eye(5) + 1}, 2 / 3),
        ({"X": aslinearoperator(X)}, 2 / 3),
    ],
)
def test_a_fold_of_every_kind_of_problem(options, scale):
    problem, train, test = PROBLEM.replace(**options), np.arange(40), np.arange(40, N)
    part = PROBLEM.replace(**options | {"X": X}).replace(rows=train, ridge=scale * problem.ridge)
    expected = metrics.mean_absolute_error(y[test], part.solve(scale * 1.3).predict(X[test]))
    tuned = pf.tune(problem, lams=[1.3], cv=[(train, test)], score=metrics.mean_absolute_error)
    assert tuned.curve == pytest.approx([expected])


def test_other_losses_are_left_out_one_by_one_and_refuse_gaussian_criteria():
    problem = PROBLEM.replace(loss=pf.quantile(0.3), rows=np.arange(14))
    assert pf.tune(problem, "loo", lams=[1.1]).curve == pytest.approx(pf.tune(problem, lams=[1.1], cv=range(14)).curve)
    for criterion in ("sure", "cp", "aic", "bic", "gcv"):
        with pytest.raises(ValueError, match="quantile"):
            pf.tune(problem, criterion)


def test_a_signal_is_filled_in_from_its_neighbours():
    signal, positions = np.sin(np.arange(N) / 6) + 0.2 * y, np.cumsum(1 + np.arange(N) % 4)
    problem = pf.Problem(None, signal, pf.trend_filter(N, 1, positions))
    errors = []
    for k in range(3):
        kept = k != IDS
        coef = pf.Problem(None, signal[kept], pf.trend_filter(40, 1, positions[kept])).solve(4).coef
        inner = ~kept & (positions > positions[kept][0]) & (positions < positions[kept][-1])
        errors.append(np.mean((np.interp(positions, positions[kept], coef) - signal)[inner] ** 2))
        fold = [(kept, inner)]
        assert pf.tune(problem, lams=[6], cv=fold).curve == pytest.approx(errors[-1:])
    steps = np.repeat([0, 3, 1], 20)
    tuned = pf.tune(pf.Problem(None, steps + 0.2 * y, pf.fused_lasso(N)), lams=20)
    assert np.mean((tuned.fit.coef - steps) ** 2) < 0.5 * np.mean((0.2 * y) ** 2)


def test_an_image():
    truth = np.kron([[0, 2], [2, 0]], np.ones((5, 5))).ravel()
    noisy = truth + 0.4 * np.random.default_rng(0).normal(size=100)
    tuned = pf.tune(pf.Problem(None, noisy, pf.total_variation((10, 10))), lams=[5, 0.3, 0.001], cv=4, rng=0)
    assert tuned.lam == 0.3


def test_the_graphical_lasso_against_scikit_learn():
    data = np.c_[X, y] / np.c_[X, y].std(axis=0)
    for k in range(3):  # scikit-learn centres the test rows by their own mean
        data[20 * k : 20 * k + 20] -= data[20 * k : 20 * k + 20].mean(axis=0)
    peer = GraphicalLassoCV(alphas=[0.5, 0.1, 0.01], cv=KFold(3), tol=1e-9, enet_tol=1e-11).fit(data)
    tuned = tune_graphical_lasso(data, [0.5, 0.1, 0.01], cv=KFold(3))
    np.testing.assert_allclose(tuned.curve, -2 * peer.cv_results_["mean_test_score"][:3] - 6 * np.log(2 * np.pi), 1e-6)
    np.testing.assert_allclose(tuned.fit.precision, peer.precision_, atol=1e-5)
    own = tune_graphical_lasso(pd.DataFrame(data, columns=list("abcdey")), cv=KFold(3))
    assert own.sizes[0] == 0 and own.curve.min() <= tuned.curve.min() + 1e-3 and own.fit.precision.loc["a", "y"] < 0
    with pytest.raises(ValueError, match="not their covariance"):
        tune_graphical_lasso(np.cov(data.T))


def test_completion_holds_out_observed_entries():
    Y = pd.DataFrame(np.where(X[:6] > -1, X[:6], np.nan))
    seen = np.flatnonzero(Y.notna())
    train = Y.to_numpy(copy=True)
    train.flat[seen[:5]] = np.nan
    expected = np.mean((pf.complete_matrix(train, 1 - 5 / len(seen)).matrix - Y.to_numpy()).flat[seen[:5]] ** 2)
    tuned = tune_completion(Y, [1], cv=[(range(5, len(seen)), range(5))])
    assert tuned.curve == pytest.approx([expected]) and tuned.fit.matrix.equals(pf.complete_matrix(Y, 1).matrix)


@pytest.mark.slow
def test_completion_finds_a_good_lam():
    rng = np.random.default_rng(0)
    truth = rng.normal(size=(25, 2)) @ rng.normal(size=(2, 20))
    Y = np.where(rng.random(truth.shape) < 0.7, truth + 0.5 * rng.normal(size=truth.shape), np.nan)
    tuned = tune_completion(Y, cv=3, rng=0)
    errors = [np.mean((fit.matrix - truth)[np.isnan(Y)] ** 2) for fit in tuned.path]
    assert errors[int(np.argmin(tuned.curve))] < 1.2 * min(errors) < 0.3 * errors[0] and tuned.sizes[0] == 0
