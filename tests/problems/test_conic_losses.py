"""Custom losses that are solved in conic form, against hand-written CVXPY."""

import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf

TERMS = {
    "square": lambda r, unit: cp.square(cp.pos(r)) + unit * cp.abs(r),
    "huber": lambda r, unit: cp.huber(r, unit) + unit * cp.pos(-r),
}


@pytest.mark.parametrize("unit", [1e-4, 1e6])
@pytest.mark.parametrize("name", TERMS)
def test_a_kink_beside_a_square_in_any_units(name, unit):
    rng, terms = np.random.default_rng(0), TERMS[name]
    X, weights, b = rng.normal(size=(30, 4)), np.arange(30) % 3, cp.Variable(4)
    y = 2 * X[:, 0] + rng.normal(size=30)
    cp.Problem(cp.Minimize(weights @ terms(y - X @ b, 1) + 2 * cp.norm1(b))).solve("CLARABEL")
    loss = pf.custom_loss(lambda eta, y: terms(y - eta, unit))
    fit = pf.Problem(X, unit * y, pf.lasso(4), loss, sample_weight=weights).solve(2 * unit)
    np.testing.assert_allclose(fit.coef / unit, b.value, atol=1e-5)


@pytest.mark.parametrize("other", [lambda eta, y: eta - cp.mean(eta), lambda eta, y: eta[::-1] - y])
@pytest.mark.parametrize("own", [cp.abs, cp.square])
def test_terms_may_use_the_predictor_of_a_row_of_weight_zero(own, other):
    def terms(eta, y):
        return own(eta - y) + cp.square(other(eta, y))

    rng = np.random.default_rng(0)
    X, weights, b = rng.normal(size=(30, 4)), np.arange(30) % 3, cp.Variable(4)
    y = 2 * X[:, 0] + rng.normal(size=30)
    best = cp.Problem(cp.Minimize(weights @ terms(X @ b, y) + cp.norm1(b))).solve("CLARABEL")
    fit = pf.Problem(X, y, pf.lasso(4), pf.custom_loss(terms), sample_weight=weights).solve(1)
    assert fit.objective == pytest.approx(best, rel=1e-7)
