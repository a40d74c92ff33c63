import numpy as np
import pytest
from scipy import sparse
from scipy.optimize import linprog

import polarfit as pf
from polarfit.problems.named import constrained

N, P = 30, 120
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, P)
ENDS = {
    "l1": (-np.ones(P), np.ones(P)),
    "weights": (-WEIGHTS, WEIGHTS),
    "free and forbidden": np.array([[-1], [1]]) * np.r_[0, 0, np.inf, np.inf, WEIGHTS[4:]],
    "nonnegative": (np.full(P, -np.inf), WEIGHTS),
    "lopsided": (-WEIGHTS[::-1], np.r_[0, WEIGHTS[1:]]),
}


@pytest.fixture(autouse=True)
def without_the_conic_solver(monkeypatch):
    monkeypatch.delattr(constrained, "_minimize_penalty")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(N, P)) + 0.5 * rng.normal(size=(N, 1))) * (rng.random((N, P)) < 0.6) * WEIGHTS[::-1]
    return X, X[:, 4:8].sum(axis=1) + 0.1 * X @ rng.random(P)


def whole_program(lower, upper, G, floor, ceiling):
    """The optimum and b, from the linear program on all rows and columns."""
    costs, rows, limits = np.r_[upper, -lower], np.vstack([G, -G]), np.r_[ceiling, -floor]
    bounds = [(0, None if np.isfinite(cost) else 0) for cost in costs]
    kept = np.isfinite(limits)
    found = linprog(np.nan_to_num(costs, posinf=0), np.c_[rows, -rows][kept], limits[kept], bounds=bounds)
    return found.fun, found.x[:P] - found.x[P:]


def assert_same(fit, objective, coef):
    assert fit.certificate.ok
    assert fit.objective == pytest.approx(objective, rel=1e-9)
    np.testing.assert_allclose(fit.coef, coef, atol=1e-8)
    np.testing.assert_array_equal(fit.coef == 0, np.abs(coef) < 1e-10)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("lam", [0.1, 4, 1e3])
@pytest.mark.parametrize("name", ENDS)
def test_dantzig_selector(data, name, lam, kind):
    (X, y), (lower, upper) = data, ENDS[name]
    expected = whole_program(lower, upper, X.T @ X, X.T @ y - lam * upper, X.T @ y - lam * lower)
    assert_same(pf.dantzig_selector(kind(X), y, lam, pf.Box(lower, upper)), *expected)


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("name", ENDS)
def test_basis_pursuit(data, name, kind):
    (X, y), (lower, upper) = data, ENDS[name]
    assert_same(pf.basis_pursuit(kind(X), y, pf.Box(lower, upper)), *whole_program(lower, upper, X, y, y))


@pytest.mark.parametrize(("x_unit", "y_unit", "weight"), [(1e-8, 1e6, 1), (1e7, 1, 1e-9), (1, 1e-9, 1e8)])
def test_units_do_not_matter(data, x_unit, y_unit, weight):
    X, y = data
    plain = pf.dantzig_selector(X, y, 2)
    found = pf.dantzig_selector(x_unit * X, y_unit * y, 2 * x_unit * y_unit / weight, weight * pf.lasso(P))
    np.testing.assert_allclose(found.coef * x_unit / y_unit, plain.coef, rtol=1e-10)
    assert found.objective == pytest.approx(plain.objective * weight * y_unit / x_unit, rel=1e-10)


def test_more_equations_than_unknowns(data):
    X, truth = data[0].T, np.r_[1.0, -2.0, np.zeros(N - 2)]
    assert_same(pf.basis_pursuit(X, X @ truth), 3, truth)
