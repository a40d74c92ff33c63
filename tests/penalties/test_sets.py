import cvxpy as cp
import numpy as np
import pytest
from conformance import Capsule
from scipy import sparse

import polarfit as pf


@pytest.mark.parametrize("combine", [lambda A, B: A + B, lambda A, B: A & B, pf.hull])
def test_mismatch_names_both_operands(combine):
    with pytest.raises(ValueError, match=r"lasso\(3\) has dimension 3 and Ball\(4\) has dimension 4"):
        combine(pf.lasso(3), pf.Ball(4))


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: pf.lasso(3).compose(np.ones((2, 5))), r"\(2, 5\).*lasso\(3\)"),
        (lambda: np.ones((2, 5)) @ pf.lasso(3), r"\(2, 5\).*lasso\(3\)"),
        (lambda: pf.lasso(3).preimage(np.ones((2, 5))), r"\(2, 5\).*lasso\(3\)"),
        (lambda: pf.lasso(3).on([0, 1], 5), r"lasso\(3\).*\[0, 1\]"),
        (lambda: pf.lasso(2).on([0, 0], 5), "repeats"),
        (lambda: pf.lasso(2).support([1, 2, 3]), "dimension 2"),
        (lambda: -1 * pf.lasso(2), "negative"),
        (lambda: pf.lasso(2, [1, -1]), "negative"),
        (lambda: pf.lasso(2, [1, np.nan]), "NaN"),
        (lambda: pf.lasso(2.5), "integer"),
        (lambda: pf.Box([1], [0]), "empty"),
        (lambda: pf.Ball(2, q=0.5), "at least 1"),
        (lambda: pf.group_lasso([[0], [2]]), "index 1 is in no group"),
        (lambda: pf.group_lasso([[0, 3]], dim=3), "outside dimension"),
        (lambda: pf.slope([1, 2]), "must not increase"),
        (lambda: pf.tree_lasso([1, 0]), "cycle"),
        (lambda: pf.trend_filter(3, 1, [0, 2, 1]), "increasing"),
        (lambda: pf.Ellipsoid([[1, 2], [2, 1]]), "semidefinite"),
        (lambda: pf.Polyhedron([[1], [-1]], [-1, -1]), "empty"),
        (lambda: pf.from_constraints(2, lambda u: [cp.norm(u) >= 1]), "DCP"),
        (lambda: pf.from_constraints(2, lambda u: [u >= 1, u <= 0]), "empty"),
        (lambda: pf.from_constraints(2, lambda u: [u == cp.Variable(2, integer=True)]), "integer"),
        (lambda: pf.from_constraints(2, lambda u: cp.norm(u)), "list of CVXPY constraints"),
        (lambda: pf.from_support(2, cp.sum_squares), "homogeneous"),
        (lambda: pf.from_support(2, lambda b: cp.norm(b) + 1e-9), "homogeneous"),
        (lambda: pf.from_support(2, lambda b: -cp.norm(b)), "DCP"),
        (lambda: pf.Problem(None, [1, 2], pf.from_constraints(2, lambda u: [u >= 1])), "contain 0"),
        (lambda: pf.Problem(None, [1, 2], pf.Box([1e-12, 0], [1, 1])), "contain 0"),
        (lambda: pf.nuclear_norm((2, 2)).split(np.eye(2)), "not decomposable"),
    ],
)
def test_refusals(build, message):
    with pytest.raises((ValueError, TypeError), match=message):
        build()


def test_repr_is_the_expression():
    text = "(lasso(4) + 0.5 * fused_lasso(4)).polar() & hull(Ball(4, q=3), product(Orthant(1), Ball(3)))"
    assert repr(eval(text, vars(pf))) == text


def test_sets_keep_their_own_data():
    weights, D = np.ones(2), sparse.csr_array(np.eye(2))
    K = pf.lasso(2, weights) + D @ pf.Ball(2)
    weights[:], D.data[:] = 9, 9
    assert K.support([3, 4]) == 12
    with pytest.raises(AttributeError, match="immutable"):
        K.dim = 3


def test_zero_multiple_keeps_constraints():
    K = 0 * (pf.lasso(3, [1, np.inf, 1]) + pf.nonnegative(3))
    np.testing.assert_array_equal(K.prox([-2, 5, 3]), [0, 0, 3])


def test_support_and_gauge_are_infinite_outside_their_domains():
    assert pf.nonnegative(2).support([1, -1e-19]) == np.inf
    assert (pf.Orthant(2) & pf.Ball(2).on([0, 1], 2) + pf.Subspace([1, 1])).support([1, 1]) == np.inf
    assert pf.fused_lasso(3).gauge([1, 1, 1]) == np.inf
    assert pf.Orthant(2).polar().gauge([-1, -2]) == 0


def test_irrational_q_is_not_rounded():
    q, b = np.pi, np.array([1.0, -2, 3])
    assert pf.Ball(3, q).gauge(pf.Ball(3, q).project(b)) == pytest.approx(1, abs=1e-14)
    assert pf.hull(pf.Ball(3, q), pf.Ball(3, radius=0)).support(b) == pytest.approx(
        np.linalg.norm(b, q / (q - 1)), abs=1e-12
    )


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_queries_do_not_depend_on_scale(scale):
    K, y = pf.hull(pf.lasso(3), 1.5 * pf.Ball(3)) & (pf.fused_lasso(3) + pf.Ball(3)), np.array([3.0, -1, 2])
    assert (scale * K).support(y) == pytest.approx(scale * K.support(y), rel=1e-11)
    assert (scale * K).gauge(y) == pytest.approx(K.gauge(y) / scale, rel=1e-11)
    np.testing.assert_allclose((scale * K).project(scale * y), scale * K.project(y), rtol=1e-10)


def test_split_adds_up():
    K, b, d = pf.group_lasso([0, 0, 1, 1]) + pf.fused_lasso(4), [1, 1, 0, 0], np.array([1.0, 2, 3, 5])
    active, inactive = K.split(b)
    assert active.support(d) == pytest.approx(np.sqrt(2 * 5) + 1)
    assert inactive.support(b) == 0
    assert (active + inactive).support(d) == pytest.approx(K.support(d))


def test_sum_as_a_product():
    K, b = pf.Ball(3) + pf.fused_lasso(3), np.array([1.0, 2, -2])
    product, A, B = K.as_product()
    assert (product.dim, B.shape[1]) == (5, 0)
    assert product.support(A @ b) == pytest.approx(3 + 5)
    assert "A: 5 x 3" in repr(K.normal_form)


@pytest.mark.parametrize(
    "build",
    [
        lambda: sum(pf.Ball(2).on([j, j + 1], 10_001) for j in range(10_000)),
        lambda: pf.group_lasso(np.arange(30_000) // 3),
    ],
)
def test_long_sums_compile_to_one_expression(build):
    K = build()
    problem = pf.Problem(None, np.ones(K.dim), K)
    assert len(str(problem.primal(1).objective)) < 1_000_000
    assert len(problem.dual(1).constraints) <= 2
    assert len(K.normal_form.C.factors) == 1
    assert len(repr(K)) < 200


def test_parts_of_an_infimal_convolution():
    rng = np.random.default_rng(0)
    y = np.outer(rng.normal(size=6), rng.normal(size=5)).ravel() + 20 * np.eye(30)[7]
    fit = pf.Problem(None, y, pf.nuclear_norm((6, 5)) & 0.5 * pf.lasso(30)).solve(0.3)
    low_rank, spikes = fit.parts
    np.testing.assert_allclose(low_rank + spikes, fit.coef, atol=1e-13)
    assert np.linalg.matrix_rank(low_rank.reshape(6, 5), tol=1e-10) == 1
    assert 1 <= np.count_nonzero(spikes) <= 8
    assert np.linalg.norm(low_rank.reshape(6, 5), "nuc") + 0.5 * np.abs(spikes).sum() == pytest.approx(fit.penalty)


def test_parts_of_latent_groups():
    fit = pf.Problem(None, [3, 4, 0.1], 2 * pf.latent_group_lasso([[0, 1], [1, 2]], [1, 1])).solve(0.5)
    np.testing.assert_allclose(fit.parts, [[2.4, 3.2, 0], [0, 0, 0]], atol=1e-13)
    assert not fit.parts[1].any()


def test_check_set_passes_a_correct_atom():
    assert pf.check_set(Capsule(), trials=2).ok


@pytest.mark.parametrize(
    ("method", "fault", "failing"),
    [
        ("penalty", lambda self, b: cp.norm(b) + 1.1 * cp.abs(b[0]), "penalty is the support function"),
        ("projection", lambda self, u: u / max(1, np.linalg.norm(u)), "projection is the nearest"),
    ],
)
def test_check_set_names_the_fault(method, fault, failing):
    K = type("Faulty", (Capsule,), {method: fault})()
    table = pf.check_set(K).to_frame()
    assert table.index[~table.ok][0].startswith(failing)
    assert table.witness[~table.ok].iloc[0].shape == (6,)
    with pytest.raises(ValueError, match="different sets"):
        pf.Problem(None, np.ones(6), K)


def test_one_set_used_twice():
    K = pf.slope([2, 1])
    assert (K + K).support([1, 3]) == pf.product(K, K).support([1, 3, 3, 1]) == 14


@pytest.mark.parametrize("shape", [(50, 90), (90, 50)])
@pytest.mark.parametrize("radius", [1e-3, 1, 10, 100])
def test_a_large_matrix_is_projected_by_clipping_its_singular_values(shape, radius):
    matrix, K = np.random.default_rng(0).normal(size=shape), radius * pf.nuclear_norm(shape)
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    np.testing.assert_allclose(
        K.project(matrix), left * np.minimum(values, radius) @ right, rtol=0, atol=1e-12 * radius
    )
    assert K.gauge(matrix) == pytest.approx(values[0] / radius, rel=1e-13)
