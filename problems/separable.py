"""A product of intervals and balls, laid out by variable, and its certificate for many lam at once."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, dense, largest, times
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.linalg.saddle import cholesky, cholesky_solve
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.solver.certificate import TOLERANCE, Certificate, Evidence, Rates, certify, price

if TYPE_CHECKING:
    from polarfit.problems.objective import Objective

# An imbalance this far inside the tolerance needs no closer look.
_SETTLED = 0.1 * TOLERANCE
# A Gram matrix resolves squared pivots down to about here. Below it, the polish works on the columns themselves.
_LEAST_PIVOT = 1e-10
# The most variables for which a dense Newton step is taken to price an imbalance.
_MOST_PRICED = 3000
# Below this many coefficients in a batch, dropping the idle ones costs more than it saves.
_MANY_ENTRIES = 5000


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

    @property
    def growth(self) -> Array:
        """For each variable, a c such that the penalty is at least sum_j c_j abs(x_j)."""
        growth = np.minimum(self.upper, -self.lower)
        if self.balls is not None:
            growth[self.members] = self.balls.growth[self.balls.block]
        return growth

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
    """The smooth part at several points, with a first axis for the points. `forces` is minus its gradient."""

    objective: Objective
    ridges: Array
    values: Array
    forces: Array
    etas: Array
    residuals: Array

    def first(self, count: int) -> Evaluation:
        return Evaluation(self.objective, *(part[:count] for part in self[1:]))


def _side_by_side(stack: Array) -> Array:
    """From a matrix for each point, to one matrix with all their columns."""
    return stack.transpose(1, 0, 2).reshape(stack.shape[1], -1)


def _by_point(columns: Array, count: int) -> Array:
    return columns.reshape(len(columns), count, -1).transpose(1, 0, 2).reshape(count, -1)


def evaluate(objective: Objective, xs: Array, ridges: Array, etas: Array | None = None) -> Evaluation:
    """Evaluate at every row of `xs`, each with its ridge, in one pass over X. The predictors may be known."""
    coefs, etas = xs[:, : objective.coef_count], objective.predictors(xs) if etas is None else etas
    values, residuals = objective.loss.evaluate(etas)
    forces = _by_point(objective.forces(_side_by_side(residuals)), len(xs))
    if ridges.any():
        shrinkage = ridges[:, None] * coefs
        values += 0.5 * np.einsum("ij,ij->i", shrinkage, coefs)
        forces[:, : objective.coef_count] -= shrinkage
    return Evaluation(objective, ridges, values, forces, etas, residuals)


def _loss_terms(at: Evaluation, variables: Array) -> Array:
    """|X|'|r| for some of the variables."""
    k = at.objective.outputs
    features, place = np.unique(variables // k, return_inverse=True)
    sums = at.objective.absolute_forces(np.abs(_side_by_side(at.residuals)), features)
    return _by_point(sums, len(at.values))[:, place * k + variables % k]


def _newton_decrement(at: Evaluation, row: int, variables: Array, imbalance: Array) -> float:
    """e' H^-1 e on the variables, or inf if they are too nearly dependent for a Cholesky factor to tell."""
    objective, k = at.objective, at.objective.outputs
    if k == 1:
        changes = objective.feature_columns(variables)
    else:
        changes = objective.predictor_changes(Triplets.picking(variables, objective.size).tocsr().T.tocsr())
    root = objective.loss.whiten(at.etas[row], changes)
    H = dense(root.T @ root) + np.diag(at.ridges[row] * (variables < objective.coef_count))
    if objective.loss.ignores_common_shift:
        H += H.diagonal().mean() * (np.equal.outer(variables // k, variables // k) & _whole(variables, k))
    factor = cholesky(H)
    if factor is None or (factor.diagonal() ** 2 < _LEAST_PIVOT * H.diagonal()).any():
        return np.inf
    return float(imbalance @ cholesky_solve(factor, imbalance))


def _whole(variables: Array, outputs: int) -> Array:
    """Which variables come with all the other outputs of their feature."""
    return np.bincount(variables // outputs)[variables // outputs] == outputs


def certify_product(blocks: Blocks, lams: Array, xs: Array, at: Evaluation) -> list[Certificate]:
    """The multiplier is a subgradient by construction, so all the error shows in the imbalance."""
    objective, forces, variables = at.objective, at.forces, np.arange(xs.shape[1])
    curvature = at.objective.least_curvature(xs[0]) if objective.loss.is_quadratic else np.zeros(objective.size)
    with np.errstate(invalid="ignore", divide="ignore"):
        if blocks.balls is None and xs.size > _MANY_ENTRIES:
            # A variable that is 0, with its force inside its interval at every lam, adds nothing.
            variables = np.flatnonzero(xs.any(axis=0) | near_bounds(lams, forces, blocks.lower, blocks.upper))
            blocks = blocks._replace(lower=blocks.lower[variables], upper=blocks.upper[variables])
            xs, forces = xs[:, variables], forces[:, variables]
        nearest = blocks.nearest_subgradients(lams, xs, forces)
        objectives, imbalance = at.values + np.einsum("ij,ij->i", nearest, xs), forces - nearest
        growth = times(lams[:, None], blocks.growth)
        if xs.size > _MANY_ENTRIES or at.forces.shape[1] > objective.size:
            kept = np.flatnonzero((imbalance.any(axis=0) | xs.any(axis=0)) & (variables < objective.size))
            variables, xs, growth = variables[kept], xs[:, kept], growth[:, kept]
            forces, nearest, imbalance = forces[:, kept], nearest[:, kept], imbalance[:, kept]
        # The size of a sum bounds that of its terms from below, which settles most variables with no pass over X.
        sizes, terms = np.abs(imbalance), np.abs(forces) + np.abs(nearest)
        if len(unsettled := np.flatnonzero((sizes > _SETTLED * terms).any(axis=0))):
            terms[:, unsettled] += _loss_terms(at, variables[unsettled])
        headroom = objectives - objective.least_value
        evidence = Evidence(xs, sizes, terms, objectives, headroom, np.maximum(np.abs(objectives), headroom))
        rates = Rates(curvature[variables], growth)
        if at.ridges.any():
            ridges = (at.ridges - objective.ridge)[:, None] * (variables < objective.coef_count)
            rates = Rates(rates.curvature + ridges, growth)

        def newton_gain(row: int) -> float:
            """Try a step on the variables that the penalty does not hold, and then one on all of the face."""
            loose, allowed = growth[row] == 0, TOLERANCE * evidence.scale[row]
            if loose.any() and not loose.all():
                decrement = _newton_decrement(at, row, variables[loose], imbalance[row, loose])
                # The step adds to the imbalance of the others, by at most this (Cauchy and Schwarz).
                variance = largest(objective.loss.variance(at.etas[row]) * objective.loss.inverse_weights)
                added = np.sqrt(2 * variance * decrement) * objective.norms[variables // objective.outputs]
                rest = ((sizes[row] + added) * ~loose)[None]
                gain = decrement + price(rest, xs[[row]], Rates(0.0, growth[row]), headroom[[row]])[0]
                if gain <= allowed:
                    return float(gain)
            face = (xs[row] != 0) | (imbalance[row] != 0)
            if np.count_nonzero(face) > min(_MOST_PRICED, at.etas[row].size):
                return np.inf
            return _newton_decrement(at, row, variables[face], imbalance[row, face])

        return certify(evidence, rates, newton_gain)
