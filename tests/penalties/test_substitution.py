import numpy as np
import pytest

import polarfit as pf
from polarfit.penalties.lowering.substitution import substitution
from polarfit.penalties.sets.decompositions import FromLowered

Q = np.array([[2, 1, 0], [1, 3, 1], [0, 1, 1.5]])


@pytest.mark.parametrize(
    "K",
    [
        pf.latent_group_lasso([[0, 1, 2], [2, 3], [2, 3, 4]], dim=6),
        pf.Ball(6) & 0.6 * pf.lasso(6),
        pf.product(pf.Ellipsoid(Q), pf.Ellipsoid(Q[:2, :2])).on([5, 0, 3, 1, 2], 6),
    ],
    ids=repr,
)
def test_product_on_the_new_design_gives_the_same_fit(K):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(9, 6)), 3 * rng.normal(size=9)
    product, _, inverse = substitution(K.normal_form)
    assert product.separable
    c = pf.Problem(X @ inverse[:6], y, FromLowered(product.lowered(), "product")).solve(2).coef
    np.testing.assert_allclose(inverse[:6] @ c, pf.Problem(X, y, K).solve(2, "cvxpy").coef, atol=1e-9)


@pytest.mark.parametrize("D", [[[1, 1], [2, 2]], [[1, 1], [1, 1 + 1e-12]], [[1, 1]], [[1, 0], [1, 1], [0, 1]]])
def test_map_without_a_good_inverse_is_left_alone(D):
    assert substitution(pf.Ball(len(D)).compose(D).normal_form) is None
