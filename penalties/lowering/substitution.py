"""A change of variables that turns a normal form into a product."""

from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.normal_form import NormalForm

# The inverse is dense in each block. It may have this many entries, or this many for each entry of the matrix.
_FEW_ENTRIES, _MOST_FILL = 10_000, 8
# A block that loses more than half the digits would leave the certificate nothing to accept.
_WORST_CONDITION = 1e8


class Substitution(NamedTuple):
    """c = forward @ (b, z) is A b + B z, followed by the variables that no row holds.

    h(b) is the least h_product(c) with b = inverse[:dim] @ c. The product has the same C, and so the same v.
    """

    product: NormalForm
    forward: Matrix
    inverse: Matrix


def _ranks(label: Array) -> Array:
    """The place of each item among those with its label."""
    counts, rank = np.bincount(label), np.empty(len(label), dtype=np.intp)
    rank[np.argsort(label, kind="stable")] = np.arange(len(label)) - np.repeat(np.cumsum(counts) - counts, counts)
    return rank


def _inverted(blocks: Array) -> Array | None:
    try:
        inverses = np.linalg.inv(blocks)
    except np.linalg.LinAlgError:
        return None
    # Skeel's condition number, which the scales of the rows do not change.
    condition = np.abs(inverses) @ np.abs(blocks).sum(axis=2, keepdims=True)
    return inverses if condition.max() <= _WORST_CONDITION else None


def block_inverse(square: Matrix) -> Matrix | None:
    """The inverse of a matrix that falls apart into small square blocks."""
    side, (row, column, value, _) = square.shape[0], Triplets.of(square)
    graph = sparse.coo_array((np.ones(len(row), dtype=bool), (row, side + column)), shape=(2 * side, 2 * side))
    count, label = connected_components(graph, directed=False)
    of_row, of_column = label[:side], label[side:]
    sizes = np.bincount(of_row, minlength=count)
    if (sizes != np.bincount(of_column, minlength=count)).any():
        return None
    if sizes @ sizes > max(_FEW_ENTRIES, _MOST_FILL * len(row)):
        return None
    place, found = _ranks(sizes), []
    row_rank, column_rank = _ranks(of_row), _ranks(of_column)
    by_row, by_column = np.argsort(of_row, kind="stable"), np.argsort(of_column, kind="stable")
    for size in np.unique(sizes):
        blocks, own = np.zeros((np.sum(sizes == size), size, size)), sizes[of_row[row]] == size
        blocks[place[of_row[row[own]]], row_rank[row[own]], column_rank[column[own]]] = value[own]
        if (inverses := _inverted(blocks)) is None:
            return None
        which, i, j = np.nonzero(inverses)
        first = (np.cumsum(sizes) - sizes)[sizes == size][which]
        found.append((by_column[first + i], by_row[first + j], inverses[which, i, j]))
    row, column, value = map(np.concatenate, zip(*found))
    return Triplets(row, column, value, square.shape).tocsr()


def completed(M: Matrix) -> Matrix | None:
    """M with a row for each variable that it lacks, if that makes it square."""
    height, width = M.shape
    unused = np.flatnonzero(np.bincount(M.indices, minlength=width) == 0)
    if height + len(unused) != width:
        return None
    return sparse.vstack([M, Triplets.picking(unused, width).tocsr()], format="csr")


def substitution(form: NormalForm) -> Substitution | None:
    """It exists where [A B] is invertible: for latent groups, intersections of products, and ellipsoids."""
    height, width = form.M.shape
    if form.separable or not form.C.holds_origin or (forward := completed(form.M)) is None:
        return None
    if (inverse := block_inverse(forward)) is None:
        return None
    return Substitution(
        NormalForm(width, sparse.eye_array(height, width, format="csr"), form.C, True), forward, inverse
    )
