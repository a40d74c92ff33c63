import numpy as np
import pytest
from properties import regression

import polarfit as pf


def diagonal(values):
    return (np.eye(4, 3) * values).ravel()


@pytest.mark.parametrize(
    ("X", "y", "K", "expected"),
    [
        (None, [3, 4, 0], pf.Ball(3), 2.2),
        (None, diagonal([5, 3, 1]), pf.nuclear_norm((4, 3)), 6.4333333333),
        (None, diagonal([5, 5, 1]), pf.nuclear_norm((4, 3)), 7.3),
        ([[1, 1, 0], [0, 0, 1], [1, 1, 1]], [3, 1, 2], pf.lasso(3), 1),
        (None, [1, 3, 2, 6, 5], pf.isotonic(5), 3),
        (None, [2, 5, 1], pf.lasso(3), 1),  # at a knot: the smaller face
        (None, [0, 9, 9], pf.generalized_lasso([[-1, 1, 0], [0, -1, 1], [0, -1, 1], [0, 0, 0]]), 2),
    ],
)
@pytest.mark.parametrize("method", ["auto", "cvxpy"])
def test_check_values(X, y, K, expected, method):
    assert pf.degrees_of_freedom(pf.Problem(X, y, K).solve(2, method)) == pytest.approx(expected, abs=1e-9)


def test_elastic_net_formula():
    X, y = regression(10, np.random.default_rng(0))
    fit = pf.Problem(X, y, pf.lasso(10), ridge=3).solve(4)
    values = np.linalg.svd(X[:, fit.coef != 0], compute_uv=False) ** 2
    assert pf.degrees_of_freedom(fit) == pytest.approx(np.sum(values / (values + 3)), abs=1e-12)


def test_estimators_agree_with_the_exact_value():
    X, y = regression(6, np.random.default_rng(0), rows=15)
    problem = pf.Problem(X, y, pf.group_lasso([0, 0, 0, 1, 1, 1]), intercept=True)
    fit = problem.solve(8)
    randomized = pf.randomized_divergence(fit, rng=0)
    simulated = pf.simulated_degrees_of_freedom(problem, 8, sigma=0.01, mean=y, draws=100, rng=0)
    for estimate in (randomized, simulated):
        assert abs(estimate.value - pf.degrees_of_freedom(fit)) < 3 * estimate.stderr < 1.5


def test_sure_is_unbiased():
    rng, mean = np.random.default_rng(0), np.repeat([0.0, 3, 1], 400)
    fits = [pf.Problem(None, mean + rng.normal(size=1200), pf.lasso(1200)).solve(1) for _ in range(20)]
    errors = [pf.sure(fit, 1) - np.sum((fit.fitted - mean) ** 2) for fit in fits]
    assert abs(np.mean(errors)) < 3 * np.std(errors) / np.sqrt(20)


@pytest.mark.parametrize("loss", ["squared", "poisson", "logistic"])
def test_jacobian_against_finite_differences(loss):
    rng = np.random.default_rng(0)
    X, y, bump = rng.normal(size=(20, 6)), rng.uniform(0.1, 0.9, 20), 1e-6 * rng.normal(size=20)
    K, weights = pf.sparse_group_lasso([0, 0, 0, 1, 1, 1]), rng.uniform(0.5, 2, 20)
    problem = pf.Problem(X, y, K, loss, intercept=True, sample_weight=weights)
    fit = problem.solve(0.1)
    up, down = (problem.replace(y=y + sign * bump).solve(0.1).fitted for sign in (1, -1))
    np.testing.assert_allclose(pf.jacobian(fit) @ bump, (up - down) / 2, atol=1e-12)
    np.testing.assert_allclose(pf.leverages(fit), np.diag(pf.jacobian(fit) @ np.eye(20)), atol=1e-12)


@pytest.mark.parametrize("intercept", [False, True])
def test_df_of_more_grouped_coefficients_than_rows(intercept):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(15, 62)), rng.normal(size=15)
    problem = pf.Problem(X, y, pf.group_lasso([*(np.arange(60) // 6), 10, 11]), intercept=intercept)
    fit = problem.solve(0.1 * problem.lambda_max())
    assert np.count_nonzero(fit.coef) > 16
    up, down = ([problem.replace(y=y + e).solve(fit.lam).fitted for e in h * np.eye(15)] for h in (1e-5, -1e-5))
    assert pf.degrees_of_freedom(fit) == pytest.approx(np.trace(np.subtract(up, down)) / 2e-5, abs=1e-6)
