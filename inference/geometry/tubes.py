"""The Gaussian measure of the points near a convex set, and its expansion in their distance."""

from functools import partial
from typing import Any

import numpy as np
from scipy import special

from polarfit.inference.arguments import require_set
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry.monte_carlo import Effort, average, chunk_for, chunk_of
from polarfit.penalties.arrays import Array, as_count, as_scale
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet

# A projection that moves a point by less than this share of its length has left it in the set.
_INSIDE = 1e-6
# Along a ray the density is at least as concentrated as a standard normal, so it vanishes this far from a draw.
_REACH = 9.0
_NODES, _WEIGHTS = np.polynomial.legendre.leggauss(96)
# The terms of higher order have factorials that swamp any Monte Carlo precision.
_HIGHEST_ORDER = 30


def _within(K: ConvexSet, radius: float, count: int, rng: np.random.Generator) -> Array:
    g = rng.normal(size=(count, K.dim))
    distances = np.linalg.norm(g - access.projections(K, g)[0], axis=1)
    return 1.0 * (distances <= radius + _INSIDE * np.linalg.norm(g, axis=1))


def gaussian_tube(
    K: ConvexSet, radius: float, rng: Any = None, precision: float = 0.003, n_jobs: int | None = None
) -> Estimate:
    """The chance that a standard normal vector lies within `radius` of K, to a standard error of `precision`.

    >>> import polarfit as pf
    >>> round(gaussian_tube(pf.Ball(2), 1, rng=0).value, 1)  # 1 - exp(-2)
    0.9
    """
    require_set(K)
    sampler = partial(_within, K, as_scale(radius, "radius"))
    return average(sampler, Effort(precision, rng, n_jobs), relative=False, chunk=chunk_of(K.dim))


def _along_rays(nearest: Array, normal: Array, spectra: Array, order: int) -> Array:
    """The density of the distance s along each draw's ray, and its derivatives, at s = 0.

    It is exp(-s x'n - s^2 / 2) times the growth of area, which has a factor a + (1 - a) s / d for each eigenvalue
    a of the projection's derivative at distance d. One eigenvalue of 0 belongs to the ray itself.
    """
    d = np.linalg.norm(normal, axis=1, keepdims=True)
    drift = np.sum(nearest * normal, axis=1, keepdims=True) / d
    start = np.maximum(d - _REACH, 0)
    half = (d + _REACH - start) / 2
    s = start + half * (1 + _NODES)
    logs = np.log(half * _WEIGHTS) - s * drift - s * s / 2
    j = np.arange(order)
    series = special.eval_hermitenorm(j, -drift) / special.factorial(j)
    for a in np.sort(spectra.clip(0, 1))[:, 1:].T[..., None]:
        logs += np.log(a + (1 - a) * s / d)
        series = a * series + (1 - a) / d * np.pad(series, ((0, 0), (1, 0)))[:, :-1]
    return series * special.factorial(j) * np.exp(-special.logsumexp(logs, axis=1, keepdims=True))


def _expansion_terms(K: ConvexSet, order: int, count: int, rng: np.random.Generator) -> Array:
    g = rng.normal(size=(count, K.dim))
    nearest, spectra = access.projections(K, g, derivative=True)
    outside = np.linalg.norm(g - nearest, axis=1) > _INSIDE * np.linalg.norm(g, axis=1)
    terms = np.zeros((count, order + 1))
    terms[:, 0] = ~outside
    if order and outside.any():
        terms[outside, 1:] = _along_rays(nearest[outside], (g - nearest)[outside], spectra[outside], order)
    return terms


def gaussian_tube_expansion(
    K: ConvexSet, order: int = 4, rng: Any = None, precision: float = 0.005, n_jobs: int | None = None
) -> Estimate:
    """The Gaussian Minkowski functionals M_0, ..., M_order, for which `gaussian_tube` is sum_j M_j radius^j / j!.

    By the Gaussian kinematic formula, the set where a field of independent unit processes lies in K has the expected
    Euler characteristic sum_j L_j M_j / (2 pi)^(j/2). `precision` is the largest standard error over their total size.

    >>> import polarfit as pf
    >>> gaussian_tube_expansion(pf.Box(0, np.inf), order=1, rng=0).value.round(1)  # 1/2, and the density at 0
    array([0.5, 0.4])
    """
    require_set(K)
    if (order := as_count(order, "order", least=0)) > _HIGHEST_ORDER:
        raise ValueError(f"order is {order}, past the limit of {_HIGHEST_ORDER}; gaussian_tube gives the whole sum")
    sampler, chunk = partial(_expansion_terms, K, order), chunk_for(K.normal_form.C.dim)
    return average(sampler, Effort(precision, rng, n_jobs), chunk=chunk)
