"""Constraints, a ridge matrix, toward, warm starts, and an operator as X."""

import pickle
import tracemalloc

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

import polarfit as pf

rng = np.random.default_rng(0)
N, P, NAMES = 40, 6, list("abcdef")
X = rng.normal(size=(N, P)) * [1, 3, 0.2, 7, 1, 1] + 1
Y = X @ [2, -1, 3, 0, 0, 0.5] + rng.normal(size=N)
FRAME = pd.DataFrame(X, columns=NAMES)


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
@pytest.mark.parametrize("K", [pf.lasso(P), pf.group_lasso([0, 0, 1, 1, 2, 2])])
def test_bounds_hold_exactly(K, method):
    options = {"constraints": pf.bounds(-0.3, 0.7), "toward": np.linspace(0, 0.1, P), "standardize": True}
    coef = pf.Problem(X, Y, K, intercept=True, **options).solve(0.5, method).coef
    assert coef[0] == coef[2] == 0.7 and coef[1] == -0.3


def test_bounds_ridge_and_toward_follow_names():
    Q = pd.DataFrame(np.diag(np.arange(P)) + 1.0, NAMES, NAMES)
    options = {"constraints": pf.bounds({"b": -0.5}, {"a": 1}), "toward": {"e": 0.25}, "ridge": Q.iloc[::-1]}
    named = pf.Problem(FRAME, Y, pf.lasso(P), **options)
    limits = pf.bounds([-np.inf, -0.5, *[-np.inf] * 4], [1, *[np.inf] * 5])
    expected = pf.Problem(X, Y, pf.lasso(P), ridge=Q.to_numpy(), constraints=limits, toward=np.eye(P)[4] / 4).solve(3)
    for problem in (named, named.replace(X=FRAME[NAMES[::-1]])):
        np.testing.assert_allclose(problem.solve(3).coef[NAMES], expected.coef, atol=1e-12)


def test_constraints_on_several_outputs():
    Ys, B = np.c_[Y, -Y / 2], cp.Variable((P, 2))

    def constraints(B):
        return [cp.sum(B, axis=0) == [1, -1], B[:, 0] >= 0]

    fit = pf.Problem(X, Ys, pf.row_groups((P, 2)), constraints=constraints, ridge=np.arange(P)).solve(5)
    total = cp.sum_squares(Ys - X @ B) / 2 + 5 * cp.sum(cp.norm(B, axis=1)) + cp.sum(np.arange(P) @ cp.square(B)) / 2
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(total), constraints(B)).solve("CLARABEL"), rel=1e-7)


def test_lambda_max_where_the_constraints_exclude_zero():
    def top(K, constraints):
        return pf.Problem(None, [3.0, -2.0], K, constraints=constraints).lambda_max()

    # On b = (1 + t, -t), the objective has the slope 2 lam - 4 at t = 0.
    assert top(pf.lasso(2), lambda b: [cp.sum(b) == 1]) == pytest.approx(2, rel=1e-12)
    assert top(pf.lasso(2), pf.bounds(1, None)) == pytest.approx(2, rel=1e-12)
    assert top(pf.lasso(2), lambda b: [cp.sum(b) == 1, b >= 0]) == 0
    assert top(pf.Ball(2), lambda b: [cp.sum(b) == 1]) == np.inf


@pytest.mark.parametrize("lam", [0, 1e-9, 1e6, 1e13])
@pytest.mark.parametrize("total", [1e-6, 1, 1e8])
def test_extreme_lams_and_constraints(lam, total):
    fit = pf.Problem(X, Y, pf.lasso(P), constraints=lambda b: [cp.sum(b) == total]).solve(lam)
    assert fit.coef.sum() == pytest.approx(total, abs=1e-14 * np.abs(fit.coef).sum())
    assert lam < 1e13 or (fit.coef >= 0).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"constraints": lambda b: [cp.sum(b) == 1, b <= 0]}, "infeasible"),
        ({"constraints": lambda b: [cp.norm(b) <= 1, b[0] >= 2]}, "infeasible"),
        ({"constraints": pf.bounds(None, -1), "K": pf.nonnegative(P)}, "infeasible: the penalty"),
        ({"constraints": pf.bounds(np.arange(P), 3)}, "infeasible.*column 4"),
        ({"constraints": pf.bounds(np.zeros(3))}, "lower has shape"),
        ({"constraints": pf.bounds({"a": 0})}, "by name"),
        ({"constraints": lambda b: [cp.norm(b) >= 1]}, "convex"),
        ({"constraints": lambda b: cp.sum(b)}, "CVXPY constraints"),
        ({"constraints": pf.Box(np.zeros(P), 1)}, "bounds"),
        ({"ridge": np.diag([1, 1, 1, 1, 1, -1e-3])}, "semidefinite"),
        ({"ridge": 1 - np.eye(P) / 2}, "semidefinite"),
        ({"ridge": np.triu(np.ones((P, P)))}, "symmetric"),
        ({"ridge": -np.arange(P)}, "negative"),
        ({"ridge": np.eye(3)}, "6 x 6"),
        ({"toward": [1, 2]}, "toward has shape"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pf.Problem(X, Y, **{"K": pf.lasso(P)} | options)


@pytest.mark.parametrize("size", [1e-3, 1, 1e8])
@pytest.mark.parametrize("order", [1, 2])
def test_a_ridge_matrix_has_its_closed_form(order, size):
    D = sparse.csr_array(np.diff(np.eye(P), order, axis=0))
    fit = pf.Problem(X, Y, pf.lasso(P), ridge=size * D.T @ D).solve(0)
    smoother = np.linalg.pinv(np.vstack([X, size**0.5 * D.toarray()]))[:, :N]
    np.testing.assert_allclose(fit.coef, smoother @ Y, rtol=1e-8)
    assert pf.degrees_of_freedom(fit) == pytest.approx(np.trace(X @ smoother), rel=1e-8)


def test_a_path_may_add_to_a_ridge_matrix():
    problem = pf.Problem(X, Y, pf.lasso(P), intercept=True, ridge=np.arange(P))
    for fit in problem.path([30, 10, 1], ridge_ratio=0.5):
        np.testing.assert_allclose(fit.problem.ridge, np.arange(P) + fit.lam / 2)
        np.testing.assert_allclose(fit.coef, problem.replace(ridge=fit.problem.ridge).solve(fit.lam, "cvxpy").coef)


def test_toward_is_a_shift_of_the_coefficients():
    prior = np.array([0.1, -1, 2.9, 0.3, 0, 0.5])
    problem = pf.Problem(X, Y, pf.lasso(P), intercept=True, ridge=2, toward=prior)
    plain = pf.Problem(X, Y - X @ prior, pf.lasso(P), intercept=True, ridge=2)
    assert np.array_equal(problem.solve(problem.lambda_max()).coef, prior)
    assert problem.solve(9).intercept == pytest.approx(plain.solve(9).intercept)
    np.testing.assert_allclose(problem.exact_path().coefs, plain.exact_path().coefs + prior, atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", pf.quantile(0.5)])
@pytest.mark.parametrize("K", [pf.lasso(P + 1), pf.sparse_group_lasso(np.arange(P + 1))])
def test_a_start_never_changes_the_answer(loss, K):
    twins = pf.Problem(np.c_[X, X[:, 0]], Y, K, loss)
    for column in (0, P):
        start = twins.replace(K=pf.lasso(P + 1, np.where(np.arange(P + 1) == column, 50, 1))).solve(2)
        np.testing.assert_allclose(twins.solve(3, start=start).coef, twins.solve(3).coef, atol=1e-10)
    with pytest.raises(ValueError, match="start has"):
        pf.Problem(X, Y, pf.lasso(P)).solve(1, start=start)


def by_products(A):
    return LinearOperator(A.shape, lambda b: A @ b, lambda r: A.T @ r, dtype=float)


@pytest.mark.parametrize(
    ("K", "options"),
    [
        (pf.lasso(P), {"standardize": True, "sample_weight": np.arange(N) % 3}),
        (pf.group_lasso([0, 0, 1, 1, 2, 2]), {"loss": pf.huber(1), "offset": X[:, 0]}),
        (pf.fused_lasso(P), {"ridge": np.arange(P), "toward": np.ones(P)}),
        (pf.trend_filter(P, 1), {}),
        (pf.latent_group_lasso([[0, 1, 2], [2, 3], [3, 4, 5]]), {}),
        (pf.lasso(P), {"constraints": lambda b: [cp.sum(b) == 1, b >= -0.5]}),
    ],
)
def test_an_operator_gives_what_its_matrix_does(K, options):
    stored, free = (pf.Problem(A, Y, K, intercept=True, **options) for A in (X, by_products(X)))
    assert free.lambda_max() == pytest.approx(stored.lambda_max(), rel=1e-9)
    for fit, expected in zip(free.path(free.grid(3, 0.05)), stored.path(stored.grid(3, 0.05))):
        np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-9)
    assert np.array_equal(fit.coef == 0, expected.coef == 0)
    assert pf.degrees_of_freedom(fit) == pytest.approx(pf.degrees_of_freedom(expected))
    assert pf.check_kkt(free, fit.lam, expected.coef).ok and not pf.check_kkt(free, fit.lam, 0.9 * expected.coef).ok
    copy = pickle.loads(pickle.dumps(fit))
    np.testing.assert_allclose(copy.predict(by_products(X), offset=0), expected.predict(X, offset=0), atol=1e-8)


def test_an_operator_is_cross_validated_like_its_matrix():
    curves = [
        pf.tune(pf.Problem(A, Y, pf.lasso(P), intercept=True), lams=[9, 1], rng=0).curve for A in (X, by_products(X))
    ]
    np.testing.assert_allclose(*curves, rtol=1e-9)


def test_deconvolution_takes_memory_in_proportion_to_n():
    n, kernel, rng = 10_000, np.array([1, 4, 6, 4, 1]) / 16, np.random.default_rng(1)
    blur = LinearOperator((n, n), lambda b: np.convolve(b, kernel, "same"), lambda r: np.convolve(r, kernel, "same"))
    y = blur @ (rng.random(n) < 0.02) + 0.01 * rng.normal(size=n)
    pf.Problem(by_products(X), Y, pf.lasso(P)).solve(1)  # imports
    tracemalloc.start()
    fit = pf.Problem(blur, y, pf.lasso(n)).solve(0.02)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    force = blur.T @ (y - blur @ fit.coef)
    assert np.abs(force).max() <= 0.02 * (1 + 1e-10) and peak < 3000 * n
    np.testing.assert_allclose(force[fit.coef != 0], 0.02 * np.sign(fit.coef[fit.coef != 0]), rtol=1e-10)


def test_what_needs_the_entries_of_an_operator_is_refused():
    problem = pf.Problem(by_products(X), Y, pf.lasso(P))
    calls = [
        lambda: problem.primal(1),
        lambda: problem.dual(1),
        lambda: problem.solve(1, "cvxpy"),
        lambda: problem.solve(1, "coordinate"),
        lambda: problem.replace(loss=pf.quantile(0.5)),
        lambda: pf.kac_rice_test(problem, 1),
        problem.exact_path,
    ]
    for call in calls:
        with pytest.raises(ValueError, match="LinearOperator"):
            call()


@pytest.mark.parametrize(("adjoint", "message"), [(None, "rmatvec"), (lambda r: X[::-1].T @ r, "not the transpose")])
def test_a_missing_or_wrong_adjoint_is_refused(adjoint, message):
    with pytest.raises((TypeError, ValueError), match=message):
        pf.Problem(LinearOperator(X.shape, lambda b: X @ b, adjoint), Y, pf.lasso(P))


def test_the_dantzig_selector_along_lam():
    lams = [3, 200, 30, 0]
    for lam, fit in zip(lams, pf.dantzig_selector(X, Y, lams)):
        np.testing.assert_allclose(fit.coef, pf.dantzig_selector(X, Y, lam).coef, atol=1e-12)
