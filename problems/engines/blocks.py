"""A product of intervals and balls, laid out by variable, and its certificate for many lam at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polarfit.penalties.arrays import EPS, Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.normal_form import NormalForm
from polarfit.penalties.solver.certificate import Certificate

if TYPE_CHECKING:
    from polarfit.problems.objective import Objective


def times(lam: Array | float, bounds: Array) -> Array:
    """lam * bounds, where an infinite bound stays infinite at lam = 0."""
    infinite = np.isinf(bounds)
    return np.where(infinite, bounds, lam * np.where(infinite, 0, bounds)) if infinite.any() else lam * bounds


class Blocks(NamedTuple):
    """Each variable has an interval, or belongs to a ball. An unpenalized one has the interval [0, 0]."""

    lower: Array
    upper: Array
    balls: Balls | None
    members: Array  # the variables of each ball in turn

    @classmethod
    def of(cls, form: NormalForm, size: int) -> Blocks | None:
        """The layout over `size` variables, the set's own first, or None if the set is no such product."""
        if not (form.separable and form.C.holds_origin):
            return None
        lower, upper, balls, members = np.zeros(size), np.zeros(size), None, np.zeros(0, dtype=np.intp)
        for factor, at in zip(form.C.factors, form.C.coordinates):
            variables, forward = form.M.indices[at], form.M.data[at] > 0
            if isinstance(factor, Intervals):
                lower[variables] = np.where(forward, factor.lower, -factor.upper)
                upper[variables] = np.where(forward, factor.upper, -factor.lower)
            elif isinstance(factor, Balls):
                balls, members = factor, variables.astype(np.intp)
            else:
                return None
        return cls(lower, upper, balls, members)

    def nearest_subgradients(self, lams: Array, xs: Array, forces: Array) -> Array:
        """For each row, the point of lam * K that supports x and lies nearest to the force."""
        lower, upper = times(lams[:, None], self.lower), times(lams[:, None], self.upper)
        nearest = np.minimum(np.maximum(forces, lower), upper)
        np.copyto(nearest, upper, where=xs > 0)
        np.copyto(nearest, lower, where=xs < 0)
        if (balls := self.balls) is not None:
            coefs, pulls, radii = xs[:, self.members], forces[:, self.members], lams[:, None] * balls.radii
            lengths = balls.norms(coefs)
            reach = np.where(lengths > 0, lengths, np.maximum(balls.norms(pulls), radii))
            ratio = np.divide(radii, reach, out=np.zeros(reach.shape), where=reach > 0)
            nearest[:, self.members] = ratio[:, balls.block] * np.where(lengths[:, balls.block] > 0, coefs, pulls)
        return nearest


class Evaluation(NamedTuple):
    """The smooth part at several points, a row for each: its value, minus its gradient, and that gradient's scale."""

    values: Array
    forces: Array
    sizes: Array


def evaluate(objective: Objective, xs: Array) -> Evaluation:
    """Evaluate at every row of `xs` in one pass over X."""
    count, k, lead = len(xs), objective.outputs, objective.coef_count

    def by_point(columns: Array) -> Array:
        return columns.reshape(len(columns), count, k).transpose(1, 0, 2).reshape(count, -1)

    coefs = xs[:, :lead]
    etas = objective.design.apply(coefs.reshape(count, -1, k).transpose(1, 0, 2).reshape(-1, count * k))
    etas = by_point(etas + xs[:, lead:].ravel() if objective.intercept else etas).reshape(count, -1, k)
    residuals = np.concatenate([objective.loss.residual(eta) for eta in etas], axis=1)
    values = np.array([objective.loss.value(eta) for eta in etas])
    forces, sizes = by_point(objective.forces(residuals)), by_point(objective.force_sizes(residuals))
    if objective.ridge:
        values += 0.5 * objective.ridge * np.einsum("ij,ij->i", coefs, coefs)
        forces[:, :lead] -= objective.ridge * coefs
        sizes[:, :lead] += objective.ridge * np.abs(coefs)
    return Evaluation(values, forces, sizes)


def certify(blocks: Blocks, lams: Array, xs: Array, at: Evaluation) -> list[Certificate]:
    """The multiplier is a subgradient by construction, so all the error shows in stationarity."""
    with np.errstate(invalid="ignore"):
        nearest = blocks.nearest_subgradients(lams, xs, at.forces)
        penalties = np.einsum("ij,ij->i", nearest, xs)
        imbalance, sizes = np.abs(at.forces - nearest), at.sizes + np.abs(nearest)
        stationarity = (imbalance / np.maximum(sizes, 1e-300)).max(axis=1)
        gaps = np.einsum("ij,ij->i", np.abs(xs), np.maximum(imbalance - 8 * EPS * sizes, 0))
        objectives = at.values + penalties
        relative = gaps / np.maximum(np.maximum(np.abs(objectives), penalties), 1e-300)
    rows = zip(objectives.tolist(), gaps.tolist(), relative.tolist(), stationarity.tolist())
    return [Certificate(*row, 0.0, 0.0) for row in rows]
