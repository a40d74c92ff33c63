"""The general solver's parts, each against dense linear algebra or a model written by hand."""

import subprocess
import sys

import cvxpy as cp
import numpy as np
import pytest
from scipy import linalg, sparse

import polarfit as pf
from polarfit.penalties.linalg import quasidefinite
from polarfit.penalties.linalg.null_space import null_space
from polarfit.penalties.solver import capacity, derivative, restriction, solve
from polarfit.penalties.solver.conic import solve_dual, solve_primal
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def above_tangents(Z):
    """The rows that say that values and slopes at the points Z belong to a convex function."""
    i, j = np.nonzero(1 - np.eye(len(Z)))
    eye = sparse.eye_array(len(Z), format="csr")
    slopes = [sparse.diags_array(step) @ eye[i] for step in (Z[i] - Z[j]).T]
    return sparse.hstack([eye[j] - eye[i], *slopes], format="csr")


def projection_program(K, point):
    return ScaledProgram(Distance.euclidean(point, np.abs(point).max()), K.normal_form.M, K.normal_form.C)


@pytest.mark.parametrize("height", [20, 400])
@pytest.mark.parametrize("curvature", [1, 1e-12])
def test_quasidefinite_systems(rng, height, curvature):
    J = sparse.random_array((height, 40), density=0.2, rng=rng)
    P, S = curvature * sparse.eye_array(40), sparse.diags_array(10 ** rng.uniform(-3, 0, height))
    K = sparse.block_array([[P, J.T], [J, -S]])
    right = K @ rng.normal(size=40 + height)
    for factored in (quasidefinite.factor_pivoted(K, 40), quasidefinite.factor_static(K, 40, 1e-12)):
        np.testing.assert_allclose(K @ factored(right), right, rtol=0, atol=1e-10)


def test_the_null_space_of_many_redundant_rows_is_the_affine_functions(rng):
    Z = rng.normal(size=(40, 2))
    basis, complete = null_space(above_tangents(Z), 64)
    assert complete and basis.shape[1] == 3
    assert linalg.subspace_angles(basis.toarray()[:40], np.c_[np.ones(40), Z]).max() < 1e-12


def test_convex_regression_whose_multipliers_are_far_from_unique(rng):
    Z = rng.normal(size=(40, 2))
    y, rows, x = (Z**2).sum(axis=1) + rng.normal(size=40), above_tangents(Z), cp.Variable(120)
    K = pf.from_support(40, lambda b: (0 * cp.sum(b), [rows @ cp.hstack([b, cp.Variable(80)]) >= 0]))
    cp.Problem(cp.Minimize(cp.sum_squares(y - x[:40])), [rows @ x >= 0]).solve("CLARABEL")
    np.testing.assert_allclose(pf.Problem(None, y, K).solve(1).coef, x.value[:40], atol=1e-5)


@pytest.mark.parametrize(
    "K",
    [
        pf.Box([-1, -np.inf, 0, -np.inf, 2, -3], [2, 1, np.inf, np.inf, 2, -1]),
        pf.product(pf.Ball(2), pf.SecondOrderCone(3), pf.Ball(1)),
        pf.product(pf.Ball(2, q=3), pf.lasso(1), pf.Ball(3, q=1)),
    ],
    ids=repr,
)
def test_the_conic_start_is_the_projection_and_its_remainder(rng, K):
    program = projection_program(K, point := 3 * rng.normal(size=6))
    x, v, _ = program.to_natural(solve_primal(program)[0])
    np.testing.assert_allclose([K.normal_form.A.T @ v, point - x], [K.project(point)] * 2, atol=1e-5)


def test_a_bad_warm_start_costs_few_factorizations(rng, monkeypatch):
    program = projection_program(pf.total_variation((12, 12), isotropic=True), 2 * rng.normal(size=144))
    factor, calls = restriction.factor_saddle, []
    monkeypatch.setattr(restriction, "factor_saddle", lambda *system: calls.append(1) or factor(*system))
    assert not solve.polish(program, program.origin, rounds=0).certificate.ok
    assert len(calls) <= 8


@pytest.mark.parametrize("K", [pf.total_variation((7, 7), isotropic=True), pf.trend_filter(49, 2)], ids=repr)
def test_the_sparse_trace_is_that_of_the_dense_hat_matrix(rng, K):
    witness = pf.Problem(None, rng.normal(size=49), K).solve(0.4).solution.witness()
    expected = np.sum(derivative.hat_root(witness, 49) ** 2)
    assert derivative._trace_by_solves(witness, 49) == pytest.approx(expected, abs=1e-8)


def test_a_semidefinite_block_too_large_for_clarabel_goes_to_scs(rng, monkeypatch):
    monkeypatch.setattr(capacity, "_MOST_SEMIDEFINITE", 0)
    left, values, right = np.linalg.svd(Y := rng.normal(size=(4, 4)))
    fit = pf.Problem(None, Y.ravel(), pf.nuclear_norm((4, 4))).solve(1, "cvxpy")
    np.testing.assert_allclose(fit.coef.ravel(), (left * np.maximum(values - 1, 0) @ right).ravel(), atol=1e-12)


@pytest.mark.parametrize("method", [solve_primal, solve_dual])
def test_a_child_process_gives_the_same_answer(monkeypatch, method):
    monkeypatch.setattr(capacity, "_SAFE_ORDER", 0)
    program = pf.Problem(None, [3, 4], pf.Ball(2)).program.scaled
    np.testing.assert_allclose(program.to_natural(method(program)[0]).x, [2.4, 3.2], atol=1e-4)


CAPPED = """
import resource
import numpy as np, polarfit as pf, pytest
from scipy import sparse
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 1_000_000_000,) * 2)
rng = np.random.default_rng(0)
left, values, right = np.linalg.svd(Y := rng.normal(size=(4, 136)), full_matrices=False)
fit = pf.Problem(None, Y.ravel(), pf.nuclear_norm((4, 136))).solve(8, "cvxpy")
assert np.allclose(fit.coef.ravel(), (left * np.maximum(values - 8, 0) @ right).ravel(), atol=1e-9)
# A random graph has no small separators, so any factorization of it is nearly dense.
edges = rng.integers(40_000, size=(300_000, 2))
K = pf.graph_fused_lasso(edges[edges[:, 0] != edges[:, 1]])
with pytest.raises(ValueError, match="entries"):
    pf.Problem(None, rng.normal(size=K.dim), K).solve(1, "cvxpy")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_the_conic_solver_never_aborts_the_interpreter():
    result = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("scale", [1, 99])
def test_the_support_is_infinite_off_the_span_of_a_preimage(scale):
    K = scale * pf.lasso(2).preimage(10 * np.array([[1, 0.2, 1], [0.3, 1, 1]]))
    assert K.support([1, 0, 0]) == np.inf
