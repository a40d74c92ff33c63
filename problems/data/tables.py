"""Read a user's tables into checked arrays, and put their labels back on results."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from polarfit.penalties.arrays import Array, Matrix, as_array, as_matrix, frozen
from polarfit.penalties.labels import in_order, read


def read_matrix(value: Any, name: str) -> Matrix:
    """A private float copy: sparse by columns, or dense in the order it came in."""
    if len((table := read(value)).shape) == 1 and not sparse.issparse(table.values):
        raise ValueError(f"{name} has shape {table.shape}; reshape it to a matrix with a row for each observation")
    matrix = as_matrix(table, name)
    if 0 in matrix.shape:
        raise ValueError(f"{name} is empty: its shape is {matrix.shape}")
    if sparse.issparse(matrix):
        matrix = matrix.tocsc()
        matrix.sum_duplicates()
    return matrix


def column_labels(value: Any) -> pd.Index | None:
    if (columns := read(value).columns) is None:
        return None
    if columns.has_duplicates:
        raise ValueError(f"the column name {columns[columns.duplicated()][0]!r} appears more than once")
    return columns.copy()


def check_rows(count: int, **arrays: Any) -> pd.Index | None:
    """Every array has `count` rows, and those that label their rows do so alike. Returns those labels."""
    first, index = "", None
    for name, array in arrays.items():
        if array is None:
            continue
        if (table := read(array)).shape[:1] != (count,):
            raise ValueError(f"{name} has shape {table.shape}, but there are {count} rows (observations)")
        if index is None:
            first, index = name, table.rows
        elif table.rows is not None and not table.rows.equals(index):
            raise ValueError(
                f"{first} and {name} have different indexes, so their rows cannot be paired. Align them with "
                f"{name}.loc[{first}.index], or pass {name}.to_numpy() to pair them by position."
            )
    return index


def read_offset(offset: Any, shape: tuple[int, ...], outputs: pd.Index | None) -> Array:
    """An offset for a predictor of the given shape. The columns of several outputs are matched by name."""
    several = shape[1:] > (1,)
    values = as_array(in_order(offset, outputs if several else None, "offset", 1, or_position=True), "offset")
    if values.shape not in ([shape] if several else [shape[:1], (shape[0], 1)]):
        raise ValueError(f"offset has shape {values.shape}, but the predictor has {shape}")
    return values.reshape(shape)


def new_rows(X: Any, labels: pd.Index | None, width: int) -> Matrix:
    """Rows to predict for, with their columns in the order of the fit's."""
    X = in_order(X, labels, "X", axis=1)
    X = X.values if isinstance(X.values, LinearOperator) else read_matrix(X, "X")
    if X.shape[1] != width:
        raise ValueError(f"X has {X.shape[1]} columns, but the fit has {width}")
    return X


def labelled(values: Array, rows: Any, columns: Any = None, name: str | None = None) -> Any:
    """The values as a Series or DataFrame if they have labels, and otherwise as a read-only array."""
    if rows is None:
        return frozen(values.view())
    if values.ndim == 1:
        return pd.Series(values, index=rows, name=name)
    return pd.DataFrame(values, index=rows, columns=columns)


def names(labels: pd.Index | None, indices: Any) -> Any:
    return np.asarray(indices, dtype=int) if labels is None else labels[np.asarray(indices, dtype=int)]


class Axes(NamedTuple):
    """A problem's labels, each None where the data have none, and its number of outputs."""

    rows: pd.Index | None
    variables: pd.Index | None
    tasks: pd.Index | None
    classes: Array | None
    output_count: int
    is_signal: bool = False  # whether X is None

    @property
    def coordinates(self) -> pd.Index | None:
        """The labels of the coefficients. Those of a signal are its rows."""
        return self.rows if self.is_signal else self.variables

    @property
    def outputs(self) -> pd.Index:
        if self.classes is not None:
            return pd.Index(self.classes)
        return pd.RangeIndex(self.output_count) if self.tasks is None else self.tasks

    @property
    def named_outputs(self) -> pd.Index | None:
        """The labels of several outputs, if they have any."""
        return self.tasks if self.classes is None or self.output_count == 1 else self.outputs

    def row_name(self, row: int) -> str:
        return f"row {row if self.rows is None else self.rows[row : row + 1].tolist()[0]!r}"

    def column_name(self, column: int) -> str:
        return f"column {column if self.variables is None else self.variables.tolist()[column]!r}"

    def label(self, values: Array, name: str) -> Any:
        """Values with a row for each variable."""
        return labelled(values, self.coordinates, None if values.ndim == 1 else self.outputs, name)
