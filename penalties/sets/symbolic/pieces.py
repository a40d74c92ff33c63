"""What a set contributes to a derivation, and how sums and linear maps put such pieces together."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.linalg.null_space import independent_rows
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import (
    PRODUCT,
    ZERO,
    Formula,
    Notation,
    Sentence,
    Symbol,
    added,
    as_formula,
    distributed,
    say,
)

_COMMANDS = {"alpha", "delta", "ell", "eta", "gamma", "mu", "nu", "omega", "tau", "theta", "xi"}
# The rank of a matrix with up to this many entries takes milliseconds to compute.
_CHEAP_RANK = 250_000
PADDING = say(
    "{} is a vector of zeros with {} at the positions {}.",
    nt.shown("pad_S(v)", r"\operatorname{pad}_S(v)"),
    nt.shown("v"),
    nt.shown("S"),
)


class Board:
    """The names in one derivation, and the remarks that explain its notation. A letter's second use is numbered."""

    def __init__(self) -> None:
        self._uses: Counter[str] = Counter()
        self._known: dict[Any, tuple[Any, Symbol]] = {}
        self.remarks: dict[str, Sentence] = {}

    def symbol(self, letter: str, meaning: Sentence | None = None, **facts: Any) -> Symbol:
        self._uses[letter] += 1
        count, latex = self._uses[letter], "\\" + letter if letter in _COMMANDS else letter
        if len(letter) > 1 and letter not in _COMMANDS:
            latex = r"\mathrm{" + letter.replace("_", r"\_") + "}"
        names = (letter, latex) if count == 1 else (f"{letter}{count}", f"{{{latex}^{{({count})}}}}")
        return Symbol(*names, meaning, **facts)

    def variable(self, letter: str, shape: Any = "", meaning: Sentence | None = None) -> Symbol:
        """The shape is a number, a tuple or code."""
        return self.symbol(letter, meaning, declaration=f"cp.Variable({shape})")

    def family(self, letter: str, groups: Symbol, meaning: Sentence) -> Symbol:
        """A vector variable for each group."""
        return self.symbol(letter, meaning, declaration=f"[cp.Variable(len(g)) for g in {groups.name}]")

    def multiplier(self, dim: int) -> Symbol:
        return self.variable("v" if self._uses["u"] else "u", dim)

    def data(self, letter: str, value: Any, meaning: Sentence) -> Symbol:
        """One array has one name, however often it is asked for."""
        key = letter, meaning.show("text"), id(value) if sparse.issparse(value) else _contents(value)
        if key not in self._known:
            self._known[key] = value, self.symbol(letter, meaning, value=value)
        return self._known[key][1]

    @property
    def known(self) -> list[Symbol]:
        return [symbol for _, symbol in self._known.values()]

    def indices(self, at: Array, meaning: str = "positions") -> Symbol:
        return self.data("S", at, say(meaning))

    def remark(self, sentence: Sentence) -> None:
        self.remarks[sentence.show("text")] = sentence


def _contents(value: Array) -> Any:
    return id(value) if value.dtype == object or value.size > _CHEAP_RANK else (value.shape, value.tobytes())


class Piece(NamedTuple):
    """A set K at an argument b of its penalty, a point u and a scale t >= 0.

    Attributes:
        value: h_K(b) is its least value over any variables of its own, subject to the `domain`.
        membership: holds, for some values of any variables of its own, exactly when u is in t K.
        tight: given the domain and membership, holds exactly when u'b = t h_K(b).
        gauge: a closed form for the gauge of K at u, wherever that is finite.
        is_norm: whether h_K is evidently 0 only at 0.
    """

    value: Formula
    domain: Sequence[Formula]
    membership: Sequence[Formula]
    tight: Sequence[Formula]
    gauge: Formula | None = None
    is_norm: bool = False

    def replaced(self, changes: Mapping[Any, Formula]) -> "Piece":
        domain, membership, tight = ([formula.replaced(changes) for formula in some] for some in self[1:4])
        gauge = self.gauge and self.gauge.replaced(changes)
        return Piece(self.value.replaced(changes), domain, membership, tight, gauge, self.is_norm)


def together(pieces: Sequence[Piece]) -> Piece:
    """The values added up, all the conditions, and the greatest gauge."""
    domain = [need for piece in pieces for need in piece.domain]
    membership = [need for piece in pieces for need in piece.membership]
    tight = [need for piece in pieces for need in piece.tight]
    gauges = [piece.gauge for piece in pieces]
    gauge = None if None in gauges else nt.greatest([gauge for gauge in gauges if gauge is not ZERO] or [ZERO])
    return Piece(
        added(piece.value for piece in pieces), domain, membership, tight, gauge, all(p.is_norm for p in pieces)
    )


def attained(b: Formula, u: Formula, t: Formula, value: Formula) -> list[Formula]:
    """The condition of tightness that serves for any set."""
    return [nt.equal(nt.dot(u, b), t * value)]


class Picking(NamedTuple):
    """The map from a vector of dimension `dim` to some of its entries."""

    indices: Array
    dim: int

    def apply(self, board: Board, x: Formula) -> Formula:
        return nt.pick(x, board.indices(self.indices))

    def adjoint(self, board: Board, x: Formula) -> Formula:
        board.remark(PADDING)
        return nt.spread(x, self.dim, board.indices(self.indices))


PARTIAL_SUMS = Notation("cumsum({0})", r"\operatorname{{cumsum}}({0})", "cp.cumsum({0})[:-1]")


def _first_differences(dim: int) -> Matrix:
    return sparse.eye_array(dim - 1, dim, k=1, format="csr") - sparse.eye_array(dim - 1, dim, format="csr")


class Linear(NamedTuple):
    """Multiplication by a matrix, or by its transpose."""

    matrix: Matrix
    letter: str = "D"
    meaning: Sentence = say("a matrix in the penalty")
    transposed: bool = False

    def apply(self, board: Board, x: Formula) -> Formula:
        return (nt.adjoint if self.transposed else nt.matmul)(board.data(self.letter, self.matrix, self.meaning), x)

    def adjoint(self, board: Board, x: Formula) -> Formula:
        return self._replace(transposed=not self.transposed).apply(board, x)

    def solution(self, board: Board, u: Formula) -> Formula | None:
        """The v whose image under the adjoint is u, if there can be only one."""
        D = self.matrix.T if self.transposed else self.matrix
        if D.shape[0] == D.shape[1] - 1 and not (sparse.csr_array(D) != _first_differences(D.shape[1])).nnz:
            return -PARTIAL_SUMS(u)
        is_small = D.shape[0] * D.shape[1] <= _CHEAP_RANK
        evident = independent_rows(sparse.csr_array(D))
        if not (evident or (is_small and np.linalg.matrix_rank(dense(D)) == D.shape[0])):
            return None
        text, latex, code = (
            ("{0}'{0}", r"{0}^\top {0}", "{0}.T @ {0}") if self.transposed else
            ("{0} {0}'", r"{0} {0}^\top", "{0} @ {0}.T")
        )  # fmt: skip
        code = f"np.linalg.inv({code} @ np.eye({D.shape[0]})) @ {{1:s}}"
        inverse = Notation(f"({text})^-1 {{1:p}}", f"({latex})^{{{{-1}}}} {{1:p}}", code, PRODUCT)
        return inverse(board.data(self.letter, self.matrix, self.meaning), self.apply(board, u))


Writer = Callable[[Board, Formula, Formula, Formula], Piece]


class Term(NamedTuple):
    """`number` times the penalty that `write` gives, at the image of b under the maps, which act in turn."""

    write: Writer
    dim: int
    number: float = 1.0
    maps: tuple[Picking | Linear, ...] = ()

    def after(self, first: Picking | Linear) -> "Term":
        maps = self.maps
        if isinstance(first, Picking):
            if maps and isinstance(maps[0], Picking):
                first, maps = Picking(first.indices[maps[0].indices], first.dim), maps[1:]
            if np.array_equal(first.indices, np.arange(first.dim)):
                return self._replace(maps=maps)
        return self._replace(maps=(first, *maps))


class Share(NamedTuple):
    """One term's piece at `copy`, which stands for `argument`, and at the `multiplier` of that equation."""

    argument: Formula
    copy: Formula
    multiplier: Formula
    piece: Piece


class Splitting(NamedTuple):
    """A sum of terms. u is in t K when each multiplier is in its own set, and the two sides of each link agree."""

    shares: list[Share]
    links: list[tuple[Formula, Formula]]

    def joined(self) -> Piece:
        """The piece of the whole, without the copies, or any multiplier that a link gives outright."""
        multipliers = {share.multiplier for share in self.shares}
        changes = {share.copy: share.argument for share in self.shares if share.copy is not share.argument}
        changes |= {right: left for left, right in self.links if right in multipliers}
        links = [nt.equal(left, right) for left, right in self.links if right not in multipliers]
        piece = together([share.piece for share in self.shares]).replaced(changes)
        return piece._replace(membership=[*links, *piece.membership])


def _uncovered(terms: Sequence[Term]) -> Array | None:
    """The coordinates that no term reads, if each term starts by picking coordinates of its own."""
    firsts = [term.maps[0] for term in terms if term.maps and isinstance(term.maps[0], Picking)]
    if len(firsts) < len(terms):
        return None
    counts = np.bincount(np.concatenate([first.indices for first in firsts]), minlength=firsts[0].dim)
    return np.flatnonzero(counts == 0) if counts.max() == 1 else None


def split(board: Board, terms: Sequence[Term], b: Formula, u: Formula, t: Formula, copies: bool = False) -> Splitting:
    """With `copies`, each term gets a variable of its own in place of its argument, as a Lagrangian needs."""
    uncovered = _uncovered(terms)
    is_alone = uncovered is not None or len(terms) == 1  # whether each term has a link to itself
    shares, links = [], []
    for term in terms:
        own, maps = (u, term.maps) if uncovered is None else (term.maps[0].apply(board, u), term.maps[1:])
        argument = b
        for step in term.maps:
            argument = step.apply(board, argument)
        image = multiplier = own if is_alone and not maps and not copies else board.multiplier(term.dim)
        for step in reversed(maps):
            image = step.adjoint(board, image)
        copy = board.variable("z", term.dim) if copies else argument
        piece = term.write(board, copy, multiplier, term.number * t)
        gauge = piece.gauge if is_alone and term.number else None
        if gauge is not None and maps:
            solution = maps[0].solution(board, own) if len(maps) == 1 and isinstance(maps[0], Linear) else None
            gauge = solution and gauge.replaced({multiplier: solution})
        is_norm = piece.is_norm and term.number > 0 and not maps and (uncovered is None or not len(uncovered))
        value = distributed(as_formula(term.number), piece.value)
        piece = piece._replace(value=value, gauge=gauge and gauge / term.number, is_norm=is_norm)
        shares.append(Share(argument, copy, multiplier, piece))
        links += [] if image is own else [(own, image)]
    if uncovered is not None and len(uncovered):
        links.append((nt.pick(u, board.indices(uncovered, "the positions that this part leaves free")), ZERO))
    return Splitting(shares, links if is_alone else [(u, added(image for _, image in links))])


def derive(board: Board, terms: Sequence[Term], b: Formula, u: Formula, t: Formula) -> Piece:
    return split(board, terms, b, u, t).joined()


def side_by_side(factors: Sequence[tuple[int, Sequence[Term]]]) -> list[Term]:
    """The terms of a Cartesian product, from the dimension and the terms of each factor."""
    ends = np.cumsum([dim for dim, _ in factors])
    pickings = [Picking(np.arange(end - dim, end), int(ends[-1])) for (dim, _), end in zip(factors, ends)]
    return [term.after(picking) for (_, terms), picking in zip(factors, pickings) for term in terms]
