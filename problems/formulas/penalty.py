"""The default penalty of a formula: the size of each term's share of the predictor, however it is coded."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pandas as pd
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array, as_scale
from polarfit.penalties.named.groups import ball_product
from polarfit.penalties.provenance import source
from polarfit.penalties.sets.algebra import Named
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.symbolic.formula import say
from polarfit.problems.formulas.recipe import Term

# A column is aliased if other columns leave less than this share of its length.
_ALIASED = 1e-10


def term_name(term: Term) -> str:
    return ":".join(factor.text for factor in term)


def _margins(term: Term, terms: list[Term], categorical: Collection[str]) -> list[Term]:
    """The terms that a change of origin or of reference level would mix into this one."""
    own, present = set(term), [set(other) for other in terms]

    def are_levels(factors: set[Any]) -> list[bool]:
        return [factor.text in categorical for factor in factors]

    def stands_in(other: set[Any]) -> bool:
        """In a:b + a:c, the first term also spans a, which the formula leaves out."""
        shared = own & other
        return bool(shared) and shared not in present and all(are_levels(other - own)) and any(are_levels(own - other))

    earlier = terms[: terms.index(term)]
    found = [set(other) for other in earlier if set(other) < own or stands_in(set(other))]
    return [other for other in earlier if any(set(other) <= margin for margin in found)]


def _independent(rest: Array, lengths: Array) -> Array:
    """The columns that add to the earlier ones. As in R, it is the later ones that are aliased."""
    triangle = np.asarray(np.linalg.qr(rest / np.where(lengths > 0, lengths, 1), mode="r"))
    basis, kept = triangle[:, :0], np.zeros(len(lengths), dtype=bool)
    for at, column in enumerate(triangle.T):
        for _ in range(2):  # the second pass removes the round-off of the first
            column = column - basis @ (basis.T @ column)
        if (length := np.linalg.norm(column)) > _ALIASED:
            basis, kept[at] = np.column_stack([basis, column / length]), True
    return kept


def _regress(columns: Array, on: Array) -> Array:
    lengths = np.linalg.norm(on, axis=0)
    lengths[lengths == 0] = 1
    return linalg.lstsq(on / lengths, columns, _ALIASED)[0] / lengths[:, None]


def _term_weights(given: Mapping[str, Any], terms: list[Term]) -> list[float]:
    names = [term_name(term) for term in terms]
    keys = [sorted(name.split(":")) for name in names]
    weights = [1.0] * len(terms)
    for name, weight in given.items():
        if (key := sorted(str(name).split(":"))) not in keys:
            raise ValueError(f"the formula has no term named {name!r}; its terms are {names[:20]}")
        weights[keys.index(key)] = as_scale(weight, f"the weight of {name}", infinite=True)
    return weights


def term_lasso(
    X: pd.DataFrame,
    members: Mapping[Term, list[int]],
    categorical: Collection[str],
    row_weights: Array,
    has_constant: bool,
    scale: Array,
    outputs: int,
    weights: Mapping[str, Any],
) -> ConvexSet:
    """h(b) = sum over terms of weight * sqrt(rank) * ||Z_g c_g||, where X b is a constant plus the sum of Z_g c_g.

    Z_g is the term's centred columns, less their regression on its margins. So without interactions c is b.
    An aliased column is held at 0. The set acts on the working coefficients, which are `scale` times b.
    """
    values, terms, p = X.to_numpy(), list(members), X.shape[1]
    root, shifted = np.sqrt(row_weights)[:, None], values - values[np.argmax(row_weights)]
    centred = root * (shifted - row_weights @ shifted / row_weights.sum())
    plain = centred if has_constant else root * values
    rests: dict[Term, Array] = {}
    usable, mixing = np.zeros(p, dtype=bool), sparse.lil_array(sparse.eye_array(p))
    for term, own in members.items():
        margins = _margins(term, terms, categorical)
        rest, unexplained = centred[:, own], plain[:, own]
        if below := [at for margin in margins for at in members[margin]]:
            # The margins' own residuals span what their columns do, and are the ones that c multiplies.
            basis = np.hstack([rests[margin] for margin in margins]) * usable[below]
            slopes = _regress(rest, basis) * usable[below, None]
            rest, mixing[np.ix_(below, own)] = rest - basis @ slopes, slopes
            unexplained = (
                rest if has_constant else unexplained - plain[:, below] @ _regress(unexplained, plain[:, below])
            )
        rests[term], usable[own] = rest, _independent(unexplained, np.linalg.norm(plain[:, own], axis=0))
    mixing = sparse.csr_array(mixing) @ sparse.diags_array(usable / scale)
    blocks, radii = [], []
    for (term, own), weight in zip(members.items(), _term_weights(weights, terms)):
        rest = rests[term] * usable[own]
        if (kept := _independent(rest, np.linalg.norm(centred[:, own], axis=0))).any():
            basis, triangle = np.linalg.qr(rest[:, kept])
            rows = basis.T @ rest
            rows[:, kept] = triangle
            blocks.append(sparse.csr_array(rows) @ mixing[own])
            radii.append(weight * np.sqrt(kept.sum()))
    if not usable.all():
        blocks.append(sparse.eye_array(p, format="csr")[np.flatnonzero(~usable)])
        radii.append(np.inf)
    if not blocks:
        raise ValueError("the formula gives no column that varies")
    balls = ball_product(outputs * np.array([block.shape[0] for block in blocks]), np.array(radii))
    K = balls.compose(sparse.kron(sparse.vstack(blocks), sparse.eye_array(outputs), format="csr"))
    meaning = say("a block of rows for each term, with the norm of the centred columns times their coefficients")
    named = Named(K, "group_lasso", [f"<{len(terms)} terms>"], meaning)
    return named._marked(source(*weights.values()) and "the weights of the terms came from y")
