"""A piecewise linear path, with every knot."""

from collections.abc import Iterator
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_count, as_scale, frozen
from polarfit.penalties.provenance import chosen, plain, source
from polarfit.problems.data.tables import names
from polarfit.problems.engines.base import Batch, Candidate
from polarfit.problems.exact.trace import Piece, generalized_pieces, lasso_pieces
from polarfit.problems.fit import Fit, at_chosen_lam
from polarfit.problems.fitting import finish
from polarfit.problems.path import coefficient_table
from polarfit.problems.results import Result
from polarfit.problems.specification import Specification


def lasso_bounds(problem: Specification) -> tuple[Array, Array] | None:
    """The interval of each variable, if the penalty is a weighted lasso, with or without sign constraints."""
    blocks = problem.program.blocks
    if blocks is None or blocks.balls is not None:
        return None
    return blocks.lower[: problem.p], blocks.upper[: problem.p]


def changes(before: Piece, after: Piece) -> list[tuple[int, int]]:
    """The actions at the knot between two pieces, with exits first."""
    changed = (before.support != after.support).nonzero()[0]
    return sorted([(j, 1 if after.support[j] else -1) for j in changed.tolist()], key=itemgetter(1))


@dataclass(frozen=True, eq=False, repr=False)
class ExactPath(Result):
    """The knots of a path, and the line between them.

    `knots`, `actions` and the rows of `coefs` go together. An action is (index, 1) when a variable, or a row
    of D, becomes nonzero below its knot, and (index, -1) when it becomes 0. A knot at which several things
    happen is repeated for each of them.

    >>> import polarfit as pf
    >>> path = pf.Problem([[1, 0], [0, 1], [1, 1]], [3, 1, 2], pf.lasso(2)).exact_path()
    >>> path.knots.round(12), path.actions
    (array([5., 1.]), ((0, 1), (1, 1)))
    >>> path.at(2).coef.round(12)
    array([1.5, 0. ])
    """

    problem: Specification
    knots: Array
    actions: tuple[tuple[int, int], ...]
    working_coefs: Array
    pieces: tuple[Piece, ...]
    end: float  # the least lam that the pieces reach
    least_angle: bool

    def _coef_array(self) -> Array:
        working = self.problem.program.absolute(self.working_coefs)
        coefs = working / self.problem.program.design.scale if self.problem.standardize else working
        return frozen(coefs if self.problem.toward is None else coefs + self.problem.toward)

    @property
    def coefs(self) -> Any:
        """A row for each knot. It is a DataFrame if X was one."""
        if self.problem.axes.coordinates is None:
            return self._coef_array()
        return coefficient_table(self.problem, self.knots, self._coef_array())

    def _interpolate(self, lam: float) -> tuple[Piece, Array]:
        if (lam := as_scale(lam, "lam")) < self.end:
            raise ValueError(f"this path stops at lam = {self.end:g}, above {lam:g}; ask for more steps")
        index = np.searchsorted([-piece.lam for piece in self.pieces], -lam * (1 - 1e-13), side="right") - 1
        piece = self.pieces[index]
        # Within round-off of a knot, whatever enters or leaves there is 0.
        return piece, piece.at(piece.lam if lam >= piece.lam * (1 - 1e-13) else lam)

    def coef_at(self, lam: float) -> Any:
        """The coefficients at any lam, by interpolation."""
        return self.problem.axes.label(self.problem.program.coefficients(self._interpolate(lam)[1]), "coef")

    def at(self, lam: float) -> Fit:
        """The certified fit at any lam."""
        if self.least_angle:
            raise ValueError("a least angle path does not solve a penalized problem, so it has no Fit; use coef_at")
        piece, coef = self._interpolate(lam)
        return at_chosen_lam(_certified(self.problem, [piece], np.array([float(lam)]), coef[None])[0], source(lam))

    def to_frame(self) -> pd.DataFrame:
        """A row for each action."""
        indices, signs = np.reshape(self.actions, (-1, 2)).T
        on_variables = lasso_bounds(self.problem) is not None
        who = {"variable": names(self.problem.axes.coordinates, indices)} if on_variables else {"row": indices}
        return pd.DataFrame({"lam": plain(self.knots), **who, "action": np.where(signs > 0, "enters", "leaves")})

    def _facts(self) -> dict[str, Any]:
        exits = sum(sign < 0 for _, sign in self.actions)
        span = f"{self.knots[0]:.4g} to {self.knots[-1]:.4g}" if self.actions else "none"
        return {"entries": len(self.actions) - exits, "exits": exits, "knots": span}


def _certified(problem: Specification, pieces: list[Piece], lams: Array, coefs: Array) -> list[Fit]:
    xs = problem.program.objective.with_intercept(coefs)
    if problem.program.blocks is not None:
        return finish(problem, lams, "exact_path", list(Batch(lams, xs).candidates()))
    candidates = []
    for piece, lam, x in zip(pieces, lams.tolist(), xs):
        assert piece.multiplier is not None and piece.multiplier_rate is not None
        candidates.append(Candidate(x, lam * piece.multiplier + (1 - lam / piece.lam) * piece.multiplier_rate))
    return finish(problem, lams, "exact_path", candidates)


def _pieces(problem: Specification, least_angle: bool) -> Iterator[Piece]:
    form, box = problem.program.form, problem.program.form.box
    problem.program.require_plain("an exact path", allow=["toward"])
    if problem.program.is_least_squares:
        if (bounds := lasso_bounds(problem)) is not None:
            return lasso_pieces(*problem.program.least_squares_data("the exact path"), *bounds, least_angle)
        if box and box.holds_origin and not form.hidden and not least_angle:
            return generalized_pieces(problem.program, box)
    covered = "the lasso" if least_angle else "the lasso, the generalized lasso and nearly isotonic regression"
    raise ValueError(
        f"no exact path is available for {problem!r}: it covers {covered}, with the squared loss and one "
        "response. Use path() for certified fits on a grid."
    )


def exact_path(problem: Specification, steps: int | None, least_angle: bool) -> ExactPath:
    limit = np.inf if steps is None else as_count(steps, "steps")
    traced = _pieces(problem, least_angle)
    pieces, end = [next(traced)], 0.0
    actions: list[tuple[int, int]] = []
    at_knots, counts = [], []
    for piece in traced:
        if found := changes(pieces[-1], piece):
            if len(actions) >= limit:
                end = piece.lam
                break
            if piece.multiplier is None:
                for index, _ in found:
                    piece.start[piece.columns == index] = 0
            actions += found
            at_knots.append(piece)
            counts.append(len(found))
        pieces.append(piece)
    knots, working = np.array([piece.lam for piece in at_knots]), np.zeros((len(at_knots), problem.p))
    for coef, piece in zip(working, at_knots):
        coef[piece.columns] = piece.start
    # Neighbouring knots share their variables, so the certificate is cheaper in batches.
    for first in range(0, 0 if least_angle else len(knots), 128):
        batch = slice(first, first + 128)
        for row, fit in enumerate(_certified(problem, at_knots[batch], knots[batch], working[batch]), first):
            if fit.solution.v is not None:  # it was polished
                working[row] = fit.solution.x[: problem.p]
    rows = np.repeat(np.arange(len(counts)), counts)[:steps]
    working = working if len(rows) == len(working) == len(actions) else working[rows]
    knots = chosen(frozen(knots[rows]), "lam came from a knot of the path, which depends on y")
    return ExactPath(problem, knots, tuple(actions[:steps]), working, tuple(pieces), end, least_angle)
