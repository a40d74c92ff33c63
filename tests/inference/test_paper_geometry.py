"""Curvature in the degrees of freedom, Gaussian tubes, projection on non-convex sets, and Euler characteristics."""

import numpy as np
import pytest
from conformance import TABLE, P
from scipy import ndimage, special, stats

import polarfit as pf

rng = np.random.default_rng(0)
X = rng.normal(size=(12, P))
Y = X @ [2, 0, 0, -1, 1, 0] + rng.normal(size=12)


@pytest.mark.slow
@pytest.mark.parametrize("name", TABLE)
def test_the_dimension_counts_the_eigenvalues_of_1_in_the_jacobian(name):
    fit = pf.Problem(X[:, : TABLE[name].K.dim], Y, TABLE[name].K, intercept=True).solve(3)
    values = np.linalg.eigvalsh(pf.jacobian(fit) @ np.eye(12))
    whole = values > 1 - 1e-8
    assert pf.degrees_of_freedom_parts(fit) == pytest.approx((whole.sum(), values[~whole].sum()), abs=1e-7)


def test_parts_in_closed_form():
    def parts(K, lam, y=(3, 4), **options):
        return pf.degrees_of_freedom_parts(pf.Problem(None, y, K, **options).solve(lam))

    assert parts(pf.Ball(2), 1) == pytest.approx((1, 0.8))
    assert parts(pf.Ball(2), 1e-10) == pytest.approx((1, 1))  # a slight curvature is still curvature
    assert parts(pf.Ball(2), 0) == (2, 0)
    assert parts(pf.Ball(2), 6) == (0, 0)
    assert parts(pf.lasso(2), 1, ridge=1) == pytest.approx((0, 1))
    assert parts(pf.lasso(2), 1, ridge=[0, 3]) == pytest.approx((1, 0.25))
    assert parts(pf.lasso(2), 0, constraints=lambda b: [b @ [1, 1] == 1]) == pytest.approx((1, 0))
    # Rank 2 leaves the 3 symmetric directions flat.
    assert parts(pf.nuclear_norm((4, 3)), 2, np.eye(4, 3).ravel() * np.tile([5, 3, 1], 4)) == pytest.approx(
        (3, 3.433333)
    )
    with pytest.raises(ValueError, match="squared loss"):
        parts(pf.lasso(2), 0.1, (0, 1), loss="logistic")


def derivatives(measure, order):
    """At 0, of a function that is analytic in the radius."""
    nodes = 0.5 * np.cos(np.pi * (np.arange(24) + 0.5) / 24)
    return np.polynomial.Polynomial.fit(nodes, measure(nodes), 16).convert().coef[: order + 1] * special.factorial(
        range(order + 1)
    )


def square_tube(r):
    """Of [-1, 1]^2: the square, four strips, and four quarter discs."""
    side, strip = 2 * stats.norm.cdf(1) - 1, stats.norm.cdf(1 + r) - stats.norm.cdf(1)
    nodes, weights = np.polynomial.legendre.leggauss(30)
    s, angle = np.multiply.outer(r, (1 + nodes) / 2)[..., None], np.pi * (1 + nodes) / 4
    corner = (s * stats.norm.pdf(1 + s * np.cos(angle)) * stats.norm.pdf(1 + s * np.sin(angle))) @ weights @ weights
    return side**2 + 4 * side * strip + np.pi / 2 * r * corner


@pytest.mark.parametrize(
    ("K", "measure"),
    [
        (pf.Box(2, np.inf), lambda r: stats.norm.sf(2 - r)),
        (pf.Ball(3, radius=1.5), lambda r: stats.chi.cdf(1.5 + r, 3)),
        (pf.lasso(2), square_tube),
        (pf.Ball(2, radius=0), lambda r: 1 - np.exp(-r * r / 2)),
    ],
    ids=["half-line", "ball", "square", "point"],
)
def test_a_gaussian_tube_and_its_expansion(K, measure):
    tube, expansion = pf.gaussian_tube(K, 0.4, rng=0), pf.gaussian_tube_expansion(K, rng=0)
    assert abs(tube.value - measure(np.array(0.4))) < 4 * tube.stderr
    assert (np.abs(expansion.value - derivatives(measure, 4)) < 4 * expansion.stderr + 1e-6).all()


def ellipse(t):
    return [2 * np.cos(t), np.sin(t)]


def test_projection_stops_being_unique_at_the_critical_radius():
    span = (0, 2 * np.pi)
    radius = pf.critical_radius(ellipse, span)
    np.testing.assert_allclose(pf.nearest_points(ellipse, [2 - 0.99 * radius, 0], span), [[2, 0]], atol=1e-7)
    x = 4 / 3 * (2 - 1.01 * radius)
    expected = [[x, np.sqrt(1 - x * x / 4)], [x, -np.sqrt(1 - x * x / 4)]]
    np.testing.assert_allclose(pf.nearest_points(ellipse, [2 - 1.01 * radius, 0], span), expected, atol=1e-7)
    assert len(pf.nearest_points(ellipse, [0.75, 1e-6], span)) == 1
    np.testing.assert_allclose(pf.nearest_points(ellipse, [0, 3], (0, 1)), [[2 * np.cos(1), np.sin(1)]])


def test_projection_on_the_sphere():
    def circle(t):
        return [np.cos(t), np.sin(t), 1]

    nearest = pf.nearest_points(circle, [0, 0.1, 7], (0, 2 * np.pi), angular=True)
    np.testing.assert_allclose(nearest, [[0, 0.5**0.5, 0.5**0.5]], atol=1e-8)
    assert len(pf.nearest_points(circle, [0, 0, 7], (0, 2 * np.pi), angular=True)) > 100  # the pole is a tie


def test_projection_on_points():
    points = [[0, 0], [2, 0], [0, 3], [2, 0]]
    assert pf.critical_radius(points) == 1
    assert [len(pf.nearest_points(points, y)) for y in ([0.999, 0], [1, 0], [1, 1.5])] == [1, 2, 3]
    assert pf.critical_radius(np.eye(3) * [1, 2, 3], angular=True) == pytest.approx(np.pi / 4)
    np.testing.assert_array_equal(pf.nearest_points(np.diag([1, 20]), [2, 1], angular=True), [[1, 0]])
    for A, y, cause in [(points, [1, 2, 3], "coordinates"), (ellipse, [0, 0], "span"), ([1, 2], [1], "each row")]:
        with pytest.raises(ValueError, match=cause):
            pf.nearest_points(A, y)


def test_the_euler_characteristic_is_pieces_less_holes():
    field = rng.normal(size=(30, 40))
    for u in (-1, 0, 0.5):
        holes = ndimage.label(np.pad(field < u, 1, constant_values=True), np.ones((3, 3)))[1] - 1
        assert pf.euler_characteristic(field, u) == ndimage.label(field >= u)[1] - holes
    assert pf.euler_characteristic(np.pad([[[0]]], 1, constant_values=1), 1) == 2  # a hollow cube


@pytest.mark.parametrize("shape", [(300,), (50, 70)])
def test_its_mean_is_the_tube_formula(shape):
    width, levels = 5.0, np.array([-1, 0.5, 2])
    noise = np.random.default_rng(1).normal(size=(300, *np.add(shape, 40)))
    fields = ndimage.gaussian_filter(noise, width, axes=range(1, noise.ndim))[:, *[slice(20, -20)] * len(shape)]
    observed = [
        pf.euler_characteristic(field * (2 * np.sqrt(np.pi) * width) ** (len(shape) / 2), levels) for field in fields
    ]
    expected = pf.tube_tail(levels, pf.box_curvatures(np.subtract(shape, 1), 1 / (np.sqrt(2) * width)))
    assert (np.abs(np.mean(observed, axis=0) - expected) < 4 * stats.sem(observed)).all()
