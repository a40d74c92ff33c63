"""Sets that are products in other variables, against the conic solver on the problem as it is written."""

import numpy as np
import pytest
from scipy import sparse

import polarfit as pf

P = 36
Q = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 1.5]])
SETS = {
    "latent": pf.latent_group_lasso([range(start, start + 5) for start in range(0, 31, 3)], dim=P),
    "intersection": pf.row_groups((12, 3)) & 0.7 * pf.lasso(P),
    "ellipsoids": pf.product(*[pf.Ellipsoid(Q)] * 12),
    "weighted group slope": pf.nested(pf.slope(np.linspace(2, 1, 12)), [pf.Ball(3, radius=r) for r in [1, 1.5] * 6]),
}


@pytest.mark.parametrize("name", SETS)
@pytest.mark.parametrize("kind", ["plain", "standardized", "sparse logistic"])
def test_path_agrees_with_the_conic_solver(name, kind):
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(50, P)) + 1) * (rng.random((50, P)) < 0.5)
    y = X[:, :6].sum(axis=1) + rng.normal(size=50)
    if kind == "sparse logistic":
        problem = pf.Problem(sparse.csr_array(X), y > 3, SETS[name], "logistic", intercept=True)
    else:
        options = {"intercept": True, "standardize": True, "sample_weight": rng.uniform(0.5, 2, 50)}
        problem = pf.Problem(X, y, SETS[name], **(options if kind == "standardized" else {}))
    for fit in problem.path([1e4, 8, 3]):
        expected = problem.solve(fit.lam, "cvxpy")
        assert fit.method == "substituted"
        np.testing.assert_allclose(np.r_[fit.coef, fit.intercept], np.r_[expected.coef, expected.intercept], atol=1e-9)
        np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)
        if name in ("latent", "intersection"):
            np.testing.assert_allclose(sum(fit.parts)[:35], fit.coef[:35], atol=1e-12)
