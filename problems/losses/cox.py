"""Cox's partial likelihood."""

import copy
from collections.abc import Callable
from typing import Any, Self

import cvxpy as cp
import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.caching import cached_property
from polarfit.penalties.labels import Labelled, categories, read
from polarfit.problems.data.tables import check_rows
from polarfit.problems.duality.loss_symbols import LossPiece, LossSymbols
from polarfit.problems.duality.risk_flows import least_tilted
from polarfit.problems.duality.survival import cox_piece
from polarfit.problems.losses.base import Epigraph, Loss
from polarfit.problems.losses.cox_response import read_survival
from polarfit.problems.losses.cox_risk_sets import RiskSets

# Risks within this many e-folds of the largest are added as they are. Past it, some would underflow.
_LINEAR_RANGE = 600.0
# Past this spread of the predictor, the likelihood may be monotone.
_WIDE_SPREAD = 15.0


def read_strata(strata: Any) -> Labelled:
    """A private copy of the labels. Several columns give a stratum for each combination."""
    table = read(strata)
    if isinstance(table.values, str) or not table.shape:
        raise TypeError(f"strata must hold a label for each row, such as data['centre'], not {strata!r}")
    values = table.values
    if isinstance(values, pd.DataFrame) and values.shape[1] > 1:
        values = pd.MultiIndex.from_arrays([categories(values[name], "strata") for name in values]).to_flat_index()
    return Labelled(pd.Series(categories(values, "strata")), table.rows)


class Cox(Loss):
    """The sum over events of weight * (log of the total risk of the rows at risk - eta)."""

    pointwise = is_strictly_convex = is_sum_over_rows = False
    name = "cox"
    divergence = "variables that the penalty leaves free separate the event times, so the likelihood is monotone"
    allows_intercept = False
    outputs = 1

    def __init__(self, ties: str = "breslow", labels: Labelled | None = None) -> None:
        self.ties, self.labels = self.parameters = ties, labels

    def __repr__(self) -> str:
        if self.labels is not None:
            return f"cox({self.ties!r}, <{self.labels.values.nunique()} strata>)"
        return repr(self.name) if self.ties == "breslow" else f"cox({self.ties!r})"

    @property
    def per_row(self) -> dict[str, Any]:
        return {"strata": self.labels}

    def for_rows(self, rows: Any) -> Self:
        if (labels := self.labels) is None:
            return self
        index = None if labels.rows is None else labels.rows[rows]
        return type(self)(self.ties, Labelled(labels.values.iloc[rows], index))

    def read(self, y: Any) -> Array:
        values = read_survival(y)
        check_rows(len(values), y=y, strata=self.labels)
        self.events = self.weights * values[:, -1]
        if not self.events.any():
            cause = "every event has weight 0" if values[:, -1].any() else "every status is 0"
            raise ValueError(f"y has no events: {cause}")
        self.codes = np.zeros(len(values), np.intp)
        if self.labels is not None:
            self.codes[:] = self.labels.values.cat.codes
        self.sets = RiskSets(values, self.weights, self.codes, self.ties == "efron")
        self._died = self.sets.rows[self.sets.died]
        self._event_weights, self._log_weights = self.weights[self._died], np.log(self.weights[self.sets.rows])
        return values

    def shifted(self, level: Array) -> Self:
        moved = copy.copy(self)
        moved.offset = self.offset + level
        moved.__dict__.pop("_offsets", None)
        return moved

    @cached_property
    def _offsets(self) -> Array:
        return self.felt_offset[self.sets.rows, 0]

    @property
    def typical_curvature(self) -> float:
        return float(self.events.sum() / self.weights.sum())

    @property
    def strata(self) -> Array:
        return self.y[:, -1]

    @property
    def whitened_rows(self) -> int:
        return max(len(self.y), int(self.sets.twins.max()) + 1)

    def rough_intercept(self) -> Array:
        return np.zeros(1)

    @staticmethod
    def mean(predictor: Array) -> Array:
        return np.exp(predictor)

    def simulate(self, signal: Array, rng: np.random.Generator) -> Array:
        eta = signal / signal.std()
        return np.c_[np.ceil(10 * rng.exponential(np.exp(eta.mean() - eta))), rng.random(len(eta)) < 0.8]

    def _sums(self, eta: Array) -> tuple[Callable[[], Array], Array]:
        """A function for the log of each event's node less its own predictor, and the shares of all the sums."""
        from polarfit.problems.losses import cox_kernels

        sets = self.sets
        log_risks = eta[:, 0].take(sets.rows) + self._offsets + self._log_weights
        graph, top = (sets.left, sets.right, sets.factors), log_risks.max()
        if linear := top - _LINEAR_RANGE < log_risks.min():
            log_risks -= top
            totals, shares = cox_kernels.totals(*graph, np.exp(log_risks))
        else:
            totals, shares = cox_kernels.log_totals(*graph, log_risks)

        def log_ratios() -> Array:
            nodes = totals.take(sets.denominators)
            logs = sets.by_stage(np.log(nodes) if linear else nodes)
            return logs - log_risks.take(sets.died) + self._log_weights.take(sets.died)

        return log_ratios, shares

    def _flows(self, shares: Array) -> Array:
        from polarfit.problems.losses import cox_kernels

        return cox_kernels.flows(self.sets.left, self.sets.right, shares, self.sets.node_masses)

    def _expected(self, shares: Array) -> Array:
        expected = np.zeros(len(self.y))
        expected[self.sets.rows] = self._flows(shares)[: len(self.sets.rows)]
        return expected[:, None]

    def _for_events(self, logs: Array) -> Array:
        return np.bincount(self._died, self._event_weights * logs, len(self.y))

    def terms(self, eta: Array) -> Array:
        return self._for_events(self._sums(eta)[0]())

    def value(self, eta: Array) -> float:
        return float(self._event_weights @ self._sums(eta)[0]())

    def evaluate(self, etas: Array) -> tuple[Array, Array]:
        values, residuals = np.empty(len(etas)), np.empty(etas.shape)
        for at, (log_ratios, shares) in enumerate(map(self._sums, etas)):
            values[at] = self._event_weights @ log_ratios()
            residuals[at] = self.events[:, None] - self._expected(shares)
        return values, residuals

    def saturated_terms(self) -> Array:
        return self._for_events(self.sets.by_stage(np.log(self.sets.deaths)[self.sets.stage]))

    def held_out_deviance(self, eta: Array, train: Array, test: Array) -> float:
        return self.held_out(train, test)(eta)

    def held_out(self, train: Array, test: Array) -> Callable[[Array], float]:
        """What the test rows add to the training rows' deviance (Verweij and van Houwelingen)."""
        both, alone = [
            self.on(self.y, self.weights * np.bincount(rows, minlength=len(self.y)), self.offset)
            for rows in (np.r_[train, test], train)
        ]
        saturated = both.saturated_terms().sum() - alone.saturated_terms().sum()
        return lambda eta: float(2 * (both.value(eta) - alone.value(eta) - saturated))

    def residual(self, eta: Array) -> Array:
        return self.events[:, None] - self.variance(eta)

    def variance(self, eta: Array) -> Array:
        """The expected events, which bound the Hessian's diagonal."""
        return self._expected(self._sums(eta)[1])

    def _curvature(self, eta: Array) -> tuple[Array, Array]:
        """The shares and strengths of the sums.

        The variance of a change over a union is that within its two sides plus that between them. So the Hessian
        has a term of rank one for each sum, whose strength is the mass that flows through it times both shares.
        """
        shares = self._sums(eta)[1]
        return shares, self._flows(shares)[-len(shares) :] * shares[:, 0] * shares[:, 1]

    def hessian(self, eta: Array) -> Callable[[Array], Array]:
        from polarfit.problems.losses import cox_kernels

        graph = self.sets.left, self.sets.right, *self._curvature(eta), self.sets.rows
        return lambda change: cox_kernels.hessian_product(*graph, change[:, 0].astype(float))[:, None]

    def whiten(self, eta: Array, changes: Matrix) -> Matrix:
        from polarfit.problems.losses import cox_kernels

        sets, (shares, strengths) = self.sets, self._curvature(eta)
        roots, columns = np.sqrt(np.bincount(sets.twins, strengths)), np.ascontiguousarray(dense(changes).T, float)
        whitened = np.zeros((len(columns), max(len(self.y), len(roots))))
        cox_kernels.whiten(sets.left, sets.right, shares, roots, sets.rows, columns, whitened)
        return whitened.T

    def near_edge(self, eta: Array) -> bool:
        return bool(np.ptp(eta[self.sets.rows, 0] + self._offsets) > _WIDE_SPREAD)

    def _with_nodes(self, leaves: cp.Expression, name: str) -> cp.Expression:
        return cp.hstack([leaves, cp.Variable(self.sets.edges.into.shape[0], name=name)])

    def epigraph(self, eta: cp.Expression, unit: float) -> Epigraph:
        # Each node's log total builds on those below it, so the model grows with n and not n^2.
        sets, edges, full = self.sets, self.sets.edges, cp.vec(self.with_offset(eta), order="C")
        logs = self._with_nodes(full[sets.rows] + self._log_weights, "log_risk")
        shares = edges.into @ cp.exp(logs[edges.children] + edges.log_factors - logs[edges.parents])
        value = (sets.masses / unit) @ (logs[edges.denominators] + sets.log_fractions) - (self.events / unit) @ full
        return value, [shares <= 1]

    def conjugate(self, residual: cp.Expression, unit: float) -> Epigraph:
        # Each node hands its own events, and what it is handed, to the nodes below it.
        sets, edges, size, flat = self.sets, self.sets.edges, self.weights.mean(), cp.vec(residual, order="C")
        leaves, flow = len(sets.rows), cp.Variable(len(edges.parents), name="flow")
        held = np.bincount(edges.denominators, sets.masses / size, edges.out_of.shape[0]) + edges.out_of @ flow
        needs = [held[:leaves] == (self.events[sets.rows] - flat[sets.rows]) / size, held[leaves:] == edges.into @ flow]
        prior = edges.log_factors + self._log_weights @ edges.out_of[:leaves]
        entropy = cp.sum(cp.rel_entr(flow, held[edges.parents])) - prior @ flow
        if len(absent := np.setdiff1d(np.arange(len(self.y)), sets.rows)):
            needs.append(flat[absent] == 0)
        value = (sets.masses @ sets.log_fractions - size * entropy) / unit
        return self.less_offset(value, residual, unit), needs

    def feasible_residual(self, residual: Array) -> Array:
        """No row expects fewer than 0 events. `conjugate_value` is -inf if a condition that joins the rows fails."""
        return np.minimum(residual, self.events[:, None])

    def conjugate_value(self, residual: Array) -> float:
        return least_tilted(self, self.sets, self._curvature, residual)

    def recession(self, change: cp.Expression) -> Epigraph:
        edges, top = self.sets.edges, self._with_nodes(change[self.sets.rows, 0], "top")
        drops = top[edges.parents] - top[edges.children]
        return cp.sum(drops), [drops >= 0, top[self.sets.died] >= top[edges.denominators]]

    def in_symbols(self, at: LossSymbols) -> LossPiece:
        strata = None if self.labels is None else self.codes
        return cox_piece(at, self.y.shape[1] == 3, strata, self.ties == "efron")


def with_strata(loss: Loss, strata: Any) -> Loss:
    """A loss that was chosen before the rows were known, as an estimator's or a formula's is, with their strata."""
    if strata is None:
        return loss
    if not isinstance(loss, Cox) or loss.labels is not None:
        raise ValueError(f"a model with strata needs the Cox loss, with no strata of its own, not {loss!r}")
    return cox(loss.ties, strata)


def cox(ties: str = "breslow", strata: Any = None) -> Cox:
    """Cox's partial likelihood. y has the columns (time, status), or (start, stop, status) for rows at risk over
    (start, stop]. It may also be a scikit-survival structured array.

    Args:
        ties: "breslow", as in glmnet, or "efron", as in R's `coxph`.
        strata: a label for each row, or several columns of them. Each stratum has its own baseline hazard.

    >>> import polarfit as pf
    >>> y = [[1, 1], [1, 1], [2, 1], [3, 0]]
    >>> pf.Problem([[1], [0], [1], [0]], y, pf.lasso(1), cox("efron")).solve(0).coef.round(4)
    array([0.6931])
    """
    if not isinstance(ties, str) or ties not in ("breslow", "efron"):
        raise ValueError(f'ties must be "breslow" or "efron", not {ties!r}')
    return Cox(ties, None if strata is None else read_strata(strata))
