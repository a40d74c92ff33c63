"""Pictures of the points near a set in the plane."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.spatial import KDTree, Voronoi

from polarfit.inference.arguments import require_set
from polarfit.inference.geometry.nearest import (
    SAME_POINT,
    Curve,
    distinct,
    nearest_points,
    radius_of_points,
    read_points,
)
from polarfit.penalties.arrays import Array, as_scale, as_vector, largest
from polarfit.penalties.sets import access
from polarfit.penalties.sets.atoms import Ball
from polarfit.penalties.sets.base import ConvexSet
from polarfit.plots.drawing import draw, extent, frame, require_small, short
from polarfit.plots.style import BLUE, GREEN, ORANGE, axes

_DRAWS = 600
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


def _ties(points: Array, is_curve: bool, far: float) -> tuple[Array, Array]:
    """The edges and vertices of the Voronoi diagram that lie between different parts of the set."""
    # Four distant points close off every cell that is in view.
    diagram = Voronoi(np.vstack([points, points.mean(axis=0) + far * np.array([[1, 1], [1, -1], [-1, 1], [-1, -1]])]))
    pairs, ends = diagram.ridge_points, np.array(diagram.ridge_vertices)
    steps = np.abs(pairs[:, 0] - pairs[:, 1])
    real = pairs.max(axis=1) < len(points)
    is_closed = np.linalg.norm(points[0] - points[-1]) <= 2 * np.linalg.norm(points[0] - points[1:2])
    neighbours = is_curve & ((steps == 1) | (is_closed & (steps == len(points) - 1)))
    meetings = np.setdiff1d(ends[real], ends[~real])
    return diagram.vertices[ends[real & ~neighbours]], diagram.vertices[meetings]


def plot_projection(A: Any, y: ArrayLike | None = None, span: tuple[float, float] | None = None, ax: Any = None) -> Any:
    """Draw points or a curve in the plane, where the projection on them is not unique, and the widest tube that
    stays clear of that. Its radius is the critical radius. Each row of `y` is joined to all its nearest points.

    >>> plot_projection([[0, 0], [2, 0], [0, 3]], y=[1, 0]).get_legend().get_texts()[1].get_text()
    'within the critical radius, 1'
    """
    from matplotlib.collections import LineCollection

    is_curve = callable(A)
    path = Curve(A, span, False).points if is_curve else read_points(A, False)
    require_small(path.shape[1], "coordinates", (2,))
    queries = [] if y is None else [as_vector(row, "y", 2) for row in np.atleast_2d(y)]
    seen = np.vstack([path, *queries])
    centre, half = (seen.max(axis=0) + seen.min(axis=0)) / 2, 0.9 * largest(np.ptp(seen, axis=0)) or 1.0
    points = distinct(path, SAME_POINT * half)
    edges, meetings = _ties(points - centre, is_curve, 100 * half)
    edges, meetings, tree = edges + centre, meetings + centre, KDTree(points)
    radius = tree.query(meetings)[0].min(initial=np.inf) if is_curve else radius_of_points(points, False)
    ax = axes(ax)
    ax.plot(*path.T, "-" if is_curve else "o", color=BLUE, linewidth=2, label="the set")
    xs, ys = (np.linspace(middle - half, middle + half, 300) for middle in centre)
    distances = tree.query(np.stack(np.meshgrid(xs, ys), axis=-1))[0]
    ax.contourf(xs, ys, distances, [0, min(radius, 4 * half)], colors=BLUE, alpha=0.15)
    ax.fill([], [], color=BLUE, alpha=0.15, label=f"within the critical radius, {radius:.3g}")
    ax.add_collection(
        LineCollection(edges, colors=ORANGE, linewidth=2, capstyle="round", label="several nearest points")
    )
    ax.plot(*meetings.T, ".", color=ORANGE, markersize=3)
    for count, query in enumerate(queries):
        for point in nearest_points(A, query, span):
            ax.plot(*np.c_[query, point], ":s", color=GREEN, markevery=[1], markersize=5)
        ax.plot(*query, "ko", label=None if count else "$y$")
    ax.set(xlim=xs[[0, -1]], ylim=ys[[0, -1]], aspect="equal")
    ax.legend(fontsize="small", loc="upper left")
    return ax
