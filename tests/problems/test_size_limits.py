"""Under a cap on memory, a call that would need p x p or n x n entries does without them or refuses."""

import subprocess
import sys

import numpy as np
import pytest

import polarfit as pf
from polarfit.problems.named import decomposition

CAPPED = """
import resource
import cvxpy as cp, numpy as np, polarfit as pf, pytest
from scipy import sparse
rng, p = np.random.default_rng(0), 30_000
X, y, signal, eye = rng.normal(size=(20, p)), rng.normal(size=20), rng.normal(size=p), sparse.eye_array(p)
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + 1_200_000_000,) * 2)
steps = sparse.eye_array(p - 1, p) - sparse.eye_array(p - 1, p, k=1)
for call in [
    lambda: pf.Problem(None, signal[:13_000], pf.lasso(13_000)).exact_path(steps=2),
    lambda: pf.Problem(X[:, :13_000], y, pf.lasso(13_000), ridge=1).least_angle_path(steps=2),
    lambda: pf.Problem(X, y, pf.lasso(p)).dual(1, "row_space"),
    lambda: pf.Problem(X, y, pf.slope(np.linspace(2, 1, p))).dual(1),
    lambda: pf.Problem(X, y, pf.slope(np.linspace(2, 1, p))).primal(1),
    lambda: pf.Problem(X.T, np.arange(p), pf.lasso(20), "multinomial"),
    lambda: pf.Problem.from_summary(eye, signal, 2.0 * p, p, pf.lasso(p)),
    lambda: pf.nuclear_norm((2, p)).polar().support(X[:2]),
    lambda: pf.from_support(p, lambda b: cp.normNuc(cp.reshape(b, (2, -1), order="C"))),
    lambda: pf.Ellipsoid(steps.T @ steps),
    lambda: pf.graphical_lasso(X, 0.9, from_data=True),
    lambda: pf.graphical_lasso(eye, 0.9),
    lambda: pf.complete_matrix(eye, 1),
    lambda: pf.sparse_pca(eye, 2),
    lambda: pf.hierarchical_lasso(X.T.repeat(5, axis=1), signal, 1),
]:
    with pytest.raises(ValueError, match="entries"):
        call()
slope = pf.slope(np.linspace(2, 1, 450))
assert slope.polar().normal_form.dim == pf.hull(slope, pf.Ball(450)).normal_form.dim == 450
assert pf.Ellipsoid(eye).support(signal) == pytest.approx(np.linalg.norm(signal))
assert pf.sparse_cca(X, X, 1, 1).correlations == pytest.approx(1, abs=0.3)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_no_call_runs_out_of_memory():
    result = subprocess.run([sys.executable, "-c", CAPPED], capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr


def test_cca_is_the_same_without_its_matrix_of_correlations(monkeypatch):
    X, Y = np.random.default_rng(0).normal(size=(2, 15, 40))
    expected = pf.penalized_matrix_decomposition(np.corrcoef(X.T, Y.T)[:40, 40:], 2, 2, components=2)
    monkeypatch.setattr(decomposition, "MOST_DENSE", 0)
    found = pf.sparse_cca(X, Y, 2, 2, components=2)
    np.testing.assert_allclose(np.r_[found.u, found.v], np.r_[expected.u, expected.v], atol=1e-10)
