import numpy as np
import pandas as pd
import pytest
from scipy import stats

import polarfit as pf

rng = np.random.default_rng(0)
X, WEIGHTS = rng.normal(size=(40, 6)), rng.uniform(0.5, 2, 40)
y = X[:, :2] @ [2, -1] + rng.normal(size=40) + 5
PROBLEM = pf.Problem(X, y, pf.lasso(6), intercept=True, standardize=True, sample_weight=WEIGHTS)


@pytest.mark.parametrize(
    "rule",
    [
        lambda noisy: pf.tune(noisy.replace(K=pf.adaptive_lasso(noisy.solve(0).coef)), "bic", lams=8).fit,
        lambda noisy: noisy.replace(loss=pf.quantile(0.5)).solve(1),
        lambda noisy: noisy.replace(K=pf.group_lasso(np.arange(6) // 2), ridge=0.1).solve(2),
    ],
    ids=["adaptive and tuned", "another loss", "groups and a ridge"],
)
def test_it_is_least_squares_on_the_other_copy(rule):
    fits = []
    table = pf.fission_intervals(PROBLEM, 2, lambda noisy: fits.append(rule(noisy)) or fits[0], 0.9, rng=0, noise=0.5)
    active, other = np.flatnonzero(fits[0].coef), y - (fits[0].problem.y - y) / 0.25
    design = np.c_[X[:, active], np.ones(40)]
    covariance = np.linalg.inv(design.T * WEIGHTS @ design)
    estimates = (covariance @ design.T @ (WEIGHTS * other))[:-1]
    assert table.variable.tolist() == active.tolist()
    np.testing.assert_allclose(table.estimate, estimates)
    np.testing.assert_allclose(
        table.upper, stats.norm.ppf(0.95, estimates, 2 * np.sqrt(5 * covariance.diagonal()[:-1]))
    )


def test_the_added_noise_follows_the_weights_and_is_not_that_of_the_data():
    weights, seen = np.repeat([1, 4], 2000), []
    noise = np.random.default_rng(0).normal(size=4000)
    problem = pf.Problem(None, noise, pf.lasso(4000), sample_weight=weights)
    pf.fission_intervals(problem, 3, lambda noisy: seen.append(noisy.y - noise) or noisy.solve(40), rng=0)
    assert stats.kstest(seen[0] * np.sqrt(weights) / 3, "norm").pvalue > 0.01
    assert abs(np.corrcoef(seen[0], noise)[0, 1]) < 0.05


def test_a_low_rank_model_is_its_tangent_space():
    matrix, fits = 10 * np.outer([1, 2, 0], [1, -1]).ravel(), []
    problem = pf.Problem(None, matrix, pf.nuclear_norm((3, 2)))
    table = pf.fission_intervals(problem, 1, lambda noisy: fits.append(noisy.solve(8)) or fits[0], rng=0)
    left, _, right = np.linalg.svd(fits[0].coef.reshape(3, 2))
    other = (2 * matrix - fits[0].problem.y).reshape(3, 2)
    expected = other - left[:, 1:] @ left[:, 1:].T @ other @ np.outer(right[1], right[1])
    np.testing.assert_allclose(table.estimate, expected.ravel())


def test_refusals():
    adaptive = PROBLEM.replace(K=pf.adaptive_lasso(PROBLEM.solve(0).coef))
    for problem, select, error, words in [
        (PROBLEM, lambda noisy: PROBLEM.solve(1), ValueError, "problem that it is given"),
        (PROBLEM, lambda noisy: noisy.path([1]), TypeError, "must return a Fit"),
        (adaptive, lambda noisy: noisy.solve(1), ValueError, "inside select"),
        (PROBLEM.replace(y=y > 5, loss="logistic"), lambda noisy: noisy.solve(1), ValueError, "logistic"),
    ]:
        with pytest.raises(error, match=words):
            pf.fission_intervals(problem, 1, select)
    for fit in (adaptive.solve(1), PROBLEM.solve(PROBLEM.lambda_max() / 2)):
        for call in (pf.selective_intervals, lambda fit: pf.multi_split(fit.problem, fit.lam)):
            with pytest.raises(ValueError, match="fission_intervals"):
                call(fit)


def test_several_responses_keep_their_names():
    columns = pd.DataFrame(np.random.default_rng(1).normal(size=(20, 2)), columns=["a", "b"])
    responses = pd.DataFrame({"u": 9 * columns.a, "v": 9 * columns.b})
    problem = pf.Problem(columns, responses, pf.lasso(4))
    table = pf.fission_intervals(problem, 0.1, lambda noisy: noisy.solve(60), rng=0)
    assert table.variable.tolist() == [("a", "u"), ("b", "v")]
