"""A product of intervals and balls, laid out by variable, and its certificate for many lam at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polarfit.penalties.arrays import EPS, Array, times
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.normal_form import NormalForm
from polarfit.penalties.solver.certificate import Certificate

if TYPE_CHECKING:
    from polarfit.problems.objective import Objective


class Layout(NamedTuple):
    """Blocks of variables, each with an interval. A block of several is a ball, and its interval bounds its length."""

    variables: Array
    sizes: Array
    starts: Array
    lower: Array
    upper: Array

    def variables_of(self, blocks: Array) -> Array:
        if len(self.variables) == len(self.sizes):
            return self.variables[blocks]
        sizes = self.sizes[blocks]
        return self.variables[np.repeat(self.starts[blocks] - np.cumsum(sizes) + sizes, sizes) + np.arange(sizes.sum())]

    def subset(self, blocks: Array) -> Layout:
        sizes = self.sizes[blocks]
        return Layout(
            self.variables_of(blocks), sizes, np.cumsum(sizes) - sizes, self.lower[blocks], self.upper[blocks]
        )

    def lengths(self, values: Array) -> Array:
        """The norm of each ball's values, and the signed value of each single variable."""
        if len(self.variables) == len(self.sizes):
            return values
        norms = np.sqrt(np.add.reduceat(values * values, self.starts, axis=-1))
        return np.where(self.sizes > 1, norms, values[..., self.starts])

    def critical_lams(self, forces: Array) -> Array:
        """The lam below which each block's force would lie outside its set."""
        lengths = self.lengths(forces)
        return np.fmax(lengths / np.abs(self.upper), -lengths / np.abs(self.lower))


def near_bounds(lams: Array, forces: Array, lower: Array, upper: Array) -> Array:
    """Which single variables have a force that is not well inside their interval, at one lam or another."""
    ratios = forces * (1.000001 / lams[:, None])
    return ~((ratios.max(axis=0) < upper) & (ratios.min(axis=0) > lower))


class Blocks(NamedTuple):
    """Each variable has an interval, or belongs to a ball. An unpenalized one has the interval [0, 0]."""

    lower: Array
    upper: Array
    balls: Balls | None
    members: Array  # the variables of each ball in turn
    is_norm: bool  # whether the penalty grows in every direction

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
        two_sided = np.count_nonzero((lower < 0) & (upper > 0))
        return cls(lower, upper, balls, members, two_sided + len(members) == form.dim)

    def first(self, count: int) -> Blocks:
        return self._replace(lower=self.lower[:count], upper=self.upper[:count])

    def layout(self) -> Layout:
        singles = np.delete(np.arange(len(self.lower)), self.members)
        sizes, radii = (self.balls.sizes, self.balls.radii) if self.balls else (self.members, np.zeros(0))
        sizes = np.concatenate([np.ones(len(singles), dtype=np.intp), sizes])
        lower, upper = (
            np.append(self.lower[singles], np.full(len(radii), -np.inf)),
            np.append(self.upper[singles], radii),
        )
        return Layout(np.concatenate([singles, self.members]), sizes, np.cumsum(sizes) - sizes, lower, upper)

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


def evaluate(objective: Objective, xs: Array, ridges: Array, etas: Array | None = None) -> Evaluation:
    """Evaluate at every row of `xs`, each with its ridge, in one pass over X. The predictors may be known."""
    count, k, lead = len(xs), objective.outputs, objective.coef_count

    def by_point(columns: Array) -> Array:
        return columns.reshape(len(columns), count, k).transpose(1, 0, 2).reshape(count, -1)

    coefs = xs[:, :lead]
    values, each = objective.loss.evaluate(objective.predictors(xs) if etas is None else etas)
    residuals = each.transpose(1, 0, 2).reshape(-1, count * k)
    forces = by_point(objective.forces(residuals))
    sizes = by_point(objective.force_sizes(residuals))
    if ridges.any():
        shrinkage = ridges[:, None] * coefs
        values += 0.5 * np.einsum("ij,ij->i", shrinkage, coefs)
        forces[:, :lead] -= shrinkage
        sizes[:, :lead] += np.abs(shrinkage)
    return Evaluation(values, forces, sizes)


def certify(blocks: Blocks, lams: Array, xs: Array, at: Evaluation) -> list[Certificate]:
    """The multiplier is a subgradient by construction, so all the error shows in stationarity."""
    overflow = ~np.isfinite(at.sizes.max(axis=1))  # it would shrink every ratio
    with np.errstate(invalid="ignore", divide="ignore"):
        if blocks.balls is None and xs.size > 5000:
            # A variable that is 0, with its force inside its interval at every lam, adds nothing.
            rest = np.flatnonzero(xs.any(axis=0) | near_bounds(lams, at.forces, blocks.lower, blocks.upper))
            blocks, xs = blocks._replace(lower=blocks.lower[rest], upper=blocks.upper[rest]), xs[:, rest]
            at = Evaluation(at.values, at.forces[:, rest], at.sizes[:, rest])
        nearest = blocks.nearest_subgradients(lams, xs, at.forces)
        penalties = np.einsum("ij,ij->i", nearest, xs)
        imbalance, sizes = np.abs(at.forces - nearest), at.sizes + np.abs(nearest)
        stationarity = (imbalance / np.maximum(sizes, 1e-300)).max(axis=1, initial=0.0)
        gaps = np.einsum("ij,ij->i", np.abs(xs), np.maximum(imbalance - 8 * EPS * sizes, 0))
        objectives = at.values + penalties
        relative = gaps / np.maximum(np.maximum(np.abs(objectives), penalties), 1e-300)
        relative[overflow | ~np.isfinite(objectives + sizes.max(axis=1, initial=0.0))] = np.inf
    rows = zip(objectives.tolist(), gaps.tolist(), relative.tolist(), stationarity.tolist())
    return [Certificate(*row, 0.0, 0.0) for row in rows]
