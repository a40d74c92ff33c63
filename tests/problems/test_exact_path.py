from itertools import pairwise

import numpy as np
import pytest
from properties import regression
from sklearn.datasets import load_diabetes
from sklearn.linear_model import lars_path

import polarfit as pf


def probes(path):
    """A lam above the first knot, between each pair, and below the last."""
    knots = np.unique(np.r_[0, path.knots, 2 * path.knots.max(initial=1)])
    return (knots[1:] + knots[:-1]) / 2


@pytest.mark.parametrize("kind", ["lasso", "lar"])
def test_against_scikit_learn(kind):
    X, y = load_diabetes(return_X_y=True)
    problem = pf.Problem(X, y, pf.lasso(10), intercept=True)
    path = problem.exact_path() if kind == "lasso" else problem.least_angle_path()
    alphas, _, coefs = lars_path(X, y - y.mean(), method=kind)
    np.testing.assert_allclose(path.knots, 442 * alphas[:-1], rtol=1e-9)
    np.testing.assert_allclose(path.coefs, coefs.T[:-1], atol=1e-7)
    assert sum(sign < 0 for _, sign in path.actions) == (kind == "lasso")


@pytest.mark.slow
def test_two_thousand_discrete_designs():
    """Ties are the rule here. The lasso's own conditions are checked between the knots, without any polish."""
    rng = np.random.default_rng(0)
    for trial in range(2000):
        n, p = rng.integers(2, 12, size=2)
        X, y = rng.choice([[0, 1], [-1, 1]][trial % 2], size=(n, p)), rng.integers(-3, 4, n)
        path = pf.Problem(X, y, pf.lasso(p), intercept=trial % 4 < 2).exact_path()
        if trial % 4 < 2:
            X, y = X - X.mean(axis=0), y - y.mean()
        assert path.knots.min(initial=1) > 1e-8, trial
        for lam in probes(path):
            coef = path.coef_at(lam)
            pull = X.T @ (y - X @ coef)
            assert np.abs(pull).max() <= lam + 1e-10, trial
            assert np.abs(pull - lam * np.sign(coef))[coef != 0].max(initial=0) <= 1e-10, trial
            active = {
                j for j in range(p) if sum(s for (i, s), k in zip(path.actions, path.knots) if i == j and k > lam)
            }
            assert active == set(np.flatnonzero(coef)), trial


@pytest.mark.parametrize("design", ["gaussian", "binary", "correlated", "repeated"])
@pytest.mark.parametrize(("n", "p"), [(60, 1000), (400, 150)])
def test_screening_misses_no_knot(n, p, design):
    rng = np.random.default_rng(n)
    X = rng.normal(size=(n, p)) + 30 * (design == "correlated") * rng.normal(size=(n, 1))
    X = {"binary": 1.0 * (X > 1), "repeated": X[:, rng.integers(p // 2, size=p)]}.get(design, X)
    y = rng.integers(-3, 4, n)
    path = pf.Problem(X, y, pf.lasso(p)).exact_path()
    for lam in probes(path):
        coef = path.coef_at(lam)
        pull = X.T @ (y - X @ coef)
        assert np.abs(pull).max() <= lam + 1e-11 * path.knots[0]
        assert np.abs(pull - lam * np.sign(coef))[coef != 0].max(initial=0) <= 1e-11 * path.knots[0]


def test_a_long_fused_path_against_the_chain_engine():
    problem = pf.Problem(None, np.random.default_rng(0).normal(size=260).round(1), pf.fused_lasso(260))
    path = problem.exact_path()
    for lam in probes(path):
        np.testing.assert_allclose(path.coef_at(lam), problem.solve(lam).coef, atol=1e-10)


GRAPH = [(i, j) for i in range(12) for j in range(i) if (i * j + i) % 3 == 0]


@pytest.mark.parametrize(
    "K",
    [
        pf.lasso(12, [0, np.inf, *np.linspace(0.5, 2, 10)]),
        pf.lasso(12) + pf.nonnegative(12),
        pf.fused_lasso(12),
        pf.lasso(12) + 0.7 * pf.fused_lasso(12),
        pf.trend_filter(12, 2),
        pf.total_variation((3, 4)),
        pf.graph_fused_lasso(GRAPH, 12),
        pf.nearly_isotonic(12),
    ],
    ids=repr,
)
@pytest.mark.parametrize("design", ["identity", "tied", "tall"])
def test_against_the_conic_solver(K, design):
    X, y = regression(12, np.random.default_rng(3), rows=20)
    if design == "tall":
        problem = pf.Problem(X, y, K, intercept=True, sample_weight=np.linspace(0.5, 2, 20))
    else:
        problem = pf.Problem(None, y[:12] if design == "identity" else (y[:12] / 3).round(), K)
    path = problem.exact_path()
    assert path.knots[0] == pytest.approx(problem.lambda_max(), rel=1e-10)
    lams = probes(path)
    expected = [problem.solve(lam, "cvxpy").coef for lam in lams]
    np.testing.assert_allclose([path.coef_at(lam) for lam in lams], expected, atol=1e-10)
    np.testing.assert_allclose(path.at(lams[1]).coef, expected[1], atol=1e-10)
    patterns = [tuple(np.abs(K.normal_form.A @ coef) > 1e-9) for coef in expected]
    assert all(above != below for above, below in pairwise(patterns))


def test_steps_limit_the_path():
    problem = pf.Problem(*load_diabetes(return_X_y=True), pf.lasso(10))
    short, whole = problem.exact_path(steps=3), problem.exact_path()
    np.testing.assert_array_equal(short.coefs, whole.coefs[:3])
    with pytest.raises(ValueError, match="more steps"):
        short.at(whole.knots[5])


@pytest.mark.parametrize(
    ("K", "rows", "message"),
    [(pf.Ball(8), 20, r"Use path\(\)"), (pf.fused_lasso(8), 5, "full column rank.*use path")],
)
def test_refusals_point_to_path(K, rows, message):
    with pytest.raises(ValueError, match=message):
        pf.Problem(*regression(8, np.random.default_rng(0), rows), K).exact_path()
