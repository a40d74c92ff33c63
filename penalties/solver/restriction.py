"""A program restricted to one face of C, where it is smooth."""

from collections.abc import Callable

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, Matrix, dense
from polarfit.penalties.factors.base import Face
from polarfit.penalties.linalg.saddle import INEXACT, factor_saddle
from polarfit.penalties.linalg.ties import Ties
from polarfit.penalties.sizes import MOST_DENSE
from polarfit.penalties.solver.program import ScaledProgram

# In a program's own units, a singular value below this is taken for 0: its effect is within the tolerance.
RANK_TOLERANCE = 1e-11
DENSE_ENTRIES = MOST_DENSE


def check_dense_size(height: int, width: int) -> None:
    if height * width > DENSE_ENTRIES:
        raise ValueError(
            f"the exact Jacobian on this face needs a dense {height} x {width} matrix, past the limit of "
            f"{DENSE_ENTRIES:,} entries; randomized_divergence estimates the degrees of freedom without it"
        )


def row_steps(face: Face, program: ScaledProgram, steps: Array) -> Array:
    """The step of the block in which each of the face's rows lies."""
    found = np.ones(face.rows.shape[0])
    found[face.rows.row] = steps[program.C.block[face.rows.column]]
    return found


class Restriction:
    """Zeros and ties are substituted out. `G` holds the other rows of the face, in the remaining variables."""

    def __init__(self, program: ScaledProgram, face: Face, steps: Array) -> None:
        self.program, self.face = program, face
        self.rows = face.rows.tocsr()
        self._full_G = self.rows @ program.M
        self.steps = row_steps(face, program, steps)
        self.ties = Ties(self._full_G, (face.compliance == 0) & (self.rows @ program.offset == 0), program.units)
        self.open = np.flatnonzero(~self.ties.settled)
        self.G = self._full_G[self.open] @ self.ties.basis
        self.radial = face.radial.tocsr()[self.open]
        self.compliance = face.compliance[self.open] / self.steps[self.open]

    def newton_steps(
        self, x: Array, regularization: float, dual_unit: float, accuracy: float = INEXACT
    ) -> Callable[[Array], tuple[Array, Array]]:
        """From a multiplier to the step from x to the optimum of the face's model, and the new multiplier.

        x satisfies the ties. The regularization picks the shortest step where x or its multiplier is not unique.
        """
        program, basis = self.program, self.ties.basis
        softness = sparse.diags_array(self.compliance + regularization / np.maximum(self.steps[self.open], 1))
        damping = regularization * min(dual_unit, 1.0)
        solve = factor_saddle(program.root(x, basis), self.G, self.radial, softness, damping, accuracy)
        gradient, target = program.gradient(x), -(self.rows @ program.image(x))[self.open]

        def step_from(multiplier: Array) -> tuple[Array, Array]:
            subgradient, changes = program.MT @ multiplier, np.zeros(self.rows.shape[0])
            move, changes[self.open] = solve(-(basis.T @ (gradient + subgradient)), target)
            step = basis @ move
            imbalance = program.gradient(x, step) + subgradient + self._full_G.T @ changes
            return step, multiplier + self.rows.T @ (changes + self.ties.multipliers(-imbalance))

        return step_from

    def tangent_model(self) -> tuple[Matrix, Array]:
        """Directions of x that keep the pinned rows at 0, and a square root of the penalty's curvature in them."""
        basis, pinned = self.ties.basis, self.compliance == 0
        if not len(self.open):
            return basis, np.zeros((0, basis.shape[1]))
        check_dense_size(max(self.G.shape), basis.shape[1])
        weights = sparse.diags_array(self.compliance[~pinned] ** -0.5)
        curvature, rays = dense(weights @ self.G[~pinned]), weights @ self.radial[~pinned]
        if rays.shape[1]:
            rays = rays @ sparse.diags_array(rays.power(2).sum(axis=0) ** -0.5)
            curvature -= rays @ (rays.T @ curvature)
        if not pinned.any():
            return basis, curvature
        _, values, right = linalg.svd(dense(self.G[pinned]), full_matrices=pinned.sum() < basis.shape[1])
        null = right[np.count_nonzero(values > RANK_TOLERANCE) :].T
        return basis @ null, curvature @ null
