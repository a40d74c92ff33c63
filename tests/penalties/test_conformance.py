import pickle

import cvxpy as cp
import numpy as np
import pytest
from conformance import TABLE
from oracles import solved
from properties import (
    assert_certified,
    assert_pipeline,
    assert_strong_duality,
    finite_difference_df,
    regression,
)

import polarfit as pf


@pytest.fixture(params=TABLE)
def twin(request):
    return TABLE[request.param]


@pytest.fixture
def rng():
    return np.random.default_rng(1)


def test_table_has_a_row_for_every_public_set():
    operations = {"ConvexSet", "ConvergenceError", "NoMinimizerError", "Certificate"}
    public = {name for name in pf.__all__ if getattr(pf, name).__module__.startswith("polarfit.penalties")}
    assert public - operations <= {name.split("-")[0] for name in TABLE}


def test_support_against_cvxpy(twin, rng):
    b = twin.K.prox(4 * rng.normal(size=twin.K.dim))
    x = cp.Variable(twin.K.dim)
    penalty, needs = twin.support(x)
    expected = solved(cp.Minimize(penalty), [x == b, *needs]).value
    assert twin.K.support(b) == pytest.approx(expected, abs=1e-6)
    assert solved(cp.Minimize(twin.K.support(x)), [x == b]).value == pytest.approx(expected, abs=1e-6)
    assert solved(cp.Maximize(b @ x), twin.K.constraints(x, 2)).value == pytest.approx(2 * expected, abs=1e-5)


def test_moreau_identity(twin, rng):
    y = 4 * rng.normal(size=twin.K.dim)
    nearest, remainder = twin.K.project(y), twin.K.prox(y)
    np.testing.assert_allclose(nearest + remainder, y, atol=1e-11)
    np.testing.assert_allclose(twin.K.prox(3 * y, 3), 3 * remainder, atol=1e-10)
    assert twin.K.support(remainder) == pytest.approx(nearest @ remainder, abs=1e-10)
    assert twin.K.contains(nearest)
    assert not twin.K.contains(y)


def test_gauge_against_cvxpy(twin, rng):
    u, t = 0.7 * twin.K.project(4 * rng.normal(size=twin.K.dim)), cp.Variable(nonneg=True)
    expected = solved(cp.Minimize(t), twin.K.constraints(cp.Constant(u), t)).value
    assert twin.K.gauge(u) == pytest.approx(expected, abs=1e-6)


def test_pipeline(twin, rng):
    assert_pipeline(twin, rng)


@pytest.mark.slow
def test_wide_design_with_every_option(twin, rng):
    X, y = regression(twin.K.dim, rng, rows=5)
    options = {"intercept": True, "standardize": True, "ridge": 0.1, "sample_weight": rng.uniform(0.5, 2, 5)}
    problem = pf.Problem(X + 3, y, twin.K, **options)
    fit = problem.solve(0.3)
    assert_certified(fit)
    assert_strong_duality(problem, fit)
    np.testing.assert_allclose(problem.solve(0.3, "dual").coef, fit.coef, atol=1e-9)
    assert pf.degrees_of_freedom(fit) == pytest.approx(finite_difference_df(problem, 0.3), abs=1e-4)
    assert pf.check_kkt(problem, 0.3, fit.coef + 1e-12).ok
    assert not pf.check_kkt(problem, 0.3, fit.coef + 0.01 * rng.normal(size=twin.K.dim)).ok


@pytest.mark.parametrize("lam", [0, 1e-7, 1e7])
def test_extreme_lam(twin, rng, lam):
    assert_certified(pf.Problem(*regression(twin.K.dim, rng), twin.K).solve(lam))


def test_pickles_and_prints(twin, rng):
    copy, y = pickle.loads(pickle.dumps(twin.K)), 3 * rng.normal(size=twin.K.dim)
    np.testing.assert_array_equal(copy.prox(y), twin.K.prox(y))
    assert repr(copy) == repr(twin.K)
    assert "object at" not in repr(copy)
    assert copy._repr_latex_().count("{") == copy._repr_latex_().count("}")
