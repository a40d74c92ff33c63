"""Widths and intrinsic volumes of bounded sets."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, stats

from polarfit.inference.arguments import require_set
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry import closed_forms
from polarfit.inference.geometry.monte_carlo import Effort, Sampler, average, chunk_for, chunk_of, face_polynomials
from polarfit.penalties.arrays import Array, Matrix, as_scale, dense
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet

MOST_DIMENSIONS = 12


def _finite(values: Any, K: ConvexSet) -> Any:
    if not np.isfinite(values).all():
        raise ValueError(f"{K!r} is unbounded, and a bounded set is needed; for a cone use statistical_dimension")
    return values


def _half_widths(K: ConvexSet, count: int, rng: np.random.Generator) -> Array:
    # Opposite directions cancel the effect of a shift, and the length of g has a known mean.
    g = rng.normal(size=(count, K.dim))
    g *= stats.chi.mean(K.dim) / np.linalg.norm(g, axis=1, keepdims=True)
    return _finite(access.supports(K, np.vstack([g, -g])), K).reshape(2, -1).mean(axis=0)


def gaussian_width(K: ConvexSet, rng: Any = None, precision: float = 0.005, n_jobs: int | None = None) -> Estimate:
    """E h_K(g) for a standard normal g. `precision` is the relative standard error to aim for.

    The width that sets lam for a design X is that of `X @ K.polar()`; see `theoretical_lambda`.

    >>> import polarfit as pf
    >>> gaussian_width(pf.lasso(10).polar())
    Estimate(value=1.88072, stderr=0, draws=0)
    """
    require_set(K)
    if (known := closed_forms.width(K)) is not None:
        return Estimate.exact(_finite(known, K))
    return average(partial(_half_widths, K), Effort(precision, rng, n_jobs), chunk=chunk_of(K.dim, 500))


def _wills_terms(
    K: ConvexSet, centre: Array, shape: Array, count: int, rng: np.random.Generator
) -> tuple[Array, Array]:
    """Points from a heavy-tailed proposal, and each one's term of every intrinsic volume."""
    proposal = stats.multivariate_t(centre, shape, df=10)
    points = proposal.rvs(count, random_state=rng).reshape(count, K.dim)
    nearest, spectra = access.projections(K, points, derivative=True)
    weights = np.exp(-np.pi * np.sum((points - nearest) ** 2, axis=1) - proposal.logpdf(points))
    return points, face_polynomials(spectra) * weights[:, None]


def _terms(K: ConvexSet, centre: Array, shape: Array, count: int, rng: np.random.Generator) -> Array:
    return _wills_terms(K, centre, shape, count, rng)[1]


def _fitted_sampler(K: ConvexSet, rng: np.random.Generator) -> Sampler:
    """Fit the proposal to the density exp(-pi dist(x, K)^2), starting from K's bounding box."""
    high, low = access.supports(K, np.eye(K.dim)), -access.supports(K, -np.eye(K.dim))
    centre, shape = (high + low) / 2, np.diag((high - low) ** 2 / 12 + 0.3)
    for _ in range(2):
        points, terms = _wills_terms(K, centre, shape, 400, rng)
        weights = terms.sum(axis=1) / terms.sum()
        centre = weights @ points
        shape = 0.1 * shape + 0.9 * np.atleast_2d(np.cov(points.T, aweights=weights, bias=True))
    return partial(_terms, K, centre, shape)


def _volume_sums(K: ConvexSet, combination: Matrix, effort: Effort) -> Estimate:
    """combination @ (V_0, ..., V_dim)."""
    require_set(K)
    rng = np.random.default_rng(effort.rng)
    first = np.sqrt(2 * np.pi) * gaussian_width(K, rng, precision=0.1).value
    if (known := closed_forms.volumes(K) if first > 0 else np.eye(1, K.dim + 1)[0]) is not None:
        return Estimate.exact(combination @ known)
    if K.dim > MOST_DIMENSIONS:
        raise ValueError(f"{K!r} has no closed form, and Monte Carlo is limited to {MOST_DIMENSIONS} dimensions")
    # At the width of a unit cube, every order gets a fair share of the draws.
    factor = K.dim / first
    scaled = factor * K
    sampler, chunk = _fitted_sampler(scaled, rng), chunk_for(scaled.normal_form.C.dim)
    return average(
        sampler, effort._replace(rng=rng), chunk=chunk, then=dense(combination) / factor ** np.arange(K.dim + 1)
    )


def intrinsic_volumes(K: ConvexSet, rng: Any = None, precision: float = 0.007, n_jobs: int | None = None) -> Estimate:
    """V_0, ..., V_dim of a bounded set. V_0 is 1, V_1 is sqrt(2 pi) times the width, and V_dim is the volume.

    Without a closed form they come from importance sampling, which is reliable up to about 6 dimensions.
    `precision` is the largest standard error, relative to their total when K has the width of a unit cube.

    >>> import polarfit as pf
    >>> intrinsic_volumes(pf.Box([0, 0, 0], [1, 2, 3])).value
    array([ 1.,  6., 11.,  6.])
    """
    require_set(K)
    return _volume_sums(K, sparse.eye_array(K.dim + 1, format="csr"), Effort(precision, rng, n_jobs))


def tube_volume(
    K: ConvexSet, radius: float, rng: Any = None, precision: float = 0.007, n_jobs: int | None = None
) -> Estimate:
    """The volume of the points within `radius` of K, by Steiner's formula.

    >>> import polarfit as pf
    >>> round(tube_volume(pf.Ball(3, q=1), 0.5).value, 5)
    7.93229
    """
    require_set(K)
    codimension = np.arange(K.dim + 1)[::-1]
    steiner = closed_forms.ball_volume(codimension) * as_scale(radius, "radius") ** codimension
    return _volume_sums(K, steiner, Effort(precision, rng, n_jobs))
