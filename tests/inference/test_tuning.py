import numpy as np
import pytest
from sklearn.linear_model import Lasso, LassoCV
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, KFold, LeaveOneOut
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from test_losses import LOSSES, SETS, N, make

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(40, 6)) * [1, 10, 1, 0.1, 1, 1] + 3
y = X @ [1, 0.1, 0, 0, -1, 0] + rng.normal(size=40)
PROBLEM = pf.Problem(X, y, pf.lasso(6), intercept=True)


def test_cross_validation_against_scikit_learn():
    lams = PROBLEM.grid(10)
    peer = LassoCV(alphas=lams / 40, cv=KFold(4), tol=1e-13).fit(X, y)
    tuned = pf.tune(PROBLEM, lams=lams, cv=KFold(4))
    np.testing.assert_allclose(tuned.curve, peer.mse_path_.mean(axis=1))
    np.testing.assert_allclose(tuned.stderr, peer.mse_path_.std(axis=1, ddof=1) / 2)
    np.testing.assert_allclose(tuned.fit.coef, peer.coef_, atol=1e-9)
    assert tuned.lam_1se == lams[tuned.curve <= (tuned.curve + tuned.stderr)[tuned.curve.argmin()]].max() > tuned.lam


def test_scaling_happens_inside_each_fold():
    lams, model = np.array([3, 1, 0.1]), make_pipeline(StandardScaler(), Lasso(tol=1e-13))
    peer = GridSearchCV(model, {"lasso__alpha": lams / np.sqrt(40)}, scoring="neg_mean_squared_error", cv=KFold(4))
    tuned = pf.tune(PROBLEM.replace(standardize=True), lams=lams, cv=KFold(4))
    np.testing.assert_allclose(tuned.curve, -peer.fit(X, y).cv_results_["mean_test_score"])


def test_criteria_against_their_formulas():
    fit, sigma = PROBLEM.solve(5), pf.estimate_sigma(PROBLEM)
    rss, df = np.sum((y - fit.fitted) ** 2), np.count_nonzero(fit.coef) + 1
    expected = {
        "sure": pf.sure(fit, sigma),
        "aic": rss / sigma**2 + 2 * df,
        "bic": rss / sigma**2 + np.log(40) * df,
        "gcv": rss / 40 / (1 - df / 40) ** 2,
    }
    for criterion, value in expected.items():
        assert pf.tune(PROBLEM, criterion, lams=[5]).curve[0] == pytest.approx(value)
    assert pf.estimate_sigma(fit) == pytest.approx(np.sqrt(rss / (40 - df)))


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "poisson", "multinomial", "tasks"])
def test_approximate_leave_one_out(loss):
    problem = make(loss, SETS["groups"]).replace(ridge=3)
    exact, approximate = (
        pf.tune(problem, lams=[0.05], **how).curve[0] for how in ({"cv": LeaveOneOut()}, {"criterion": "loo"})
    )
    in_sample = problem.program.objective.loss.deviances(
        problem.program.objective.predictor(problem.solve(0.05).solution.x)
    ).mean()
    assert abs(approximate - exact) < 0.12 * (exact - in_sample)


@pytest.mark.parametrize("loss", LOSSES)
def test_grouped_folds_for_every_loss_and_any_number_of_workers(loss):
    problem = make(loss, SETS["lasso"], options=True)
    one, two = (pf.tune(problem, lams=problem.grid(6, 0.1), groups=np.arange(N) % 4, n_jobs=jobs) for jobs in (1, 2))
    np.testing.assert_array_equal(one.curve, two.curve)
    assert np.isfinite(one.stderr).all()
    assert "tuned" in one.fit.chosen_from_y


def test_a_chosen_score():
    problem = make("multinomial", SETS["lasso"])
    own, by_score = (pf.tune(problem, lams=[3, 1], cv=3, rng=0, score=score) for score in (None, log_loss))
    np.testing.assert_allclose(own.curve, 2 * by_score.curve)


@pytest.mark.parametrize(
    ("problem", "options", "message"),
    [
        (PROBLEM, {"criterion": "best"}, "criterion must be"),
        (PROBLEM, {"criterion": "aic", "cv": 3}, "apply to"),
        (PROBLEM, {"groups": np.arange(39)}, "40 rows"),
        (PROBLEM, {"groups": np.arange(40) % 4, "cv": [(np.arange(20), np.arange(20, 40))]}, "one group in both"),
        (PROBLEM.replace(rows=np.arange(5)), {"criterion": "sure"}, "pass sigma"),
        (pf.Problem(None, y, pf.lasso(40)), {}, "X=None"),
        (make("cox", SETS["lasso"]), {"criterion": "loo"}, "cox"),
    ],
)
def test_refusals(problem, options, message):
    with pytest.raises(ValueError, match=message):
        pf.tune(problem, **options)
