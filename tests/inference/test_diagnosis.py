"""A diagnosis is offered only where the data single it out."""

import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(30, 6)) * [1, 2, 1, 3, 1, 1] + 1
y = X @ [2, -1, 0, 0, 0.5, 0] + rng.normal(size=30)
PROBLEM = pf.Problem(X, y, pf.lasso(6))
TOP = PROBLEM.lambda_max()


@pytest.mark.parametrize("coef", [np.zeros(6), PROBLEM.solve(0.9 * TOP).coef], ids=["none active", "one active"])
def test_too_few_numbers_to_tell(coef):
    assert np.count_nonzero(coef) <= 1
    assert pf.check_kkt(PROBLEM, 0.1 * TOP, coef).diagnosis.startswith("Wrong support")


@pytest.mark.parametrize("fraction", [0, 0.1, 1.5])
def test_an_unfinished_solver(fraction):
    coef = PROBLEM.solve(fraction * TOP).coef + 1e-4 * np.random.default_rng(1).normal(size=6)
    assert "not converged" in pf.check_kkt(PROBLEM, fraction * TOP, coef).diagnosis


def test_a_wrong_penalty_is_not_called_unfinished():
    coef = PROBLEM.replace(K=pf.lasso(6, [1, 3, 1, 3, 1, 3])).solve(1e-3 * TOP).coef
    report = pf.check_kkt(PROBLEM, 1e-3 * TOP, coef)
    assert not report.ok and "converged" not in str(report)


def test_two_misreadings_that_agree():
    fit = PROBLEM.solve(20)
    assert abs(fit.residual.sum()) < 20  # so a penalized intercept is 0, like a missing one
    assert "cannot tell" in pf.check_kkt(PROBLEM.replace(intercept=True), 20, fit.coef).diagnosis


def test_nan_at_zero_is_caught():
    def prox(v, t):
        with np.errstate(all="ignore"):
            return v * np.maximum(1 - t / np.linalg.norm(v), 0)

    class Disc(pf.Atom):
        dim = 3

        def membership(self, u):
            return [cp.norm(u) <= 1]

        def penalty(self, b):
            return cp.norm(b)

        def projection(self, y):
            with np.errstate(all="ignore"):
                return y / np.linalg.norm(y) * min(np.linalg.norm(y), 1)

    assert pf.check_prox(prox, pf.Ball(3)).to_frame().query("not ok").index.tolist() == ["zeros in v"]
    assert pf.check_set(Disc()).to_frame().query("not ok").index.tolist() == ["projection is the nearest member"]
