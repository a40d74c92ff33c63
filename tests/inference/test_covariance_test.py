import numpy as np
import pytest
from scipy import stats

import polarfit as pf


def test_worked_example():
    table = pf.covariance_test(pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)), sigma=1)
    np.testing.assert_allclose(table.to_numpy(), [[0, 5, 10, np.exp(-10)], [1, 1, 1 / 6, np.exp(-1 / 6)]])


def test_definition_on_correlated_designs():
    """Refit by the conic solver, on designs where the two-knot shortcut is sometimes wrong."""
    rng, shortcuts_failed = np.random.default_rng(0), 0
    for _ in range(12):
        X = rng.normal(size=(10, 8)) + rng.normal(size=(10, 1))
        y = rng.normal(size=10)
        problem = pf.Problem(X, y, pf.lasso(8))
        path, active, expected = problem.exact_path(), [], []
        for k, ((j, sign), lam) in enumerate(zip(path.actions, [*path.knots[1:], 0])):
            if sign > 0:
                refit = pf.Problem(X[:, active], y, pf.lasso(len(active))).solve(lam, "cvxpy") if active else None
                expected.append(y @ (path.at(lam).fitted - (refit.fitted if refit else 0)) / 4)
                shortcuts_failed += bool(
                    refit and (np.sign(refit.coef) != np.sign(path.coefs[k][active])).any() and lam
                )
            active = [*active, j] if sign > 0 else [i for i in active if i != j]
        np.testing.assert_allclose(pf.covariance_test(problem, sigma=2).statistic, expected, atol=1e-10)
    assert shortcuts_failed


def test_estimated_sigma_and_steps():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(15, 4)), rng.normal(size=15)
    problem = pf.Problem(X, y, pf.lasso(4), intercept=True)
    sigma = np.sqrt(np.linalg.lstsq(np.c_[X, np.ones(15)], y)[1][0] / 10)
    table = pf.covariance_test(problem, steps=2)
    np.testing.assert_allclose(table.statistic, pf.covariance_test(problem, sigma).statistic[:2])
    np.testing.assert_allclose(table.p_value, stats.f.sf(table.statistic, 2, 10))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"K": pf.lasso(6)}, "sigma cannot be estimated"),
        ({"K": pf.Ball(6)}, "kac_rice_test"),
        ({"K": pf.lasso(6), "ridge": 1}, "standardize=True"),
        ({"K": pf.lasso(6), "loss": pf.huber(1)}, "huber"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(ValueError, match=message):
        pf.covariance_test(pf.Problem(np.random.default_rng(0).normal(size=(4, 6)), [0, 1, 1, 0], **options))
