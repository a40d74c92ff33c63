"""What a penalty has made of the coefficients, besides zeros: pieces, or a low rank."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.spectral import SingularValueBall
from polarfit.penalties.sets.structure import Chain
from polarfit.problems.solution import Solution

# Higher differences and singular values vanish only to round-off, which stays below this share of their terms.
_VANISHED = 1e-11


class Pattern(NamedTuple):
    """`counts` has the pieces and the rank, where they apply. `pieces` numbers the fused coefficients, others -1."""

    counts: dict[str, int]
    pieces: Array | None = None


def _fused(pairs: Matrix, b: Array) -> Pattern:
    edges = pairs.indices.reshape(-1, 2)
    tied = edges[b[edges[:, 0]] == b[edges[:, 1]]]
    graph = sparse.coo_array((np.ones(len(tied), dtype=bool), tied.T), shape=(len(b), len(b)))
    touched, pieces = np.unique(edges), np.full(len(b), -1)
    found, pieces[touched] = np.unique(connected_components(graph, directed=False)[1][touched], return_inverse=True)
    return Pattern({"pieces": len(found)}, pieces)


def _differences(A: Matrix, b: Array) -> Pattern:
    """A row that adds up to 0 is a difference: of two coefficients, or of a higher order along consecutive ones."""
    A = A[np.diff(A.indptr) > 1].sorted_indices()
    A = A[np.abs(A.sum(axis=1)) <= _VANISHED * abs(A).sum(axis=1)]
    widths = np.diff(A.indptr)
    if len(widths) and (widths == 2).all():
        return _fused(A, b)
    banded = (A.indices[A.indptr[1:] - 1] - A.indices[A.indptr[:-1]] == widths - 1).all()
    if not len(widths) or not banded or np.ptp(widths) or len(widths) != len(b) - widths[0] + 1:
        return Pattern({})
    return Pattern({"pieces": 1 + int(np.count_nonzero(np.abs(A @ b) > _VANISHED * (abs(A) @ np.abs(b))))})


def pattern_of(solution: Solution) -> Pattern:
    program, x = solution.program, solution.x
    b = x[: program.coef_count]
    if isinstance(program.penalty.structure, Chain):
        pieces = np.r_[0, np.cumsum(np.diff(b) != 0)]
        return Pattern({"pieces": int(pieces[-1]) + 1}, pieces)
    form = program.form
    found = Pattern({}) if form.hidden else _differences(form.A[np.flatnonzero(~form.C.is_zero[form.C.block])], b)
    spectral = [pair for pair in zip(form.C.factors, form.C.coordinates) if isinstance(pair[0], SingularValueBall)]
    if len(spectral) == 1:
        ((factor, at),) = spectral
        hidden = x[program.objective.size :][: form.hidden] if form.hidden else b[:0]
        matrix = (form.M[at] @ np.r_[b, hidden]).reshape(factor.shape)  # type: ignore[attr-defined]
        found.counts["rank"] = int(np.linalg.matrix_rank(matrix, rtol=_VANISHED))
    return found
