import os
import subprocess
import sys
import tracemalloc

import dask.array as da
import joblib
import numpy as np
import pytest
from distributed import Client, LocalCluster
from scipy import sparse

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(2000, 6)) * [1, 1e3, 1, 1, 0, 1] + [5, 0, -2, 0, 0.3, 0]
X[:, 3] = 0
y = X @ [1, 1e-3, 0, 0, 0, 0.1] + rng.normal(size=2000)
OPTIONS = {"intercept": True, "standardize": True}


def chunked(K, **options):
    return pf.Problem(da.from_array(X, chunks=(333, 2)), da.from_array(y, chunks=500), K, **options)


def summed(K, **options):
    return pf.Problem.from_summary(X.T @ X, X.T @ y, y @ y, len(y), K, X.sum(axis=0), y.sum(), **options)


@pytest.mark.parametrize("build", [chunked, summed])
@pytest.mark.parametrize("options", [OPTIONS, {"ridge": 2}])
def test_summaries_give_the_same_answers(build, options):
    K = pf.lasso(6) + pf.Ball(6)
    fit, expected = build(K, **options).solve(1), pf.Problem(X, y, K, **options).solve(1)
    np.testing.assert_allclose(
        [*fit.coef, fit.intercept, fit.objective], [*expected.coef, expected.intercept, expected.objective], atol=1e-9
    )
    assert pf.sure(fit, 1) == pytest.approx(pf.sure(expected, 1))
    assert pf.check_kkt(fit.problem, 1, expected.coef).ok
    for needs_rows in (lambda: fit.fitted, lambda: pf.tune(fit.problem), lambda: pf.leverages(fit)):
        with pytest.raises(ValueError, match="only their summary"):
            needs_rows()


@pytest.mark.parametrize("build", [chunked, summed])
def test_summaries_give_the_same_tests(build):
    problem, whole = build(pf.lasso(6), **OPTIONS), pf.Problem(X, y, pf.lasso(6), **OPTIONS)
    np.testing.assert_allclose(pf.covariance_test(problem), pf.covariance_test(whole), rtol=1e-7, atol=1e-10)
    np.testing.assert_allclose(pf.tune(problem, "bic").curve, pf.tune(whole, "bic").curve)


def test_bad_summaries():
    with pytest.raises(ValueError, match="positive semidefinite"):
        pf.Problem.from_summary(X.T @ X, X.T @ y, 0.5 * y @ y, len(y), pf.lasso(6))
    with pytest.raises(ValueError, match="column 2 of X has NaN"):
        pf.Problem(da.from_array(X * [1, 1, np.nan, 1, 1, 1], chunks=500), y, pf.lasso(6))


def peak_bytes(call):
    tracemalloc.start()
    try:
        call()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_a_dask_array_is_never_held_whole():
    big = da.random.default_rng(0).normal(size=(2_000_000, 10), chunks=(20_000, 10))
    assert peak_bytes(lambda: pf.Problem(big, big[:, 0], pf.lasso(10))) < big.nbytes / 4


def test_folds_share_x_and_sparse_x_stays_sparse():
    wide = rng.normal(size=(1000, 6000))
    problem = pf.Problem(wide, wide[:, 0] + rng.normal(size=1000) > 0, pf.lasso(6000), "logistic", **OPTIONS)
    problem.solve(3)
    assert peak_bytes(lambda: pf.tune(problem, lams=problem.grid(5, 0.3), n_jobs=2)) < 0.5 * wide.nbytes
    thin = sparse.random_array((3000, 100_000), density=1e-3, rng=rng, format="csc")
    problem = pf.Problem(thin, rng.normal(size=3000), pf.lasso(100_000), **OPTIONS)
    assert peak_bytes(lambda: pf.degrees_of_freedom(problem.path(problem.grid(5, 0.7))[4])) < 3000 * 100_000 * 8 / 30


@pytest.fixture(scope="module")
def cluster():
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as local,
        Client(local) as client,
    ):
        yield client


@pytest.mark.xdist_group("cluster")
def test_a_cluster_gives_the_local_results(cluster):
    problem = pf.Problem(X[:100], y[:100], pf.lasso(6), **OPTIONS)

    def solver(X, y, lam):
        return pf.Problem(X, y, pf.lasso(X.shape[1])).solve(lam).coef

    def results():
        return [
            pf.tune(problem, rng=0).curve,
            pf.stability_selection(problem, subsamples=6, rng=0).frequencies.to_numpy(),
            pf.gaussian_width(pf.nuclear_norm((2, 3)), rng=0).value,
            pf.validate_solver(solver, pf.lasso).table.gap.to_numpy(),
        ]

    with joblib.parallel_config(backend="dask"):
        remote = results()
    np.testing.assert_equal(remote, results())
    np.testing.assert_allclose(
        chunked(pf.lasso(6)).solve(1).coef, pf.Problem(X, y, pf.lasso(6)).solve(1).coef, atol=1e-10
    )


@pytest.mark.xdist_group("cluster")
@pytest.mark.usefixtures("cluster")
def test_a_lost_worker_changes_nothing(tmp_path):
    problem, marker, client_process = pf.Problem(X[:100], y[:100], pf.lasso(6)), tmp_path / "lost", os.getpid()

    def score(truth, predicted):
        if os.getpid() != client_process and not marker.exists():
            marker.touch()
            os._exit(1)
        return np.mean(np.abs(truth - predicted))

    with joblib.parallel_config(backend="dask"):
        remote = pf.tune(problem, score=score, rng=0).curve
    assert marker.exists()
    np.testing.assert_array_equal(remote, pf.tune(problem, score=score, rng=0).curve)


CAPPED = """
import resource
import numpy as np, polarfit as pf
from scipy import sparse
y = np.random.default_rng(0).normal(size=1_000_000)
fused = pf.Problem(None, y, pf.fused_lasso(len(y))).solve(3)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 1_500_000_000,) * 2)
assert pf.degrees_of_freedom(fused) > 1 and fused.problem.lambda_max() > 3
matrix = pf.Problem(None, y[:90_000], pf.nuclear_norm((300, 300)))
for call, alternative in [
    (lambda: matrix.solve(1, "cvxpy"), 'method="auto"'),
    (lambda: pf.degrees_of_freedom(matrix.solve(20)), "randomized_divergence"),
    (fused.problem.exact_path, "use path"),
    (pf.Problem(sparse.eye_array(100_000), y[:100_000], pf.lasso(100_000)).exact_path, "use path"),
    (lambda: pf.chi_bar_weights(pf.PSDCone(300)), "limit"),
]:
    try:
        call()
    except ValueError as error:
        assert alternative in str(error), error
    else:
        raise AssertionError(alternative)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="the memory cap is set through /proc")
def test_what_cannot_fit_is_refused_under_a_memory_cap():
    result = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=120)
    assert not result.returncode, result.stderr
