import runpy
from pathlib import Path

import cvxpy as cp
import mpmath
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit

import polarfit as pf
from polarfit.inference.selection.resampling import combine_splits
from polarfit.inference.selection.truncated import Law, tail_log_odds

CALIBRATION = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks" / "calibration.py"))
ROOT = np.linalg.cholesky([[1, 1.5], [1.5, 4]])


def opaque(K):
    """The same set, known only through CVXPY constraints. An idle ball hides a bounded one from presolve."""
    if not K.normal_form.C.bounded:
        return pf.from_constraints(K.dim, K.constraints)
    return pf.from_constraints(K.dim, lambda u: [*K.constraints(u), cp.norm(u) <= 1000])


@pytest.mark.parametrize("route", [lambda K: K, opaque], ids=["closed form", "conic"])
@pytest.mark.parametrize(
    ("X", "y", "K", "expected"),
    [
        (ROOT.T, np.linalg.solve(ROOT, [2, 1]), pf.lasso(2), 0.107252),
        (None, [0, 3, 2, 0], pf.group_lasso([0, 0, 1, 1]), np.exp(-2.5)),
        (None, (np.eye(4, 3) * [4, 2, 1]).ravel(), pf.nuclear_norm((4, 3)), 0.042847),
        (None, [1, 3, 2, 6], pf.fused_lasso(4), 0.006389),
        (None, [1, 2, 2], pf.Ball(3), stats.chi.sf(3, 3)),
        (None, [-1, -2], pf.lasso(2) + pf.nonnegative(2), 1),
        (np.eye(2)[:, [0, 0, 1]], [3, 2], pf.lasso(3), stats.norm.sf(3) / stats.norm.sf(2)),
        (np.eye(4)[:, [0, 1, 0, 1, 2, 3]], [0, 3, 2, 0], pf.group_lasso([0, 0, 1, 1, 2, 2]), np.exp(-2.5)),
        (np.eye(3)[:, [0, 1, 0, 1]], [3, 1, 5], pf.Ball(4), np.exp(-5)),
        (None, [2, -2, 1], pf.lasso(3), 1),
    ],
)
def test_kac_rice_check_values(X, y, K, expected, route):
    problem = pf.Problem(X, y, route(K))
    result = pf.kac_rice_test(problem, sigma=1)
    assert result.p_value == pytest.approx(expected, abs=2e-6)
    assert result.statistic == pytest.approx(problem.lambda_max(), abs=1e-9)


@pytest.mark.parametrize("name", ["group", "nuclear", "slope", "fused"])
def test_kac_rice_routes_agree_at_any_scale(name):
    X, K = CALIBRATION["design"]("correlated"), CALIBRATION["SETS"][name]
    y = np.random.default_rng(0).normal(size=60)
    expected = pf.kac_rice_test(pf.Problem(X, y, K, intercept=True), 1).p_value
    for other in (1e-4 * K, opaque(K)):
        scaled = pf.Problem(1e-6 * X, 1e9 * y, other, intercept=True)
        assert pf.kac_rice_test(scaled, 1e9).p_value == pytest.approx(expected, abs=1e-5)


def test_kac_rice_far_in_the_tail_and_in_high_dimension():
    for dim, length in [(3, 30), (400, 22), (400, 15)]:
        result = pf.kac_rice_test(pf.Problem(None, np.full(dim, length / np.sqrt(dim)), pf.Ball(dim)), 1)
        assert result.p_value == pytest.approx(stats.chi.sf(length, dim), rel=1e-5, abs=0)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "design", "expected"),
    [
        ("covariance", "orthogonal", 0.063),
        ("covariance, ridge 1, standardized", "orthogonal", 0.061),
        ("forward stepwise (invalid)", "orthogonal", 1 - 0.95**12),
        ("spacing, step 1", "correlated", 0.05),
        ("Kac-Rice, group", "wide", 0.05),
        ("Kac-Rice, nuclear", "unequal norms", 0.05),
    ],
)
def test_a_sample_of_the_calibration(method, design, expected):
    rate, _ = CALIBRATION["rate"](method, design, 400)
    assert abs(rate - expected) < 3 * np.sqrt(expected * (1 - expected) / 400)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["fused, jumps, model alone", "fission, adaptive and tuned", "interval, logistic"])
def test_a_sample_of_the_calibration_after_selection(method):
    (size, _), (coverage, _), _ = CALIBRATION["after_selection"](method, "correlated", 150)
    assert size < 0.05 + 3 * np.sqrt(0.05 * 0.95 / 100)
    assert abs(coverage - 0.9) < 3 * np.sqrt(0.9 * 0.1 / 100)


def test_spacing_on_orthonormal_columns():
    knots = np.array([np.inf, 3, 2, 0.5, 0])
    tails = stats.norm.sf(knots / 2)
    table = pf.spacing_test(pf.Problem(None, [-2, 3, 0.5], pf.lasso(3)), sigma=2)
    np.testing.assert_allclose(table.p_value, (tails[1:-1] - tails[:-2]) / (tails[2:] - tails[:-2]))
    assert table.variable.tolist() == [1, 0, 2]


def test_truncated_normal_check_values():
    assert expit(tail_log_odds(2.5, 0.5, np.inf)) == pytest.approx(0.272951, abs=1e-6)
    assert expit(tail_log_odds(40, 0.1, np.inf)) == pytest.approx(0.0183615, abs=1e-7)
    assert [2.5 + Law([(0, 0.5)], [(0, np.inf)]).mean_at_tail(tail) for tail in (0.05, 0.95)] == pytest.approx(
        [-3.57869, 3.94064], abs=1e-5
    )


@pytest.mark.parametrize("z", [-700, -3, 0, 0.2, 500, 1e6])
@pytest.mark.parametrize(("below", "above"), [(1e-4, 2), (1, 1e-3), (np.inf, 0.01), (0.5, np.inf)])
def test_tails_against_high_precision(z, below, above):
    with mpmath.workdps(60):
        sign, z = (1 if z < 0 else -1), mpmath.mpf(z)
        low, at, high = (mpmath.ncdf(sign * (z + shift)) for shift in (-below, 0, above))
        assert tail_log_odds(float(z), below, above) == pytest.approx(
            float(mpmath.log((high - at) / (at - low))), rel=1e-9
        )


def test_other_check_values():
    p_values = [0.001, 0.01, 0.2, 0.03, 0.6, 0.9]
    assert [pf.forward_stop(p_values, alpha) for alpha in (0.0001, 0.05, 0.07)] == [0, 2, 4]
    assert combine_splits(np.array([0.001, 0.004, 0.03, 1])) == pytest.approx(0.015983, abs=1e-6)


def test_intervals_are_in_the_units_of_x():
    rng = np.random.default_rng(0)
    X, y, units = rng.normal(size=(30, 4)), rng.normal(size=30), np.array([1, 10, 100, 1000])
    first, second = (
        pf.selective_intervals(pf.Problem(data, y, pf.lasso(4), intercept=True, standardize=True).solve(0.1), 1)
        for data in (X, X * units + 5)
    )
    np.testing.assert_allclose(second.upper * units[second.variable], first.upper)
    np.testing.assert_allclose(first.estimate, np.linalg.lstsq(np.c_[X[:, first.variable], np.ones(30)], y)[0][:-1])


@pytest.fixture
def sparse_truth():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 30))
    return pf.Problem(X, X[:, :3] @ [3, -2, 2] + rng.normal(size=80), pf.lasso(30), intercept=True)


def test_resampling_finds_the_signals_with_any_number_of_workers(sparse_truth):
    one, two = (pf.multi_split(sparse_truth, splits=6, rng=1, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one, two)
    assert np.flatnonzero(one.p_value < 0.05).tolist() == [0, 1, 2]
    one, two = (pf.stability_selection(sparse_truth, subsamples=30, rng=1, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one.frequencies, two.frequencies)
    assert one.selected == [0, 1, 2]


@pytest.mark.parametrize(
    "K", [pf.lasso(30), pf.group_lasso(np.arange(30) // 2), opaque(pf.group_lasso(np.arange(30) // 2))]
)
def test_relaxed_fit_is_least_squares_on_the_support(sparse_truth, K):
    fit = sparse_truth.replace(K=K).solve(20)
    expected = np.linalg.lstsq(np.c_[fit.problem.X[:, fit.coef != 0], np.ones(80)], fit.problem.y)[0][:-1]
    assert len(expected) < 20
    np.testing.assert_allclose(pf.relaxed_fit(fit).coef[fit.coef != 0], expected, atol=1e-11)


def test_assumptions_that_visibly_fail_are_refused(sparse_truth):
    tuned = pf.tune(sparse_truth, "bic")
    for call, words in [
        (lambda: pf.selective_intervals(tuned.fit, 1), "tuned"),
        (lambda: pf.selective_intervals(sparse_truth.solve(tuned.lam_1se), 1), "multi_split"),
        (lambda: pf.selective_intervals(pf.Problem([[1, 1]], [3], pf.lasso(2)).solve(1), 1), "not unique"),
        (lambda: pf.spacing_test(sparse_truth.replace(ridge=1), 1), "covariance_test"),
        (lambda: pf.spacing_test(sparse_truth.replace(K=pf.Ball(30)), 1), "kac_rice_test"),
        (lambda: pf.kac_rice_test(sparse_truth.replace(K=pf.nearly_isotonic(30)), 1), "cone_test"),
        (
            lambda: pf.kac_rice_test(sparse_truth.replace(K=pf.from_support(30, lambda b: cp.sum(cp.pos(b)))), 1),
            "cone_test",
        ),
        (lambda: pf.kac_rice_test(sparse_truth.replace(y=sparse_truth.y > 0, loss="logistic"), 1), "squared"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
