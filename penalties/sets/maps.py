"""Sets under linear maps."""

from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, as_count, as_indices, as_matrix
from polarfit.penalties.labels import read
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.sets.algebra import operand
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import Along, ByName, by_name, positions, with_terms
from polarfit.penalties.sets.display import brief
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import Formula, say
from polarfit.penalties.sets.symbolic.pieces import Board, Linear, Picking, Piece, Term

_SAME_SCALE = 1e-12  # columns that were standardized beforehand have norms that differ by round-off


def _matching(value: Any, name: str, axis: int, K: ConvexSet) -> Matrix:
    matrix = as_matrix(value, name)
    if matrix.shape[axis] != K.dim or not matrix.shape[1 - axis]:
        raise ValueError(
            f"{name} has shape {matrix.shape}, but {K!r} has dimension {K.dim}, "
            f"so {name} needs {K.dim} {('rows', 'columns')[axis]} and must not be empty"
        )
    return matrix


class _Mapped(ConvexSet):
    K: ConvexSet

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return (self.K,)

    @property
    def _links(self) -> Matrix:
        """A matrix with a row for each coordinate of K, and a column for each of this set's."""
        raise NotImplementedError

    def _standardized(self, scale: Array) -> ConvexSet:
        if not self.K.chosen_from_y:
            return self
        # A coordinate of K has a scale only if all the columns that it draws on agree on one.
        rows, columns = sparse.coo_array(self._links).nonzero()
        own = np.ones(self.K.dim)
        own[rows] = scale[columns]
        own[rows[~np.isclose(own[rows], scale[columns], rtol=_SAME_SCALE, atol=0)]] = np.nan
        return self._rebuilt(K=self.K._standardized(own))


class Composition(_Mapped):
    def __init__(self, K: ConvexSet, D: Any) -> None:
        self.K, self.D = K, _matching(D, "D", 0, K)
        self.dim = self.D.shape[1]

    @property
    def _links(self) -> Matrix:
        return self.D

    def _lower(self) -> Lowered:
        return self.K._lower().compose(self.D)

    def _terms(self) -> list[Term]:
        return [term.after(Linear(self.D)) for term in self.K._terms()]

    def _supports(self, points: Array) -> Array:
        return self.K._supports(points @ self.D.T)

    def __repr__(self) -> str:
        return f"{operand(self.K, 3)}.compose({brief(self.D)})"


class Image(_Mapped):
    _precedence = 2

    def __init__(self, M: Any, K: ConvexSet) -> None:
        self.K, self.M = K, _matching(M, "M", 1, K)
        self.dim = self.M.shape[0]

    @property
    def _links(self) -> Matrix:
        return self.M.T

    def _lower(self) -> Lowered:
        return self.K._lower().compose(self.M.T)

    def _terms(self) -> list[Term]:
        return [term.after(Linear(self.M, "M", transposed=True)) for term in self.K._terms()]

    def _supports(self, points: Array) -> Array:
        return self.K._supports(points @ self.M)

    def __repr__(self) -> str:
        return f"{brief(self.M)} @ {operand(self.K, 3)}"


class Preimage(_Mapped):
    def __init__(self, K: ConvexSet, M: Any) -> None:
        self.K, self.M = K, _matching(M, "M", 0, K)
        self.dim = self.M.shape[1]

    @property
    def _links(self) -> Matrix:
        return self.M

    def _lower(self) -> Lowered:
        return self.K._lower().preimage(self.M)

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        M, x = Linear(self.M, "M", say("the matrix of a preimage")), board.variable("x", self.K.dim)
        piece = self.K._derive(board, x, M.apply(board, u), t)
        return piece._replace(domain=[nt.equal(M.adjoint(board, x), b), *piece.domain])

    def _gauges(self, points: Array) -> Array:
        return self.K._gauges(points @ self.M.T)

    def __repr__(self) -> str:
        return f"{operand(self.K, 3)}.preimage({brief(self.M)})"


class Embedding(_Mapped):
    def __init__(self, K: ConvexSet, indices: Any, dim: int) -> None:
        self.K, self.dim = K, as_count(dim, "dim")
        self.indices = as_indices(indices, "indices", self.dim)
        if len(self.indices) != K.dim:
            raise ValueError(f"{K!r} has dimension {K.dim}, but indices {brief(self.indices)} has {len(self.indices)}")

    def _with_columns(self, columns: Any) -> ConvexSet:
        return self._rebuilt(K=self.K.with_columns(columns[self.indices]))

    def _standardized(self, scale: Array) -> ConvexSet:
        return self._rebuilt(K=self.K._standardized(scale[self.indices]))

    def _lower(self) -> Lowered:
        return self.K._lower().on(self.indices, self.dim)

    def _terms(self) -> list[Term]:
        return [term.after(Picking(self.indices, self.dim)) for term in self.K._terms()]

    def __repr__(self) -> str:
        return f"{operand(self.K, 3)}.on({brief(self.indices)}, {self.dim})"


# One axis of a labelled matrix names the coordinates of K, and the other those of the result.
def composition(K: ConvexSet, D: Any) -> ConvexSet:
    K = K._following(read(D).rows)
    return by_name(partial(Composition, K), f"{operand(K, 3)}.compose", D=Along(D, (1,))) or Composition(K, D)


def preimage(K: ConvexSet, M: Any) -> ConvexSet:
    K = K._following(read(M).rows)
    return by_name(partial(Preimage, K), f"{operand(K, 3)}.preimage", M=Along(M, (1,))) or Preimage(K, M)


def image(M: Any, K: ConvexSet) -> ConvexSet:
    K = K._following(read(M).columns)
    return by_name(partial(Image, K=K), "image", M=Along(M)) or Image(M, K)


def _on_names(K: ConvexSet, names: list[Any], columns: Any) -> ConvexSet:
    return Embedding(K, positions(columns, with_terms(columns, names)[0]), len(columns))._with_columns(columns)


def embedding(K: ConvexSet, indices: Any, dim: int) -> ConvexSet:
    """K on the given positions or names. If those have labels, the labels name the coordinates of K."""
    table = read(indices)
    K = K._following(table.rows)
    if len(table.shape) == 1 and any(isinstance(index, str) for index in table.values):
        return ByName(partial(_on_names, K, list(table.values)), as_count(dim, "dim"), f"{operand(K, 3)}.on")
    return Embedding(K, table.values, dim)
