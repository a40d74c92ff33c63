import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf
from polarfit.problems.engines.anderson import Anderson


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
