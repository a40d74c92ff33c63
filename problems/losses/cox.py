"""Cox's partial likelihood, with Breslow's rule for ties."""

from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, as_array, dense
from polarfit.penalties.labels import in_order, read
from polarfit.problems.losses.base import Epigraph, Loss


class Cox(Loss):
    """A stage is a distinct time at which events occur. Each observation is at risk up to its own stage."""

    pointwise = is_strictly_convex = is_sum_over_rows = False
    name, latex = (
        "cox",
        r"\sum_{i : \delta_i = 1} \left(\log \sum_{j : t_j \ge t_i} e^{\eta_j} - \eta_i\right)",
    )
    divergence = "variables that the penalty leaves free separate the event times, so the likelihood is monotone"
    allows_intercept = False
    outputs = 1

    def read(self, y: Any) -> Array:
        if (columns := read(y).columns) is not None and set(columns) == {"time", "status"}:
            y = in_order(y, pd.Index(["time", "status"]), "y", axis=1)
        values = as_array(y, "y")
        if values.shape[1:] != (2,) or not np.isin(values[:, 1], (0, 1)).all():
            raise ValueError("the cox loss needs y with two columns: time, and status (1 for an event, 0 if censored)")
        time, self.events = values[:, 0], self.weights * values[:, 1]
        if not self.events.any():
            raise ValueError("y has no events: every status is 0")
        stage = np.searchsorted(np.unique(time[self.events > 0]), time, side="right") - 1
        at_risk = np.flatnonzero((stage >= 0) & (self.weights > 0))
        # Latest first, so that every risk set is a prefix of this order.
        self.order = at_risk[np.argsort(-stage[at_risk], kind="stable")]
        self.stage = stage[self.order]
        self.deaths = np.bincount(self.stage, self.events[self.order])
        self.last = np.cumsum(np.bincount(self.stage)[::-1])[::-1] - 1
        return values

    @property
    def typical_curvature(self) -> float:
        return float(self.events.sum() / self.weights.sum())

    @property
    def strata(self) -> Array:
        return self.y[:, 1]

    def rough_intercept(self) -> Array:
        return np.zeros(1)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return np.exp(predictor)

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        eta = signal / signal.std()
        return np.c_[np.ceil(10 * rng.exponential(np.exp(eta.mean() - eta))), rng.random(len(eta)) < 0.8]

    def _risks(self, eta: Array) -> tuple[Array, Array, Array]:
        """In risk order: the log risks, the logs of their running sums, and the expected events."""
        log_risk = (eta + self.felt_offset)[self.order, 0] + np.log(self.weights[self.order])
        running = np.logaddexp.accumulate(log_risk)
        totals = running[self.last]
        earlier = np.logaddexp.accumulate(np.r_[-np.inf, np.log(self.deaths[:-1]) - totals[:-1]])
        # A stage's own hazard is kept apart, so that a risk which dwarfs the others cancels exactly.
        hazard = self.deaths + np.exp(earlier + totals)
        return log_risk, running, np.exp(log_risk - totals[self.stage]) * hazard[self.stage]

    def _scatter(self, ordered: Array) -> Array:
        full = np.zeros((len(self.y), ordered.shape[1]))
        full[self.order] = ordered
        return full

    def terms(self, eta: Array) -> Array:
        log_sums = self._scatter(self._risks(eta)[1][self.last][self.stage, None])
        return self.events * (log_sums - eta - self.felt_offset)[:, 0]

    def saturated_terms(self) -> Array:
        return self.events * self._scatter(np.log(self.deaths)[self.stage, None])[:, 0]

    def held_out_deviance(self, eta: Array, train: Array, test: Array) -> float:
        """What the test rows add to the training rows' deviance (Verweij and van Houwelingen)."""
        parts = [
            (self.on(self.y[rows], self.weights[rows], self.offset[rows]), eta[rows])
            for rows in (np.r_[train, test], train)
        ]
        with_test, without = (loss.deviances(at).sum() for loss, at in parts)
        return float(with_test - without)

    def residual(self, eta: Array) -> Array:
        return self.events[:, None] - self.variance(eta)

    def variance(self, eta: Array) -> Array:
        """The expected events, which bound the Hessian's diagonal."""
        return self._scatter(self._risks(eta)[2][:, None])

    def _running_means(self, log_risk: Array, changes: Array) -> Array:
        risk = np.exp(np.maximum(log_risk - log_risk.max() + 300, -700))[:, None]
        return np.cumsum(risk * changes, axis=0) / np.cumsum(risk, axis=0)

    def hessian(self, eta: Array) -> Callable[[Array], Array]:
        log_risk, running, expected = self._risks(eta)
        log_hazard = np.log(self.deaths) - running[self.last]

        def multiply(change: Array) -> Array:
            faced = self._running_means(log_hazard, self._running_means(log_risk, change[self.order])[self.last])
            return self._scatter(expected[:, None] * (change[self.order] - faced[self.stage]))

        return multiply

    def whiten(self, eta: Array, changes: Matrix) -> Matrix:
        # Welford's update writes each risk set's variance as a sum over its members, shared by all the sets.
        log_risk, running, expected = self._risks(eta)
        ordered = dense(changes)[self.order]
        before = np.roll(self._running_means(log_risk, ordered), 1, axis=0)
        share = np.exp(np.r_[-np.inf, running[:-1]] - running)
        return self._scatter(np.sqrt(expected * share)[:, None] * (ordered - before))

    def near_edge(self, eta: Array) -> bool:
        return bool(np.ptp((eta + self.felt_offset)[self.order]) > 15)

    @property
    def _by_stage(self) -> Matrix:
        return sparse.csr_array((np.ones(len(self.stage)), (self.stage, np.arange(len(self.stage)))))

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        # Each risk set's log-sum builds on the next one's, so the model grows with n and not n^2.
        full, level = cp.vec(self.with_offset(eta), order="C"), cp.Variable(len(self.deaths), name="log_risk")
        shares = self._by_stage @ cp.exp(full[self.order] + np.log(self.weights[self.order]) - level[self.stage])
        if len(self.deaths) > 1:
            shares = shares + cp.hstack([cp.exp(cp.diff(level)), np.zeros(1)])
        return (self.deaths / unit) @ level - (self.events / unit) @ full, [shares <= 1]

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        # Each stage hands its events, and what earlier stages passed on, to its own members or to later stages.
        size, flat = self.weights.mean(), cp.vec(residual, order="C")
        expected = (self.events[self.order] - flat[self.order]) / size
        held = cp.Variable(len(self.deaths), name="held")
        passed = held - self._by_stage @ expected
        needs = [held[0] == self.deaths[0] / size, passed[-1] == 0]
        entropy = cp.sum(cp.rel_entr(expected, held[self.stage])) - np.log(self.weights[self.order]) @ expected
        if len(self.deaths) > 1:
            needs.append(held[1:] == self.deaths[1:] / size + passed[:-1])
            entropy = entropy + cp.sum(cp.rel_entr(passed[:-1], held[:-1]))
        if len(absent := np.setdiff1d(np.arange(len(self.y)), self.order)):
            needs.append(flat[absent] == 0)
        return self.less_offset(-size / unit * entropy, residual, unit), needs

    def recession(self, change: cp.Expression) -> Epigraph:
        ordered, top = change[self.order, 0], cp.Variable(len(self.deaths))
        died = np.flatnonzero(self.events[self.order])
        needs = [ordered <= top[self.stage], ordered[died] >= top[self.stage[died]]]
        return cp.sum(top[0] - ordered), needs + ([cp.diff(top) <= 0] if len(self.deaths) > 1 else [])
