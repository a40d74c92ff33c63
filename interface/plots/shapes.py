"""Pictures of sets, in two or three dimensions."""

from typing import Any

import numpy as np
from scipy.spatial import ConvexHull

from polarfit.inference.arguments import problem_of
from polarfit.penalties.arrays import Array, as_flag, as_scale, largest
from polarfit.penalties.sets import access
from polarfit.penalties.sets.algebra import Named, Sum
from polarfit.penalties.sets.atoms import Box
from polarfit.penalties.sets.base import ConvexSet
from polarfit.plots.style import BLUE, ORANGE, axes, line_style, literal
from polarfit.problems.fit import Fit


def _extent(K: ConvexSet) -> float:
    """How far the set reaches along the axes, where that is finite."""
    reaches = np.array([K.support(sign * axis) for axis in np.eye(K.dim) for sign in (1, -1)])
    return largest(reaches[np.isfinite(reaches)])


def _outline(K: ConvexSet, limit: float) -> Array:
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


def _draw(ax: Any, K: ConvexSet, limit: float, style: int, label: str, filled: bool = True) -> None:
    points, look = _outline(K, limit), line_style(style)
    if K.dim == 2:
        ax.fill(*points.T, color=look["color"], alpha=0.2 * filled, linewidth=0)
        ax.plot(*np.vstack([points, points[:1]]).T, linewidth=2 if filled else 1.5, label=label, **look)
        return
    points += 1e-7 * limit * np.random.default_rng(0).normal(size=points.shape)  # gives a flat set a hull
    corners = ConvexHull(points, qhull_options="QJ").simplices
    ax.plot_trisurf(*points.T, triangles=corners, color=look["color"], alpha=0.45 if filled else 0.15, linewidth=0)
    ax.plot([], [], [], linewidth=6, label=label, color=look["color"])


def _frame(ax: Any, limit: float, letter: str, dim: int) -> Any:
    for name, index in zip("xyz", range(1, dim + 1)):
        ax.set(**{f"{name}lim": (-limit, limit), f"{name}label": f"${letter}_{index}$"})
    if dim == 2:
        ax.axhline(0, color="0.8", linewidth=0.8, zorder=0)
        ax.axvline(0, color="0.8", linewidth=0.8, zorder=0)
    ax.set_aspect("equal")
    ax.legend(loc="best" if dim == 2 else "upper left", fontsize="small")
    return ax


def _require_small(dim: int, what: str, allowed: tuple[int, ...] = (2, 3)) -> None:
    if dim not in allowed:
        raise ValueError(f"this picture needs {' or '.join(map(str, allowed))} {what}, but there are {dim}")


def _short(K: ConvexSet) -> str:
    return literal(text if len(text := repr(K)) <= 44 else text[:41] + "...")


def plot_set(
    K: ConvexSet, ax: Any = None, polar: bool = False, summands: bool = False, limit: float | None = None
) -> Any:
    """Draw K, and if asked its `polar`, which is the penalty's unit ball, and the `summands` of a Minkowski sum.

    The view runs from -limit to limit on each axis.

    >>> import polarfit as pf
    >>> len(plot_set(pf.lasso(2) + pf.Ball(2), polar=True, summands=True).get_legend().get_texts())
    4
    """
    _require_small(K.dim, "dimensions")
    polar, summands = as_flag(polar, "polar"), as_flag(summands, "summands")
    inner, others = K, [(K.polar(), "polar: the penalty's unit ball")] * polar
    while isinstance(inner, Named):
        inner = inner.K
    if summands:
        if not isinstance(inner, Sum):
            raise ValueError(f"{K!r} is not a Minkowski sum, so it has no summands")
        others += [(term, _short(term)) for term in inner.operands]
    if limit is None:
        limit = 1.6 * max(map(_extent, [K, *(other for other, _ in others)])) or 2.0
    ax, limit = axes(ax, K.dim), as_scale(limit, "limit", positive=True)
    _draw(ax, K, limit, 0, _short(K))
    for style, (other, label) in enumerate(others, 1):
        _draw(ax, other, limit, style, label, filled=False)
    return _frame(ax, limit, "u", K.dim)


def plot_duality(fit: Fit, ax: Any = None) -> Any:
    """Draw y, the set lam * K_X, the projection of y on it, which is the residual, and the fit that is left over.

    The problem must be plain least squares with two or three observations.

    >>> import polarfit as pf
    >>> plot_duality(pf.Problem([[1, 0], [0.5, 1]], [3, 1], pf.lasso(2)).solve(1)).get_xlabel()
    '$y_1$'
    """
    problem = problem_of(fit)
    _require_small(problem.n, "observations")
    if (
        not problem.loss.is_quadratic
        or not problem.loss.is_vector
        or problem.ridge
        or (problem.loss.weights != 1).any()
    ):
        raise ValueError("the residual is a Euclidean projection only for the squared loss, with no ridge or weights")
    region = fit.lam * problem.program.penalty.preimage(problem.program.design.columns().T)
    if problem.intercept:
        region &= Box(0, 0).preimage(np.ones((1, problem.n)))
    y, residual = problem.loss.target[:, 0], fit.residual
    ax, limit = axes(ax, problem.n), 1.25 * max(largest(y), largest(residual)) or 1.0
    _draw(ax, region, limit, 0, r"$\lambda K_X$")
    ax.plot(
        *np.c_[0 * y, residual], color=BLUE, linestyle=":", marker="s", markevery=[1], label="residual: the projection"
    )
    ax.plot(*np.c_[residual, y], color=ORANGE, linewidth=2.5, label="fit: what is left over")
    ax.plot(*y[:, None], "ko", label="$y$")
    return _frame(ax, limit, "y", problem.n)


def plot_constraint(fit: Fit, ax: Any = None) -> Any:
    """Draw the contours of the loss touching the ball h_K(b) <= h_K(fit.coef), for two coefficients.

    >>> import polarfit as pf
    >>> plot_constraint(pf.Problem([[1, 0], [0.5, 1]], [3, 1], pf.lasso(2)).solve(1)).get_xlabel()
    '$b_1$'
    """
    problem, objective = problem_of(fit), fit.problem.program.objective
    _require_small(problem.program.coef_count, "coefficients", (2,))
    coef, K = (
        np.ravel(fit.coef),
        problem.program.penalty.compose(np.diag(np.repeat(problem.program.design.scale, problem.loss.outputs))),
    )
    ball = (fit.penalty * K.polar()) if fit.penalty else 0 * K.polar()
    free = np.ravel(problem.solve(1e-6 * fit.lam).coef)
    ax, limit = axes(ax), 1.6 * max(largest(coef), min(largest(free), 5 * largest(coef) or np.inf)) or 1.0
    _draw(ax, ball, limit, 0, r"$h_K(b) \leq s$")
    grid = np.stack(np.meshgrid(*[np.linspace(-limit, limit, 90)] * 2), axis=-1)
    scale, rest = np.repeat(problem.program.design.scale, problem.loss.outputs), fit.solution.x[2 : objective.size]

    def loss(b: Array) -> float:
        return objective.value(np.append(problem.program.relative(b * scale), rest))

    values, touching, least = np.apply_along_axis(loss, -1, grid), loss(coef), loss(free)
    rise = touching - least if touching > least + 1e-9 * abs(least) else (values.max() - least) / 20
    ax.contour(
        *grid.T.transpose(0, 2, 1),
        values,
        least + rise * np.array([0.1, 0.45, 1]),
        colors=ORANGE,
        linestyles=[":", "--", "-"],
    )
    ax.plot([], [], color=ORANGE, label="contours of the loss")
    ax.plot(*free[:, None], "x", color=ORANGE, label="unpenalized")
    ax.plot(*coef[:, None], "ko", label="solution")
    _frame(ax, limit, "b", 2)
    if problem.axes.variables is not None and problem.p == 2:
        ax.set(xlabel=literal(problem.axes.variables[0]), ylabel=literal(problem.axes.variables[1]))
    return ax
