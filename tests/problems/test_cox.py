import numpy as np
import pandas as pd
import pytest
from properties import assert_certified, assert_strong_duality
from scipy.special import logsumexp

import polarfit as pf
from polarfit.problems.losses.cox import cox


def sample(seed, n=40, p=3, entry=True, strata=True):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, p))
    start = rng.integers(0, n // 3, n) * (rng.random(n) < 0.7) * entry
    stop = start + np.ceil(n / 8 * rng.exponential(np.exp(-X[:, 0])))
    y = np.c_[start, stop, rng.random(n) < 0.7]
    return X, y if entry else y[:, 1:], rng.integers(0, 3, n) if strata else None, rng.integers(0, 4, n) / 2


def by_definition(y, strata, weights, eta, ties):
    """The value, gradient and Hessian, one denominator at a time."""
    strata, start = np.zeros(len(y)) if strata is None else strata, y[:, 0] if y.shape[1] == 3 else -np.inf
    died = y[:, -1] * weights > 0
    value, gradient, hessian = -(weights * died) @ eta, -weights * died, np.zeros((len(y), len(y)))
    for stratum, time in set(zip(strata[died], y[died, -2])):
        tied = died & (strata == stratum) & (y[:, -2] == time)
        at_risk = (strata == stratum) & (start < time) & (y[:, -2] >= time) & (weights > 0)
        for fraction in np.arange(tied.sum()) / tied.sum() * (ties == "efron"):
            logs = np.full(len(y), -np.inf)
            logs[at_risk] = eta[at_risk] + np.log((weights * (1 - fraction * tied))[at_risk])
            mass, shares = weights[tied].mean(), np.exp(logs - logsumexp(logs))
            value, gradient = value + mass * logsumexp(logs), gradient + mass * shares
            hessian += mass * (np.diag(shares) - np.outer(shares, shares))
    return value, gradient, hessian


@pytest.mark.parametrize("spread", [1, 40, 1000])
@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_derivatives_against_the_definition(ties, spread):
    for seed in range(12):
        _, y, strata, weights = sample(seed, n=[9, 40, 150][seed % 3], entry=seed % 4 > 0, strata=seed % 2)
        eta = spread * np.random.default_rng(seed).normal(size=(len(y), 1))
        loss, eye = cox(ties, strata).on(y, weights), np.eye(len(y))
        value, gradient, hessian = by_definition(y, strata, weights, eta[:, 0], ties)
        assert [loss.value(eta), loss.terms(eta).sum()] == pytest.approx([value] * 2, rel=1e-12, abs=1e-11)
        np.testing.assert_allclose(loss.residual(eta)[:, 0], -gradient, atol=1e-11)
        product, root = loss.hessian(eta), loss.whiten(eta, eye)
        np.testing.assert_allclose(np.hstack([product(row[:, None]) for row in eye]), hessian, atol=1e-11)
        np.testing.assert_allclose(root.T @ root, hessian, atol=1e-11)
        assert len(root) == loss.whitened_rows
        ordered = 100.0 * (y[:, [-1]] - 2 * y[:, [-2]])
        assert loss.deviances(ordered).sum() == pytest.approx(0, abs=1e-8)


@pytest.mark.parametrize("ties", ["breslow", "efron"])
def test_the_conic_forms(ties):
    X, y, strata, weights = sample(0)
    problem = pf.Problem(X, y, pf.lasso(3), cox(ties, strata), sample_weight=weights, offset=0.2 * X[:, 1] ** 2)
    fit = problem.solve(0.2 * problem.lambda_max())
    assert_certified(fit)
    assert_strong_duality(problem, fit)
    for method in ("cvxpy", "dual"):
        np.testing.assert_allclose(problem.solve(fit.lam, method).coef, fit.coef, atol=1e-9)
    separating = np.c_[X, y[:, 2] - 2 * y[:, 1]]
    with pytest.raises(pf.NoMinimizerError, match="monotone"):
        problem.replace(X=separating, K=pf.lasso(4)).solve(0)


def test_the_graph_grows_in_proportion_to_the_rows():
    rng = np.random.default_rng(0)
    for n in (1000, 30_000):
        start = rng.random(n)
        y = np.c_[start, start + 10 ** rng.uniform(-4, 0, n), np.ones(n)]
        assert cox("efron").on(y, np.ones(n)).whitened_rows < 2 * n * (1 + np.log2(np.log2(n)))
        assert cox().on(y[:, 1:], np.ones(n)).whitened_rows == n


def test_layouts_of_y():
    X, y, _, _ = sample(1)
    start, stop, status = y.T

    def coef(y):
        return pf.Problem(X, y, pf.lasso(3), "cox").solve(1).coef

    for layout in (
        np.rec.fromarrays([status > 0, stop], names="Status,Survival_in_days"),
        np.rec.fromarrays([stop, status > 0], names="days,died"),
        pd.DataFrame({"event": status, "days": stop}),
    ):
        np.testing.assert_array_equal(coef(layout), coef(y[:, 1:]))
    np.testing.assert_array_equal(coef(pd.DataFrame({"status": status, "stop": stop, "start": start})), coef(y))


@pytest.mark.parametrize(
    ("y", "options", "message"),
    [
        ([[1, 1], [2, 2], [3, 0]], {}, "values 0, 1, 2. If 2 marks the event"),
        ([[0, 1, 1], [2, 2, 1], [0, 3, 0]], {}, "row 1 has start 2 and stop 2"),
        ([[1, 1], [2, 1], [3, 0]], {"strata": [0, 1]}, "strata has shape"),
        ([[1, 1], [2, 1], [3, 0]], {"strata": ["a", None, "b"]}, "strata has a missing label"),
        (pd.DataFrame([[1, 1], [2, 1], [3, 0]]), {"strata": pd.Series([0, 0, 1], [2, 1, 0])}, "different indexes"),
        ([[1, 1], [2, 1], [3, 0]], {"ties": "exact"}, "breslow"),
    ],
)
def test_refusals(y, options, message):
    with pytest.raises(ValueError, match=message):
        pf.Problem(np.eye(3), y, pf.lasso(3), cox(**options))
