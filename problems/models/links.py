"""The maps from a linear predictor to a mean, under the names that tables and saved files use."""

from collections.abc import Callable

import numpy as np

from polarfit.penalties.arrays import Array
from polarfit.problems.losses.logistic import Logistic
from polarfit.problems.losses.multinomial import Multinomial
from polarfit.problems.losses.poisson import Poisson
from polarfit.problems.losses.squared import Squared

MEANS: dict[str, Callable[[Array], Array]] = {
    "identity": Squared.mean,
    "logit": Logistic.mean,
    "log": Poisson.mean,
    "softmax": Multinomial.mean,
}
_PROBE = np.array([[-30.0, -0.7, 0.0], [0.3, 2.0, 30.0]])


def link_of(mean: Callable[[Array], Array]) -> str | None:
    """A link is known by its values, so that a new loss needs no entry here."""
    return next((name for name, known in MEANS.items() if np.array_equal(known(_PROBE), mean(_PROBE))), None)
