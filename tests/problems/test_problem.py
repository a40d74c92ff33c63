import pickle

import cvxpy as cp
import numpy as np
import pytest
from properties import regression
from scipy import sparse
from sklearn.linear_model import ElasticNet

import polarfit as pf

EXAMPLE = [[1, 0], [0, 1], [1, 1]], [3, 1, 2]
CYCLE = [(0, 1), (1, 2), (2, 3), (3, 0)]


@pytest.fixture
def data():
    return regression(8, np.random.default_rng(0), rows=20)


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
def test_worked_example(method):
    fit = pf.Problem(*EXAMPLE, pf.lasso(2)).solve(2, method)
    np.testing.assert_allclose([*fit.coef, *fit.residual, *fit.dual], [1.5, 0, 1.5, 1, 0.5, 2, 1.5], atol=1e-14)
    assert fit.coef[1] == 0
    assert fit.certificate.dual_objective == pytest.approx(4.75, abs=1e-14)


@pytest.mark.parametrize(
    ("K", "expected"),
    [
        (pf.fused_lasso(4), 3),
        (pf.nearly_isotonic(4), 0.5),
        (pf.graph_fused_lasso(CYCLE), 1.5),
        (pf.isotonic(4), 0),
    ],
)
def test_lambda_max(K, expected):
    assert pf.Problem(None, [1, 3, 2, 6], K).lambda_max() == pytest.approx(expected, abs=1e-13)


def test_lambda_max_where_the_set_is_curved_at_the_origin():
    disc = pf.from_constraints(2, lambda u: [cp.norm(u - np.array([0, 1])) <= 1])
    assert pf.Problem(None, [1, 1], disc).lambda_max() == pytest.approx(1)
    assert pf.Problem(None, [1, -1], disc).lambda_max() == np.inf
    with pytest.raises(ValueError, match="pass lams"):
        pf.Problem(None, [1, -1], disc).path()


def test_elastic_net_against_scikit_learn(data):
    X, y = data
    weights = np.linspace(0, 2, 20)
    peer = ElasticNet(alpha=5 / 20, l1_ratio=0.6, tol=1e-14, max_iter=100_000).fit(X, y, sample_weight=weights)
    problem = pf.Problem(X, y, pf.lasso(8), intercept=True, sample_weight=weights)
    for fit in (problem.replace(ridge=2).solve(3), problem.path([9, 3], ridge_ratio=2 / 3)[1]):
        np.testing.assert_allclose([*fit.coef, fit.intercept], [*peer.coef_, peer.intercept_], atol=1e-10)
        np.testing.assert_allclose(fit.predict(X), fit.fitted, atol=1e-12)


@pytest.mark.parametrize("K", [pf.lasso(8), pf.lasso(8) + pf.fused_lasso(8)])
@pytest.mark.parametrize("container", [np.asfortranarray, sparse.csr_matrix, sparse.coo_array, np.ndarray.tolist])
def test_standardize_in_any_container(data, K, container):
    X, y = data
    X = np.where(X > 0, X, 0) * np.geomspace(1e-3, 1e3, 8) + 1e7 * np.eye(8)[7]
    centred = X - X.mean(axis=0)
    norms = np.linalg.norm(centred, axis=0)
    expected = pf.Problem(centred / norms, y - y.mean(), K).solve(0.5)
    fit = pf.Problem(container(X), y, K, intercept=True, standardize=True).solve(0.5)
    np.testing.assert_allclose(fit.coef * norms, expected.coef, atol=1e-9)
    np.testing.assert_allclose(fit.predict(X), expected.fitted + y.mean(), atol=1e-9)


@pytest.mark.parametrize("method", ["auto", "cvxpy", "dual"])
def test_zeros_ties_and_constraints_are_exact(method):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(30, 40)) * rng.uniform(0.1, 10, 40)
    y = X @ np.repeat([0, 1, -1, 2], 10) + rng.normal(size=30)
    coef = pf.Problem(X, y, pf.lasso(40) + 3 * pf.fused_lasso(40) + pf.nonnegative(40)).solve(50, method).coef
    assert coef.min() == 0
    for values in (coef, np.abs(np.diff(coef))):
        assert (values == 0).sum() >= 5
        assert values[values != 0].min() > 1e-6


@pytest.mark.parametrize("rows", [5, 20])
@pytest.mark.parametrize("options", [{}, {"intercept": True, "ridge": 0.5}, {"sample_weight": 1}])
def test_both_duals(rows, options):
    X, y = regression(8, np.random.default_rng(0), rows)
    options = options | ({"sample_weight": np.arange(rows)} if "sample_weight" in options else {})
    problem = pf.Problem(X, y, pf.lasso(8) + pf.Ball(8), **options)
    fit = problem.solve(1)
    for form, name, expected in [("projection", "residual", fit.residual), ("row_space", "u", fit.dual)]:
        dual = problem.dual(1, form)
        assert dual.solve(solver="CLARABEL") == pytest.approx(fit.objective, rel=1e-6)
        np.testing.assert_allclose(dual.var_dict[name].value, expected, atol=2e-3)


def test_the_dual_is_readable(data):
    problem = pf.Problem(*data, pf.lasso(8))
    assert "abs(X.T @ residual) <= 2.0" in str(problem.dual(2))
    assert all(word in problem._repr_latex_() for word in ("primal", "dual", "KKT", r"\|b\|_1"))


@pytest.mark.parametrize("solver", ["SCS", "OSQP", "highs"])
def test_other_solvers_reach_the_same_answer(data, solver):
    problem = pf.Problem(*data, pf.fused_lasso(8))
    np.testing.assert_allclose(problem.solve(2, "cvxpy", solver=solver).coef, problem.solve(2).coef, atol=1e-12)


def test_path_keeps_the_given_order(data):
    problem = pf.Problem(*data, pf.lasso(8) + pf.fused_lasso(8), intercept=True)
    path = problem.path([1, 0, 8, 1])
    np.testing.assert_array_equal(path.lams, [1, 0, 8, 1])
    np.testing.assert_allclose(path.coefs, [problem.solve(lam, "cvxpy").coef for lam in path.lams], atol=1e-12)
    default = problem.path()
    assert not default[0].coef.any()
    assert default[1].coef.any()


def test_results_pickle_and_are_frozen(data):
    fit = pf.Problem(*data, pf.from_constraints(8, lambda u: [cp.norm(u) <= 1])).solve(1)
    assert pf.degrees_of_freedom(pickle.loads(pickle.dumps(fit))) == pf.degrees_of_freedom(fit)
    with pytest.raises(ValueError, match="read-only"):
        fit.coef[0] = 1
    with pytest.raises(AttributeError):
        fit.lam = 2
    with pytest.raises(AttributeError, match="immutable"):
        fit.problem.ridge = 2


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": [1.0]}, "y has shape .* 3 rows"),
        ({"y": [1, np.nan, 2]}, "y must be finite.*NaN"),
        ({"y": np.ma.array([1, 2, 3], mask=[0, 1, 0])}, "masked"),
        ({"X": [[1, 0], [np.inf, 1], [1, 1]]}, "X must be finite"),
        ({"X": sparse.csr_array([[1, 0], [np.nan, 1], [1, 1]])}, "NaN"),
        ({"X": [1, 2, 3]}, "reshape"),
        ({"X": np.ones((3, 2)) * 1j}, "complex"),
        ({"X": [["a", "b"]] * 3}, "real numbers"),
        ({"K": pf.lasso(3)}, r"lasso\(3\) has dimension 3, but X has 2 columns"),
        ({"K": "lasso"}, "convex set"),
        ({"loss": "huber"}, "loss must be one of"),
        ({"ridge": -1}, "ridge must not be negative"),
        ({"sample_weight": [1, -1, 1]}, "sample_weight must not be negative"),
        ({"sample_weight": [0, 0, 0]}, "sample_weight is zero"),
        ({"intercept": "no"}, "True or False"),
    ],
)
def test_bad_data(changes, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pf.Problem(**({"X": EXAMPLE[0], "y": EXAMPLE[1], "K": pf.lasso(2)} | changes))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lam": -1}, "negative"),
        ({"lam": np.nan}, "NaN"),
        ({"lam": [1, 2]}, "one number"),
        ({"lam": 1, "method": "x"}, "method"),
        ({"lam": 1, "solver": "x"}, "not installed"),
    ],
)
def test_bad_solve_arguments(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        pf.Problem(*EXAMPLE, pf.lasso(2)).solve(**arguments)
