"""Draw a convex set in two or three dimensions."""

from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.sets import access
from polarfit.penalties.sets.atoms import Box
from polarfit.penalties.sets.base import ConvexSet
from polarfit.plots.style import line_style, literal

_LIGHT = np.array([-0.2, -0.7, 0.68])  # from above the viewer's left shoulder
_CREASE = np.radians(25)  # neighbouring facets of a smooth surface turn by less than this


def reaches(K: ConvexSet, directions: Array) -> Array:
    """The support function at each row, which may be inf at some."""
    together = access.supports(K, directions)
    return together if np.isfinite(together).all() else np.array([K.support(row) for row in directions])


def extent(K: ConvexSet) -> float:
    """How far the set reaches along the axes, where that is finite."""
    found = np.array([K.support(sign * axis) for axis in np.eye(K.dim) for sign in (1, -1)])
    return largest(found[np.isfinite(found)])


def outline(K: ConvexSet, limit: float) -> Array:
    """Points of the boundary, found by projecting distant ones. An unbounded set is cut just outside the view."""
    k = np.arange(360 if K.dim == 2 else 900)
    if K.dim == 2:
        directions = np.c_[np.cos(k * np.pi / 180), np.sin(k * np.pi / 180)]
    else:
        height, turn = (2 * k + 1) / len(k) - 1, k * np.pi * (3 - np.sqrt(5))
        directions = np.c_[np.sqrt(1 - height**2) * np.cos(turn), np.sqrt(1 - height**2) * np.sin(turn), height]
    shown, cut = K / limit, np.full(K.dim, 1.1 if K.dim == 2 else 1.0)
    shown = shown if K.normal_form.C.bounded and not K.normal_form.hidden else shown & Box(-cut, cut)
    return limit * access.projections(shown, 50 * directions)[0]


def _draw_solid(ax: Any, points: Array, colour: str, opacity: float) -> None:
    """Facets lit from one side, and a line along every crease."""
    from matplotlib.colors import to_rgb
    from mpl_toolkits.mplot3d.art3d import Line3DCollection, Poly3DCollection  # type: ignore[import-untyped]

    hull = ConvexHull(points, qhull_options="QJ")
    normals, triangles = hull.equations[:, :3], points[hull.simplices]
    light = (normals @ _LIGHT)[:, None]
    shades = np.array(to_rgb(colour)) * (1 + 0.6 * light.clip(max=0))
    shades += (1 - shades) * 0.8 * light.clip(min=0)
    ax.add_collection3d(Poly3DCollection(triangles, facecolors=shades, alpha=opacity, linewidth=0, antialiased=False))
    facet, opposite = np.nonzero(np.einsum("fc,fnc->fn", normals, normals[hull.neighbors]) < np.cos(_CREASE))
    creases = triangles[facet[:, None], (opposite[:, None] + [1, 2]) % 3]
    if len(creases):
        ax.add_collection3d(Line3DCollection(creases, colors=0.6 * shades.min(axis=0)[None], linewidth=0.9))


def draw(
    ax: Any, K: ConvexSet | Array, limit: float, style: int, label: str, filled: bool = True, clear: bool = False
) -> None:
    """Draw a set, or its outline. A `clear` solid shows what is inside it."""
    points, look = outline(K, limit) if isinstance(K, ConvexSet) else K, line_style(style)
    if points.shape[1] == 2:
        ax.fill(*points.T, color=look["color"], alpha=0.2 * filled, linewidth=0)
        ax.plot(*np.vstack([points, points[:1]]).T, linewidth=2 if filled else 1.5, label=label, **look)
        return
    points += 1e-7 * limit * np.random.default_rng(0).normal(size=points.shape)  # gives a flat set a hull
    _draw_solid(ax, points, look["color"], 0.12 if clear else 0.6)
    ax.plot([], [], [], linewidth=6, label=label, color=look["color"])


def frame(ax: Any, limit: float, letter: str, dim: int, focus: Array | None = None) -> Any:
    """The legend keeps to the side of the picture away from the `focus`."""
    for name, index in zip("xyz", range(1, dim + 1)):
        ax.set(**{f"{name}lim": (-limit, limit), f"{name}label": f"${letter}_{index}$"})
    if dim == 2:
        ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        ax.axvline(0, color="0.8", linewidth=0.8, zorder=0)
    else:
        ax.locator_params(nbins=4)
    ax.set_aspect("equal")
    place = (
        "best" if focus is None else f"{'lower' if focus[1] >= 0 else 'upper'} {'left' if focus[0] > 0 else 'right'}"
    )
    ax.legend(loc=place if dim == 2 else "upper left", fontsize="small")
    return ax


def require_small(dim: int, what: str, allowed: tuple[int, ...] = (2, 3)) -> None:
    if dim not in allowed:
        raise ValueError(f"this picture needs {' or '.join(map(str, allowed))} {what}, but there are {dim}")


def short(K: ConvexSet) -> str:
    return literal(text if len(text := repr(K)) <= 44 else text[:41] + "...")
