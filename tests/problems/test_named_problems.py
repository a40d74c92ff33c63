import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from oracles import solved
from properties import assert_certified, regression
from scipy import sparse
from scipy.optimize import linprog

import polarfit as pf

SETS = [pf.lasso(8), pf.group_lasso(np.arange(8) // 2), pf.lasso(8) + pf.fused_lasso(8), pf.lasso(8) & 2 * pf.Ball(8)]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("K", SETS, ids=repr)
@pytest.mark.parametrize(("rows", "bound"), [(20, 0), (20, 2), (20, 100), (5, 1), (5, 100)])
def test_bound_form(rng, K, rows, bound):
    X, y = regression(8, rng, rows)
    fit, b = pf.Problem(X, y, K).solve_bound(bound), cp.Variable(8)
    expected = solved(cp.Minimize(0.5 * cp.sum_squares(y - X @ b)), [limit := K.support(b) <= bound]).value
    assert 0.5 * np.sum((y - fit.fitted) ** 2) == pytest.approx(expected, rel=1e-6, abs=1e-8)
    assert K.support(fit.coef) <= bound + 1e-12
    assert bound == 0 or fit.lam == pytest.approx(float(limit.dual_value), rel=1e-3, abs=1e-6)
    assert_certified(fit)


@pytest.mark.parametrize("K", SETS, ids=repr)
def test_constrained_forms(rng, K):
    (X, y), b = regression(8, rng, 5), cp.Variable(8)
    for found, constraints in [
        (pf.basis_pursuit(X, y, K), [X @ b == y]),
        (pf.basis_pursuit(X, y, K, noise=0.7), [cp.norm(y - X @ b) <= 0.7]),
        (pf.dantzig_selector(X, y, 0.5, K), K.constraints(X.T @ (y - X @ b), 0.5)),
    ]:
        assert found.objective == pytest.approx(solved(cp.Minimize(K.support(b)), constraints).value, rel=1e-7)
        assert found.objective == pytest.approx(K.support(found.coef), rel=1e-11)
        assert_certified(found)


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
def test_basis_pursuit_recovers_exactly(rng, scale):
    X, truth = rng.normal(size=(25, 60)), np.r_[rng.normal(size=4), np.zeros(56)]
    found = pf.basis_pursuit(scale * X, X @ truth)
    np.testing.assert_allclose(scale * found.coef, truth, rtol=1e-12)
    assert not pf.basis_pursuit(X, X @ truth, noise=1e3).coef.any()


def test_basis_pursuit_with_mixed_weights(rng):
    X, y, weights = *regression(12, rng, 4), np.r_[np.full(2, 1e12), rng.uniform(1, 2, 10)]
    expected = linprog(np.tile(weights[2:], 2), A_eq=np.c_[X[:, 2:], -X[:, 2:]], b_eq=y).fun
    assert pf.basis_pursuit(X, y, pf.lasso(12, weights)).objective == pytest.approx(expected, rel=1e-10)


@pytest.mark.parametrize("K", [None, pf.lasso(1) + pf.nonnegative(1)])
def test_infeasible_basis_pursuit(K):
    with pytest.raises(ValueError, match="infeasible"):
        pf.basis_pursuit([[1], [1]], [-1, -1 if K else -1.000001], K)


@pytest.mark.parametrize("penalty", ["weights", "square", "triangle", "groups"])
def test_graphical_lasso(rng, penalty):
    data = rng.normal(size=(4, 5)) * [1, 2, 3, 1, 1] + 100
    weights, T = rng.uniform(0.5, 2, (5, 5)) * (1 - np.eye(5)), cp.Variable((5, 5), symmetric=True)
    off = cp.multiply(1 - np.eye(5), T)
    options, by_hand = {
        "weights": ({"weights": weights}, cp.sum(cp.multiply(weights, cp.abs(T)))),
        "square": ({"K": pf.lasso(25)}, cp.sum(cp.abs(off))),
        "triangle": ({"K": pf.lasso(10)}, cp.sum(cp.abs(off))),
        "groups": ({"K": pf.row_groups((5, 4))}, cp.sum(cp.norm(off, axis=1))),
    }[penalty]
    found = pf.graphical_lasso(data, 0.3, from_data=True, **options)
    model = solved(cp.Minimize(cp.trace(np.cov(data.T, bias=True) @ T) - cp.log_det(T) + 0.3 * by_hand))
    assert found.objective == pytest.approx(model.value, abs=1e-6)
    np.testing.assert_allclose(found.precision, T.value, atol=1e-3)
    np.testing.assert_allclose(found.precision @ found.covariance, np.eye(5), atol=1e-12)
    assert_certified(found)


@pytest.mark.parametrize(
    ("S", "lam", "options", "message"),
    [
        (np.ones((2, 2)), 0, {}, "singular"),
        (np.ones((3, 3)), 1, {"weights": [[0, 0, 1], [0, 0, 1], [1, 1, 0]]}, "singular"),
        ([[1, 2], [2, 1]], 0.5, {}, "not positive definite"),
        (pd.DataFrame({"a": [1, 2], "b": [0.1, 0.1]}), 1, {"from_data": True}, "'b' has zero"),
        ([[1, 0], [0.5, 1]], 1, {}, "symmetric"),
        (np.ones((3, 2)), 1, {}, "from_data"),
    ],
)
def test_graphical_lasso_refusals(S, lam, options, message):
    with pytest.raises(ValueError, match=message):
        pf.graphical_lasso(S, lam, **options)


def test_matrix_completion(rng):
    Y, seen, Z = rng.normal(size=(6, 2)) @ rng.normal(size=(2, 5)), rng.random((6, 5)) < 0.7, cp.Variable((6, 5))
    Y[tuple(np.argwhere(seen)[0])] = 0
    model = solved(cp.Minimize(0.5 * cp.sum_squares(cp.multiply(seen, Y - Z)) + 0.5 * cp.normNuc(Z)))
    for given in (np.where(seen, Y, np.nan), sparse.coo_array((Y[seen], np.nonzero(seen))), np.ma.array(Y, mask=~seen)):
        found = pf.complete_matrix(given, 0.5)
        assert found.objective == pytest.approx(model.value, rel=1e-8)
        np.testing.assert_allclose(found.matrix, Z.value, atol=1e-4)
        assert_certified(found)


@pytest.mark.parametrize("strong", [True, False])
def test_hierarchical_lasso(rng, strong):
    X = rng.normal(size=(40, 5)) + 1
    centred = X - X.mean(axis=0)
    y = X[:, 0] + 2 * centred[:, 0] * centred[:, 1] + rng.normal(size=40)
    found = pf.hierarchical_lasso(X, y, 12, strong)
    b, T, b0 = cp.Variable(5), cp.Variable((5, 5), symmetric=strong), cp.Variable()
    mean = b0 + X @ b + 0.5 * cp.sum(cp.multiply(centred @ T, centred), axis=1)
    penalty = cp.sum(cp.maximum(cp.abs(b), cp.sum(cp.abs(T), axis=1))) + cp.sum(cp.abs(T)) / 2
    model = solved(cp.Minimize(0.5 * cp.sum_squares(y - mean) + 12 * penalty), [cp.diag(T) == 0])
    assert found.objective == pytest.approx(model.value, rel=1e-8)
    np.testing.assert_allclose(found.predict(X[:3]), mean.value[:3], atol=1e-4)
    absent = found.main_effects == 0
    assert absent.any()
    assert found.interactions.any()
    assert not found.interactions[absent].any()


def test_decomposition_half_steps(rng):
    M = rng.normal(size=(12, 9))
    found = pf.penalized_matrix_decomposition(M, 2, 1.7, components=3)
    for u, v, d, proofs in zip(found.u.T, found.v.T, found.d, found.certificates):
        for a, vector, bound in [(M @ v, u, 2), (u @ M, v, 1.7)]:
            x = cp.Variable(len(a))
            assert solved(cp.Maximize(a @ x), [cp.norm(x) <= 1, cp.norm1(x) <= bound]).value == pytest.approx(d)
            assert [np.linalg.norm(vector), np.abs(vector).sum()] == pytest.approx([1, bound], abs=1e-13)
        assert all(proof.ok for proof in proofs)
        M = M - d * np.outer(u, v)


def test_decomposition_under_any_set(rng):
    M = rng.normal(size=(7, 5))
    by_set = pf.penalized_matrix_decomposition(M, 1.5, pf.Ball(5, q=1, radius=1.4))
    assert by_set.d == pytest.approx(pf.penalized_matrix_decomposition(M, 1.5, 1.4).d, rel=1e-11)
    assert pf.penalized_matrix_decomposition(np.ones((4, 4)), 1.5, 1.5).d == pytest.approx(2.25)


def test_sparse_pca_and_cca(rng):
    X = rng.normal(size=(30, 6)) * [4, 3, 2, 1, 1, 1] + 5
    np.testing.assert_allclose(pf.sparse_pca(X, np.inf, 2).d, np.linalg.svd(X - X.mean(axis=0))[1][:2])
    loadings = pf.sparse_pca(X, 1.3, 3, scotlass=True).v
    np.testing.assert_allclose(loadings.T @ loadings, np.eye(3), atol=1e-11)
    assert (loadings == 0).any()
    Y = np.c_[rng.normal(size=30), X[:, 4] + 0.1 * rng.normal(size=30)]
    found = pf.sparse_cca(X, Y, 1, 1)
    assert found.correlations == pytest.approx(np.corrcoef(X[:, 4], Y[:, 1])[0, 1])
