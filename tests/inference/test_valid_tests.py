"""Tests refuse what voids them, and do not depend on units, free levels or size."""

import tracemalloc

import numpy as np
import pytest
from scipy import stats
from test_selection import opaque

import polarfit as pf

rng = np.random.default_rng(0)
X, NOISE = rng.normal(size=(50, 6)), rng.normal(size=50)
y = 0.4 * X[:, 1] + NOISE
PROBLEM = pf.Problem(X, y, pf.lasso(6))
FIT = PROBLEM.solve(5)
ON_PROBLEMS = [
    pf.covariance_test,
    pf.spacing_test,
    pf.kac_rice_test,
    pf.cone_test,
    pf.multi_split,
    pf.stability_selection,
]
ON_FITS = [pf.degrees_of_freedom, pf.leverages, pf.jacobian, pf.relaxed_fit, pf.randomized_divergence]


@pytest.mark.parametrize("test", ON_PROBLEMS)
def test_a_model_from_y_is_refused(test):
    with pytest.raises(ValueError, match=r"adaptive_lasso.*fixed in advance"):
        test(PROBLEM.replace(K=pf.adaptive_lasso(PROBLEM.solve(0).coef)), 1)
    with pytest.raises(ValueError, match="relaxed_fit"):
        test(pf.relaxed_fit(FIT).problem, 1)


def test_a_lam_from_y_is_refused():
    tuned = pf.tune(PROBLEM, "aic", lams=[9, 5])
    lams = [
        tuned.lams[0],
        pf.stability_selection(PROBLEM, subsamples=2, rng=0).lams[-1],
        pf.theoretical_lambda(PROBLEM, pf.estimate_sigma(FIT), rng=0, precision=0.1).value,
    ]
    for fit in [pf.relaxed_fit(FIT), tuned.path[1], *map(PROBLEM.solve, lams)]:
        with pytest.raises(ValueError, match="voids"):
            pf.selective_intervals(fit, 1)
    with pytest.raises(ValueError, match="leave lam out"):
        pf.multi_split(PROBLEM, tuned.lam)


@pytest.mark.parametrize(
    ("call", "arguments", "name"),
    [
        *[(test, (FIT, 1), "problem") for test in [*ON_PROBLEMS, pf.tune, pf.forward_stepwise]],
        *[(call, (PROBLEM,), "fit") for call in ON_FITS],
        (pf.sure, (PROBLEM, 1), "fit"),
        (pf.selective_intervals, (PROBLEM, 1), "fit"),
        (pf.simulated_degrees_of_freedom, (FIT, 1, 1), "problem"),
        (pf.estimate_sigma, (y,), "source"),
        (pf.theoretical_lambda, (FIT, pf.lasso(6), 1), "X"),
        (pf.error_bound, (X, pf.lasso, np.ones(6), 1), "K"),
        (pf.ordered_test, (PROBLEM,), "y"),
        (pf.chi_bar_weights, (PROBLEM,), "cone"),
        (pf.curve_curvatures, (X, 0, 1), "x"),
        (pf.check_prox, (pf.lasso(6), pf.lasso(6)), "prox"),
    ],
)
def test_the_wrong_kind_of_argument_is_named(call, arguments, name):
    with pytest.raises(TypeError, match=f"^{name} must be"):
        call(*arguments)


def test_theoretical_lambda_follows_the_problem():
    weights = np.linspace(1, 4, 50)
    problem = pf.Problem(100 * X + 7, y, pf.lasso(6), intercept=True, standardize=True, sample_weight=weights)
    working = np.sqrt(weights)[:, None] * (X - np.average(X, axis=0, weights=weights))
    pulls = np.random.default_rng(1).normal(size=(20_000, 50)) @ (working / np.linalg.norm(working, axis=0))
    found = pf.theoretical_lambda(problem, 3, method="quantile", rng=0)
    assert found.value == pytest.approx(6 * np.quantile(np.abs(pulls).max(axis=1), 0.95), abs=3 * found.stderr)


def orthant_chance(covariance):
    scales = np.sqrt(np.diag(covariance))
    return 1 / 8 + np.arcsin((covariance / np.outer(scales, scales))[np.triu_indices(3, 1)]).sum() / 4 / np.pi


@pytest.mark.parametrize(("route", "common"), [(lambda K: K, 0), (lambda K: K, 1e3), (opaque, 1e3)])
def test_cone_test_on_unlike_and_correlated_columns(route, common):
    design = X[:, :3] + common * X[:, [1]] * [1, 0, -1]
    full, empty = orthant_chance(np.linalg.inv(design.T @ design)), orthant_chance(design.T @ design)
    problem = pf.Problem(design * [1e-5, 1, 1e6], 1e9 * y, route(pf.nonnegative(3)))
    found = pf.cone_test(problem, 1e9, rng=0, precision=0.035)
    expected = [0.5 - full, 0.5 - empty, full] @ stats.chi2.sf(found.statistic, [1, 2, 3])
    assert found.p_value == pytest.approx(expected, abs=3 * found.stderr)


@pytest.mark.parametrize("groups", [None, np.arange(50) // 10, np.arange(50) // 15])
@pytest.mark.parametrize("sigma", [None, 1])
def test_ordered_test_ignores_a_level(groups, sigma):
    rising = NOISE + np.linspace(0, 1, 50)
    low, high = (pf.ordered_test(rising + level, groups, sigma, rng=0, precision=0.03) for level in (0, 1e9))
    assert high.p_value == pytest.approx(low.p_value, rel=1e-4) and low.p_value < 0.5


@pytest.mark.parametrize(
    "K", [pf.lasso(5), pf.fused_lasso(5), pf.lasso(5) + pf.fused_lasso(5), opaque(pf.Ball(5))], ids=repr
)
def test_kac_rice_ignores_a_free_column(K):
    centred = pf.kac_rice_test(pf.Problem(X[:, 1:], y, K, intercept=True), 1).p_value
    problem = pf.Problem(np.c_[np.full(50, 1e15), X[:, 1:]], y + 1e8, K.on(range(1, 6), 6))
    assert pf.kac_rice_test(problem, 1).p_value == pytest.approx(centred, rel=1e-4)


@pytest.mark.parametrize("test", [pf.covariance_test, pf.spacing_test, pf.forward_stepwise, "intervals"])
def test_lasso_tests_ignore_units_and_a_free_level(test):
    def p_values(units, size, level):
        K = pf.lasso(7, np.r_[0, np.ones(6)] * units)
        problem = pf.Problem(np.c_[np.ones(50), X] * units, size * (y + level), K)
        if test == "intervals":
            return pf.selective_intervals(problem.solve(5 * size), size).iloc[1:, -1]
        return test(problem, size).iloc[:, -1]

    np.testing.assert_allclose(p_values(np.geomspace(1e6, 1e-6, 7), 1e-7, 1e7), p_values(np.ones(7), 1, 0), rtol=1e-5)


def test_a_free_level_stays_in_its_own_interval():
    design, K = np.c_[np.ones(50), X], pf.lasso(7, np.r_[0, np.ones(6)])
    fit = pf.Problem(design, y + 1e6, K).solve(5)
    expected = np.linalg.lstsq(design[:, fit.coef != 0], y + 1e6)[0]
    np.testing.assert_allclose(pf.selective_intervals(fit, 1).estimate, expected, atol=1e-7)
    assert pf.multi_split(fit.problem, lam=5, splits=4, rng=0).p_value[0] < 1e-50


def test_the_randomized_divergence_ignores_a_level():
    low, high = (pf.Problem(None, NOISE + level, pf.fused_lasso(50)).solve(0.3) for level in (0, 1e9))
    expected = pf.randomized_divergence(low, 4, rng=0).value
    assert pf.randomized_divergence(high, 4, rng=0).value == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("top", [1e3, 1e4, 1e5])
def test_kac_rice_near_a_tie(top):
    z = np.array([top, top - 5 / top, 3])
    expected = np.exp(stats.norm.logsf(z[0]) - stats.norm.logsf(z[1]))
    assert pf.kac_rice_test(pf.Problem(None, z, pf.lasso(3)), 1).p_value == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("K", [pf.nuclear_norm((2, 2)), opaque(pf.lasso(4))], ids=repr)
def test_kac_rice_refuses_a_tie_that_it_cannot_resolve(K):
    with pytest.raises(pf.ConvergenceError, match="nearly tied"):
        pf.kac_rice_test(pf.Problem(None, [1e4, 0, 0, 1e4 - 5e-4], K), 1)


def test_kac_rice_for_a_long_trend():
    signal, D = np.random.default_rng(1).normal(size=400), np.diff(np.eye(400), 3, axis=0)
    expected = pf.kac_rice_test(pf.Problem(np.linalg.pinv(D), signal, pf.lasso(397)), 1).p_value
    found = pf.kac_rice_test(pf.Problem(None, signal, pf.lasso(397).compose(D)), 1).p_value
    assert found == pytest.approx(expected, rel=1e-4)


def test_wide_problems_need_no_square_matrix():
    p = 20_000
    wide = np.random.default_rng(1).normal(size=(10, p))
    tracemalloc.start()
    fused = pf.kac_rice_test(pf.Problem(wide, NOISE[:10], pf.fused_lasso(p)), 1)
    volumes = pf.intrinsic_volumes(pf.Box(np.zeros(p), np.arange(p) < 1.0)).value
    for call in [
        lambda: pf.kac_rice_test(pf.Problem(wide, NOISE[:10], pf.Ball(p)), 1),
        lambda: pf.spacing_test(pf.Problem(None, wide[0, :13_000], pf.lasso(13_000)), 1),
        lambda: pf.positive_test(wide, NOISE[:10], 1),
        lambda: pf.cone_curvatures(pf.Orthant(p)),
        lambda: pf.error_bound(wide, pf.slope(np.linspace(2, 1, p)), wide[0], 1),
    ]:
        with pytest.raises(ValueError, match=r"limit of|at most"):
            call()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2e8
    sums = np.cumsum(wide[:, ::-1], axis=1)
    expected = pf.kac_rice_test(pf.Problem(sums, NOISE[:10], pf.lasso(p, np.arange(p) < p - 1)), 1)
    assert fused.p_value == pytest.approx(expected.p_value, rel=1e-6)
    assert volumes[:3].tolist() == [1, 1, 0]
