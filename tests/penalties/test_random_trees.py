"""Random expressions over all atoms and operations. POLARFIT_TREES and POLARFIT_WIDE_TREES set how many."""

import os

import cvxpy as cp
import numpy as np
import pytest
from hypothesis import Phase, given, seed, settings
from hypothesis import strategies as st
from loss_table import CONSTRAINTS, LOSSES, assert_matches_by_hand
from oracles import WIDE_ATOMS, solved, tree
from properties import assert_pipeline

import polarfit as pf


@seed(0)
@settings(max_examples=int(os.environ.get("POLARFIT_TREES", 25)), deadline=None, database=None, phases=[Phase.generate])
@given(st.data(), st.integers(0, 2**32), st.integers(2, 6))
def test_random_tree(data, numbers, dim):
    rng = np.random.default_rng(numbers)
    assert_pipeline(tree(lambda options: data.draw(st.sampled_from(options)), rng, dim, depth=4), rng)


@seed(0)
@settings(max_examples=int(os.environ.get("POLARFIT_TREES", 12)), deadline=None, database=None, phases=[Phase.generate])
@given(st.data(), st.integers(0, 2**32), st.integers(2, 6), st.sampled_from([*LOSSES]), st.sampled_from([*CONSTRAINTS]))
def test_random_tree_under_a_loss_and_constraints(data, numbers, dim, loss, constraints):
    rng = np.random.default_rng(numbers)
    twin = tree(lambda options: data.draw(st.sampled_from(options)), rng, dim, depth=3)
    assert_matches_by_hand(twin, LOSSES[loss], CONSTRAINTS[constraints], rng, options=numbers % 2)


@pytest.mark.slow
@pytest.mark.parametrize("number", range(int(os.environ.get("POLARFIT_WIDE_TREES", 4))))
def test_wide_random_tree(number):
    rng = np.random.default_rng(number)
    p = int(rng.choice([200, 250, 300]))
    twin = tree(lambda options: options[rng.integers(len(options))], rng, p, 2, WIDE_ATOMS)
    X = rng.normal(size=(60, p)) + 0.5 * rng.normal(size=(60, 1))
    y, lam, b = X[:, :8] @ rng.normal(size=8) + rng.normal(size=60), rng.uniform(2, 20), cp.Variable(p)
    fit = pf.Problem(X, y, twin.K).solve(lam)
    penalty, needs = twin.support(b)
    by_hand = solved(cp.Minimize(0.5 * cp.sum_squares(y - X @ b) + lam * penalty), needs)
    if by_hand.solution is None:
        pytest.skip("Clarabel fails on the hand-written model")
    assert max(by_hand.solution.opt_val, 0) == pytest.approx(fit.objective, rel=1e-5, abs=1e-6)
