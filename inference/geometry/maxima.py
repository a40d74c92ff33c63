"""The maximum of a smooth Gaussian process of variance 1, by the tube formula."""

from collections.abc import Callable
from itertools import compress, product
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import integrate, optimize, special

from polarfit.inference.arguments import require_function, require_set
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry.closed_forms import ball_volume
from polarfit.inference.geometry.cones import weighted_sums
from polarfit.inference.geometry.monte_carlo import Effort
from polarfit.inference.geometry.nearest import radius_of_points
from polarfit.penalties.arrays import Array, as_array, as_count, as_flag, as_fraction, as_scale, as_vector, as_weights
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sizes import check_dense


def ec_densities(u: ArrayLike, order: int) -> Array:
    """The Euler characteristic densities rho_0(u), ..., rho_order(u), along a last axis.

    >>> ec_densities(3, 2).round(8)
    array([0.0013499 , 0.00176805, 0.00211605])
    """
    u, j = as_array(u, "u")[..., None], np.arange(1, as_count(order, "order", least=0) + 1)
    higher = special.eval_hermitenorm(j - 1, u) * np.exp(-u * u / 2) * (2 * np.pi) ** (-(j + 1) / 2)
    return np.concatenate([special.ndtr(-u), higher], axis=-1)


def _read(curvatures: Estimate | ArrayLike) -> Array:
    return as_vector(curvatures.value if isinstance(curvatures, Estimate) else curvatures, "curvatures")


def tube_tail(u: ArrayLike, curvatures: Estimate | ArrayLike) -> Any:
    """The approximation sum_j L_j rho_j(u) to P(max f > u). It is meant for large u, and can leave [0, 1] for small.

    >>> round(float(tube_tail(3, box_curvatures([2, 3]))), 6)
    0.022886
    """
    return ec_densities(u, len(_read(curvatures)) - 1) @ _read(curvatures)


def euler_characteristic(field: ArrayLike, u: ArrayLike) -> Any:
    """The Euler characteristic of the set where a field on a line or a grid is at least u, for one or many u.

    It is the number of pieces on a line, and pieces less holes on a plane. Neighbours along an axis are joined, and
    diagonal ones are not. For a smooth Gaussian field of variance 1, its expectation is `tube_tail`.

    >>> euler_characteristic([0, 2, 0, 3, 3, 0], [1, 2.5, 4])
    array([2, 1, 0])
    """
    field, levels = as_array(field, "field"), as_array(u, "u")
    if not field.ndim or not field.size:
        raise ValueError(f"field must hold the values on a line or a grid, but has shape {field.shape}")
    total = np.zeros(levels.shape, dtype=int)
    # Vertices less edges plus squares, and so on. A cell is in the set when its lowest corner is.
    for spans in product((False, True), repeat=field.ndim):
        lowest = field
        for axis in compress(range(field.ndim), spans):
            lowest = np.minimum(np.delete(lowest, 0, axis), np.delete(lowest, -1, axis))
        total += (-1) ** sum(spans) * (lowest.size - np.searchsorted(np.sort(lowest, axis=None), levels))
    return total if total.ndim else int(total)


def tube_threshold(alpha: float, curvatures: Estimate | ArrayLike) -> float:
    """The largest u at which `tube_tail` equals alpha. For a two-sided band, halve alpha.

    >>> round(tube_threshold(0.025, [1]), 4)
    1.96
    """
    grid, alpha = np.linspace(-10, 60, 1401), as_fraction(alpha, "alpha")
    if not len(above := np.flatnonzero(tube_tail(grid, curvatures)[:-1] > alpha)):
        raise ValueError(f"the tube approximation never reaches {alpha:g}")
    return float(optimize.brentq(lambda u: tube_tail(u, curvatures) - alpha, *grid[above[-1] + np.arange(2)]))


def expected_maximum(curvatures: Estimate | ArrayLike) -> float:
    """The integral of `tube_tail` over u > 0. For the unit vectors of a convex cone it is E (max f)_+ exactly.

    >>> round(expected_maximum([1, 3 * np.pi / 4, np.pi / 2]), 6)
    0.968671
    """
    L = _read(curvatures)
    return float(L[0] / np.sqrt(2 * np.pi) + L[1:] @ ec_densities(0, len(L))[: len(L) - 1] / np.sqrt(2 * np.pi))


def box_curvatures(sides: ArrayLike, slope_deviations: ArrayLike = 1.0) -> Array:
    """Lipschitz-Killing curvatures of a box, for a stationary process with uncorrelated partial derivatives.

    >>> box_curvatures([2, 3])
    array([1., 5., 6.])
    """
    sides = as_weights(sides, "sides", infinite=False)
    return np.poly(-sides * as_weights(slope_deviations, "slope_deviations", len(sides), infinite=False))


def sphere_curvatures(dim: int) -> Array:
    """Lipschitz-Killing curvatures of the unit sphere in `dim` dimensions, where the tail is that of a chi.

    >>> sphere_curvatures(3).round(4)
    array([ 2.    ,  0.    , 12.5664])
    """
    j = np.arange(as_count(dim, "dim"))
    areas = dim * ball_volume(dim) / ((dim - j) * ball_volume(dim - j))
    return 2 * special.comb(dim - 1, j) * areas * ((dim - 1 - j) % 2 == 0)


def cone_curvatures(cone: ConvexSet, rng: Any = None, precision: float = 0.006, n_jobs: int | None = None) -> Estimate:
    """Lipschitz-Killing curvatures of the unit vectors of a convex cone, for which the tube formula is exact.

    >>> import polarfit as pf
    >>> (cone_curvatures(pf.Orthant(3)).value / [1, np.pi, np.pi]).round(12)
    array([1.  , 0.75, 0.5 ])
    """
    require_set(cone, "cone")
    check_dense(cone.dim, cone.dim, "cone_curvatures", "chi_bar_weights gives the same information")
    spheres = [np.pad(sphere_curvatures(k), (0, cone.dim - k)) for k in range(1, cone.dim + 1)]
    return weighted_sums(cone, np.array([np.zeros(cone.dim), *spheres]).T, Effort(precision, rng, n_jobs))


def _unit(vector: ArrayLike) -> Array:
    vector = as_vector(vector, "x(t)")
    if not vector.any():
        raise ValueError("x(t) is 0 somewhere, so the process has no variance there")
    return vector / np.linalg.norm(vector)


def curve_curvatures(x: Callable[[float], ArrayLike], start: float, stop: float, closed: bool = False) -> Array:
    """Lipschitz-Killing curvatures of f(t) = x(t)'g / ||x(t)||: 1, or 0 if closed, and the curve's length.

    >>> curve_curvatures(lambda t: [np.cos(t), np.sin(t)], 0, 1).round(8)
    array([1., 1.])
    """
    require_function(x, "x", "t")
    step = 1e-6 * as_scale(stop - start, "stop - start", positive=True)

    def speed(t: float) -> float:
        left, right = max(t - step, start), min(t + step, stop)
        return float(np.linalg.norm(_unit(x(right)) - _unit(x(left)))) / (right - left)

    return np.array(
        [float(not as_flag(closed, "closed")), integrate.quad(speed, start, stop, epsrel=1e-7, limit=500)[0]]
    )


def critical_radius(
    x: Callable[..., ArrayLike] | ArrayLike, *ranges: tuple[float, float], angular: bool = False
) -> float:
    """The greatest distance within which the nearest point of a manifold is unique.

    The manifold is x(t_1, ..., t_d), with a range for each argument, and should have no boundary. If `angular`,
    x is normalized and distance is the angle. Pairs on a grid are searched, so the result can be slightly too large.
    x may also be a matrix with a point in each row, and no ranges.

    >>> round(critical_radius(lambda t: [2 * np.cos(t), np.sin(t)], (0, 2 * np.pi)), 3)
    0.5
    """
    angular = as_flag(angular, "angular")
    if not (ranges or callable(x)):
        return radius_of_points(x, angular)
    require_function(x, "x", "one to three numbers")
    assert callable(x)
    if not 1 <= len(ranges) <= 3:
        raise ValueError("give a range (start, stop) for each of the one to three arguments of x")
    spans, count = np.ptp(ranges, axis=1), round(1000 ** (1 / len(ranges)))

    def points(arguments: Array) -> Array:
        return np.array([_unit(x(*t)) if angular else as_vector(x(*t), "x(t)") for t in arguments])

    grid = np.stack(np.meshgrid(*(np.linspace(*ends, count, endpoint=False) for ends in ranges)), -1).reshape(
        -1, len(spans)
    )
    here = points(grid)
    tangents = [points(grid + step) - points(grid - step) for step in 1e-6 * np.diag(spans)]
    # Close pairs stand in for the limit, which is the curvature.
    near = [
        points(grid + step) for step in 3e-4 * np.vstack([np.diag(spans), spans, spans * (-1) ** np.arange(len(spans))])
    ]
    worst, size = 0.0, np.ptp(here, axis=0).max()
    for i, point in enumerate(here):
        frame = np.linalg.qr(np.array([*(tangent[i] for tangent in tangents), *[point] * angular]).T)[0]
        chords = np.vstack([here, *(other[i] for other in near)]) - point
        chords = chords[np.linalg.norm(chords, axis=1) > 1e-5 * size]
        bends = 2 * np.linalg.norm(chords - chords @ frame @ frame.T, axis=1) / np.sum(chords**2, axis=1)
        worst = max(worst, bends.max(initial=0))
    return float(np.arctan2(1, worst)) if angular else float(1 / worst) if worst * size > 1e-5 else np.inf


def error_exponent(angular_radius: float) -> float:
    """1 + tan^2 of the angular critical radius: the tube formula errs by at most about exp(-exponent * u^2 / 2).

    >>> round(error_exponent(np.pi / 4), 12)
    2.0
    """
    radius = as_scale(angular_radius, "angular_radius", infinite=True)
    return float(1 + np.tan(radius) ** 2) if radius < np.pi / 2 else np.inf
