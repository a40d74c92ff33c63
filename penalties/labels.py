"""The one door for labelled input: pandas, Polars, Arrow and xarray."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
import pandas as pd
from numpy.typing import NDArray

_UNLABELLED = (np.ndarray, float, int, list, tuple, type(None))
_NUMBERS_AS_OBJECTS = {"integer", "floating", "mixed-integer-float", "boolean", "decimal"}


@dataclass(frozen=True, eq=False)
class Labelled:
    """An argument and its labels. `values` is a pandas object if it came as a table of any kind.

    Only `rows` and `columns` count as labels, since a Polars or Arrow table has no index of its own.
    """

    values: Any
    rows: pd.Index | None = None
    columns: pd.Index | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.values if hasattr(self.values, "shape") else np.asarray(self.values)).shape

    @property
    def axes(self) -> tuple[pd.Index | None, pd.Index | None]:
        return self.rows, self.columns


def _column(series: Any) -> Any:
    if zone := getattr(series.dtype, "time_zone", None):  # NumPy's times have no zone, and come in UTC
        return pd.to_datetime(series.to_numpy(), utc=True).tz_convert(zone)
    if series.dtype not in (nw.Categorical, nw.Enum):
        return series.to_numpy()
    ordered = nw.is_ordered_categorical(series)
    return pd.Categorical(series.to_list(), series.cat.get_categories().to_list() if ordered else None, ordered)


def read(value: Any) -> Labelled:
    """Any argument, with whatever labels it has."""
    if isinstance(value, Labelled):
        return value
    if isinstance(value, _UNLABELLED):
        return Labelled(value)
    if isinstance(value, pd.Series | pd.DataFrame):
        return Labelled(value, *value.axes)
    if hasattr(value, "indexes") and hasattr(value, "dims"):  # xarray, which narwhals does not cover
        return Labelled(np.asarray(value), *(value.indexes.get(name) for name in value.dims[:2]))
    if (arrow := nw.dependencies.get_pyarrow()) and isinstance(value, arrow.Array | arrow.RecordBatch):
        value = arrow.chunked_array([value]) if isinstance(value, arrow.Array) else arrow.table(value)
    table = nw.from_native(value, pass_through=True, eager_only=True, allow_series=True)
    if isinstance(table, nw.DataFrame):
        frame = pd.DataFrame({series.name: _column(series) for series in table.iter_columns()})
        return Labelled(frame, None, frame.columns)
    if isinstance(table, nw.Series) and not table.dtype.is_nested():
        return Labelled(pd.Series(_column(table), name=table.name or None))
    return Labelled(value)


def read_named(value: Any) -> Labelled:
    """An argument that may also be a dict from labels to values."""
    if isinstance(value, Mapping):
        value = pd.Series(list(value.values()), pd.Index(list(value), tupleize_cols=False))
    return read(value)


def is_default(labels: pd.Index) -> bool:
    """Whether the labels are 0, 1, 2 and so on, which pandas makes up when it is given none."""
    return bool(labels.equals(pd.RangeIndex(len(labels))))


def numbers(value: Any, name: str, missing: bool = False, infinite: bool = False) -> Any:
    """The values without their labels. In a table, a value that is not allowed is refused by column and row."""
    values = read(value).values
    if not isinstance(values, pd.Series | pd.DataFrame):
        return values
    frame = values.to_frame(values.name or name) if values.ndim == 1 else values
    for at, (column, dtype) in enumerate(frame.dtypes.items()):
        if not (dtype.kind in "biuf" or pd.api.types.infer_dtype(frame.iloc[:, at]) in _NUMBERS_AS_OBJECTS):
            raise TypeError(f"column {column!r} of {name} has type {dtype}; encode it as numbers first")
    array = frame.to_numpy(dtype=float, na_value=np.nan)
    if not missing and (bad := np.isnan(array) if infinite else ~np.isfinite(array)).any():
        row, column = np.argwhere(bad)[0]
        what = "a missing value (NaN)" if np.isnan(array[row, column]) else "a value that is not finite"
        raise ValueError(f"column {frame.columns[column]!r} of {name} has {what} in row {frame.index[row]!r}")
    return array.reshape(values.shape)


def _positions(have: pd.Index, labels: pd.Index, name: str) -> NDArray[np.intp]:
    if have.inferred_type == "string" and labels.inferred_type in ("integer", "boolean"):
        labels = labels.astype(str)  # the columns of a Polars or Arrow table can only be named by text
    have, labels = have.to_flat_index(), labels.to_flat_index()
    missing, extra = labels.difference(have, sort=False), have.difference(labels, sort=False)
    if len(missing) or len(extra) or have.has_duplicates or labels.has_duplicates:
        raise ValueError(
            f"the labels of {name} must be those of the data, once each: "
            f"missing {missing[:5].tolist()}, unexpected {extra[:5].tolist()}"
        )
    return have.get_indexer(labels)


def in_order(value: Any, labels: pd.Index | None, name: str, axis: int, or_position: bool = False) -> Labelled:
    """An argument rearranged along an axis to follow `labels`, if both have labels.

    With `or_position`, default labels go by position unless they are the very ones that are wanted.
    """
    table = read(value)
    if labels is None or (have := table.axes[axis]) is None or have.equals(labels):
        return table
    if or_position and is_default(have) and set(have) != set(labels):
        return table
    values = table.values.take(_positions(have, labels, name), axis=axis)
    return Labelled(values, labels, table.columns) if axis == 0 else Labelled(values, table.rows, labels)


def square(value: Any) -> Labelled:
    """A matrix whose rows stand for the same things as its columns. Rows with no labels follow the columns."""
    table = read(value)
    if table.columns is None:
        return Labelled(table.values, table.rows, table.rows) if table.shape[1:] == table.shape[:1] else table
    if len(table.columns) == table.shape[0] and (table.rows is None or set(table.rows) != set(table.columns)):
        return Labelled(table.values, table.columns, table.columns)
    return table


def pairs(rows: Any, columns: Any) -> pd.Index:
    """The labels of the entries of a matrix that is read by rows."""
    return pd.Index([(row, column) for row in rows for column in columns], tupleize_cols=False)


def flat_labels(table: Labelled) -> pd.Index | None:
    """A label for each entry, by rows: its pair of labels or, in a single row or column, the one label."""
    if (table.rows is None and table.columns is None) or len(table.shape) != 2:
        return table.rows
    if 1 in table.shape:
        return table.axes[table.shape[0] == 1]
    return pairs(*(range(side) if axis is None else axis for axis, side in zip(table.axes, table.shape)))


def flat(value: Any) -> Any:
    """A labelled matrix as a labelled vector, by rows. Anything else is left alone."""
    table = read(value)
    if (table.rows is None and table.columns is None) or len(table.shape) != 2:
        return value
    return Labelled(np.ravel(numbers(table, "the table", missing=True)), flat_labels(table))


def categories(value: Any, name: str) -> pd.Categorical:
    """One label for each row. The levels that occur are sorted, unless they came as an ordered categorical."""
    values = read(value).values
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) entries")
    if isinstance(values, pd.DataFrame) and values.shape[1] == 1:
        values = values.iloc[:, 0]
    if isinstance(getattr(values, "dtype", None), pd.ArrowDtype):
        values = read(pd.array(values).__arrow_array__()).values
    if isinstance(dtype := getattr(values, "dtype", None), pd.CategoricalDtype) and dtype.ordered:
        found = pd.Categorical(values).remove_unused_categories()
    else:
        labels = np.asarray(values, dtype=object)
        if labels.ndim not in (1, 2) or labels.size != len(labels):
            raise ValueError(f"{name} must be one column of labels, but has shape {labels.shape}")
        found = pd.Categorical.from_codes(*pd.factorize(pd.Series(labels.ravel()).infer_objects(), sort=True))
    if (found.codes < 0).any():
        raise ValueError(f"{name} has a missing label (NaN) in row {np.argmax(found.codes < 0)}")
    return found
