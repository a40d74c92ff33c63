"""Products of many sorted and l_q balls, against one block at a time and against CVXPY."""

import cvxpy as cp
import numpy as np
import oracles
import pytest
from properties import assert_pipeline

import polarfit as pf


def blocks(rng, kind):
    sizes = rng.integers(2, 5, 6)
    return [oracles.permutahedron(n, rng) if kind == "sorted" else oracles.ball(n, rng, kind) for n in sizes]


@pytest.mark.parametrize("kind", ["sorted", 1, 1.5, 3])
def test_blocks_merge_into_one_factor(kind):
    twins = blocks(rng := np.random.default_rng(0), kind)
    twin = twins[0]
    for other in twins[1:]:
        twin = oracles.product(twin, other)
    assert len(twin.K.normal_form.C.factors) == 1
    assert_pipeline(twin, rng)
    b, u = rng.normal(size=twin.K.dim), cp.Variable(twin.K.dim)
    assert twin.K.support(b) == pytest.approx(oracles.solved(cp.Maximize(b @ u), twin.member(u, 1)).value, rel=1e-6)


@pytest.mark.parametrize("q", [1, 1.01, 1.5, 3, 50])
def test_projection_meets_the_optimality_conditions_at_any_scale(q):
    rng = np.random.default_rng(1)
    w = rng.normal(size=(300, 4)) * 10 ** rng.uniform(-2, 2, (300, 4)) * (rng.random((300, 4)) < 0.8) + [1e-9, 0, 0, 0]
    w *= ((1 + 10 ** rng.uniform(-12, 8, 300)) / np.linalg.norm(w, q, axis=1))[:, None]
    v = pf.product(*[pf.Ball(4, q)] * 300).project(w)
    np.testing.assert_allclose(np.linalg.norm(v, q, axis=1), 1, rtol=1e-13)
    t = (w - v) / np.abs(w).max(axis=1, keepdims=True)
    top = np.abs(t).max(axis=1)
    dual = top * np.linalg.norm(t / top[:, None], np.inf if q == 1 else q / (q - 1), axis=1)
    np.testing.assert_allclose((t * v).sum(axis=1), dual, rtol=0, atol=1e-13)


@pytest.mark.parametrize(
    "K",
    [
        pf.product(pf.slope([4, 3, 2, 1]), pf.Ball(4, q=1), pf.slope([2, 2, 1, 0])),
        pf.product(*[pf.Ball(3, q=3, radius=radius) for radius in (1, 2, 3, 4)]),
        pf.nested(pf.slope([4, 3, 2, 1]), [pf.Ball(3)] * 4),
        pf.nested(pf.Ball(4), [pf.lasso(3)] * 4),
    ],
    ids=repr,
)
def test_restricted_factor_keeps_the_penalty(K):
    b = np.array([0, 2, -1, 0, 0, 0, 0, 0, 3, 0.5, 0, -4])
    part, kept = K.normal_form.C.factors[0].restricted(b != 0)
    assert part.dim == 5
    assert part.support(b[kept]) == pytest.approx(K.support(b), rel=1e-14)
