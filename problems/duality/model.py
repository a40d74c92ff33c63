"""A problem's primal, Lagrangian, dual and KKT conditions, assembled from the pieces of its parts."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polarfit.penalties.sets import access
from polarfit.penalties.sets.structure import Chain
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    ITSELF,
    ONE,
    ZERO,
    Formula,
    Notation,
    Symbol,
    added,
    distributed,
    say,
)
from polarfit.penalties.sets.symbolic.normal_forms import conic_split
from polarfit.penalties.sets.symbolic.pieces import Board, Linear, Share, split
from polarfit.penalties.sets.symbolic.simple_sets import box
from polarfit.problems.duality.loss_symbols import LossSymbols
from polarfit.problems.specification import Specification

LAM = Symbol("lam", r"\lambda")
_FACTORED = Notation("Q = {0}'{0}", r"Q = {0}^\top {0}", "")
_AVERAGE = Notation("mean({0})", r"\operatorname{{mean}}({0})", "np.mean({0})")


class Optimization(NamedTuple):
    """`definitions` are equations that name parts of the objective and the constraints."""

    objective: Formula
    constraints: Sequence[Formula]
    definitions: Sequence[Formula] = ()

    @property
    def formulas(self) -> list[Formula]:
        return [*self.definitions, self.objective, *self.constraints]


class Part(NamedTuple):
    """A term of the objective at a `copy` of its `argument`, which the `multiplier` prices.

    The least of cost - multiplier'copy over the `domain` is the greatest `gain` under the `membership`.
    """

    argument: Formula
    copy: Formula
    multiplier: Formula
    cost: Formula
    domain: Sequence[Formula]
    gain: Formula
    membership: Sequence[Formula]
    tight: Sequence[Formula]

    @classmethod
    def of(cls, share: Share, scale: Formula) -> "Part":
        piece = share.piece
        return cls(*share[:3], distributed(scale, piece.value), piece.domain, ZERO, piece.membership, piece.tight)

    def at_argument(self, formulas: Sequence[Formula]) -> list[Formula]:
        return [formula.replaced({self.copy: self.argument}) for formula in formulas]


class Model:
    """The symbols and the formulas of one problem.

    Attributes:
        penalized: what K and the ridge act on.
        force: the point that the dual confines to lam K.
        argument, point: they stand for these two in `splitting`, which is K by terms.
        further: the parts of the ridge and the constraints.
        balance: what the multipliers of the constraints must meet on account of hidden variables.
    """

    def __init__(self, problem: Specification) -> None:
        self.problem, self.board, loss = problem, Board(), problem.loss
        self.at = at = LossSymbols(self.board, loss.weights, None if loss.is_vector else loss.outputs)
        self.loss = loss.in_symbols(at)
        self._name_the_predictor()
        self.argument, self.point = Symbol("b"), Symbol("a")
        self.splitting = split(self.board, access.terms(problem.program.penalty), self.argument, self.point, LAM, True)
        self.further: list[Part] = []
        self.balance: list[Formula] = []
        self.gains = [] if self.offset is ZERO else [-at.inner(self.offset, at.r)]
        self.correlation = at.flat(at.r if self.X is None else nt.adjoint(self.X, at.r))
        self.force, self.penalized = self.correlation, at.flat(self.b)
        self.restrictions = self._add_constraints()
        self._change_units()
        self._add_ridge()
        self.actual = {self.argument: self.penalized, self.point: self.force}
        self.penalty = self.splitting.joined().replaced(self.actual)

    def _name_the_predictor(self) -> None:
        problem, board, k = self.problem, self.board, self.at.outputs
        self.X = None if problem.program.is_identity else Symbol("X")
        width = "len(y)" if self.X is None else "X.shape[1]"
        self.b = Symbol("B" if k else "b", declaration=f"cp.Variable({f'({width}, {k})' if k else width}, name='coef')")
        self.fit = self.b if self.X is None else nt.matmul(self.X, self.b)
        self.b0: Formula = ZERO
        self.offset: Formula = ZERO
        if problem.intercept:
            meaning = say("the row of intercepts, which is added to every row" if k else "the intercept")
            self.b0 = Symbol("b0", "b_0", meaning, declaration=f"cp.Variable({(1, k) if k else ()}, name='intercept')")
        if problem.loss.offset.any():
            self.offset = board.data("o", problem.loss.offset if k else problem.loss.offset[:, 0], say("the offset"))
        self.predictor = self.fit + self.b0 + self.offset

    def _add_constraints(self) -> list[Formula]:
        """Returns the constraints as the primal states them."""
        constraints, board, b = self.problem.constraints, self.board, self.at.flat(self.b)
        if constraints is None:
            return []
        if constraints.only_bounds:
            # Here b is the point of a box, whose support function is at the multiplier.
            copy, nu = (board.variable(letter, len(constraints.lower)) for letter in ("z", "nu"))
            value, signs, inside, tight, *_ = box(constraints.lower, constraints.upper, board, nu, copy, ONE)
            self.further.append(Part(b, copy, nu, ZERO, inside, -value, signs, tight))
            self.force -= nu
        else:
            conic = conic_split(board, constraints.form, b, ONE, constant=True, letter="nu")
            self.further += [Part.of(share, ONE) for share in conic.shares]
            self.force, self.balance = self.force - conic.image, conic.balance
            self.gains.append(conic.gain)
            if transcript := constraints.transcript:
                return transcript.at(board, b)[1]
        return [need for part in self.further for need in part.at_argument(part.domain)]

    def _change_units(self) -> None:
        problem, board = self.problem, self.board
        if problem.toward is not None:
            toward = board.data("m", np.ravel(problem.toward), say("the point toward which the fit shrinks"))
            self.gains.append(-nt.dot(self.force, toward))
            self.penalized -= toward
        self.scale: Formula = ONE
        if problem.standardize:
            norms = np.repeat(problem.program.design.scale, problem.loss.outputs)
            self.scale = board.data("s", norms, say("the norms of the columns, which standardize them entry by entry"))
            self.penalized, self.force = nt.hadamard(self.scale, self.penalized), nt.divided(self.force, self.scale)

    def _add_ridge(self) -> None:
        program, board = self.problem.program, self.board
        if program.ridge_matrix is not None:
            root = program.ridge_matrix.root
            step = Linear(root, "R", say("a root of the ridge matrix {}", _FACTORED(ITSELF)))
            copy, q = board.variable("z", root.shape[0]), board.variable("q", root.shape[0])
            cost, gain = 0.5 * nt.squared_norm(copy), -0.5 * nt.squared_norm(q)
            self.further.append(
                Part(step.apply(board, self.penalized), copy, q, cost, [], gain, [], [nt.equal(q, copy)])
            )
            self.force -= step.adjoint(board, q)
        if program.ridge:
            gamma = board.data("gamma", np.array(float(program.ridge)), say("the ridge"))
            copy, q = board.variable("z", program.coef_count), board.variable("q", program.coef_count)
            cost, gain = 0.5 * gamma * nt.squared_norm(copy), -(nt.squared_norm(q) / (2 * gamma))
            self.further.append(Part(self.penalized, copy, q, cost, [], gain, [], [nt.equal(q, gamma * copy)]))
            self.force -= q

    @property
    def penalty_parts(self) -> list[Part]:
        shares = [share._replace(argument=share.argument.replaced(self.actual)) for share in self.splitting.shares]
        return [Part.of(share, LAM) for share in shares]

    @property
    def stationarity(self) -> list[Formula]:
        """What makes the Lagrangian constant in b."""
        return [nt.equal(left.replaced(self.actual), right) for left, right in self.splitting.links]

    @property
    def centring(self) -> list[Formula]:
        """What makes it constant in the intercept."""
        return [nt.equal((nt.column_sums if self.at.outputs else nt.sum_of)(self.at.r), 0)] * self.problem.intercept

    @property
    def absent(self) -> list[Formula]:
        """A row of weight 0 has no residual."""
        if not len(rows := np.flatnonzero(self.problem.loss.weights == 0)):
            return []
        return [nt.equal(nt.pick(self.at.r, self.board.indices(rows, "the rows of weight 0")), 0)]

    @property
    def primal(self) -> Optimization:
        eta, loss = self.at.eta, [self.loss.value, *self.loss.domain]
        definitions = [nt.equal(eta, self.predictor)]
        if not self.at.is_weighted and sum(leaf is eta for formula in loss for leaf in formula.leaves()) == 1:
            loss, definitions = [formula.replaced({eta: self.predictor}) for formula in loss], []
        costs = [cost for part in self.further for cost in part.at_argument([part.cost])]
        objective = added([loss[0], distributed(LAM, self.penalty.value), *costs])
        return Optimization(objective, [*loss[1:], *self.penalty.domain, *self.restrictions], definitions)

    @property
    def _dual_constraints(self) -> list[Formula]:
        further = [need for part in self.further for need in part.membership]
        return [*self.penalty.membership, *further, *self.balance, *self.centring, *self.absent]

    @property
    def dual(self) -> Optimization:
        objective = added([self.loss.conjugate, *(part.gain for part in self.further), *self.gains])
        return Optimization(objective, [*self._dual_constraints, *self.loss.membership], self.loss.definitions)

    @property
    def lagrangian(self) -> Formula:
        at, parts = self.at, [*self.penalty_parts, *self.further]
        prices = [nt.dot(part.multiplier, part.argument - part.copy) for part in parts]
        return added(
            [self.loss.value, *(part.cost for part in parts), at.inner(at.r, at.eta - self.predictor), *prices]
        )

    @property
    def conditions(self) -> dict[str, list[Formula]]:
        """The KKT conditions, by kind."""
        domains = [need for part in self.further for need in part.at_argument(part.domain)]
        tight = [need for part in self.further for need in part.at_argument(part.tight)]
        return {
            "residual": [*self.loss.conditions],
            "primal feasibility": [*self.loss.domain, *self.penalty.domain, *domains],
            "dual feasibility": self._dual_constraints,
            "complementarity": [*self.penalty.tight, *tight],
        }

    @property
    def is_flat_signal(self) -> bool:
        """Whether the fits with no penalty are the constants."""
        chain = self.problem.K.structure
        return (
            self.X is None
            and not self.at.outputs
            and isinstance(chain, Chain)
            and chain == (-1, 1)
            and self.scale is ONE
        )

    @property
    def null_residual(self) -> Formula | None:
        """The residual of the best fit with no penalty, where it has a short formula."""
        at, zero = self.at, self.loss.mean_at_zero
        if zero is None or not (self.penalty.is_norm or self.is_flat_signal):
            return None
        if at.is_weighted or self.offset is not ZERO or self.problem.toward is not None:
            return None
        if self.is_flat_signal:
            return at.y - _AVERAGE(at.y)
        return at.y - zero if not self.problem.intercept else None if at.outputs else at.y - _AVERAGE(at.y)

    def lambda_max(self, residual: Formula) -> Formula | None:
        """Its closed form at the residual of the null model, if it has one."""
        gauge, ridges = self.splitting.joined().gauge, [part.multiplier for part in self.further]
        if gauge is None or not self.loss.has_gradient or self.problem.constraints is not None:
            return None
        if ridges and not self.penalty.is_norm:
            return None
        force = self.correlation if self.scale is ONE else nt.divided(self.correlation, self.scale)
        return gauge.replaced({self.point: force.replaced({self.at.r: residual})})
