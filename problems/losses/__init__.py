"""Losses. A new one is one file here."""

from polarfit.problems.losses.base import Loss
from polarfit.problems.losses.cox import Cox
from polarfit.problems.losses.hinge import Hinge
from polarfit.problems.losses.logistic import Logistic
from polarfit.problems.losses.multinomial import Multinomial
from polarfit.problems.losses.poisson import Poisson
from polarfit.problems.losses.squared import Squared
from polarfit.problems.losses.support import SquareRoot

__all__ = ["Loss", "as_loss"]

_BY_NAME = {loss.name: loss for loss in (Squared(), Logistic(), Poisson(), Multinomial(), Cox(), Hinge(), SquareRoot())}


def as_loss(loss: str | Loss) -> Loss:
    if isinstance(loss, Loss):
        return loss
    if not isinstance(loss, str) or loss not in _BY_NAME:
        others = "huber(1.0), quantile(0.5) or custom_loss(f)"
        raise ValueError(f"loss must be one of {list(_BY_NAME)} or a loss such as {others}, not {loss!r}")
    return _BY_NAME[loss]
