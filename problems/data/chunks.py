"""Reduce a Dask array to the triangular factor of its centred columns, in one pass."""

from typing import Any, NamedTuple

import numpy as np

from polarfit.penalties.arrays import Array, as_array, dense
from polarfit.penalties.sizes import check_dense
from polarfit.problems.data.tables import check_rows


class Moments(NamedTuple):
    """Of some rows of [X y]. Their means are origin + offset, and their centred Gram matrix is root'root.

    The origin is one of the rows. Subtracting it is exact for nearby values, so a high level costs no digits.
    """

    observations: int
    weight: float
    origin: Array
    offset: Array
    root: Array


def is_dask(array: Any) -> bool:
    """As `dask.is_dask_collection`, which need not be installed. Every xarray object has the method."""
    return hasattr(array, "__dask_graph__") and array.__dask_graph__() is not None


def _triangle(rows: Array) -> Array:
    return np.asarray(np.linalg.qr(rows, mode="r"))


def _of_chunk(X: Any, y: Any, weights: Any) -> Moments | None:
    if any(map(np.ma.is_masked, (X, y, weights))):
        raise ValueError("X, y or sample_weight has masked (missing) entries")
    table, p = np.column_stack([weights, dense(X), y]).astype(float, copy=False), X.shape[1]
    if not (finite := np.isfinite(table).all(axis=0)).all():
        first = np.argmin(finite) - 1
        name = "sample_weight" if first < 0 else "y" if first >= p else f"column {first} of X"
        raise ValueError(f"{name} has NaN or inf")
    if (table[:, 0] < 0).any():
        raise ValueError("sample_weight must not be negative")
    if not len(table := table[table[:, 0] > 0]):
        return None
    weights, origin = table[:, 0].copy(), table[np.argmax(table[:, 0]), 1:].copy()
    table[:, 0] = 1
    table[:, 1:] -= origin
    table *= np.sqrt(weights)[:, None]
    R = _triangle(table)
    return Moments(len(table), weights.sum(), origin, R[0, 1:] / R[0, 0], R[1:, 1:])


def _merged(first: Moments | None, second: Moments | None) -> Moments | None:
    if first is None or second is None:
        return first or second
    if first.weight < second.weight:  # the origin stays where the weight is
        first, second = second, first
    weight, apart = first.weight + second.weight, (second.origin - first.origin) + (second.offset - first.offset)
    share = second.weight / weight
    root = _triangle(np.vstack([first.root, second.root, np.sqrt(first.weight * share) * apart]))
    return Moments(first.observations + second.observations, weight, first.origin, first.offset + share * apart, root)


def _as_dask(value: Any, name: str) -> Any:
    import dask.array as da

    if not is_dask(value):
        return da.from_array(as_array(value, name))
    array = da.asarray(value)
    if np.isnan(array.shape).any():
        raise ValueError(f"{name} must be a Dask array with known chunk sizes; see compute_chunk_sizes")
    if array.dtype.kind not in "biuf":
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    return array


def moments(X: Any, y: Any, sample_weight: Any) -> Moments:
    """A tall-skinny QR, which holds a few chunks in memory at a time."""
    import dask
    import dask.array as da

    X = _as_dask(X, "X")
    if X.ndim != 2 or 0 in X.shape:
        raise ValueError(f"X must be a matrix with a row for each observation, but has shape {X.shape}")
    (n, p), rows = X.shape, X.chunks[0]
    response = _as_dask(y, "y")
    weights = da.ones(n, chunks=(rows,)) if sample_weight is None else _as_dask(sample_weight, "sample_weight")
    if response.ndim > 2 or weights.ndim > 1:
        raise ValueError(f"y and sample_weight have too many axes: their shapes are {response.shape}, {weights.shape}")
    check_rows(n, y=response if is_dask(y) else y, sample_weight=weights if is_dask(sample_weight) else sample_weight)
    check_dense(min(n, p), p, "reducing a Dask array", "pass X itself, as a dense or sparse matrix")
    columns = [array.rechunk((rows, *array.shape[1:])).to_delayed().ravel() for array in (X, response, weights)]
    parts = [dask.delayed(_of_chunk)(*chunk) for chunk in zip(*columns)]
    while len(parts) > 1:
        parts = [*map(dask.delayed(_merged), parts[::2], parts[1::2]), *parts[len(parts) // 2 * 2 :]]
    if (found := parts[0].compute()) is None:
        raise ValueError("sample_weight is zero for every observation")
    return found
