"""The pieces of boxes, norm balls and cones. Each function takes the set's data, and then acts as a `Writer`."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.lowering.balls import dual_order
from polarfit.penalties.sets.display import listing
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    ONE,
    OPEN,
    RELATION,
    ZERO,
    Formula,
    Notation,
    Symbol,
    as_formula,
    say,
)
from polarfit.penalties.sets.symbolic.pieces import PADDING, Board, Piece, attained, together


def _over(board: Board, mask: Array, meaning: str) -> nt.Index:
    return nt.Index("j", None if mask.all() else board.indices(np.flatnonzero(mask), f"the positions {meaning}"))


def _entries(board: Board, j: nt.Index, values: Array, mask: Array, letter: str, meaning: str) -> Formula:
    """One number, if all the values in the mask agree."""
    own = values[mask]
    return as_formula(own[0]) if (own == own[0]).all() else j.of(board.data(letter, values, say(meaning)))


def _absolute_values(weights: Array, mask: Array, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    j = _over(board, mask, "with a finite weight")
    w = _entries(board, j, weights, mask, "w", "the weights")
    tight = [j.where(nt.equal(j.of(u), t * nt.times(w, nt.sign(j.of(b)))), nt.nonzero(j.of(b)))]
    if mask.all() and not w.arguments:
        return Piece(
            w * nt.norm(b, 1), [], [nt.at_most(nt.norm(u, np.inf), t * w)], tight, nt.norm(u, np.inf) / w, True
        )
    felt = mask & (weights > 0)
    k = j if (felt == mask).all() else _over(board, felt, "with a positive and finite weight")
    gauge = k.max(nt.absolute(k.of(u)) / _entries(board, k, weights, felt, "w", "the weights"))
    value, membership = j.sum(nt.times(w, nt.absolute(j.of(b)))), j.each(nt.at_most(nt.absolute(j.of(u)), t * w))
    return Piece(value, [], [membership], tight, gauge, k is j)


def _intervals(lower: Array, upper: Array, mask: Array, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    """Intervals that all have the same ends finite."""
    floored, capped = np.isfinite(lower[mask][0]), np.isfinite(upper[mask][0])
    if floored and capped and (lower == -upper)[mask].all() and upper[mask].any():
        return _absolute_values(upper, mask, board, b, u, t)
    ends = ["with no bound", "with a lower bound alone", "with an upper bound alone", "with both bounds"]
    j = _over(board, mask, ends[floored + 2 * capped])
    if not (floored or capped):
        return Piece(ZERO, [j.each(nt.equal(j.of(b), 0))], [], [], ZERO, True)
    if (lower == upper)[mask].all():
        point = _entries(board, j, lower, mask, "c", "the only point")
        membership = [j.each(nt.equal(j.of(u), t * point))]
        return Piece(j.sum(nt.times(point, j.of(b))), [], membership, [], ZERO if point is ZERO else None)
    sides = [
        (lower, "lo", "the lower bounds", nt.at_least, nt.below),
        (upper, "hi", "the upper bounds", nt.at_most, nt.above),
    ]
    slopes, membership, tight, gauges = [], [], [], [ZERO]
    for values, letter, meaning, within, outward in [side for side, kept in zip(sides, (floored, capped)) if kept]:
        end = _entries(board, j, values, mask, letter, meaning)
        slopes.append(nt.times(end, j.of(b)))
        membership.append(j.each(within(j.of(u), t * end)))
        tight.append(j.where(nt.equal(j.of(u), t * end), outward(j.of(b), 0)))
        if (felt := mask & (values != 0)).any():
            k = j if (felt == mask).all() else _over(board, felt, f"where {meaning} are finite and not 0")
            gauges.append(k.max(k.of(u) / _entries(board, k, values, felt, letter, meaning)))
    domain = [] if floored and capped else [j.each((nt.at_most if floored else nt.at_least)(j.of(b), 0))]
    gauge = nt.greatest(gauges) if (lower[mask] <= 0).all() and (upper[mask] >= 0).all() else None
    return Piece(
        j.sum(nt.greatest(slopes)),
        domain,
        membership,
        tight,
        gauge,
        bool((lower[mask] < 0).all() and (upper[mask] > 0).all()),
    )


def box(lower: Array, upper: Array, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    kind = np.isinf(lower) + 2 * np.isinf(upper)
    return together([_intervals(lower, upper, kind == own, board, b, u, t) for own in np.unique(kind)])


def _aligned(b: Formula, u: Formula, bound: Formula, q: float) -> Formula:
    """The equality case of Hoelder's inequality."""
    if q == 2:
        return nt.wherever(nt.equal(u, bound * (b / nt.norm(b, 2))), nt.nonzero(nt.norm(b, 2)))
    return attained(b, u, bound, nt.norm(b, dual_order(q)))[0]


def ball(q: float, radius: float, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    value, size = radius * nt.norm(b, dual_order(q)), nt.norm(u, q)
    return Piece(value, [], [nt.at_most(size, radius * t)], [_aligned(b, u, radius * t, q)], size / radius, True)


def consecutive(sizes: Array) -> list[Array]:
    return np.split(np.arange(sizes.sum()), np.cumsum(sizes)[:-1])


def group_symbol(board: Board, members: Sequence[Array], names: Sequence[Any] | None = None) -> Symbol:
    if len({len(group) for group in members}) == 1:
        table = np.array(members)
    else:
        table = np.fromiter(members, dtype=object, count=len(members))
    if names is None or list(names) == list(range(len(members))):
        return board.data("G", table, say("the groups, each a list of positions"))
    return board.data("G", table, say("the groups {}, each a list of positions", nt.label(listing(names, str, ", "))))


class Grouping:
    """Groups of positions in a vector of dimension `dim`, each with an l_q ball of a radius from 0 to inf."""

    def __init__(
        self, members: Sequence[Array], radii: Array, dim: int, q: float = 2, names: Sequence[Any] | None = None
    ) -> None:
        self.members, self.radii, self.dim, self.q, self.names = members, radii, dim, q, names

    def _balls(self, board: Board, which: Array) -> tuple[Symbol, Formula]:
        """Some of the groups, and the radius of the group g among them."""
        at = np.flatnonzero(which).tolist()
        G = group_symbol(board, [self.members[k] for k in at], self.names and [self.names[k] for k in at])
        radii = self.radii[at]
        return G, ONE if (radii == 1).all() else nt.of_group(board.data("w", radii, say("the weights of the groups")))

    def _positions(self, which: Array) -> Array:
        """How many of the chosen groups hold each position."""
        chosen = [np.zeros(0, dtype=int), *(self.members[k] for k in np.flatnonzero(which).tolist())]
        return np.bincount(np.concatenate(chosen), minlength=self.dim)

    def summed(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        """The penalty that adds up the norms of the groups."""
        proper, excluded = (self.radii > 0) & (self.radii < np.inf), self._positions(self.radii == np.inf) > 0
        counts, pieces = self._positions(proper), []
        overlap = (counts + excluded).max() > 1
        if excluded.any():
            S = board.indices(np.flatnonzero(excluded), "the positions in groups of infinite weight")
            pieces.append(Piece(ZERO, [nt.equal(nt.pick(b, S), 0)], [], [], ZERO, True))
        if not overlap and (free := ~excluded & (counts == 0)).any():
            S = board.indices(np.flatnonzero(free), "the positions that the groups leave free")
            pieces.append(Piece(ZERO, [], [nt.equal(nt.pick(u, S), 0)], [], ZERO))
        if not proper.any():
            return together(pieces)
        (G, w), links, own = self._balls(board, proper), [], nt.in_group(u)
        if overlap:
            board.remark(PADDING)
            own = nt.of_group(board.family("v", G, say("a vector for each group, since the groups overlap")))
            total = nt.sum_over_groups(nt.spread(own, self.dim), G)
            kept = board.indices(np.flatnonzero(~excluded), "the other positions") if excluded.any() else None
            links = [nt.equal(u, total) if kept is None else nt.equal(nt.pick(u, kept), nt.pick(total, kept))]
            links = [] if excluded.all() else links
        piece = Piece(
            nt.sum_over_groups(w * nt.norm(nt.in_group(b), dual_order(self.q)), G),
            [],
            [*links, nt.for_each_group(nt.at_most(nt.norm(own, self.q), t * w), G)],
            [nt.for_each_group(_aligned(nt.in_group(b), own, t * w, self.q), G)],
            None if overlap else nt.max_over_groups(nt.norm(own, self.q) / w, G),
            not overlap,
        )
        return together([piece, *pieces])

    def latent(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        """The penalty that splits b among the groups, which must cover it, as cheaply as it can."""
        if not (finite := self.radii < np.inf).any():
            return Piece(ZERO, [nt.equal(b, 0)], [], [], ZERO, True)
        board.remark(PADDING)
        G, w = self._balls(board, finite)
        x, own = nt.of_group(board.family("x", G, say("a part of the argument for each group"))), nt.in_group(u)
        is_norm = bool(self.radii.all())
        return Piece(
            nt.sum_over_groups(w * nt.norm(x, 2), G),
            [nt.equal(b, nt.sum_over_groups(nt.spread(x, self.dim), G))],
            [nt.for_each_group(nt.at_most(nt.norm(own, 2), t * w), G)],
            [nt.for_each_group(_aligned(x, own, t * w, 2), G)],
            nt.max_over_groups(nt.norm(own, 2) / w, G) if is_norm else None,
            is_norm,
        )


def _matrices(board: Board, shape: Sequence[int], *vectors: Formula) -> list[Formula]:
    mat = nt.shown("mat", r"\operatorname{mat}")
    board.remark(say(f"{{}} fills a matrix of {shape[0]} rows and {shape[1]} columns, row by row.", mat))
    return [nt.as_matrix(vector, shape) for vector in vectors]


def spectral_ball(shape: Sequence[int], radius: float, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    B, U = _matrices(board, shape, b, u)
    board.remark(say("The nuclear norm is the sum of the singular values, and the operator norm is the largest one."))
    value, size = radius * nt.nuclear_norm(B), nt.operator_norm(U)
    return Piece(value, [], [nt.at_most(size, radius * t)], attained(b, u, t, value), size / radius, True)


_SORTED_SUM = Notation("sum_j {1}_j {0:a}_(j)", r"\sum_j {1}_j {0:a}_{{(j)}}", "cp.dotsort({0}, {1})", OPEN)
_LARGEST = Notation("sum_{{j<=k}} {0:a}_(j)", r"\sum_{{j \le k}} {0:a}_{{(j)}}", "cp.sum_largest({0}, k)", OPEN)
_FIRST = Notation("sum_{{j<=k}} {0}_j", r"\sum_{{j \le k}} {0}_j", "{0}[:k].sum()", OPEN)
_COUNTS = "{0} for k in range(1, len({1}) + 1)"
_FOR_EACH_COUNT = Notation("{0}  for each k", r"{0} \quad \text{{for each }} k", f"*[{_COUNTS}]", RELATION)
_MAX_OVER_COUNTS = Notation("max_k {0:o}", r"\max_k {0:o}", f"cp.max(cp.hstack([{_COUNTS}]))", OPEN)


def sorted_ball(weights: Array, groups: Array | None, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    """The sorted l1 norm of the magnitudes, or of the l2 norms of consecutive groups of the given sizes."""
    board.remark(say("A subscript {} picks the entry that comes at that place in decreasing order.", nt.shown("(j)")))
    w, sizes = board.data("w", weights, say("the weights, from the largest down")), _sizes(board, groups, 2)
    value, largest = _SORTED_SUM(sizes(b), w), _LARGEST(sizes(u))
    membership = [_FOR_EACH_COUNT(nt.at_most(largest, t * _FIRST(w)), w)]
    return Piece(value, [], membership, attained(b, u, t, value), _MAX_OVER_COUNTS(largest / _FIRST(w), w), True)


def _sizes(board: Board, groups: Array | None, order: float) -> Callable[[Formula], Formula]:
    if groups is None:
        return nt.absolute.__call__
    G = group_symbol(board, consecutive(groups))
    return lambda x: nt.stacked_over_groups(nt.norm(nt.in_group(x), order), G)


def exclusive_ball(groups: Array, radius: float, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    value, size = radius * nt.norm(_sizes(board, groups, 1)(b), 2), nt.norm(_sizes(board, groups, np.inf)(u), 2)
    return Piece(value, [], [nt.at_most(size, radius * t)], attained(b, u, t, value), size / radius, True)


def simplex(board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    i, j = nt.Index("i"), nt.Index("j")
    tight = j.where(nt.equal(j.of(u), 0), nt.below(j.of(b), i.max(i.of(b))))
    return Piece(j.max(j.of(b)), [], [nt.at_least(u, 0), nt.equal(nt.sum_of(u), t)], [tight])


def second_order_cones(sizes: Array, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    def within(x: Formula, sign: int) -> Formula:
        return nt.at_most(nt.norm(nt.part(x, ":-1"), 2), sign * nt.part(x, "-1"))

    board.remark(say("As in Python, {} is the last entry, and {} the others.", *map(nt.label, ["x[-1]", "x[:-1]"])))
    if len(sizes) == 1:
        return Piece(ZERO, [within(b, -1)], [within(u, 1)], attained(b, u, t, ZERO))
    G = group_symbol(board, consecutive(sizes))
    domain, membership = (nt.for_each_group(within(nt.in_group(x), sign), G) for x, sign in [(b, -1), (u, 1)])
    return Piece(ZERO, [domain], [membership], attained(b, u, t, ZERO))


def semidefinite_cone(side: int, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
    B, U = _matrices(board, (side, side), b, u)
    membership = [nt.equal(U, nt.transpose(U)), nt.semidefinite(U)]
    return Piece(ZERO, [nt.semidefinite(-(B + nt.transpose(B)))], membership, attained(b, u, t, ZERO))
