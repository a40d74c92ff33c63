"""lambda_max under further terms: the least lam past which the fit stops changing.

Write the objective as F + lam h, where F holds the loss, the ridge and the constraints. The limit x* minimizes F among
the minimizers of h, and lambda_max is the greatest (F(x*) - F(x)) / (h(x) - h(x*)). Where the multipliers of the loss
are not unique, that is the least lam for which some choice of them makes x* optimal.
"""

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.lowering.conic_data import lower_level_cone
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.lowering.terms import Term, stack
from polarfit.penalties.solver.conic import solve_primal
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.smooth import Linear
from polarfit.penalties.solver.solve import polish, solve_certified
from polarfit.penalties.solver.witness import Witness
from polarfit.problems.engines.base import Candidate, Task
from polarfit.problems.exposed import exposed, has_plain_faces
from polarfit.problems.program import Program
from polarfit.problems.solution import Solution

Solve = Callable[[float], Solution]

# Values that agree to this share of their size are equal but for round-off.
_SAME = 1e-12
# An F this many times the program's unit is mostly that of outliers, and its differences lose the other rows' digits.
_OUTLYING = 100
# In the program's units, an argument of a term that is below this is on the kink.
_ON_KINK = 1e-11
# A fit that still changes this many decades above the natural lam only approaches its limit. On a polyhedron the limit
# is always reached, so the search goes further.
_CURVED_DECADES, _POLYHEDRAL_DECADES = 6, 14
# The last so many of the curved decades are done without, if they cannot be certified.
_SWAMPED_DECADES = 2
# An upper bound counts as lambda_max if the fit has moved this far below it. Bisection goes to the second width.
_JUST_BELOW, _NARROWEST = 1e-6, 1e-9
# Dinkelbach's iteration converges faster than linearly, so this many steps are never needed.
_MOST_STEPS = 100
# The shares by which lambda_max may be raised until x* has this error there, well within the certificate's tolerance.
_MARGINS, _CERTAIN = (0.0, 1e-10, 1e-9, 1e-8, 1e-7), 1e-11


class Limit(NamedTuple):
    """x* with a multiplier at lambda_max, and the rate at which that changes with lam from there on."""

    point: Point
    rate: Array | float


class _Fit(NamedTuple):
    """A solution with its F and its h."""

    solution: Solution
    witness: Witness
    rest: float
    penalty: float

    @classmethod
    def of(cls, solution: Solution) -> "_Fit":
        program, witness = solution.program, solution.witness()
        forms, parts = [program.form, *(t.form for t in program.further)], program.multipliers(witness.natural_t)
        penalty, *others = (form.C.support(t) for form, t in zip(forms, parts))
        return cls(solution, witness, program.objective.value(solution.x) + sum(others), penalty)


def _fall_by_slopes(first: Solution, second: Solution) -> float:
    """F at one solution less F at another. A row with one slope at both adds that times its move, however far it is."""
    program, size, step = first.program, first.program.objective.size, first.x - second.x
    objective, ends = program.objective, (first, second)
    # By convexity the smooth part's fall lies between those along its two tangents.
    most, least = (objective.gradient(end.x[:size]) @ step[:size] for end in ends)
    fall = min(max(objective.value(first.x) - objective.value(second.x), least), most)
    for term, v, w in zip(program.further, *(program.multipliers(end.point.v)[1:] for end in ends)):
        width, turn = term.G.shape[1], np.where(np.abs(v - w) > _SAME * np.abs(v), v - w, 0.0)
        fall += v @ (term.form.A @ (term.G @ step[:width]))
        fall += turn @ (term.form.A @ (term.G @ second.x[:width] + term.offset))
    return float(fall)


def least_penalty(program: Program) -> tuple[float, Array | float]:
    """The least h under the constraints, and the multiplier of that program."""
    if program.reach is None:
        return 0.0, 0.0
    terms, count = [Term(program.form), *program.constraint_terms], program.coef_count
    M, C, offset, _ = stack(terms, count)
    units = np.full(count, largest(program.reach) or np.nan)
    scaled = ScaledProgram(Linear(np.zeros(count), units), M, C, offset)
    witness = polish(scaled, solve_primal(scaled)[0])  # the value is only compared, and fits are certified anyway
    if witness.objective <= _SAME * scaled.C.extents.min(initial=1.0, where=scaled.C.extents > 0):
        return 0.0, 0.0
    own, held = np.split(witness.natural.v, [program.form.C.dim])
    return witness.certificate.objective, np.r_[own, np.zeros(program.scaled.C.dim - C.dim), held]


def _direction_form(form: NormalForm, kinked: Array, v: Array) -> NormalForm:
    """The set whose support function is the derivative of the form's along a direction."""
    C = form.C
    parts = [exposed(f, kinked[blocks], v[at]) for f, at, blocks in zip(C.factors, C.coordinates, C.blocks)]
    return Lowered.combine(parts, side_by_side=True).compose(form.M).minimized(form.dim).finish()


def _by_directions(limit: _Fit) -> tuple[float, bool]:
    """The greatest -F'(x*; d) with h'(x*; d) <= 1, and whether that is sure to be more than an upper bound."""
    (solution, witness, *_), program = limit, limit.solution.program
    C, size, count = witness.program.C, program.objective.size, program.coef_count
    kinked, terms = C.block_max(witness.t) <= _ON_KINK, [Term(program.form), *program.further]
    exact = all(has_plain_faces(f) or kinked[at].all() for f, at in zip(C.factors, C.blocks))
    by_term = np.split(kinked, np.cumsum([len(term.form.C.sizes) for term in terms])[:-1])
    own, *others = program.multipliers(solution.point.v)
    # At a kink of every block the derivative of h is h, and no multiplier of its own is needed.
    rate = _direction_form(program.form, by_term[0], own / solution.lam)
    directions = [
        term._replace(form=_direction_form(term.form, on_kink, v), offset=None)
        for term, on_kink, v in zip(terms[1:], by_term[1:], others)
    ]
    if not np.concatenate(by_term[1:]).any() and by_term[0].all():
        # Every other multiplier is settled, so the penalty alone must hold their force.
        force = program.force(solution.point)[:count]
        if program.penalty_blocks is not None and program.penalty_blocks.is_norm:
            return program.penalty.gauge(force), exact
    unit = limit.witness.program.value_unit / solution.lam
    level = np.append(np.zeros(count), unit)
    G = sparse.eye_array(count + 1, count, format="csr")
    M, cones, offset, _ = stack([Term(lower_level_cone(rate).finish(), G, level), *directions], size)
    slope = program.objective.gradient(solution.x[:size], None if solution.lag is None else solution.lag[:size])
    scaled = ScaledProgram(Linear(slope, witness.program.units[:size]), M, cones, offset)
    gain = -solve_certified(scaled, "lambda_max").certificate.objective
    return (gain / unit if gain > _SAME * witness.program.value_unit else 0.0), exact


class _Search:
    def __init__(self, program: Program, solve: Solve) -> None:
        self.program, self.solve, scaled = program, solve, program.scaled
        extents = scaled.C.extents[: len(program.form.C.sizes)]
        self.unit, self.natural = scaled.value_unit, 1 / (largest(extents) or 1.0)
        self.is_linear = scaled.C.polyhedral and not (program.loss.is_smooth or program.objective.has_ridge)
        self.least, self.rate = least_penalty(program)
        # The lightest weight decides how far lam must go.
        self.span = int(np.log10(1 / (self.natural * extents.min(where=extents > 0, initial=1 / self.natural))))

    def fit(self, lam: float) -> _Fit:
        return _Fit.of(self.solve(lam))

    def _gain(self, limit: _Fit, fit: _Fit) -> float:
        if self.is_linear or abs(limit.rest) > _OUTLYING * self.unit:
            return _fall_by_slopes(limit.solution, fit.solution)
        return limit.rest - fit.rest

    def _gains(self, limit: _Fit, fit: _Fit) -> bool:
        return self._gain(limit, fit) > _SAME * np.clip(abs(limit.rest), self.unit, _OUTLYING * self.unit)

    def limit(self) -> _Fit | None:
        """A fit past lambda_max, or None if there is none."""
        program, last, settled = self.program, None, False
        polyhedral = program.form.C.polyhedral and (not self.least or program.scaled.C.polyhedral)
        for power in range(self.span + (_POLYHEDRAL_DECADES if polyhedral else _CURVED_DECADES)):
            try:
                fit = self.fit(4 * self.natural * 10.0**power)
            except ConvergenceError:  # so far out, the penalty swamps the digits of the loss
                if polyhedral or power < self.span + _CURVED_DECADES - _SWAMPED_DECADES:
                    raise
                break
            own = fit.witness.t[: program.form.C.dim]
            if not self.least and (not fit.penalty or largest(own) <= _ON_KINK):
                return fit
            # A loss with a domain may keep h above the least that the constraints allow.
            settled = last is not None and not self._gains(fit, last)
            if settled and fit.penalty - self.least <= _SAME * max(self.least, self.unit / fit.solution.lam):
                return fit
            last = fit
        if polyhedral and not settled:
            raise ConvergenceError(f"lambda_max could not be certified; it is above {fit.solution.lam:g}")
        return fit if settled else None

    def by_ratios(self, limit: _Fit) -> float:
        """Dinkelbach's iteration, which ends exactly if F and h are piecewise linear."""
        lam, floor = limit.solution.lam, _SAME * self.natural
        while not self._gains(limit, fit := self.fit(lam := lam / 4 if lam > floor else 0.0)):
            if not lam:
                return 0.0
        for _ in range(_MOST_STEPS):
            if not fit.penalty > limit.penalty or not self._gains(limit, fit):
                break
            if (better := self._gain(limit, fit) / (fit.penalty - limit.penalty)) <= lam * (1 + _SAME):
                break
            fit = self.fit(lam := better)
        return lam

    def by_bisection(self, limit: _Fit, high: float) -> float:
        low = 0.0
        while high - low > _NARROWEST * high and high > _SAME * self.natural:
            middle = (low + high) / 2
            low, high = (middle, high) if self._gains(limit, self.fit(middle)) else (low, middle)
        return high if low else 0.0

    def by_slopes(self, limit: _Fit) -> float:
        top, exact = limit.solution.lam, False
        with suppress(ConvergenceError, NoMinimizerError):
            top, exact = _by_directions(limit)
        if exact or not top or self._gains(limit, self.fit(top * (1 - _JUST_BELOW))):
            return top
        return self.by_bisection(limit, top)


def _with_multiplier(limit: _Fit, last: _Fit) -> Point | None:
    """x* with the multiplier of another fit, if that certifies it at the other's lam."""
    scaled, point = last.witness.program, Point(limit.solution.x, last.solution.point.v, limit.solution.lag)
    return point if Witness(scaled, scaled.from_natural(point)).error <= _CERTAIN else None


def find_limit(program: Program, solve: Solve) -> tuple[float, Limit | None]:
    """lambda_max, and the fit from there on."""
    if program.form.C.conic:
        return 0.0, None
    search = _Search(program, solve)
    if (limit := search.limit()) is None:
        return np.inf, None
    top = search.by_ratios(limit) if search.is_linear else search.by_slopes(limit)
    # A multiplier at lambda_max serves for all the solutions there. But under curved sets that fit is degenerate, and
    # then lambda_max is given as the nearest lam at which x* can be certified.
    for lam in (top * (1 + margin) for margin in _MARGINS):
        with suppress(ConvergenceError):
            if (point := _with_multiplier(limit, search.fit(lam))) is not None:
                return lam, Limit(point, search.rate)
    return top, None


def applies(task: Task) -> bool:
    program = task.program
    return program.known_limit is not None and task.lam >= (program.known_lambda_max or 0.0) * (1 - _SAME)


def points(task: Task) -> Iterator[Candidate]:
    """At lambda_max itself there may be other solutions, and this is the one that is expected."""
    (x, v, lag), rate = task.program.known_limit
    yield Candidate(x, v + (task.lam - (task.program.known_lambda_max or 0.0)) * rate, lag, on_face=True, polished=True)
