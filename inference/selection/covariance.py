"""The covariance test of Lockhart, Taylor, Tibshirani and Tibshirani (2014)."""

from collections.abc import Iterator
from itertools import chain, islice, pairwise

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from polarfit.inference.arguments import require_fixed_model
from polarfit.inference.risk.noise import least_squares_noise
from polarfit.inference.selection.lasso import lasso_data
from polarfit.inference.selection.likelihood_path import likelihood_entries
from polarfit.inference.selection.table import stated
from polarfit.penalties.arrays import Array, as_count, as_scale
from polarfit.problems.data.tables import names
from polarfit.problems.exact.path import changes
from polarfit.problems.exact.trace import Piece, lasso_pieces
from polarfit.problems.problem import Problem


def _refit(X: Array, y: Array, weights: Array, allowed: Array, lam: float) -> Array:
    """The lasso at lam on the allowed columns alone."""
    coef = np.zeros(len(allowed))
    if allowed.any():
        for piece in lasso_pieces(X[:, allowed], y, -weights[allowed], weights[allowed]):
            if piece.lam <= lam:
                break
            coef[allowed] = piece.at(lam)
    return coef


def _changing(pieces: Iterator[Piece]) -> Iterator[Piece]:
    """The homotopy also pauses where an unpenalized coefficient passes 0, which is no knot."""
    last = None
    for piece in pieces:
        if last is None or changes(last, piece):
            yield piece
        last = piece


def _knots(pieces: Iterator[Piece]) -> Iterator[tuple[Piece, Piece, float]]:
    """The pieces above and below each knot, and the next knot."""
    padded = chain(_changing(pieces), [None])
    for (before, after), (_, following) in pairwise(pairwise(padded)):
        assert before is not None and after is not None
        yield before, after, following.lam if following else 0.0


def _entries(X: Array, y: Array, weights: Array) -> Iterator[tuple[int, float, float]]:
    """Each entering variable, its knot, and the covariance with y that it adds by the next knot."""
    correlations = y @ X
    for before, after, next_lam in _knots(lasso_pieces(X, y, -weights, weights)):
        actions = changes(before, after)
        if actions[-1][1] < 0:
            continue
        # When variables enter together, the next knot of all but the last is the same one.
        yield from ((variable, after.lam, 0.0) for variable, sign in actions[:-1] if sign > 0)
        variable, reduced = actions[-1][0], before.at(next_lam)
        if len(actions) > 1 or (reduced * after.at(after.lam) < 0)[before.support].any():
            allowed = after.support | (weights == 0)
            allowed[variable] = False
            reduced = _refit(X, y, weights, allowed, next_lam)
        yield variable, after.lam, float(correlations @ (after.at(next_lam) - reduced))


def _ridge_factor(problem: Problem, X: Array, weights: Array) -> float:
    squares = np.einsum("ij,ij->j", X[: problem.n], X[: problem.n])
    squares, weights = squares[squares > 0], weights[squares > 0]
    if np.ptp(squares) > 1e-6 * squares.max() or not (weights == weights[0]).all():
        raise ValueError(
            "with a ridge, the covariance test holds only for columns of equal norm under equal weights; "
            "build the Problem with lasso(p) and standardize=True"
        )
    return float(1 + problem.ridge / squares.mean())


def covariance_test(problem: Problem, sigma: float | None = None, steps: int | None = None) -> pd.DataFrame:
    """Test, for each variable that enters the lasso path, whether the earlier ones hold all the signal.

    With A the active set before the entry and lam' the next knot, the statistic is

        (y'X b(lam') - y'X_A b_A(lam')) / sigma^2,      b_A the lasso refitted on A alone.

    It is referred to Exp(1), or to F(2, residual df) when sigma is estimated by least squares. The test is
    asymptotic, and conservative after the first null step. With a ridge and unit-norm columns the statistic
    is multiplied by 1 + ridge. `steps` limits the number of rows.

    For the logistic, Poisson and Cox lasso it is r_A'(X b(lam') - X_A b_A(lam')), with r_A the residual of b_A(lam'),
    and is referred to Exp(1). The table then ends where too few events remain for each variable.

    >>> import polarfit as pf
    >>> covariance_test(pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)), sigma=1).round(4)
       variable  lam  statistic  p_value
    0         0  5.0    10.0000   0.0000
    1         1  1.0     0.1667   0.8465
    Asymptotic: each p-value tests whether the variables before its own hold all the signal.
    """
    require_fixed_model(problem, "covariance_test")
    steps, remarks = None if steps is None else as_count(steps, "steps"), list[str]()
    if problem.loss.is_quadratic:
        X, y, weights = lasso_data(problem, "covariance_test")
        factor = _ridge_factor(problem, X, weights) if problem.ridge else 1.0
        noise, freedom = least_squares_noise(problem) if sigma is None else (as_scale(sigma, "sigma", positive=True), 0)
        entries, factor = _entries(X, y, weights), factor / noise**2
    else:
        entries, factor, freedom = likelihood_entries(problem, sigma, remarks), 1.0, 0
    variables, lams, gains = np.reshape(list(islice(entries, steps)), (-1, 3)).T
    statistic = factor * gains
    p_value = fdtrc(2, freedom, np.maximum(statistic, 0)) if freedom else np.exp(-np.maximum(statistic, 0))
    columns = {
        "variable": names(problem.axes.coordinates, variables),
        "lam": lams,
        "statistic": statistic,
        "p_value": p_value,
    }
    covers = "each p-value tests whether the variables before its own hold all the signal"
    return stated(columns, "asymptotic", "; ".join([covers, *dict.fromkeys(remarks)]))
