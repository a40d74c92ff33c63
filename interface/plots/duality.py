"""Two pictures of one fit: among the observations, where it is a projection, and among the coefficients."""

from typing import Any

import numpy as np
from scipy.optimize import minimize_scalar

from polarfit.inference.arguments import problem_of, require_fit
from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.errors import NoMinimizerError
from polarfit.penalties.sets.atoms import Ball, Box
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.display import listing
from polarfit.plots.drawing import draw, frame, outline, reaches, require_small
from polarfit.plots.style import BLUE, GREEN, ORANGE, axes, literal
from polarfit.problems.fit import Fit
from polarfit.problems.problem import Problem

_MOST_COLUMNS = 12  # more arrows than this would hide the picture
_UNSEEN = 1e-3  # a length below this share of the view covers less than a pixel


def _column_names(problem: Problem) -> list[str]:
    labels = problem.axes.variables
    return [f"$x_{{{j + 1}}}$" for j in range(problem.p)] if labels is None else [literal(name) for name in labels]


def _active_set(fit: Fit) -> str:
    """The nonzero coefficients with their signs, or under a penalty on differences, the nonzero rows of D b."""
    form, values, names = fit.problem.program.form, fit.solution.x[: fit.problem.p], _column_names(problem_of(fit))
    values = fit.problem.program.absolute(values)
    if form.box is not None and not (form.separable or form.hidden) and form.C.dim < form.dim:
        values, names = form.A @ values, [f"$(Db)_{{{i + 1}}}$" for i in range(form.C.dim)]
    active = np.flatnonzero(np.abs(values) > 1e-9 * largest(fit.solution.x)).tolist()
    return listing(active, lambda j: ("+" if values[j] > 0 else "\N{MINUS SIGN}") + names[j], ", ")


def _label_faces(ax: Any, fit: Fit, region: ConvexSet, limit: float) -> None:
    """Name each edge and corner of a polygon by the fit to a response just beyond it."""
    points = outline(region, limit)
    corners = points[np.linalg.norm(points - np.roll(points, 1, axis=0), axis=1) > _UNSEEN * limit]
    for _ in range(2):  # a projection can also land inside an edge
        along = np.roll(corners, -1, axis=0) - corners
        along /= np.linalg.norm(along, axis=1, keepdims=True)
        normals = along[:, ::-1] * [1, -1]
        before = np.roll(normals, 1, axis=0)
        turning = np.linalg.norm(normals - before, axis=1) > _UNSEEN
        edges, corners = (corners + np.roll(corners, -1, axis=0)) / 2, corners[turning]
    faces = [(*face, "small", BLUE) for face in zip(edges, normals)]
    faces += [(*face, "x-small", "0.35") for face in zip(corners, normals + before)]
    for place, normal, size, colour in faces:
        if largest(place) >= limit or (length := np.linalg.norm(normal)) < _UNSEEN:
            continue
        normal = normal / length
        beyond = problem_of(fit).replace(y=place + 0.1 * limit * normal, offset=None).solve(fit.lam)
        ax.annotate(
            _active_set(beyond),
            place,
            xytext=5 * normal,
            textcoords="offset points",
            ha=("right", "center", "left")[1 + round(normal[0])],
            va=("top", "center", "bottom")[1 + round(normal[1])],
            fontsize=size,
            color=colour,
        )


def _draw_columns(ax: Any, X: Array, names: list[str], limit: float) -> None:
    """Only their directions matter, so they are drawn to a common scale that fits the view."""
    longest = np.linalg.norm(X, axis=0).max()
    scale = 1.0 if 0.15 * limit <= longest <= 0.9 * limit or not longest else 0.5 * limit / longest
    for tip, name in zip(scale * X.T, names):
        if len(tip) == 2:
            ax.annotate("", tip, (0, 0), arrowprops={"arrowstyle": "-|>", "color": GREEN, "shrinkA": 0, "shrinkB": 0})
        else:
            ax.quiver(0, 0, 0, *tip, color=GREEN, arrow_length_ratio=0.12)
        label = ax.text(*0.65 * tip, name, color=GREEN, ha="center", va="center", fontsize="small")
        label.set_bbox({"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5})
    ax.plot(
        *np.zeros((len(X), 1)), color=GREEN, label="columns of $X$" + ("" if scale == 1 else f", times {scale:.2g}")
    )


def _draw_right_angle(ax: Any, residual: Array, fitted: Array, limit: float) -> None:
    """The fit is normal to the set at the residual, and so to a line that supports the set there."""
    normal = fitted / np.linalg.norm(fitted)
    tangent = np.linalg.svd(normal[None])[2][1]
    tangent *= -1 if tangent @ residual > 0 else 1
    side = min(0.05 * limit, np.linalg.norm(fitted) / 2)
    ax.plot(*(residual + 0.25 * limit * np.outer([-1, 1], tangent)).T, color="k", linewidth=0.7, linestyle="--")
    ax.plot(*(residual + side * np.array([normal, normal + tangent, tangent])).T, color="k", linewidth=1)


def plot_duality(fit: Fit, ax: Any = None) -> Any:
    """Draw y, the set lam * K_X, the projection of y on it, which is the residual, and the fit that is left over.

    The columns of X are arrows, and the faces of a polygon are named by their active sets. The problem must be plain
    least squares with two or three observations.

    >>> import polarfit as pf
    >>> plot_duality(pf.Problem([[1, 0], [0.5, 1]], [3, 1], pf.lasso(2)).solve(1)).get_xlabel()
    '$y_1$'
    """
    require_fit(fit)
    problem = problem_of(fit)
    require_small(problem.n, "observations")
    problem.program.require_plain("plot_duality", allow=("operator",))
    if not problem.program.is_least_squares or problem.ridge or (problem.loss.weights != 1).any():
        raise ValueError("the residual is a Euclidean projection only for the squared loss, with no ridge or weights")
    X = problem.program.design.columns()
    region = fit.lam * problem.program.penalty.preimage(X.T)
    if problem.intercept:
        region &= Box(0, 0).preimage(np.ones((1, problem.n)))
    y, residual = problem.loss.target[:, 0], fit.residual
    seen = max(largest(y), largest(residual))
    # The view also holds the whole set, unless that is much larger.
    reach = largest(outline(region, 2 * seen)) if seen and problem.n == 2 else 0.0
    ax, limit = axes(ax, problem.n), 1.25 * max(seen, reach * (reach < 2 * seen)) or 1.0
    draw(ax, region, limit, 0, r"$\lambda K_X$", clear=True)
    if problem.n == 2 and problem.K.polyhedral and fit.lam and not problem.intercept:
        _label_faces(ax, fit, region, limit)
    if problem.p <= _MOST_COLUMNS:
        _draw_columns(ax, X, _column_names(problem), limit)
    ax.plot(*np.c_[0 * y, residual], ":s", color=BLUE, markevery=[1], label="residual: the projection")
    ax.plot(*np.c_[residual, y], color=ORANGE, linewidth=2.5, label=f"fit, with active set {{{_active_set(fit)}}}")
    ax.plot(*y[:, None], "ko", label="$y$")
    if largest(y - residual) > _UNSEEN * limit:
        _draw_right_angle(ax, residual, y - residual, limit)
    return frame(ax, limit, "y", problem.n, y)


def _profile_loss(problem: Problem, b: Array) -> float:
    """The loss at coefficients in the units of X, with the best intercept for them."""
    loss, eta = problem.loss, problem.X @ b.reshape(problem.p, -1)
    if not problem.intercept:
        return loss.value(eta)
    eta = eta - eta.mean(axis=0)
    if loss.is_quadratic or loss.outputs > 1:
        return loss.value(eta + loss.shifted(eta).baseline())
    start = float(problem.program.baseline[0])
    return float(minimize_scalar(lambda b0: loss.value(eta + b0), (start, start + 1), tol=1e-6).fun)


def _ridge_ball(fit: Fit, K: ConvexSet, scale: Array, at: Array) -> Array:
    """The outline of the b whose penalty and ridge together cost no more than they do `at` the solution."""
    program = fit.problem.program
    root = np.sqrt(program.ridge) * np.eye(2)
    root = (root if program.ridge_matrix is None else np.vstack([root, dense(program.ridge_matrix.root)])) * scale
    turn = np.sort(np.append(np.radians(np.arange(-179, 181)), np.arctan2(*(at * scale)[::-1])))
    rays = np.c_[np.cos(turn), np.sin(turn)].round(14) / scale  # the axes and diagonals are exact, for the corners
    level = fit.lam * fit.penalty + 0.5 * np.sum((root @ at) ** 2)
    slope, bend = reaches(fit.lam * K, rays), np.sum((rays @ root.T) ** 2, axis=1)
    with np.errstate(divide="ignore", invalid="ignore"):  # the root of slope t + bend t^2 / 2 = level
        lengths = np.nan_to_num(2 * level / (slope + np.sqrt(slope**2 + 2 * bend * level)), posinf=1e6 * largest(at))
    return lengths[:, None] * rays


def _unpenalized(problem: Problem) -> Fit | None:
    try:
        return problem.replace(K=Ball(problem.K.dim, radius=0), ridge=0.0).solve(0)
    except NoMinimizerError:
        return None


def plot_constraint(fit: Fit, ax: Any = None) -> Any:
    """Draw the contours of the loss touching the coefficients that cost no more than the solution's, for two of them.

    The cost is the penalty together with any ridge, so ridge regression has a disc and the lasso a diamond.

    >>> import polarfit as pf
    >>> plot_constraint(pf.Problem([[1, 0], [0.5, 1]], [3, 1], pf.lasso(2)).solve(1)).get_xlabel()
    '$b_1$'
    """
    require_fit(fit)
    problem, program = problem_of(fit), fit.problem.program
    require_small(program.coef_count, "coefficients", (2,))
    program.require_plain("plot_constraint", allow=("nonsmooth", "ridge_matrix", "operator"))
    coef, scale = np.ravel(fit.coef), np.repeat(program.design.scale, problem.loss.outputs)
    K, free = program.penalty.compose(np.diag(scale)), _unpenalized(problem)
    centre = coef if free is None else np.ravel(free.coef)
    ax, limit = axes(ax), 1.6 * max(largest(coef), min(largest(centre), 5 * largest(coef) or np.inf)) or 1.0
    units = ", for standardized $b$" * problem.standardize
    if program.ridge or program.ridge_matrix is not None:
        ridge = r"\gamma \|b\|^2" if program.ridge_matrix is None else r"b^\top Q b"
        cost = r"\lambda h_K(b) + " * bool(fit.lam) + rf"\frac{{1}}{{2}} {ridge}"
        draw(ax, _ridge_ball(fit, K, scale, coef), limit, 0, rf"${cost} \leq s${units}")
    else:
        draw(ax, fit.penalty * K.polar(), limit, 0, rf"$h_K(b) \leq s${units}")
    touching = _profile_loss(problem, coef)
    ticks = np.linspace(-limit, limit, 61 if problem.intercept else 121)
    values = np.array([[_profile_loss(problem, np.array([first, second])) for first in ticks] for second in ticks])
    least = min(_profile_loss(problem, centre), values.min())
    rise = touching - least if touching > least + 1e-9 * abs(least) else (values.max() - least) / 20
    ax.contour(
        ticks, ticks, values, least + rise * np.array([0.1, 0.45, 1]), colors=ORANGE, linestyles=[":", "--", "-"]
    )
    ax.plot([], [], color=ORANGE, label="contours of the loss")
    if free is not None:
        ax.plot(*centre[:, None], "x", color=ORANGE, label="unpenalized" if free.unique else "one unpenalized fit")
    ax.plot(*coef[:, None], "ko", label="solution")
    frame(ax, limit, "b", 2, centre)
    if problem.axes.variables is not None and problem.p == 2:
        ax.set(xlabel=literal(problem.axes.variables[0]), ylabel=literal(problem.axes.variables[1]))
    return ax
