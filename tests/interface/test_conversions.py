"""The manual's conversions of lam, against the packages themselves."""

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

import polarfit as pf

rng, n, p = np.random.default_rng(0), 60, 5
X = rng.normal(size=(n, p)) * [1, 3, 0.5, 2, 1] + [2, 0, 1, -3, 0.5]
y = 3 * (X @ [1, 0.3, 0, -0.5, 0] + rng.normal(size=n)) + 4
LAMBDA, ALPHA, FACTORS = 0.3, 0.4, np.arange(5.0)
RIDGE = n * LAMBDA * (1 - ALPHA)


# The coefficients that glmnet 5.0 printed for these data, with thresh = 1e-20.
@pytest.mark.parametrize(
    ("weights", "lam", "options", "glmnet"),
    [
        (X.std(axis=0), n * LAMBDA, {}, [3.9177314, 0.8064491, 1.4434347, -1.5569229, 0.1742979]),
        (FACTORS / FACTORS.mean(), n * LAMBDA, {"intercept": True}, [3.543333, 0.9342755, 0, -1.3707193, 0]),
        (
            np.ones(p),
            n * LAMBDA * ALPHA,
            {"intercept": True, "ridge": RIDGE / y.std()},
            [3.1294928, 0.9595073, 0.150967, -1.5039987, 0.2304882],
        ),
        (
            np.ones(p),
            n * LAMBDA * ALPHA,
            {"ridge": RIDGE / np.sqrt(np.mean(y**2))},
            [3.7784123, 0.9069918, 1.2905873, -1.6702717, 0.3196312],
        ),
        (
            np.ones(p),
            np.sqrt(n) * LAMBDA * ALPHA,
            {"intercept": True, "standardize": True, "ridge": RIDGE / n / y.std()},
            [3.2996226, 0.8912929, 0.4548379, -1.4225415, 0.2090376],
        ),
    ],
)
def test_glmnet(weights, lam, options, glmnet):
    np.testing.assert_allclose(pf.Problem(X, y, pf.lasso(p, weights), **options).solve(lam).coef, glmnet, atol=1e-7)


def test_liblinear_penalizes_its_intercept():
    labels = y > np.median(y)
    model = LogisticRegression(l1_ratio=1, solver="liblinear", tol=1e-10, max_iter=10**5, intercept_scaling=5)
    fit = pf.Problem(np.c_[X, np.full(n, 5)], labels, pf.lasso(p + 1), "logistic").solve(1)
    np.testing.assert_allclose(fit.coef[:p], model.fit(X, labels).coef_[0], atol=1e-7)
