"""The dual value of a Cox model at, near and past the edge of the conjugate's domain."""

import numpy as np
import pytest

import polarfit as pf

VAST = 1e9  # a lam at which only the loss limits the residual


def survival(kind, n):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(n, 2))
    time, status = rng.exponential(np.exp(-X[:, 0])), rng.random(n) < 0.7
    if kind == "efron":
        options = {"sample_weight": rng.uniform(0, 3, n) * (rng.random(n) > 0.1), "offset": X[:, 1]}
        y, loss = np.c_[np.ceil(50 * time), status], pf.cox("efron", np.arange(n) % 3)
        return pf.Problem(X, y, pf.lasso(2), loss, **options), time
    y = np.c_[time * rng.random(n), time, status] if kind == "late" else np.c_[time, status]
    return pf.Problem(X, y, pf.lasso(2), "cox"), time


@pytest.mark.parametrize(("kind", "n"), [("plain", 3000), ("efron", 2000), ("late", 150), ("late", 1000)])
def test_a_steep_predictor_attains_the_conjugate_at_its_own_residual(kind, n):
    problem, time = survival(kind, n)
    eta = -2.0 * np.argsort(np.argsort(time))[:, None]
    r = problem.loss.residual(eta)
    assert problem.dual_value(r[:, 0], VAST) == pytest.approx(problem.loss.value(eta) + np.sum(r * eta), rel=1e-9)


def test_the_corner_where_each_event_takes_all_the_risk():
    assert survival("plain", 3000)[0].dual_value(np.zeros(3000), VAST) == pytest.approx(0, abs=1e-7)


@pytest.mark.parametrize("kind", ["plain", "efron", "late"])
def test_just_past_the_edge(kind):
    problem = survival(kind, 3000)[0]
    fit = problem.solve(1)
    assert problem.dual_value(fit.residual, 1) == pytest.approx(fit.objective, rel=1e-10)
    assert [problem.dual_value(r, VAST) for r in (-1e-9 * fit.residual, fit.residual + 1e-8)] == [-np.inf] * 2
