"""Taylor's two decompositions of a set."""

from dataclasses import replace

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.factors.balls import Balls
from polarfit.penalties.factors.intervals import Intervals
from polarfit.penalties.factors.lq_ball import LqBall
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.sets.base import ConvexSet, ProductForm, Split
from polarfit.penalties.sets.structure import Structure


class FromLowered(ConvexSet):
    """A set that is known only by its normal form."""

    def __init__(self, lowered: Lowered, text: str, structure: Structure | None = None) -> None:
        self.dim, self._lowered, self._text, self.structure = lowered.dim, lowered, text, structure

    @classmethod
    def of(cls, form: NormalForm) -> "FromLowered":
        """The set with this very form, so that its rows keep their order."""
        K = cls(form.lowered(), f"a set of dimension {form.dim}")
        K.__dict__["normal_form"] = form
        return K

    def _lower(self) -> Lowered:
        return self._lowered

    def __repr__(self) -> str:
        return self._text


def active_blocks(form: NormalForm, b: Array) -> Array:
    """Which blocks of A b are not 0, beyond the round-off of computing them."""
    return form.C.block_max(form.A @ b) > 1e-12 * form.C.block_max(abs(form.A) @ np.abs(b))


def split(K: ConvexSet, b: Array) -> Split:
    form = K.normal_form
    if form.hidden or not all(isinstance(factor, Intervals | Balls | LqBall) for factor in form.C.factors):
        raise ValueError(f"{K!r} is not decomposable: it is not a sum, product or image of boxes and norm balls")
    active = active_blocks(form, b)[form.C.block]

    def part(rows: Array, name: str) -> ConvexSet:
        matrix = Triplets.of(sparse.diags_array(rows.astype(float)) @ form.A)
        lowered = replace(form.lowered(), matrix=matrix, holds_origin=form.C.holds_origin)
        return FromLowered(lowered, f"({K!r}).split(b).{name}")._marked(K.chosen_from_y)

    return Split(part(active, "active"), part(~active, "inactive"))


def as_product(K: ConvexSet) -> ProductForm:
    form = K.normal_form
    factors = Lowered.combine([Lowered.of(factor) for factor in form.C.factors], side_by_side=True)
    product = FromLowered(factors, f"({K!r}).as_product().product")._marked(K.chosen_from_y)
    return ProductForm(product, form.A.copy(), form.B.copy())
