"""Every engine against the conic solver, or where that is too slow, against the optimality conditions."""

import subprocess
import sys
from pathlib import Path

import cvxpy as cp
import numpy as np
import pytest
from properties import assert_certified, regression
from scipy import sparse
from scipy.optimize import isotonic_regression
from scipy.special import expit
from test_losses import LOSSES, P, make

import polarfit as pf
from polarfit.problems.engines import driver, general

EDGES = np.random.default_rng(0).permuted(np.tile(np.arange(120), (150, 1)), axis=1)[:, :2]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def no_rescue(monkeypatch):
    """The engine must get there by itself, since the polish would hide its faults."""
    monkeypatch.setattr(driver, "polish", None)


def assert_matches_cvxpy(fit):
    assert "fell short" not in set(fit.attempts.outcome), fit.attempts  # no engine needed another to take over
    assert_certified(fit)
    np.testing.assert_allclose(fit.fitted, fit.problem.solve(fit.lam, "cvxpy").fitted, atol=1e-9)


@pytest.mark.parametrize("method", ["proximal", "coordinate"])
@pytest.mark.parametrize("loss", LOSSES)
def test_first_order_methods_converge_by_themselves(loss, method):
    fit = make(loss, pf.group_lasso([0, 1, 0, 1, 2, 3]), options=True).solve(0.3, method, record=True)
    assert_matches_cvxpy(fit)
    assert fit.history.gaps[-1] < 1e-9 * fit.history.gaps[0]
    np.testing.assert_allclose(fit.history.iterates[-1], fit.coef, atol=1e-5)


def test_plain_iteration_descends_and_acceleration_is_faster(rng):
    X, y = regression(20, rng, rows=22)
    problem = pf.Problem(X, y, pf.lasso(20))
    plain, fast = (problem.solve(0.1, "proximal", accelerated=a, record=True).history.gaps for a in (False, True))
    assert (np.diff(plain) <= 1e-12).all()
    assert len(fast) < len(plain) / 2


@pytest.mark.parametrize(
    "K",
    [
        pf.slope(np.linspace(2, 0, P)),
        pf.nuclear_norm((3, 2)),
        pf.sparse_group_lasso([0, 1, 0, 1, 2, 2]) + pf.nonnegative(P),
        pf.tree_lasso([-1, 0, 0, 1, 1, 2]),
        pf.lasso(P) + 2 * pf.nearly_isotonic(P),
        pf.isotonic(P) + pf.lasso(P),
        pf.graph_fused_lasso([(1, 0), (3, 4), (4, 5)], weights=[1, 2, 3]),
        pf.total_variation((2, 3)) + pf.lasso(P),
    ],
    ids=repr,
)
def test_composed_proximal_operators(K, rng):
    y = 3 * rng.normal(size=P)
    np.testing.assert_allclose(pf.Problem(None, y, K).program.prox_plan.prox(y, 0.7)[0], K.prox(y, 0.7), atol=1e-12)
    assert_matches_cvxpy(make("logistic", K).solve(1, "proximal"))


@pytest.mark.parametrize(
    "K",
    [pf.lasso(P, np.arange(P)) + pf.fused_lasso(P), pf.group_lasso([[0, 1, 2], [2, 3, 4, 5]]), pf.trend_filter(P)],
    ids=repr,
)
@pytest.mark.parametrize("method", ["proximal", "coordinate"])
def test_methods_refuse_sets_that_they_do_not_cover(K, method):
    with pytest.raises(ValueError, match='method="auto"'):
        pf.Problem(None, np.ones(P), K).solve(1, method)


@pytest.mark.usefixtures("no_rescue")
@pytest.mark.parametrize("size", [1, 4])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(("n", "p", "density"), [(100, 3000, 1), (3000, 60, 1), (1500, 6000, 0.004)])
def test_product_paths(rng, n, p, density, loss, size):
    X = sparse.random_array((n, p), density=density, rng=rng, format="csc")
    X = X.toarray() + rng.normal(size=(n, 1)) / 3 if density == 1 else X
    signal = X @ (rng.normal(size=p) * (rng.random(p) < 0.1))
    y = rng.random(n) < expit(2 * (signal - signal.mean()) / signal.std())
    weights = rng.uniform(0.5, 2, n)
    K = pf.group_lasso(np.arange(p) // size, 1.0)
    problem = pf.Problem(X, y, K, loss, intercept=True, sample_weight=weights)
    for fit in problem.path(problem.grid(25, 0.05)):
        eta = X @ fit.coef + fit.intercept
        residual = weights * (y - (expit(eta) if loss == "logistic" else eta))
        pull, coef = (residual @ X).reshape(-1, size) / fit.lam, fit.coef.reshape(-1, size)
        active = coef.any(axis=1)
        assert abs(residual.sum()) < 1e-8
        assert np.linalg.norm(pull, axis=1).max() < 1 + 1e-8
        np.testing.assert_allclose(
            pull[active], coef[active] / np.linalg.norm(coef[active], axis=1)[:, None], atol=1e-8
        )


@pytest.mark.parametrize(
    "K", [pf.fused_lasso(120), pf.lasso(120) + pf.fused_lasso(120), pf.isotonic(120) + pf.lasso(120)], ids=repr
)
def test_fused_regression(rng, K):
    for fit in pf.Problem(*regression(120, rng, rows=40), K, intercept=True).path([30, 3, 0.3]):
        assert_matches_cvxpy(fit)


@pytest.mark.parametrize("n", [20_000, 20_011])
@pytest.mark.parametrize("noise", [0, 1])
def test_long_signals_with_few_jumps(rng, n, noise):
    """Stretches that cannot hold a jump are pooled. Jumps off the blocks' edges and in the tail must survive that."""
    y = 0.1 + (np.arange(n) > 5003) - 2.0 * (np.arange(n) > 12_345) + noise * rng.normal(size=n)
    y[n - n % 16 + 3 :] += 50
    for fit in pf.Problem(None, y, pf.fused_lasso(n)).path([1e5, 2000, 300, 80]):
        pull, jumps = np.cumsum(fit.coef - y) / fit.lam, np.diff(fit.coef)
        assert "fell short" not in set(fit.attempts.outcome)
        assert abs(pull[-1]) < 1e-10
        assert np.abs(pull).max() < 1 + 1e-10
        np.testing.assert_allclose(pull[:-1][jumps != 0], np.sign(jumps[jumps != 0]), atol=1e-10)


@pytest.mark.parametrize("K", [pf.fused_lasso(500), pf.nearly_isotonic(500), pf.isotonic(500)], ids=repr)
def test_a_high_level_only_shifts_a_signal(rng, K):
    y = (np.arange(500) / 100 + rng.normal(size=500) + 1e8) - 1e8
    low, high = (pf.Problem(None, y + level, K).solve(3) for level in (0, 1e8))
    assert high.solution.witness().certificate.ok
    np.testing.assert_allclose(high.coef - 1e8, low.coef, rtol=0, atol=np.spacing(1e8))
    np.testing.assert_allclose(high.residual, low.residual, atol=1e-13)


@pytest.mark.parametrize(
    "K",
    [
        pf.fused_lasso(120),
        pf.nearly_isotonic(120),
        pf.isotonic(120, increasing=False),
        pf.trend_filter(120, 1, np.arange(120) ** 1.5),
        pf.trend_filter(120, 3),
        pf.total_variation((10, 12)),
        pf.total_variation((4, 5, 6)),
        pf.graph_fused_lasso(EDGES, 120, weights=np.arange(len(EDGES)) % 4),
        pf.Box(np.zeros(len(EDGES)), np.inf).compose(2.5 * (np.eye(120)[EDGES[:, 0]] - np.eye(120)[EDGES[:, 1]])),
        pf.total_variation((10, 12), isotropic=True),
        pf.total_variation((10, 12)) + pf.lasso(120) / 5,
        pf.total_variation((10, 12)) + pf.lasso(120, np.linspace(0, 1, 120)),
        pf.lasso(120) + pf.fused_lasso(120),
    ],
    ids=repr,
)
@pytest.mark.parametrize("tied", [False, True])
def test_denoising(rng, K, tied):
    y = np.sin(np.arange(120) / 9) + rng.normal(size=120)
    for fit in pf.Problem(None, y.round() if tied else y, K).path([1e4, 20, 0.5, 1e-3]):
        assert_matches_cvxpy(fit)
        expected = pf.degrees_of_freedom(fit.problem.solve(fit.lam, "cvxpy"))
        assert pf.degrees_of_freedom(fit) == pytest.approx(expected, rel=1e-11)


@pytest.mark.usefixtures("no_rescue")
def test_long_signals(rng):
    y = np.linspace(0, 3, 200_000) + rng.normal(size=200_000)
    expected = isotonic_regression(y).x
    np.testing.assert_allclose(pf.Problem(None, y, pf.nearly_isotonic(len(y))).solve(1e9).coef, expected, atol=1e-11)
    fit = pf.Problem(None, y, pf.fused_lasso(len(y))).solve(30)
    multiplier, jumps = np.cumsum(fit.coef - y)[:-1], np.diff(fit.coef)
    assert np.abs(multiplier).max() < 30 + 1e-7
    np.testing.assert_allclose(multiplier[jumps != 0], 30 * np.sign(jumps[jumps != 0]), atol=1e-7)


def test_large_graphical_lasso(rng):
    S = np.cov(rng.normal(size=(40, 80)) * np.geomspace(0.1, 10, 80), rowvar=False)
    T = pf.graphical_lasso(S, 0.3).precision
    pull, edges = (np.linalg.inv(T) - S) / 0.3, (T != 0) & (np.eye(80) == 0)
    assert np.abs(pull).max() < 1 + 1e-8
    np.testing.assert_allclose(pull[T != 0], (np.sign(T) * edges)[T != 0], atol=1e-8)


@pytest.mark.parametrize(
    ("shape", "noise", "lam"),
    [
        ((70, 60), 0.3, 1),
        ((70, 60), 0.3, 8),
        ((70, 60), 0.3, 500),
        ((70, 80), 0, 0.01),
        ((210, 230), 1, 30),
        ((500, 210), 1, 18),
    ],
)
def test_large_completion(rng, shape, noise, lam):
    Y = rng.normal(size=(shape[0], 3)) @ rng.normal(size=(3, shape[1])) + noise * rng.normal(size=shape)
    Y[rng.random(Y.shape) < 0.6] = np.nan
    Z = pf.complete_matrix(Y, lam).matrix
    left, values, right = np.linalg.svd(np.where(np.isnan(Y), Z, Y), full_matrices=False)
    np.testing.assert_allclose(left * np.maximum(values - lam, 0) @ right, Z, atol=1e-10)


@pytest.mark.parametrize("shape", [(210, 230), (230, 210)])
@pytest.mark.parametrize("rank", [3, 210])
def test_large_nuclear_norms(rng, shape, rank):
    A, K = rng.normal(size=(shape[0], rank)) @ rng.normal(size=(rank, shape[1])), pf.nuclear_norm(shape)
    left, values, right = np.linalg.svd(A, full_matrices=False)
    assert K.support(A.ravel()) == pytest.approx(values.sum(), rel=1e-12)
    for lam in values[0] * np.array([1e-4, 0.1, 0.9, 2]):
        expected = left * np.maximum(values - lam, 0) @ right
        np.testing.assert_allclose(K.prox(A.ravel(), lam), expected.ravel(), atol=1e-11)
    assert K.contains(A.ravel() / values[0]) and not K.contains(1.000001 * A.ravel() / values[0])


def test_the_quickstart_compiles_nothing():
    code = "import runpy, sys; runpy.run_path('examples/quickstart.py'); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True, capture_output=True, cwd=Path(__file__).parents[2])


@pytest.mark.parametrize("options", [{}, {"intercept": True, "standardize": True}, {"ridge": 0.5}], ids=str)
@pytest.mark.parametrize("order", [1, 2])
def test_a_trend_under_a_design(order, options):
    rng = np.random.default_rng(order)
    X = rng.normal(size=(90, 120))
    problem = pf.Problem(
        X, X @ np.sin(np.arange(120) / 15) + rng.normal(size=90), pf.trend_filter(120, order), **options
    )
    for fit in problem.path(problem.grid(3, 1e-4)):
        assert_matches_cvxpy(fit)


GROUPS = np.arange(0, 596, 4)[:, None] + np.arange(8)


@pytest.fixture
def no_conic_solver(monkeypatch):
    monkeypatch.setattr(general, "solve_primal", None)
    return monkeypatch.undo


@pytest.mark.parametrize(
    ("K", "rows", "options"),
    [
        (pf.group_lasso(GROUPS[:29]), 60, {}),
        (pf.group_lasso(GROUPS), 30, {"intercept": True}),
        (pf.group_lasso(GROUPS[:29]), 60, {"loss": "poisson", "intercept": True}),
        (pf.latent_group_lasso(GROUPS[:29]), 60, {"ridge": 0.1}),
        (pf.total_variation((10, 12), isotropic=True), 60, {"loss": "logistic"}),
        (pf.total_variation((10, 12)) + pf.nonnegative(120), 200, {"standardize": True}),
    ],
    ids=lambda value: repr(value)[:30],
)
@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
def test_sets_without_a_prox(rng, K, rows, options, layout, no_conic_solver):
    X = rng.normal(size=(rows, K.dim)) * (rng.random((rows, K.dim)) < 0.3)
    y = rng.poisson(np.exp(X[:, :12].sum(axis=1) / 3))
    fits = pf.Problem(layout(X), y > 0 if options.get("loss") == "logistic" else y, K, **options).path([2, 0.5, 0.1])
    no_conic_solver()
    for fit in fits:
        assert_matches_cvxpy(fit)


@pytest.mark.parametrize("isotropic", [False, True])
@pytest.mark.parametrize("level", [0, 1e4])
def test_large_images(rng, isotropic, level, no_conic_solver):
    y = np.kron(rng.normal(size=(3, 4)), np.ones((16, 12))) + rng.normal(size=(48, 48)) / 4
    fit = pf.Problem(None, (y + level).ravel(), pf.total_variation(y.shape, isotropic)).solve(0.3)
    b = cp.Variable(y.shape)
    down, across = (
        cp.vstack([cp.diff(b, axis=0), np.zeros((1, 48))]),
        cp.hstack([cp.diff(b, axis=1), np.zeros((48, 1))]),
    )
    steps = cp.vstack([cp.vec(down, order="C"), cp.vec(across, order="C")])
    value = 0.5 * cp.sum_squares(y - b) + 0.3 * cp.sum(cp.norm(steps, 2 if isotropic else 1, axis=0))
    best = cp.Problem(cp.Minimize(value)).solve("CLARABEL", tol_gap_abs=1e-11, tol_gap_rel=1e-11)
    np.testing.assert_allclose(fit.coef - level, b.value.ravel(), atol=1e-5)
    b.value = fit.coef.reshape(y.shape) - level
    assert value.value <= best * (1 + 1e-10)
    assert (np.diff(b.value) == 0).mean() > 0.2


@pytest.mark.parametrize(("count", "density", "rank"), [(5, 1, 0), (40, 1, 0), (300, 0.002, 3), (300, 0.03, 0)])
def test_the_sparse_factorization(rng, count, density, rank):
    from polarfit.penalties.linalg.systems import SparseSystem

    A = sparse.random_array((count, count), density=density, rng=rng).toarray()
    A[-1], root, right = 0.1, rng.normal(size=(rank, count)), rng.normal(size=count)
    A = A + A.T + np.diag(A.sum(axis=0) + A.sum(axis=1))
    system = SparseSystem(sparse.csr_array(A), root, np.zeros((2, 0), dtype=int))
    np.testing.assert_allclose((A + root.T @ root) @ system.factor(system.base, root[:0])(right), right, atol=1e-11)
    assert np.isnan(system.factor(-system.base, root[:0])(right)).all()


def test_lambda_max_on_a_graph_in_pieces(rng):
    K, y = pf.graph_fused_lasso(EDGES[:90], 120, weights=rng.uniform(0.5, 2, 90)), rng.normal(size=120)
    expected = pf.Problem(np.eye(120), y, K).lambda_max()
    assert pf.Problem(None, y, K).lambda_max() == pytest.approx(expected, rel=1e-9)


@pytest.mark.usefixtures("no_rescue")
@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(("n", "p"), [(60, 900), (2000, 60)])
def test_a_ridge_that_follows_lam(rng, n, p, loss, size):
    X = rng.normal(size=(n, p))
    y = X[:, :10].sum(axis=1) + rng.normal(size=n) > 1
    problem = pf.Problem(X, y, pf.group_lasso(np.arange(p) // size), loss, intercept=True, ridge=0.1)
    for fit in problem.path(problem.grid(20, 0.02), ridge_ratio=0.7):
        alone = problem.replace(ridge=0.1 + 0.7 * fit.lam).solve(fit.lam)
        assert fit.problem.ridge == alone.problem.ridge
        assert fit.objective == pytest.approx(alone.objective, rel=1e-12)
        np.testing.assert_allclose(fit.coef, alone.coef, atol=1e-9)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_large_sparse_group_lasso(rng, loss):
    X = rng.normal(size=(150, 1500))
    y, K = X[:, :8].sum(axis=1) + rng.normal(size=150) > 0, pf.lasso(1500) + pf.group_lasso(np.arange(1500) // 5, 1.0)
    problem = pf.Problem(X, y, K, loss, intercept=True)
    for fit in problem.path([12, 6, 3, 2.9]):
        eta = X @ fit.coef + fit.intercept
        moved = fit.coef + (y - (expit(eta) if loss == "logistic" else eta)) @ X
        moved = (moved - np.clip(moved, -fit.lam, fit.lam)).reshape(-1, 5)
        moved *= 1 - fit.lam / np.maximum(np.linalg.norm(moved, axis=1, keepdims=True), fit.lam)
        assert "fell short" not in set(fit.attempts.outcome)
        np.testing.assert_allclose(fit.coef, moved.ravel(), atol=1e-10)


@pytest.mark.parametrize("K", [pf.group_lasso(GROUPS[:29]), pf.total_variation((10, 12), isotropic=True)], ids=repr)
def test_a_path_starts_at_the_null_model(rng, K):
    problem = pf.Problem(*regression(120, rng, rows=50), K)
    assert not np.ptp(problem.path(problem.grid(2, 0.5))[0].coef)


def test_lambda_max_of_an_isotropic_image(rng):
    K, y = pf.total_variation((7, 8), isotropic=True), rng.normal(size=56) + 100
    assert pf.Problem(None, y, K).lambda_max() == pytest.approx(pf.Problem(np.eye(56), y, K).lambda_max(), rel=1e-8)


def test_splitting_serves_other_factors(rng, no_conic_solver):
    problem = pf.Problem(*regression(40, rng, rows=60), pf.slope(np.linspace(2, 1, 40)) + pf.fused_lasso(40))
    fit = problem.solve(1)
    no_conic_solver()
    assert_matches_cvxpy(fit)


@pytest.mark.parametrize("order", [0, 1, 2, 3])
def test_a_weighted_trend_with_gaps_agrees_with_cvxpy(order):
    rng = np.random.default_rng(order)
    t, w = np.cumsum(rng.uniform(0.5, 1.5, 60)), rng.integers(0, 3, 60) * (np.arange(60) > 1)
    y, K = np.sin(t / 6) + 0.2 * rng.normal(size=60), pf.trend_filter(60, order, t)
    problem = pf.Problem(None, y, K, sample_weight=w)
    top, b, D = problem.lambda_max(), cp.Variable(60), K.normal_form.A
    assert K.support(problem.solve(1.001 * top).coef) < 1e-10 < K.support(problem.solve(0.999 * top).coef)
    for fit in problem.path([0.1 * top, 0.001 * top]):
        cost = 0.5 * w @ cp.square(y - b) + fit.lam * K.normal_form.C.extents @ cp.abs(D @ b)
        assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(cost)).solve("CLARABEL"), rel=1e-6)
        assert len(fit.attempts) == 1


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "K",
    [pf.slope(np.linspace(2, 1, 12)), pf.tree_lasso([-1, 0, 0, 1, 1, 2] + [-1] * 6), pf.Ball(12, q=3)],
    ids=["slope", "tree", "lq"],
)
def test_columns_in_their_own_units_take_few_steps(K, loss):
    rng = np.random.default_rng(0)
    Z = rng.normal(size=(200, 12)) + rng.normal(size=(200, 1))
    y = Z @ rng.normal(size=12) + 2 * rng.normal(size=200)
    problem = pf.Problem(Z * np.geomspace(0.1, 150, 12), y > 0 if loss == "logistic" else y, K, loss, intercept=True)
    path = problem.path(problem.grid(8))
    assert max(fit.attempts.iterations.sum() for fit in path) < 150
    np.testing.assert_allclose(path[-1].coef, problem.solve(path[-1].lam, "cvxpy").coef, rtol=1e-8, atol=1e-12)


@pytest.mark.parametrize("loss", ["squared", "poisson"])
def test_written_cones_are_solved_with_dense_products(loss):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 120))
    y = rng.poisson(np.exp(0.4 * X[:, :3].sum(axis=1)))
    K = pf.from_constraints(120, lambda u: [cp.sum_largest(cp.square(u), 5) <= 1, cp.sum(u[:7]) == 0])
    problem = pf.Problem(X, y, K, loss, intercept=True)
    fit = problem.solve(12)
    assert fit.attempts.engine.tolist() == ["barrier"]
    np.testing.assert_allclose(fit.coef, problem.solve(12, "cvxpy").coef, atol=1e-8)


@pytest.mark.parametrize(
    "K",
    [
        pf.sparse_group_lasso(np.arange(240) // 6) + pf.nonnegative(240),
        pf.lasso(240) + pf.fused_lasso(240),
        pf.latent_group_lasso([range(start, start + 9) for start in range(0, 232, 7)]),
        pf.lasso(240) + pf.Subspace(np.ones((240, 1))),
        pf.group_lasso([range(start, start + 9) for start in range(0, 232, 7)]),
    ],
    ids=["prox", "chain", "substitution", "dense row", "overlap"],
)
def test_the_gauge_and_prox_of_a_large_set_agree_with_cvxpy(K):
    u, b = np.random.default_rng(0).normal(size=240), cp.Variable(240)
    penalty, needs = K.normal_form.epigraph(b)
    level = cp.Problem(cp.Maximize(u @ b), [penalty <= 1, *needs]).solve("CLARABEL")
    assert K.gauge(u) == pytest.approx(level, rel=1e-6)
    cp.Problem(cp.Minimize(0.5 * cp.sum_squares(b - u) + level / 2 * penalty), needs).solve("CLARABEL")
    np.testing.assert_allclose(K.prox(u, level / 2), b.value, atol=1e-3)


def test_overlapping_maxima_are_written_out_for_the_interior_point():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 100)), rng.normal(size=40)

    def penalty(b):
        return cp.norm1(b) + cp.sum(cp.maximum(cp.abs(b[1:]), cp.abs(b[:-1])))

    fit, b = pf.Problem(X, y, pf.from_support(100, penalty)).solve(1.5), cp.Variable(100)
    assert fit.attempts.engine.tolist() == ["barrier"]
    expected = cp.Problem(cp.Minimize(0.5 * cp.sum_squares(y - X @ b) + 1.5 * penalty(b))).solve("CLARABEL")
    assert fit.objective == pytest.approx(expected, rel=1e-7)


def test_a_slack_bound_on_a_wide_design_needs_no_conic_solve():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(20, 3000)), rng.normal(size=20)
    fit = pf.Problem(X, y, pf.lasso(3000)).solve_bound(1e3)
    assert (fit.lam, fit.method) == (0, "active_set")
    np.testing.assert_allclose(fit.fitted, y, atol=1e-10)
