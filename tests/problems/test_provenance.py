"""A fit knows whether its lam or its weights came from y."""

import copy
import pickle

import numpy as np
import pytest
from sklearn.base import clone

import polarfit as pf
from polarfit.problems.specification import reweighted

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 4))
y = X @ [2, -1, 0.5, 0] + rng.normal(size=40)
PROBLEM = pf.Problem(X, y, pf.lasso(4))
TUNED = pf.tune(PROBLEM, "bic", lams=[9, 3, 1])
PILOT = np.linalg.lstsq(X, y, rcond=None)[0]
TOP = PROBLEM.lambda_max()

LAMS = {
    "tuned": lambda: TUNED.lam,
    "of a fit": lambda: TUNED.fit_1se.lam,
    "arithmetic": lambda: round(abs(1 - 2 * TUNED.lam / 3) ** 2 + 1, 2),
    "with NumPy numbers": lambda: np.float64(2) * np.sqrt(TUNED.lam * np.float64(2)),
    "pickled": lambda: pickle.loads(pickle.dumps(copy.deepcopy(TUNED.lam))),
    "lambda_max": lambda: 0.1 * TOP,
    "a grid of one's own": lambda: (np.array([0.5, 0.1]) * TOP)[1],
    "geomspace": lambda: np.geomspace(TOP, TOP / 100, 5)[2].round(3),
    "grid": lambda: copy.deepcopy(PROBLEM.grid(5))[1:].tolist()[1],
    "default path": lambda: PROBLEM.path().lams.min(),
    "knot": lambda: PROBLEM.exact_path().knots[1:3].mean(),
    "bound": lambda: PROBLEM.solve_bound(1).lam,
    "alpha_": lambda: pf.PenalizedRegressorCV(alphas=[1, 0.1]).fit(X, y).alpha_ * 40,
}


@pytest.mark.parametrize("name", LAMS)
def test_a_lam_from_y_is_known_by_every_route(name):
    lam = LAMS[name]()
    for given, known in [(lam, True), (float(lam), False)]:
        fits = [
            PROBLEM.solve(given),
            PROBLEM.path([1.0, given])[1],
            PROBLEM.exact_path().at(given),
            clone(pf.PenalizedRegressor(alpha=given / 40, fit_intercept=False)).fit(X, y).fit_,
            PROBLEM.replace(K=given * pf.lasso(4)).solve(1),
        ]
        assert [fit.chosen_from_y is not None for fit in fits] == [known] * len(fits)
        for fit in fits:
            np.testing.assert_allclose(fit.coef, fits[0].coef, atol=1e-10)
            assert type(fit.coef) is np.ndarray
    assert PROBLEM.path([1.0, lam])[0].chosen_from_y is None


def test_marked_numbers_act_as_plain_ones():
    top = float(np.abs(X.T @ y).max())
    grid = PROBLEM.grid(3, 0.01)
    np.testing.assert_allclose([TOP, *grid], top * np.array([1, 1, 0.1, 0.01]))
    assert repr(TOP) == repr(float(TOP)) and repr(grid) == repr(np.array(grid))
    assert type(grid > 1) is np.ndarray and (TOP > 1) is True


TREES = {
    "alone": lambda b: pf.adaptive_lasso(b, 2),
    "sum": lambda b: 0.5 * pf.adaptive_lasso(b) + pf.Ball(4),
    "product": lambda b: pf.product(pf.lasso(1), pf.adaptive_lasso(b[1:])),
    "embedded": lambda b: pf.adaptive_lasso(b[[3, 1]]).on([3, 1], 4),
    "intersection": lambda b: pf.adaptive_lasso(b) & pf.Ball(4, radius=0.1),
    "picked": lambda b: pf.adaptive_lasso(b[::-1]).compose(np.eye(4)[::-1]),
}


@pytest.mark.parametrize("name", TREES)
def test_the_pilot_is_in_the_units_of_X(name):
    units, rows = np.array([1, 100, 0.01, 7]), np.arange(25)
    problem = pf.Problem(X * units, y, TREES[name](PILOT / units), standardize=True)
    for derived, at in [(problem.replace(ridge=0), slice(None)), (reweighted(problem, rows).replace(ridge=0), rows)]:
        norms = np.linalg.norm(X[at], axis=0)
        by_hand = pf.Problem(X[at] / norms, y[at], TREES[name](PILOT * norms)).solve(2)
        fit = derived.solve(2)
        np.testing.assert_allclose(fit.coef * units, by_hand.coef / norms, atol=1e-8)
        assert "adaptive_lasso" in fit.chosen_from_y
    assert problem.replace(K=pf.lasso(4)).chosen_from_y is None


def test_a_pilot_that_mixes_units_is_refused():
    K = pf.adaptive_lasso(np.diff(PILOT)).compose(np.diff(np.eye(4), axis=0))
    with pytest.raises(ValueError, match="no standardized value"):
        pf.Problem(X, y, K, standardize=True)


def test_a_mark_survives_derived_problems_and_sets():
    marked = reweighted(
        PROBLEM.replace(ridge=PROBLEM.lambda_max()).replace(K=pf.Ball(4)).replace(ridge=1), np.arange(9)
    )
    assert marked.solve(1).chosen_from_y == "the ridge came from y"
    assert ((pf.lasso(4) + pf.Ball(4))._marked("a face") + pf.lasso(4)).polar().chosen_from_y == "a face"
    assert PROBLEM.chosen_from_y is None
