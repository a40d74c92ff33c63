import numpy as np
import pandas as pd
import pytest

import polarfit as pf

N, P, LAM = 30, 6, 4.0
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(N, P)) * [1, 2, 1, 3, 1, 1] + 1, columns=list("abcdef"))
y = X @ [2, -1, 0, 0, 0.5, 0] + rng.normal(size=N) + 5
PLAIN = pf.Problem(X, y, pf.lasso(P))
CENTRED = PLAIN.replace(intercept=True)
STANDARD = CENTRED.replace(standardize=True)
WITH_ONES = pf.Problem(X.assign(one=1), y, pf.lasso(P + 1)).solve(LAM).coef


@pytest.mark.parametrize(
    ("problem", "coef", "intercept", "words"),
    [
        (PLAIN, PLAIN.solve(N * LAM).coef, None, "lam = 120; that is a factor of n: the loss was scaled by 1/n"),
        (PLAIN, PLAIN.solve(LAM / N).coef, None, "factor of 1/n"),
        (PLAIN, PLAIN.solve(2 * LAM).coef, None, "factor of 2"),
        (PLAIN, PLAIN.solve(1.3 * LAM).coef, None, "lam = 5.2; that is a factor of 1.3"),
        (CENTRED.replace(y=y / 5), np.zeros(P), None, "should be nonzero"),
        (PLAIN, CENTRED.solve(LAM).coef, None, "hidden intercept"),
        (CENTRED, PLAIN.solve(LAM).coef, None, "intercept is missing"),
        (CENTRED, CENTRED.solve(LAM).coef, 0.0, "intercept is wrong"),
        (CENTRED, STANDARD.solve(LAM).coef, None, "standardized columns"),
        (CENTRED, STANDARD.solve(LAM).coef * np.sqrt(N) * X.std(ddof=0), None, "left in unit-norm units"),
        (CENTRED, WITH_ONES[:P], None, "intercept penalized"),
        (CENTRED, WITH_ONES[:P], WITH_ONES["one"], "intercept penalized"),
        (
            CENTRED,
            CENTRED.replace(K=pf.lasso(P, [1, 1, 1, 1, np.inf, 1])).solve(LAM).coef,
            None,
            "['e'] should be nonzero",
        ),
    ],
)
def test_diagnosis(problem, coef, intercept, words):
    report = pf.check_kkt(problem, LAM, coef, intercept)
    assert not report.ok
    assert words in str(report)


def test_no_diagnosis_without_proof():
    coef = PLAIN.solve(N * LAM).coef
    assert "1/n" not in str(pf.check_kkt(PLAIN, LAM, coef + 0.02 * (coef != 0) * [1, 1, -1, 1, -1, 1]))


@pytest.mark.parametrize("lam", [0, LAM, 1e4])
@pytest.mark.parametrize("K", [pf.lasso(P, [0, 1, 1, 1, 1, 1]), pf.fused_lasso(P), pf.Ball(P) & pf.lasso(P)], ids=repr)
@pytest.mark.parametrize("noise", [0, 1e-12, 1e-3, 1])
def test_gap_is_a_true_bound(K, lam, noise):
    problem = PLAIN.replace(K=K)
    exact = problem.solve(lam)
    coef = exact.coef + noise * np.random.default_rng(1).normal(size=P)
    report = pf.check_kkt(problem, lam, coef)
    excess = 0.5 * np.sum((y - X @ coef) ** 2) + lam * K.support(coef) - exact.objective
    assert excess - 1e-12 <= report.gap <= excess + 1e-9 * (1 + excess)
    assert np.linalg.norm(X @ coef - exact.fitted) <= report.fitted_bound
    assert report.ok == (noise < 1e-6)


def test_cones():
    problem = PLAIN.replace(K=pf.nonnegative(P))
    coef = problem.solve(1).coef
    assert pf.check_kkt(problem, 1, coef - 1e-12).ok
    report = pf.check_kkt(problem, 1, coef - 0.1 * (coef.index == "b"))
    assert report.gap == np.inf
    assert report.to_frame().primal_infeasibility.idxmax() == "b"


def test_a_small_gap_is_not_enough():
    near = X.assign(b=X.a + 1e-4 * X.b)
    problem = pf.Problem(near, near.a + near.b, pf.lasso(P))
    report = pf.check_kkt(problem, 0, problem.solve(0).coef + [0.7, -0.7, 0, 0, 0, 0])
    assert report.gap < 1e-6
    assert not report.ok


def test_any_of_several_solutions_passes():
    problem = pf.Problem([[1, 1, 0], [0, 0, 1], [1, 1, 1]], [3, 1, 2], pf.lasso(3))
    assert all(pf.check_kkt(problem, 2, [share, 1.5 - share, 0]).ok for share in (0, 0.4, 1.5))
    assert not pf.check_kkt(problem, 2, [2, -0.5, 0]).ok


def test_coefficients_are_matched_by_label():
    assert pf.check_kkt(PLAIN, LAM, PLAIN.solve(LAM).coef[::-1]).ok
    with pytest.raises(ValueError, match="shape"):
        pf.check_kkt(PLAIN, LAM, np.zeros(P + 1))
