"""Newton's method on the active blocks of a working set."""

import numpy as np

from polarfit.penalties.arrays import Array, largest
from polarfit.problems.engines.active_set.hessians import CoordinateModel, RadialModel
from polarfit.problems.engines.active_set.subproblem import Subproblem
from polarfit.problems.engines.base import halvings
from polarfit.problems.engines.kernels.sweeps import across_rays

# Past these numbers of blocks, a dense factor costs more than it saves.
_MOST_FACTORED = {False: 2500, True: 600}
# Past this many entries, whitening the columns for that factor takes too much memory.
_MOST_ENTRIES = 1e8
# The iterations that a diagonal preconditioner may waste before it gives way to a factor.
_HOPELESS = 300
# Times the tolerance below, this leaves room for the two other parts of the gap. Round-off sets the finest share.
_GROWTH_ALLOWANCE, _FINEST_SHARE = 6.0, 0.02
# Relative imbalances: round-off, enough for the certificate, where Newton's method can stall, and enough to screen.
_ROUND_OFF, _CERTIFIABLE, _NEAR, _ROUGH = 2e-15, 5e-12, 1e-9, 1e-4
# The round-off of a sum of many terms, as a share of their size.
NOISE = 1e-14
# Below this squared pivot, or this many entries of X, a solve goes on to round-off.
_DELICATE, _SMALL = 1e-4, 20_000
# From this many entries, products in single precision repay the copy.
_WORTH_SINGLE = 1e5
# Newton steps at one lam, and those of them that may gain nothing near the end.
_MOST_STEPS, _MOST_STALLS = 200, 4
# Conjugate gradients cut the residual by the error times this, without and with balls, and within these bounds.
_FORCING, _MOST_REDUCTION, _LEAST_REDUCTION = (30, 300), 1e-5, 0.1


class BlockNewton:
    """A model step changes which blocks are active. Conjugate gradients then correct for what the model omits."""

    def __init__(self, working: Subproblem) -> None:
        self.working = working
        self.model: RadialModel | CoordinateModel | None = None
        # A residual is never known better than to the round-off of y.
        self._noise = 0.1 * np.sqrt(2 * working.loss.value(0 * working.eta)) if working.is_quadratic else 0.0
        self._wasted = 0.0  # work spent on conjugate gradients since the model was built
        self._hard = False

    @property
    def _to_round_off(self) -> bool:
        """Ill-conditioned problems need round-off itself for accurate coefficients, and small ones can afford it."""
        delicate = isinstance(self.model, RadialModel) and self.model.factored.least_pivot < _DELICATE
        return delicate or self.working.objective.design.entries < _SMALL

    @property
    def tolerance(self) -> float:
        return _ROUND_OFF if self._to_round_off else _CERTIFIABLE

    @property
    def is_independent(self) -> bool:
        """Whether the factor shows that the active rays are independent."""
        if not isinstance(self.model, RadialModel) or self.working.has_balls:
            return False
        self.model.prepare(self.working.rays(), self.working.x)
        return self.model.factored.is_independent

    def _current_model(self, rays: Array) -> RadialModel | CoordinateModel:
        working, count = self.working, len(self.working.blocks)
        is_sparse = working.objective.design.is_sparse
        # Ill-conditioning shows as wasted iterations, and then a sparse X is worth a dense factor after all.
        self._hard |= isinstance(self.model, CoordinateModel) and self._wasted > _HOPELESS
        too_large = working.eta.size * count > _MOST_ENTRIES * (1 + 9 * (working.is_plain or is_sparse))
        if count > _MOST_FACTORED[is_sparse and not self._hard] or too_large:
            if not isinstance(self.model, CoordinateModel):
                self.model = CoordinateModel(working)
        elif (
            not isinstance(self.model, RadialModel)
            or self._wasted > 6 + count * count / (12 * len(working.x)) + 30 * working.is_quadratic
        ):
            self.model, self._wasted = RadialModel(working, rays), 0.0
        return self.model

    def _conjugate_gradients(self, rays: Array, lengths: Array, imbalance: Array, reduction: float) -> Array:
        working = self.working
        model = self._current_model(rays)
        model.prepare(rays, lengths)
        active = (lengths != 0)[working.owner]
        # The step need only be roughly right, so on a large, well-conditioned set single precision serves.
        curve = working.curvature(
            active, single=not self._to_round_off and working.eta.size * len(rays) > _WORTH_SINGLE
        )
        bend = across = none = np.zeros(len(lengths))
        if working.has_balls:
            is_ball = (working.sizes > 1) & (lengths != 0)
            bend = np.divide(working.bounds[1], lengths, out=np.zeros(len(lengths)), where=is_ball)
            level = np.mean(working.loss.variance(working.eta)) / working.loss.weights.mean()
            diagonal = np.add.reduceat(working.ridge + level * working.norms**2, working.starts[:-1]) / working.sizes
            # A move along the rays undoes part of a move across them. The factors are the best found by trial.
            across = 0.5 / np.maximum(bend + 0.3 * diagonal, 1e-300)

        def multiply(vector: Array) -> Array:
            product = curve(vector) + working.ridge * vector if working.ridge_level else curve(vector)
            return product + across_rays(working.starts, rays, bend, vector, none) if working.has_balls else product

        def precondition(vector: Array) -> Array:
            radial = model.solve(working.along(rays, vector))
            return across_rays(working.starts, rays, across, vector, radial) if working.has_balls else radial

        step, residual = np.zeros(len(rays)), imbalance * active
        direction = precondition(residual)
        energy = first = residual @ direction
        for iteration in range(min(500, 2 * int(active.sum()) + 10)):  # past that, round-off has won
            product = multiply(direction)
            if not (curvature := direction @ product) > 0:
                return step if iteration else direction
            step += energy / curvature * direction
            residual = residual - energy / curvature * product
            preconditioned, previous = precondition(residual), energy
            if (energy := residual @ preconditioned) <= reduction**2 * first:
                break
            direction = preconditioned + energy / previous * direction
        # A fresh model of a smooth loss gains about two digits in an iteration. It omits the moves across the rays of
        # balls, so there even a fresh one can need ten iterations for a digit. A nearly singular one ages fast.
        per_digit = 10 if working.has_balls and not self._to_round_off else 0.5
        self._wasted += max(iteration + 1 + per_digit * np.log10(reduction), 0)
        return step

    def search(self, step: Array, rays: Array | None = None) -> bool:
        """Move along the step if that lowers the objective. With `rays`, a block stops when it reaches 0."""
        working, x = self.working, self.working.x
        before = working.value(x, working.eta)
        kinked = working.bounds[0] < working.bounds[1]
        for length in halvings(8 if rays is not None else 40):
            trial = x + length * step
            if rays is not None:
                trial[(kinked & (working.along(rays, trial) * working.along(rays, x) <= 0))[working.owner]] = 0
            eta = working.apply(trial)
            if working.value(trial, eta) <= before + NOISE * abs(before):
                working.move_to(trial, eta)
                return True
        return False

    def imbalance(self) -> tuple[Array, Array, Array, Array]:
        """The rays, the lengths along them, the force less the nearest subgradient, and the force's scale."""
        working = self.working
        rays, (lower, upper) = working.rays(), working.bounds
        lengths = working.along(rays, working.x)
        slopes = np.clip(working.along(rays, working.force), lower, upper)
        slopes = np.where(lengths > 0, upper, np.where(lengths < 0, lower, slopes))
        sizes = working.force_sizes() + np.abs(working.force) + 1e-300
        if not self._to_round_off:
            # The gap prices an imbalance by the growth of the penalty, so it must be small beside that too.
            growth = (np.minimum(upper, -lower) / np.sqrt(working.sizes))[working.owner]
            sizes = np.clip(_GROWTH_ALLOWANCE * growth, _FINEST_SHARE * sizes, sizes)
        return rays, lengths, working.force - rays * slopes[working.owner], sizes

    def solve(self, rough: bool = False) -> bool:
        """Minimize over the working set, or if `rough`, far enough to see which other blocks matter."""
        working, last, stalls, stuck, modelled = self.working, np.inf, 0, False, False
        if not len(working.x):
            return True
        if working.is_linear and isinstance(model := self._current_model(working.rays()), RadialModel):
            size = np.sqrt(2 * working.loss.value(working.eta)) + self._noise
            working.move_to(model.step(working.rays(), NOISE * size * working.norms))
            if not self._to_round_off:
                return True
        for _ in range(_MOST_STEPS):
            rays, lengths, imbalance, sizes = self.imbalance()
            errors, tolerance = np.abs(imbalance) / sizes, _ROUGH if rough else self.tolerance
            at_noise = (np.abs(imbalance) <= _ROUND_OFF / 2 * self._noise * working.norms).all()
            if (error := largest(errors)) <= tolerance or at_noise:
                return True
            stalls += not modelled and last / 2 < error < _NEAR
            if stalls > (0 if error < _CERTIFIABLE / 10 else _MOST_STALLS) or not np.isfinite(error):
                return error < 2 * _CERTIFIABLE
            last = min(last, error) if error < _NEAR else error
            waiting = largest(errors[(lengths == 0)[working.owner]])
            model = self._current_model(rays)
            exact = working.is_linear and isinstance(model, RadialModel)
            # A stale model converges slowly by itself, so its steps alternate with Newton's once the set is near.
            urgent = waiting > max(tolerance, 0.1 * error) and (
                not modelled or waiting > 3 * largest(errors[(lengths != 0)[working.owner]])
            )
            modelled = not exact and (stuck or urgent)
            if exact or modelled:
                if working.has_balls and isinstance(model, RadialModel) and (stuck or model.is_turned(rays)):
                    model = self.model = RadialModel(working, rays)
                target = model.step(rays, NOISE * (sizes + self._noise * working.norms)[working.starts[:-1]])
                if exact:
                    working.move_to(target)
                elif not self.search(target - working.x):
                    self._wasted, stalls = np.inf, stalls + 1
                stuck = False
            else:
                # A step is solved only as far as its linear model holds, which is less far where rays turn.
                reduction = max(_FORCING[working.has_balls] * error, _MOST_REDUCTION, 0.3 * tolerance / error)
                reduction = min(reduction, _LEAST_REDUCTION)
                step = self._conjugate_gradients(rays, lengths, imbalance, reduction)
                if stuck := not self.search(step, rays):
                    self._wasted = np.inf
        return False
