"""Losses. A new one is a file here and an entry in LOSSES."""

from polarfit.problems.losses.base import Loss
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.logistic import Logistic
from polarfit.problems.losses.multinomial import Multinomial
from polarfit.problems.losses.poisson import Poisson
from polarfit.problems.losses.squared import Squared

LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (Squared, Logistic, Poisson, Multinomial, Cox)}
