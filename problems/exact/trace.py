"""The knots of a path, read from the homotopy's segments."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import solve_triangular

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.intervals import Intervals
from polarfit.problems.exact.homotopy import Homotopy, lasso_homotopy
from polarfit.problems.program import Program

GENERALIZED_ENTRIES = 10_000_000


class Piece(NamedTuple):
    """The path from `lam` down to the next knot. Coefficients are those of the working columns."""

    lam: float
    width: int  # the number of coefficients
    columns: Array  # those that may differ from 0, and to which the next two refer
    start: Array  # their values at lam
    end: Array  # where their line would reach lam = 0
    support: Array  # which variables, or rows of D, are not 0 along it
    multiplier: Array | None = None  # v / lam at lam, and its derivative in 1 / lam
    multiplier_rate: Array | None = None

    def at(self, lam: float) -> Array:
        coef = np.zeros(self.width)
        coef[self.columns] = self.start if lam == self.lam else self.end + lam / self.lam * (self.start - self.end)
        return coef


def lasso_pieces(X: Array, y: Array, lower: Array, upper: Array, least_angle: bool = False) -> Iterator[Piece]:
    free = np.flatnonzero(lower == upper)
    for mu, _, columns, a, a_rate in lasso_homotopy(X, y, lower, upper, least_angle).segments():
        support = np.zeros(len(lower), dtype=bool)
        support[columns] = np.logical_or(a, a_rate)
        if len(free):
            support[free] = False
        yield Piece(1 / mu if mu else np.inf, len(lower), columns, a / mu if mu else a_rate, a_rate, support)


def generalized_pieces(program: Program, box: Intervals) -> Iterator[Piece]:
    """Follow the dual. With X = QR it projects Q'y on lam times the image of the box under (D R^-1)'."""
    if max(box.dim, program.p) * program.p > GENERALIZED_ENTRIES:
        raise ValueError(
            f"the exact path needs D and X'X dense, with at most {GENERALIZED_ENTRIES:,} entries; use path"
        )
    X, y = program.least_squares_data("the exact path")
    norms = np.linalg.norm(X, axis=0)
    Q, R = np.linalg.qr(X / np.where(norms > 0, norms, 1))
    if len(X) < program.p or np.abs(np.diag(R)).min() <= 1e-10:
        raise ValueError(
            f"the exact path for {program.penalty!r} needs X of full column rank"
            f"{' after centring' * program.intercept}, and no ridge is added silently; use path, or pass ridge="
        )
    R = R * norms
    G = solve_triangular(R, program.form.A.T.toarray(), trans="T")
    slopes = np.repeat([[-np.inf], [0.0], [np.inf]], box.dim, axis=1)
    penalized, everything = box.lower < box.upper, np.arange(program.p)
    homotopy = Homotopy(G, Q.T @ y, np.array([box.lower, box.upper]), slopes)
    for segment in homotopy.segments():
        residual, residual_rate = homotopy.residuals
        lam, at_zero = 1 / segment.mu if segment.mu else np.inf, solve_triangular(R, residual_rate)
        coef = solve_triangular(R, residual * lam) if segment.mu else at_zero
        multiplier = np.zeros((2, box.dim))
        multiplier[:, segment.columns] = segment.a, segment.a_rate
        yield Piece(lam, program.p, everything, coef, at_zero, penalized & homotopy.pulled, *multiplier)
