"""Pictures of the points near a set."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import ConvexHull, KDTree, Voronoi

from polarfit.inference.arguments import require_set
from polarfit.inference.geometry.nearest import (
    SAME_POINT,
    Curve,
    distinct,
    nearest_points,
    radius_of_points,
    read_points,
)
from polarfit.penalties.arrays import Array, as_flag, as_scale, as_vector, largest
from polarfit.penalties.sets import access
from polarfit.penalties.sets.atoms import Ball
from polarfit.penalties.sets.base import ConvexSet
from polarfit.plots.drawing import draw, extent, frame, require_small, short
from polarfit.plots.style import BLUE, GREEN, ORANGE, axes

_DRAWS, _PIXELS = 600, 300
_NORMAL_REACH = 3.5  # the view holds nearly all the draws


def plot_tube(K: ConvexSet, radius: float, ax: Any = None, rng: Any = 0) -> Any:
    """Draw a set in the plane, the points within `radius` of it, and standard normal draws inside and outside.

    >>> import polarfit as pf
    >>> plot_tube(pf.lasso(2).polar(), 0.5).get_legend().get_texts()[1].get_text()
    'within 0.5 of it'
    """
    require_set(K)
    require_small(K.dim, "dimensions", (2,))
    radius, g = as_scale(radius, "radius"), np.random.default_rng(rng).normal(size=(_DRAWS, 2))
    ax, limit = axes(ax), max(_NORMAL_REACH, 1.2 * (extent(K) + radius))
    draw(ax, K, limit, 0, short(K))
    draw(ax, K + Ball(2, radius=radius), limit, 1, f"within {radius:g} of it")
    inside = np.linalg.norm(g - access.projections(K, g)[0], axis=1) <= radius + SAME_POINT
    ax.plot(*g[inside].T, "k.", markersize=2.5, label=f"{inside.mean():.0%} of {_DRAWS} normal draws")
    ax.plot(*g[~inside].T, "x", color="0.6", markersize=3)
    return frame(ax, limit, "u", 2)


def _are_neighbours(points: Array, pairs: Array) -> Array:
    """Which pairs of samples follow one another along a curve, which may be closed."""
    steps = np.abs(pairs[:, 0] - pairs[:, 1])
    is_closed = np.linalg.norm(points[0] - points[-1]) <= 2 * np.linalg.norm(points[0] - points[1:2])
    return (steps == 1) | (is_closed & (steps == len(points) - 1))


class _Map(NamedTuple):
    """A rectangle of the picture, the point for each of its pixels, and where projection has ties.

    Attributes:
        place: from points to their coordinates in the picture.
        edges: segments of ties, in those coordinates.
        ties: single points that are ties.
    """

    xs: Array
    ys: Array
    pixels: Array
    place: Callable[[Array], Array]
    edges: Array
    ties: Array


def _plane(points: Array, queries: list[Array], is_curve: bool) -> _Map:
    """The ties are the parts of the Voronoi diagram that lie between different parts of the set."""
    seen = np.vstack([points, *queries])
    centre, half = (seen.max(axis=0) + seen.min(axis=0)) / 2, 0.9 * largest(np.ptp(seen, axis=0)) or 1.0
    # Four distant points close off every cell that is in view.
    diagram = Voronoi(np.vstack([(points - centre) / half, 100 * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])]))
    pairs, ends, vertices = diagram.ridge_points, np.array(diagram.ridge_vertices), centre + half * diagram.vertices
    real = pairs.max(axis=1) < len(points)
    apart = real & ~(is_curve & _are_neighbours(points, pairs))
    edges, middles = vertices[ends[apart]], points[pairs[apart]].mean(axis=1)
    # An edge is nearest to the set at an end, or midway between its two points.
    middles = middles[np.sum((edges[:, 0] - middles) * (edges[:, 1] - middles), axis=1) < 0]
    xs, ys = (np.linspace(middle - half, middle + half, _PIXELS) for middle in centre)
    pixels = np.stack(np.meshgrid(xs, ys), axis=-1)
    return _Map(
        xs, ys, pixels, np.asarray, edges, np.vstack([vertices[np.setdiff1d(ends[real], ends[~real])], middles])
    )


def _on_globe(points: Array) -> Array:
    """Longitude and latitude, in degrees."""
    x, y, z = np.moveaxis(points, -1, 0)
    return np.degrees(np.stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))], axis=-1))


def _sphere(points: Array, is_curve: bool) -> _Map:
    xs, ys = np.linspace(-180, 180, 2 * _PIXELS), np.linspace(-90, 90, _PIXELS)
    longitude, latitude = np.radians(np.meshgrid(xs, ys))
    pixels = np.stack([*np.cos(latitude) * [np.cos(longitude), np.sin(longitude)], np.sin(latitude)], axis=-1)
    if is_curve and len(points) > 3:
        # The normals of the hull's facets are the vertices of the spherical Voronoi diagram, and are dense along it.
        ties = ConvexHull(points, qhull_options="QJ").equations[:, :3]
        if not _are_neighbours(points, np.array([[0, len(points) - 1]])):
            # The two ends of an open curve have a long edge between them, on the great circle that bisects them.
            plane = np.linalg.svd(points[:1] - points[-1:])[2][1:]
            circle = np.c_[np.cos(np.radians(xs)), np.sin(np.radians(xs))] @ plane
            ties = np.vstack([ties, circle[np.isin(KDTree(points).query(circle)[1], (0, len(points) - 1))]])
    else:
        nearest = KDTree(points).query(pixels)[1]
        ties = pixels[(nearest != np.roll(nearest, 1, axis=1)) | (np.diff(nearest, axis=0, prepend=nearest[:1]) != 0)]
    return _Map(xs, ys, pixels, _on_globe, np.zeros((0, 2, 2)), ties)


def plot_projection(
    A: Any, y: ArrayLike | None = None, span: tuple[float, float] | None = None, ax: Any = None, angular: bool = False
) -> Any:
    """Draw points or a curve, where the projection on them has ties, and the tube of the critical radius.

    The set lies in the plane or, if `angular`, on the sphere in three dimensions, which is drawn by longitude and
    latitude. Each row of `y` is drawn with all its nearest points.

    >>> plot_projection([[0, 0], [2, 0], [0, 3]], y=[1, 0]).get_legend().get_texts()[1].get_text()
    'within the critical radius, 1'
    """
    from matplotlib.collections import LineCollection

    is_curve, angular = callable(A), as_flag(angular, "angular")
    path = Curve(A, span, angular).points if is_curve else read_points(A, angular)
    require_small(path.shape[1], "coordinates", (2 + angular,))
    queries = [] if y is None else [as_vector(row, "y", 2 + angular) for row in np.atleast_2d(y)]
    points = distinct(path, SAME_POINT * largest(np.ptp(path, axis=0)))
    view, tree = _sphere(points, is_curve) if angular else _plane(points, queries, is_curve), KDTree(points)

    def distances(at: Array) -> Array:
        chords = tree.query(at)[0]
        return 2 * np.arcsin(np.minimum(chords / 2, 1)) if angular else chords

    radius = distances(view.ties).min(initial=np.inf) if is_curve else radius_of_points(points, angular)
    ax, field = axes(ax), distances(view.pixels)
    look = {"marker": "o", "markersize": 1.5 if is_curve else 6, "linestyle": ""} if angular or not is_curve else {}
    ax.plot(*view.place(path).T, color=BLUE, linewidth=2, label="the set", **look)
    ax.contourf(view.xs, view.ys, field, [0, min(radius, 2 * field.max())], colors=BLUE, alpha=0.15)
    ax.fill([], [], color=BLUE, alpha=0.15, label=f"within the critical radius, {radius:.3g}{' radians' * angular}")
    ax.add_collection(
        LineCollection(list(view.edges), colors=ORANGE, linewidth=2, capstyle="round", label="several nearest points")
    )
    ax.plot(*view.place(view.ties).T, ".", color=ORANGE, markersize=3, clip_on=not angular)
    for count, query in enumerate(queries):
        for point in nearest_points(A, query, span, angular):
            ends = view.place(np.array([query, point]))
            ax.plot(*ends.T, "s" if angular else ":s", color=GREEN, markevery=[1], markersize=5)
        ax.plot(*view.place(query), "ko", label=None if count else "$y$")
    ax.set(xlim=view.xs[[0, -1]], ylim=view.ys[[0, -1]], aspect="equal")
    if angular:
        ax.set(xlabel="longitude", ylabel="latitude")
    ax.legend(fontsize="small", loc="lower left" if angular else "upper left")
    return ax
