"""A Dask array or sums give the fit that the rows give, or are refused."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from scipy import sparse

import polarfit as pf

rng = np.random.default_rng(0)
X = np.round(rng.normal(size=(600, 3)) * [60, 4, 4])
y = np.round(X @ [0.1, 1, 0] + 5 * rng.normal(size=600))
K, chunked = pf.lasso(3), da.from_array(X, chunks=(200, 2))


def coef(X, y, **options):
    return pf.Problem(X, y, K, **options).solve(500).coef


def summed(X, y, sums=True):
    totals = (X.sum(axis=0), y.sum()) if sums else ()
    return pf.Problem.from_summary(X.T @ X, X.T @ y, y @ y, len(y), pf.lasso(X.shape[1]), *totals, intercept=sums)


@pytest.mark.parametrize("level", [1.7e6, 1.7e9, 1.7e12, 1.7e15])
@pytest.mark.parametrize("where", [[1, 0, 0, 0], [0, 0, 0, 1], [1, 1, 0, 1]])
def test_a_high_level_is_exact_under_dask_and_refused_in_sums(level, where):
    high_X, high_y = X + level * np.array(where[:3]), y + level * where[3]
    problem = pf.Problem(da.from_array(high_X, chunks=(130, 3)), high_y, K, intercept=True, standardize=True)
    whole = pf.Problem(X, y, K, intercept=True, standardize=True)
    fit, expected = problem.solve(10), whole.solve(10)
    np.testing.assert_allclose([*fit.coef, fit.objective], [*expected.coef, expected.objective], rtol=1e-10)
    assert fit.intercept == pytest.approx(expected.intercept + level * (where[3] - expected.coef @ where[:3]))
    np.testing.assert_allclose(problem.exact_path().knots, whole.exact_path().knots, rtol=1e-9)
    assert pf.estimate_sigma(problem) == pytest.approx(pf.estimate_sigma(whole), rel=1e-10)
    with pytest.raises(ValueError, match=f"the mean of {'column 0' if where[0] else 'y'} dwarfs"):
        summed(high_X, high_y)


def test_sums_refuse_columns_that_they_cannot_tell_apart():
    with pytest.raises(ValueError, match="columns 0 and 3"):
        summed(np.c_[X + [1.7e9, 0, 0], np.ones(600)], y, sums=False)
    for repeated in (np.c_[X, X[:, 0] / 3 + X[:, 1]], np.c_[X, np.ones(600)], rng.normal(size=(20, 50))):
        response = y[: len(repeated)]
        expected = pf.Problem(repeated, response, pf.lasso(repeated.shape[1]), intercept=True).solve(5)
        assert summed(repeated, response).solve(5).objective == pytest.approx(expected.objective, rel=1e-10)


@pytest.mark.parametrize("kind", [sparse.csr_array, sparse.csc_matrix])
def test_sums_of_a_sparse_matrix(kind):
    np.testing.assert_allclose(summed(kind(X), y).solve(500).coef, coef(X, y, intercept=True), atol=1e-12)


@pytest.mark.parametrize("dtype", ["bool", "int8", "int16", "float16", "float32"])
def test_narrow_types_are_widened_first(dtype):
    weights, small = rng.integers(0, 8, 600).astype(dtype), (X % 7).astype(dtype)
    expected = coef(small.astype(float), y, sample_weight=weights.astype(float))
    for given in (weights, da.from_array(weights, chunks=77)):
        found = coef(da.from_array(small, chunks=200), y.astype("float32"), sample_weight=given)
        np.testing.assert_allclose(found, expected, atol=1e-12)


@pytest.mark.parametrize("dropped", [0, 1, 2])
def test_empty_and_weightless_chunks(dropped):
    keep = np.arange(600) // 200 != dropped
    mask, expected = da.from_array(keep, chunks=200), coef(X[keep], y[keep])
    filtered = (array[mask].compute_chunk_sizes() for array in (chunked, da.from_array(y, chunks=200)))
    np.testing.assert_allclose(coef(*filtered), expected, atol=1e-12)
    np.testing.assert_allclose(coef(chunked[mask].compute_chunk_sizes(), y[keep]), expected, atol=1e-12)
    np.testing.assert_allclose(coef(chunked, y, sample_weight=keep), expected, atol=1e-12)


@pytest.mark.parametrize("kind", [list, pd.Series, pl.Series, xr.DataArray, lambda v: pd.Series(v, dtype="Float64")])
def test_a_response_and_weights_in_memory(kind):
    weights = rng.random(600)
    found = coef(chunked, kind(y), sample_weight=kind(weights))
    np.testing.assert_allclose(found, coef(X, y, sample_weight=weights), atol=1e-12)


def test_xarray_is_dask_only_if_its_data_are():
    assert pf.Problem(xr.DataArray(X), y, K).solve(500).fitted == pytest.approx(X @ coef(X, y))
    np.testing.assert_allclose(coef(xr.DataArray(chunked), y), coef(X, y), atol=1e-12)


def test_tasks_keep_their_names():
    assert list(pf.Problem(chunked, pd.DataFrame({"up": y, "down": -y}), K).axes.outputs) == ["up", "down"]
