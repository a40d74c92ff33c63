"""Operations that combine sets."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, as_scale
from polarfit.penalties.factors.product import recession_cone
from polarfit.penalties.lowering.conic_data import lower_hull, lower_polar
from polarfit.penalties.lowering.nesting import lower_greatest_norm
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.presolve import presolve
from polarfit.penalties.provenance import source
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.display import listing
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ZERO, Formula, Sentence, added, say
from polarfit.penalties.sets.symbolic.pieces import Board, Linear, Piece, Term, attained, side_by_side, together
from polarfit.penalties.sets.symbolic.simple_sets import Grouping, consecutive


def operand(K: ConvexSet, precedence: int) -> str:
    return repr(K) if K._precedence >= precedence else f"({K!r})"


class Combination(ConvexSet):
    """An associative operation on any number of sets. It stays flat, so a long chain is not a deep one."""

    _action: str
    _same_dimension = True

    def __init__(self, *sets: ConvexSet) -> None:
        if not sets:
            raise ValueError(f"cannot {self._action} no sets")
        operands: tuple[ConvexSet, ...] = ()
        for K in sets:
            if not isinstance(K, ConvexSet):
                raise TypeError(f"can only {self._action} sets, not {type(K).__name__}")
            if self._same_dimension and K.dim != sets[0].dim:
                raise ValueError(
                    f"cannot {self._action} sets of different dimensions: {sets[0]!r} has dimension "
                    f"{sets[0].dim} and {K!r} has dimension {K.dim}"
                )
            operands += K.operands if isinstance(K, type(self)) else (K,)
        self.operands: tuple[ConvexSet, ...] = operands
        self.dim = sets[0].dim if self._same_dimension else sum(K.dim for K in sets)
        self._mark = next(filter(None, (K._mark for K in sets)), None)  # flattening drops the sets that bore it

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return self.operands

    def _shares(self, values: Any) -> list[tuple[ConvexSet, Any]]:
        """Each operand, with those of the values, one for each coordinate, that belong to it."""
        starts = np.cumsum([0, *(K.dim for K in self.operands)]) * (not self._same_dimension)
        return [(K, values[at : at + K.dim]) for K, at in zip(self.operands, starts)]

    def _with_columns(self, columns: Any) -> ConvexSet:
        return self._rebuilt(operands=tuple(K.with_columns(own) for K, own in self._shares(columns)))

    def _standardized(self, scale: Array) -> ConvexSet:
        return self._rebuilt(operands=tuple(K._standardized(own) for K, own in self._shares(scale)))

    def _lower_operands(self) -> list[Lowered]:
        return [K._lower() for K in self.operands]


class Sum(Combination):
    _action, _precedence = "add", 1

    def _lower(self) -> Lowered:
        return Lowered.combine(self._lower_operands(), side_by_side=False)

    def _terms(self) -> list[Term]:
        return [term for K in self.operands for term in K._terms()]

    def _parts(self, b: Array, hidden: Array) -> list[Array] | None:
        ends = np.cumsum([part.hidden for part in self._lower_operands()])
        found = [K._parts(b, own) for K, own in zip(self.operands, np.split(hidden, ends))]
        splits = [parts for parts in found if parts is not None]
        return splits[0] if len(splits) == 1 else None

    def __repr__(self) -> str:
        return listing(self.operands, lambda K: operand(K, 1), " + ")


class Product(Combination):
    _action, _same_dimension = "take the product of", False

    def _lower(self) -> Lowered:
        return Lowered.combine(self._lower_operands(), side_by_side=True)

    def _terms(self) -> list[Term]:
        orders = {K._ball and K._ball[0] for K in self.operands}
        if len(self.operands) == 1 or len(orders) > 1 or not (q := orders.pop()):
            return side_by_side([(K.dim, K._terms()) for K in self.operands])
        sizes, radii = map(np.array, zip(*[(K.dim, K._ball[1]) for K in self.operands if K._ball]))
        return [Term(Grouping(consecutive(sizes), radii, self.dim, q).summed, self.dim)]

    def __repr__(self) -> str:
        return f"product({listing(self.operands, repr, ', ')})"


class Intersection(Combination):
    _action, _precedence = "intersect", 0

    def _lower(self) -> Lowered:
        # Every part but the first is a hidden variable, and the first is what they leave of b.
        others = len(self.operands) - 1
        shares = sparse.block_array([[np.ones((1, 1)), -np.ones((1, others))], [None, sparse.eye_array(others)]])
        parts = Lowered.combine(self._lower_operands(), side_by_side=True)
        return parts.compose(sparse.kron(shares, sparse.eye_array(self.dim), format="csr")).minimized(self.dim)

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        meaning = say("the part of the argument that one set of an intersection pays for")
        parts = [board.variable("x", self.dim, meaning) for _ in self.operands]
        piece = together([K._derive(board, part, u, t) for K, part in zip(self.operands, parts)])
        return piece._replace(domain=[nt.equal(b, added(parts)), *piece.domain])

    def _parts(self, b: Array, hidden: Array) -> list[Array]:
        others = hidden[: self.dim * (len(self.operands) - 1)].reshape(-1, self.dim)
        return [b - others.sum(axis=0), *others]

    def __repr__(self) -> str:
        return listing(self.operands, repr, " & ")


class Hull(Combination):
    _action = "take the hull of"

    def _lower(self) -> Lowered:
        return presolve(lower_hull([K.normal_form for K in self.operands]))

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        points = [board.multiplier(self.dim) for _ in self.operands]
        shares = [board.variable("theta", meaning=say("the share of one set in a convex hull")) for _ in points]
        pieces = [K._derive(board, b, point, share) for K, point, share in zip(self.operands, points, shares)]
        whole, value = together(pieces), nt.greatest([piece.value for piece in pieces])
        mixture = [nt.equal(u, added(points)), nt.equal(added(shares), t), *(nt.at_least(own, 0) for own in shares)]
        idle = [nt.wherever(nt.equal(share, 0), nt.below(piece.value, value)) for share, piece in zip(shares, pieces)]
        return Piece(value, whole.domain, [*mixture, *whole.membership], [*whole.tight, *idle])

    def _supports(self, points: Array) -> Array:
        return np.max([K._supports(points) for K in self.operands], axis=0)

    def __repr__(self) -> str:
        return f"hull({listing(self.operands, repr, ', ')})"


class _OnSameCoordinates(ConvexSet):
    K: ConvexSet

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return (self.K,)

    def _with_columns(self, columns: Any) -> ConvexSet:
        return self._rebuilt(K=self.K.with_columns(columns))

    def _standardized(self, scale: Array) -> ConvexSet:
        return self._rebuilt(K=self.K._standardized(scale))


class Scaled(_OnSameCoordinates):
    _precedence = 2

    def __init__(self, number: Any, K: ConvexSet) -> None:
        self.number, self.K, self.dim = as_scale(number, "the multiple of a set"), K, K.dim
        self._mark = source(number) and "a multiple in K came from y"

    def _lower(self) -> Lowered:
        lowered = self.K._lower()
        if self.number:
            return lowered.times(self.number)
        return replace(lowered, factors=tuple(map(recession_cone, lowered.factors)), holds_origin=True)

    def _terms(self) -> list[Term]:
        return [term._replace(number=self.number * term.number) for term in self.K._terms()]

    @property
    def _ball(self) -> tuple[float, float] | None:
        return (self.K._ball[0], self.number * self.K._ball[1]) if self.K._ball and self.number else None

    def _supports(self, points: Array) -> Array:
        return self.number * self.K._supports(points) if self.number else super()._supports(points)

    def _moreau(self, point: Array, scale: float) -> tuple[Array, Array]:
        return self.K._moreau(point, scale * self.number)

    def _parts(self, b: Array, hidden: Array) -> list[Array] | None:
        return self.K._parts(b, hidden / (self.number or 1))

    def __repr__(self) -> str:
        return f"{self.number:g} * {operand(self.K, 3)}"


class Polar(_OnSameCoordinates):
    def __init__(self, K: ConvexSet) -> None:
        self.K, self.dim = K, K.dim

    def _lower(self) -> Lowered:
        return lower_greatest_norm(self.K.normal_form) or presolve(lower_polar(self.K.normal_form))

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        """The penalty and the membership of K trade places."""
        level = board.variable("t", meaning=say("a bound on a gauge, which is the penalty of a polar set"))
        inner = self.K._derive(board, u, b, level)
        bound = [] if inner.value is ZERO else [nt.at_most(inner.value, t)]
        domain = [nt.at_least(level, 0), *inner.membership]
        return Piece(level, domain, [*bound, *inner.domain], attained(b, u, t, level))

    def _supports(self, points: Array) -> Array:
        return self.K._gauges(points)

    def __repr__(self) -> str:
        return f"{operand(self.K, 3)}.polar()"


class Named(_OnSameCoordinates):
    """A set that prints as the call that built it.

    A derivation shows K, with `matrix` as the meaning of its matrix, or else the `terms` of a plainer spelling.
    """

    def __init__(
        self,
        K: ConvexSet,
        name: str,
        arguments: Sequence[str],
        matrix: Sentence | None = None,
        terms: list[Term] | None = None,
    ) -> None:
        self.K, self.dim, self.name, self._arguments = K, K.dim, name, tuple(arguments)
        self.structure, self._matrix, self._spelling = K.structure, matrix, terms

    def _terms(self) -> list[Term]:
        first, *others = self._spelling or self.K._terms()
        if self._matrix and first.maps and isinstance(first.maps[0], Linear):
            first = first._replace(maps=(first.maps[0]._replace(meaning=self._matrix), *first.maps[1:]))
        return [first, *others]

    def _lower(self) -> Lowered:
        return self.K._lower()

    def _supports(self, points: Array) -> Array:
        return self.K._supports(points)

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(filter(None, self._arguments))})"


def product(*sets: ConvexSet) -> ConvexSet:
    """The Cartesian product. Its penalty is a sum over consecutive blocks of b.

    >>> import polarfit as pf
    >>> pf.product(pf.lasso(1), pf.Ball(2)).support([-1, 3, 4])
    6.0
    """
    return Product(*sets)


def hull(*sets: ConvexSet) -> ConvexSet:
    """The closed convex hull of the union. Its penalty is the greatest of the sets' penalties.

    >>> import polarfit as pf
    >>> round(pf.hull(pf.lasso(2), 1.5 * pf.Ball(2)).support([3, 4]), 12)
    7.5
    """
    return Hull(*sets)
