"""Weak duality: the dual objective at any residual, the bounds in a history, and the models of the named problems."""

import pickle

import cvxpy as cp
import numpy as np
import pandas as pd
import pytest
from conformance import GROUPS, TABLE, P
from oracles import solved
from test_explain import LOSSES, OPTIONS, N, X, Y, problem_with

import polarfit as pf


def by_cvxpy(problem, r, lam):
    dual = problem.dual(lam)
    return solved(dual.objective, [*dual.constraints, dual.var_dict["residual"] == r]).value


def assert_weak_duality(problem, lam):
    fit = problem.solve(lam)
    assert problem.dual_value(fit.residual, lam) == pytest.approx(fit.objective, rel=1e-8, abs=1e-9)
    inside = 0.6 * fit.residual
    assert problem.dual_value(inside, lam) == pytest.approx(by_cvxpy(problem, inside, lam), rel=1e-5, abs=1e-6)
    return fit


def test_the_worked_example():
    problem = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2))
    assert [problem.dual_value(r, 2) for r in ([1.5, 1, 0.5], [0, 0, 0], [1, 0, 0])] == [4.75, 0, 2.5]
    assert problem.dual_value([1.5 + 1e-14, 1, 0.5], 2) == pytest.approx(4.75)
    assert problem.dual_value([1.5 + 1e-8, 1, 0.5], 2) == -np.inf


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLE)
def test_every_set(name):
    problem = pf.Problem(X[:, : TABLE[name].K.dim], Y, TABLE[name].K)
    fit = problem.solve(3.0)
    assert problem.dual_value(fit.residual, 3.0) == pytest.approx(fit.objective, rel=1e-9)
    assert problem.dual_value(fit.residual + 1e-6 * fit.fitted, 3.0) == -np.inf


@pytest.mark.parametrize("decorated", [False, True])
@pytest.mark.parametrize("name", LOSSES)
def test_every_loss(name, decorated):
    problem = problem_with(name, decorated)[0]
    residual = assert_weak_duality(problem, 0.1).residual
    assert problem.dual_value(residual, 0.1 * (1 - 1e-6)) == -np.inf
    # With a vast lam, only the domain of the loss's conjugate is left to break.
    assert (problem.dual_value(40 * residual, 1e6) == -np.inf) == (name not in ("squared", "tasks"))


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("loss", ["squared", pytest.param(pf.quantile(0.4), marks=pytest.mark.slow)], ids=repr)
def test_every_option(name, loss):
    problem = pf.Problem(X, Y, pf.group_lasso(GROUPS), loss, **OPTIONS[name])
    assert_weak_duality(problem, 0.5)
    r = (Y - Y.mean()) / np.abs(Y).max() / 4
    assert problem.dual_value(r, 0.01) == pytest.approx(by_cvxpy(problem, r, 0.01), rel=1e-5, abs=1e-6)


def test_units_and_levels_do_not_matter():
    problem = pf.Problem(X * np.geomspace(1e-5, 1e5, P), 1e-3 * Y + 1e5, pf.lasso(P), intercept=True, standardize=True)
    fit = problem.solve(1e-3)
    assert problem.dual_value(fit.residual, 1e-3) == pytest.approx(fit.objective, rel=1e-9)
    assert problem.dual_value(fit.residual + 1e-7, 1e-3) == problem.dual_value(1.001 * fit.residual, 1e-3) == -np.inf


def test_the_edge_of_the_cox_conjugate_is_feasible():
    times = np.c_[np.arange(200) // 4, np.ones(200)]
    problem = pf.Problem(np.arange(200.0)[:, None], times, pf.lasso(1), "cox")
    assert problem.dual_value(np.zeros(200), 1) == pytest.approx(200 * np.log(4))


def test_bad_residuals_are_refused():
    problem = pf.Problem(pd.DataFrame(X), pd.Series(Y), pf.lasso(P))
    for r, cause in [(Y[1:], "shape"), (np.c_[Y, Y], "shape"), (Y * np.nan, "NaN"), (pd.Series(Y)[::-1], "index")]:
        with pytest.raises(ValueError, match=cause):
            problem.dual_value(r, 1)


@pytest.mark.parametrize(
    ("K", "name", "options"),
    [
        (pf.lasso(P), "squared", {}),
        (pf.lasso(P), "squared", {"ridge": 1.0, "toward": np.ones(P)}),
        (pf.lasso(P, [0, 1, 1, 1, 1, 1]), "poisson", {"intercept": True}),
        (pf.group_lasso(GROUPS), "logistic", {"intercept": True}),
        (pf.fused_lasso(P), "squared", {"intercept": True}),
        (pf.nonnegative(P), "squared", {}),
        (pf.sparse_group_lasso(GROUPS), "huber", {}),
        (pf.lasso(P), "cox", {}),
    ],
)
def test_a_history_closes_from_both_sides(K, name, options):
    loss, y = LOSSES[name]
    fit = pf.Problem(X, y, K, loss, **options).solve(0.5, "proximal", record=True)
    history, size = fit.history, 1e-9 * abs(fit.objective)
    assert (history.dual_objectives <= fit.objective + size).all()
    assert (np.diff(history.dual_objectives) >= 0).all()
    assert history.duality_gaps[-1] < 1e-4 * history.duality_gaps[0]


def test_the_first_bound_is_the_rescaled_response():
    history = pf.Problem(X, Y, pf.lasso(P)).solve(2, "coordinate", record=True).history
    r = Y * 2 / np.abs(Y @ X).max()
    assert history.dual_objectives[0] == pytest.approx(Y @ r - r @ r / 2)


S = np.cov(X.T)
NAMED = {
    "graphical": lambda: pf.graphical_lasso(S, 0.1),
    "graphical, weights": lambda: pf.graphical_lasso(S, 0.1, np.where(np.eye(P, k=2), np.inf, 1 - np.eye(P, k=1))),
    "graphical, groups": lambda: pf.graphical_lasso(X, 0.1, K=pf.group_lasso(np.arange(15) // 3), from_data=True),
    "dantzig": lambda: pf.dantzig_selector(X, Y, 2),
    "dantzig, groups": lambda: pf.dantzig_selector(X, Y, 2, pf.group_lasso(GROUPS)),
    "pursuit": lambda: pf.basis_pursuit(X[:4], Y[:4]),
    "pursuit, noise": lambda: pf.basis_pursuit(X, Y + 50 * X.sum(axis=1), pf.fused_lasso(P), 4),
    "completion": lambda: pf.complete_matrix(np.where(X[:4] > 1, np.nan, X[:4]), 0.5),
    "hierarchical": lambda: pf.hierarchical_lasso(X[:, :3], Y * X[:N, 1], 1),
}


@pytest.mark.parametrize("name", NAMED)
def test_a_named_problem_has_a_primal_and_a_dual(name):
    result = pickle.loads(pickle.dumps(NAMED[name]()))
    for model, sense in [(result.primal(), cp.Minimize), (result.dual(), cp.Maximize)]:
        assert isinstance(model.objective, sense)
        assert solved(model.objective, model.constraints).value == pytest.approx(result.objective, rel=1e-6)
