"""A penalty on the values of other penalties."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.lowering.monotone import even_coordinates, rising_coordinates
from polarfit.penalties.lowering.nesting import lower_nested
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.sets.algebra import Combination, Hull, Intersection, Named, Polar, Product, Scaled, Sum
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.display import listing
from polarfit.penalties.sets.maps import Embedding
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import Formula, say
from polarfit.penalties.sets.symbolic.pieces import Board, Piece, Term, together

# A slope this small, beside the slope in the other direction, is the round-off of a solve.
_FLAT = 1e-12


def _is_even(K: ConvexSet) -> bool:
    """Whether h is shown to ignore the signs of its arguments."""
    keeps = isinstance(K, Sum | Product | Hull | Scaled | Named | Embedding | Intersection | Polar)
    return (keeps and all(map(_is_even, K._operands))) or bool(even_coordinates(K.normal_form).all())


def _is_monotone(K: ConvexSet) -> bool:
    """Whether h is shown never to fall on the orthant. Sampling could miss a fall, so only proofs count."""
    if isinstance(K, Nested) and all(map(_is_monotone, K.operands)):
        return True
    if isinstance(K, Sum | Product | Hull | Scaled | Named | Embedding) and all(map(_is_monotone, K._operands)):
        return True
    # Where h(-e_j) <= 0, subadditivity makes h rise along e_j everywhere.
    axes = (np.eye(1, K.dim, int(j))[0] for j in np.flatnonzero(~rising_coordinates(K.normal_form)))
    return _is_even(K) or all(K.support(-e) <= _FLAT * np.nan_to_num(abs(K.support(e)), posinf=0) for e in axes)


class Nested(ConvexSet):
    def __init__(self, outer: ConvexSet, inners: Iterable[ConvexSet]) -> None:
        if not isinstance(outer, ConvexSet):
            raise TypeError(f"outer must be a set, not {type(outer).__name__}")
        if isinstance(inners, ConvexSet) or not isinstance(inners, Iterable):
            raise TypeError(f"inners must be a list of sets, one for each coordinate of outer, not {inners!r}")
        self.outer, self.blocks = outer, _Blocks(*inners)
        self.dim, count = self.blocks.dim, len(self.operands)
        if outer.dim != count:
            raise ValueError(f"{outer!r} has dimension {outer.dim}, but there are {count} inner sets")
        if not _is_monotone(outer):
            raise ValueError(
                f"the outer penalty {outer!r} must be monotone in nonnegative arguments, or the result need not be "
                "convex. It is not, or its description does not show it; norms that ignore signs are accepted"
            )
        for K in dict.fromkeys(K for K in self.operands if not K._awaits_names):
            if not (K.normal_form.holds_origin or K.contains(np.zeros(K.dim))):
                raise ValueError(f"the inner set {K!r} does not contain the origin, so its penalty can be negative")

    @property
    def operands(self) -> tuple[ConvexSet, ...]:
        return self.blocks.operands

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return (self.outer, self.blocks)

    def _with_columns(self, columns: Any) -> ConvexSet:
        blocks = self.blocks._with_columns(columns)
        return self if blocks is self.blocks else Nested(self.outer, blocks._operands)._marked(self._mark)

    def _standardized(self, scale: Array) -> ConvexSet:
        # The outer set acts on penalties, which have no one column's scale.
        outer = self.outer._standardized(np.full(self.outer.dim, np.nan))
        return self._rebuilt(outer=outer, blocks=self.blocks._standardized(scale))

    def _lower(self) -> Lowered:
        return lower_nested(self.outer.normal_form, [K.normal_form for K in self.operands])

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        levels = board.variable("t", self.outer.dim, say("a bound on each inner penalty"))
        prices = board.variable("theta", self.outer.dim, say("the scale of each inner set"))
        outer, pieces = self.outer._derive(board, levels, prices, t), []
        for count, (K, at) in enumerate(self.blocks._shares(np.arange(self.dim))):
            S, level, price = board.indices(at), nt.part(levels, str(count)), nt.part(prices, str(count))
            inner = K._derive(board, nt.pick(b, S), nt.pick(u, S), price)
            slack = nt.wherever(nt.equal(price, 0), nt.below(inner.value, level))
            domain = [nt.at_most(inner.value, level), *inner.domain]
            pieces.append(inner._replace(domain=domain, tight=[*inner.tight, slack]))
        whole = together([outer, *pieces])
        return Piece(outer.value, whole.domain, [nt.at_least(prices, 0), *whole.membership], whole.tight)

    def __repr__(self) -> str:
        return f"nested({self.outer!r}, {self.blocks!r})"


class _Blocks(Combination):
    """The inner sets. Unlike a product, it keeps an inner product whole."""

    _action, _same_dimension = "nest", False

    def _lower(self) -> Lowered:
        return Lowered.combine(self._lower_operands(), side_by_side=True)

    def __repr__(self) -> str:
        return f"[{listing(self.operands, repr, ', ')}]"


def nested(outer: ConvexSet, inners: Iterable[ConvexSet]) -> ConvexSet:
    """The penalty h_outer(h_1(b_1), ..., h_m(b_m)), over consecutive blocks of b.

    h_outer must be monotone in nonnegative arguments, and each inner set must contain 0.

    >>> import polarfit as pf
    >>> pf.nested(pf.slope([2, 1]), [pf.Ball(2), pf.Ball(2)]).support([0, 1, 3, 4])  # group SLOPE
    11.0
    >>> pf.nested(pf.Ball(2), [pf.lasso(2), pf.lasso(2)]).support([1, -2, 0, 4])  # the exclusive lasso
    5.0
    """
    return Nested(outer, inners)
