"""The program  min f(x) + h_C(M x + offset),  held in units that make it well scaled."""

import copy
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, Matrix, largest, scale_rows
from polarfit.penalties.caching import cached_property
from polarfit.penalties.factors.product import Factors, recession_cone
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.substitution import block_inverse, completed
from polarfit.penalties.outliers import ORDINARY_SPREAD, ordinary_top
from polarfit.penalties.solver.certificate import ROUND_OFF, Rates
from polarfit.penalties.solver.scaling import LOPSIDED, balance, cap_units, lopsided_entries, power_of_two
from polarfit.penalties.solver.smooth import Smooth

# No allowance is based on more than this many times the smallest datum, which so keeps five of the ten certified
# digits. A median alone would not do, since huge entries can be the majority.
_ABOVE_SMALLEST = 1e5


class Point(NamedTuple):
    """A candidate solution x with its multiplier v.

    `lag` is a correction to x that is too small to store in it. The dual point is taken at x + lag,
    which keeps it accurate when the residual is itself near the round-off of the fit.
    """

    x: Array
    v: Array
    lag: Array | None = None


class Sizes(NamedTuple):
    """What the residuals at a point are measured against.

    Attributes:
        terms: for each variable, the total size of the terms of its gradient.
        resolution: for each variable, the size of the data that determine it, and at most 1.
        dual_unit: the usual size of the terms.
    """

    terms: Array
    resolution: Array
    dual_unit: float


class ScaledProgram:
    """f acts on the leading variables. Attributes and methods are in the scaled units, unless they say so."""

    def __init__(
        self,
        smooth: Smooth,
        M: Matrix,
        C: Factors,
        offset: Array | None = None,
        offset_size: Array | None = None,
        units: Array | None = None,
        fixed: Array | None = None,
    ) -> None:
        """`fixed` marks the blocks of C that lam does not scale."""
        self.fixed = np.zeros(len(C.sizes), dtype=bool) if fixed is None else fixed
        offset = np.zeros(C.dim) if offset is None else offset
        self.smooth, self.lead, self._given = smooth, len(smooth.units), (M, C, offset, offset_size)
        self._shared: list[Matrix | None] = []
        entries = Triplets.of(M)
        known = np.concatenate([smooth.units if units is None else units, np.full(M.shape[1] - self.lead, np.nan)])
        self.units, block_units = balance(entries, C, known, offset if offset_size is None else offset_size)
        self.row_units = block_units[C.block]
        scaled = entries.value * self.units[entries.column] / self.row_units[entries.row]
        self.M = entries._replace(value=scaled).tocsr()
        self.MT, self.abs_M = self.M.T, abs(self.M)
        self.abs_MT = self.abs_M.T
        self.offset = offset / self.row_units
        value_unit = smooth.value_unit or largest(smooth.terms(np.zeros(self.lead))[0] * self.units[: self.lead])
        self.has_gradient = bool(value_unit)
        self.value_unit = float(power_of_two(value_unit or largest(C.extents * block_units)))
        self.C = C.scaled(block_units / self.value_unit)

    def with_factors(self, C: Factors) -> "ScaledProgram":
        changed = copy.copy(self)
        changed.__dict__.pop("least_dual_unit", None)
        changed.C = C
        return changed

    def in_value_units(self, size: float) -> "ScaledProgram":
        """The same program, with the objective measured in about `size` of its present units."""
        changed = self.times(1 / float(power_of_two(size)))
        changed.value_unit *= float(power_of_two(size))
        return changed

    def times(self, number: float) -> "ScaledProgram":
        """The program with number * C in place of C, in the same units."""
        return self.with_factors(self.C.scaled(np.full(len(self.C.sizes), number)))

    def at(self, lam: float) -> "ScaledProgram":
        """The program with lam * C in place of C, in units that suit it. At lam = 0 unbounded directions stay."""
        if lam == 0:
            kept = [self.fixed[at].all() for at in self.C.blocks]
            factors = [f if keep else recession_cone(f) for f, keep in zip(self.C.factors, kept)]
            program = self.with_factors(Factors(factors))
            program.fixed = np.repeat(kept, [len(f.sizes) for f in factors])  # a ball has become its coordinates
            return program
        by, program = np.where(self.fixed, 1.0, lam), self
        if self._lopsided is not None:
            units = cap_units(self._lopsided, by * self.C.extents, self.units)[: self.lead]
            program = ScaledProgram(self.smooth, *self._given, units, self.fixed)
        return program.with_factors(program.C.scaled(by))

    @cached_property
    def finest(self) -> Array:
        """For each block, the size below which its part of M x still matters to some variable."""
        sizes = np.ones(len(self.C.sizes))
        if self._lopsided is not None:
            np.minimum.at(sizes, self._lopsided.row, self._lopsided.value / LOPSIDED)
        return sizes

    @cached_property
    def _lopsided(self) -> Triplets | None:
        return lopsided_entries(self.M, self.C) if self.has_gradient else None

    @cached_property
    def least_dual_unit(self) -> float:
        """A small penalty must still be resolved when the fit leaves almost no residual."""
        extents = self.C.extents
        return float(extents[extents > 0].min(initial=1.0)) if self.has_gradient else 1.0

    @property
    def origin(self) -> Point:
        return Point(np.zeros(len(self.units)), np.zeros(self.C.dim))

    def to_natural(self, point: Point) -> Point:
        lag = None if point.lag is None else point.lag * self.units
        return Point(point.x * self.units, point.v * (self.value_unit / self.row_units), lag)

    def from_natural(self, point: Point) -> Point:
        lag = None if point.lag is None else point.lag / self.units
        return Point(point.x / self.units, point.v * (self.row_units / self.value_unit), lag)

    def _lead(self, x: Array) -> Array:
        return x[: self.lead] * self.units[: self.lead]

    def image(self, x: Array) -> Array:
        return self.M @ x + self.offset

    def smooth_value(self, x: Array) -> float:
        return self.smooth.value(self._lead(x)) / self.value_unit

    def _as_gradient(self, natural: Array) -> Array:
        scaled = natural * self.units[: self.lead]
        scaled /= self.value_unit
        return scaled if self.lead == len(self.units) else np.append(scaled, np.zeros(len(self.units) - self.lead))

    def gradient(self, x: Array, lag: Array | None = None) -> Array:
        return self._as_gradient(self.smooth.gradient(self._lead(x), None if lag is None else self._lead(lag)))

    def sizes(self, x: Array, lag: Array | None = None) -> Sizes:
        natural_terms, natural_data = self.smooth.terms(self._lead(x), None if lag is None else self._lead(lag))
        terms = self._as_gradient(natural_terms)
        if natural_data is None:
            return Sizes(terms, np.ones(len(x)), max(largest(terms), self.least_dual_unit))
        data, given = self._as_gradient(natural_data), self._as_gradient(self.smooth.data_at_origin)
        by_penalty = self.least_dual_unit if self.C.extents.any() else 0.0
        usual = min(ORDINARY_SPREAD * max(ordinary_top(data), ordinary_top(given) or 1.0, by_penalty), 1.0)
        ceiling = max(_ABOVE_SMALLEST * float(given.min(where=given > 0, initial=np.inf)), ORDINARY_SPREAD * by_penalty)
        usual = min(usual, ceiling)
        resolution = np.where(given > 0, np.minimum(ORDINARY_SPREAD * data, 1.0), usual)
        resolved = terms * (terms > ROUND_OFF * data) if lag is None else terms
        return Sizes(terms, resolution, max(min(ordinary_top(resolved), ceiling), min(self.least_dual_unit, usual)))

    def rates(self, x: Array) -> Rates:
        curvature = self._as_gradient(self.smooth.least_curvature(self._lead(x)) * self.units[: self.lead])
        if self.offset.any() or not self.C.holds_origin:
            return Rates(curvature)
        by_row, on_one_variable = self.C.growth[self.C.block], np.diff(self.M.indptr) == 1
        if on_one_variable.all() or (inverse := self._inverse()) is None:
            return Rates(curvature, self.abs_MT @ np.where(on_one_variable, by_row, 0.0))
        # With x = T (M x), each row's growth is shared among the variables that it moves.
        shares = np.append(by_row, np.zeros(len(x) - len(by_row))) / inverse.sum(axis=0)
        return Rates(curvature, np.minimum.reduceat(shares[inverse.indices], inverse.indptr[:-1]))

    def _inverse(self) -> Matrix | None:
        """The magnitudes of T, where M falls apart into small invertible blocks. All lams share it."""
        if not self._shared:
            inverse = None if (square := completed(self.M)) is None else block_inverse(square)
            self._shared.append(None if inverse is None else abs(inverse))
        return self._shared[0]

    def root(self, x: Array, directions: Matrix) -> Matrix:
        """A square root of the Hessian of f, times the directions."""
        scale = self.units[: self.lead] / np.sqrt(self.value_unit)
        lead = directions if self.lead == len(x) else directions[: self.lead]
        return self.smooth.root(self._lead(x), scale_rows(scale, lead))
