"""Paths for products of intervals and balls, under any loss.

Three nested sets keep the work down. Newton's method runs on a working set. Its solution is checked against
a pool of likely blocks at each lam, and against all of X once for several lam.
"""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from polarfit.penalties.arrays import Array, largest, times
from polarfit.problems.engines.active_set.hessians import Factored
from polarfit.problems.engines.active_set.newton import NOISE, BlockNewton
from polarfit.problems.engines.active_set.subproblem import Subproblem
from polarfit.problems.engines.base import Batch
from polarfit.problems.engines.kernels.float32 import unit_rows
from polarfit.problems.objective import Objective
from polarfit.problems.separable import Blocks, Layout, evaluate, near_bounds

# All of X is checked once for this many lam, which turns products with vectors into one with a matrix.
_BATCH = 17
# A loss that is not quadratic is followed down in steps of this ratio, to this share of lambda_max at most.
_STRIDE, _LOWEST = 0.6, 1e-5
# A batch holds at most this many coefficients.
_BATCH_ENTRIES = 4_000_000
# Shares of lam. Single precision cannot tell a force at the first from its bound, and an extrapolated one counts from
# the second. Blocks enter with it from the third, which is lower where they are cheap, and join the pool from the last.
_AT_BOUND, _EXPECTED, _CLOSE, _IN_POOL = 0.9999, 0.98, (0.97, 0.9), 0.25
# The working set grows by at most this many blocks, or its own size.
_LEAST_GROWTH = 30
# With fewer entries of X, choosing a pool costs more than screening all of it.
_WORTH_A_POOL = 200_000


def gram_path(
    H: Array, pull: Array, blocks: Blocks, lams: Array, ridges: Array, tolerance: Array
) -> tuple[Array, list[bool]]:
    """The lasso at each lam from X'X and X'y alone, and whether its active columns are clearly independent."""
    factored, count = Factored(H), len(pull)
    lower, upper = times(lams[:, None], blocks.lower[:count]), times(lams[:, None], blocks.upper[:count])
    xs, x, force = np.empty((len(lams), count)), np.zeros(count), pull.copy()
    independent = []
    for row, (before, ridge) in enumerate(pairwise([0.0, *ridges.tolist()])):
        if change := ridge - before:
            factored.shift(change)
            force -= change * x
        factored.minimize(x, force, lower[row], upper[row], tolerance)
        xs[row] = x
        independent.append(factored.is_independent)
    return xs, independent


class _Pool:
    """The blocks that are screened at every lam. Single precision is enough for that, and halves the traffic."""

    def __init__(self, objective: Objective, layout: Layout, blocks: Array) -> None:
        self.blocks, self.layout, k = blocks, layout.subset(blocks), objective.outputs
        self.variables = self.layout.variables
        features, place = np.unique(self.variables // k, return_inverse=True)
        self._slots, self._norms = place * k + self.variables % k, np.ones(len(self.variables))
        if objective.design.is_sparse:
            self._columns = objective.feature_columns(features)
            return
        norms = objective.norms[features] + (objective.norms[features] == 0)
        self._columns, self._norms = np.empty((objective.design.rows, len(features)), np.float32, "F"), norms[place]
        design, own = objective.design, features[features < objective.design.width]
        unit_rows(design.stored, own, design.centre[own], 1 / (design.scale[own] * norms[: len(own)]), self._columns.T)
        self._columns[:, len(own) :] = 1 / norms[len(own) :]  # the intercept

    def forces(self, residual: Array) -> Array:
        size = largest(residual) or 1.0
        return (
            size * self._norms * (self._columns.T @ (residual / size).astype(self._columns.dtype)).ravel()[self._slots]
        )


def _strongest(scores: Array, eligible: Array, count: int) -> Array:
    found = np.flatnonzero(eligible)
    return found if len(found) <= count else found[np.argpartition(-scores[found], count)[:count]]


class ProductPath:
    def __init__(self, objective: Objective, layout: Layout, start: Array | None = None) -> None:
        self.objective, self.layout = objective, layout
        self.working = Subproblem(objective, layout)
        self.newton = BlockNewton(self.working)
        self.history: list[tuple[float, Array]] = []
        self._whole: _Pool | None = None
        if start is not None:
            self.working.add(np.flatnonzero(layout.lengths(start[layout.variables])))
            self.working.move_to(start[self.working.variables])

    def _admit(self, pool: _Pool, forces: Array, lam: float) -> bool:
        """If some block's force is at its bound, add it, and to save later calls those that are close."""
        reach, working = pool.layout.critical_lams(forces), self.working
        reach[working.chosen[pool.blocks]] = 0
        if not (reach > _AT_BOUND * lam).any():
            return False
        close = reach > _CLOSE[working.is_linear] * lam
        working.add(pool.blocks[_strongest(reach, close, max(_LEAST_GROWTH, len(working.blocks)))])
        return True

    def _extrapolate(self, lam: float) -> None:
        """Continue the last solutions as a polynomial in log lam, for the blocks that stay clear of 0."""
        working, past = self.working, self.history[-3:]
        lams = np.array([entry[0] for entry in past])
        if len(past) < 2 or working.is_linear or not lam or (np.diff(lams) >= 0).any():
            return
        if lams[-1] / lam > (lams[-2] / lams[-1]) ** 2:
            return
        xs, t = np.array([np.pad(x, (0, len(working.x) - len(x))) for _, x in past]), np.log(lams / lam)
        line = xs[-1] - t[-1] * (xs[-1] - xs[-2]) / (t[-1] - t[-2])
        curve = np.linalg.solve(np.vander(t, increasing=True).T, np.eye(len(t))[0]) @ xs
        lived = np.all([working.lengths(x) != 0 for x in xs], axis=0)[working.owner]
        self.newton.search(
            (np.where(lived, curve, line) - working.x) * (working.lengths(working.x) != 0)[working.owner],
            working.rays(),
        )

    def _approach(self, pool: _Pool, lam: float, expected: Array) -> Array:
        """Come down to lam by rough solves, since a far one can admit more columns than the loss has curvature for."""
        working, last = self.working, self.history[-1][0] if self.history else np.inf
        if working.is_quadratic or not lam or lam >= _STRIDE**2 * last:
            return expected
        reach = pool.layout.critical_lams(expected := pool.forces(working.residual))
        level = min(largest(reach[np.isfinite(reach) & ~working.chosen[pool.blocks]]), last)
        lowest = max(lam / _STRIDE**0.5, _LOWEST * level)
        while (level := level * _STRIDE) > lowest:
            working.set_lam(level)
            self._admit(pool, expected, level)
            self.newton.solve(rough=True)
            expected, self.history = pool.forces(working.residual), []
        return expected

    def _solve(self, pool: _Pool, lam: float, expected: Array) -> Array:
        """Solve at lam over the pool, whose `expected` forces suggest what will enter. Returns the actual forces."""
        working = self.working
        expected = self._approach(pool, lam, expected)
        working.set_lam(lam)
        self._extrapolate(lam)
        self._admit(pool, expected, _EXPECTED * lam)
        # Finishing before the working set is complete would waste Newton steps, unless one step is all it takes.
        rough = not self.history and not working.is_linear
        while True:
            converged = self.newton.solve(rough)
            forces = pool.forces(working.residual)
            if not self._admit(pool, forces, lam) or not converged:
                if not rough:
                    self.history = [*self.history[-2:], (lam, working.x)]
                    return forces
                rough = False

    def _choose_pool(self, forces: Array, lam: float) -> _Pool:
        layout, working = self.layout, self.working
        reach = layout.critical_lams(forces[layout.variables])
        reach[working.chosen] = np.inf
        count = 4 * len(working.blocks) + 100 + len(reach) // 100
        if 4 * count > len(reach) or self.objective.design.entries < _WORTH_A_POOL:
            self._whole = self._whole or _Pool(self.objective, layout, np.arange(len(reach)))
            return self._whole
        return _Pool(self.objective, layout, np.sort(_strongest(reach, reach > _IN_POOL * lam, count)))

    def _point(self) -> Array:
        x = np.zeros(self.objective.size)
        x[self.working.variables] = self.working.x
        return x

    def run(self, lams: Array, ridges: Array) -> Iterator[Batch]:
        """Solutions in batches, with the evaluation that shows them to be optimal over all blocks."""
        objective, working, layout = self.objective, self.working, self.layout
        forces = earlier = objective.forces(working.residual).ravel()
        blocks_are_variables = np.array_equal(layout.variables, np.arange(len(layout.sizes)))
        done, previous_lams = 0, [np.nan, np.nan]
        while done < len(lams):
            pool = self._choose_pool(forces, lams[min(done + _BATCH, len(lams)) - 1])
            length = min(_BATCH * (2 if pool is self._whole else 1), _BATCH_ENTRIES // objective.size)
            batch = lams[done : done + max(1, length)]
            recent, rows = [earlier[pool.variables], forces[pool.variables]], []
            for lam, ridge in zip(batch.tolist(), ridges[done:].tolist()):
                if ridge != working.ridge_level:
                    working.set_ridge(ridge)
                with np.errstate(invalid="ignore", divide="ignore"):
                    ahead = np.divide(lam - previous_lams[1], previous_lams[1] - previous_lams[0])
                expected = recent[1] + (ahead if 0 <= ahead <= 2 else 0) * (recent[1] - recent[0])
                recent, previous_lams = [recent[1], self._solve(pool, lam, expected)], [previous_lams[1], lam]
                rows.append((self._point(), working.eta, working.chosen.copy(), self.newton.is_independent))
            xs, etas, chosen, independent = map(np.array, zip(*rows))
            at = evaluate(objective, xs, ridges[done : done + len(batch)], etas)
            suspects = ~chosen[0]
            if blocks_are_variables:
                suspects &= near_bounds(batch, at.forces, layout.lower, layout.upper)
            part = layout.subset(suspects := np.flatnonzero(suspects))
            reach = part.critical_lams(at.forces[:, part.variables])
            missed, good = (reach > batch[:, None] * (1 + 10 * NOISE)) & ~chosen[:, suspects], len(batch)
            if missed.any():
                good = int(np.argmax(missed.any(axis=1)))
                working.add(
                    suspects[
                        _strongest(np.fmax.reduce(reach), missed.any(axis=0), max(_LEAST_GROWTH, len(working.blocks)))
                    ]
                )
                working.move_to(xs[good][working.variables])
                self.history, previous_lams = [], [np.nan, np.nan]
            last = min(good, len(batch) - 1)
            earlier, forces = (at.forces[last - 1] if last else forces), at.forces[last]
            if good:
                yield Batch(batch[:good], xs[:good], at.first(good), independent[:good].tolist())
            done += good
