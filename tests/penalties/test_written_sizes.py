"""Sets written in CVXPY with extreme constants or long sums, and trees that are too deep."""

import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf


@pytest.mark.parametrize("factor", [1e-13, 1e-20, 1e14])
@pytest.mark.parametrize("inside", [False, True])
def test_an_extreme_factor_is_kept(factor, inside):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(30, 4)), rng.normal(size=30)
    K = pf.from_support(4, lambda b: cp.norm1(factor * b) if inside else factor * cp.norm1(b))
    problem, twin = pf.Problem(X, y, K), pf.Problem(X, y, pf.lasso(4))
    assert K.support([1, -2, 3, 0]) / factor == pytest.approx(6)
    assert problem.lambda_max() * factor == pytest.approx(twin.lambda_max())
    np.testing.assert_allclose(problem.solve(1 / factor).coef, twin.solve(1).coef, atol=1e-10)


@pytest.mark.parametrize(
    "penalty",
    [
        lambda b: cp.norm1(b - cp.mean(b)),
        lambda b: cp.sum(cp.maximum(b, cp.norm1(b) / 400)),
        lambda b: cp.norm2(cp.abs(b) + cp.norm1(b) / 400),
        lambda b: cp.sum(cp.pos(b - cp.sum(cp.minimum(b, 0)) / 400)),
    ],
)
def test_a_broadcast_sum_is_held_once(penalty):
    b, K = np.random.default_rng(0).normal(size=400), pf.from_support(400, penalty)
    assert K.normal_form.M.nnz < 20 * 400
    assert K.support(b) == pytest.approx(penalty(cp.Constant(b)).value)


def test_a_broadcast_sum_in_a_constraint_is_held_once():
    K = pf.from_constraints(400, lambda u: [u - cp.mean(u) <= 1, u <= cp.sum(u) + 2])
    assert K.normal_form.M.nnz < 20 * 400
    assert K.contains(np.full(400, 5.0)) and not K.contains(5 * np.eye(400)[0])


def test_a_deep_tree_is_refused_at_once():
    with pytest.raises(ValueError, match="800,020,000 entries"):
        pf.tree_lasso(np.arange(40_000) - 1)
