import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import polarfit as pf
from polarfit.penalties.solver.anderson import Anderson


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def by_scs(objective):
    model = cp.Problem(cp.Minimize(objective))
    return model.solve(solver="SCS", eps=1e-9)


def test_anderson_solves_a_linear_system_in_about_its_order_of_steps(rng):
    rates, right = np.geomspace(1e-3, 1, 6), rng.normal(size=6)
    anderson, point = Anderson(6, memory=10), np.zeros(6)
    for _ in range(25):
        point = anderson.next(point, right - rates * point)
    np.testing.assert_allclose(point, right / rates, rtol=1e-7)


@pytest.mark.parametrize("rows", [6, 60])
@pytest.mark.parametrize("model", ["groups", "fused", "latent"])
def test_graphical_models(rng, model, rows):
    p, (i, j) = 10, np.triu_indices(10, 1)
    S = np.cov((rng.normal(size=(rows, p)) * np.linspace(1, 3, p) + rng.normal(size=(rows, 1))).T)
    T = cp.Variable((p, p), symmetric=True)

    def latent(b):
        L = cp.Variable((p, p), PSD=True)
        return cp.norm1(cp.multiply(1 - np.eye(p), cp.reshape(b, (p, p), order="C") + L)) + 2 * cp.trace(L)

    K, by_hand = {
        "groups": (pf.row_groups((9, 5)), 2 * cp.sum(cp.norm(cp.reshape(T[i, j], (9, 5), order="C"), axis=1))),
        "fused": (pf.lasso(45) + pf.fused_lasso(45), 2 * cp.norm1(T[i, j]) + 2 * cp.tv(T[i, j])),
        "latent": (pf.from_support(p * p, latent), latent(T)),
    }[model]
    found = pf.graphical_lasso(S, 0.4, K=K)
    assert found.certificate.ok
    assert found.objective == pytest.approx(by_scs(cp.trace(S @ T) - cp.log_det(T) + 0.4 * by_hand), abs=1e-6)
    np.testing.assert_allclose(found.precision, T.value, atol=1e-5)
    np.testing.assert_array_equal(found.precision == 0, np.abs(T.value) < 1e-7)


def test_a_general_set_agrees_with_the_graphical_lasso_past_the_conic_limit(rng):
    S = np.cov(rng.normal(size=(80, 50)))
    found, expected = pf.graphical_lasso(S, 0.2, K=pf.lasso(80 * 79)), pf.graphical_lasso(S, 0.2)
    np.testing.assert_allclose(found.precision, expected.precision, atol=1e-10)
    np.testing.assert_array_equal(found.precision == 0, expected.precision == 0)


@pytest.mark.parametrize("S", [np.ones((3, 3)), [[1, 1, 0], [1, 1, 0], [0, 0, 1]], [[1, 2, 0], [2, 1, 0], [0, 0, 1]]])
def test_a_set_that_leaves_a_singular_direction_free_is_refused(S):
    with pytest.raises(pf.NoMinimizerError, match="singular"):
        pf.graphical_lasso(S, 0.5, K=pf.lasso(3, [0, 1, 1]))


def spiked(rng, shape):
    low_rank = rng.normal(size=(shape[0], 2)) @ rng.normal(size=(2, shape[1]))
    return low_rank + 0.1 * rng.normal(size=shape) + 5 * (rng.random(shape) < 0.05)


def test_robust_pca_past_the_size_of_a_dense_face(rng):
    Y = spiked(rng, (70, 60))
    K = pf.nuclear_norm(Y.shape) & 0.13 * pf.lasso(Y.size)
    for fit in pf.Problem(None, Y.ravel(), K).path([2, 1]):
        low_rank, spikes = (part.reshape(Y.shape) for part in fit.parts)
        # Each part is the prox of its own norm at what the other leaves of Y.
        left, values, right = np.linalg.svd(Y - spikes, full_matrices=False)
        np.testing.assert_allclose(low_rank, left * np.maximum(values - fit.lam, 0) @ right, atol=1e-10)
        shrunk = Y - low_rank - np.clip(Y - low_rank, -0.13 * fit.lam, 0.13 * fit.lam)
        np.testing.assert_allclose(spikes, shrunk, atol=1e-10)
        np.testing.assert_array_equal(spikes == 0, shrunk == 0)


@pytest.mark.parametrize(("loss", "lam"), [("squared", 20), ("logistic", 6)])
def test_trace_lasso(rng, loss, lam):
    n, p = 60, 22
    X = rng.normal(size=(n, p)) + 0.5 * rng.normal(size=(n, 1))
    y, R = X[:, :3].sum(axis=1) + rng.normal(size=n), np.linalg.qr(X / np.sqrt(n))[1]
    K = pf.nuclear_norm((p, p)).compose(sparse.csr_array((R.ravel(), (np.arange(p * p), np.tile(np.arange(p), p)))))
    fit = pf.Problem(X, y if loss == "squared" else y > 0, K, loss, intercept=True).solve(lam)
    b = cp.Variable(p)
    eta = X @ b + cp.Variable()
    value = 0.5 * cp.sum_squares(y - eta) if loss == "squared" else cp.sum(cp.logistic(cp.multiply(-np.sign(y), eta)))
    assert fit.objective == pytest.approx(by_scs(value + lam * cp.normNuc(R @ cp.diag(b))), rel=1e-7)
    assert fit.method == "splitting" and 0 < np.count_nonzero(fit.coef) < p
    np.testing.assert_array_equal(fit.coef == 0, np.abs(b.value) < 1e-7)


def test_a_sparse_semidefinite_estimate(rng):
    S, T = np.cov(rng.normal(size=(20, 8))), cp.Variable((20, 20), PSD=True)
    K = pf.from_support(400, lambda b: (cp.norm1(b), [(B := cp.reshape(b, (20, 20), order="C")) >> 0, B == B.T]))
    fit = pf.Problem(None, S.ravel(), K).solve(0.05)
    assert fit.objective == pytest.approx(by_scs(0.5 * cp.sum_squares(S - T) + 0.05 * cp.sum(cp.abs(T))), rel=1e-7)
    assert fit.method == "splitting"
