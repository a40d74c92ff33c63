"""Risk sets as a graph of pairwise sums.

A row is at risk over a range of event times. Running sums that add it at one end and subtract it at the other
lose every digit beside a large risk. Here each risk set is built by additions alone, and they share their work.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.caching import cached_property


def _changes(values: Array) -> Array:
    """Where a run of equal values begins."""
    return np.r_[True, values[1:] != values[:-1]]


class Stages(NamedTuple):
    """The distinct event times of each stratum in turn, and the first and last of them at which a row is at risk."""

    times: Array
    strata: Array
    first: Array
    last: Array

    @classmethod
    def of(cls, y: Array, strata: Array, died: Array) -> "Stages":
        times = np.unique(y[died, -2])
        width = len(times) + 1
        stop = strata * width + np.searchsorted(times, y[:, -2], side="right")
        start = strata * width + (np.searchsorted(times, y[:, 0], side="right") if y.shape[1] == 3 else 0)
        keys = np.unique(stop[died])
        first, past = (np.searchsorted(keys, ends, side="right") for ends in (start, stop))
        return cls(times[keys % width - 1], keys // width, first, past - 1)


class _Builder:
    """Nodes 0 to n - 1 are the rows, node n is the empty set, and each later one is the sum of two earlier ones."""

    def __init__(self, rows: int) -> None:
        self.empty, self.count = rows, rows + 1
        self.pairs: list[Array] = []

    def add(self, left: Array, right: Array) -> Array:
        self.pairs.append(np.column_stack([left, right]))
        self.count += len(left)
        return np.arange(self.count - len(left), self.count)

    def running_sums(self, rows: Array, restarts: Array) -> Array:
        return self.add(np.where(restarts, self.empty, self.count - 1 + np.arange(len(rows))), rows)

    def union(self, one: Array, other: Array) -> Array:
        """The sum of two nodes at each slot. Neighbouring slots with the same pair share it."""
        both = (one != self.empty) & (other != self.empty)
        new = both & (_changes(one) | _changes(other))
        nodes = np.where(one == self.empty, other, one)
        nodes[both] = self.add(one[new], other[new])[np.cumsum(new)[both] - 1]
        return nodes

    def cover(self, low: Array, high: Array, origin: Array, slots: int) -> Array:
        """For each slot, a node that sums the rows with low <= slot <= high. `origin` is where a row's stratum begins.

        Each range is cut at its roundest slot, in binary, as in an interval tree. The pieces that meet at one cut are
        nested, so a running sum serves them all. With no late entry, every cut is at the origin.
        """
        late = low > origin
        bits = np.where(late, np.frexp((low - origin - 1) ^ (high - origin))[1] - 1, -1)
        shift = np.maximum(bits, 0)
        cuts = np.where(late, origin + ((high - origin) >> shift << shift), origin)
        layers = []
        for level in np.unique(bits):
            nodes, chosen = np.full(slots, self.empty), np.flatnonzero(bits == level)
            after, before = chosen, chosen[low[chosen] < cuts[chosen]]
            self._nest(nodes, after, cuts[after], high[after])
            self._nest(nodes[::-1], before, slots - cuts[before], slots - 1 - low[before])
            layers.append(nodes)
        while len(layers) > 1:
            # As in Huffman's code, the layers that change least often are joined first.
            layers.sort(key=lambda nodes: -np.count_nonzero(_changes(nodes)))
            layers.append(self.union(layers.pop(), layers.pop()))
        return layers[0]

    def _nest(self, nodes: Array, rows: Array, begins: Array, ends: Array) -> None:
        """Fill in the slots under ranges that either begin together or are disjoint."""
        if not len(rows):
            return
        order = np.argsort(begins * len(nodes) - ends, kind="stable")
        begins, ends, restarts = begins[order], ends[order], _changes(begins[order])
        sums = self.running_sums(rows[order], restarts)
        # A sum serves the slots that its last range reaches and the next, shorter one does not.
        below = np.where(np.r_[restarts[1:], True], begins - 1, np.roll(ends, -1))
        counts = ends - below
        nodes[np.repeat(ends + 1 - np.cumsum(counts), counts) + np.arange(counts.sum())] = np.repeat(sums, counts)


class Edges(NamedTuple):
    """The graph for CVXPY, where a sum that serves only one other is folded into it. Rows keep their numbers."""

    into: Matrix  # a row for each node that is not a leaf, and a column for each edge
    out_of: Matrix  # a row for each node
    parents: Array
    children: Array
    log_factors: Array
    denominators: Array


class RiskSets:
    """The denominators of the partial likelihood. Node k's total is that of `left` plus `factors` times `right`.

    Efron's rule gives the l-th of d tied events (1 - l/d) S + (l/d) R, where S is the total risk and R that of
    the survivors. So a tied stage has two slots, and the rows that die there cover only the first.

    Attributes:
        rows: the rows that are ever at risk, in the order of the leaves.
        died: the leaves that have an event, by stage. The next four have an entry for each.
        stage, denominators: its stage, and the node of its denominator.
        log_fractions: log(1 - l/d), which is left out of that node.
        masses: the weight of its log denominator. Efron's rule gives tied events their mean weight, as in R.
        twins: for each sum, the first with the same two operands.
    """

    def __init__(self, y: Array, weights: Array, strata: Array, efron: bool) -> None:
        died = (y[:, -1] > 0) & (weights > 0)
        self.stages = stages = Stages.of(y, strata, died)
        rows = np.flatnonzero((weights > 0) & (stages.first <= stages.last))
        self.rows = rows = rows[np.argsort(-stages.last[rows], kind="stable")]
        first, last, died = stages.first[rows], stages.last[rows], died[rows]
        self.died = np.flatnonzero(died)[::-1].copy()
        self.stage, self.masses = last[self.died], weights[rows][self.died]
        self.counts, self.deaths = np.bincount(self.stage), np.bincount(self.stage, self.masses)
        tied = (self.counts > 1) & efron
        slots = np.r_[0, np.cumsum(1 + tied)]
        builder, origin = _Builder(len(rows)), slots[np.searchsorted(stages.strata, strata[rows])]
        nodes = builder.cover(slots[first], slots[last] + (tied[last] & ~died), origin, slots[-1])
        self.denominators, plain = nodes[slots[self.stage]], builder.count - len(rows) - 1
        self.averages_ties = bool(tied.any())
        places = (np.arange(len(self.stage)) - (np.cumsum(self.counts) - self.counts)[self.stage]) * efron
        fractions, later = places / self.counts[self.stage], np.flatnonzero(places)
        later = later[np.argsort(places[later], kind="stable")]
        self.denominators[later] = builder.add(self.denominators[later], nodes[slots[self.stage[later]] + 1])
        self.log_fractions = np.log1p(-fractions)
        self.left, self.right = np.concatenate(builder.pairs).T.astype(np.uint32, order="C")
        self.factors = np.r_[np.ones(plain), fractions[later] / (1 - fractions[later])]
        self.twins = np.r_[np.arange(plain), plain + np.cumsum(tied)[self.stage[later]] - 1]
        if self.averages_ties:
            self.masses = (self.deaths / self.counts)[self.stage]
        self.node_masses = np.bincount(self.denominators, self.masses, builder.count)

    def by_stage(self, logs: Array) -> Array:
        """From the log of each event's node, the mean log denominator of its stage."""
        if not self.averages_ties:
            return logs
        return (np.bincount(self.stage, logs + self.log_fractions) / self.counts)[self.stage]

    @cached_property
    def edges(self) -> Edges:
        leaves, count = len(self.rows), len(self.node_masses)
        parents, children = np.tile(np.arange(leaves + 1, count), 2), np.r_[self.left, self.right].astype(np.intp)
        factors = np.r_[np.ones(len(self.left)), self.factors]
        kept = (np.bincount(children, minlength=count) != 1) | (self.node_masses > 0) | (np.arange(count) < leaves)
        kept[children[factors != 1]], kept[leaves] = True, False
        owner = np.arange(count)
        owner[children] = np.where(kept[children], children, parents)
        while not np.array_equal(higher := owner[owner], owner):
            owner = higher
        number, used = np.cumsum(kept) - 1, kept[children]
        parents, children = number[owner[parents[used]]], number[children[used]]
        into, out_of = (
            sparse.csr_array((np.ones(len(ends)), (ends, np.arange(len(ends)))), shape=(kept.sum(), len(ends)))
            for ends in (parents, children)
        )
        return Edges(into[leaves:], out_of, parents, children, np.log(factors[used]), number[self.denominators])
