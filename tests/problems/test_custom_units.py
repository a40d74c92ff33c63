"""A custom loss in conic form does not depend on the units of y."""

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
