"""A robust loss ignores how far out an outlier is, and so must everything that is derived from it."""

import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 4))
y = 2 * X[:, 0] + rng.normal(size=30)
MEDIAN = pf.quantile(0.5)
MODELS = {
    "quantile": {"K": pf.lasso(4), "loss": MEDIAN},
    "fused": {"K": pf.fused_lasso(4), "loss": MEDIAN},
    "constrained": {"K": pf.lasso(4), "loss": MEDIAN, "constraints": lambda b: [cp.sum(b) == 1]},
    "huber": {"K": pf.lasso(4), "loss": pf.huber(1), "constraints": lambda b: [cp.sum(b) == 1]},
    "custom": {"K": pf.lasso(4), "loss": pf.custom_loss(lambda eta, y: cp.pos(cp.abs(y - eta) - 0.5))},
}


def with_outlier(size, **model):
    return pf.Problem(X, np.r_[size, y[1:]], intercept=True, **model)


@pytest.mark.parametrize("size", [1e12, 1e30])
@pytest.mark.parametrize("name", MODELS)
def test_lambda_max_ignores_the_size_of_an_outlier(name, size):
    expected = with_outlier(20, **MODELS[name]).lambda_max()
    assert with_outlier(size, **MODELS[name]).lambda_max() == pytest.approx(expected, rel=1e-9)


def test_check_kkt_finds_the_intercept_beside_an_outlier():
    coef = with_outlier(20, **MODELS["quantile"]).solve(2).coef
    assert pf.check_kkt(with_outlier(1e12, **MODELS["quantile"]), 2, coef).ok


def test_a_set_that_couples_the_rows_refuses_a_fill_value():
    model = {"K": pf.lasso(4), "loss": pf.support_loss(pf.slope(np.linspace(2, 1, 30)))}
    with pytest.raises(ValueError, match="row 0"):
        with_outlier(1e30, **model)
    weights = np.r_[0, np.ones(29)]
    ignored, expected = (with_outlier(size, sample_weight=weights, **model).solve(2).coef for size in (1e30, 0))
    np.testing.assert_allclose(ignored, expected, atol=1e-9)


def test_the_conic_route_takes_a_fill_value():
    ordinary, filled = (with_outlier(size, K=pf.group_lasso([0, 0, 1, 1]), loss=MEDIAN) for size in (20, 1e30))
    np.testing.assert_allclose(filled.solve(2).coef, ordinary.solve(2).coef, atol=1e-9)


@pytest.mark.parametrize("name", ["quantile", "custom"])
def test_outliers_may_be_the_majority(name):
    ordinary, huge = (pf.Problem(X, np.r_[size * (-1) ** np.arange(16), y[16:]], **MODELS[name]) for size in (99, 1e14))
    np.testing.assert_allclose(huge.solve(0.5).coef, ordinary.solve(0.5).coef, atol=1e-9)
    assert huge.lambda_max() == pytest.approx(ordinary.lambda_max(), rel=1e-9)


def test_a_row_that_is_pinned_by_its_weight():
    heavy, huge = (with_outlier(0, sample_weight=np.r_[w, np.ones(29)], **MODELS["quantile"]) for w in (1e3, 1e14))
    assert huge.lambda_max() == pytest.approx(heavy.lambda_max(), rel=1e-8)


def test_a_huge_column_under_a_budget():
    problem = pf.Problem(X * [1, 1, 1, 1e7], y, intercept=True, **MODELS["constrained"])
    top = problem.lambda_max()
    below, above = (problem.replace(intercept=True).solve(share * top).coef for share in (0.99, 1.01))
    assert below.min() < 0 <= above.min()


def test_a_finite_loss_is_never_called_infeasible():
    loss = pf.custom_loss(lambda eta, y: cp.huber(eta - y) + cp.abs(eta - y))
    with pytest.raises(pf.ConvergenceError):
        with_outlier(1e12, K=pf.lasso(4), loss=loss).solve(2)
