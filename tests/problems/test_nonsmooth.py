import pickle

import cvxpy as cp
import numpy as np
import pytest
from loss_table import CONSTRAINTS, LOSSES, N
from scipy import sparse
from scipy.optimize import linprog
from sklearn.datasets import load_diabetes

import polarfit as pf

P, SLOW = 6, pytest.mark.slow
SETS = {"lasso": pf.lasso(P), "groups": pf.group_lasso([0, 0, 1, 1, 2, 2])}


def make(name, K=SETS["lasso"], **options):
    rng = np.random.default_rng(2)
    X = rng.normal(size=(N, P))
    y = LOSSES[name].response(X @ [2, -1, 0, 0, 1, 0] + rng.normal(size=N))
    return pf.Problem(X, y, K, LOSSES[name].loss, intercept=True, **options)


# The intercept and coefficients on the diabetes data of Efron, Hastie, Johnstone and Tibshirani (2004), from
# quantreg 5.94, glmnet 4.1-6 and skglm 0.5.
# fmt: off
PEERS = {
    "rq": (pf.quantile(0.75), 0, {}, [188.1118178, -105.5660219, -296.488288, 588.482381, 353.4969053, -954.4252613,
                                      724.2038214, -28.0171953, -84.8063854, 1030.9049768, 81.8037125]),
    "rq.fit.lasso": (pf.quantile(0.25), 0.5, {}, [110.521088, 0, -76.1053152, 495.1672182, 185.8526847, 0, 0,
                                                  -46.0949744, 0, 447.7467767, 0]),
    "skglm Huber": (pf.huber(30), 40, {}, [149.0981302, 0, -127.7158998, 483.3125165, 260.8077486, 0, -3.9164914,
                                           -196.2604423, 0, 496.1309642, 0]),
    "skglm SqrtLasso": ("square_root", 0.05, {}, [152.1334842, 0, -133.0179788, 514.5558845, 263.4711369, -25.4981129,
                                                  0, -202.8831995, 0, 467.6875938, 22.5514063]),
    "glmnet limits": ("squared", 20, {"constraints": pf.bounds(-100, 400)},
                      [152.1334842, 0, -100, 400, 333.7874105, -67.7257769, -93.7793009, -100, 199.9173509, 400,
                       86.9100292]),
    "glmnet binomial limits": ("logistic", 0.2, {"constraints": pf.bounds(0, 10)},
                               [0.0163942, 0, 0, 10, 9.0026361, 0, 0, 0, 4.9024406, 10, 0.2782943]),
    "glmnet Gamma": (LOSSES["custom-gamma"].loss, 0.3, {},
                     [4.9577685, 0, -1.3829756, 3.0109122, 1.9011732, -0.0498755, 0, -2.044299, 0, 3.3365374, 0]),
}
# fmt: on


@pytest.mark.parametrize("name", PEERS)
def test_peers_on_real_data(name):
    (X, y), (loss, lam, options, expected) = load_diabetes(return_X_y=True), PEERS[name]
    fit = pf.Problem(X, y > 140 if loss == "logistic" else y, pf.lasso(10), loss, True, **options).solve(lam)
    np.testing.assert_allclose(np.r_[fit.intercept, fit.coef], expected, rtol=1e-6, atol=1e-6)
    assert np.array_equal(fit.coef == 0, np.equal(expected[1:], 0))


@pytest.mark.parametrize(
    ("name", "K", "options"),
    [
        ("quantile", "lasso", {}),
        ("quantile", "groups", {}),
        ("quantile", "lasso", {"ridge": 2.0}),
        ("square_root", "lasso", {}),
        pytest.param("square_root", "groups", {"constraints": CONSTRAINTS["budget"]}, marks=SLOW),
        pytest.param("support-worst-five", "lasso", {}, marks=SLOW),
        pytest.param("custom-kinked", "lasso", {}, marks=SLOW),
        ("custom-expectile", "groups", {}),
        ("squared", "lasso", {"constraints": CONSTRAINTS["budget"], "ridge": np.diag(np.arange(P)) + 1}),
        pytest.param("squared", "lasso", {"constraints": CONSTRAINTS["ball"]}, marks=SLOW),
    ],
)
def test_degrees_of_freedom_are_the_divergence(name, K, options):
    problem, step = make(name, SETS[K], **options), 1e-6
    fit = problem.solve(0.2137)
    moved = (problem.replace(y=problem.y + step * change).solve(fit.lam, start=fit) for change in np.eye(N))
    slopes = np.diagonal([other.fitted - fit.fitted for other in moved]) / step
    np.testing.assert_allclose(pf.leverages(fit), slopes, atol=1e-4)
    assert pf.degrees_of_freedom(fit) == pytest.approx(slopes.sum(), abs=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_lambda_max_takes_the_best_multiplier_under_ties(seed):
    rng = np.random.default_rng(seed)
    X, y = rng.integers(0, 3, (40, 5)), rng.integers(0, 4, 40)
    y = y + X[:, 0] * (seed > 0)
    problem, level = (
        pf.Problem(X, y, pf.lasso(5), pf.quantile(0.3), intercept=True),
        np.quantile(y, 0.3, method="lower"),
    )
    ranges = np.c_[np.where(y > level, 0.3, -0.7), np.where(y < level, -0.7, 0.3)]
    rows, balance = np.c_[np.r_[X.T, -X.T], -np.ones(10)], [np.r_[np.ones(40), 0]]
    least = linprog(np.eye(41)[-1], rows, np.zeros(10), balance, [0], [*ranges, (0, None)])
    assert problem.lambda_max() == pytest.approx(least.fun, abs=1e-10)
    assert not least.fun or not problem.solve(problem.lambda_max()).coef.any()


def test_an_even_median_is_not_unique_and_still_follows_y():
    even, odd = (pf.Problem(np.zeros((n, 1)), np.arange(n), pf.lasso(1), pf.quantile(0.5), True) for n in (4, 5))
    assert odd.solve(1).unique and not even.solve(1).unique
    assert pf.degrees_of_freedom(even.solve(1, "cvxpy")) == pf.degrees_of_freedom(odd.solve(1)) == 1


@pytest.mark.parametrize("name", ["quantile-tied", "hinge", "square_root", "huber", "custom-insensitive"])
@pytest.mark.parametrize("shape", [(40, 70), (300, 8)])
def test_paths_on_sparse_integer_data_match_the_conic_solver(name, shape):
    rng = np.random.default_rng(3)
    X = rng.poisson(0.3, shape)
    y, weights = LOSSES[name].response(X[:, :4] @ [2, -2, 1, 1] + rng.normal(size=len(X))), rng.integers(0, 3, len(X))
    problem = pf.Problem(sparse.csr_array(X), y, pf.lasso(shape[1]), LOSSES[name].loss, True, sample_weight=weights)
    path = problem.path(problem.grid(6, 0.2))
    assert not path[0].coef.any() and path[1].coef.any()
    assert path[-1].objective == pytest.approx(problem.replace(X=X).solve(path[-1].lam, "cvxpy").objective, rel=1e-10)
    assert problem.dual_value(path[-1].residual, path[-1].lam) == pytest.approx(path[-1].objective, rel=1e-9)


@pytest.mark.parametrize("name", ["quantile", "square_root"])
@pytest.mark.parametrize(("x_unit", "y_unit", "level"), [(1e-6, 1e7, 0), (1e5, 1e-8, 0), (1, 1, 1e7)])
def test_units_and_levels_change_nothing(name, x_unit, y_unit, level):
    problem = make(name)
    scaled = problem.replace(X=x_unit * problem.X, y=y_unit * problem.y + level)
    assert scaled.lambda_max() == pytest.approx(x_unit * problem.lambda_max(), rel=1e-7)
    np.testing.assert_allclose(scaled.solve(0.31 * x_unit).coef * x_unit / y_unit, problem.solve(0.31).coef, atol=1e-7)


def test_a_wild_response_moves_a_quantile_fit_no_more_than_a_large_one():
    problem = make("quantile")
    large, wild = (problem.replace(y=np.r_[value, problem.y[1:]]).solve(0.31) for value in (1e2, 1e12))
    np.testing.assert_allclose(wild.coef, large.coef, atol=1e-9)


def test_nearly_equal_columns_are_used_or_refused():
    rng = np.random.default_rng(0)
    first, hidden = rng.normal(size=(2, 40))
    X, y = np.c_[first, first + 1e-13 * hidden], hidden + 0.1 * rng.normal(size=40)
    try:
        assert pf.Problem(X, y, pf.lasso(2), pf.quantile(0.5)).solve(0).objective < 0.1 * np.abs(y).sum()
    except pf.ConvergenceError as error:
        assert "column 0 and column 1" in str(error)


@pytest.mark.parametrize("name", ["quantile", "square_root"])
def test_the_bound_form(name):
    problem, b, b0 = make(name), cp.Variable(P), cp.Variable()
    fit = problem.solve_bound(1.234)
    loss = LOSSES[name].by_hand(problem.X @ b + b0, problem.y, np.ones(N))
    assert fit.penalty == pytest.approx(1.234, rel=1e-12)
    least = cp.Problem(cp.Minimize(loss), [cp.norm1(b) <= 1.234]).solve("CLARABEL")
    assert fit.objective - fit.lam * fit.penalty == pytest.approx(least, rel=1e-6)


@pytest.mark.parametrize("name", ["quantile", *(pytest.param(name, marks=SLOW) for name in ("hinge", "square_root"))])
def test_check_kkt(name):
    problem = make(name, constraints=CONSTRAINTS["ordered"])
    lam = 0.11 * problem.lambda_max()
    coef = problem.solve(lam).coef
    assert pf.check_kkt(problem, lam, coef + 1e-10).ok
    assert not pf.check_kkt(problem, lam, coef + 1e-3).ok
    assert "factor of n" in pf.check_kkt(problem, lam / N, coef).diagnosis


@pytest.mark.slow
def test_the_battery_takes_a_loss_and_constraints():
    loss, limits = pf.quantile(0.3), pf.bounds(-1, 1)

    def solver(X, y, lam):
        return pf.Problem(X, y, pf.lasso(X.shape[1]), loss, constraints=limits).solve(lam, "cvxpy").coef

    pf.validate_solver(solver, pf.lasso, loss, widths=(6, 20), constraints=limits).assert_ok()


def test_a_custom_loss_pickles_and_keeps_the_values_that_it_saw():
    widths = [0.3]
    loss = pf.custom_loss(lambda eta, y: cp.pos(cp.abs(y - eta) - widths[0]))
    widths[0] = 5
    expected = make("custom-insensitive").solve(1)
    copy = pickle.loads(pickle.dumps(expected.problem.replace(loss=loss).solve(1)))
    assert copy.objective == pytest.approx(expected.objective, rel=1e-12)
    assert copy.problem.replace(rows=np.arange(20)).solve(1).certificate.ok


@pytest.mark.parametrize(
    "terms",
    [
        lambda eta, y: cp.maximum(y - eta, 2 * (eta - y) - 1, 0.1 * eta, -3) + cp.abs(eta) / 4,
        lambda eta, y: cp.multiply(y > 0, cp.pos(1 - eta)) - cp.minimum(eta, 1) + eta + 2,
        lambda eta, y: cp.log_sum_exp(cp.vstack([y - eta, eta - y]), axis=0),
        lambda eta, y: cp.abs(y - eta) ** 1.5 + cp.huber(y - eta, 0.5) + cp.logistic(eta) + (y - eta) ** 4 / 50,
    ],
)
def test_custom_terms_keep_their_meaning(terms):
    problem, b, b0 = make("squared").replace(loss=pf.custom_loss(terms)), cp.Variable(P), cp.Variable()
    by_hand = cp.Problem(cp.Minimize(cp.sum(terms(problem.X @ b + b0, problem.y)) + cp.norm1(b))).solve("CLARABEL")
    fit = problem.solve(1)
    assert fit.objective == pytest.approx(by_hand, rel=1e-6) and fit.method != "cvxpy"


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (lambda eta, y: cp.sum_squares(y - eta), "shape"),
        (lambda eta, y: -cp.abs(y - eta), "not convex"),
        (lambda eta, y: cp.multiply(y, cp.exp(eta)), "not convex"),
        (lambda eta, y: cp.abs(y - eta - cp.Variable()), "no other CVXPY variable"),
        (lambda eta, y: cp.abs(y - eta) * cp.Parameter(nonneg=True, value=1), "Parameter"),
        (lambda eta, y: cp.abs(np.where(y > 0, y, np.nan) - eta), "NaN"),
        (lambda eta, y: y, "CVXPY expression"),
        (lambda eta, y: eta + cp.abs(y - eta) / 2, "does not exist"),
        (lambda eta, y: cp.exp(eta), "does not exist"),
    ],
)
def test_a_faulty_custom_loss_is_named(terms, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make("squared").replace(loss=pf.custom_loss(terms)).solve(1)


def test_separable_classes_have_no_exponential_fit():
    loss = pf.custom_loss(lambda eta, y: cp.exp(-cp.multiply(y, eta)))
    with pytest.raises(pf.NoMinimizerError):
        pf.Problem([[-1], [-2], [1]], [-1, -1, 1], pf.lasso(1), loss).solve(0)


@pytest.mark.parametrize("name", ["quantile", "hinge", "square_root", "support-worst-five", "custom-gamma"])
def test_gaussian_tools_refuse_other_losses_by_name(name):
    problem = make(name)
    calls = [
        lambda: pf.sure(problem.solve(1), 1),
        lambda: pf.estimate_sigma(problem),
        lambda: pf.tune(problem, "sure", sigma=1),
        lambda: pf.kac_rice_test(problem, 1),
        lambda: pf.covariance_test(problem, 1),
        lambda: pf.selective_intervals(problem.solve(1), 1),
        problem.exact_path,
    ]
    for call in calls:
        with pytest.raises(ValueError, match=problem.loss.name):
            call()


def test_a_quantile_trend_matches_the_hand_written_model():
    y, b = np.cumsum(np.random.default_rng(0).standard_t(2, 150)), cp.Variable(150)
    fit = pf.Problem(None, y, pf.trend_filter(150, 1), pf.quantile(0.2)).solve(20)
    total = cp.sum(cp.maximum(0.2 * (y - b), 0.8 * (b - y))) + 20 * cp.norm1(cp.diff(b, 2))
    assert fit.objective == pytest.approx(cp.Problem(cp.Minimize(total)).solve("CLARABEL"), rel=1e-7)


def test_a_ball_as_the_loss_is_cross_validated_like_the_square_root():
    problem = make("square_root")
    assert problem.replace(loss=pf.support_loss(pf.Ball(N))).loss.growth == pytest.approx(problem.loss.growth)
