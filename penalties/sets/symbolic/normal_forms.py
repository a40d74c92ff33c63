"""The pieces of a set that is known only by its normal form, K = {A'v : v in C, B'v = 0}."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Matrix
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.exclusive_ball import ExclusiveBall
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.lq_ball import LqBall
from polarfit.penalties.factors.ruled_cones import ExponentialCones, PowerCones
from polarfit.penalties.factors.sorted_ball import SortedBall
from polarfit.penalties.factors.sorted_groups import SortedGroups
from polarfit.penalties.factors.spectral import SemidefiniteCone, SingularValueBall
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic import simple_sets as simple
from polarfit.penalties.sets.symbolic.formula import RELATION, ZERO, Formula, Notation, added, say
from polarfit.penalties.sets.symbolic.pieces import (
    Board,
    Linear,
    Picking,
    Piece,
    Share,
    Splitting,
    Term,
    attained,
    derive,
    side_by_side,
)

_CONIC_DATA = say("a matrix of the conic form")
_PRICE = say("the multiplier of one block of the constraints, in conic form")
_TRIPLES = "{0:a}[0::3], {0:a}[1::3], {0:a}[2::3]"
_EXPONENTIAL = Notation("{0} in K_exp", r"{0} \in K_{{\exp}}", f"cp.ExpCone({_TRIPLES})", RELATION)
_POWER = Notation(
    "{0} in K_pow({1})", r"{0} \in K_{{\mathrm{{pow}}}}({1})", f"cp.PowCone3D({_TRIPLES}, {{1}})", RELATION
)


def _ruled_cones(cones: ExponentialCones | PowerCones, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    turned = -nt.matmul(board.data("T", cones.from_dual, say("the matrix that maps the dual cone onto the cone")), b)
    if isinstance(cones, PowerCones):
        powers = board.data("alpha", cones.powers, say("the exponents of the power cones"))
        name, rule = "power", nt.shown("abs(z) <= x^alpha y^(1 - alpha)", r"|z| \le x^\alpha y^{1 - \alpha}")
        domain, membership = _POWER(turned, powers), _POWER(u, powers)
    else:
        name, rule = "exponential", nt.shown("y exp(x / y) <= z", r"y e^{x / y} \le z")
        domain, membership = _EXPONENTIAL(turned), _EXPONENTIAL(u)
    board.remark(say(f"In the {name} cone, each consecutive triple {{}} has {{}}.", nt.shown("(x, y, z)"), rule))
    return Piece(ZERO, [domain], [membership], attained(b, u, t, ZERO))


def _balls(factor: Factor, q: float) -> list[Term]:
    if len(factor.sizes) == 1:
        return [Term(partial(simple.ball, q, factor.extents[0]), factor.dim)]
    return [Term(simple.Grouping(simple.consecutive(factor.sizes), factor.extents, factor.dim, q).summed, factor.dim)]


def factor_terms(factor: Factor) -> list[Term]:
    match factor:
        case Intervals():
            write = partial(simple.box, factor.lower, factor.upper)
        case Balls():
            return _balls(factor, 2)
        case LqBall():
            return _balls(factor, factor.q)
        case SortedBall() if factor.is_l1:
            return _balls(factor, 1)
        case SortedBall() | SortedGroups():
            outer = factor if isinstance(factor, SortedBall) else factor.outer
            blocks = []
            for dim, at in zip(factor.sizes.tolist(), simple.consecutive(outer.sizes)):
                groups = factor.groups.sizes[at] if isinstance(factor, SortedGroups) else None
                blocks.append((dim, [Term(partial(simple.sorted_ball, outer.weights[at], groups), dim)]))
            return side_by_side(blocks)
        case ExclusiveBall():
            write = partial(simple.exclusive_ball, factor.groups.sizes, factor.radius)
        case SingularValueBall():
            write = partial(simple.spectral_ball, factor.shape, factor.radius)
        case SecondOrderCones():
            write = partial(simple.second_order_cones, factor.sizes)
        case SemidefiniteCone():
            write = partial(simple.semidefinite_cone, factor.side)
        case ExponentialCones() | PowerCones():
            write = partial(_ruled_cones, factor)
        case _:
            raise ValueError(f"explain has no formulas for a set that is built from {type(factor).__name__}")
    return [Term(write, factor.dim)]


def _as_map(A: Matrix, letter: str) -> Picking | Linear | None:
    """None for the identity."""
    if not ((np.diff(A.indptr) == 1).all() and (A.data == 1).all()):
        return Linear(A, letter, _CONIC_DATA)
    return None if np.array_equal(A.indices, np.arange(A.shape[1])) else Picking(A.indices, A.shape[1])


def _by_kind(form: NormalForm) -> Iterator[tuple[Factor, Matrix]]:
    """Each factor with its rows. Equations and inequalities come apart, and the inequalities all face one way."""
    for factor, at in zip(form.C.factors, form.C.coordinates):
        rows = form.M[at].sorted_indices()
        if not isinstance(factor, Intervals):
            yield factor, rows
            continue
        leading = np.append(rows.data, 0)[rows.indptr[:-1]]
        flipped = np.isinf(factor.lower) & (np.isfinite(factor.upper) | (leading < 0))
        lower, upper = np.where(flipped, [-factor.upper, -factor.lower], [factor.lower, factor.upper])
        rows = sparse.diags_array(1 - 2.0 * flipped, format="csr") @ rows
        kind = np.isinf(lower).astype(int) + np.isinf(upper)
        for own in (kind == one for one in np.unique(kind)):
            yield Intervals(lower[own], upper[own]), rows[own]


class ConicSplitting(NamedTuple):
    """A normal form with a copy and a multiplier v for each factor, at the argument A b + E x - c.

    Attributes:
        image: the sum of the A'v.
        gain: minus the sum of the c'v.
        balance: the constraint that the E'v add up to 0, if there is an x.
    """

    shares: list[Share]
    image: Formula
    gain: Formula
    balance: list[Formula]

    def joined(self) -> Piece:
        piece = Splitting(self.shares, []).joined()
        return Piece(piece.value, piece.domain, [*self.balance, *piece.membership], piece.tight)


def conic_split(
    board: Board, form: NormalForm, b: Formula, t: Formula, constant: bool = False, letter: str | None = None
) -> ConicSplitting:
    """With a `constant`, the form acts on b followed by 1. A `letter` names the multipliers, and asks for copies."""
    x, width = board.variable("x", form.hidden) if form.hidden else ZERO, form.dim - constant
    images: list[Formula] = []
    balances: list[Formula] = []
    shares, gain = [], ZERO
    for factor, rows in _by_kind(form):
        if not rows.nnz:
            continue
        v, argument = board.variable(letter, factor.dim, _PRICE) if letter else board.multiplier(factor.dim), ZERO
        for matrix, name, source, sums in [(rows[:, :width], "A", b, images), (rows[:, form.dim :], "E", x, balances)]:
            if matrix.nnz:
                step = _as_map(matrix, name)
                argument += step.apply(board, source) if step else source
                sums.append(step.adjoint(board, v) if step else v)
        if (column := rows[:, width : form.dim]).nnz:
            c = board.data("c", -column.toarray().ravel(), say("constants of the conic form"))
            argument, gain = argument - c, gain - nt.dot(c, v)
        copy = board.variable("z", factor.dim) if letter else argument
        shares.append(Share(argument, copy, v, derive(board, factor_terms(factor), copy, v, t)))
    return ConicSplitting(shares, added(images), gain, [nt.equal(added(balances), 0)] if balances else [])


def _with_hidden(form: NormalForm, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    splitting = conic_split(board, form, b, t)
    piece = splitting.joined()
    return piece._replace(membership=[nt.equal(u, splitting.image), *piece.membership])


def form_terms(form: NormalForm) -> list[Term]:
    if form.hidden:
        return [Term(partial(_with_hidden, form), form.dim)]
    parts = [(factor, _as_map(rows, "A")) for factor, rows in _by_kind(form)]
    return [term.after(step) if step else term for factor, step in parts for term in factor_terms(factor)]
