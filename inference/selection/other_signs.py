"""Every stretch of a line that selects one model, for a penalty of intervals with independent rows.

The model is selected exactly where the problem restricted to it has no further zeros, and that solution is optimal for
the whole problem. So only the small restricted problem is followed, and the many knots of the other variables are not.
"""

from collections.abc import Iterator

import numpy as np
from scipy import linalg

from polarfit.inference.selection.chart import STILL, VIOLATED, Chart, distances
from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.sizes import MOST_DENSE

# A row that the earlier ones explain but for this share of its variance depends on them.
_DEPENDENT = 1e-9
# A path has a few knots for each row, and one with this many is cycling.
_KNOTS_PER_ROW = 100


class OtherSigns:
    """With t the model's nonzero rows and v their multipliers, the restricted solution has dt = rate ds - Q dv."""

    def __init__(self, chart: Chart, kinked: Array, whitened: Array) -> None:
        self.chart, self.rows, self.whitened, self.Q = chart, chart.moving[kinked], whitened, whitened @ whitened.T

    @classmethod
    def of(cls, chart: Chart) -> "OtherSigns | None":
        if (box := chart.box) is None or not (chart.is_final and chart.has_one_multiplier):
            return None
        kinked = np.flatnonzero((box.lower < box.upper)[chart.moving])
        if len(kinked) > (width := chart.rates.shape[1]) or len(kinked) * width > MOST_DENSE:
            return None
        found = cls(chart, kinked, dense(chart.rates[kinked] @ chart.inverse.root))
        factor, failed = linalg.lapack.dpotrf(found.Q)
        return None if failed or (factor.diagonal() ** 2 <= _DEPENDENT * found.Q.diagonal()).any() else found

    def walk(self, natural_pull: Array) -> Iterator[tuple[float, bool]]:
        """Ever farther points, and whether the stretch up to each selects the model."""
        chart, rows = self.chart, self.rows
        assert chart.box is not None
        pull, lower, upper = chart.scaled(natural_pull), chart.box.lower[rows], chart.box.upper[rows]
        whitened_pull = chart.inverse.root.T @ (chart.model.basis.T @ pull)
        rate, start = self.whitened @ whitened_pull, chart.witness.multiplier[rows]
        at, t, v, signs = 0.0, chart.t[rows], start.copy(), np.sign(chart.t[rows])
        for _ in range(_KNOTS_PER_ROW * (1 + len(rows))):
            zero, dv = np.flatnonzero(signs == 0), np.zeros(len(rows))
            dv[zero] = np.linalg.solve(self.Q[np.ix_(zero, zero)], rate[zero])
            dt = (rate - dv[zero] @ self.Q[zero]) * (signs != 0)
            slacks = np.where(signs, signs * t, np.where(dv > 0, upper - v, v - lower))
            closing = np.where(signs, -signs * dt, np.abs(dv))
            moves = np.where(signs, closing, closing * self.Q.diagonal()) > STILL * largest(rate)
            lengths = np.divide(np.maximum(slacks, 0), closing, out=np.full(len(rows), np.inf), where=moves)
            length = float(lengths.min(initial=np.inf))
            if not len(zero):
                low, high = self._optimal(pull, whitened_pull, at, v - start)
                if max(low, 0) < min(high, length):
                    yield at + max(low, 0), False
                    yield at + min(high, length), True
            yield at + length, False
            if length == np.inf:
                return
            at, t, v, row = at + length, t + length * dt, v + length * dv, int(np.argmin(lengths))
            t[row], signs[row] = 0, 0 if signs[row] else np.sign(dv[row])
            v[row] = v[row] if not signs[row] else upper[row] if signs[row] > 0 else lower[row]
        raise ConvergenceError('the solution could not be followed along the line; use condition="signs"')

    def _optimal(self, pull: Array, whitened_pull: Array, at: float, flips: Array) -> tuple[float, float]:
        """The offsets from `at` between which the multipliers of the model's zeros and ties are within their bounds."""
        chart, change = self.chart, np.zeros(len(self.chart.t))
        change[self.rows] = flips
        rate = chart.multiplier_rate(pull, chart.inverse.root @ whitened_pull)
        v = chart.witness.multiplier + at * rate
        if flips.any():
            v += chart.multiplier_change(0 * pull, chart.inverse.root @ -(flips @ self.whitened), change)
        assert chart.box is not None
        slacks, rates = np.r_[v - chart.box.lower, chart.box.upper - v], np.r_[rate, -rate]
        if not flips.any() and not at:  # the fit itself is optimal, whatever the round-off
            slacks = np.maximum(slacks, 0)
        if (slacks[rates == 0] < -VIOLATED * np.tile(chart.witness.dual_sizes, 2)[rates == 0]).any():
            return np.inf, -np.inf
        back, forward = distances(slacks, rates)
        return -back, forward
