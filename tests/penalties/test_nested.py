import cvxpy as cp
import numpy as np
import oracles
import pandas as pd
import pytest

import polarfit as pf

M = 3
OUTERS = [
    pf.lasso(M, [1, 2, 0.5]),
    pf.lasso(M, [1, 0, 2]),
    pf.Box(-5, [1, 2, 3]),
    pf.Ball(M),
    pf.Ball(M, q=3),
    pf.slope([2, 1, 0]),
    pf.group_lasso([[0, 1], [1, 2]]),
    pf.latent_group_lasso([[0, 1], [1, 2]]),
    pf.hull(pf.lasso(M), 1.5 * pf.Ball(M)).polar(),
    pf.Polytope([[1, 0, 0], [0, 2, 1], [0, 0, 0]]),
    pf.Ball(2).compose([[1, 1, 0], [0, 1, 2]]),
    pf.from_constraints(M, lambda u: [cp.sum_largest(cp.square(u), 2) <= 1]),
]
INNERS = [
    [pf.Ball(2), 2 * pf.lasso(1), pf.Ellipsoid([[2, 1], [1, 2]])],
    [pf.lasso(2), pf.fused_lasso(2), pf.lasso(1, [3])],
    [pf.product(pf.Ball(2, q=1), pf.Box(-1, 2)), pf.lasso(1) + pf.nonnegative(1), pf.Ball(1) & pf.Box(-2, 0.5)],
]


@pytest.mark.parametrize("outer", OUTERS, ids=repr)
@pytest.mark.parametrize("inners", INNERS)
def test_penalty_is_the_outer_one_of_the_inner_ones(outer, inners):
    K, b = pf.nested(outer, inners), np.array([0.7, -1.2, -0.4, 2, 0.3])
    blocks = np.split(b, np.cumsum([inner.dim for inner in inners])[:-1])
    expected = outer.support([inner.support(block) for inner, block in zip(inners, blocks)])
    assert K.support(b) == pytest.approx(expected, rel=1e-9)
    u = cp.Variable(5)
    assert oracles.solved(cp.Maximize(b @ u), K.constraints(u)).value == pytest.approx(expected, rel=1e-6)


def test_inner_constraints_stay():
    assert pf.nested(pf.lasso(2, [1, 0]), [pf.Ball(2), pf.nonnegative(1)]).support([1, 1, -1]) == np.inf


@pytest.mark.parametrize(
    "outer",
    [
        pf.fused_lasso(2),
        pf.lasso(2) + 2 * pf.fused_lasso(2),
        pf.Ellipsoid([[1, -0.01], [-0.01, 1]]),
        pf.Box([-2, -2], [1, -1]),
        pf.isotonic(2),
        pf.Polytope([[1, -1], [0, 0]]),
    ],
    ids=repr,
)
def test_outer_penalty_that_can_fall_is_refused(outer):
    with pytest.raises(ValueError, match="monotone"):
        pf.nested(outer, [pf.Ball(2)] * 2)


@pytest.mark.parametrize(
    ("inners", "error", "cause"),
    [
        ([pf.Ball(2)], ValueError, "1 inner sets"),
        ([pf.Ball(2), pf.Box(1, 2)], ValueError, "origin"),
        (pf.Ball(2), TypeError, "list of sets"),
        ([pf.Ball(2), 3], TypeError, "int"),
    ],
)
def test_bad_inner_sets_are_refused(inners, error, cause):
    with pytest.raises(error, match=cause):
        pf.nested(pf.Ball(2), inners)


def test_inner_sets_follow_names():
    K = pf.nested(pf.Ball(2), [pf.lasso(2, {"a": 3, "b": 0}), pf.lasso(1)])
    assert K.support(pd.Series({"b": 7, "a": 1, "c": 4})) == 5


def test_inner_sets_that_are_all_cones():
    K = pf.nested(pf.Ball(2), [pf.nonnegative(2), pf.isotonic(2)])
    np.testing.assert_allclose(K.prox([-1, 2, 3, 1]), [0, 2, 2, 2], atol=1e-12)
