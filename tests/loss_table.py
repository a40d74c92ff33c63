"""The tables of losses and of constraints, each written by hand in CVXPY too. A new one adds a row."""

from collections.abc import Callable
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
import pytest
from oracles import solved

import polarfit as pf

N = 30


class Row(NamedTuple):
    loss: Any
    response: Callable  # of a noisy signal
    by_hand: Callable  # eta, y, w -> the weighted loss


def same(signal):
    return signal


def positive(signal):
    return np.exp(signal / 3)


def custom(terms, response=same):
    return Row(pf.custom_loss(terms), response, lambda eta, y, w: w @ terms(eta, y))


def pinball(tau):
    return lambda eta, y, w: w @ (0.5 * cp.abs(y - eta) + (tau - 0.5) * (y - eta))


LOSSES = {
    "squared": Row("squared", same, lambda eta, y, w: 0.5 * w @ cp.square(y - eta)),
    "huber": Row(pf.huber(0.7), same, lambda eta, y, w: 0.5 * w @ cp.huber(y - eta, 0.7)),
    "logistic": Row("logistic", np.sign, lambda eta, y, w: w @ cp.logistic(-cp.multiply(y, eta))),
    "quantile": Row(pf.quantile(0.8), same, pinball(0.8)),
    "quantile-tied": Row(pf.quantile(0.5), np.round, pinball(0.5)),
    "hinge": Row("hinge", np.sign, lambda eta, y, w: w @ cp.pos(1 - cp.multiply(y, eta))),
    "square_root": Row("square_root", same, lambda eta, y, w: cp.norm(cp.multiply(np.sqrt(w), y - eta))),
    "support-worst-five": Row(
        pf.support_loss(pf.Permutahedron(1.0 * (np.arange(N) < 5))),
        same,
        lambda eta, y, w: cp.sum_largest(cp.abs(cp.multiply(w, y - eta)), 5),
    ),
    "custom-gamma": custom(lambda eta, y: eta + cp.multiply(y, cp.exp(-eta)), positive),
    "custom-expectile": custom(lambda eta, y: 0.8 * cp.square(cp.pos(y - eta)) + 0.2 * cp.neg(y - eta) ** 2),
    "custom-insensitive": custom(lambda eta, y: cp.pos(cp.abs(y - eta) - 0.3)),
    "custom-pseudo-huber": custom(lambda eta, y: cp.norm(cp.vstack([y - eta, np.ones(len(y))]), axis=0)),
    "custom-kinked": custom(lambda eta, y: cp.abs(y - eta) + 0.2 * cp.square(y - eta)),
    "custom-domain": custom(lambda eta, y: eta - cp.multiply(y, cp.log(eta)), positive),
}
CONSTRAINTS = {
    "none": None,
    "bounds": lambda b: [b >= -0.25, b <= 0.5],
    "budget": lambda b: [cp.sum(b) == 1, b >= -0.1],
    "ordered": lambda b: [b[0] <= b[1], b[0] + 2 * b[-1] >= -0.5],
    "ball": lambda b: [cp.norm(b - 0.1) <= 0.8],
}


def assert_matches_by_hand(twin, row, constraints, rng, options=False):
    """One fit, its primal and its dual against the hand-written model. With `options`, under all of them at once."""
    p, lam = twin.K.dim, rng.uniform(0.3, 2)
    X = rng.normal(size=(N, p)) + 0.3
    y = row.response(X @ rng.normal(size=p) / 2 + 1.5 * rng.normal(size=N))
    w, offset, toward, R = np.ones(N), np.zeros(N), np.zeros(p), np.zeros((1, p))
    if options:
        w, offset, toward, R = (
            rng.uniform(0.5, 2, N),
            rng.normal(size=N) / 3,
            rng.normal(size=p) / 9,
            np.diff(np.eye(p)).T,
        )
    settings = {"sample_weight": w, "offset": offset, "toward": toward, "ridge": R.T @ R, "constraints": constraints}
    b, b0 = cp.Variable(p), cp.Variable()
    penalty, needs = twin.support(b - toward)
    total = row.by_hand(X @ b + b0 + offset, y, w) + lam * penalty + 0.5 * cp.sum_squares(R @ (b - toward))
    by_hand = solved(cp.Minimize(total), needs + (constraints(b) if constraints else []))
    if by_hand.solution is None:
        pytest.skip("Clarabel fails on the hand-written model")
    if by_hand.status.startswith("infeasible"):
        with pytest.raises(pf.NoMinimizerError, match="infeasible"):
            pf.Problem(X, y, twin.K, row.loss, intercept=True, **settings).solve(lam)
        return None
    problem = pf.Problem(X, y, twin.K, row.loss, intercept=True, **settings)
    fit = problem.solve(lam)
    assert fit.certificate.ok
    assert by_hand.solution.opt_val == pytest.approx(fit.objective, rel=2e-6, abs=1e-6)
    for model in (problem.primal(lam), problem.dual(lam)):
        found = solved(model.objective, model.constraints)
        assert found.solution.opt_val == pytest.approx(fit.objective, rel=2e-6, abs=1e-6)
    return fit


def assert_stops_at_lambda_max(problem):
    """The penalty of the fit is constant from lambda_max on, and greater just below it."""
    top, fresh = problem.lambda_max(), problem.replace(intercept=True)
    if top == np.inf:
        assert fresh.solve(100).penalty > fresh.solve(1000).penalty
        return
    limit = fresh.solve(10 * top + 1).penalty
    assert problem.solve(top).penalty == pytest.approx(limit, abs=1e-9) or not top
    assert fresh.solve(top * 1.0001 + 1e-3 * (not top)).penalty == pytest.approx(limit, abs=1e-9)
    assert not top or fresh.solve(top * 0.999).penalty > limit + 1e-12
