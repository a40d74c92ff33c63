"""Engines for denoising, where X is the identity and K has a structure that pays."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np
from scipy.optimize import isotonic_regression

from polarfit.penalties.arrays import frozen, times
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE, Evidence, Rates, certify
from polarfit.penalties.solver.program import Point
from polarfit.problems.engines import signals
from polarfit.problems.engines.finishing import finish, finish_product, is_settled
from polarfit.problems.fit import Fit

if TYPE_CHECKING:
    from polarfit.problems.problem import Problem


def _solve_chain(problem: Problem, lam: float, interval: Chain) -> Fit:
    from polarfit.penalties.prox.chain import complete, fuse

    y, (lower, upper) = (
        np.ascontiguousarray(problem.levelled_loss.target[:, 0]),
        times(lam, np.reshape(interval, (2, 1))),
    )
    if np.isinf(lower) != np.isinf(upper) and 0 in interval:
        x = isotonic_regression(y, increasing=interval[1] == 0).x
    else:
        x = fuse(y, lower, upper)
    v, lag, places, found = np.empty(len(y)), np.zeros(len(y)), np.empty(len(y), np.intp), np.empty((len(y), 2))
    objective, count = complete(y, lower, upper, x, v, places, found)
    places, (imbalance, terms), value = places[:count], found[:count].T, np.array([objective])
    # X is the identity, so a lag cancels the imbalance. It need only be within the round-off of x, or the tolerance.
    lag[places], terms = imbalance, terms + 5 * ROUND_OFF / TOLERANCE * np.abs(y[places])
    evidence = Evidence(x[places][None], np.abs(imbalance)[None], terms[None], value, value, value)
    if is_settled(certificate := certify(evidence, Rates(curvature=1.0))[0]):
        return Fit(problem, lam, "chain", certificate, frozen(x), frozen(v[:-1]), lag)
    return finish(problem, lam, "chain", Point(x, v[:-1]))


def solve_structured(problem: Problem, lam: float, previous: Fit | None) -> Fit | None:
    """The fit, if one of these engines applies."""
    if not problem.is_denoising:
        return None
    y, large = np.ascontiguousarray(problem.levelled_loss.target[:, 0]), problem.p > 2000
    match problem.K.structure:
        case Chain() as chain:
            return _solve_chain(problem, lam, chain)
        case LinearTrend(positions) if lam:
            point = signals.linear_trend(y, positions, lam, previous.point if previous else None)
            return finish(problem, lam, "knots", point, on_face=large)
    form, box = problem.form, problem.form.box
    if (plan := problem.prox_plan) is not None and not (plan.by_cuts and problem.p <= 30):
        x, v = plan.prox(y, lam)
        if problem.blocks is not None:
            return finish_product(problem, np.array([lam]), "prox", x[None])[0]
        if plan.by_cuts:
            return finish(problem, lam, "cuts", Point(x, v, y - x - form.A.T @ v), on_face=large)
        return finish(problem, lam, "prox", Point(x, v), on_face=large or not form.C.has_small_faces)
    if lam and box and box.bounded and (box.lower < box.upper).all() and (width := signals.bandwidth(form)):
        with np.errstate(all="ignore"):
            return finish(problem, lam, "banded", signals.banded(y, form.A, lam * box.lower, lam * box.upper, width))
    return None
