"""What a loss is given, and what it supplies, in a derivation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ONE, SCRIPT, Formula, Notation, Sentence, Symbol, say
from polarfit.penalties.sets.symbolic.pieces import Board


class LossPiece(NamedTuple):
    """A loss at a predictor eta that includes the offset, and at a residual r.

    Attributes:
        value: the loss is its least value over any variables of its own, subject to the `domain`.
        conjugate: its greatest value, subject to the `membership`, is the least loss + r'eta.
        conditions: hold exactly when -r is a subgradient at eta.
        recovery: eta in terms of r, as far as r determines it.
        definitions: equations that name parts of the formulas in r.
        mean_at_zero: the fitted value at eta = 0, if r is y less the fitted values.
        has_gradient: whether eta determines r.
        response: what y stands for.
        preamble: code that makes y, and any symbols that follow from it, from the argument y.
    """

    value: Formula
    conjugate: Formula
    conditions: Sequence[Formula]
    membership: Sequence[Formula] = ()
    domain: Sequence[Formula] = ()
    recovery: Sequence[Formula] = ()
    definitions: Sequence[Formula] = ()
    mean_at_zero: float | None = None
    has_gradient: bool = True
    response: Sentence = say("the response")
    preamble: Sequence[str] = ("y = np.asarray(y, dtype=float).ravel()",)


class LossSymbols:
    """y, eta and r, and their entries over the rows that have weight. With several outputs they are matrices."""

    def __init__(self, board: Board, weights: Array, outputs: int | None) -> None:
        self.board, self.outputs, self.is_weighted = board, outputs, bool((weights != 1).any())
        self.n, self.shape = len(weights), "len(y)" if outputs is None else "y.shape"
        self.y, self.eta = Symbol("y"), board.symbol("eta")
        self.r: Formula = board.symbol("r", declaration=f"cp.Variable({self.shape}, name='residual')")
        present = None if weights.all() else board.indices(np.flatnonzero(weights), "the rows of positive weight")
        self.rows, self.i = nt.Index("i", present), nt.Index("i" if outputs is None else "ik", present)
        self.y_i, self.eta_i, self.r_i = map(self.i.of, (self.y, self.eta, self.r))
        self.weights: Formula = ONE
        self.w_i: Formula = ONE
        if self.is_weighted:
            self.weights = board.data("omega", weights[:, None] if outputs else weights, say("the sample weights"))
            self.w_i = self.rows.of(self.weights)
        self.inner = nt.dot if outputs is None else nt.matrix_dot
        self.flat = nt.vec if outputs else lambda vector: vector

    def total(self, term: Formula) -> Formula:
        return self.i.sum(nt.times(self.w_i, term))

    def each(self, *relations: Formula) -> list[Formula]:
        return [self.i.each(relation) for relation in relations]

    def mean(self) -> tuple[Formula, Formula]:
        """The entry of the fitted values that r stands for, and its definition."""
        letter = self.i.letter
        mu = Formula(Notation(f"mu_{letter}", rf"\mu_{{{letter}}}", "mu", SCRIPT))
        return mu, nt.equal(mu, self.y_i - self.r_i / self.w_i)

    def is_residual(self, unweighted: Formula) -> list[Formula]:
        return self.each(nt.equal(self.r_i, nt.times(self.w_i, unweighted)))

    @property
    def quadratic_conjugate(self) -> Formula:
        return self.inner(self.y, self.r) - 0.5 * self.i.sum(nt.square(self.r_i) / self.w_i)

    def kinked(self, error: Formula, price: Formula, low: Any, high: Any, conjugate: Formula) -> LossPiece:
        """The loss max(low * error, high * error), whose slope in each error is its `price`."""
        membership = self.each(nt.at_least(price, low * self.w_i), nt.at_most(price, high * self.w_i))
        sides = [(low, nt.below), (high, nt.above)]
        tight = [self.i.where(nt.equal(price, slope * self.w_i), side(error, 0)) for slope, side in sides]
        value = self.total(nt.greatest([low * error, high * error]))
        return LossPiece(value, conjugate, [*membership, *tight], membership, has_gradient=False)

    def of_two_classes(self, piece: LossPiece, classes: Array, first: int) -> LossPiece:
        """The piece for a y that codes the first class as `first`, and the second as 1."""
        piece = piece._replace(response=say(f"{first} for the class {{}}, and 1 for {{}}", *map(nt.label, classes)))
        if classes.tolist() == [first, 1]:
            return piece
        return piece._replace(preamble=[f"y = np.where(np.ravel(y) == {self.classes(classes).name}[1], 1.0, {first})"])

    def classes(self, classes: Array) -> Symbol:
        return self.board.data("classes", classes, say("the class labels"))

    def of_reals(self, piece: LossPiece) -> LossPiece:
        """The piece for a real response, which may have several columns."""
        return piece._replace(preamble=["y = np.asarray(y, dtype=float)"]) if self.outputs else piece
