"""The linear system of a Newton step, where the Hessian is known only by its products."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array

Saddle = Callable[[Array, Array], tuple[Array, Array]]

# The residual falls by this factor, in the norm of the preconditioner, unless it stalls first.
_REDUCTION = 1e-7
# A Newton step that is cut short is still a direction of descent.
_MOST_ITERATIONS = 2000


class Gram(NamedTuple):
    """A semidefinite matrix T'T, as its product with a vector and an estimate of its diagonal."""

    product: Callable[[Array], Array]
    diagonal: Array


def conjugate_gradients(gram: Gram, on_diagonal: Saddle) -> Saddle:
    """Solve a saddle system, given a solver for the same one with the diagonal in place of the Gram matrix.

    That is a constraint preconditioner P. Every iterate meets the constraints, and the system is P + (T'T - diagonal).
    P times the search direction follows from a recurrence, so the stiff rows are never multiplied out.
    """

    def excess(step: Array) -> Array:
        return gram.product(step) - gram.diagonal * step

    def solve(descent: Array, target: Array) -> tuple[Array, Array]:
        step, multipliers = on_diagonal(descent, target)
        residual, still = -excess(step), np.zeros(len(target))
        direction, pull, pressed = 0 * step, 0 * multipliers, 0 * step
        first = last = 0.0
        for _ in range(_MOST_ITERATIONS):
            move, change = on_diagonal(residual, still)
            size = float(residual @ move)
            if not size > _REDUCTION**2 * (first := first or size):
                break
            kept, last = size / last if last else 0.0, size
            direction, pull, pressed = move + kept * direction, change + kept * pull, residual + kept * pressed
            curved = pressed + excess(direction)
            if not (curvature := float(direction @ curved)) > 0:
                break
            length = size / curvature
            step, multipliers, residual = (
                step + length * direction,
                multipliers + length * pull,
                residual - length * curved,
            )
        # What is left of the residual is mostly a pull on the constraints, which their multipliers take up.
        return step, multipliers + on_diagonal(residual, still)[1]

    return solve
