"""Read a user's tables into checked arrays, and put their labels back on results."""

from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from polarfit.penalties.arrays import Array, Matrix, as_array, as_matrix, frozen


def _from_frame(frame: pd.DataFrame, name: str) -> Any:
    for column, dtype in frame.dtypes.items():
        if not (dtype.kind in "biuf" or pd.api.types.infer_dtype(frame[column]) in _NUMBERS_AS_OBJECTS):
            raise TypeError(f"column {column!r} of {name} has type {dtype}; encode it as numbers first")
    if frame.shape[1] and all(isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in frame.dtypes):
        return frame.sparse.to_coo()
    values = frame.to_numpy(dtype=float, na_value=np.nan)
    if not np.isfinite(values).all():
        row, column = np.argwhere(~np.isfinite(values))[0]
        what = "a missing value (NaN)" if np.isnan(values[row, column]) else "a value that is not finite"
        raise ValueError(f"column {frame.columns[column]!r} of {name} has {what} in row {frame.index[row]!r}")
    return values


_NUMBERS_AS_OBJECTS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal"}


def read_numbers(value: Any, name: str) -> Array:
    if isinstance(value, pd.Series):
        return as_array(_from_frame(value.to_frame(value.name or name), name), name)[:, 0]
    return as_array(_from_frame(value, name) if isinstance(value, pd.DataFrame) else value, name)


def read_matrix(value: Any, name: str) -> Matrix:
    """A private float copy: sparse by columns, or dense in the order it came in."""
    if np.ndim(value) == 1 and not sparse.issparse(value):
        raise ValueError(f"{name} has shape {np.shape(value)}; reshape it to a matrix with a row for each observation")
    matrix = as_matrix(_from_frame(value, name) if isinstance(value, pd.DataFrame) else value, name)
    if 0 in matrix.shape:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    if sparse.issparse(matrix):
        matrix = matrix.tocsc()
        matrix.sum_duplicates()
    return matrix


def column_labels(value: Any) -> pd.Index | None:
    if not isinstance(value, pd.DataFrame):
        return None
    if value.columns.has_duplicates:
        raise ValueError(f"the column name {value.columns[value.columns.duplicated()][0]!r} appears more than once")
    return value.columns.copy()


def check_rows(count: int, **arrays: Any) -> None:
    """Every array has `count` rows, and those that have a pandas index have the same one."""
    indexed = {name: a.index for name, a in arrays.items() if isinstance(a, pd.Series | pd.DataFrame)}
    for name, array in arrays.items():
        if array is not None and np.shape(array)[:1] != (count,):
            raise ValueError(f"{name} has shape {np.shape(array)}, but there are {count} rows (observations)")
        first = next(iter(indexed), name)
        if name in indexed and not indexed[name].equals(indexed[first]):
            raise ValueError(
                f"{first} and {name} have different indexes, so their rows cannot be paired. Align them with "
                f"{name}.loc[{first}.index], or pass {name}.to_numpy() to pair them by position."
            )


def in_order(value: Any, labels: pd.Index | None, name: str, axis: int) -> Any:
    """A labelled argument, rearranged along an axis to follow `labels`."""
    if labels is None or not isinstance(value, pd.Series | pd.DataFrame) or axis >= value.ndim:
        return value
    have = value.axes[axis]
    missing, extra = labels.difference(have, sort=False), have.difference(labels, sort=False)
    if len(missing) or len(extra) or have.has_duplicates:
        raise ValueError(
            f"the labels of {name} must be the columns of the data, once each: "
            f"missing {missing[:5].tolist()}, unexpected {extra[:5].tolist()}"
        )
    return value.reindex(labels, axis=axis)


def new_rows(X: Any, labels: pd.Index | None, width: int) -> Matrix:
    """Rows to predict for, with their columns in the order of the fit's."""
    X = read_matrix(in_order(X, labels, "X", axis=1), "X")
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but the fit has {width}")
    return X


def labelled(values: Array, rows: Any, columns: Any = None, name: str | None = None) -> Any:
    """The values as a Series or DataFrame if the rows have labels, and otherwise as a read-only array."""
    if rows is None:
        return frozen(values.view())
    if values.ndim == 1:
        return pd.Series(values, index=rows, name=name)
    return pd.DataFrame(values, index=rows, columns=columns)


def names(labels: pd.Index | None, indices: Any) -> Any:
    return np.asarray(indices, dtype=int) if labels is None else labels[np.asarray(indices, dtype=int)]
