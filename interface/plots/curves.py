"""Pictures of paths, tuning, checks and tests."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from polarfit.inference.checks.kkt import KKTReport
from polarfit.inference.geometry.maxima import euler_characteristic, tube_tail
from polarfit.inference.risk.tuning import Tuning
from polarfit.penalties.arrays import Array, as_array, as_count, as_flag, as_vector
from polarfit.plots.style import BLUE, ORANGE, axes, legend_above, line_style, literal
from polarfit.problems.exact.path import ExactPath
from polarfit.problems.fit import Fit
from polarfit.problems.path import Path, coefficient_table

_SIZES_SHOWN = 10  # numbers of three digits then fit side by side
_MOST_KNOTS = 60  # more lines than this would fill the picture with grey


def _name(label: Any) -> str:
    return literal(": ".join(map(str, label)) if isinstance(label, tuple) else label)


def lam_axis(ax: Any, lams: Array, scale: str = "log") -> None:
    """Large lam on the left, so that models grow to the right."""
    ax.set(xscale=scale if lams.min() > 0 else "linear", xlabel=r"$\lambda$")
    ax.tick_params(axis="x", which="minor", labelbottom=bool(lams.max() < 10 * lams.min()))
    if not ax.xaxis_inverted():
        ax.invert_xaxis()


def _spread(heights: Array, gap: float) -> Array:
    """Move labels just far enough apart to be read."""
    order, steps = np.argsort(heights), gap * np.arange(len(heights))
    return (isotonic_regression(heights[order] - steps).x + steps)[np.argsort(order)]


def _path_table(path: Path | ExactPath, axis: str) -> pd.DataFrame:
    """The coefficients that the penalty sees, from the largest lam down."""
    if isinstance(path, ExactPath):
        problem, knots = path.problem, np.array(path.knots) if len(path.knots) else np.ones(1)
        spacing, least = (np.geomspace, max(path.end, knots[-1] / 2)) if axis == "log" else (np.linspace, path.end)
        lams = np.unique(np.r_[knots, spacing(1.05 * knots[0], least, 200)])
        table = coefficient_table(problem, lams, np.array([path.coef_at(lam) for lam in lams]))
    else:
        problem, table = path[0].problem, path.to_frame()
    if problem.standardize:
        table = table * np.repeat(problem.program.design.scale, problem.loss.outputs)
    return table.sort_index(ascending=False)


def plot_path(path: Path | ExactPath, ax: Any = None, labels: int = 10, axis: str | None = None) -> Any:
    """Draw the coefficients along a path, with an exact path's knots, and name the first `labels` to enter.

    The `axis` is lam on a "linear" or a "log" scale, or the "l1" norm of the coefficients. An exact path is straight
    between its knots on the first and the last, and defaults to "linear"; a grid defaults to "log". Under
    `standardize`, the coefficients are those of the standardized columns.

    >>> import polarfit as pf
    >>> len(plot_path(pf.Problem(None, [3, 1], pf.lasso(2)).exact_path()).texts)
    2
    """
    if not isinstance(path, Path | ExactPath):
        raise TypeError(f"path must come from problem.path() or problem.exact_path(), not be a {type(path).__name__}")
    if (axis := axis or ("linear" if isinstance(path, ExactPath) else "log")) not in ("linear", "log", "l1"):
        raise ValueError(f'axis must be "linear", "log" or "l1", not {axis!r}')
    labels, ax, table = as_count(labels, "labels", least=0), axes(ax), _path_table(path, axis)
    lams, kind = (
        table.index.to_numpy(),
        "standardized " * (path if isinstance(path, ExactPath) else path[0]).problem.standardize,
    )
    places = table.abs().sum(axis=1) if axis == "l1" else pd.Series(lams, lams)
    for knot in np.array(path.knots)[:_MOST_KNOTS] if isinstance(path, ExactPath) else []:
        ax.axvline(places[knot], color="0.85", linewidth=0.8, zorder=0)
    table = table.loc[:, table.any()].set_axis(places.to_numpy())
    order = np.lexsort([-table.abs().max().to_numpy(), (table.to_numpy() != 0).argmax(axis=0)])
    named, span = table.iloc[:, order[:labels]], np.ptp(np.append(table, 0))
    if len(order) > labels:
        ax.plot(table.index, table.iloc[:, order[labels:]], color="0.7", linewidth=0.7)
    for style, ((label, values), height) in enumerate(
        zip(named.items(), _spread(named.iloc[-1].to_numpy(), span / 22))
    ):
        ax.plot(values, **line_style(style))
        ax.text(
            1.01,
            height,
            _name(label),
            transform=ax.get_yaxis_transform(),
            va="center",
            color=line_style(style)["color"],
        )
    ax.margins(x=0)
    if axis == "l1":
        ax.set_xlabel(rf"$\ell_1$ norm of the {kind}coefficients")
        ax.locator_params(axis="x", nbins=6)
    else:
        lam_axis(ax, lams, axis)
    ax.set_ylabel(f"{kind}coefficient")
    return ax


def plot_tuning(tuning: Tuning, ax: Any = None) -> Any:
    """Draw a risk or cross-validation curve with its standard errors, the two choices of lam, and the models' sizes.

    >>> import polarfit as pf
    >>> plot_tuning(pf.tune(pf.Problem(None, [9, 1, 0], pf.lasso(3)), "sure", sigma=1)).get_ylabel()
    'SURE'
    """
    ax, table = axes(ax), tuning.to_frame().sort_index().replace(np.inf, np.nan)
    curve = table[tuning.criterion]
    ax.fill_between(
        table.index,
        curve - table.stderr,
        curve + table.stderr,
        color=BLUE,
        alpha=0.2,
        linewidth=0,
        label="one standard error",
    )
    ax.plot(curve, color=BLUE)
    ax.axvline(tuning.lam, color="k", linestyle="--", label="best")
    ax.axvline(tuning.lam_1se, color=ORANGE, linestyle=":", label="largest within one standard error")
    lam_axis(ax, tuning.lams)
    ax.set_ylabel(literal(tuning.label) + " (higher is better)" * tuning.greater_is_better)
    marked = np.unique(np.linspace(0, len(table) - 1, _SIZES_SHOWN).round().astype(int))
    sizes, top = pd.Series(tuning.sizes, np.array(tuning.lams)).sort_index().iloc[marked], ax.secondary_xaxis("top")
    top.set_xticks(sizes.index, [f"{size:g}" for size in sizes], fontsize="small")
    top.set_xticks([], minor=True)
    top.set_xlabel(literal(tuning.size_label), fontsize="small")
    ax.legend(fontsize="small")
    return ax


def plot_kkt(report: KKTReport, ax: Any = None) -> Any:
    """Draw each coordinate of X'r / lam, which must lie in K, and mark those that break the conditions.

    Dashed lines show how far K reaches along each coordinate. The distance to them is the slack.

    >>> import polarfit as pf
    >>> problem = pf.Problem(None, [3, 1], pf.lasso(2))
    >>> len(plot_kkt(pf.check_kkt(problem, 2, [0, 0])).get_xticklabels())
    2
    """
    ax, table, fit = axes(ax), report.by_variable, report.exact
    places, K = np.arange(len(table)), fit.problem.program.penalty
    if len(table) <= 100 or fit.problem.program.blocks is not None:
        for sign in (1, -1):
            reach = np.array([sign * K.support(sign * (places == j)) for j in places])
            ax.hlines(
                np.where(np.isfinite(reach), reach, np.nan) * (fit.lam > 0), places - 0.5, places + 0.5, "0.4", "--"
            )
    wrong, zero = table.stationarity > report.tolerance, table.coef.abs() <= report.tolerance * table.coef.abs().max()
    for chosen, marker, colour, fill, label in [
        (~wrong & zero, "o", BLUE, "none", "zero"),
        (~wrong & ~zero, "o", BLUE, "full", "nonzero"),
        (wrong, "X", ORANGE, "full", "violated"),
    ]:
        if chosen.any():
            ax.plot(
                places[chosen], table.dual[chosen] / (fit.lam or 1), marker, color=colour, fillstyle=fill, label=label
            )
    if len(table) <= 40:
        ax.set_xticks(places, [_name(label) for label in table.index], rotation=90 * (len(table) > 12))
    ax.set(xlabel="variable", ylabel=r"$X^\top r \, / \, \lambda$" if fit.lam else r"$X^\top r$")
    legend_above(ax, 3)
    return ax


def plot_history(fit: Fit, ax: Any = None, label: str | None = None, gap: bool = False) -> Any:
    """Draw the primal objective and the dual bound closing on the optimum, for a fit made with `record=True`.

    With `gap`, draw the distance between them on a log scale. Repeated calls share the axes.

    >>> import polarfit as pf
    >>> fit = pf.Problem([[1, 0], [1, 1]], [3, 1], pf.lasso(2)).solve(0.1, "proximal", record=True)
    >>> plot_history(fit, gap=True).get_yscale()
    'log'
    """
    if fit.history is None:
        raise ValueError('this fit has no history; solve with method="proximal" or "coordinate", and record=True')
    ax, history, name = axes(ax), fit.history, literal(label or fit.method)
    if as_flag(gap, "gap"):
        visible = np.where(history.duality_gaps > 1e-14 * abs(fit.objective), history.duality_gaps, np.nan)
        ax.semilogy(visible, label=name, **line_style(len(ax.lines)))
        ax.set(xlabel="iteration", ylabel="primal minus dual")
    else:
        colour = line_style(len(ax.lines) // 2)["color"]
        ax.plot(history.objectives, color=colour, label=f"{name}: primal")
        ax.plot(history.dual_objectives, color=colour, linestyle="--", label=f"{name}: dual")
        ax.hlines(fit.objective, 0, len(history.gaps) - 1, color="0.5", linewidth=0.8, zorder=0)
        ax.set_xscale("symlog", linthresh=1, linscale=0.3)  # most of the closing is done in the first steps
        ax.set(xlabel="iteration", ylabel="objective", xlim=(0, None))
    ax.legend(fontsize="small")
    return ax


def plot_qq(values: ArrayLike, distribution: Any, ax: Any = None) -> Any:
    """Draw sorted values against the quantiles of a frozen SciPy distribution, and mark its 95% quantile.

    >>> from scipy import stats
    >>> plot_qq([0.1, 2.0, 0.7], stats.expon()).get_ylabel()
    'observed'
    """
    ax, values = axes(ax), np.sort(as_vector(values, "values"))
    ax.plot(distribution.ppf((np.arange(len(values)) + 0.5) / len(values)), values, ".", color=BLUE)
    ax.axline((0, 0), slope=1, color="k", linewidth=1)
    ax.axvline(distribution.ppf(0.95), color=ORANGE, linestyle="--", label="95% quantile")
    ax.set(xlabel="expected", ylabel="observed")
    ax.legend(fontsize="small", loc="lower right")
    return ax


def plot_euler_characteristic(fields: ArrayLike, curvatures: Any, ax: Any = None) -> Any:
    """Draw the observed Euler characteristic of excursion sets against their level, beside its expectation.

    `fields` is one field on a line or a grid, or a stack of them, which are averaged. Their dimension is that of the
    Lipschitz-Killing `curvatures`, less 1.

    >>> plot_euler_characteristic(np.sin(np.arange(50) / 2), [1, 25]).get_xlabel()
    'level $u$'
    """
    levels, fields = np.linspace(-4, 4, 161), as_array(fields, "fields")
    expected, dim = tube_tail(levels, curvatures), np.size(getattr(curvatures, "value", curvatures)) - 1
    if not dim or fields.ndim not in (dim, dim + 1):
        raise ValueError(f"the curvatures are for a grid of dimension {dim}, but fields has shape {fields.shape}")
    observed = np.array([euler_characteristic(field, levels) for field in fields.reshape(-1, *fields.shape[-dim:])])
    ax = axes(ax)
    ax.plot(levels, observed[0], color=BLUE, alpha=0.5, drawstyle="steps-mid", label="observed in one field")
    if len(observed) > 1:
        ax.plot(levels, observed.mean(axis=0), color=ORANGE, linewidth=2.5, label=f"mean of {len(observed)} fields")
    ax.plot(levels, expected, "k--", label="expected")
    ax.set(xlabel="level $u$", ylabel="Euler characteristic")
    ax.legend(fontsize="small")
    return ax


def plot_intervals(table: pd.DataFrame, ax: Any = None) -> Any:
    """Draw the table of `selective_intervals`. An interval that runs off the picture ends in an arrow.

    If the problem was standardized, the picture is in the units of the standardized columns.

    >>> import polarfit as pf
    >>> len(plot_intervals(pf.selective_intervals(pf.Problem(None, [5, 1], pf.lasso(2)).solve(2), 1)).get_yticks())
    1
    """
    norms = table.attrs.get("column_norms")
    scale = np.array([1.0 if norms is None else norms[variable] for variable in table.variable])
    ax, places, estimates = axes(ax), np.arange(len(table)), table.estimate.to_numpy() * scale
    ends = table[["lower", "upper"]].to_numpy() * scale[:, None]
    reach = 3 * np.abs(estimates).max(initial=0) + 2 * np.min(ends[:, 1] - ends[:, 0], initial=np.inf)
    shown = ends.clip(-reach, reach)
    ax.hlines(places, *shown.T, color=BLUE, linewidth=2)
    for side, marker in enumerate("<>"):
        cut = shown[:, side] != ends[:, side]
        ax.plot(shown[cut, side], places[cut], marker, color=BLUE)
        ax.plot(shown[~cut, side], places[~cut], "|", color=BLUE, markersize=12)
    ax.plot(estimates, places, "ko", markersize=4)
    ax.axvline(0, color="0.6", linestyle="--")
    ax.set_yticks(places, [_name(label) for label in table.variable])
    ax.set(xlabel=f"{'standardized ' * bool(norms)}coefficient in the selected model", ylim=(len(table) - 0.5, -0.501))
    return ax
