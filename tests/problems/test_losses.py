import cvxpy as cp
import numpy as np
import pytest
from oracles import solved
from properties import assert_certified, assert_lambda_max, assert_strong_duality
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, MultiTaskLasso

import polarfit as pf

N, P = 40, 6
SETS = {
    "lasso": pf.lasso(P, [0, 1, 1, 2, 1, 1]),
    "groups": pf.group_lasso([0, 1, 0, 1, 2, 2]),
    "fused": pf.fused_lasso(P) + pf.nonnegative(3).on([0, 1, 2], P),
    "k-support": pf.from_constraints(P, lambda u: [cp.sum_largest(cp.square(u), 2) <= 1]),
}
LOSSES = ["logistic", "poisson", "multinomial", "cox", "tasks", "huber"]


def make(loss, K, options=False):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(N, P)) + 0.5
    eta = X @ [1, 0.5, 0, 0, -1, 0]
    y = {
        "logistic": np.where(rng.random(N) < expit(eta), "yes", "no"),
        "poisson": rng.poisson(np.exp(eta / 2)),
        "multinomial": np.array(["low", "mid", "top"])[np.digitize(eta + 2 * rng.normal(size=N), [-0.5, 1])],
        "cox": np.c_[np.ceil(3 * rng.exponential(np.exp(-eta))), rng.random(N) < 0.7],
        "tasks": eta[:, None] * [1, -1, 0.5] + rng.normal(size=(N, 3)),
        "huber": eta + rng.standard_t(2, N),
    }[loss]
    settings = {"intercept": loss != "cox"}
    if options:
        offset = 0.3 * rng.normal(size=(N, 3) if loss in ("multinomial", "tasks") else N)
        settings |= {"ridge": 0.5, "sample_weight": rng.integers(0, 3, N), "offset": offset, "standardize": True}
    return pf.Problem(X, y, K, {"tasks": "squared", "huber": pf.huber(0.8)}.get(loss, loss), **settings)


def by_hand(problem, eta):
    """The loss at a CVXPY predictor, written from its definition."""
    y, w = problem.y, problem.loss.weights
    match problem.loss.name:
        case "logistic":
            return w @ cp.logistic(cp.multiply(np.where(y == "yes", -1, 1), eta))
        case "poisson":
            return w @ (cp.exp(eta) - cp.multiply(y, eta))
        case "huber":
            return 0.5 * w @ cp.huber(y - eta, 0.8)
        case "multinomial":
            return w @ (cp.log_sum_exp(eta, axis=1) - eta[np.arange(N), np.unique(y, return_inverse=True)[1]])
        case "cox":
            risk_sets = {i: (y[:, 0] >= y[i, 0]) & (w > 0) for i in np.flatnonzero(y[:, 1] * w)}
            return sum(w[i] * (cp.log_sum_exp(eta[at] + np.log(w[at])) - eta[i]) for i, at in risk_sets.items())
    return 0.5 * w @ cp.sum(cp.square(y - eta), axis=1)


@pytest.mark.slow
@pytest.mark.parametrize("options", [False, True])
@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("loss", LOSSES)
def test_duality_and_certificate(loss, name, options):
    problem = make(loss, SETS[name], options)
    assert_lambda_max(problem)
    path = problem.path(problem.lambda_max() * np.array([0.6, 0.3, 0.2]))
    fit = path[2]
    assert_certified(fit)
    assert_strong_duality(problem, fit)
    for method in ("cvxpy", "dual"):
        np.testing.assert_allclose(problem.solve(fit.lam, method).fitted, fit.fitted, atol=1e-10)
    offset = problem.loss.offset.reshape(fit.fitted.shape)
    np.testing.assert_allclose(fit.predict(problem.X, offset), fit.fitted, atol=1e-12)
    assert pf.check_kkt(problem, fit.lam, fit.coef).ok
    assert not pf.check_kkt(problem, fit.lam, path[0].coef).ok


@pytest.mark.parametrize("loss", LOSSES)
def test_against_a_hand_written_model(loss):
    problem = make(loss, pf.lasso(P), options=True).replace(standardize=False)
    b, b0 = cp.Variable(problem.program.coef_shape), cp.Variable((1, *problem.program.coef_shape[1:]))
    eta = problem.X @ b + np.ones((N, 1)) @ b0
    eta = eta + problem.loss.offset.reshape(eta.shape)
    model = solved(cp.Minimize(by_hand(problem, eta) + 2 * cp.sum(cp.abs(b)) + 0.25 * cp.sum_squares(b)))
    for X in (problem.X, sparse.csr_array(problem.X)):
        fit = problem.replace(X=X).solve(2)
        assert fit.objective == pytest.approx(model.value, rel=1e-7)
        np.testing.assert_allclose(fit.coef, b.value, atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("loss", LOSSES)
def test_generalized_df_by_moving_the_offset(loss):
    """Each offset moves the fitted predictor by minus the hat matrix, whose trace is the df."""
    problem = make(loss, SETS["groups"])
    shape, total = problem.loss.offset.shape, 0.0
    for index, bump in enumerate(1e-5 * np.eye(np.prod(shape))):
        up, down = (problem.replace(offset=sign * bump.reshape(shape)).solve(2) for sign in (1, -1))
        total -= (up.linear_predictor(problem.X, 0) - down.linear_predictor(problem.X, 0)).ravel()[index] / 2e-5
    assert pf.degrees_of_freedom(problem.solve(2)) == pytest.approx(total, abs=1e-5)


def test_class_labels_against_scikit_learn():
    problem = make("multinomial", 0 * pf.lasso(P)).replace(ridge=1)
    peer, fit = LogisticRegression(tol=1e-12, solver="newton-cg").fit(problem.X, problem.y), problem.solve(1)
    np.testing.assert_allclose(fit.fitted, peer.predict_proba(problem.X), atol=1e-8)
    np.testing.assert_array_equal(fit.classify(problem.X), peer.predict(problem.X))
    assert fit.intercept.sum() == pytest.approx(0, abs=1e-14)


def test_multitask():
    problem = make("tasks", pf.row_groups((P, 3)))
    peer = MultiTaskLasso(alpha=12 / N, tol=1e-14).fit(problem.X, problem.y)
    np.testing.assert_allclose(problem.solve(12).coef, peer.coef_.T, atol=1e-9)
    assert np.linalg.matrix_rank(problem.replace(K=pf.nuclear_norm((P, 3))).solve(60).coef, tol=1e-12) == 1


LINE = np.arange(6.0)[:, None]


@pytest.mark.parametrize(
    ("X", "y", "loss", "lam", "message"),
    [
        (LINE, [0, 0, 0, 1, 1, 1], "logistic", 0, "separable"),
        ([[0], [0], [0], [0], [1], [1]], [0, 1, 0, 1, 1, 1], "logistic", 0, "separable"),
        (LINE, list("aabcbc"), "multinomial", 0, "separable"),
        ([[0], [0], [1], [1]], [2, 3, 0, 0], "poisson", 0, "zero counts"),
        (LINE, np.c_[LINE, np.ones(6)], "cox", 0, "monotone"),
        (LINE, ["a"] * 6, "logistic", 1, "single class"),
        (LINE, list("abcabc"), "logistic", 1, "multinomial"),
        (LINE, [0, 1, None, 1, 0, 1], "logistic", 1, "missing"),
        (LINE, [0] * 6, "poisson", 1, "all zero"),
        (LINE, [0, 1, -1, 2, 0, 1], "poisson", 1, "negative"),
        (LINE, np.c_[LINE, np.zeros(6)], "cox", 1, "no events"),
        (LINE, LINE, "cox", 1, "time, and status"),
    ],
)
def test_refusals(X, y, loss, lam, message):
    with pytest.raises(ValueError, match=message):
        pf.Problem(X, y, pf.lasso(1), loss, intercept=loss != "cox").solve(lam)


def test_separation_by_an_unpenalized_direction():
    X = np.c_[LINE - 2.5, [1, -1, 0, 2, 0, 1]]
    problem = pf.Problem(X, [0, 0, 0, 1, 1, 1], pf.lasso(2, [0, 1]), "logistic")
    for call in (lambda: problem.solve(1), problem.lambda_max):
        with pytest.raises(ValueError, match="separable"):
            call()
    assert_certified(problem.replace(K=pf.lasso(2)).solve(1e-12))
    assert_certified(problem.replace(K=pf.sign_constraints([-1, 0])).solve(0))


@pytest.mark.parametrize("method", ["auto", "cvxpy"])
def test_huber_is_flat_between_far_responses(method):
    problem = pf.Problem(np.ones((4, 1)), [0, 10, 20, 30], pf.lasso(1), pf.huber(1))
    assert not problem.solve(2, method).unique and problem.solve(1, method).unique
    assert [pf.check_kkt(problem, 2, [b]).ok for b in (0.5, 1, 5, 9, 9.5)] == [False, True, True, True, False]


def test_huber_refuses_what_it_cannot_serve():
    with pytest.raises(ValueError, match="overflows"):
        pf.huber(1e300)
    with pytest.raises(ValueError, match="one outlier"):
        pf.tune(make("huber", pf.lasso(P)), "gcv")
