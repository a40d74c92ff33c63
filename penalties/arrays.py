"""Checked, private copies of the arrays and numbers that callers pass in."""

import math
import operator
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy import sparse

from polarfit.penalties.labels import numbers, read

Array: TypeAlias = NDArray[Any]
Sparse: TypeAlias = sparse.csr_array
Matrix: TypeAlias = Any  # an Array, or a SciPy sparse array of any format

EPS = float(np.finfo(float).eps)


def largest(values: ArrayLike) -> float:
    """The greatest magnitude, and 0 when there are no values."""
    return float(np.maximum.reduce(np.abs(values), axis=None, initial=0.0))


def dense(matrix: Matrix) -> Array:
    return matrix.toarray() if sparse.issparse(matrix) else matrix


def scale_rows(by: Array, matrix: Matrix) -> Matrix:
    if not sparse.issparse(matrix):
        return by[:, None] * matrix
    scaled = matrix.tocsr(copy=True)
    scaled.data *= np.repeat(by, np.diff(scaled.indptr))
    return scaled


def times(lam: Array | float, bounds: Array) -> Array:
    """lam * bounds, where an infinite bound stays infinite at lam = 0."""
    if isinstance(lam, float) and lam > 0:
        return lam * bounds
    infinite = np.isinf(bounds)
    return np.where(infinite, bounds, lam * np.where(infinite, 0, bounds)) if infinite.any() else lam * bounds


def aligned_zeros(rows: int, width: int, dtype: type = float) -> Array:
    """Rows of at least that width, in whole multiples of 32 entries that start on cache lines."""
    width += -width % 32
    flat: Array = np.zeros(rows * width + 32, dtype)
    first = -flat.ctypes.data % 64 // flat.itemsize
    return flat[first : first + rows * width].reshape(rows, width)


def frozen(array: Array) -> Array:
    array.setflags(write=False)
    return array


def as_array(value: Any, name: str, infinite: bool = False) -> Array:
    """A read-only float copy, free of NaN and, unless allowed, of infinities."""
    if np.ma.is_masked(value := numbers(value, name, infinite=infinite)):
        raise ValueError(f"{name} has masked (missing) entries")
    try:
        if (value := np.asarray(value)).dtype.kind in "cmM":
            raise TypeError(f"it has type {value.dtype}")
        array = np.array(value, dtype=float)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}") from None
    except OverflowError:
        raise ValueError(f"{name} has a number that is too large for double precision") from None
    if np.isnan(array).any() if infinite else not np.isfinite(array).all():
        bad = np.isnan(array) if infinite else ~np.isfinite(array)
        place = np.argwhere(bad)[0].tolist()
        what = "NaN (a missing value)" if np.isnan(array[bad][0]) else "an infinite value"
        where = f" at position {', '.join(map(str, place))}" if place else ""
        raise ValueError(f"{name} must be {'a number' if infinite else 'finite'}, but has {what}{where}")
    return frozen(array)


def as_vector(value: Any, name: str, length: int | None = None, infinite: bool = False) -> Array:
    vector = as_array(value, name, infinite)
    if vector.ndim != 1 or vector.size == 0 or length not in (None, vector.size):
        wanted = "a nonempty vector" if length is None else f"a vector of length {length}"
        raise ValueError(f"{name} must be {wanted}, but has shape {vector.shape}")
    return vector


def as_weights(value: Any, name: str, length: int | None = None, infinite: bool = True) -> Array:
    """Nonnegative weights. One number stands for `length` equal ones."""
    if length is not None and not (value := read(value)).shape:
        value = np.full(length, as_array(value, name, infinite))
    weights = as_vector(value, name, length, infinite)
    if (weights < 0).any():
        first = np.argmax(weights < 0)
        raise ValueError(f"{name} must not be negative, but {name}[{first}] is {weights[first]:g}")
    return weights


def _is_sparse_column(dtype: Any) -> bool:
    return isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0


def as_matrix(value: Any, name: str) -> Matrix:
    """A private copy that is sparse if `value` is."""
    value = read(value).values
    if isinstance(value, pd.DataFrame) and value.size and all(map(_is_sparse_column, value.dtypes)):
        value = value.sparse.to_coo()
    if sparse.issparse(value):
        matrix = sparse.csr_array(value, copy=True)
        matrix.data = as_array(matrix.data, f"the stored entries of {name}").copy()
    else:
        matrix = as_array(value, name)
    if matrix.ndim != 2:
        raise ValueError(f"{name} must be a matrix, but has shape {matrix.shape}")
    return matrix


def as_scale(value: Any, name: str, positive: bool = False, infinite: bool = False) -> float:
    """One number that is at least 0."""
    number = np.float64(value) if isinstance(value, float) and math.isfinite(value) else as_array(value, name, infinite)
    if number.ndim:
        raise TypeError(f"{name} must be one number, but has shape {number.shape}")
    if number < 0 or (positive and number == 0):
        raise ValueError(f"{name} must {'be positive' if positive else 'not be negative'}, but is {number:g}")
    return float(number)


def as_fraction(value: Any, name: str) -> float:
    if not 0 < (number := as_scale(value, name)) < 1:
        raise ValueError(f"{name} must lie strictly between 0 and 1, but is {number:g}")
    return number


def as_flag(value: Any, name: str) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (True, False):
        raise TypeError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def as_count(value: Any, name: str, least: int = 1) -> int:
    try:
        count = operator.index(value)
    except TypeError:
        raise TypeError(f"{name} must be an integer, not {type(value).__name__}") from None
    if count < least:
        raise ValueError(f"{name} must be at least {least}, but is {count}")
    return count


def as_shape(value: Any, ndim: int | None = None) -> tuple[int, ...]:
    if np.ndim(value) != 1 or ndim not in (None, len(value)):
        raise ValueError(f"shape must be a sequence of {ndim or 'one or more'} integers, but is {value!r}")
    return tuple(as_count(side, "each side of shape") for side in value)


def as_indices(value: Any, name: str, dim: int | None = None) -> Array:
    """Distinct 0-based positions, below `dim` if it is given."""
    indices = np.array(list(value) if isinstance(value, set | frozenset) else value)
    if indices.ndim != 1 or indices.size == 0:
        raise ValueError(f"{name} must be a nonempty list of indices, but has shape {indices.shape}")
    if indices.dtype.kind not in "iu":
        raise TypeError(f"{name} must hold integer indices, not values of type {indices.dtype}")
    listed = indices.tolist()
    if min(listed) < 0:
        raise ValueError(f"{name} has the negative index {min(listed)}")
    if dim is not None and max(listed) >= dim:
        raise ValueError(f"{name} has the index {max(listed)}, outside dimension {dim} (indices start at 0)")
    if len(set(listed)) < len(listed):
        raise ValueError(f"{name} repeats an index")
    return frozen(indices.astype(np.intp))
