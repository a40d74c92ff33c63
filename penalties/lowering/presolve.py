"""Remove hidden variables from a normal form, without changing its set.

A hidden variable is an equation of B'v = 0. With few terms it can be solved for an entry of v, and that turns the
epigraph variables of abs, pos, maximum and norm back into intervals and balls. Every step is a row operation on [A B].
"""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.factors.cones import SecondOrderCones
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.balls import lower_balls
from polarfit.penalties.lowering.normal_form import Lowered

# A sum this much smaller than its terms is the round-off of an exact 0.
_CANCELLED = 1e-14
# An entry that has lost more than this factor to cancellation is not divided by, so that errors stay below that.
_MOST_LOST = 4.0
# A pivot is at least this share of the largest hidden entry in its equality, as in threshold pivoting.
_LEAST_PIVOT = 0.1
# A row is copied for each variable whose sign it may settle, so a long one that many share is passed over.
_MOST_SHARED = 4
# Each round takes pivots that do not meet. Chains halve in a round or two, and what still remains gains little.
_ROUNDS = 30


def _add(first: Array, second: Array) -> Array:
    total = first + second
    return np.where(np.abs(total) < _CANCELLED * np.abs(second), 0.0, total)


def _scrambled(indices: Array) -> Array:
    """Distinct priorities in no order, so that many links of a chain beat their neighbours."""
    return indices.astype(np.int64) * 2654435761 % 2**32


def _winners(priority: Array, *claims: Array) -> Array:
    """Which candidates come first on everything that they claim."""
    best = np.full(max(claim.max(initial=0) for claim in claims) + 1, np.inf)
    for claim in claims:
        np.minimum.at(best, claim, priority.astype(float))
    return np.flatnonzero(np.all([best[claim] == priority for claim in claims], axis=0))


def _listed(factor: Factor, rows: Matrix) -> Lowered:
    return Lowered(rows.shape[1], Triplets.of(rows), (factor,), factor.holds_origin)


class _Tableau:
    """Row 0 is the linear part of h. Rows keep their places, and one that is used up is empty."""

    def __init__(self, lowered: Lowered) -> None:
        self.dim, self.factors = lowered.dim, lowered.factors
        width = lowered.matrix.shape[1]
        self.M: Matrix = Triplets.stack([Triplets.zeros(1, width), lowered.matrix], width).tocsr()
        self.M.eliminate_zeros()
        self.terms = abs(self.M)  # for each entry, the size of what was added up to make it
        height = self.M.shape[0]
        self.ends = np.full((2, height), np.nan)  # of the rows that are intervals
        self.cone = np.full(height, -1)  # for a row of a second-order cone, the row of its axis
        self.radius = np.full(height, np.nan)  # at an axis whose entry of v has been found
        self.tops = np.cumsum([1, *(factor.dim for factor in self.factors)])
        for factor, top in zip(self.factors, self.tops):
            if isinstance(factor, Intervals):
                self.ends[:, top : top + factor.dim] = factor.lower, factor.upper
            elif isinstance(factor, SecondOrderCones):
                self.cone[top : top + factor.dim] = top + factor.axes[factor.block]
        self._columns: tuple[Matrix, Array, Array] | None = None

    def _operate(self, targets: Array, sources: Array, multiples: Array, spent: Array) -> bool:
        """Add multiples of the sources to the targets, and empty the spent rows."""
        if not len(spent):
            return False
        height = self.M.shape[0]
        kept = np.delete(np.arange(height), spent)
        entries = np.r_[kept, targets], np.r_[kept, sources], np.r_[np.ones(len(kept)), multiples]
        operation = Triplets(*entries, (height, height)).tocsr()
        M, terms = operation @ self.M, abs(operation) @ self.terms
        M.sort_indices()
        at = np.repeat(np.arange(height), np.diff(M.indptr)), M.indices
        terms.sort_indices()
        size = terms[at] if M.nnz else np.zeros(0)
        real = np.abs(M.data) > _CANCELLED * size
        layout = M.indices[real], np.r_[0, np.cumsum(real)][M.indptr]
        self.M, self.terms = (sparse.csr_array((data[real], *layout), shape=M.shape) for data in (M.data, size))
        self.ends[:, spent], self._columns = np.nan, None
        return True

    def _hidden(self) -> tuple[Matrix, Array, Array]:
        """B by columns, without its row 0; that row; and which columns are accurate enough to divide by."""
        if self._columns is None:
            M, linear = self.M, self.M.indptr[1]
            lost = np.bincount(M.indices, self.terms.data > _MOST_LOST * np.abs(M.data), M.shape[1])
            cost = np.bincount(M.indices[:linear], M.data[:linear], M.shape[1])
            rest = M.data[linear:], M.indices[linear:], np.maximum(M.indptr - linear, 0)
            usable = (lost == 0) & (np.arange(M.shape[1]) >= self.dim)
            self._columns = sparse.csr_array(rest, shape=M.shape).tocsc(), cost, usable
        return self._columns

    def _short_columns(self, length: int) -> tuple[Array, Array, Array, Array]:
        """For hidden variables with so many entries: their priorities and costs, and the entries' rows and values."""
        B, cost, usable = self._hidden()
        columns = np.flatnonzero(usable & (np.diff(B.indptr) == length))
        at = B.indptr[columns] + np.arange(length)[:, None]
        return _scrambled(columns), cost[columns], B.indices[at], B.data[at]

    def fold_points(self) -> bool:
        """An interval that is a point gives a linear term."""
        rows = np.flatnonzero(self.ends[0] == self.ends[1])
        return self._operate(0 * rows, rows, self.ends[0, rows], rows)

    def solve_singles(self) -> bool:
        """cost + a v_i = 0 fixes v_i. On the axis of a cone that leaves a ball."""
        priority, cost, (rows,), (values,) = self._short_columns(1)
        v = -cost / values
        # A value outside its set means that K is empty, or nearly so, and that is for the solver to judge.
        fits = ((self.ends[0, rows] <= v) & (v <= self.ends[1, rows])) | ((self.cone[rows] == rows) & (v >= 0))
        chosen = np.flatnonzero(fits)[_winners(priority[fits], rows[fits])]
        rows, v = rows[chosen], v[chosen]
        self.radius[rows] = v
        return self._operate(0 * rows, rows, v, rows)

    def merge_pairs(self) -> bool:
        """cost + a v_i + e v_k = 0 makes two intervals one."""
        priority, cost, (i, k), (a, e) = self._short_columns(2)
        with np.errstate(invalid="ignore"):
            other = np.sort(-_add(cost, e * self.ends[:, k]) / a, axis=0)
        ends = np.array([np.maximum(self.ends[0, i], other[0]), np.minimum(self.ends[1, i], other[1])])
        fits = ends[0] <= ends[1]
        chosen = np.flatnonzero(fits)[_winners(priority[fits], i[fits], k[fits])]
        if not len(chosen):
            return False
        cost, i, k, a, e, ends = (values[..., chosen] for values in (cost, i, k, a, e, ends))
        # Measure v_i from where it leaves the least linear term: none at all for abs(x), pos(x) or max(x, -3 x).
        second = self.M[k]
        merged = self.M[i] - sparse.diags_array(a / e) @ second
        length = merged.multiply(merged).sum(axis=1)
        centre = np.clip(cost / e * merged.multiply(second).sum(axis=1) / np.where(length > 0, length, 1), *ends)
        centre = np.where(cost == 0, 0.0, centre)
        self.ends[:, i] = _add(ends, -centre)
        multiples = np.r_[-a / e, centre, -_add(cost, a * centre) / e]
        return self._operate(np.r_[i, 0 * i, 0 * i], np.r_[k, i, k], multiples, k)

    def drop_bounds(self) -> bool:
        """An interval on a variable whose sign is settled, as by t >= abs(x), gives a linear term."""
        B, _, usable = self._hidden()
        # Each of these rows, times its side, must be nonnegative.
        side = np.isneginf(self.ends[0]) * 1.0 - np.isposinf(self.ends[1]) - (self.cone == np.arange(B.shape[0]))
        row, column, value, _ = Triplets.of(B)
        own = (np.diff(self.M.indptr)[row] == 1) & ~np.isnan(self.ends[0, row])
        if not (bounds := own & usable[column]).any():
            return False
        others = ~own & (side[row] != 0) & np.isin(column, column[bounds])
        others &= np.bincount(row, others)[row] <= _MOST_SHARED
        weights = Triplets(column[others], row[others], (side[row] / np.abs(value))[others], B.shape[::-1])
        sums, rows = weights.tocsr()[column[bounds]] @ self.M, row[bounds]
        sign = np.where(np.diff(sums.indptr) == 1, sums[np.arange(len(rows)), column[bounds]], 0.0) * value[bounds]
        slope = np.where(sign > 0, self.ends[1, rows], self.ends[0, rows])
        linear = (sign != 0) & np.isfinite(slope)
        return self._operate(0 * rows[linear], rows[linear], slope[linear], rows[linear])

    def substitute(self) -> bool:
        """Solve an equality for a hidden variable, where that adds no entries."""
        B, _, usable = self._hidden()
        row, column, value, _ = Triplets.of(B)
        candidate = (self.ends[0, row] == -np.inf) & (self.ends[1, row] == np.inf) & (column >= self.dim)
        row, column, value = row[candidate], column[candidate], value[candidate]
        largest = np.zeros(B.shape[0])
        np.maximum.at(largest, row, np.abs(value))
        across, down = np.diff(self.M.indptr)[row].astype(float), np.diff(B.indptr)[column]
        good = usable[column] & (np.abs(value) >= _LEAST_PIVOT * largest[row])
        good = np.flatnonzero(good & ((across - 1) * (down - 1) < across + down))
        good = good[_winners(_scrambled(good), row[good], B.shape[0] + column[good])]
        if not len(good):
            return False
        # No pivot's equality may hold another pivot's variable.
        meets = np.array(self.M[row[good]][:, column[good]].nonzero())
        meets = good[meets[:, meets[0] != meets[1]]]
        good = np.setdiff1d(good, np.where(_scrambled(meets[0]) > _scrambled(meets[1]), meets[0], meets[1]))
        row, value = row[good], value[good]
        target, pivot, entry, _ = Triplets.of(self.M[:, column[good]])
        other = target != row[pivot]
        return self._operate(target[other], row[pivot[other]], -(entry / value[pivot])[other], row)

    def _intervals(self) -> tuple[Array, Array]:
        """The rows of intervals that are not empty, and the last entry of each."""
        rows = np.flatnonzero(~np.isnan(self.ends[0]) & (np.diff(self.M.indptr) > 0))
        return rows, self.M.data[self.M.indptr[rows + 1] - 1]

    def add_parallel(self) -> bool:
        """Intervals on multiples of one row add up."""
        rows, last = self._intervals()
        unit = self.M[rows]
        unit.data = unit.data / np.repeat(last, np.diff(unit.indptr))
        probe = np.random.default_rng(0).random(unit.shape[1])
        _, first, label = np.unique(unit @ probe, return_index=True, return_inverse=True)
        twin = first[label]
        if not len(same := np.flatnonzero(twin != np.arange(len(rows)))):
            return False
        same = same[np.diff((unit[same] != unit[twin[same]]).indptr) == 0]
        added = np.sort(self.ends[:, rows[same]] * (last[same] / last[twin[same]]), axis=0)
        total = np.array([np.bincount(twin[same], side, len(rows)) for side in added])
        self.ends[:, rows] = _add(self.ends[:, rows], total)
        return self._operate(rows[:0], rows[:0], last[:0], rows[same])

    def _box(self) -> list[Lowered]:
        """The intervals, signed and ordered as a named penalty has them, with the linear term."""
        rows, last = self._intervals()
        order = np.argsort(self.M.indices[self.M.indptr[rows]], kind="stable")
        rows, sign = rows[order], np.sign(last[order])
        M, ends = sparse.diags_array(sign) @ self.M[rows], np.sort(sign * self.ends[:, rows], axis=0) + 0.0
        columns, cost = self.M.indices[: self.M.indptr[1]], self.M.data[: self.M.indptr[1]]
        single = np.flatnonzero(np.diff(M.indptr) == 1)
        own = np.full(M.shape[1], -1)
        own[M.indices[M.indptr[single]]] = single
        unused = np.bincount(self.M.indices, minlength=M.shape[1])[columns] == 1
        if (columns < self.dim).all() and (unused | (own[columns] >= 0)).all():
            # Moving each variable's own interval keeps a product a product.
            at = own[columns[~unused]]
            ends[:, at] = _add(ends[:, at], cost[~unused] / M.data[M.indptr[at]])
            linear, points = Triplets.picking(columns[unused], M.shape[1]).tocsr(), cost[unused]
        else:
            linear, points = self.M[:1], np.ones(1)
        parts = [(Intervals(*ends), M), (Intervals(points, points), linear)]
        return [_listed(box, rows) for box, rows in parts if box.dim]

    def _cones(self) -> list[Lowered]:
        rows = np.flatnonzero(self.cone >= 0)
        solved = ~np.isnan(self.radius[self.cone[rows]])
        parts = []
        if len(at := rows[~solved]):
            parts.append(_listed(SecondOrderCones(np.unique(self.cone[at], return_counts=True)[1]), self.M[at]))
        if len(at := rows[solved & (self.cone[rows] != rows)]):
            axes, sizes = np.unique(self.cone[at], return_counts=True)
            parts.append(lower_balls(sizes, 2, self.radius[axes]).compose(self.M[at]))
        return parts

    def lowered(self) -> Lowered:
        parts = self._box() + self._cones()
        for factor, top in zip(self.factors, self.tops):
            if not isinstance(factor, Intervals | SecondOrderCones):
                parts.append(_listed(factor, self.M[top : top + factor.dim]))
        if not parts:
            return Lowered.of(Intervals.repeat(0.0, 0.0, self.dim))
        whole = Lowered.combine(parts, side_by_side=False)
        used, column = np.unique(np.r_[np.arange(self.dim), whole.matrix.column], return_inverse=True)
        matrix = whole.matrix._replace(column=column[self.dim :], shape=(whole.matrix.shape[0], len(used)))
        return Lowered(self.dim, matrix, whole.factors, whole.holds_origin)


def presolve(lowered: Lowered) -> Lowered:
    """The same set, with fewer hidden variables. Those that remain have no meaning to the caller."""
    tableau = _Tableau(lowered)
    rules = [tableau.fold_points, tableau.solve_singles, tableau.merge_pairs, tableau.substitute]
    for _ in range(_ROUNDS):
        if not (sum(rule() for rule in rules) or tableau.add_parallel() or tableau.drop_bounds()):
            break
    simple = tableau.lowered()
    return Lowered(simple.dim, simple.matrix, simple.factors, simple.holds_origin or lowered.holds_origin)
