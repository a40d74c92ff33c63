"""The logistic, Poisson and Cox lasso, against derivatives of likelihoods that are written out here."""

import numpy as np
import pytest
from scipy import optimize, stats
from scipy.special import expit
from selection_oracle import upper_tail

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(200, 5))
ETA = X[:, :2] @ [0.5, -0.3]
TIMES = np.c_[rng.exponential(np.exp(-ETA)), rng.random(200) < 0.7]
RESPONSES = {"logistic": rng.random(200) < expit(ETA), "poisson": rng.poisson(np.exp(ETA)), "cox": TIMES}
NOISE = rng.logistic(size=200) / 3
EACH_LOSS = pytest.mark.parametrize("loss", RESPONSES)


def problem_for(loss, y=None, **options):
    return pf.Problem(X, RESPONSES[loss] if y is None else y, pf.lasso(5), loss, intercept=loss != "cox", **options)


def derivatives(loss, y, eta):
    """The residual, and the Hessian in eta."""
    if loss == "cox":
        shares = (y[:, 0] >= y[y[:, 1] > 0, :1]) * np.exp(eta)
        shares /= shares.sum(axis=1, keepdims=True)
        return y[:, 1] - shares.sum(axis=0), np.diag(shares.sum(axis=0)) - shares.T @ shares
    mean = expit(eta) if loss == "logistic" else np.exp(eta)
    return y - mean, np.diag(mean * (1 - mean) if loss == "logistic" else mean)


def selected_columns(fit):
    return np.c_[X[:, fit.coef != 0], np.ones((200, int(fit.problem.intercept)))]


def maximum(loss, y, columns):
    return optimize.root(lambda b: derivatives(loss, y, columns @ b)[0] @ columns, np.zeros(columns.shape[1])).x


@EACH_LOSS
def test_intervals_are_the_polyhedral_lemma_at_the_one_step_estimate(loss):
    fit = problem_for(loss).solve(6)
    columns, coef = selected_columns(fit), fit.coef[fit.coef != 0]
    residual, hessian = derivatives(loss, RESPONSES[loss], fit.linear_predictor(X))
    covariance = np.linalg.inv(columns.T @ hessian @ columns)
    estimates = coef + (covariance @ (residual @ columns))[: len(coef)]
    table = pf.selective_intervals(fit, level=0.9)
    assert table.attrs["guarantee"] == "asymptotic"
    np.testing.assert_allclose(table.estimate, estimates)
    for j, row in table.iterrows():
        ends = -coef / covariance[j, : len(coef)] * (error := np.sqrt(covariance[j, j]))
        pieces = np.array([[ends[ends < 0].max(initial=-np.inf), 0], [0, ends[ends > 0].min(initial=np.inf)]])
        tail = upper_tail(stats.norm, row.estimate / error, pieces)
        assert row.p_value == pytest.approx(2 * min(tail, 1 - tail), abs=1e-9)


def test_heavy_shrinkage_takes_the_maximum_likelihood():
    y = np.random.default_rng(1).random(200) < expit(4 * ETA)
    fit = problem_for("logistic", y).solve(25)
    np.testing.assert_allclose(
        pf.selective_intervals(fit).estimate, maximum("logistic", y, selected_columns(fit))[:-1], 1e-5
    )


def test_overdispersed_counts_are_on_their_own_scale():
    counts = np.random.default_rng(1).negative_binomial(1, 1 / (1 + 3 * np.exp(ETA)))
    one, ten = (pf.selective_intervals(problem_for("poisson", k * counts).solve(k * 40)) for k in (1, 10))
    assert "overdispersed" in one.attrs["covers"]
    np.testing.assert_allclose(one, ten, rtol=1e-5)


@EACH_LOSS
def test_covariance_test_by_its_definition(loss):
    problem = problem_for(loss)
    table = pf.covariance_test(problem, steps=3)
    for step in range(2):
        knot, following = table.lam[step], table.lam[step + 1]
        assert [np.count_nonzero(problem.solve(knot * side).coef) for side in (1 + 1e-7, 1 - 1e-7)] == [step, step + 1]
        K = pf.lasso(5, np.where(np.isin(np.arange(5), table.variable[:step]), 1, np.inf))
        with_all, without = (each.solve(following).linear_predictor(X) for each in (problem, problem.replace(K=K)))
        residual = derivatives(loss, RESPONSES[loss], without)[0]
        assert table.statistic[step] == pytest.approx(residual @ (with_all - without), rel=1e-6)


def test_covariance_test_reaches_the_end_of_the_path_or_says_why_not():
    assert sorted(pf.covariance_test(problem_for("poisson")).variable) == list(range(5))
    table = pf.covariance_test(problem_for("logistic", np.arange(200) < 12))
    assert len(table) == 2
    assert "ends early, since 12 events" in table.attrs["covers"]


@EACH_LOSS
def test_multi_split_finds_the_signal(loss):
    table = pf.multi_split(problem_for(loss, None if loss != "logistic" else ETA + NOISE > 0), 8, 5, 0)
    assert table.p_value[0] < 0.05 < table.p_value[2:].min()


def test_refusals():
    rare, fit = problem_for("logistic", np.arange(200) < 4), problem_for("logistic").solve(6)
    for call, words in [
        (lambda: pf.selective_intervals(rare.solve(0.1)), "5 events for each"),
        (lambda: pf.covariance_test(rare), "4 events"),
        (lambda: pf.multi_split(rare, 1), "10 events"),
        (lambda: pf.selective_intervals(problem_for("logistic", X[:, 0] > 0).solve(20)), "separate"),
        (lambda: pf.covariance_test(problem_for("cox", sample_weight=np.full(200, 1.5))), "whole numbers"),
        (lambda: pf.multi_split(problem_for("logistic", sample_weight=np.full(200, 2))), "repeat the rows"),
        (lambda: pf.selective_group_tests(fit, groups=[0, 0, 1, 1, 1]), "logistic"),
        (lambda: pf.selective_intervals(fit, sigma=1), "no sigma"),
        (lambda: pf.selective_intervals(fit, condition="model"), "signs"),
        (lambda: pf.selective_intervals(fit.problem.replace(K=pf.Ball(5)).solve(1)), "lasso"),
        (lambda: pf.covariance_test(problem_for("cox", ridge=1)), "ridge"),
        (lambda: pf.covariance_test(problem_for("poisson", constraints=pf.bounds(0, 1))), "constraints"),
        (lambda: pf.multi_split(pf.Problem(X, np.arange(200) % 3, pf.lasso(5), "multinomial")), "multinomial"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()
