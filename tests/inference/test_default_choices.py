"""The default grid, leave-one-out, and the folds."""

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import KFold, LeaveOneOut

import polarfit as pf

rng = np.random.default_rng(0)
Z, NOISE = rng.normal(size=(200, 6)), rng.normal(size=200)
SIGNAL = Z[:, :4].sum(axis=1)
PLAIN = pf.Problem(Z, SIGNAL + NOISE, pf.lasso(6), intercept=True)


@pytest.mark.parametrize("criterion", ["cv", "loo", "sure", "aic", "bic", "gcv"])
@pytest.mark.parametrize("huge", [0, 5], ids=["a huge signal column", "a huge noise column"])
def test_the_grid_crosses_a_plateau(criterion, huge):
    X = Z * np.where(np.arange(6) == huge, 1e8, 1)
    tuned = pf.tune(PLAIN.replace(X=X), criterion, lams=10, rng=0)
    least_squares = np.linalg.lstsq(np.c_[Z, np.ones(200)], PLAIN.y)[1][0]
    assert np.sum((PLAIN.y - tuned.fit.fitted) ** 2) < 1.1 * least_squares
    np.testing.assert_allclose(tuned.lams[1:] / tuned.lams[:-1], 1e-3 ** (1 / 9))


@pytest.mark.parametrize("separable", [False, True])
def test_a_flat_score_does_not_end_the_grid(separable):
    y = SIGNAL + NOISE > 0
    X = np.c_[Z * [1e10, 1, 1, 1, 1, 1], separable * y * (np.arange(200) < 9)]
    problem = pf.Problem(X, y, pf.lasso(7), "logistic", intercept=True)
    assert pf.tune(problem, lams=10, score=lambda y, mean: np.mean(y != (mean > 0.5)), rng=0).fit.coef[:4].all()


def test_a_curve_that_has_turned_keeps_its_grid():
    wide = np.c_[Z[:40], np.random.default_rng(1).normal(size=(40, 100))]
    problem = pf.Problem(wide, PLAIN.y[:40], pf.lasso(106))
    np.testing.assert_array_equal(pf.tune(problem, lams=20, rng=0).lams, problem.grid(20))


def test_the_grid_reaches_a_fast_cycle():
    truth = 3 * np.sin(np.arange(200) * 0.6) + 2 * np.sin(np.arange(200) / 30)
    tuned = pf.tune(pf.Problem(None, truth + NOISE, pf.trend_filter(200, 2)), "sure", lams=15, sigma=1)
    assert np.mean((tuned.fit.coef - truth) ** 2) < 0.6


def test_resampling_sees_past_a_huge_column():
    X = np.c_[Z * [1e6, 1, 1, 1, 1, 1], np.random.default_rng(1).normal(size=(200, 60))]
    problem = pf.Problem(X, PLAIN.y, pf.lasso(66), intercept=True)
    assert pf.stability_selection(problem, subsamples=20, rng=np.random.RandomState(0)).selected == [0, 1, 2, 3]
    assert np.flatnonzero(pf.multi_split(problem, splits=4, rng=0).p_value < 0.01).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("n", "K", "loss"),
    [
        (30, pf.lasso(300), "squared"),
        (120, pf.lasso(300), "squared"),
        (90, pf.group_lasso(np.arange(90) // 3), "logistic"),
    ],
)
def test_leave_one_out_on_wide_data(n, K, loss):
    X = np.random.default_rng(1).normal(size=(n, K.dim))
    problem = pf.Problem(X, NOISE[:n] if loss == "squared" else NOISE[:n] > 0, K, loss, intercept=True)
    lams = problem.grid(4, 0.05)
    exact = pf.tune(problem, lams=lams, cv=LeaveOneOut()).curve
    np.testing.assert_allclose(pf.tune(problem, "loo", lams=lams).curve, exact, rtol=0.03)


def test_leave_one_out_refits_a_row_that_keeps_a_column_out():
    x, noise = np.random.default_rng(1).normal(size=(2, 1000))
    y = x + noise
    x[0], y[0] = 100, -x[1:] @ y[1:] / 100
    pulls, squares, lam = x @ y - x * y, x @ x - x * x, 50
    slopes = np.sign(pulls) * np.maximum(np.abs(pulls) - 0.999 * lam, 0) / squares
    found = pf.tune(pf.Problem(x[:, None], y, pf.lasso(1)), "loo", lams=[lam]).curve[0]
    assert found == pytest.approx(np.mean((y - slopes * x) ** 2), rel=0.01)


def test_a_splitter_sees_the_data():
    class BySign:
        def split(self, X, y, groups):
            return [(X.a > 0, X.a <= 0)]

    problem, side = PLAIN.replace(X=pd.DataFrame(Z, columns=list("abcdef"))), Z[:, 0] > 0
    fit = pf.Problem(Z[side], PLAIN.y[side], pf.lasso(6), intercept=True).solve(9 * side.mean())
    expected = np.mean((PLAIN.y - fit.predict(Z))[~side] ** 2)
    assert pf.tune(problem, lams=[9], cv=BySign()).curve[0] == pytest.approx(expected)


def test_a_cox_score_sees_what_predict_gives():
    X, y = Z + 3, np.c_[np.exp(-PLAIN.y), np.ones(200)]
    fold = np.arange(150), np.arange(150, 200)
    tuned = pf.tune(pf.Problem(X, y, pf.lasso(6), "cox"), lams=[4], cv=[fold], score=lambda y, risk: risk.mean())
    expected = pf.Problem(X[:150], y[:150], pf.lasso(6), "cox").solve(3).predict(X[150:]).mean()
    assert tuned.curve[0] == pytest.approx(expected)
    y[:150, 1] = 0
    with pytest.raises(ValueError, match="training rows of a fold"):
        pf.tune(pf.Problem(X, y, pf.lasso(6), "cox"), lams=[4], cv=[fold])


@pytest.mark.parametrize(
    ("cv", "message"),
    [
        ([], "no fold"),
        ([([0, 1], [])], "no fold"),
        ([([], [0])], "no training rows"),
        ([(range(200), [7])], "row 7 in both"),
        ([([0, 1], [200])], "row positions"),
        ([0, 1] * 99, "200 rows"),
        ([[0, 1, 2]], "pair"),
        (0, "at least 2"),
    ],
)
def test_bad_folds(cv, message):
    with pytest.raises(ValueError, match=message):
        pf.tune(PLAIN, cv=cv)


def test_the_multiprocessing_backend():
    expected = pf.tune(PLAIN, lams=[9], cv=KFold(2)).curve
    with joblib.parallel_config(backend="multiprocessing"):
        np.testing.assert_array_equal(pf.tune(PLAIN, lams=[9], cv=KFold(2)).curve, expected)
