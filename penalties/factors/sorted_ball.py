"""Signed permutahedra, whose support functions are sorted l1 norms. The l1 ball is one."""

from collections.abc import Hashable, Sequence
from typing import Any, Self

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.base import Face, Factor, as_rows, weighted_sum
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.sizes import MOST_IN_CVXPY, check_dense


class SortedBall(Factor):
    polyhedral = True

    def __init__(self, weights: Array, sizes: Array | None = None) -> None:
        """In each block the `weights` never increase, and the first is positive. By default there is one block."""
        self.sizes, self.weights = np.array([len(weights)]) if sizes is None else sizes, weights

    @property
    def family(self) -> Hashable:
        return SortedBall

    @classmethod
    def merge(cls, factors: Sequence[Self]) -> Self:
        return cls(np.concatenate([f.weights for f in factors]), np.concatenate([f.sizes for f in factors]))

    @property
    def extents(self) -> Array:
        return self.weights[self.starts]

    @property
    def is_l1(self) -> bool:
        """Whether every block is an l1 ball."""
        return bool(np.count_nonzero(self.weights) == len(self.sizes))

    @cached_property
    def ranks(self) -> Array:
        """The place of each coordinate in its block."""
        return np.arange(self.dim) - self.starts[self.block]

    @cached_property
    def _tables(self) -> list[tuple[Array, Array]]:
        return self.by_size()

    def scaled(self, by: Array) -> "SortedBall":
        scaled = SortedBall(self.weights * by[self.block], self.sizes)
        scaled.starts, scaled.block, scaled._tables = self.starts, self.block, self._tables
        return scaled

    def _order(self, t: Array) -> Array:
        """The coordinates of each block, by decreasing magnitude."""
        order, size = np.empty(self.dim, dtype=np.intp), -np.abs(t)
        if len(self.sizes) == 1:
            return size.argsort()
        for _, at in self._tables:
            order[at] = at[:, :1] + np.argsort(size[at], axis=1)
        return order

    def _running_sums(self, values: Array) -> Array:
        sums = np.empty(self.dim)
        for _, at in self._tables:
            sums[at] = np.cumsum(values[at], axis=1)
        return sums

    def restricted(self, live: Array) -> tuple[Factor, Array]:
        return self.shortened(self.block_sum(live.astype(np.intp))), live

    def shortened(self, counts: Array) -> "SortedBall":
        """Each block with only its largest weights, which are those that its nonzero entries get."""
        return SortedBall(self.weights[self.ranks < counts[self.block]], counts[counts > 0])

    def support(self, t: Array) -> float:
        return float(self.weights @ np.abs(t[self._order(t)]))

    def largest_sums(self, v: Array) -> Array:
        """In each block, the sums of the 1, 2, ... largest magnitudes."""
        return self._running_sums(np.abs(v[self._order(v)]))

    def gauges(self, v: Array) -> Array:
        return self.block_max(self.largest_sums(v) / self._running_sums(self.weights))

    def _pool(self, w: Array) -> tuple[Array, Array]:
        from polarfit.penalties.factors.pooling import pool

        order = self._order(w)
        return order, pool(np.array(w, dtype=float), np.array(self.weights, dtype=float), order, self.block)

    def project(self, w: Array) -> Array:
        return self.split(w)[0] if w.ndim == 1 else np.apply_along_axis(self.project, -1, w)

    def split(self, w: Array) -> tuple[Array, Array]:
        found = self._pool(w)[1]
        return found[0], found[1]

    def kinks(self, w: Array, slack: Array) -> tuple[Triplets, Array]:
        """Rows that keep tied magnitudes tied, and the coordinates that stay at 0."""
        order, (_, _, level) = self._pool(w)
        moving = level > slack[self.block]
        tied = moving[1:] & (np.diff(self.block) == 0) & (-np.diff(level) <= slack[self.block[1:]])
        # Magnitudes that meet by chance under equal weights, or vanish under zero ones, meet no kink.
        cluster = np.cumsum(~tied)
        kinked = np.bincount(cluster, tied & (np.diff(self.weights) < 0)) > 0
        links = np.flatnonzero(tied & kinked[cluster])
        left, right, rows = order[links], order[links + 1], np.arange(len(links))
        values = np.r_[np.sign(w[left]), -np.sign(w[right])]
        ties = Triplets(np.r_[rows, rows], np.r_[left, right], values, (len(links), self.dim))
        return ties, order[~moving & (self.block_max(self.weights * ~moving) > 0)[self.block]]

    def face(self, w: Array, slack: Array) -> Face:
        ties, zeros = self.kinks(w, slack)
        return Face.join([Face.of(ties), Face.pinning(zeros, self.dim)], self.dim)

    def _pairs(self, blocks: Array) -> tuple[Array, Array]:
        """Each level with every entry of its block. CVXPY would compile broadcasting in cubic memory."""
        sizes, advice = self.sizes[blocks], "with the sorted norm alone, solve, prox and gauge need none"
        check_dense(len(blocks), round(sizes.mean()), "a sorted l1 norm in CVXPY", advice, MOST_IN_CVXPY)
        level = np.repeat(np.arange(len(blocks)), sizes)
        return level, np.arange(len(level)) + (self.starts[blocks] - np.cumsum(sizes) + sizes)[level]

    def epigraph(self, t: cp.Expression) -> tuple[cp.Expression, list[cp.Constraint]]:
        if self.is_l1:
            tops = [(which, cp.max(cp.abs(as_rows(t, at)), axis=1)) for which, at in self._tables]
            terms = [weighted_sum(self.extents[which], top) for which, top in tops]
            return sum(terms[1:], terms[0]), []
        # The dual of assigning weights to entries.
        steps = np.union1d(self.starts, np.flatnonzero(np.diff(self.weights)) + 1)
        positive = self.weights[steps] > 0
        steps, repeats = steps[positive], np.diff(steps, append=self.dim)[positive]
        row, column = self._pairs(self.block[steps])
        by_weight, by_entry = cp.Variable(len(steps), nonneg=True), cp.Variable(self.dim, nonneg=True)
        covered = cp.multiply(self.weights[steps][row], cp.abs(t)[column]) <= by_weight[row] + by_entry[column]
        return repeats @ by_weight + cp.sum(by_entry), [covered]

    def constraints(self, v: cp.Expression, scale: Any) -> list[cp.Constraint]:
        # Only the partial sums at which the weights step down give facets, beside the first and last.
        totals, before = self._running_sums(self.weights), self.ranks
        size = cp.abs(v)
        found = [cp.sum(as_rows(size, at), axis=1) <= scale * totals[at[:, -1]] for _, at in self._tables]
        at = np.flatnonzero((self.weights > 0) & ((before == 1) | (self.weights < self.extents[self.block])))
        if len(at):
            # The k largest entries sum to at most s when k * level + sum (entry - level)_+ <= s for some level.
            level = cp.Variable(len(at))
            row, column = self._pairs(self.block[at])
            above = Triplets.picking(row, len(at)).tocsr().T @ cp.pos(size[column] - level[row])
            found.append(cp.multiply(before[at], level) + above <= scale * totals[at - 1])
        return found
