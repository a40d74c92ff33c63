"""The table of losses crossed with the table of sets, under each kind of constraint in turn.

The whole cross takes several minutes, and POLARFIT_WHOLE_CROSS=1 runs it. Otherwise every set meets three losses.
"""

import os
from itertools import product

import numpy as np
import pytest
from conformance import TABLE
from loss_table import CONSTRAINTS, LOSSES, assert_matches_by_hand, assert_stops_at_lambda_max


def sample(first, second, third, period):
    """Diagonals of the cross of two tables: one by default, and two more as slow tests. The third table rotates."""
    for (i, name), (j, other) in product(enumerate(first), enumerate(second)):
        place, last = (i - j) % period, list(third)[(i + 2 * j) % len(third)]
        if place in (0, period // 3, 2 * period // 3) or os.environ.get("POLARFIT_WHOLE_CROSS"):
            marks = [pytest.mark.slow] * bool(place)
            yield pytest.param(name, other, last, i * len(second) + j, marks=marks, id=f"{name}-{other}-{last}")


@pytest.mark.parametrize(("name", "loss", "constraints", "number"), list(sample(TABLE, LOSSES, CONSTRAINTS, 14)))
def test_a_fit_matches_the_hand_written_model(name, loss, constraints, number):
    rng = np.random.default_rng(number)
    assert_matches_by_hand(TABLE[name], LOSSES[loss], CONSTRAINTS[constraints], rng, options=number % 3 == 0)


SETS = ["lasso", "group_lasso", "trend_filter", "slope", "latent_group_lasso"]


@pytest.mark.parametrize(("loss", "name", "constraints", "number"), list(sample(LOSSES, SETS, CONSTRAINTS, 7)))
def test_lambda_max(name, loss, constraints, number):
    fit = assert_matches_by_hand(TABLE[name], LOSSES[loss], CONSTRAINTS[constraints], np.random.default_rng(number))
    assert_stops_at_lambda_max(fit.problem)
