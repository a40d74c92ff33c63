"""Real data, against the printed output of R's selectiveInference.

Diabetes (Efron, Hastie, Johnstone and Tibshirani, 2004): Jiří Fejlek, "The Ninth Circle: LASSO", 2025-11-17.
Heart transplants: the vignette "BetaVisualizer" of the R package RegrCoeffsExplorer, sections 3.6.4 and 3.6.7.
Veterans: computed with the source of its Cox routine, as far as the limits of truncation.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import truncnorm
from sklearn.datasets import load_diabetes

import polarfit as pf

# R finds each end on a grid and rounds it outward. The tail areas that it prints are up to this far below nominal.
TAIL_SHORTFALL = 0.0025
SIGMA = 54.154
# For each of the columns' scalings and lam: the variable from 1, the estimate, the p-value and the two ends.
DIABETES = {
    (False, 7.71041 * 442): [
        [3, 26.442081, 0.0000, 20.35476, 32.523704],
        [4, 12.841549, 0.0001, 6.80619, 18.575846],
        [7, -9.235849, 0.0139, -14.89843, -1.209576],
        [9, 23.094188, 0.0000, 16.93375, 29.260749],
    ],
    (True, 532.902): [
        [2, -1.009, 0.000, -1.510, -0.505],
        [3, 0.998, 0.000, 0.745, 1.249],
        [4, 0.991, 0.000, 0.600, 1.383],
        [5, -0.783, 0.015, -1.467, -0.087],
        [6, 0.742, 0.113, -0.554, 2.136],
        [8, 0.718, 0.294, -1.874, 2.306],
        [9, 0.921, 0.000, 0.543, 1.390],
        [10, 0.993, 0.349, -3.324, 2.851],
    ],
    (True, 55827.695): [
        [3, 1.165, 0.000, 0.928, 1.404],
        [4, 0.836, 0.001, 0.356, 1.207],
        [5, -0.261, 0.088, -0.413, 0.141],
        [9, 0.859, 0.000, 0.617, 1.044],
    ],
}


def scaled(X):
    return (X - X.mean(axis=0)) / X.std(axis=0, ddof=1)


def diabetes(rescaled=False):
    """The source also multiplies each column by the size of its least squares coefficient."""
    X, y = load_diabetes(return_X_y=True, scaled=False)
    X = scaled(X)
    return pf.Problem(X * np.abs(np.linalg.lstsq(X, y)[0]) if rescaled else X, y, pf.lasso(10), intercept=True)


def check_printed(fit, sigma, level, printed, digits, estimate_units=1):
    variable, estimate, p_value, lower, upper = np.transpose(printed)
    table, rounding = pf.selective_intervals(fit, sigma, level, "one-sided"), 0.6 * 10.0**-digits
    assert table.variable.tolist() == list(variable - 1)
    np.testing.assert_allclose(table.estimate * estimate_units, estimate, rtol=0, atol=rounding)
    np.testing.assert_allclose(table.p_value, p_value, rtol=0, atol=rounding)
    wider = pf.selective_intervals(fit, sigma, level + 2 * TAIL_SHORTFALL)
    assert pd.Series(lower).between(wider.lower - rounding, table.lower + rounding).all()
    assert pd.Series(upper).between(table.upper - rounding, wider.upper + rounding).all()


@pytest.mark.parametrize(("rescaled", "lam"), DIABETES)
def test_lasso_intervals(rescaled, lam):
    check_printed(diabetes(rescaled).solve(lam), SIGMA, 0.95, DIABETES[rescaled, lam], 3 if rescaled else 4)


def test_sigma_and_the_tests_along_the_path():
    """R follows least angle regression. The lasso drops a variable after the tenth entry, which changes that test."""
    problem = diabetes()
    assert pf.estimate_sigma(problem) == pytest.approx(SIGMA, abs=5e-4)
    covariance, spacing = pf.covariance_test(problem, SIGMA, steps=9), pf.spacing_test(problem, SIGMA)
    assert (spacing.variable + 1).tolist() == [3, 9, 4, 7, 2, 10, 5, 8, 6, 1]
    printed = [0, 0, 0.0038, 0.0025, 0.0077, 0.8554, 0.0376, 0.5439, 0.8699]
    np.testing.assert_allclose(covariance.p_value, printed, rtol=0, atol=6e-5)
    printed = [0, 0, 0.0065, 0.0074, 0.0120, 0.6179, 0.0302, 0.4475, 0.8349, 0.0704]
    np.testing.assert_allclose(spacing.p_value, printed, rtol=0, atol=6e-5)


def heart(weights=None):
    data = pd.read_csv(Path(__file__).parents[1] / "data" / "heart_transplant.csv", comment="#")
    X = scaled(np.c_[np.sqrt(data.age_days), data[["mismatch", "mscore", "surgery"]]])
    return pf.Problem(X, data.fustat.to_numpy(), pf.lasso(4, weights), "logistic", intercept=True)


def test_logistic_intervals():
    printed = [
        [1, 0.811, 0.009, 0.269, 1.302],
        [2, -0.514, 0.172, -1.008, 0.415],
        [3, 0.497, 0.232, -0.624, 1.033],
        [4, -0.430, 0.149, -0.867, 0.276],
    ]
    check_printed(heart().solve(1.336), None, 0.9, printed, 3)


def test_logistic_intervals_with_penalty_weights():
    """The source divides each column by its weight, and converts the ends back but not the estimates."""
    weights = np.array([6, 2, 2, 2]) / 3
    printed = [
        [1, 1.630, 0.009, 0.273, 1.304],
        [2, -0.351, 0.121, -1.038, 0.244],
        [3, 0.342, 0.167, -0.397, 1.078],
        [4, -0.291, 0.127, -0.884, 0.219],
    ]
    check_printed(heart(weights).solve(0.877), None, 0.9, printed, 3, estimate_units=weights)


def test_cox_intervals():
    """Each row has the estimate, its standard error, and the limits of its magnitude."""
    computed = [
        [0.12213045, 0.099914015, 0.083944192, 3.5904345],
        [-0.63935838, 0.10676254, 0.60826963, 1.8904985],
        [-0.090550996, 0.099638496, 0.083007771, np.inf],
        [0.39667094, 0.10493536, 0.26750506, 0.96031193],
        [0.31514424, 0.10750149, 0.24772792, 3.5540278],
    ]
    estimate, error, low, high = np.transpose(computed)
    data = pd.read_csv(Path(__file__).parents[1] / "data" / "veteran.csv", comment="#").to_numpy(float)
    fit = pf.Problem(scaled(data[:, 2:]), data[:, :2], pf.lasso(6), pf.cox("efron")).solve(5)
    table, sign = pf.selective_intervals(fit, level=0.9, alternative="one-sided"), np.sign(estimate)

    def tail(mean):
        return truncnorm.sf(
            sign * estimate, (low - sign * mean) / error, (high - sign * mean) / error, sign * mean, error
        )

    np.testing.assert_allclose(table.estimate, estimate, rtol=1e-6)
    np.testing.assert_allclose(table.p_value, tail(0), rtol=1e-5)
    np.testing.assert_allclose([tail(table.lower), tail(table.upper)], 0.5 + np.outer([-0.45, 0.45], sign), atol=1e-5)
