"""Changes of the data whose effect on the answer is known exactly."""

from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest
from properties import regression

import polarfit as pf

P = 8
SETS = {
    "lasso": pf.lasso(P, np.linspace(0, 2, P)),
    "groups": pf.group_lasso([[0, 5, 2], [1, 3], [4, 6, 7]]),
    "fused": pf.lasso(P) + pf.fused_lasso(P),
    "trend": pf.trend_filter(P, 1),
    "slope": pf.slope(np.linspace(2, 1, P)),
    "nuclear": pf.nuclear_norm((4, 2)),
    "k-support": pf.from_constraints(P, lambda u: [cp.sum_largest(cp.square(u), 3) <= 1]),
}


@pytest.fixture(params=SETS)
def fit(request):
    problem = pf.Problem(*regression(P, np.random.default_rng(0), rows=14), SETS[request.param], intercept=True)
    return problem.solve(0.3 * problem.lambda_max())


def assert_same(other, fit, coef=None):
    coef = other.coef if coef is None else coef
    np.testing.assert_allclose(coef, fit.coef, atol=1e-11)
    np.testing.assert_array_equal(coef == 0, fit.coef == 0)
    assert pf.degrees_of_freedom(other) == pytest.approx(pf.degrees_of_freedom(fit), abs=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["auto", "cvxpy"])
@pytest.mark.parametrize(("a", "c"), [(1e-12, 1e-12), (1e12, 1e12), (1e-12, 1e12), (1e12, 1e-12), (3e-5, 7)])
def test_rescaling(fit, a, c, method):
    scaled = fit.problem.replace(X=a * fit.problem.X, y=c * fit.problem.y)
    other = scaled.solve(a * c * fit.lam, method)
    assert_same(other, fit, other.coef * a / c)
    assert scaled.lambda_max() == pytest.approx(a * c * fit.problem.lambda_max(), rel=1e-10, abs=0)
    assert pf.check_kkt(scaled, other.lam, fit.coef * c / a).ok
    assert not pf.check_kkt(scaled, other.lam, 1.01 * fit.coef * c / a).ok


def test_permuting(fit):
    problem, rng = fit.problem, np.random.default_rng(1)
    assert_same(problem.replace(rows=rng.permutation(problem.n)).solve(fit.lam), fit)
    order = rng.permutation(P)
    other = problem.replace(X=problem.X[:, order], K=problem.K.on(np.argsort(order), P)).solve(fit.lam)
    assert_same(other, fit, other.coef[np.argsort(order)])


def test_shifting(fit):
    problem = fit.problem.replace(X=fit.problem.X.round(2) * 100 // 1, y=fit.problem.y // 1)
    expected, shifted = problem.solve(50), problem.replace(X=problem.X + 1e12, y=problem.y - 1e14).solve(50)
    assert_same(shifted, expected)
    np.testing.assert_allclose(shifted.residual, expected.residual, atol=1e-11)


@pytest.mark.parametrize("method", ["auto", "cvxpy", "proximal", "coordinate"])
def test_duplicating_a_column(method):
    X, y = regression(P, np.random.default_rng(0), rows=14)
    fit = pf.Problem(X, y, pf.lasso(P)).solve(2)
    j = np.argmax(np.abs(fit.coef))
    other = pf.Problem(np.c_[X, X[:, j]], y, pf.lasso(P + 1)).solve(2, method)
    assert_same(other, fit, other.coef[:P] + other.coef[P] * np.eye(P)[j])
    assert (fit.unique, other.unique) == (True, False)


def test_inputs_are_neither_changed_nor_shared():
    X, y = regression(P, np.random.default_rng(0))
    X += 1e6
    before, weights = (X.copy(), y.copy()), np.ones(len(y))
    problem = pf.Problem(X, y, pf.lasso(P), intercept=True, standardize=True, sample_weight=weights)
    coef = problem.solve(1).coef
    np.testing.assert_equal((X, y), before)
    X[:], y[:], weights[:] = 0, 0, 9
    np.testing.assert_array_equal(problem.solve(1).coef, coef)
    for array in (problem.X, problem.y):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0


@pytest.mark.parametrize("method", ["auto", "cvxpy"])
def test_one_problem_from_several_threads(fit, method):
    lams = fit.lam * np.linspace(0.1, 2, 12)
    with ThreadPoolExecutor(6) as pool:
        found = list(pool.map(lambda lam: fit.problem.solve(lam, method).coef, lams))
    np.testing.assert_allclose(found, fit.problem.path(lams).coefs, atol=1e-10)
