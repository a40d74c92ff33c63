"""Inputs that can fool a certificate. Each has a twin on clean data with the same answer."""

import cvxpy as cp
import numpy as np
import pytest
from scipy import sparse

import polarfit as pf

P = 6
SETS = {
    "lasso": pf.lasso(P),
    "free column": pf.lasso(P, [0, 1, 1, 1, 1, 1]),
    "groups": pf.group_lasso([0, 0, 1, 1, 2, 2]),
    "fused": pf.lasso(P) + pf.fused_lasso(P),
    "written": pf.from_support(P, cp.norm1),
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def responses(z, rng):
    """For each loss, a response in which the row with the largest z is fitted better as its first column grows."""
    counts = rng.poisson(np.exp(-z / 2)) * (z < z.max())
    return {"logistic": z > 0, "cox": np.c_[np.exp(-z), np.ones(len(z))], "poisson": counts}


@pytest.mark.slow
@pytest.mark.parametrize(("big", "layout"), [(1e7, sparse.csr_array), (99999999999, np.asarray)])
@pytest.mark.parametrize("loss", ["logistic", "cox", "poisson"])
@pytest.mark.parametrize("name", SETS)
def test_a_huge_x_on_the_right_side_changes_nothing(rng, name, loss, big, layout):
    X = rng.normal(size=(50, P))
    z = 1.5 * X[:, 0] + rng.normal(size=50)
    y, row, options = responses(z, rng)[loss], np.argmax(z), {"loss": loss, "intercept": loss != "cox"}
    expected = pf.Problem(np.delete(X, row, 0), np.delete(y, row, 0), SETS[name], **options).solve(1)
    X[row, 0] = big
    problem = pf.Problem(layout(X), y, SETS[name], **options)
    np.testing.assert_allclose(problem.solve(1).coef, expected.coef, atol=1e-9)
    assert pf.check_kkt(problem, 1, expected.coef).ok
    assert not pf.check_kkt(problem, 1, expected.coef * [1e-9, 1, 1, 1, 1, 1]).ok


@pytest.mark.parametrize("big", [1e9, 1e20])
def test_a_huge_row_pins_its_own_coefficient_alone(rng, big):
    X, y = rng.normal(size=(40, P)), rng.normal(size=40)
    expected = pf.Problem(X[1:, 1:], y[1:] - 2 * X[1:, 0], pf.lasso(P - 1), intercept=True).solve(3)
    X[0], y[0] = big * np.eye(P)[0], 2 * big
    try:
        fit = pf.Problem(X, y, pf.lasso(P), intercept=True).solve(3)
    except pf.ConvergenceError as error:
        assert big > 1e9 and "row 0" in str(error)
    else:
        np.testing.assert_allclose(fit.coef, [2, *expected.coef], atol=1e-8)


@pytest.mark.slow
@pytest.mark.parametrize("K", [pf.total_variation((15, 15)), pf.fused_lasso(225), pf.trend_filter(225)], ids=repr)
@pytest.mark.parametrize("big", [1e9, 9.96921e36])
def test_the_height_of_a_spike_does_not_reach_other_points(rng, K, big):
    y, rest = np.sin(np.arange(225) / 9) + rng.normal(size=225) / 3, np.arange(225) != 107
    low, high = np.where(rest, y, 1e3), np.where(rest, y, big)
    expected = pf.Problem(None, low, K).solve(0.5).coef
    try:
        problem = pf.Problem(None, high, K)
        np.testing.assert_allclose(problem.solve(0.5).coef[rest], expected[rest], atol=1e-9)
    except pf.ConvergenceError as error:
        assert big > 1e9 and "y is 9.96921e+36 in row 107" in str(error)
        with pytest.raises(pf.ConvergenceError):
            K.prox(high, 0.5)
    else:
        assert not pf.check_kkt(problem, 0.5, np.where(rest, y, problem.solve(0.5).coef)).ok


@pytest.mark.slow
@pytest.mark.parametrize("closeness", [1e-4, 1e-7, 1e-10, 1e-12])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("K", [pf.lasso(4, [0, 0, 1, 1]), pf.fused_lasso(2).on([2, 3], 4)], ids=repr)
def test_the_gap_is_a_bound_on_nearly_collinear_columns(rng, K, loss, closeness):
    a, d, *others = rng.normal(size=(4, 50))
    X, y = np.c_[a, a + closeness * d, *others], d + rng.logistic(size=50)
    y, same_span = y > 0 if loss == "logistic" else y, np.c_[a, (X[:, 1] - a) / closeness, *others]
    best = pf.Problem(same_span, y, K, loss).solve(1).objective
    try:
        certificate = pf.Problem(X, y, K, loss).solve(1).certificate
    except pf.ConvergenceError as error:
        assert closeness < 1e-4 and "column 0 and column 1" in str(error) and "error.fit" in str(error)
        certificate = error.fit.certificate
    assert certificate.dual_objective <= best * (1 + 1e-14 / closeness)


@pytest.mark.parametrize("sideways", [2, 1e-2, 1e-6, 1e-8, 1e-9])
def test_an_unattained_minimum_is_never_a_wrong_answer(sideways):
    tangent = pf.SecondOrderCone(3) & pf.Subspace([[1, 0], [0, 1], [1, 0]])
    with pytest.raises(pf.ConvergenceError, match="only touch") as caught:
        pf.Problem(None, [1, sideways, 1], tangent).solve(1)
    np.testing.assert_allclose(caught.value.fit.coef, [0, sideways, 0], atol=1e-2)


def test_counts_that_the_intercept_fits_exactly(rng):
    problem = pf.Problem(rng.normal(size=(30, 3)), np.full(30, 3), pf.lasso(3), "poisson", intercept=True)
    fit = problem.solve(1)
    assert (problem.lambda_max(), *fit.coef, fit.intercept) == pytest.approx((0, 0, 0, 0, np.log(3)), abs=0, rel=1e-15)


@pytest.mark.parametrize("weight", [0, 1])
@pytest.mark.parametrize("level", [3e6, 1e11])
def test_check_kkt_sees_past_a_level(rng, level, weight):
    X = np.c_[np.ones(100), rng.normal(size=(100, 5))]
    y = level + 0.5 * X[:, 1] + rng.normal(size=100)
    problem = pf.Problem(X, y, pf.lasso(P, [weight, 1, 1, 1, 1, 1]))
    assert not pf.check_kkt(problem, 5, [y.mean(), 0, 0, 0, 0, 0]).ok
    assert pf.check_kkt(problem, 5, problem.solve(5).coef).ok


@pytest.mark.parametrize("loss", ["logistic", "multinomial"])
@pytest.mark.parametrize("seed", range(4))
def test_check_kkt_finds_the_intercept_under_a_long_tail(seed, loss):
    rng = np.random.default_rng(seed)
    X = np.c_[np.exp(3 * rng.normal(size=200)), rng.normal(size=(200, 2))]
    y = np.digitize(3 * X[:, 0] - 3 + rng.logistic(size=200), [0] if loss == "logistic" else [-2, 1])
    problem = pf.Problem(X, y, pf.lasso(3), loss, intercept=True)
    assert pf.check_kkt(problem, 0.1, problem.solve(0.1).coef).ok


def mapped_sets(rng):
    turns = np.linalg.qr(rng.normal(size=(4, 3, 3)))[0]
    ellipsoids = [[pf.Ellipsoid(Q * np.geomspace(1, least, 3) @ Q.T) for Q in turns] for least in (0.1, 1e-8)]
    return {
        "ellipsoids": pf.product(*ellipsoids[0]),
        "thin ellipsoids": pf.product(*ellipsoids[1]),
        "ellipsoids on differences": pf.product(*ellipsoids[0][:3]).compose(np.diff(np.eye(12), axis=0)[:9]),
        "polytopes": pf.product(*(pf.Polytope(np.r_[Q, -Q]) for Q in turns)),
        "trace lasso": pf.nuclear_norm((12, 12)).compose(
            np.einsum("ij,jk->ijk", np.eye(12) + 0.1, np.eye(12)).reshape(-1, 12)
        ),
    }


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
@pytest.mark.parametrize("name", mapped_sets(np.random.default_rng(0)))
def test_zeros_and_ties_under_a_map_are_exact(rng, name, method):
    K, X = mapped_sets(rng)[name], rng.normal(size=(60, 12))
    problem = pf.Problem(X, X[:, :3].sum(axis=1) + rng.normal(size=60), K)
    gaps = np.diff(np.sort(np.abs([0, *problem.solve(0.6 * problem.lambda_max(), method).coef])))
    assert (gaps == 0).any()
    assert gaps[gaps > 0].min() > 1e-7


HEAD, POOLED = [0.0, 2, 1, 3, 5, 4], [0, 1.5, 1.5, 3, 4.5, 4.5]


@pytest.mark.parametrize(("identity", "method"), [(False, "auto"), (False, "cvxpy"), (True, "auto")])
@pytest.mark.parametrize("big", [1e12, 1e20, 9.96921e36])
def test_a_majority_of_fill_values_leaves_the_rest_exact(big, identity, method):
    problem = pf.Problem(np.eye(30) if identity else None, np.r_[HEAD, np.full(24, big)], pf.isotonic(30))
    np.testing.assert_allclose(problem.solve(0, method).coef[:6], POOLED, atol=1e-9)


@pytest.mark.parametrize("big", [1e12, 1e20])
def test_fill_values_are_not_taken_for_a_level(big):
    y = np.r_[np.add(HEAD, 0.1), np.full(3000, big)]
    np.testing.assert_allclose(pf.Problem(None, y, pf.isotonic(len(y))).solve(0).coef[:6] - 0.1, POOLED, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("big", [1e12, 1e20])
@pytest.mark.parametrize("K", [pf.nonnegative(30), pf.isotonic(30), pf.isotonic(30) + pf.lasso(30)], ids=repr)
def test_check_kkt_sees_past_a_majority_of_fill_values(rng, K, big):
    y = np.r_[2 + rng.normal(size=10), np.full(20, big)]
    problem = pf.Problem(None, y, K)
    coef = problem.solve(0.7).coef
    assert pf.check_kkt(problem, 0.7, coef).ok
    for head in (np.zeros(10), -y[:10], coef[:10] + 0.01):
        assert not pf.check_kkt(problem, 0.7, np.r_[head, coef[10:]]).ok


@pytest.mark.parametrize("big", [1e16, 1e20])
def test_check_kkt_accepts_a_shrinkage_that_rounding_hides(rng, big):
    problem = pf.Problem(None, np.r_[rng.normal(size=29), big], pf.fused_lasso(30))
    coef = problem.solve(0.7).coef
    assert pf.check_kkt(problem, 0.7, coef).ok
    assert not pf.check_kkt(problem, 0.7, coef + 0.01 * np.eye(30)[28]).ok


@pytest.mark.parametrize("layout", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("big", [1e15, -9.96921e36])
@pytest.mark.parametrize("cells", [np.s_[3], np.s_[3, :2], np.s_[3:5], np.s_[3:, :2]], ids=str)
def test_fill_values_that_hide_a_difference_of_columns_are_refused(rng, cells, big, intercept, layout):
    X, y = rng.normal(size=(100, 4)), rng.normal(size=100)
    X[cells] = big
    with pytest.raises(ValueError, match=r"column 0 of X is .* in row 3"):
        pf.Problem(layout(X), y, pf.lasso(4), intercept=intercept)


def test_fill_values_that_hide_nothing_are_fitted(rng):
    X, y = rng.normal(size=(40, 4)), rng.normal(size=40)
    expected = pf.Problem(X[3:, 2:], y[3:], pf.lasso(2), intercept=True).solve(1)
    X[0, 0] = X[1, 1] = X[2] = 1e15
    fit = pf.Problem(X, y, pf.lasso(4), intercept=True, sample_weight=np.arange(40) != 2).solve(1)
    np.testing.assert_allclose(fit.coef[2:], expected.coef, atol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("closeness", [1e-11, 1e-12, 1e-14])
@pytest.mark.parametrize("signal", [0, 1])
@pytest.mark.parametrize(("weights", "lam"), [([1, 1, 1, 1], 0), ([0, 0, 1, 1], 1), ([1, 1, 1, 1], 1e-20)])
def test_a_gain_that_hides_in_round_off_is_taken_or_refused(rng, weights, lam, signal, closeness):
    a, d, *others = rng.normal(size=(4, 25))
    X, noise = np.c_[a, a + closeness * d, *others], rng.normal(size=25)
    span = np.c_[X[:, [0, 2, 3]], d, np.ones(25)]
    y = a + (signal + 1e-3) * d + noise - span @ np.linalg.lstsq(span, noise)[0]
    try:
        fit = pf.Problem(X, y, pf.lasso(4, weights), intercept=True).solve(lam)
    except pf.ConvergenceError as error:
        assert "column 0 and column 1" in str(error) and not error.fit.certificate.ok
    else:
        assert fit.coef[1] * closeness == pytest.approx(signal + 1e-3, rel=0.1)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_columns_that_are_dependent_to_round_off_are_fitted(rng, loss):
    X, classes = rng.normal(size=(500, 3)), np.eye(3)[rng.integers(3, size=500)]
    y = X[:, 0] + rng.logistic(size=500) > 0
    expected = pf.Problem(np.c_[X, classes[:, 1:]], y, pf.lasso(5), loss, intercept=True).solve(0)
    wider = np.c_[X, classes, X[:, 0], X @ [0.1, 0.7, 3], 1.8 * X[:, 1] + 32]
    assert pf.Problem(wider, y, pf.lasso(9), loss, intercept=True).solve(0).objective == pytest.approx(
        expected.objective
    )


def test_a_constraint_can_hold_back_nearly_equal_columns(rng):
    a, d = rng.normal(size=(2, 25))
    fit = pf.Problem(np.c_[a, a + 1e-13 * d], 2 * a + d, pf.nonnegative(2)).solve(0)
    assert fit.coef.sum() == pytest.approx(2 + a @ d / (a @ a))


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
def test_a_level_in_a_cox_offset_cancels(rng, method):
    X, offset = rng.normal(size=(60, 4)), rng.integers(-4, 4, size=60) / 4
    y = np.c_[rng.exponential(np.exp(-X[:, 0])), np.ones(60)]
    fits = [pf.Problem(X, y, pf.lasso(4), "cox", offset=offset + level).solve(2, method) for level in (0, 1.7e9)]
    np.testing.assert_allclose(fits[1].coef, fits[0].coef, atol=1e-10)


@pytest.mark.parametrize("K", [pf.isotonic(225), pf.nearly_isotonic(225), pf.total_variation((15, 15))], ids=repr)
def test_a_prox_sees_past_a_majority_of_fill_values(rng, K):
    tail = rng.normal(size=75)
    low, high = (K.prox(np.r_[np.full(150, -size), tail], 0.7) for size in (1e3, 1e13))
    np.testing.assert_allclose(high[150:], low[150:], atol=1e-8)
