"""Lower conic data with constants, by making the constant 1 a last argument of a support function."""

import numpy as np
from scipy import sparse

from polarfit.penalties.lowering.conic_data import ConicData, lower_epigraph
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.lowering.presolve import presolve


def lower_with_constant(data: ConicData, dim: int, valued: bool) -> NormalForm:
    """The set whose support function at (x[:dim], 1) is the least x[dim] that the data allow.

    If not `valued`, it is 0 wherever the data can be met.
    """
    rows = np.isfinite(data.constant)  # the others say no more than u <= inf
    G, constant = data.G[rows], sparse.csr_array(-data.constant[rows, None])
    homogeneous = data._replace(
        G=sparse.hstack([G[:, :dim], constant, G[:, dim:]], format="csr"), signs=data.signs - int((~rows).sum())
    )
    lowered = lower_epigraph(homogeneous, dim + 1, valued)
    return (presolve(lowered) if lowered.hidden else lowered).finish()
