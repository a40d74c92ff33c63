"""The one form to which every set lowers: K = {A'v : v in C, B'v = 0}."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import cvxpy as cp
import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.linalg.null_space import independent_rows, null_space
from polarfit.penalties.linalg.triplets import Triplets

# Dense free directions, beyond zeros and ties: how many are cheap to find, and how many entries they may hold in all.
_FEW_DIRECTIONS, _DIRECTION_ENTRIES = 64, 20_000_000


@dataclass(frozen=True)
class Lowered:
    """A normal form under construction. The first `dim` columns of `matrix` are A, and the rest B."""

    dim: int
    matrix: Triplets
    factors: tuple[Factor, ...]
    holds_origin: bool

    @classmethod
    def of(cls, factor: Factor) -> "Lowered":
        identity = Triplets.picking(np.arange(factor.dim), factor.dim)
        return cls(factor.dim, identity, (factor,), factor.holds_origin)

    @property
    def hidden(self) -> int:
        return self.matrix.shape[1] - self.dim

    @classmethod
    def combine(cls, parts: Sequence["Lowered"], side_by_side: bool) -> "Lowered":
        """The Cartesian product of the parts, or else their Minkowski sum."""
        dim = sum(part.dim for part in parts) if side_by_side else parts[0].dim
        moved, left, width = [], 0, dim
        for part in parts:
            column = part.matrix.column
            if part.hidden or left:
                column = column + np.where(column < part.dim, left, width - part.dim)
            moved.append(part.matrix._replace(column=column))
            left += part.dim * side_by_side
            width += part.hidden
        factors = tuple(factor for part in parts for factor in part.factors)
        return cls(dim, Triplets.stack(moved, width), factors, all(part.holds_origin for part in parts))

    def times(self, number: float) -> "Lowered":
        value = np.where(self.matrix.column < self.dim, number, 1.0) * self.matrix.value
        return replace(self, matrix=self.matrix._replace(value=value))

    def on(self, indices: Array, dim: int) -> "Lowered":
        column = np.concatenate([indices, dim + np.arange(self.hidden)])[self.matrix.column]
        shape = (self.matrix.shape[0], dim + self.hidden)
        return replace(self, dim=dim, matrix=self.matrix._replace(column=column, shape=shape))

    def compose(self, D: Matrix) -> "Lowered":
        """The form of h(D b)."""
        (row, column, value, (height, _)), dim = self.matrix, D.shape[1]
        if self.hidden:
            matrix = self.matrix.tocsr() @ sparse.block_diag([D, sparse.eye_array(self.hidden)], format="csr")
        elif np.array_equal(row, np.arange(height)) and not sparse.issparse(D):
            matrix = value[:, None] * D[column]  # skips SciPy's set-up cost for the many terms of a long sum
        else:
            matrix = self.matrix.tocsr() @ D
        return replace(self, dim=dim, matrix=Triplets.of(matrix))

    def minimized(self, dim: int) -> "Lowered":
        """The form of h minimized over all but its first `dim` arguments."""
        return replace(self, dim=dim)

    def preimage(self, M: Matrix) -> "Lowered":
        """The form of {r : M r in K}, whose support function is min h(z) subject to M'z = b."""
        dim = M.shape[1]
        link = sparse.block_array([[sparse.eye_array(dim), -M.T], [None, sparse.eye_array(self.dim)]])
        pair = Lowered.combine([Lowered.of(Intervals.free(dim)), self], side_by_side=True)
        return pair.compose(link.tocsr()).minimized(dim)

    def finish(self) -> "NormalForm":
        """Merge like factors, and move into them any scale that is common to a block of rows."""
        families: dict[Hashable, list[int]] = defaultdict(list)
        for position, factor in enumerate(self.factors):
            families[factor.family or position].append(position)
        merged = []
        for positions in families.values():
            members = [self.factors[position] for position in positions]
            merged.append(members[0] if len(members) == 1 else type(members[0]).merge(members))
        matrix = self.matrix.tocsr()
        if len(families) < len(self.factors):
            rank = np.argsort(np.concatenate(list(families.values())))
            matrix = matrix[np.argsort(np.repeat(rank, [f.dim for f in self.factors]), kind="stable")]
        matrix.eliminate_zeros()
        if len(families.get(Intervals, ())) > 1:
            matrix, merged = _add_parallel_intervals(matrix, merged)
        C = Factors(merged)
        size, block = np.abs(matrix.data), np.repeat(C.block, np.diff(matrix.indptr))
        high, low = np.zeros(len(C.sizes)), np.full(len(C.sizes), np.inf)
        np.maximum.at(high, block, size)
        np.minimum.at(low, block, size)
        common = np.where(high == low, high, 1.0)
        matrix.data /= common[block]
        return NormalForm(self.dim, matrix, C.scaled(common), self.holds_origin)


def _add_parallel_intervals(matrix: Matrix, factors: list[Factor]) -> tuple[Matrix, list[Factor]]:
    """Add up the intervals that act on one variable alone, so that lasso + nonnegative is still a product."""
    position, box = next((i, factor) for i, factor in enumerate(factors) if isinstance(factor, Intervals))
    top = sum(factor.dim for factor in factors[:position])
    rows = matrix[top : top + box.dim]
    single = np.diff(rows.indptr) == 1
    first = rows.indptr[:-1][single]
    variables, label = np.unique(rows.indices[first], return_inverse=True)
    if len(variables) == len(first):
        return matrix, factors
    ends = np.sort(rows.data[first] * np.array([box.lower[single], box.upper[single]]), axis=0)
    lower, upper = (np.r_[np.bincount(label, new), old[~single]] for new, old in zip(ends, (box.lower, box.upper)))
    parts = [
        matrix[:top],
        Triplets.picking(variables, matrix.shape[1]).tocsr(),
        rows[~single],
        matrix[top + box.dim :],
    ]
    return sparse.vstack(parts, format="csr"), [
        *factors[:position],
        Intervals(lower, upper),
        *factors[position + 1 :],
    ]


def multiply(matrix: Matrix, vector: Any, name: str) -> cp.Expression:
    """matrix @ vector in CVXPY, printed by the matrix's name, and without it if it is the identity."""
    height, width = matrix.shape
    nonzeros = matrix.count_nonzero() if sparse.issparse(matrix) else np.count_nonzero(matrix)
    if height == width == nonzeros and (matrix.diagonal() == 1).all():
        return vector
    return cp.Constant(matrix, name=name) @ vector


@dataclass(frozen=True, eq=False, repr=False)
class NormalForm:
    """A set as a product plus linear constraints.

        K = {A'v : v in C, B'v = 0},        h_K(b) = min over z of h_C(A b + B z)

    `M` is the sparse matrix [A B], and `C` is a product of simple sets, with a coordinate for each row.
    """

    dim: int
    M: Matrix
    C: Factors
    holds_origin: bool  # True when the construction shows it; False leaves the question open

    @cached_property
    def A(self) -> Matrix:
        return self.M[:, : self.dim] if self.hidden else self.M

    @cached_property
    def B(self) -> Matrix:
        return self.M[:, self.dim :]

    @property
    def hidden(self) -> int:
        return int(self.M.shape[1] - self.dim)

    @cached_property
    def separable(self) -> bool:
        """Whether K is C itself, up to the order and signs of coordinates and some that are always 0."""
        return bool(
            not self.hidden
            and (np.diff(self.M.indptr) == 1).all()
            and (np.abs(self.M.data) == 1).all()
            and np.bincount(self.M.indices).max() == 1
        )

    @cached_property
    def is_graph(self) -> bool:
        """Whether each row is a multiple of the difference of two coefficients."""
        M = self.M
        return not self.hidden and bool((np.diff(M.indptr) == 2).all() and (M.data[::2] == -M.data[1::2]).all())

    @cached_property
    def has_independent_rows(self) -> bool:
        """Whether it is evident that A has full row rank, and there is no z."""
        return not self.hidden and independent_rows(self.M)

    @cached_property
    def is_definite(self) -> bool:
        """Whether it is evident that the penalty grows in every direction, because each coefficient has its own row."""
        if not self.C.holds_origin:
            return False
        rows = np.flatnonzero((np.diff(self.M.indptr) == 1) & (self.C.growth > 0)[self.C.block])
        return bool(np.bincount(self.M.indices[self.M.indptr[rows]], minlength=self.dim)[: self.dim].all())

    def _on_rows(self, live: Array) -> tuple[list[Factor], Array]:
        factors, rows = [], live.copy()
        for factor, at in zip(self.C.factors, self.C.coordinates):
            if live[at].any():
                part, rows[at] = factor.restricted(live[at])
                factors.append(part)
        return factors, rows

    def on_rows(self, rows: Array) -> "NormalForm | None":
        """The penalty of some whole blocks that have no z, if their factors can leave out the others."""
        factors, kept = self._on_rows(rows)
        return None if (kept > rows).any() else NormalForm(self.dim, self.A[rows], Factors(factors), self.holds_origin)

    def restricted(self, keep: Array) -> "tuple[NormalForm, Array]":
        """The penalty on the coefficients to `keep`, with the others at 0, and the rows that it still has."""
        M = self.M[:, np.append(keep, np.ones(self.hidden, dtype=bool))]
        factors, rows = self._on_rows(np.diff(M.indptr) > 0)
        return NormalForm(int(keep.sum()), M[rows], Factors(factors or self.C.factors), self.holds_origin), rows

    @property
    def box(self) -> Intervals | None:
        """C, if it consists of intervals alone."""
        first = self.C.factors[0]
        return first if isinstance(first, Intervals) and first.dim == self.C.dim else None

    def _null_space(self, most_dense: int) -> tuple[Matrix, bool]:
        felt = np.flatnonzero(~self.C.is_zero[self.C.block])
        alone = self.M.indptr[felt[np.diff(self.M.indptr)[felt] == 1]]
        free = np.flatnonzero(np.bincount(self.M.indices[alone], minlength=self.M.shape[1])[: self.dim] == 0)
        if self.separable or not len(free):
            return Triplets(free, np.arange(len(free)), np.ones(len(free)), (self.M.shape[1], len(free))).tocsr(), True
        if self.is_graph:
            edges = self.M.indices.reshape(-1, 2)[felt].T
            graph = sparse.coo_array((np.ones(len(felt), dtype=bool), edges), shape=(self.dim, self.dim))
            count, piece = connected_components(graph, directed=False)
            return Triplets.picking(piece, count).tocsr(), True
        basis, complete = null_space(self.M[felt], most_dense)
        return basis[:, np.unique(basis[: self.dim].indices)], complete

    @cached_property
    def few_free_directions(self) -> Matrix:
        """Directions of (b, z) along which the penalty is constant: all of them, unless many are dense."""
        return self._null_space(_FEW_DIRECTIONS)[0]

    @cached_property
    def free_directions(self) -> Matrix:
        """Sparse columns that span the b along which the penalty is constant. With a z they may be dependent."""
        basis, complete = self._null_space(_DIRECTION_ENTRIES // sum(self.M.shape))
        if not complete:
            raise ValueError(f"the directions that the penalty leaves free need over {_DIRECTION_ENTRIES:,} entries")
        return basis[: self.dim]

    def lowered(self) -> Lowered:
        return Lowered(self.dim, Triplets.of(self.M), self.C.factors, self.holds_origin)

    def epigraph(self, b: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        t = multiply(self.A, b, "A")
        if self.hidden:
            t = t + multiply(self.B, cp.Variable(self.hidden, name="z"), "B")
        return self.C.epigraph(t)

    def constraints(self, u: cp.Expression, scale: Any) -> list[cp.Constraint]:
        if self.separable:
            absent = np.setdiff1d(np.arange(self.dim), self.M.indices)
            zeros = [u[absent] == 0] if len(absent) else []
            return self.C.constraints(multiply(self.A, u, "A"), scale) + zeros
        v = cp.Variable(self.C.dim, name="v")
        links = [u == multiply(self.A.T, v, "A.T")]
        if self.hidden:
            links.append(multiply(self.B.T, v, "B.T") == 0)
        return links + self.C.constraints(v, scale)

    def __repr__(self) -> str:
        lines = ["K = {A'v : v in C" + (", B'v = 0}" if self.hidden else "}")]
        for factor, at in zip(self.C.factors, self.C.coordinates):
            count = len(factor.sizes)
            lines.append(f"  v[{at.start}:{at.stop}] in {type(factor).__name__} ({count} block{'s' * (count > 1)})")
        for name, matrix in [("A", self.A), ("B", self.B)][: 1 + bool(self.hidden)]:
            lines.append(f"  {name}: {matrix.shape[0]} x {matrix.shape[1]}, {matrix.nnz} nonzeros")
            if matrix.shape[0] * matrix.shape[1] <= 100:
                lines += ["    " + line for line in np.array2string(dense(matrix), precision=3).splitlines()]
        return "\n".join(lines)
