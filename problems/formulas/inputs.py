"""The columns of a raw table that a formula uses, checked by name."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from polarfit.penalties.labels import numbers, read

_NUMERIC = {"integer", "floating", "mixed-integer-float", "boolean", "decimal"}
# Text with more distinct numbers in it than this is a measurement that was read badly, and no factor.
_MOST_NUMERIC_LEVELS = 10


def as_table(data: Any, name: str) -> pd.DataFrame:
    """A table of any kind, a dict of columns, a list of records, or one row as a dict or Series."""
    if isinstance(data, pd.Series):
        data = data.to_dict()
    if isinstance(data, Mapping):
        data = pd.DataFrame(dict(data) if any(map(pd.api.types.is_list_like, data.values())) else [dict(data)])
    elif (isinstance(data, list) and data and all(isinstance(row, Mapping) for row in data)) or (
        isinstance(data, np.ndarray) and data.dtype.names
    ):
        data = pd.DataFrame(data)
    if not isinstance(table := read(data).values, pd.DataFrame):
        raise TypeError(f"{name} must be a table with named columns, not {type(data).__name__}")
    if not len(table):
        raise ValueError(f"{name} has no rows")
    return table


def column_of(table: pd.DataFrame, name: str) -> pd.Series:
    """A column with no missing value."""
    if name not in table.columns:
        raise ValueError(f"the data have no column named {name!r}; the columns are {table.columns[:20].tolist()}")
    if (column := table[name]).ndim > 1:
        raise ValueError(f"the column name {name!r} appears more than once")
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(
            f"column {name!r} has a missing value in row {table.index[missing].tolist()[0]!r}, and {missing.sum()} in "
            f"all. Fill them in, or drop those rows with data.dropna(subset=[{name!r}])"
        )
    return column


def kind_of(column: pd.Series) -> str:
    """One of "number", "level" for text and categories, and "other"."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "level"
    if column.dtype.kind in "biuf" or pd.api.types.infer_dtype(column) in _NUMERIC:
        return "number"
    dated = pd.api.types.infer_dtype(column).startswith(("date", "time", "period"))
    return "other" if dated or column.dtype.kind in "cmM" else "level"


def check_bare(column: pd.Series) -> None:
    """Refuse a column that, as a term of its own, would silently mean something else."""
    name, kind = column.name, kind_of(column)
    if kind == "other":
        raise TypeError(f"column {name!r} has type {column.dtype}; convert it to a number, such as days since a date")
    if kind == "level" and not isinstance(column.dtype, pd.CategoricalDtype):
        levels = pd.Series(column.unique()).astype(str)
        numeric = levels.str.fullmatch(r"\s*[-+$]?[\d.,]*\d[\d.,]*([eE][-+]?\d+)?\s*%?\s*")
        if numeric.sum() > max(_MOST_NUMERIC_LEVELS, len(levels) / 2):
            raise TypeError(
                f"column {name!r} holds numbers as text, such as {levels[numeric.idxmin()]!r}. Convert it with "
                f"pd.to_numeric, or write C({name}) to make each value a level"
            )


def prepared(table: pd.DataFrame, kinds: Mapping[str, str]) -> pd.DataFrame:
    """The named columns, as the kinds that they had in training. Numbers become doubles, which cannot wrap around."""
    columns = {}
    for name, kind in kinds.items():
        column = column_of(table, name)
        if kind == "number":
            if (found := kind_of(column)) != kind:
                what = f"the value {column.tolist()[0]!r}" if found == "level" else f"type {column.dtype}"
                raise TypeError(f"column {name!r} held numbers when the model was fitted, but now has {what}")
            columns[name] = numbers(column, "the data")
        elif kind == "level":
            is_categorical = isinstance(column.dtype, pd.CategoricalDtype)
            columns[name] = pd.Categorical(column if is_categorical else column.tolist()).remove_unused_categories()
        else:
            columns[name] = column.array
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table)))
