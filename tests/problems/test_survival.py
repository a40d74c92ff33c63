"""The expected values are from R: survival 3.5.3 (coxph, concordance, survfit) and glmnet 4.1.6."""

import numpy as np
import pandas as pd
import pytest
from test_cox import sample

import polarfit as pf
from polarfit.problems.losses.cox_curves import concordance

X, Y, STRATA, WEIGHTS = sample(5, n=120)
WEIGHTS = WEIGHTS + 0.5
DATA = pd.DataFrame(np.c_[X, Y, STRATA, WEIGHTS], columns=["a", "b", "c", "start", "stop", "status", "s", "w"])
COXPH = {
    "breslow": (
        [0.9579665340, 0.2572327814, 0.2175253707],
        221.4130815965,
        0.7707112971,
        [[0.7938998279, 0.5495210355, 0.3731114348], [0.6802631487, 0.0784309142, 0.0019754631]],
    ),
    "efron": (
        [0.9676701673, 0.2658700284, 0.2243548828],
        219.2584965919,
        0.7700836820,
        [[0.7821389408, 0.5338144983, 0.3645688911], [0.6419812275, 0.0675459234, 0.0015475957]],
    ),
}


@pytest.mark.parametrize("ties", COXPH)
def test_against_coxph(ties):
    coef, objective, share, curves = COXPH[ties]
    formula = "Surv(start, stop, status) ~ a + b + c + strata(s) + offset(0.2 * b**2)"
    fit = pf.Problem.from_formula(formula, DATA, loss=pf.cox(ties), sample_weight="w").solve(0)
    np.testing.assert_allclose([*fit.coef, fit.objective], [*coef, objective], rtol=0, atol=1e-9)
    np.testing.assert_allclose(fit.survival(DATA[:2], [5, 20, 45]), curves, atol=1e-9)
    assert concordance(Y, fit.fitted, STRATA, WEIGHTS) == pytest.approx(share, abs=1e-9)
    # A high level in a column is far past what exp can hold.
    labels, offset = np.array(list("xyz"))[STRATA], 0.2 * X[:, 1] ** 2
    fit = pf.Problem(X + 1e4, Y, pf.lasso(3), pf.cox(ties, labels), sample_weight=WEIGHTS, offset=offset).solve(0)
    np.testing.assert_allclose(fit.survival(X[:2] + 1e4, [5, 20, 45], labels[:2], offset[:2]), curves, atol=1e-9)
    assert fit.survival(X[:1], 0, "x", 0).tolist() == [[1]]
    for strata, message in [(None, "pass strata="), ("w", "not seen the stratum 'w'")]:
        with pytest.raises(ValueError, match=message):
            fit.survival(X[:1], [5], strata, 0)


def test_a_path_against_glmnet():
    problem = pf.Problem(X, Y, pf.lasso(3), pf.cox(strata=STRATA), sample_weight=WEIGHTS)
    expected = [
        [0.4682939593, 0, 0],
        [0.8095577117, 0.2113626780, 0.1162237492],
        [0.9194681742, 0.2979747232, 0.2350160699],
    ]
    np.testing.assert_allclose(problem.path(WEIGHTS.sum() * np.array([0.2, 0.05, 0.01])).coefs, expected, atol=1e-6)


def test_concordance_against_all_pairs():
    risk, (start, stop, status) = np.round(X[:, 0]), Y.T
    outlives = (stop > stop[:, None]) | ((stop == stop[:, None]) & (status == 0))
    pairs = np.outer(WEIGHTS * status, WEIGHTS) * outlives * (start < stop[:, None]) * np.equal.outer(STRATA, STRATA)
    expected = np.sum(pairs * (1 + np.sign(risk[:, None] - risk)) / 2) / pairs.sum()
    assert concordance(Y, risk, STRATA, WEIGHTS) == pytest.approx(expected)
    with pytest.raises(ValueError, match="comparable"):
        concordance([[1, 0], [2, 1]], [1, 2])


def test_strata_follow_their_rows_into_folds():
    problem, ids = pf.Problem(X, Y, pf.lasso(3), pf.cox("efron", STRATA)), np.arange(120) % 2
    shares, deviances = [], []
    for train, test in [(ids == 0, ids == 1), (ids == 1, ids == 0)]:
        part = pf.Problem(X[train], Y[train], pf.lasso(3), pf.cox("efron", STRATA[train]))
        risk = X @ (coef := part.solve(2).coef)
        np.testing.assert_allclose(problem.replace(rows=train).solve(2).coef, coef)
        shares.append(concordance(Y[test], risk[test], STRATA[test]))
        deviances.append(problem.loss.deviances(risk[:, None]).sum() - part.loss.deviances(risk[train, None]).sum())
    assert pf.tune(problem, lams=[4], cv=ids, score="concordance").curve == pytest.approx([np.mean(shares)])
    assert pf.tune(problem, lams=[4], cv=ids).curve == pytest.approx([np.mean(deviances) / 60])


def test_df_with_more_whitened_rows_than_observations():
    problem = pf.Problem(X, Y, pf.lasso(3) & pf.Ball(3, radius=9), pf.cox("efron", STRATA))
    assert pf.degrees_of_freedom(problem.solve(0.1)) == pytest.approx(3)


def test_the_estimator():
    y = np.rec.fromarrays([Y[:, 2] > 0, Y[:, 1]], names="event,days")
    model = pf.PenalizedRegressor(alpha=0.02, loss=pf.cox("efron")).fit(X, y, strata=STRATA)
    fit = pf.Problem(X, Y[:, 1:], pf.lasso(3), pf.cox("efron", STRATA)).solve(2.4)
    np.testing.assert_allclose(model.survival(X, [9, 30], STRATA), fit.survival(X, [9, 30], STRATA))
    assert model.score(X, y) == concordance(y, fit.fitted) > 0.5
    tuned = pf.PenalizedRegressorCV(alphas=[1, 0.02], loss="cox", scoring="concordance").fit(DATA[["a", "b"]], y)
    assert tuned.alpha_ == 0.02 and tuned.survival(DATA[["a", "b"]], 9).shape == (120, 1)
