"""The solution on one face, as y moves along a line.

On the face, the penalty is linear but for its nonzero Euclidean balls. So the solution is linear in y for a polyhedral
K, and otherwise follows from Newton's method in the few variables of the face. It stays optimal while the zeros and
ties have a multiplier. Where that is not unique, a proximal step or a linear program decides, and neither needs X.
"""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy import sparse
from scipy.optimize import linprog
from scipy.sparse.linalg import splu

from polarfit.inference.selection.model import Model, dense_columns
from polarfit.inference.selection.search import BEND, Step, follow
from polarfit.inference.selection.unpenalized import Inverse
from polarfit.penalties.arrays import Array, dense, largest
from polarfit.penalties.caching import cached_property
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.prox.plan import plan
from polarfit.problems.problem import Problem

# A violation of optimality counts from this share of the multiplier's size, which is above the certificate's.
VIOLATED = 1e-9
# A rate below this share of the largest is round-off.
STILL = 1e-12
# Newton's method converges quadratically, so after a turn this small the next would be round-off.
_SETTLED, _MOST_ITERATIONS = 1e-7, 8
# The proximal operator works in one unit for all variables, so it resolves only sizes within this ratio.
_EVEN = 1e3
# Its step is at least this share of the coefficients, so that their round-off stays well below a violation.
_LEAST_STEP = 1e-5
_OPTIMAL, _UNBOUNDED = 0, 3  # statuses of linprog


def distances(slacks: Array, rates: Array) -> list[float]:
    """How far back, and how far forward, all of slacks + distance * rates stay nonnegative."""
    return [float(np.min(slacks[to] / np.abs(rates[to]), initial=np.inf)) for to in (rates > 0, rates < 0)]


class Chart:
    """Everything is in the units of the witness's program, and is measured from the fit.

    Attributes:
        is_final: whether the model surely changes where the chart ends. Hidden variables can carry it farther.
    """

    def __init__(self, model: Model, within: bool) -> None:
        """`within` promises that y moves along the fitted values of this model only."""
        self.model, self.witness, self.program = model, model.witness, model.program
        self.objective = model.fit.problem.program.objective
        self.is_final = self.program.lead == len(self.program.units)
        self.root = self.program.root(self.witness.point.x, model.basis)
        has_ridge = bool(self.objective.ridge) or model.fit.problem.program.ridge_matrix is not None
        C, zero = self.program.C, np.zeros(self.program.C.dim, dtype=bool)
        zero[model.rows.indices[model.rows.indptr[:-1][np.diff(model.rows.indptr) == 1]]] = True
        self.moving = np.flatnonzero(~zero)
        self.t, self.rates = self.witness.t * ~zero, self.program.M[self.moving] @ model.basis
        self.is_round = np.repeat([isinstance(f, Balls) for f in C.factors], [f.dim for f in C.factors])[self.moving]
        self.round = self.moving[self.is_round]
        # Such a move leaves the residual, and so the multiplier, as it is.
        self.keeps_multiplier = within and not has_ridge and not len(self.round)
        self.has_one_multiplier = model.rows.shape[0] + model.basis.shape[1] == len(self.program.units)

    @classmethod
    def of(cls, model: Model, within: bool) -> "Chart | None":
        """The chart, if it can tell by itself where it ends."""
        factors = model.program.C.factors
        if model.fit.solution.witness_lam or not all(f.polyhedral or isinstance(f, Balls) for f in factors):
            return None
        chart = cls(model, within)
        checks = chart.keeps_multiplier or chart.has_one_multiplier or chart.box or chart._prox
        return chart if checks and not chart.inverse.null.size else None

    @cached_property
    def inverse(self) -> Inverse:
        """Of the Hessian on the face. With balls, only its rank matters."""
        root = self.root
        if len(self.round):
            root = np.vstack([dense_columns(root), self._across(self._rays)])
        return Inverse.of(root, np.ones(root.shape[1]))

    @cached_property
    def _balls(self) -> Balls:
        """Those that are not 0."""
        blocks, sizes = np.unique(self.program.C.block[self.round], return_counts=True)
        return Balls(sizes, self.program.C.extents[blocks])

    @cached_property
    def _rays(self) -> Array:
        multiplier = self.witness.multiplier[self.round]
        return multiplier / self._balls.norms(multiplier)[self._balls.block] if len(self.round) else multiplier

    @cached_property
    def _round_rates(self) -> Array:
        return dense_columns(self.rates[np.flatnonzero(self.is_round)])

    def _across(self, rays: Array) -> Array:
        """The rates of the balls' rows, less their parts along the balls' directions."""
        along = self._balls.block_sum(self._round_rates.T * rays).T
        return self._round_rates - rays[:, None] * along[self._balls.block]

    @cached_property
    def _gram(self) -> Array:
        return dense(self.root.T @ self.root)

    @cached_property
    def _multipliers(self) -> Callable[[Array], Array]:
        """From a change of the gradient to the change of v on the pinned rows that cancels it."""
        solve = splu(sparse.hstack([self.model.pinned.T, self.model.basis], format="csc")).solve
        rows = self.model.rows.T
        return lambda gradient: rows @ solve(-gradient)[: rows.shape[1]]

    @cached_property
    def _prox(self) -> Callable[[Array, float], Array] | None:
        """The penalty's proximal operator, where it can judge optimality, and is not slower than a linear program."""
        program = self.model.fit.problem.program
        units, extents = self.program.units[: program.coef_count], program.form.C.extents
        even = all(not sizes.size or sizes.max() <= _EVEN * sizes.min() for sizes in (units, extents[extents > 0]))
        if not even or program.further:
            return None
        if (direct := plan(program.form)) is not None:
            return lambda point, scale: direct.prox(point, scale)[0]
        return None if self.box else lambda point, scale: Problem(None, point, program.penalty).solve(scale).coef

    def _gradient_change(self, shift: Array) -> Array:
        point, step = self.witness.point, self.model.basis @ shift
        size = largest(step) or 1.0  # a difference along a tiny step would lose its digits
        lag = step / size if point.lag is None else point.lag + step / size
        return size * (self.program.gradient(point.x, lag) - self.witness.gradient)

    def multiplier_change(self, pull: Array, shift: Array, on_others: Array) -> Array:
        """The change of v on the pinned rows that balances those of X'y, the variables and the rest of v."""
        return self._multipliers(self._gradient_change(shift) - pull + self.program.MT @ on_others)

    def multiplier_rate(self, pull: Array, shift: Array) -> Array:
        """The same along a line on which the rest of v stays, without its round-off."""
        if self.keeps_multiplier:
            return np.zeros(len(self.t))
        rate = self.multiplier_change(pull, shift, np.zeros(len(self.t)))
        return rate * (np.abs(rate) > STILL * largest(pull))

    def _closed_form(self, box: Intervals, pull: Array, shift: Array) -> list[float]:
        """In each direction, the distance to where a nonzero row reaches 0, or a multiplier its bound."""
        at, v = self.moving, self.witness.multiplier
        rates = self.rates @ shift * np.sign(self.t[at]) * (box.lower[at] < box.upper[at])
        slacks, rates = np.abs(self.t[at]), rates * (np.abs(rates) > STILL * largest(shift))
        if self.has_one_multiplier and not self.keeps_multiplier:
            change = self.multiplier_rate(pull, shift)
            slacks, rates = np.concatenate([slacks, v - box.lower, box.upper - v]), np.r_[rates, change, -change]
        return distances(slacks, rates)

    def _farthest_multiplier(self, box: Intervals, imbalance: Array, limit: float) -> float:
        """The largest multiple of an imbalance, up to a limit, that some change of v within its bounds can cancel."""
        at, v, size = self.model.rows.indices, self.witness.multiplier, largest(imbalance)
        if not size:
            return limit
        unit = self.witness.dual_unit
        bounds = np.vstack([np.c_[box.lower - v, box.upper - v][at], [0, limit * size]]) / unit
        equations = sparse.hstack([self.model.pinned.T, imbalance[:, None] / size])
        found = linprog(np.r_[0 * at, -1], A_eq=equations, b_eq=0 * imbalance, bounds=bounds)
        if found.status not in (_OPTIMAL, _UNBOUNDED):
            raise ConvergenceError(f"the end of the selection was not found: {found.message}")
        return float(found.x[-1] * unit / size) if found.status == _OPTIMAL else np.inf

    def _newton(self, pull: Array, shift: Array, rays: Array) -> tuple[Array, Array, float]:
        """Solve for the variables and each ball's direction. A ball's signed length passes smoothly through 0."""
        balls, rates, predicted = self._balls, self._round_rates, None
        block, radii = balls.block, balls.radii[balls.block]
        t = self.t[self.round] + rates @ shift
        for _ in range(_MOST_ITERATIONS):
            lengths = balls.block_sum(rays * t)[block]
            across = self._across(rays) / lengths[:, None]
            turn = t / lengths - rays
            imbalance = self._gram @ shift - pull + (radii * (rays + turn - self._rays)) @ rates
            step = np.linalg.solve(self._gram + rates.T @ (radii[:, None] * across), -imbalance)
            turn += across @ step
            shift, t, rays = shift + step, t + rates @ step, rays + turn
            rays /= balls.norms(rays)[block]
            predicted = rays if predicted is None else predicted
            bend = largest(balls.norms(rays - predicted)) / BEND
            if bend > 4 or (largest(turn) <= _SETTLED and predicted is not rays):
                return shift, rays, bend
        return shift, rays, np.inf

    def _violation(self, pull: Array, shift: Array, rays: Array) -> Array:
        """How far the face's solution is from optimal, against the size of the multiplier. It is 0 on the piece."""
        witness, C = self.witness, self.program.C
        t, v = self.t.copy(), witness.multiplier.copy()
        t[self.moving] += self.rates @ shift
        if len(self.round):
            v[self.round] = rays * self._balls.radii[self._balls.block]
        if self.keeps_multiplier or self.has_one_multiplier:
            v += 0 if self.keeps_multiplier else self.multiplier_change(pull, shift, v - witness.multiplier)
            return (C.project(v + t) - v) / witness.dual_sizes[C.block]
        # The multiplier is not unique, and the proximal operator finds the best one.
        assert self._prox is not None
        count, units = self.objective.coef_count, self.program.units
        coef = ((witness.point.x + self.model.basis @ shift) * units)[:count]
        force = ((pull - witness.gradient - self._gradient_change(shift)) * self.program.value_unit / units)[:count]
        size = max(largest(force), witness.dual_unit * self.program.value_unit / units[:count].max())
        step = max(units[:count].min() ** 2 / self.program.value_unit, _LEAST_STEP * largest(coef) / size)
        return (self._prox(coef + step * force, step * self.model.fit.lam) - coef) / (step * size)

    def _step_to(self, pull: Array, on_face: Array, at: float, inside: list[Step]) -> Step:
        (shift, rays), bend = inside[-1].state, 0.0
        if len(self.round):
            with np.errstate(all="ignore"):
                try:
                    shift, rays, bend = self._newton(at * on_face, shift, rays)
                except np.linalg.LinAlgError:
                    bend = np.inf
            if not bend <= 4:
                return inside[-1]._replace(bend=np.nan_to_num(bend, nan=np.inf, posinf=np.inf))
        else:
            shift = at * on_face
        violation = self._violation(at * pull, shift, rays)
        return Step(at, largest(violation) <= VIOLATED * max(1, largest(shift)), violation, bend, (shift, rays))

    def scaled(self, natural_pull: Array) -> Array:
        """A change of X'y in the program's units."""
        program, pull = self.program, np.zeros(len(self.program.units))
        pull[: program.lead] = natural_pull * program.units[: program.lead] / program.value_unit
        return pull

    def along(self, natural_pull: Array) -> list[Iterator[float]]:
        """The points of `follow` as X'y loses, and then as it gains, multiples of a vector."""
        pull, C = self.scaled(natural_pull), self.program.C
        on_face = self.model.basis.T @ pull
        if not len(self.round):  # then it stands for the rate of the variables
            on_face = self.inverse.root @ (self.inverse.root.T @ on_face)
        by_rows = self.keeps_multiplier or self.has_one_multiplier
        if self.box is not None and (by_rows or self._prox is None):
            ends = self._closed_form(self.box, pull, on_face)
            if not by_rows:
                imbalance = self._gradient_change(on_face) - pull
                imbalance *= np.abs(imbalance) > STILL * largest(pull)
                ends = [self._farthest_multiplier(self.box, sign * imbalance, end) for sign, end in zip((-1, 1), ends)]
            return [iter([end]) for end in ends]
        trace = np.zeros(C.dim if by_rows else self.objective.coef_count)
        start = Step(0.0, True, trace, state=(0 * on_face, self._rays))
        return [follow([start], partial(self._step_to, sign * pull, sign * on_face), 0.5) for sign in (-1, 1)]

    @cached_property
    def box(self) -> Intervals | None:
        boxes = [factor for factor in self.program.C.factors if isinstance(factor, Intervals)]
        return Intervals.merge(boxes) if len(boxes) == len(self.program.C.factors) else None
