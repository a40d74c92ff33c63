"""What a Cox model says beyond its coefficients: survival curves, and how well it orders the events."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_array, as_vector, as_weights
from polarfit.problems.data.tables import check_rows
from polarfit.problems.losses.cox import Cox, read_strata
from polarfit.problems.losses.cox_response import read_survival
from polarfit.problems.losses.cox_risk_sets import Stages


class Baseline(NamedTuple):
    """For each stratum, the event times and the log cumulative hazard there, at a linear predictor of 0.

    `labels` is None if there are no strata.
    """

    labels: list[Any] | None
    times: list[Array]
    log_hazards: list[Array]

    @classmethod
    def of(cls, loss: Cox, predictor: Array) -> "Baseline":
        """Breslow's estimate or, under Efron's rule, its counterpart. The predictor includes any offset."""
        from polarfit.problems.losses import cox_kernels

        sets = loss.sets
        log_risks = predictor[sets.rows] + np.log(loss.weights[sets.rows])
        totals = cox_kernels.log_totals(sets.left, sets.right, sets.factors, log_risks)[0]
        steps = np.log(sets.masses) - totals[sets.denominators] - sets.log_fractions
        steps = np.logaddexp.reduceat(steps, np.cumsum(sets.counts) - sets.counts)
        present = np.unique(loss.codes[loss.weights > 0])
        ends = np.searchsorted(sets.stages.strata, present[1:])
        labels = None if loss.labels is None else loss.labels.values.cat.categories[present].tolist()
        hazards = [np.logaddexp.accumulate(part) for part in np.split(steps, ends)]
        return cls(labels, np.split(sets.stages.times, ends), hazards)

    def _codes(self, strata: Any, count: int) -> Array:
        if self.labels is None:
            if strata is not None:
                raise ValueError("strata were given, but the model has none")
            return np.zeros(count, np.intp)
        if strata is None:
            raise ValueError("each stratum has its own baseline hazard, so pass strata= for the new rows")
        given = read_strata([strata] * count if np.isscalar(strata) else strata).values
        check_rows(count, strata=given)
        known = {label: code for code, label in enumerate(self.labels)}
        if unseen := [label for label in given.cat.categories.tolist() if label not in known]:
            raise ValueError(f"the model has not seen the stratum {unseen[0]!r}; its strata are {self.labels[:20]}")
        return np.array([known[label] for label in given.cat.categories])[given.cat.codes]

    def survival(self, predictor: Array, times: Any, strata: Any) -> Array:
        times = as_vector(np.atleast_1d(as_array(times, "times", infinite=True)), "times", infinite=True)
        log_hazards = np.empty((len(predictor), len(times)))
        for code, rows in pd.Series(predictor).groupby(self._codes(strata, len(predictor))).indices.items():
            passed = np.searchsorted(self.times[code], times, side="right")
            log_hazards[rows] = np.r_[-np.inf, self.log_hazards[code]][passed] + predictor[rows, None]
        with np.errstate(over="ignore"):
            return np.exp(-np.exp(log_hazards))


def concordant_share(y: Array, risk: Array, codes: Array, weights: Array) -> float:
    """NaN if no pair is comparable."""
    from polarfit.problems.losses import cox_kernels

    died = (y[:, -1] > 0) & (weights > 0)
    if not died.any():
        return np.nan
    stages, (distinct, ranks) = Stages.of(y, codes, died), np.unique(risk, return_inverse=True)
    # A row outlives the events from its first stage up to, but not including, the one at which it has its own.
    past = stages.last + ~died
    rivals, events = np.flatnonzero(stages.first < past), np.flatnonzero(died)
    rows, signs = np.r_[rivals, rivals, events], np.repeat([1, -1, 1], [len(rivals), len(rivals), len(events)])
    order = np.argsort(np.r_[stages.first[rivals], past[rivals], stages.last[events]], kind="stable")
    is_event = order >= 2 * len(rivals)
    if not (np.cumsum(signs[order] * ~is_event)[is_event] > 0).any():
        return np.nan
    agreeing, pairs = cox_kernels.concordant_pairs(
        ranks[rows][order], (signs * weights[rows])[order], is_event, len(distinct)
    )
    return float(agreeing / pairs)


def concordance(y: Any, risk: Any, strata: Any = None, sample_weight: Any = None) -> float:
    """Harrell's C: the share of comparable pairs in which the row that fails first has the higher risk.

    A tie in risk counts half, and two events at one time are not comparable. Pairs lie within a stratum, and
    carry the product of their weights. y is as for `cox`. The time grows as n log n.

    >>> concordance([[1, 1], [2, 1], [3, 0]], risk=[9, 1, 1])
    0.8333333333333334
    """
    values, labels = read_survival(y), None if strata is None else read_strata(strata)
    per_row = sample_weight if np.ndim(sample_weight) else None
    check_rows(count := len(values), y=y, risk=risk, strata=labels, sample_weight=per_row)
    weights = as_weights(1 if sample_weight is None else sample_weight, "sample_weight", count, infinite=False)
    codes = np.zeros(count, np.intp) if labels is None else labels.values.cat.codes.to_numpy(np.intp)
    kept = weights > 0
    found = concordant_share(values[kept], as_vector(risk, "risk", count, True)[kept], codes[kept], weights[kept])
    if np.isnan(found):
        raise ValueError("no pair of rows is comparable: concordance needs an event while another row is at risk")
    return found
