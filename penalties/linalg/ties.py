"""Exact zeros and exact ties, read from the pinned rows of a face."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.caching import cached_property
from polarfit.penalties.linalg.quasidefinite import Solve, factor_pivoted
from polarfit.penalties.linalg.triplets import Triplets

# Each round substitutes the ties of the one before. Longer chains stay in the linear system.
_ROUNDS = 12
# A row that earlier ties have cancelled down to this says little about what is left of it.
_FIRM = 1e-4
# The multiplier of a solved row costs a dense square of its length, so longer rows stay in the linear system.
_LONGEST = 200
# An entry that cancels to this share of its row is round-off.
_CANCELLED = 1e-14


def _row_maxima(matrix: Matrix) -> Array:
    maxima = np.zeros(matrix.shape[0])
    filled = np.diff(matrix.indptr) > 0
    maxima[filled] = np.maximum.reduceat(np.abs(matrix.data), matrix.indptr[:-1][filled])
    return maxima


def _merge(count: int, zeros: Array, left: Array, right: Array, opposite: Array) -> tuple[Array, Array]:
    """A class and a sign for each variable, given that some are 0 and some pairs are equal or opposite."""
    # Node j stands for +x_j and node count + j for -x_j. A variable joined to its own negative is 0.
    plus, minus = right + count * opposite, right + count * ~opposite
    tails, heads = np.r_[zeros, left, left + count], np.r_[zeros + count, plus, minus]
    graph = sparse.csr_array((np.ones(len(tails)), (tails, heads)), shape=(2 * count, 2 * count))
    label = connected_components(graph, directed=False)[1]
    return np.minimum(label[:count], label[count:]), np.sign(label[count:] - label[:count]).astype(float)


class Ties:
    """Solves those equations `rows @ x = 0` that say x_i = 0 or x_i = +-x_j, in the caller's units.

    Substituting them can expose more of the same, so the search repeats.

    Attributes:
        basis: a sparse basis of the solutions, with at most one entry in a row.
        settled: which rows every such solution satisfies.
    """

    def __init__(self, rows: Matrix, eligible: Array, units: Array) -> None:
        count, self._chosen = len(units), np.flatnonzero(eligible)
        natural = rows[self._chosen]
        natural.data = natural.data / units[natural.indices]
        self._row_sizes = _row_maxima(natural)
        natural.data /= np.repeat(self._row_sizes, np.diff(natural.indptr))
        self._natural, self._units = natural, units
        group, sign = np.arange(count), np.ones(count)
        self._used, reduced = np.zeros(len(self._chosen), dtype=bool), natural
        for _ in range(_ROUNDS):
            length, first = np.diff(reduced.indptr), reduced.indptr[:-1]
            firm = (_row_maxima(reduced) > _FIRM) & (np.diff(natural.indptr) <= _LONGEST)
            singles, pairs = np.flatnonzero(firm & (length == 1)), np.flatnonzero(firm & (length == 2))
            pairs = pairs[np.abs(reduced.data[first[pairs]]) == np.abs(reduced.data[first[pairs] + 1])]
            if not len(singles) + len(pairs):
                break
            self._used[singles] = self._used[pairs] = True
            at, columns = first[pairs], reduced.indices
            opposite = reduced.data[at] == reduced.data[at + 1]
            label, flip = _merge(count, columns[first[singles]], columns[at], columns[at + 1], opposite)
            group, sign = label[group], sign * flip[group]
            group = np.unique(group, return_inverse=True)[1]
            reduced = natural @ Triplets.picking(group, count, sign).tocsr()
            reduced.data[np.abs(reduced.data) < _CANCELLED] = 0
            reduced.eliminate_zeros()
        self.settled = np.zeros(rows.shape[0], dtype=bool)
        self.settled[self._chosen] = self._used | (np.diff(reduced.indptr) == 0)

        # The variable with the finest unit is the best determined, so it speaks for its class.
        alive = np.flatnonzero(sign)
        alive = alive[np.lexsort((units[alive], group[alive]))]
        leads = np.r_[True, np.diff(group[alive]) != 0][: len(alive)]
        self._leaders, column = alive[leads], np.cumsum(leads) - 1
        leader = self._leaders[column]
        value = sign[alive] * sign[leader] * units[leader] / units[alive]
        self.basis = Triplets(alive, column, value, (count, len(self._leaders))).tocsr()

    def snap(self, x: Array) -> Array:
        return self.basis @ x[self._leaders] + 0.0

    @cached_property
    def _laplacian(self) -> tuple[Matrix, Array, Solve]:
        followers = np.setdiff1d(np.arange(len(self._units)), self._leaders, assume_unique=True)
        rows = self._natural[self._used][:, followers]
        return rows, followers, factor_pivoted(rows.T @ rows, len(followers))

    def multipliers(self, gradient: Array) -> Array:
        """The smallest multipliers of the solved rows that add up to `gradient`, which has no part along `basis`."""
        multipliers = np.zeros(len(self.settled))
        if self._used.any():
            rows, followers, solve = self._laplacian
            natural = rows @ solve((gradient / self._units)[followers])
            multipliers[self._chosen[self._used]] = natural / self._row_sizes[self._used]
        return multipliers
