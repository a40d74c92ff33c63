"""The non-smooth parts of an objective, all of one kind: a set, a linear map and an offset."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, Sparse
from polarfit.penalties.factors.product import Factors
from polarfit.penalties.lowering.normal_form import NormalForm


class Term(NamedTuple):
    """h(G x + offset), for the set whose normal form is given. Without a G, it acts on the first variables.

    A penalty `follows_lam`. A loss that is a support function of the residual does not, nor does a constraint.
    """

    form: NormalForm
    G: Sparse | None = None
    offset: Array | None = None
    follows_lam: bool = True


class Stacked(NamedTuple):
    """A sum of terms as h_C(M x + offset), where x is followed by the hidden variables of each term in turn."""

    M: Sparse
    C: Factors
    offset: Array | None
    fixed: Array | None  # the blocks that lam does not scale


def _rows(term: Term, first_hidden: int, width: int) -> Sparse:
    form, M = term.form, term.form.M
    if term.G is not None:
        M = sparse.hstack([form.A @ term.G, form.B], format="csr")
    seen = M.shape[1] - form.hidden
    columns = np.where(M.indices < seen, M.indices, M.indices + (first_hidden - seen))
    return sparse.csr_array((M.data, columns, M.indptr), shape=(M.shape[0], width))


def stack(terms: Sequence[Term], size: int) -> Stacked:
    """The sum of the terms, as a function of `size` variables."""
    firsts = size + np.cumsum([0, *(term.form.hidden for term in terms)])
    rows = [_rows(term, int(first), int(firsts[-1])) for term, first in zip(terms, firsts)]
    if len(terms) == 1 and terms[0].offset is None and terms[0].follows_lam:
        return Stacked(rows[0], terms[0].form.C, None, None)
    return Stacked(
        sparse.vstack(rows, format="csr"),
        Factors([factor for term in terms for factor in term.form.C.factors]),
        np.concatenate([np.zeros(t.form.C.dim) if t.offset is None else t.form.A @ t.offset for t in terms]),
        np.concatenate([np.full(len(term.form.C.sizes), not term.follows_lam) for term in terms]),
    )
