"""Take a penalty's differences as the variables. A fit with few knots then has few members in the method of kinks."""

import numpy as np
from scipy import linalg, sparse

from polarfit.penalties.arrays import Array
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.lowering.substitution import Substitution


def last_columns(form: NormalForm) -> Array | None:
    """The last variable of each row, if the rows are in echelon form, as those of a fused lasso or a trend are."""
    M = form.M
    if form.hidden or form.separable or not np.diff(M.indptr).all():
        return None
    last = np.maximum.reduceat(M.indices, M.indptr[:-1])
    return last if len(np.unique(last)) == len(last) else None


def by_differences(form: NormalForm) -> Substitution | None:
    """The rows, with a variable for each column in which none ends, make a triangular matrix."""
    if (last := last_columns(form)) is None:
        return None
    others, eye = np.setdiff1d(np.arange(form.dim), last), sparse.eye_array(form.dim, format="csr")
    forward, order = sparse.vstack([form.M, eye[others]], format="csr"), np.argsort(np.r_[last, others])
    inverse = linalg.solve_triangular(forward[order].toarray(), eye[order].toarray(), lower=True)
    return Substitution(NormalForm(form.dim, eye[: len(last)], form.C, True), forward, sparse.csr_array(inverse))
