"""The guards of the methods that cover the lasso only."""

import numpy as np

from polarfit.inference.arguments import require_fixed_model
from polarfit.penalties.arrays import Array
from polarfit.problems.exact.path import lasso_bounds
from polarfit.problems.problem import Problem


def lasso_weights(problem: Problem) -> Array | None:
    """Each variable's weight, if the penalty is a lasso."""
    bounds = lasso_bounds(problem)
    return bounds[1] if bounds is not None and np.array_equal(bounds[0], -bounds[1]) else None


def require_lasso(problem: Problem, test: str) -> Array:
    """The weights. Any other penalty is refused, with the call that suits it."""
    problem.program.require_plain(test, allow=("toward",))
    if (weights := lasso_weights(problem)) is None:
        raise ValueError(f"{test} covers the lasso only, not {problem.K!r}; kac_rice_test covers any norm or seminorm")
    return weights


def lasso_data(problem: Problem, test: str) -> tuple[Array, Array, Array]:
    """X, y and the weights of a lasso problem under the squared loss."""
    require_fixed_model(problem, test)
    if not problem.program.is_least_squares:
        raise ValueError(
            f"{test} assumes the squared loss with one response, and this problem has {loss_phrase(problem)}; "
            "stability_selection works with any loss"
        )
    weights = require_lasso(problem, test)
    return *problem.program.least_squares_data(test), weights


def loss_phrase(problem: Problem) -> str:
    loss = problem.loss
    return f"{loss.outputs} responses" if loss.is_quadratic else f"the {loss.name} loss"
