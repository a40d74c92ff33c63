"""What must hold for a fit under any set."""

import cvxpy as cp
import numpy as np
import pytest
from oracles import solved

import polarfit as pf


def regression(dim, rng, rows=None):
    X = rng.normal(size=(rows or dim + 3, dim))
    return X, X @ rng.normal(size=dim) + rng.normal(size=len(X))


def finite_difference_df(problem, lam, step=1e-6):
    total = 0.0
    for i, bump in enumerate(step * np.eye(problem.n)):
        up, down = (problem.replace(y=problem.y + sign * bump).solve(lam).fitted[i] for sign in (1, -1))
        total += (up - down) / (2 * step)
    return total


def assert_certified(fit):
    assert fit.certificate.relative_gap <= 1e-10
    assert fit.certificate.kkt_residual <= 1e-10


def assert_strong_duality(problem, fit):
    for model in (problem.primal(fit.lam), problem.dual(fit.lam)):
        value = solved(model.objective, model.constraints).solution.opt_val
        assert value == pytest.approx(fit.objective, rel=1e-5, abs=1e-6)


def assert_lambda_max(problem):
    top = problem.lambda_max()
    if top < np.inf:
        assert abs(problem.solve(1.001 * top or 1.0).penalty) <= 1e-9
    if top > 0:
        assert problem.solve(0.999 * top if top < np.inf else 100.0).penalty > 1e-12


def assert_pipeline(twin, rng):
    """The whole pipeline under one set, against its hand-written twin."""
    X, y = regression(twin.K.dim, rng)
    problem, lam = pf.Problem(X, y, twin.K), rng.uniform(0.3, 3)
    fit = problem.solve(lam)
    assert_certified(fit)
    b = cp.Variable(twin.K.dim)
    penalty, needs = twin.support(b)
    by_hand = solved(cp.Minimize(0.5 * cp.sum_squares(y - X @ b) + lam * penalty), needs)
    assert by_hand.solution.opt_val == pytest.approx(fit.objective, rel=1e-5, abs=1e-6)
    assert_strong_duality(problem, fit)
    assert_lambda_max(problem)
    assert pf.degrees_of_freedom(fit) == pytest.approx(finite_difference_df(problem, lam), abs=1e-4)
