"""A set written in CVXPY is the set that was written, or it is refused."""

import cvxpy as cp
import numpy as np
import pytest
from cvxpy.transforms import indicator
from cvxpy.transforms.partial_optimize import partial_optimize
from scipy import sparse
from sklearn.datasets import load_breast_cancer

import polarfit as pf
from polarfit.penalties.lowering.conic_data import conic_data

rng = np.random.default_rng(0)
A, x = rng.normal(size=(4, 4)), np.array([0.7, 1.3, 0.4, 2.1])
S, Z, PI = A @ A.T, A + 1j * A.T, np.pi
WEIGHTS = np.array([PI, 1, 0, np.e])


@pytest.mark.parametrize(
    "spelling",
    [
        lambda u, S: cp.quad_form(u, S) <= 1,
        lambda u, S: cp.quad_form(u, -S) >= -1,
        lambda u, S: 3 * cp.quad_form(u, sparse.csr_array(1e-14 * S)) <= 3e-14,
        lambda u, S: cp.matrix_frac(u, np.linalg.inv(S)) <= 1,
    ],
)
def test_a_covariance_in_mixed_units_keeps_every_axis(spelling):
    S, b = np.cov(load_breast_cancer().data.T), np.ones(30)
    K = pf.from_constraints(30, lambda u: [spelling(u, S)])
    assert K.support(b) == pytest.approx(np.sqrt(b @ np.linalg.solve(S, b)), rel=1e-9)


def test_a_singular_quad_form_is_a_cylinder():
    K = pf.from_constraints(4, lambda u: [cp.quad_form(u, 1e12 * A[:2].T @ A[:2]) <= 1e12])
    assert K.support(A[0]) == pytest.approx(1) and K.support(A[3]) == np.inf


def test_ellipsoids_keep_thin_axes_and_stay_flat():
    contrast = np.eye(400)[0] - np.eye(400)[1]
    assert pf.Ellipsoid(1 + 2.0**-36 * np.eye(400)).support(contrast) == pytest.approx(2**-17.5, rel=1e-4)
    units = np.array([1e-12, 1, 1e12, 1])
    assert pf.Ellipsoid(S * np.outer(units, units)).support(x / units) == pytest.approx(np.sqrt(x @ S @ x))
    assert pf.Ellipsoid(A[:2].T @ A[:2]).gauge(A[3]) == np.inf
    assert pf.Ellipsoid(np.zeros((2, 2))).support([1, 1]) == 0
    with pytest.raises(ValueError, match="symmetric"):
        pf.Ellipsoid([[1e12, 0, 0], [0, 1, 0.5], [0, 0, 1]])


def test_a_large_sparse_matrix_is_factored_as_it_is():
    units = sparse.diags_array(np.geomspace(1e-8, 1e8, 3000) * (np.arange(3000) != 7))
    Q = units @ sparse.diags_array([-1.0, 3.0, -1.0], offsets=[-1, 0, 1], shape=(3000, 3000)) @ units
    b = rng.normal(size=3000) / np.geomspace(1e-8, 1e8, 3000)
    assert pf.Ellipsoid(Q).support(b) == pytest.approx(np.sqrt(b @ Q @ b), rel=1e-12)


def perspective(f, scale=1.0):
    s = cp.Variable(nonneg=True)
    return cp.perspective(f, s) + indicator([s == scale])


def least_above(u, f):
    z = cp.Variable(4)
    return partial_optimize(cp.Problem(cp.Minimize(f(z)), [z >= u]), [z])


def support_of(u, f):
    z = cp.Variable(4)
    return cp.suppfunc(z, [f(z)])(u)


@pytest.mark.parametrize(
    ("f", "value"),
    [
        (lambda u: cp.sum(u**PI), np.sum(x**PI)),
        (lambda u: cp.sum(u**-PI), np.sum(x**-PI)),
        (lambda u: -cp.sum(u**1e-4), -np.sum(x**1e-4)),
        (lambda u: cp.sum(u**1.5), np.sum(x**1.5)),
        (lambda u: cp.sum((u - 1) ** 6), np.sum((x - 1) ** 6)),
        (lambda u: cp.norm(u, 1.0001), np.linalg.norm(x, 1.0001)),
        (lambda u: -cp.pnorm(u, -PI), -np.linalg.norm(x, -PI)),
        (lambda u: -cp.geo_mean(u, WEIGHTS), -np.prod(x ** (WEIGHTS / WEIGHTS.sum()))),
        (cp.inv_prod, 1 / x.prod()),
        (lambda u: -cp.harmonic_mean(u), -4 / np.sum(1 / x)),
        (lambda u: cp.quad_form(u, Z @ Z.conj().T), np.linalg.norm(x @ Z) ** 2),
        (lambda u: 1e6 * cp.norm(cp.real((1e-6 * A + 1j * S) @ u)), np.linalg.norm(A @ x)),
        (lambda u: perspective(cp.quad_form(u, S), 2), x @ S @ x / 2),
        (lambda u: perspective(cp.sum(cp.exp(u)), 2), 2 * np.exp(x / 2).sum()),
        (lambda u: least_above(u, lambda z: cp.norm(z, PI)), np.linalg.norm(x, PI)),
        (lambda u: support_of(u, lambda z: cp.norm(z, PI) <= 1), np.linalg.norm(x, PI / (PI - 1))),
    ],
)
def test_values_are_exact(f, value):
    u = cp.Variable(4)
    K = pf.from_constraints(1, lambda t: [f(u) <= t, u == x])
    assert -K.support([-1]) == pytest.approx(value, rel=1e-10)


@pytest.mark.parametrize("p", [4 / 3, 1.5, 3, PI])
def test_other_powers_keep_their_domain(p):
    assert pf.from_constraints(1, lambda u: [u**p <= 1]).support([-1]) == pytest.approx(0, abs=1e-9)


def symmetric():
    return cp.Variable((2, 2), symmetric=True)


ONE = cp.Parameter(nonneg=True, value=1.0, name="one")


@pytest.mark.parametrize(
    ("f", "message"),
    [
        (lambda u: cp.loggamma(u) <= 1, "loggamma"),
        (lambda u: indicator([cp.log_normcdf(u) >= -1]) <= 0, "log_normcdf"),
        (lambda u: cp.FiniteSet(u, [0, 1]), "FiniteSet"),
        (lambda u: u <= ONE, "Parameter one"),
        (lambda u: cp.huber(u, ONE) <= 1, "Parameter one"),
        (lambda u: u == cp.Variable(4, bounds=[0, ONE]), "Parameter one"),
        (lambda u: perspective(ONE * cp.norm(u)) <= 1, "Parameter one"),
        (lambda u: cp.RelEntrConeQuad(u[0], u[1], u[2], 3, 3), "rel_entr"),
        (lambda u: cp.quantum_rel_entr(symmetric(), symmetric()) <= u, "approximates"),
        (lambda u: cp.von_neumann_entr(symmetric(), (3, 3)) >= u, "quad_approx"),
        (lambda u: cp.PowConeND(u[:3], u[3], np.full(3, 0.3333333)), "sum to 1"),
        (lambda u: cp.lambda_sum_largest(symmetric(), 3) <= u, "trace"),
        (lambda u: cp.quad_form(u, 1 + 1e-12 * np.eye(4)) <= 1, "sum_squares"),
        (lambda u: cp.quad_form(u, np.diag([1, 1, 1, -1e-12])) <= 1, "semidefinite"),
        (lambda u: cp.quad_form(u, 1e-12 * S) >= 1e-12, "DCP"),
        (lambda u: indicator([cp.norm(u) >= 1]) <= 0, "DCP"),
        (lambda u: perspective(cp.norm(u, 3)) <= 1, "compiles wrongly"),
        (lambda u: perspective(cp.norm(u, PI)) <= 1, "compiles wrongly"),
        (lambda u: cp.perspective(cp.sum(u) + 1, cp.Variable(nonneg=True)) >= 1, "affine"),
        (lambda u: perspective(cp.norm(cp.Variable(2, bounds=[0, 1]))) <= u, "bounds"),
        (lambda u: support_of(u, lambda z: cp.norm(z) <= u[0]) <= 1, "inside and outside"),
        (lambda u: u <= support_of(x, lambda z: cp.norm(z) <= 1), "write the number"),
        (lambda u: u <= -np.inf, "infinite"),
    ],
)
def test_what_cannot_be_exact_is_refused(f, message):
    with pytest.raises(ValueError, match=message):
        pf.from_constraints(4, lambda u: [f(u)])


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_the_compiled_data_are_checked_too():
    u = cp.Variable(2)
    with pytest.raises(ValueError, match="integer"):
        conic_data(u, [cp.FiniteSet(u, [-1, 0, 1])])
    assert pf.from_constraints(2, lambda u: [u == cp.Variable(2, bounds=[-1, 3])]).support([1, -1]) == pytest.approx(4)


@pytest.mark.parametrize(
    ("f", "culprit"),
    [
        (lambda b: (cp.norm1(b), [b >= 0, cp.sum(b) == 1]), r"the constraint Sum\(b.* == 1"),
        (lambda b: (cp.norm1(b) + 1, [b >= 0]), r": norm1\(b\) \+ 1"),
        (lambda b: cp.norm1(b - cp.Variable(3, name="z", bounds=[0, 1])), "bounds of z"),
    ],
)
def test_the_part_that_is_not_homogeneous_is_named(f, culprit):
    with pytest.raises(ValueError, match=culprit):
        pf.from_support(3, f)
