"""A set's normal form, and so its speed, does not depend on how it is spelled."""

import os

import cvxpy as cp
import numpy as np
import pytest
from oracles import matrix, solved
from scipy import sparse

import polarfit as pf
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.presolve import presolve
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.solver import queries

P, SPELLINGS = 6, int(os.environ.get("POLARFIT_TREES", 25))
W, GROUPS = np.array([3, 2.5, 2, 1.1, 0.7, 0.3]), [[0, 1, 2], [3, 4, 5]]
BALLS, D = pf.row_groups((2, 3)), np.random.default_rng(0).normal(size=(4, P))
GROUP_SLOPE = pf.nested(pf.slope(W[:2]), [pf.Ball(3)] * 2)


def rows(b):
    return matrix(b, (2, 3))


def by_epigraph(b):
    t, d = cp.Variable(P - 1), cp.Variable(P - 1)
    return cp.sum(t), [d == cp.diff(b), d <= t, -t <= d]


def by_signed_levels(b):
    t, r = cp.Variable(P, nonneg=True), cp.Variable(nonneg=True)
    return cp.sum(t) + r, [cp.abs(b) <= t, cp.norm(b) <= r]


def by_parts(b):
    up, down = cp.Variable(P, nonneg=True), cp.Variable(P, nonneg=True)
    return W @ (up + down), [b == up - down]


def by_cones(b):
    t = cp.Variable(2)
    return cp.sum(t), [cp.SOC(t, rows(b), axis=1)]


def differences(u):
    v = cp.Variable(P - 1)
    return [u == -cp.diff(cp.hstack([0, v, 0])), cp.abs(v) <= 1]


def twice(q):
    return pf.product(pf.Ball(3, q), pf.Ball(3, q))


SUPPORTS = {
    "l1": (cp.norm1, pf.lasso(P)),
    "weights": (lambda b: W @ cp.abs(b), pf.lasso(P, W)),
    "sparse weights": (lambda b: cp.sum(sparse.diags_array(W) @ cp.abs(b)), pf.lasso(P, W)),
    "weights inside": (lambda b: cp.norm(cp.multiply(W, b), 1) / 2, pf.lasso(P, W / 2)),
    "signed levels": (by_signed_levels, pf.lasso(P) + pf.Ball(P)),
    "exclusive": (lambda b: cp.norm(cp.norm1(rows(b), axis=1)), pf.nested(pf.Ball(2), [pf.lasso(3)] * 2)),
    "group slope": (lambda b: cp.dotsort(cp.norm(rows(b), 2, axis=1), W[:2]), GROUP_SLOPE),
    "parts": (by_parts, pf.lasso(P, W)),
    "pinball": (lambda b: cp.sum(cp.maximum(0.3 * b, -0.7 * b)), pf.Box(np.full(P, -0.7), 0.3)),
    "tilted": (lambda b: cp.norm1(b) + 0.25 * cp.sum(b), pf.Box(np.full(P, -0.75), 1.25)),
    "positive": (lambda b: (cp.sum(b), [b >= 0]), pf.lasso(P) + pf.nonnegative(P)),
    "tv": (cp.tv, pf.fused_lasso(P)),
    "epigraph": (by_epigraph, pf.fused_lasso(P)),
    "pos and neg": (lambda b: cp.sum(cp.pos(cp.diff(b)) + cp.neg(cp.diff(b))), pf.fused_lasso(P)),
    "sparse tv": (lambda b: cp.norm1(b) + 0.3 * cp.tv(b), pf.lasso(P) + 0.3 * pf.fused_lasso(P)),
    "trend": (lambda b: cp.norm1(cp.diff(b, 2)), pf.trend_filter(P)),
    "isotonic": (lambda b: (0 * b[0], [b[1:] >= b[:-1]]), pf.isotonic(P)),
    "decreases": (lambda b: cp.sum(cp.neg(cp.diff(b))), pf.nearly_isotonic(P)),
    "dense": (lambda b: cp.norm1(D @ b), pf.generalized_lasso(D)),
    "groups": (lambda b: sum(cp.norm(b[g]) for g in GROUPS), BALLS),
    "axis": (lambda b: cp.mixed_norm(rows(b), 2, 1), BALLS),
    "cones": (by_cones, BALLS),
    "max groups": (lambda b: cp.sum(cp.max(cp.abs(rows(b)), axis=1)), twice(1)),
    "lq groups": (lambda b: sum(cp.pnorm(b[g], 1.5) for g in GROUPS), twice(3)),
    "slope": (lambda b: cp.dotsort(cp.abs(b), W[::-1]), pf.slope(W)),
    "largest": (lambda b: cp.sum_largest(cp.abs(b), 2.5), pf.slope([1, 1, 0.5, 0, 0, 0])),
    "nuclear": (lambda b: cp.normNuc(rows(b)) + cp.norm1(b), pf.nuclear_norm((2, 3)) + pf.lasso(P)),
}
SETS = {
    "abs": (lambda u: [cp.abs(u) <= W], pf.lasso(P, W)),
    "max": (lambda u: [cp.norm_inf(u / W) <= 1], pf.lasso(P, W)),
    "squares": (lambda u: [cp.square(u) <= 4], 2 * pf.lasso(P)),
    "bounds": (lambda u: [u <= W, u >= -1, u <= 2], pf.Box(-1, np.minimum(W, 2))),
    "one side": (lambda u: [u <= 1], pf.lasso(P) + pf.nonnegative(P)),
    "balls": (lambda u: [cp.norm(rows(u), 2, axis=1) <= 1], BALLS),
    "greatest ball": (lambda u: [cp.max(cp.norm(rows(u), 2, axis=1)) <= 1], BALLS),
    "sums of squares": (lambda u: [cp.sum(cp.square(rows(u)), axis=1) <= 4], 2 * BALLS),
    "cones": (lambda u: [cp.SOC(np.ones(2), rows(u), axis=1)], BALLS),
    "l1 balls": (lambda u: [cp.sum(cp.abs(rows(u)), axis=1) <= 1], twice(1)),
    "lq balls": (lambda u: [cp.norm(u[g], 3) <= 1 for g in GROUPS], twice(3)),
    "spectral": (lambda u: [cp.sigma_max(rows(u)) <= 1], pf.nuclear_norm((2, 3))),
    "differences": (differences, pf.fused_lasso(P)),
}


def outline(K):
    form = K.normal_form
    return form.M.shape, form.M.nnz, form.separable, {(type(f), f.dim) for f in form.C.factors}, type(K.structure)


def assert_same(K, named):
    assert outline(K) == outline(named)
    assert K.normal_form.holds_origin
    for y in 3 * np.random.default_rng(0).normal(size=(2, P)):
        np.testing.assert_allclose(pf.Problem(None, y, K).solve(0.7).coef, named.prox(y, 0.7), atol=1e-10)


@pytest.mark.parametrize(
    ("build", "f", "named"),
    [pytest.param(pf.from_support, *row, id=name) for name, row in SUPPORTS.items()]
    + [pytest.param(pf.from_constraints, *row, id=name) for name, row in SETS.items()],
)
def test_written_set_is_the_named_one_and_needs_no_solve(build, f, named, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delattr(queries, "contains")
        K = build(P, f)
    assert_same(K, named)


def test_polar_of_a_product_is_the_greatest_gauge():
    assert_same((2 * pf.lasso(P)).polar(), pf.Ball(P, q=1, radius=0.5))
    assert_same(BALLS.polar(), pf.nested(pf.Ball(2, q=1), [pf.Ball(3)] * 2))
    assert pf.group_lasso([[2, 0], [1, 3]], [2, 4]).polar().support([3, 5, 4, 12]) == pytest.approx(13 / 4)


def test_polyhedron_that_is_a_box():
    assert_same(pf.Polyhedron(np.r_[np.eye(P), -2 * np.eye(P)], np.r_[W, W]), pf.Box(-W / 2, W))


@pytest.mark.parametrize(
    "f",
    [
        lambda u: [u <= -1, u >= 1],
        lambda u: [cp.norm(u) <= -1],
        lambda u: [cp.norm(u) <= 1, u[0] >= 2],
        lambda u: [cp.abs(u - 3) <= 1, cp.abs(u) <= 1],
        lambda u: [u == 1, u == 2],
        lambda u: [cp.abs(cp.Variable() - 3) <= 1, cp.Constant(1) <= 0 * u[0]],
    ],
)
def test_empty_set_is_refused(f):
    with pytest.raises(ValueError, match="empty"):
        pf.from_constraints(P, f)


@pytest.mark.parametrize(
    ("build", "f"),
    [
        (pf.from_constraints, lambda u: [cp.abs(u - 1.001) <= 1]),
        (pf.from_constraints, lambda u: [cp.norm(u - 1) <= 2]),
        (pf.from_support, lambda b: cp.norm1(b) + 1.001 * b[0]),
        (pf.from_support, cp.max),
    ],
)
def test_set_without_the_origin_is_refused(build, f):
    with pytest.raises(ValueError, match=r"origin|contain 0"):
        pf.Problem(None, W, build(P, f))


def affine(x, rng):
    """A random 2 x 3 linear image."""
    images = [
        x,
        x[rng.permutation(P)],
        cp.multiply(rng.normal(size=P), x),
        x - x[::-1] / 3,
        rng.normal(size=(P, P)) @ x,
    ]
    return cp.reshape(images[rng.integers(5)], (2, 3), order=rng.choice(["C", "F"]))


def convex(x, rng, depth=2):
    """A random nonnegative and homogeneous expression, of any shape."""
    axis, w = [None, 0, 1][rng.integers(3)], rng.uniform(0.2, 2, P)
    if not depth:
        a = affine(x, rng)
        leaves = [
            cp.abs(a),
            cp.pos(a),
            cp.norm(a, 2, axis=axis or 0),
            cp.norm1(a, axis=axis),
            cp.norm_inf(a, axis=axis),
        ]
        leaves += [cp.pnorm(a, 3), cp.normNuc(a), cp.maximum(cp.neg(a), w[0] * a), cp.abs(a).T[1:]]
        return leaves[rng.integers(len(leaves))]
    e = convex(x, rng, depth - 1)
    flat, axis = cp.vec(e, order="F"), axis if e.ndim == 2 else None
    w = w[: e.size] if e.size <= P else np.ones(e.size)
    options = [e / w[0], cp.multiply(w.reshape(e.shape), e), cp.sum(e, axis=axis), cp.max(e, axis=axis), w @ flat]
    options += [cp.norm(flat), cp.dotsort(flat, w[:2]), cp.sum_largest(flat, 1), cp.maximum(flat, flat[::-1]), e + e]
    options += [cp.hstack([flat[:2], cp.sum(convex(x, rng, depth - 1))]), flat @ np.outer(w, [1, 2])]
    return options[rng.integers(len(options))]


@pytest.mark.parametrize("seed", range(SPELLINGS))
def test_random_support_function_against_cvxpy(seed):
    def f(b):
        rng = np.random.default_rng(seed)
        a, c = affine(b, rng), affine(b, rng)
        return cp.sum(convex(b, rng)) + cp.sum(convex(b, rng, 1)) + cp.sum(cp.maximum(a, -0.3 * c) + c / 2)

    b = np.random.default_rng(seed).normal(size=P)
    assert pf.from_support(P, f).support(b) == pytest.approx(f(cp.Constant(b)).value, rel=1e-9, abs=1e-12)


@pytest.mark.parametrize("seed", range(SPELLINGS))
def test_random_constraints_against_cvxpy(seed):
    def f(u):
        rng, own = np.random.default_rng(seed), cp.Variable(P)
        first, second = convex(u - own, rng, rng.integers(3)), convex(own, rng, 0) ** int(rng.integers(1, 4))
        return [first <= rng.uniform(0.5, 2, first.shape), second <= 0.5, cp.abs(u - 0.5) <= 4]

    b, u = np.random.default_rng(seed).normal(size=P), cp.Variable(P)
    assert pf.from_constraints(P, f).support(b) == pytest.approx(solved(cp.Maximize(b @ u), f(u)).value, rel=1e-6)


@pytest.mark.parametrize("seed", range(2 * SPELLINGS))
def test_random_form_keeps_its_set(seed):
    """Sparse forms with every kind of interval, built around a v that meets B'v = 0."""
    rng = np.random.default_rng(seed)
    v = np.r_[rng.integers(-2, 3, 11), 1, 0, 1, 2, 1, 1]
    M = rng.choice([-1, 1, 0.5, 0.3], (17, 11)) * (rng.random((17, 11)) < 0.13)
    M[11, 3:] = 0
    M[11, 3:] = -(v @ M[:, 3:]).round(12)
    below, above = np.c_[rng.choice([0, 1, np.inf, np.inf], (2, 11)), [0, 0]]
    factors = Intervals(v[:12] - below, v[:12] + above), SecondOrderCones(np.array([3, 2]))
    raw, y, u = Lowered(3, Triplets.of(M), factors, False), 3 * rng.normal(size=3), cp.Variable(3)
    K, simple = FromLowered(raw, "raw"), FromLowered(presolve(raw), "simple")
    distances = [solved(cp.Minimize(cp.norm(u - y)), L.constraints(u)).value for L in (K, simple)]
    assert distances[1] == pytest.approx(distances[0], abs=1e-4 if abs(distances[0]) > 1e-7 else 1e-6)
