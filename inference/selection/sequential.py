"""The spacing test, the naive forward stepwise test, and a rule for stopping."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import linalg
from scipy.special import chdtrc, expit

from polarfit.inference.selection.lasso import lasso_data
from polarfit.inference.selection.table import stated
from polarfit.inference.selection.truncated import tail_log_odds
from polarfit.penalties.arrays import Array, as_array, as_count, as_scale
from polarfit.problems.data.tables import names
from polarfit.problems.problem import Problem


def _plain_lasso(problem: Problem, test: str) -> tuple[Array, Array, Array]:
    """X and y for the unweighted lasso with nothing unpenalized, and the norms of its columns."""
    X, y, weights = lasso_data(problem, test)
    if problem.ridge:
        raise ValueError(f"{test} does not cover a ridge; covariance_test does")
    free, X = X[:, weights == 0], X / np.where(weights == 0, np.inf, weights)
    norms = np.linalg.norm(X, axis=0)
    if free.any():
        basis = linalg.orth(free / np.maximum(np.linalg.norm(free, axis=0), 1e-300))
        X, y = X - basis @ (basis.T @ X), y - basis @ (basis.T @ y)
    return X, y, norms


def _sweep(X: Array, j: int) -> tuple[Array, Array]:
    """Project column j out of X, in place. Returns its direction, and each column's part along it."""
    direction = X[:, j] / np.linalg.norm(X[:, j])
    along = direction @ X
    X -= np.outer(direction, along)
    return direction, along


def spacing_test(problem: Problem, sigma: float, steps: int | None = None) -> pd.DataFrame:
    """Test each step of least angle regression by where its knot lies between the last knot and a lower limit.

    The null hypothesis is that the entering variable's coefficient is 0 in the model of the variables so far.
    The test is one-sided, needs a known sigma, and is not asymptotic. It ignores one upper limit, which can
    only make it conservative; for the first step `kac_rice_test` is exact.

    >>> import polarfit as pf
    >>> spacing_test(pf.Problem(None, [3, -2, 0.5], pf.lasso(3)), sigma=1).p_value.round(4).tolist()
    [0.0593, 0.0697, 0.5988]
    """
    sigma, (X, y, norms) = as_scale(sigma, "sigma", positive=True), _plain_lasso(problem, "spacing_test")
    variables, rows, slopes, previous = [], [], np.zeros(len(norms)), np.inf
    path = problem.least_angle_path(steps)
    for (j, _), lam in zip(path.actions, path.knots):
        # Variable i would enter at lam = c_i'y, with c_i = X[:, i] / room[i].
        pulls = y @ X
        signs = np.where(pulls < 0, -1.0, 1.0)
        room = signs - slopes
        with np.errstate(divide="ignore", invalid="ignore"):
            c = X[:, j] / room[j]
            shares = c @ X / room / (c @ c)
            limits = (pulls / room - shares * lam) / (1 - shares)
        rivals = (shares < 1 - 1e-10) & (np.linalg.norm(X, axis=0) > 1e-10 * norms) & np.isfinite(limits)
        spread = sigma * np.linalg.norm(c)
        below, above = (lam - limits[rivals].max(initial=0)) / spread, (previous - lam) / spread
        variables.append(j)
        rows.append((lam, expit(tail_log_odds(lam / spread, below, above)) if above > 0 else 1.0))
        along = _sweep(X, j)[1]
        slopes, previous = slopes + room[j] / along[j] * along, lam
    lams, p_values = np.reshape(rows, (-1, 2)).T
    columns = {"variable": names(problem.axes.coordinates, variables), "lam": lams, "p_value": p_values}
    covers = "each p-value tests whether its variable's coefficient is 0 in the model of the variables so far"
    return stated(columns, "conservative", covers)


def forward_stepwise(problem: Problem, sigma: float, steps: int | None = None) -> pd.DataFrame:
    """Forward stepwise regression, with the usual chi-squared test of each drop in the residual sum of squares.

    That test is INVALID, since it ignores the search: with 10 null variables it rejects 40% of the time at the
    5% level. It is here as the comparison for `covariance_test`, and its column is named `invalid_p_value`.

    >>> import polarfit as pf
    >>> forward_stepwise(pf.Problem(None, [1, -2], pf.lasso(2)), sigma=1).round(4)
       variable  statistic  invalid_p_value
    0         1        4.0           0.0455
    1         0        1.0           0.3173
    Invalid: the p-values ignore the search.
    """
    sigma, (X, y, norms) = as_scale(sigma, "sigma", positive=True), _plain_lasso(problem, "forward_stepwise")
    variables, drops = [], []
    for _ in range(min(X.shape) if steps is None else as_count(steps, "steps")):
        lengths = np.linalg.norm(X, axis=0)
        if not (usable := lengths > 1e-10 * norms).any():
            break
        variables.append(int(np.argmax(np.divide(np.abs(y @ X), lengths, out=-np.ones(len(norms)), where=usable))))
        drops.append((_sweep(X, variables[-1])[0] @ y / sigma) ** 2)
    columns = {"variable": names(problem.axes.coordinates, variables), "statistic": drops}
    return stated(columns | {"invalid_p_value": chdtrc(1, drops)}, "invalid", "the p-values ignore the search")


def forward_stop(p_values: ArrayLike, alpha: float = 0.1) -> int:
    """The number of steps to keep: the largest k whose first k p-values have a mean -log(1 - p) of at most alpha.

    It controls the false discovery rate for independent null p-values. Those along a path are not
    independent, so there it is a heuristic.

    >>> forward_stop([0.001, 0.01, 0.2, 0.03, 0.6, 0.9], alpha=0.05)
    2
    """
    p = as_array(p_values, "p_values")
    if p.ndim != 1 or ((p < 0) | (p > 1)).any():
        raise ValueError("p_values must be one sequence of numbers between 0 and 1, such as table.p_value")
    with np.errstate(divide="ignore"):
        means = -np.cumsum(np.log1p(-p)) / np.arange(1, len(p) + 1)
    return int(np.flatnonzero(means <= as_scale(alpha, "alpha")).max(initial=-1) + 1)
