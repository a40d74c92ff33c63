"""Pictures of paths, tuning, checks and tests."""

from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.optimize import isotonic_regression

from polarfit.inference.checks.kkt import KKTReport
from polarfit.inference.risk.tuning import Tuning
from polarfit.penalties.arrays import Array, as_vector
from polarfit.plots.style import BLUE, ORANGE, axes, line_style, literal
from polarfit.problems.exact.path import ExactPath
from polarfit.problems.fit import Fit
from polarfit.problems.path import Path, coefficient_table


def _name(label: Any) -> str:
    return literal(": ".join(map(str, label)) if isinstance(label, tuple) else label)


def _lam_axis(ax: Any, lams: Array) -> None:
    """Large lam on the left, so that models grow to the right."""
    ax.set(xscale="log" if lams.min() > 0 else "linear", xlabel=r"$\lambda$")
    ax.tick_params(axis="x", which="minor", labelbottom=bool(lams.max() < 10 * lams.min()))
    if not ax.xaxis_inverted():
        ax.invert_xaxis()


def _spread(heights: Array, gap: float) -> Array:
    """Move labels just far enough apart to be read."""
    order, steps = np.argsort(heights), gap * np.arange(len(heights))
    return (isotonic_regression(heights[order] - steps).x + steps)[np.argsort(order)]


def plot_path(path: Path | ExactPath, ax: Any = None, labels: int = 10) -> Any:
    """Draw coefficients against lam, with an exact path's knots, and name the largest `labels` of them.

    >>> import polarfit as pf
    >>> len(plot_path(pf.Problem(None, [3, 1], pf.lasso(2)).exact_path()).texts)
    2
    """
    ax = axes(ax)
    if isinstance(path, ExactPath):
        knots = path.knots if len(path.knots) else np.ones(1)
        lams = np.unique(np.r_[knots, np.geomspace(1.2 * knots[0], max(path.end, knots[-1] / 2), 200)])
        table = coefficient_table(path.problem, lams, np.array([path.coef_at(lam) for lam in lams]))
        for knot in path.knots[:60]:
            ax.axvline(knot, color="0.85", linewidth=0.8, zorder=0)
    else:
        table = path.to_frame().sort_index()
    table = table.loc[:, table.any()]
    order = np.argsort(-table.abs().max().to_numpy(), kind="stable")
    named, span = table.iloc[:, order[:labels]], np.ptp(np.append(table, 0))
    if len(order) > labels:
        ax.plot(table.index, table.iloc[:, order[labels:]], color="0.7", linewidth=0.7)
    for style, ((label, values), height) in enumerate(zip(named.items(), _spread(named.iloc[0].to_numpy(), span / 22))):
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
    _lam_axis(ax, table.index.to_numpy())
    ax.set_ylabel("coefficient")
    return ax


def plot_tuning(tuning: Tuning, ax: Any = None) -> Any:
    """Draw a risk or cross-validation curve with its standard errors, and the two choices of lam.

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
    _lam_axis(ax, tuning.lams)
    ax.set_ylabel(tuning.criterion.upper())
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
    ax.legend(fontsize="small")
    return ax


def plot_history(fit: Fit, ax: Any = None, label: str | None = None) -> Any:
    """Draw the gap against the iteration, for a fit made with `record=True`. Repeated calls share the axes.

    >>> import polarfit as pf
    >>> fit = pf.Problem([[1, 0], [1, 1]], [3, 1], pf.lasso(2)).solve(0.1, "proximal", record=True)
    >>> plot_history(fit).get_yscale()
    'log'
    """
    if fit.history is None:
        raise ValueError('this fit has no history; solve with method="proximal" or "coordinate", and record=True')
    ax, gaps = axes(ax), fit.history.gaps
    visible = np.where(gaps > 1e-14 * abs(fit.objective), gaps, np.nan)
    ax.semilogy(visible, label=literal(label or fit.method), **line_style(len(ax.lines)))
    ax.set(xlabel="iteration", ylabel="objective minus optimum")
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


def plot_intervals(table: pd.DataFrame, ax: Any = None) -> Any:
    """Draw the table of `selective_intervals`. An interval that runs off the picture ends in an arrow.

    >>> import polarfit as pf
    >>> len(plot_intervals(pf.selective_intervals(pf.Problem(None, [5, 1], pf.lasso(2)).solve(2), 1)).get_yticks())
    1
    """
    ax, places, ends = axes(ax), np.arange(len(table)), table[["lower", "upper"]].to_numpy()
    reach = 3 * np.abs(table.estimate).max() + 2 * np.min(ends[:, 1] - ends[:, 0], initial=np.inf)
    shown = ends.clip(-reach, reach)
    ax.hlines(places, *shown.T, color=BLUE, linewidth=2)
    for side, marker in enumerate("<>"):
        cut = shown[:, side] != ends[:, side]
        ax.plot(shown[cut, side], places[cut], marker, color=BLUE)
    ax.plot(table.estimate, places, "ko")
    ax.axvline(0, color="0.6", linestyle="--")
    ax.set_yticks(places, [_name(label) for label in table.variable])
    ax.set(xlabel="coefficient in the selected model", ylim=(len(table) - 0.5, -0.501))
    return ax
