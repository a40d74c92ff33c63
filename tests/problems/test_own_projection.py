import cvxpy as cp
import numpy as np
import pytest

import polarfit as pf


class Capsule(pf.Atom):
    """The points within 1 of a segment along the first axis."""

    def __init__(self, dim):
        self.dim, self.axis, self.calls = dim, np.eye(dim)[0], []

    def penalty(self, b):
        return cp.norm(b) + cp.abs(b[0])

    def membership(self, u):
        along = cp.Variable()
        return [cp.abs(along) <= 1, cp.norm(u - along * self.axis) <= 1]

    def projection(self, u):
        self.calls.append(u)
        centre = np.clip(u[0], -1, 1) * self.axis
        return centre + (u - centre) / max(1, np.linalg.norm(u - centre))


class Faulty(Capsule):
    """Wrong only once the atom has been checked."""

    def projection(self, u):
        return super().projection(u) * (1 if len(self.calls) < 8 else 0.7)


def named(dim):
    return pf.Ball(dim) + pf.lasso(dim, np.eye(dim)[0])


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(40, 12))
    return X, X[:, 1:4].sum(axis=1) + rng.normal(size=40) + 1


@pytest.mark.parametrize("method", ["auto", "proximal"])
@pytest.mark.parametrize(
    ("dim", "build", "loss"),
    [
        (12, lambda K: K, "squared"),
        (12, lambda K: 0.2 * K, "logistic"),
        (4, lambda K: pf.product(K, 3 * K, pf.lasso(4)), "squared"),
        (5, lambda K: K.on([7, 1, 2, 9, 0], 12), "squared"),
    ],
)
def test_a_projection_drives_the_fit(data, dim, build, loss, method):
    (X, y), atom = data, Capsule(dim)
    y = y > 1 if loss == "logistic" else y
    problem = pf.Problem(X, y, build(atom), loss, intercept=True)
    for lam in (500, 12):
        atom.calls.clear()
        fit, expected = problem.solve(lam, method=method), problem.replace(K=build(named(dim))).solve(lam)
        assert atom.calls and fit.method == "proximal" and fit.certificate.ok
        np.testing.assert_allclose(fit.coef, expected.coef, atol=1e-10)
        np.testing.assert_array_equal(fit.coef == 0, expected.coef == 0)


def test_a_faulty_projection_cannot_change_the_answer(data):
    fit = pf.Problem(*data, Faulty(12)).solve(12)
    np.testing.assert_allclose(fit.coef, pf.Problem(*data, named(12)).solve(12).coef, atol=1e-10)


def test_a_sum_has_no_direct_prox(data):
    with pytest.raises(ValueError, match="direct proximal operator"):
        pf.Problem(*data, Capsule(12) + pf.fused_lasso(12)).solve(1, method="proximal")
