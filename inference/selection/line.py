"""The values of a statistic that would have given the same selection, with the rest of y held fixed."""

from collections.abc import Iterator
from functools import partial
from typing import cast

import numpy as np

from polarfit.inference.selection.chart import Chart
from polarfit.inference.selection.model import Model
from polarfit.inference.selection.other_signs import OtherSigns
from polarfit.inference.selection.search import BEND, RESOLUTION, Step, extrapolated, follow
from polarfit.penalties.arrays import Array, largest
from polarfit.problems.fit import Fit
from polarfit.problems.losses import Loss
from polarfit.problems.problem import Problem
from polarfit.problems.specification import with_program

# The next piece is entered this far past the end of the last, so that the solver does not meet the knot itself.
_PAST = 10 * RESOLUTION
# The first step of a search by solves, which gives the slope, and the second.
_FIRST_STEP, _SECOND_STEP = 1e-3, 0.5


def _moved(fit: Fit, change: Array) -> Model:
    """The selection when y gains `change`."""
    program = fit.problem.program
    problem = with_program(fit.problem, program.derived(loss=program.loss.shifted(-change)))
    return Model(cast(Problem, problem).solve(fit.lam))


def _length(loss: Loss, change: Array) -> float:
    return float(np.linalg.norm(np.sqrt(loss.w) * change))


def _correlations(model: Model) -> Array:
    """The gradient for columns of length 1, which has the units of y."""
    objective = model.fit.problem.program.objective
    norms = np.repeat(objective.norms, objective.outputs)
    return objective.gradient(model.fit.solution.x[: objective.size]) / np.where(norms > 0, norms, np.inf)


def _solve_at(model: Model, change: Array, floor: float, at: float, inside: list[Step]) -> Step:
    other = _moved(model.fit, at * change)
    trace, same = _correlations(other), model.same_as(other)
    if not same or len(inside) < 2:
        return Step(at, same, trace)
    return Step(at, True, trace, largest(trace - extrapolated(inside, at)[0]) / (BEND * max(largest(trace), floor)))


def _by_solves(model: Model, change: Array) -> Iterator[float]:
    """The points of `follow`, for any K."""
    step_to = partial(_solve_at, model, change, _PAST * _length(model.fit.problem.loss, change))
    start = [Step(0.0, True, _correlations(model))]
    if (first := step_to(_FIRST_STEP, start)).inside:
        return follow([*start, first], step_to, _SECOND_STEP)
    return follow(start, step_to, _FIRST_STEP)


class Side:
    """The stretches on one side of the observed value, found only as far as they are needed."""

    def __init__(self, walk: Iterator[tuple[float, bool]], unit: float = 1.0) -> None:
        self._walk, self.reach = ((unit * reach, same) for reach, same in walk), 0.0
        self.stretches: list[tuple[float, float]] = []

    def extend(self, distance: float) -> bool:
        """Explore up to a distance. Returns whether that found more."""
        before = list(self.stretches)
        while self.reach < distance:
            start, (self.reach, same) = self.reach, next(self._walk, (np.inf, False))
            if same and self.stretches and self.stretches[-1][1] == start:
                start = self.stretches.pop()[0]
            if same and start < self.reach:
                self.stretches.append((start, self.reach))
        return self.stretches != before


class Lines:
    """Lines through y along the fitted values of a model. With `whole`, every piece that selects it counts."""

    def __init__(self, model: Model, whole: bool) -> None:
        self.model, self.whole, self.chart = model, whole, Chart.of(model, within=True)
        if self.chart is None and not model.fit.problem.loss.is_quadratic:
            raise ValueError("the fit is degenerate at this lam, so its selection has no normal approximation")
        self.other_signs = OtherSigns.of(self.chart) if whole and self.chart is not None else None

    def _walk(self, change: Array, pull: Array, points: Iterator[float] | None) -> Iterator[tuple[float, bool]]:
        """Ever farther points, and whether the stretch up to each selects the model."""
        model, chart, origin, same = self.model, self.chart, 0.0, True
        while True:
            end = origin
            for reach in _by_solves(model, change) if points is None else points:
                yield (end := origin + reach), same
            if not self.whole and (chart is None or chart.is_final):
                return
            origin, last = end + _PAST * max(1.0, end), model
            model = _moved(self.model.fit, origin * change)
            if not (same := self.model.same_as(model)) and not self.whole:
                return
            # A chart that ended while its model held would only do so again.
            chart = None if last.same_as(model) else Chart.of(model, within=same)
            points = None if chart is None else chart.along(pull)[1]

    def sides(self, change: Array, pull: Array) -> tuple[Side, Side]:
        """Below and above the observed value, in multiples of a change of y, which changes X'y by `pull`."""
        if self.other_signs is not None:
            return Side(self.other_signs.walk(-pull)), Side(self.other_signs.walk(pull))
        # The search needs a unit that is no coarser than y itself, whatever sigma was given.
        loss = self.model.fit.problem.program.objective.loss
        unit = min(loss.residual_size() / _length(loss, change), 1.0) or 1.0
        change, pull = unit * change, unit * pull
        below, above = (None, None) if self.chart is None else self.chart.along(pull)
        return Side(self._walk(-change, -pull, below), unit), Side(self._walk(change, pull, above), unit)
