"""Choose units in which every variable and every block of rows is of order 1.

All scales are powers of 2, so changing units is exact, and ties and zeros survive it.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from polarfit.penalties.arrays import Array, Matrix
from polarfit.penalties.factors.base import Factor
from polarfit.penalties.linalg.quasidefinite import factor_unpivoted
from polarfit.penalties.linalg.triplets import Triplets

# An entry this small beside both its block and its column is round-off, and says nothing about units.
_NOISE = 1e-13
# A ridge this slight settles the units that no known one reaches, at the typical known size, and moves no others.
_RIDGE = 1e-9
# A norm is lopsided if it weighs one variable by less than this share of another.
LOPSIDED = 1e-3
# The gradient of a variable in its own units is taken to stay below this.
_LARGEST_GRADIENT = 10


def power_of_two(values: ArrayLike) -> Array:
    """The nearest power of 2, and 1 in place of 0."""
    return np.exp2(np.round(np.log2(np.where(np.equal(values, 0), 1.0, values))))


def _maxima(labels: Array, values: Array, count: int) -> Array:
    maxima = np.zeros(count)
    np.maximum.at(maxima, labels, values)
    return maxima


def _meaningful(block: Array, column: Array, size: Array, blocks: int, known: Array) -> Array:
    """Which entries are not round-off. A tiny one is meant if nothing larger links its block with its column."""
    kept = size > _NOISE * np.minimum(_maxima(block, size, blocks)[block], _maxima(column, size, len(known))[column])
    if kept.all():
        return kept
    # The columns of known units are one node, the last.
    node, count = blocks + np.where(known[column], len(known), column), blocks + len(known) + 1
    links = sparse.coo_array((size[kept], (block[kept], node[kept])), shape=(count, count))
    piece = connected_components(links, directed=False)[1]
    return kept | ((size > 0) & (piece[block] != piece[node]))


def _infer_units(block: Array, column: Array, size: Array, blocks: int, units: Array) -> Array:
    """Fill in the unknown units by least squares on the logs of the entries (Curtis and Reid's scaling).

    The last column is the offset.
    """
    unknown = np.isnan(units)
    kept = _meaningful(block, column, size, blocks, ~unknown)
    block, column, size = block[kept], column[kept], size[kept]
    logs = np.log2(size * np.where(unknown, 1.0, units)[column])
    if blocks == 1 and not unknown[column].all() and (np.bincount(column, minlength=len(units))[:-1] == 1).all():
        # One norm of all the variables, as in matrix completion, leaves no system to solve.
        filled = np.ones(len(units))
        filled[column] = np.exp2(logs[~unknown[column]].mean()) / size
        return np.where(unknown, filled, units)
    by_column = Triplets.picking(column, len(units)).tocsr()[:, unknown]
    design = sparse.hstack([Triplets.picking(block, blocks).tocsr(), by_column], format="csc")
    typical = 0.0 if unknown.all() else np.median(np.log2(units[~unknown]))
    prior = np.r_[np.zeros(blocks), np.full(unknown.sum(), typical)]
    normal = design.T @ design + _RIDGE * sparse.eye_array(design.shape[1])
    filled = units.copy()
    filled[unknown] = np.exp2(factor_unpivoted(normal)(_RIDGE * prior - design.T @ logs)[blocks:])
    return filled


def balance(M: Triplets, C: Factor, units: Array, offset_size: Array) -> tuple[Array, Array]:
    """The unit of each variable, given those that are not NaN, and the unit of each block of M x + offset."""
    block, size, blocks = C.block[M.row], np.abs(M.value), len(C.sizes)
    offsets, unknown = C.block_max(offset_size), np.isnan(units)
    if unknown.any():
        # The offset is a column whose variable is 1. It sets the scale when nothing else does.
        anchors = np.flatnonzero(offsets * unknown.all())
        units = _infer_units(
            np.r_[block, anchors],
            np.r_[M.column, np.full(len(anchors), len(units))],
            np.r_[size, offsets[anchors]],
            blocks,
            np.r_[units, 1.0 if unknown.all() else np.nan],
        )[:-1]
    size = size * units[M.column]
    block_units = power_of_two(np.maximum(_maxima(block, size, blocks), offsets))
    reach = _maxima(M.column, size / block_units[block], len(units))
    return power_of_two(units / np.where(unknown & (reach > 0), reach, 1.0)), block_units


def lopsided_entries(M: Matrix, C: Factor) -> Triplets | None:
    """By block, the entries of norms that act directly on variables of very different units, if there are any."""
    if len(C.sizes) == C.dim:
        return None
    rows = np.flatnonzero((np.diff(M.indptr) == 1) & ((C.sizes > 1) & (C.extents > 0))[C.block])
    entries = Triplets(C.block[rows], M.indices[M.indptr[rows]], np.abs(M.data[M.indptr[rows]]), M.shape)
    return entries if entries.value.min(initial=1) < LOPSIDED else None


def cap_units(entries: Triplets, extents: Array, units: Array) -> Array:
    """A variable whose gradient cannot come near its norm's bound stays small beside the others in the norm.

    Its unit, which the loss alone has set, is cut to the largest of theirs.
    """
    block, column, size, _ = entries
    caps = np.maximum(
        _maxima(block, size * (size * extents[block] <= _LARGEST_GRADIENT), len(extents))[block],
        1 / _maxima(block, 1 / size, len(extents))[block],
    )
    capped = units.copy()
    np.minimum.at(capped, column, units[column] * caps / size)
    return capped
