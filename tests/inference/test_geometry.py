import cvxpy as cp
import mpmath
import numpy as np
import pytest
from scipy import stats

import polarfit as pf

BOX = pf.Box([0, 0, 0], [1, 2, 3])
ORTHANT_3, CIRCULAR = np.array([1, 3, 3, 1]) / 8, [0.146447, 0.353553, 0.353553, 0.146447]


def rotated(K):
    """The same shape, out of reach of any closed form."""
    return stats.ortho_group.rvs(K.dim, random_state=0) @ K


def assert_both_routes(function, K, expected, **options):
    exact, simulated = function(K, **options), function(rotated(K), rng=0, **options)
    np.testing.assert_allclose(exact.value, expected, atol=5e-5)
    assert not np.any(exact.stderr)
    assert simulated.draws
    assert np.all(np.abs(simulated.value - expected) <= 4 * simulated.stderr + 1e-6)


@pytest.mark.parametrize(("p", "expected"), [(2, 1.128379), (10, 1.880716), (100, 2.746958)])
def test_width_of_the_l1_ball(p, expected):
    assert_both_routes(pf.gaussian_width, pf.lasso(p).polar(), expected)


def test_widths_add():
    K = 2 * pf.Ball(4) + pf.fused_lasso(4) + pf.product(pf.slope([2, 1]), pf.Box([0, -1], [1, 3]))
    assert_both_routes(pf.gaussian_width, K, pf.gaussian_width(K).value)
    opaque = pf.gaussian_width(pf.from_constraints(4, K.constraints), rng=0)
    assert abs(opaque.value - pf.gaussian_width(K).value) < 4 * opaque.stderr


@pytest.mark.parametrize(
    ("K", "expected"),
    [
        (BOX, [1, 6, 11, 6]),
        (pf.Ball(3), [1, 4, 2 * np.pi, 4 * np.pi / 3]),
        (pf.Ball(3, q=1), [1, 3.3248, 3.4641, 4 / 3]),
        (pf.product(pf.Ball(2), 1e3 * pf.Box(0, 1e-3)), [1, np.pi + 1, 2 * np.pi, np.pi]),
        (pf.Ball(2).on([0, 2], 3), [1, np.pi, np.pi, 0]),
    ],
)
def test_intrinsic_volumes(K, expected):
    assert_both_routes(pf.intrinsic_volumes, K, expected)


def test_tube_volume():
    assert_both_routes(pf.tube_volume, pf.Ball(3, q=1), 7.93229, radius=0.5)


@pytest.mark.parametrize(
    ("cone", "weights"),
    [
        (pf.isotonic(4).polar(), np.array([0, 6, 11, 6, 1]) / 24),
        (pf.Orthant(3), ORTHANT_3),
        (pf.SecondOrderCone(3), CIRCULAR),
        (pf.product(pf.SecondOrderCone(3), pf.Orthant(1).polar()), np.convolve(CIRCULAR, [0.5, 0.5])),
    ],
)
def test_cones(cone, weights):
    assert_both_routes(pf.chi_bar_weights, cone, weights)
    assert_both_routes(pf.statistical_dimension, cone, np.arange(len(weights)) @ weights)


def test_curved_cones_in_other_guises():
    semidefinite = pf.chi_bar_weights(pf.PSDCone(2), rng=0)
    assert np.all(np.abs(semidefinite.value - [*CIRCULAR, 0]) < 4 * semidefinite.stderr)
    weights = pf.chi_bar_weights(pf.SecondOrderCone(6)).value
    assert_both_routes(pf.chi_bar_weights, pf.SecondOrderCone(6), weights, precision=0.01)


@pytest.mark.parametrize("route", [lambda K: K, lambda K: pf.from_support(100, cp.norm1)])
def test_descent_cone(route):
    found = pf.statistical_dimension(
        route(pf.lasso(100)), at=np.r_[np.linspace(-1, 5, 10), np.zeros(90)], rng=0, precision=0.015
    )
    assert abs(found.value - 32.38) < 4 * found.stderr < 3
    assert pf.sparse_recovery_bound(100, 10) == pytest.approx(32.87935, abs=1e-5)


@pytest.mark.parametrize("K", [pf.nuclear_norm((3, 3)), pf.group_lasso(np.arange(9) // 3)], ids=repr)
def test_descent_cone_of_curved_norms_by_both_routes(K):
    b = np.outer([1, 0, 0], [1, 2, 3])
    direct, conic = (
        pf.statistical_dimension(S, at=b, rng=0, precision=0.02) for S in (K, pf.from_constraints(9, K.constraints))
    )
    assert abs(direct.value - conic.value) < 4 * np.hypot(direct.stderr, conic.stderr)


@pytest.mark.parametrize(("m", "low", "high"), [(22, 0, 0.15), (32, 0.25, 0.7), (44, 0.85, 1)])
def test_phase_transition(m, low, high):
    rng, truth = np.random.default_rng(0), 1.0 * (np.arange(100) < 10)
    recovered = [np.allclose(pf.basis_pursuit(X, X @ truth).coef, truth) for X in rng.normal(size=(25, m, 100))]
    assert low <= np.mean(recovered) <= high


@pytest.mark.slow
@pytest.mark.parametrize(
    ("function", "K", "truth"),
    [
        (pf.gaussian_width, pf.lasso(10).polar(), 1.880716),
        (pf.intrinsic_volumes, BOX, [1, 6, 11, 6]),
        (pf.chi_bar_weights, pf.SecondOrderCone(3), CIRCULAR),
        (pf.statistical_dimension, pf.Orthant(4), 2),
    ],
)
def test_standard_errors_cover_at_their_nominal_rate(function, K, truth, monkeypatch):
    from polarfit.inference.geometry import closed_forms

    for name in ("width", "volumes", "cone_weights"):
        monkeypatch.setattr(closed_forms, name, lambda K: None)
    estimates = [function(K, rng=seed, precision=0.015) for seed in range(200)]
    coverage = np.mean([np.abs(found.value - truth) <= 1.96 * found.stderr for found in estimates], axis=0)
    assert np.all((coverage > 0.9) & (coverage < 0.995))


def test_workers_change_nothing():
    one, two = (pf.chi_bar_weights(rotated(pf.Orthant(3)), rng=0, precision=0.009, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one.value, two.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: pf.gaussian_width(pf.Orthant(2)), "unbounded"),
        (lambda: pf.gaussian_width(pf.fused_lasso(3).polar()), "unbounded"),
        (lambda: pf.intrinsic_volumes(pf.Polyhedron([[1, 0]], [1])), "unbounded"),
        (lambda: pf.intrinsic_volumes(pf.fused_lasso(50)), "limited to"),
        (lambda: pf.chi_bar_weights(pf.Ball(2)), "not a cone"),
        (lambda: pf.statistical_dimension(pf.Orthant(2) + 1e-4 * pf.Ball(2)), "not a cone"),
        (lambda: pf.theoretical_lambda(None, pf.nearly_isotonic(3), 1), "seminorm"),
        (lambda: pf.error_bound(None, pf.fused_lasso(3), [1, 1, 0], 1), "needs a norm"),
        (lambda: pf.cone_test(pf.Problem(None, [1, 2], pf.lasso(2))), "not a cone"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_chi_bar_squared_distribution():
    law = pf.chi_bar_squared(pf.chi_bar_weights(pf.Orthant(3)))
    assert [law.sf(4), law.cdf(0), law.mean(), law.var()] == pytest.approx([0.100496, 1 / 8, 1.5, 3.75], abs=1e-6)
    np.testing.assert_allclose(law.ppf([0.1, 1 - 0.100496]), [0, 4], atol=1e-4)
    assert np.mean(law.rvs(20_000, random_state=0) >= 4) == pytest.approx(0.1005, abs=0.007)


@pytest.mark.slow
@pytest.mark.parametrize("sigma", [1, None])
def test_cone_tests_against_simulation(sigma):
    rng = np.random.default_rng(0)
    X, groups, noise = (
        rng.normal(size=(9, 3)) + rng.normal(size=(9, 1)),
        [0, 0, 0, 0, 0, 1, 2, 2, 2],
        rng.normal(size=(1500, 9)),
    )
    y = 0.5 * X[:, 0] + 0.6 * np.array(groups)
    for found, design, K in [
        (pf.positive_test(X, y + noise[0], sigma, intercept=True, rng=0), X, pf.nonnegative(3)),
        (pf.ordered_test(y + noise[0], groups, sigma, rng=0), np.tril(np.ones((3, 3)))[groups, 1:], pf.nonnegative(2)),
    ]:
        drops = np.array([np.var(pf.Problem(design, g, K, intercept=True).solve(1).fitted) for g in noise])
        statistics = 9 * drops if sigma else drops / noise.var(axis=1)
        assert np.mean(statistics >= found.statistic) == pytest.approx(
            found.p_value, abs=4 * np.sqrt(found.p_value / 1500)
        )


def test_theoretical_lambda():
    assert pf.theoretical_lambda(None, pf.lasso(100), 1).value == pytest.approx(10.38941, abs=1e-5)
    turn = stats.ortho_group.rvs(100, random_state=0)
    general, quantile = (
        pf.theoretical_lambda(turn, pf.lasso(100), 1, method=m, rng=0) for m in ("concentration", "quantile")
    )
    assert abs(general.value - 10.38941) < 4 * general.stderr
    assert abs(quantile.value - 2 * stats.norm.ppf((1 + 0.95**0.01) / 2)) < 4 * quantile.stderr


@pytest.mark.slow
@pytest.mark.parametrize(
    "K",
    [pf.fused_lasso(6), pf.total_variation((2, 3)), pf.nuclear_norm((2, 3)), pf.slope([3, 2, 1, 1, 1, 1])],
    ids=repr,
)
def test_theoretical_lambda_dominates_the_noise(K):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(10, 6))
    safe, quantile = (
        pf.theoretical_lambda(X, K, 2, 0.3, method=m, rng=0, precision=0.02).value
        for m in ("concentration", "quantile")
    )
    reached = np.array([2 * pf.Problem(X, 2 * g, K).lambda_max() for g in rng.normal(size=(60, 10))])
    assert np.mean(reached > safe) < 0.1 < np.mean(reached > quantile) < 0.5


def test_error_bound_check_values():
    X = np.linalg.cholesky(0.5 * np.eye(10) + 0.5).T
    one, two = (pf.error_bound(X, pf.lasso(10), np.arange(10) < s, 1, rng=0) for s in (1, 2))
    assert [one["c2"], two["c2"], two["kappa"], two["kappa_searched"]] == pytest.approx([0.55, 0.5, 0.5, 0.5], abs=1e-6)
    assert "not a guarantee" in two.table.status["error_searched"]
    truth = 50.0 * (np.arange(100) < 5)
    bound = pf.error_bound(None, pf.lasso(100), truth, 1)
    fits = [
        pf.Problem(None, truth + g, pf.lasso(100)).solve(bound["lam"])
        for g in np.random.default_rng(0).normal(size=(100, 100))
    ]
    assert bound["error"] == pytest.approx(34.847, abs=1e-3)
    assert np.mean([np.linalg.norm(fit.coef - truth) for fit in fits]) == pytest.approx(23.318, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "K", [pf.row_groups((3, 4)), pf.nuclear_norm((3, 4)), pf.lasso(12) + pf.fused_lasso(12)], ids=repr
)
@pytest.mark.parametrize("n", [8, 60])
def test_error_bounds_hold(K, n):
    rng = np.random.default_rng(0)
    X, truth = rng.normal(size=(n, 12)), 30.0 * (np.arange(12) < 4)
    bound = pf.error_bound(X, K, truth, 1, rng=0)
    error = pf.Problem(X, X @ truth + rng.normal(size=n), K).solve(bound["lam"]).coef - truth
    assert np.linalg.norm(error) <= bound["error"]
    assert np.sum((X @ error) ** 2) <= bound["prediction_error"] < np.inf
    assert np.isfinite(bound["error"]) == (n > 12)


def test_tube_formula_check_values():
    np.testing.assert_allclose(pf.ec_densities(3, 3), [0.00134990, 0.00176805, 0.00211605, 0.00225115], atol=1e-8)
    assert_both_routes(pf.cone_curvatures, pf.Orthant(3), [1, 3 * np.pi / 4, np.pi / 2])
    assert pf.expected_maximum(pf.cone_curvatures(pf.Orthant(3))) == pytest.approx(0.968671, abs=1e-6)
    assert pf.tube_tail(3, pf.box_curvatures([2, 3])) == pytest.approx(0.022886, abs=1e-6)
    for dim in (1, 4, 7):
        assert pf.tube_tail(2.5, pf.sphere_curvatures(dim)) == pytest.approx(stats.chi.sf(2.5, dim))
        assert pf.expected_maximum(pf.sphere_curvatures(dim)) == pytest.approx(stats.chi.mean(dim))
    assert pf.critical_radius(lambda t: [2 * np.cos(t), np.sin(t)], (0, 2 * np.pi)) == pytest.approx(0.5, abs=1e-4)


def test_the_worked_curve():
    def circle(t):
        return [np.cos(t), np.sin(t), 1]

    curvatures = pf.curve_curvatures(circle, 0, 2 * np.pi, closed=True)
    exponent = pf.error_exponent(pf.critical_radius(circle, (0, 2 * np.pi), angular=True))
    assert [pf.tube_tail(2, curvatures), exponent] == pytest.approx([0.0956965, 2], abs=1e-4)
    with mpmath.workdps(500):
        root = mpmath.sqrt(2)
        errors = {
            u: mpmath.ncdf(-u * root) - mpmath.exp(-u * u / mpmath.mpf(2)) * mpmath.ncdf(-u) / root
            for u in (2, 3, 10, 30)
        }
        assert pf.tube_tail(2, curvatures) + float(errors[2]) == pytest.approx(0.0958583, abs=1e-7)
        rates = [float(-2 * mpmath.log(errors[u]) / u**2) for u in (3, 10, 30)]
    assert rates == pytest.approx([3.252, 2.178, 2.027], abs=1e-3)
    assert min(rates) > exponent


def test_critical_radius_of_a_torus():
    def torus(s, t):
        return [(3 + np.cos(s)) * np.cos(t), (3 + np.cos(s)) * np.sin(t), np.sin(s)]

    assert pf.critical_radius(torus, (0, 2 * np.pi), (0, 2 * np.pi)) == pytest.approx(1, abs=1e-3)
