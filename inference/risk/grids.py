"""Continue a default grid of lam for as long as a smaller lam can matter."""

from collections.abc import Iterator, Sequence

import numpy as np

from polarfit.penalties.arrays import EPS, Array
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.problems.fit import Fit
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem

# A curve has turned once the fit has spent all but this share of the room that it had at the best lam.
_SHARE_LEFT = 0.1
# A gain of less than this many standard errors does not move the best lam.
_FAINT_GAIN = 0.01
# A deviance that keeps this share of its value over a decade of lam may be near a positive floor.
_STALLED = 0.5
# No test could tell two likelihoods apart whose deviances differ by this much.
_FAINT_DEVIANCE = 0.01
# Round-off in a deviance, relative to itself, and in an exact fit's, relative to the null model's.
_ROUND_OFF, _EXACT_FIT = 1e-12, 1e-20
# This many fits share a pass over X. More would only cost memory.
_BATCH = 25


def decades_below(lams: Array) -> Iterator[Array]:
    """The continuation of a geometric grid, a decade at a time, down to the round-off of its first value."""
    step = lams[1] / lams[0] if len(lams) > 1 else 0.1
    steps, last = step ** np.arange(1, np.ceil(np.log(0.1) / np.log(step)) + 1), lams[-1]
    while last > EPS * lams[0]:
        yield last * steps
        last *= steps[-1]


def _deviances(problem: Problem, fits: Sequence[Fit]) -> Array:
    """With the part of the ridge that does not follow lam, so that they never rise as lam falls."""
    objective = fits[0].problem.program.objective
    xs = np.array([fit.solution.x[: objective.size] for fit in fits])
    shrinkage = np.array([2 * problem.program.objective.ridge_value(x) for x in xs])
    return shrinkage + [objective.loss.deviances(eta).sum() for eta in objective.predictors(xs)]


class Room:
    """How far the deviance could still fall below that of each fit along a path.

    A curve alone cannot tell its minimum from a plateau, on which the large columns are in and the small ones
    have yet to enter. The room can, since it stays large on a plateau.
    """

    def __init__(self, problem: Problem) -> None:
        self.problem, self.lams, self.deviances = problem, np.zeros(0), np.zeros(0)
        self._floor: float | None = None

    def extend(self, path: Path) -> range:
        """Take in fits at smaller lams. Returns their positions."""
        self.lams, starts = np.append(self.lams, path.lams), range(0, len(path), _BATCH)
        found = [_deviances(self.problem, path.fits[at : at + _BATCH]) for at in starts]
        self.deviances = np.hstack([self.deviances, *found])
        return range(len(self.lams) - len(path), len(self.lams))

    def _least_deviance(self) -> float:
        # A likelihood may have no maximum, and no grid goes below the round-off of its first lam.
        lam = 0.0 if self.problem.loss.divergence is None else EPS * self.lams[0]
        try:
            return float(_deviances(self.problem, [self.problem.solve(lam)])[0])
        except NoMinimizerError:
            return -np.inf
        except ConvergenceError as error:
            # It only says where to stop, so it needs no certificate. A floor that is too low lengthens the search.
            found = np.inf if error.fit is None else _deviances(self.problem, [error.fit])[0]
            return found if found < self.deviances.min() else min(0.0, 2 * self.deviances.min())

    def _up_to(self, last: int) -> Array:
        """The room at each fit. The unpenalized fit can be costly, so 0 stands in until the deviance stalls."""
        earlier = self.deviances[self.lams >= 10 * self.lams[last]]
        stalls = len(earlier) and self.deviances[last] > _STALLED * earlier[-1]
        # The least value of a user's own loss may be unknown, and below 0.
        if self._floor is None and (stalls or self.deviances[last] < -_ROUND_OFF * abs(self.deviances[0])):
            self._floor = self._least_deviance()
        return self.deviances[: last + 1] - (self._floor or 0.0)

    def saturated(self, last: int) -> bool:
        """Whether every smaller lam gives the same fit, for all purposes."""
        loss, room = self.problem.loss, self._up_to(last)[last]
        if (
            loss.divergence is not None
            and room <= _FAINT_DEVIANCE * loss.weights.sum() / self.problem.program.observations
        ):
            return True
        return bool(room <= _ROUND_OFF * abs(self.deviances[last]) + _EXACT_FIT * abs(self.deviances[0]))

    def turned(self, last: int, curve: Array, stderr: Array) -> bool:
        """Whether the curve has stopped improving, while the fit went most of the way to the unpenalized one."""
        curve = np.where(np.isnan(curve), np.inf, curve)[: last + 1]
        best = int(np.argmin(curve))
        spread = stderr[best] if np.isfinite(stderr[best]) else _FAINT_GAIN * abs(curve[best])
        room = self._up_to(last)
        return bool(room[last] <= _SHARE_LEFT * room[np.argmax(curve <= curve[best] + _FAINT_GAIN * spread)])
