"""Statistical dimensions and chi-bar-squared weights."""

from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats

from polarfit.inference.arguments import require_set
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry import closed_forms
from polarfit.inference.geometry.faces import face_sampler
from polarfit.inference.geometry.monte_carlo import Effort, average, chunk_for, chunk_of
from polarfit.penalties.arrays import Array, as_count, largest
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.solver import queries


def require_cone(K: ConvexSet) -> None:
    """A set is a cone when projecting on it commutes with scaling, which is tried well beyond its bounded part."""
    require_set(K)
    if K.normal_form.C.conic:
        return
    size, points = queries.reach(K.normal_form) or 1.0, np.random.default_rng(0).normal(size=(3, K.dim))
    for point in np.vstack([points, -points]):
        if largest(K.project(1e3 * size * point) / 1e3 - K.project(1e-3 * size * point) * 1e3) > 1e-6 * size:
            raise ValueError(f"{K!r} is not a cone; for a bounded set use gaussian_width or intrinsic_volumes")


def weighted_sums(cone: ConvexSet, combination: Array, effort: Effort) -> Estimate:
    """combination @ (v_0, ..., v_dim), with the precision applied to the weights v."""
    if (known := closed_forms.cone_weights(cone)) is not None:
        return Estimate.exact(combination @ known)
    require_cone(cone)
    chunk = chunk_for(max(cone.normal_form.C.dim, cone.dim))
    return average(face_sampler(cone), effort, relative=False, chunk=chunk, then=combination)


def chi_bar_weights(cone: ConvexSet, rng: Any = None, precision: float = 0.006, n_jobs: int | None = None) -> Estimate:
    """The weights v_0, ..., v_dim with which ||project(g)||^2 is a mixture of chi-squared variables.

    For a polyhedral cone, v_j is the chance of landing on a face of dimension j. `precision` is the largest
    standard error to aim for. The cone of increasing vectors is `isotonic(n).polar()`.

    >>> import polarfit as pf
    >>> 24 * chi_bar_weights(pf.isotonic(4).polar()).value
    array([ 0.,  6., 11.,  6.,  1.])
    """
    require_set(cone, "cone")
    if (known := closed_forms.cone_weights(cone)) is not None:
        return Estimate.exact(known)
    chunk_for(cone.dim)
    return weighted_sums(cone, np.eye(cone.dim + 1), Effort(precision, rng, n_jobs))


def _squared_projections(cone: ConvexSet, count: int, rng: np.random.Generator) -> Array:
    g = rng.normal(size=(count, cone.dim))
    return cone.dim * np.sum(access.projections(cone, g)[0] ** 2, axis=1) / np.sum(g**2, axis=1)


def _descent_by_projection(K: ConvexSet, b: Array, count: int, rng: np.random.Generator) -> Array:
    """The least over t of the squared distance from g to t times the face of K that b exposes.

    Projecting a point that is far out along b lands on that face.
    """
    g, far = rng.normal(size=(count, K.dim)), 1e8 * b / largest(b)
    unit = 1 / np.linalg.norm(K.project(far * queries.reach(K.normal_form)))
    K = unit * K

    def distances(t: Array) -> Array:
        return np.sum(
            (g - t[:, None] * access.projections(K, g / t[:, None] + far * (1 + 1 / t[:, None]))[0]) ** 2, axis=1
        )

    # The distance is convex in t. Every point of the face has a length of at least 1, which bounds the search.
    low, high, golden = np.zeros(count), np.linalg.norm(g, axis=1), (np.sqrt(5) - 1) / 2
    for _ in range(25):
        left, right = high - golden * (high - low), low + golden * (high - low)
        falling = distances(left) > distances(right)
        low, high = np.where(falling, left, low), np.where(falling, high, right)
    return distances((low + high) / 2)


def _descent_by_solving(ball: ConvexSet, corner: Array, count: int, rng: np.random.Generator) -> Array:
    """Seen from close by, a large level set of h at one of its points is the descent cone."""
    return np.sum((access.projections(ball, corner + rng.normal(size=(count, ball.dim)))[0] - corner) ** 2, axis=1)


def statistical_dimension(
    cone: ConvexSet, rng: Any = None, precision: float = 0.015, n_jobs: int | None = None, at: ArrayLike | None = None
) -> Estimate:
    """E ||project(g)||^2 for a cone, to a relative standard error of about `precision`.

    With `at=b`, the first argument is any K, and the cone is that of the directions in which h_K does not grow
    at b. Minimizing h_K under that many Gaussian measurements recovers b about half the time. Entries or jumps
    of b below 1e-6 of its largest count as 0, or below 1e-3 when K has no direct projection.

    >>> import polarfit as pf
    >>> statistical_dimension(pf.Orthant(5)).value
    2.5
    >>> round(statistical_dimension(pf.lasso(100), at=np.arange(100) < 10, rng=0).value / 10)
    3
    """
    require_set(cone, "cone")
    effort = Effort(precision, rng, n_jobs)
    if at is not None:
        cone, b = access.with_argument(cone, at, "at")
        if not 0 < (level := cone.support(b)) < np.inf:
            raise ValueError(f"the descent cone needs a positive, finite penalty at b, but it is {level:g}")
        if cone.normal_form.separable:
            return average(partial(_descent_by_projection, cone, b), effort, chunk=1 + 200_000 // cone.dim)
        stretch = 1e4 / largest(b)
        return average(
            partial(_descent_by_solving, stretch * level * cone.polar(), stretch * b), effort, chunk=chunk_of(cone.dim)
        )
    if (known := closed_forms.cone_weights(cone)) is not None:
        return Estimate.exact(known @ np.arange(cone.dim + 1))
    require_cone(cone)
    return average(partial(_squared_projections, cone), effort, chunk=chunk_of(cone.dim))


def sparse_recovery_bound(p: int, nonzeros: int) -> float:
    """A closed-form upper bound on the statistical dimension of the l1 norm's descent cone at a sparse vector.

    >>> round(sparse_recovery_bound(100, 10), 5)
    32.87935
    """
    p, s = as_count(p, "p"), as_count(nonzeros, "nonzeros")
    if s > p:
        raise ValueError(f"nonzeros is {s}, which is more than p = {p}")

    def bound(t: float) -> float:
        return float(s * (1 + t * t) + 2 * (p - s) * ((1 + t * t) * stats.norm.sf(t) - t * stats.norm.pdf(t)))

    return float(optimize.minimize_scalar(bound, bounds=(0, 10), options={"xatol": 1e-9}).fun)
