"""A program whose polyhedral factors are written out as linear inequalities, for methods that know only intervals."""

import copy

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.solver.conic_form import support_form
from polarfit.penalties.solver.program import Point, ScaledProgram


class Inequalities:
    """`program` has further hidden variables, those of the conic form, and its last row is their cost."""

    def __init__(self, given: ScaledProgram, chosen: list[bool]) -> None:
        """`chosen` marks the factors to write out."""
        C, self._width = given.C, len(given.units)
        self._rows = rows = np.repeat(chosen, [factor.dim for factor in C.factors])
        self._support = support_form(Factors([factor for factor, wanted in zip(C.factors, chosen) if wanted]))
        form = self._support.compose(given.M[rows], given.offset[rows])
        lower = np.concatenate([np.full(size, -np.inf if name == "ZeroConeT" else 0.0) for name, size in form.cones])
        written = Intervals(np.append(lower, 1.0), np.append(np.full(len(lower), np.inf), 1.0))
        kept: sparse.csr_array = given.M[~rows]
        kept.resize((kept.shape[0], len(form.c)))
        self.program = program = copy.copy(given)
        program.M = sparse.vstack([kept, form.A.tocsr(), sparse.csr_array(form.c[None])], format="csr")
        program.MT, program.offset = program.M.T, np.r_[given.offset[~rows], -form.b, 0.0]
        program.C = Factors([*(factor for factor, wanted in zip(C.factors, chosen) if not wanted), written])
        program.units = np.append(given.units, np.ones(len(form.c) - self._width))

    def original(self, point: Point) -> Point:
        v: Array = np.empty(len(self._rows))
        v[~self._rows], duals = np.split(point.v[:-1], [np.count_nonzero(~self._rows)])
        v[self._rows] = self._support.subgradient(duals)
        return Point(point.x[: self._width], v)
