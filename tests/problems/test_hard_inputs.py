"""Each kind of input that breaks other packages, by every method, against answers in 60-digit arithmetic."""

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from properties import assert_certified
from scipy import sparse

import polarfit as pf

METHODS = ["auto", "cvxpy", "dual", "proximal", "coordinate"]


def refined(X, y, lam, groups, weights, intercept, coef):
    """Newton's method at 60 digits on the support of `coef`, and a proof that the result is optimal."""
    with mpmath.workdps(60):
        precise = np.vectorize(mpmath.mpf, otypes=[object])
        X, y, b = (precise(np.asarray(values, dtype=float)) for values in (X, y, coef))
        if intercept:
            X, y = X - X.sum(axis=0) / len(X), y - y.sum() / len(y)
        bounds = [mpmath.mpf(float(lam)) * float(weight) for weight in weights]
        active = [j for group in groups if coef[group].any() for j in group]
        for _ in range(6 * bool(active)):
            gradient, hessian = X.T @ (X @ b - y), X.T @ X
            for group, bound in zip(groups, bounds):
                if length := mpmath.sqrt(b[group] @ b[group]):
                    gradient[group] += bound * b[group] / length
                    hessian[np.ix_(group, group)] += (
                        bound / length * (np.eye(len(group)) - np.outer(b[group], b[group]) / length**2)
                    )
            step = mpmath.lu_solve(mpmath.matrix(hessian[np.ix_(active, active)].tolist()), gradient[active].tolist())
            b[active] -= np.array(list(step))
        pull = X.T @ (y - X @ b)
        for group, bound in zip(groups, bounds):
            size, length = (mpmath.sqrt(part[group] @ part[group]) for part in (pull, b))
            assert size <= bound * (1 + 1e-11) + 1e-40
            assert pull[group] @ b[group] >= bound * length * (1 - 1e-20) - 1e-30
        return b.astype(float)


def hard_case(kind, rng):
    """X, y, lam over lambda_max, whether there is an intercept, and the accuracy that the data allow."""
    X = rng.normal(size=(14, 6))
    y = X @ [2, -1, 0, 0, 0.5, 0] + rng.normal(size=14)
    wide, scales = rng.normal(size=(6, 24)), rng.permutation(np.geomspace(1e-6, 1e6, 6))
    collinear = X[:, :1] + 1e-3 * X
    return {
        "tiny": (1e-12 * X, 1e-12 * y, 0.1, False, 1e-12),
        "huge": (1e9 * X, 1e11 * y, 0.1, True, 1e-12),
        "mixed scales": (X * scales, y, 1e-11, False, 1e-10),
        "mixed scales, large lam": (X * scales, y, 1e-4, True, 1e-10),
        "large offsets": (X + 1e9 * rng.integers(0, 2, 6), y + 1e10, 0.1, True, 1e-12),
        "nearly collinear": (collinear, collinear @ [2, -1, 0, 0, 3, 0] + 1e-2 * y, 1e-5, False, 1e-8),
        "collinear least squares": (X[:, :1] + 1e-6 * X, y, 0, True, 1e-7),
        "lam = 0": (X, y, 0, True, 1e-12),
        "at lambda_max": (X, y, 1, True, 0),
        "just below lambda_max": (X, y, 1 - 1e-6, False, 1e-8),
        "far above lambda_max": (X, y, 1e15, True, 0),
        "wide, small lam": (wide, y[:6], 1e-6, False, 1e-10),
        "wide, tiny lam": (wide, y[:6], 1e-12, False, 1e-9),
        "zero and constant columns": (X * [1, 1, 0, 0, 1, 1] + 0.1 * np.eye(6)[3], y, 0.1, True, 1e-12),
        "booleans": (X > 0, y, 0.1, False, 1e-12),
        "large integers": ((4e9 * X).astype(np.int64), (4e9 * y).astype(np.int64), 0.1, False, 1e-12),
        "single precision": (X.astype(np.float32), y.astype(np.float32), 0.1, True, 1e-12),
        "sparse": (sparse.csr_array(X * (X > 0) + 1e6 * np.eye(6)[0]), y, 0.1, True, 1e-12),
    }[kind]


KINDS = [
    *("tiny", "huge", "mixed scales", "mixed scales, large lam", "large offsets", "nearly collinear"),
    *("collinear least squares", "lam = 0", "at lambda_max", "just below lambda_max", "far above lambda_max"),
    *("wide, small lam", "wide, tiny lam", "zero and constant columns", "booleans", "large integers"),
    *("single precision", "sparse"),
]


@pytest.mark.parametrize("size", [1, 2])
@pytest.mark.parametrize("kind", KINDS)
def test_kind(kind, size, seed=0):
    rng = np.random.default_rng(seed)
    X, y, fraction, intercept, accuracy = hard_case(kind, rng)
    groups = rng.permutation(X.shape[1]).reshape(-1, size).tolist()
    weights = rng.uniform(0.5, 2, len(groups))
    problem = pf.Problem(X, y, pf.group_lasso(groups, weights), intercept=intercept)
    lam = fraction * problem.lambda_max()
    fits = [problem.solve(lam, method) for method in METHODS] + ([problem.exact_path().at(lam)] if size == 1 else [])
    X = X.toarray() if sparse.issparse(X) else X
    expected = refined(X, y, lam, groups, weights, intercept, fits[0].coef)
    for fit in fits:
        assert_certified(fit)
        assert np.abs(fit.coef - expected).max() <= accuracy * np.abs(expected).max(), fit.method
        np.testing.assert_array_equal(fit.coef == 0, expected == 0, fit.method)


@pytest.mark.parametrize("method", METHODS)
def test_zeros_are_exact_at_every_knot(method):
    rng = np.random.default_rng(3)
    problem = pf.Problem(rng.integers(-3, 4, (9, 7)), rng.integers(-9, 10, 9), pf.lasso(7, [0, 1, 1, 1, 1, 1, 1]))
    path = problem.exact_path()
    for lam, coef in zip(path.knots, path.coefs):
        np.testing.assert_array_equal(problem.solve(lam, method).coef == 0, coef == 0)


@pytest.mark.parametrize("method", METHODS)
def test_constant_response(method):
    problem = pf.Problem(np.arange(12.0).reshape(6, 2) ** 2, np.full(6, 0.1), pf.lasso(2), intercept=True)
    fit = problem.solve(0.5, method)
    assert (problem.lambda_max(), *fit.coef, fit.intercept, pf.degrees_of_freedom(fit)) == (0, 0, 0, 0.1, 1)


@pytest.mark.parametrize("method", METHODS)
def test_extreme_generalized_linear_models(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(20, 4))
    for loss, y, lam in [("poisson", rng.poisson(1e6 * np.exp(X[:, 0])), 2e4), ("logistic", X[:, 0] > 0, 1e-7)]:
        fit = pf.Problem(X, y, pf.lasso(4), loss, intercept=True).solve(lam, method)
        eta = (X @ fit.coef + fit.intercept).astype(np.longdouble)
        residual = y - np.exp(eta) if loss == "poisson" else (2 * y - 1) / (1 + np.exp((2 * y - 1) * eta))
        pull = (residual @ np.c_[X, np.ones(20)]).astype(float) / lam
        np.testing.assert_allclose(
            pull, np.r_[np.where(fit.coef, np.sign(fit.coef), np.clip(pull[:4], -1, 1)), 0], atol=1e-9
        )


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize(
    ("X", "K", "lam", "unique"),
    [
        ([[1, 0], [0, 1], [1, 1]], pf.lasso(2), 2, True),
        ([[1, 1], [0, 0], [1, 1]], pf.lasso(2), 2, False),
        ([[1, 1], [0, 0], [1, 1]], pf.lasso(2), 5, True),
        ([[1, 1], [0, 0], [1, 1]], pf.lasso(2, [1, 2]), 2, True),
        ([[1, 1], [0, 0], [1, 1]], pf.Ball(2), 2, True),
        ([[1, -1], [0, 0], [1, -1]], pf.nonnegative(2), 1, False),
        ([[-1, -1], [0, 0], [-1, -1]], pf.nonnegative(2), 1, True),
        ([[1, 0], [0, 0], [1, 0]], pf.lasso(2), 0, False),
        ([[1, 1, 0, 0], [0, 0, 1, 1], [0, 0, 0, 0]], pf.group_lasso([0, 1, 0, 1]), 1, False),
    ],
)
def test_uniqueness(X, K, lam, unique, method):
    assert pf.Problem(X, [3, 1, 2], K).solve(lam, method).unique == unique


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("K", [pf.lasso(60), pf.row_groups((20, 3)), pf.nonnegative(60), pf.fused_lasso(60)], ids=repr)
def test_interpolation_at_lam_0_stays_bounded(K, method):
    for X in np.random.default_rng(0).normal(size=(6, 15, 60)):
        problem = pf.Problem(X, X[:, :10].sum(axis=1), K)
        fit = problem.solve(0, method if problem.program.blocks or method != "coordinate" else "auto")
        np.testing.assert_allclose(X @ fit.coef, problem.y, atol=1e-10)


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
def test_a_curved_sum_is_exactly_0_at_lambda_max(method):
    for X in np.random.default_rng(0).normal(size=(15, 10, 13)):
        problem = pf.Problem(X[:, 1:], X[:, 0], pf.sparse_group_lasso(np.arange(12) // 3))
        assert not problem.solve(problem.lambda_max(), method).coef.any()


@pytest.mark.parametrize("beyond", [-1e-8, 0, 1e-8, 1e-6])
def test_projecting_a_point_at_a_curved_boundary(beyond):
    ball = pf.Ball(4, q=4)
    point = (1 + beyond) * ball.project([0, 1, 2, 3])
    K = pf.from_constraints(4, lambda u: [cp.norm(u, 4) <= 1])
    np.testing.assert_allclose(K.project(point), ball.project(point), rtol=0, atol=1e-10)
    assert K.contains(point) == (beyond <= 0)
