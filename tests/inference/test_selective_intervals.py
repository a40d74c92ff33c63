import pickle
from pathlib import Path

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats
from scipy.sparse.linalg import aslinearoperator
from selection_oracle import check_row, sorted_ties, stretches, upper_tail, zeros_of

import polarfit as pf

P = 6
EYE = np.eye(P)
JUMPS, KINKS = np.diff(EYE, axis=0), np.diff(EYE, 2, axis=0)
CYCLES = np.vstack([JUMPS, EYE[0] - EYE[2], EYE[3] - EYE[5]])
PAIRS, ZEROS = np.arange(P) // 2, zeros_of(EYE)
SETS = {
    "lasso": (pf.lasso(P), ZEROS),
    "group": (pf.group_lasso(PAIRS), ZEROS),
    "sparse group": (pf.sparse_group_lasso(PAIRS, weights=0.5, l1_weight=0.5), ZEROS),
    "fused": (pf.fused_lasso(P), zeros_of(JUMPS)),
    "sparse fused": (pf.fused_lasso(P) + 0.4 * pf.lasso(P), zeros_of(np.vstack([EYE, JUMPS]))),
    "weighted fused": (pf.fused_lasso(P) + pf.lasso(P, np.linspace(0.2, 2, P)), zeros_of(np.vstack([EYE, JUMPS]))),
    "trend": (0.3 * pf.trend_filter(P), zeros_of(KINKS)),
    "graph": (0.5 * pf.generalized_lasso(CYCLES), zeros_of(CYCLES)),
    "slope": (pf.slope(np.linspace(1.5, 0.5, P)), sorted_ties),
    "isotonic": (pf.isotonic(P, increasing=False), zeros_of(JUMPS)),
    "latent": (pf.latent_group_lasso([[0, 1, 2], [2, 3], [4, 5]]), ZEROS),
    "overlapping": (pf.group_lasso([[0, 1, 2], [2, 3], [3, 4, 5]], weights=1), ZEROS),
    "l1.5 groups": (pf.product(*[pf.Ball(2, q=3)] * 3), ZEROS),
    "exclusive": (pf.from_support(P, lambda b: 2 * cp.norm(cp.hstack([cp.norm1(b[:3]), cp.norm1(b[3:])]))), ZEROS),
}
rng = np.random.default_rng(0)
X = rng.normal(size=(30, P)) + 0.7 * rng.normal(size=(30, 1))
X /= np.linalg.norm(X, axis=0)
y = X @ [4, 3, 0, 0, -1, 0] + rng.normal(size=30)
NUMBERS = ["estimate", "lower", "upper", "p_value"]
QUICK = [("lasso", 0.3, "model"), ("group", 0, "signs"), ("sparse fused", 0.3, "signs"), ("slope", 0, "signs")]


def check_last_row(problem, rule, condition="signs"):
    fit = problem.solve(1)
    row = pf.selective_intervals(fit, 1, 0.8, condition=condition).iloc[-1]
    check_row(fit, rule, row, EYE[int(row.variable)], whole=condition == "model")


@pytest.mark.parametrize(
    ("name", "ridge", "condition"),
    [
        pytest.param(name, *options, marks=() if (name, *options) in QUICK else pytest.mark.slow)
        for name in SETS
        for options in [(0, "signs"), (0.3, "signs"), (0.3, "model")]
        if name in ("lasso", "group", "trend", "sparse fused", "slope") or options == (0.3, "signs")
    ],
)
def test_against_brute_force(name, ridge, condition):
    K, rule = SETS[name]
    check_last_row(pf.Problem(X, y, K, ridge=ridge), rule, condition)


TOWARD = np.array([1, 0, 0.5, 0, 0, -0.5])


@pytest.mark.parametrize(
    ("options", "rule"),
    [
        ({"toward": TOWARD}, lambda b: EYE[np.abs(b - TOWARD) < 1e-8]),
        pytest.param({"ridge": 0.2 * JUMPS.T @ JUMPS}, ZEROS, marks=pytest.mark.slow),
        pytest.param(
            {"constraints": pf.bounds(-1, 2)},
            lambda b: EYE[np.abs(b[:, None] - [-1, 0, 2]).min(axis=1) < 1e-8],
            marks=pytest.mark.slow,
        ),
        pytest.param(
            {"constraints": lambda b: [cp.sum(b) == 6]},
            lambda b: np.vstack([ZEROS(b), np.ones(P)]),
            marks=pytest.mark.slow,
        ),
        pytest.param({"constraints": lambda b: [cp.norm(b) <= 3]}, ZEROS, marks=pytest.mark.slow),
    ],
    ids=["toward", "ridge matrix", "bounds", "sum", "ball"],
)
def test_other_terms_against_brute_force(options, rule):
    check_last_row(pf.Problem(X, y, pf.lasso(P), **options), rule)


@pytest.mark.parametrize("K", [pf.lasso(2), pf.from_support(2, lambda b: cp.norm1(b))], ids=["named", "written"])
def test_the_model_alone_for_soft_thresholding(K):
    row = pf.selective_intervals(pf.Problem(None, [2.5, 1], K).solve(2), 1, 0.9, condition="model").iloc[0]
    pieces = np.array([[-np.inf, -4.5], [-0.5, 0], [0, np.inf]])
    tails = [upper_tail(stats.norm, 2.5 - mean, pieces) for mean in (row.lower, row.upper)]
    np.testing.assert_allclose([*tails, row.p_value], [0.05, 0.95, stats.norm.sf(2.5) / stats.norm.sf(2)])


def test_against_r():
    """fixedLassoInf of selectiveInference 1.2.5, in multiple precision, with its grid refined to about 1e-9."""
    data = np.loadtxt(Path(__file__).parents[1] / "data" / "selective_intervals.csv", delimiter=",")
    fit = pf.Problem(data[:, :-1], data[:, -1], pf.lasso(12), intercept=True).solve(14)
    table = pf.selective_intervals(fit, 1, 0.9, "one-sided")
    expected = {
        "variable": [0, 2, 3, 6, 9],
        "p_value": [0.18092594, 0.03343541, 0.05461435, 0.59822042, 0.79592932],
        "lower": [-0.52379995, 0.04269921, -0.01082822, -0.20590367, -2.19029356],
        "upper": [1.32981873, 0.54562084, 1.09072524, 0.68581494, 0.21889046],
    }
    np.testing.assert_allclose(table[list(expected)], pd.DataFrame(expected), atol=1e-7)


def test_two_bounds_are_two_models():
    fit = pf.Problem(None, [1.5, 0.3], pf.lasso(2), constraints=pf.bounds(-1, 1)).solve(0.1)
    row = pf.selective_intervals(fit, 1, condition="model").iloc[0]
    pieces = np.array([[-1.4, -0.4], [-0.2, 0], [0, 0.8]])
    assert (row.variable, row.p_value) == (1, pytest.approx(2 * upper_tail(stats.norm, 0.3, pieces)))


def test_without_selection_an_estimated_sigma_gives_t_and_f():
    fit = pf.Problem(X, y, pf.group_lasso(PAIRS), intercept=True).solve(0)
    full = np.c_[X, np.ones(30)]
    coef, (squares,), *_ = np.linalg.lstsq(full, y)
    errors = np.sqrt(squares / 23 * np.linalg.inv(full.T @ full).diagonal()[:P])
    table = pf.selective_intervals(fit, level=0.9)
    np.testing.assert_allclose(table.upper, coef[:P] + stats.t.ppf(0.95, 23) * errors)
    np.testing.assert_allclose(table.p_value, 2 * stats.t.sf(np.abs(coef[:P]) / errors, 23))
    rise = np.linalg.lstsq(full[:, 2:], y)[1][0] - squares
    assert pf.selective_group_tests(fit).p_value[0] == pytest.approx(stats.f.sf(rise / 2 / (squares / 23), 2, 23))


def test_an_estimated_sigma_truncates_a_t_on_its_circle():
    design, response = np.eye(20)[:, :1], np.r_[2.5, np.resize([1.0, -1.0], 19)]
    p_value = pf.selective_intervals(
        pf.Problem(design, response, pf.lasso(1)).solve(2), alternative="one-sided"
    ).p_value
    limit = 2 / np.sqrt((response @ response - 2**2) / 19)
    assert p_value[0] == pytest.approx(stats.t.sf(2.5, 19) / stats.t.sf(limit, 19))


def test_group_test_against_brute_force():
    fit = pf.Problem(X, y, SETS["group"][0]).solve(0.5)
    row = pf.selective_group_tests(fit, 1).iloc[-1]
    kept = [j for j in np.flatnonzero(fit.coef) if j not in row.group]
    part = np.subtract(*(X[:, used] @ np.linalg.lstsq(X[:, used], y)[0] for used in (kept + list(row.group), kept)))
    length = np.linalg.norm(part)
    pieces = stretches(fit, ZEROS, part / length, False, np.arange(0.5, 7, 0.5))
    assert (row.df, row.statistic) == (2, pytest.approx(length**2))
    assert row.p_value == pytest.approx(upper_tail(stats.chi(2), length, pieces), abs=1e-5)


def test_a_factor_with_all_its_levels_is_tested_but_has_no_coefficients():
    levels = np.arange(30) % 3
    design = pd.DataFrame(np.c_[np.eye(3)[levels], X[:, 0]], columns=["a", "b", "c", "x"])
    fit = pf.Problem(design, y + levels, pf.group_lasso([["a", "b", "c"], ["x"]]), intercept=True).solve(0.5)
    table = pf.selective_group_tests(fit, 1)
    assert (table.group.tolist(), table.df.tolist()) == ([("a", "b", "c"), ("x",)], [2, 1])
    with pytest.raises(ValueError, match=r"collinear.*'a'"):
        pf.selective_intervals(fit, 1)
    row = pf.selective_intervals(fit, 1, contrasts={"c - a": {"c": 1, "a": -1}}).iloc[0]
    coef = np.linalg.lstsq(design, y + levels)[0]
    assert (row.variable, row.estimate) == ("c - a", pytest.approx(coef[2] - coef[0]))


def test_change_points_and_knots():
    signal = np.repeat([0.0, 3, 1], 20) + np.random.default_rng(1).normal(size=60)
    fit = pf.Problem(None, signal, pf.fused_lasso(60)).solve(6)
    starts = np.flatnonzero(np.diff(fit.coef)) + 1
    means = [part.mean() for part in np.split(signal, starts)]
    levels, jumps = (pf.selective_intervals(fit, 1, contrasts=kind) for kind in (None, "jumps"))
    assert (levels.variable.tolist(), jumps.variable.tolist()) == ([0, *starts], list(starts))
    assert levels.attrs["tied"][0] == tuple(range(starts[0]))
    np.testing.assert_allclose(levels.estimate, means)
    np.testing.assert_allclose(jumps.estimate, np.diff(means))
    for D in (differences := np.diff(np.eye(60), axis=0), sparse.csr_array(differences)):
        np.testing.assert_allclose(pf.selective_intervals(fit, 1, contrasts=D)[NUMBERS], jumps[NUMBERS])

    at = np.cumsum(np.random.default_rng(2).uniform(0.5, 2, 60))
    trend = pf.Problem(None, signal, pf.trend_filter(60, positions=at)).solve(30)
    table = pf.selective_intervals(trend, 1, contrasts="kinks")
    hinges = np.c_[np.maximum(at[:, None] - at[table.variable], 0), at, np.ones(60)]
    np.testing.assert_allclose(hinges @ np.linalg.lstsq(hinges, trend.coef)[0], trend.coef, atol=1e-9)
    np.testing.assert_allclose(table.estimate, np.linalg.lstsq(hinges, signal)[0][:-2])


def test_only_a_sign_that_is_conditioned_on_gives_a_one_sided_test():
    fit = pf.Problem(None, [5, 5.2, 1, 1.1], pf.fused_lasso(4)).solve(1)
    for contrasts, ratio in [("jumps", 0.5), (None, 1)]:
        one, two = (pf.selective_intervals(fit, 1, 0.9, side, contrasts).p_value for side in ("one-sided", "two-sided"))
        np.testing.assert_allclose(one, ratio * two)


def test_weights_offsets_and_storage_do_not_matter():
    weights, offset, K = np.linspace(0.2, 3, 30), np.linspace(-1, 1, 30), SETS["sparse group"][0]
    root = np.sqrt(weights)
    plain = pf.Problem(np.c_[root[:, None] * X, root], root * y, pf.product(K, pf.lasso(1, 0)))
    expected = pf.selective_intervals(plain.solve(1), 1)[NUMBERS][:-1]
    for design in (X, sparse.csr_array(X)):
        problem = pf.Problem(design, y + offset, K, intercept=True, sample_weight=weights, offset=offset)
        np.testing.assert_allclose(pf.selective_intervals(problem.solve(1), 1)[NUMBERS], expected, rtol=1e-6)


def test_several_responses_are_one_stacked_problem():
    Y = pd.DataFrame({"first": y, "second": y[::-1]})
    table = pf.selective_intervals(pf.Problem(X, Y, pf.row_groups((P, 2))).solve(2), 1)
    stacked = pf.Problem(np.kron(X, np.eye(2)), Y.to_numpy().ravel(), pf.row_groups((P, 2)))
    np.testing.assert_allclose(table[NUMBERS], pf.selective_intervals(stacked.solve(2), 1)[NUMBERS], rtol=1e-6)
    assert table.variable[1] == (table.variable[0][0], "second")


def test_an_empty_model_has_no_rows():
    for K in (pf.lasso(P), SETS["group"][0]):
        fit = pf.Problem(X, y, K).solve(1e3)
        assert pf.selective_intervals(fit, 1).shape == (0, 5)
        assert pf.selective_group_tests(fit, 1, groups=PAIRS).shape == (0, 4)


def test_every_table_says_what_it_covers():
    problem = pf.Problem(X, y, pf.lasso(P))
    fit = problem.solve(1)
    for table, guarantee in [
        (pf.selective_intervals(fit), "exact"),
        (pf.selective_intervals(fit, pf.estimate_sigma(fit)), "approximate"),
        (pf.fission_intervals(problem, 1, lambda noisy: noisy.solve(1)), "exact"),
        (pf.covariance_test(problem), "asymptotic"),
        (pf.spacing_test(problem, 1), "conservative"),
        (pf.multi_split(problem, 1, 2), "conservative"),
    ]:
        table = pickle.loads(pickle.dumps(table)).round(2)
        assert table.attrs["guarantee"] == guarantee
        assert f"{guarantee.capitalize()}: " in repr(table)
        assert table.attrs["covers"].replace("'", "&#x27;") in table._repr_html_()


@pytest.mark.parametrize(
    ("change", "options", "words"),
    [
        ({"K": pf.nuclear_norm((3, 2))}, {}, "fission_intervals"),
        ({"loss": pf.quantile(0.5)}, {}, "quantile"),
        ({"loss": pf.huber(1)}, {}, "huber"),
        ({"X": aslinearoperator(X)}, {}, "selective_intervals is not available with a LinearOperator"),
        ({"rows": np.arange(12)}, {"sigma": None}, "only 6 residual.*pass sigma"),
        ({"rows": np.arange(5)}, {"sigma": None}, "pass sigma"),
        ({}, {"condition": "all"}, "condition"),
        ({}, {"condition": "model", "alternative": "one-sided"}, "sign was chosen"),
        ({}, {"contrasts": "steps"}, "jumps"),
        ({}, {"contrasts": np.eye(3)}, "each of the 6"),
        ({}, {"contrasts": {"d": {9: 1}}}, r"\[9\]"),
    ],
)
def test_refusals(change, options, words):
    fit = pf.Problem(X, y, pf.lasso(P)).replace(**change).solve(0.5)
    with pytest.raises(ValueError, match=words):
        pf.selective_intervals(fit, **({"sigma": 1} | options))


@pytest.mark.parametrize(
    "index",
    [pd.RangeIndex(1, 7), pd.date_range("2020", periods=6), pd.MultiIndex.from_product([["a", "b"], [1, 2, 3]])],
)
def test_a_signal_keeps_its_labels(index):
    """Positions would pick the wrong entries of `fit.coef`, which has the labels."""
    signal = pd.Series([0, 0.2, 8, 8.3, 1, 1.2], index)
    problem = pf.Problem(None, signal, pf.fused_lasso(6))
    fit, plain = problem.solve(1), pf.Problem(None, signal.to_numpy(), problem.K).solve(1)
    jumps = pf.selective_intervals(fit, 1, contrasts="jumps")
    assert jumps.variable.tolist() == [index[2], index[4]]
    np.testing.assert_allclose(jumps[NUMBERS], pf.selective_intervals(plain, 1, contrasts="jumps")[NUMBERS])
    assert pf.selective_intervals(fit, 1).attrs["tied"][index[2]] == (index[2], index[3])
    for contrast in (pd.Series(JUMPS[1], index)[::-1], {"rise": {index[2]: 1, index[1]: -1}}):
        np.testing.assert_allclose(pf.selective_intervals(fit, 1, contrasts=contrast)[NUMBERS], jumps[NUMBERS][:1])
    spikes = problem.replace(K=pf.lasso(6))
    for test in (pf.covariance_test, pf.spacing_test, pf.forward_stepwise):
        assert test(spikes, 1, steps=2).variable.tolist() == [index[3], index[2]]
    table = pf.fission_intervals(spikes, 0.1, lambda noisy: noisy.solve(4), rng=0)
    assert table.variable.tolist() == [index[2], index[3]]
