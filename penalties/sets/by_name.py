"""Sets whose groups or weights are given by column name, and which wait for the columns."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import pandas as pd

from polarfit.penalties.normal_form import Lowered
from polarfit.penalties.sets.base import ConvexSet


class ByName(ConvexSet):
    """`build(columns)` gives the set. `in_given_order` is what it means when there are no columns to go by."""

    def __init__(
        self, build: Callable[[pd.Index], ConvexSet], dim: int, text: str, in_given_order: ConvexSet | None
    ) -> None:
        self._build, self.dim, self._text, self._in_given_order = build, dim, text, in_given_order

    @property
    def _operands(self) -> tuple[ConvexSet, ...]:
        return () if self._in_given_order is None else (self._in_given_order,)

    def with_columns(self, columns: Any) -> ConvexSet:
        if len(columns) != self.dim:
            raise ValueError(f"{self!r} has dimension {self.dim}, but there are {len(columns)} columns; see dim=")
        return self._build(pd.Index(columns))

    def _lower(self) -> Lowered:
        if self._in_given_order is None:
            raise ValueError(f"{self!r} names its columns, so pass X as a DataFrame, or call K.with_columns(names)")
        return self._in_given_order._lower()

    def __repr__(self) -> str:
        return self._text


def positions(columns: pd.Index, names: Any) -> Any:
    found = columns.get_indexer(names := list(names))
    if (found < 0).any():
        raise ValueError(f"there is no column named {names[found.argmin()]!r}; the columns are {columns[:10].tolist()}")
    return found


def is_labelled(values: Any) -> bool:
    """Whether values go by name. A Series with the default index goes by position."""
    return isinstance(values, Mapping) or (
        isinstance(values, pd.Series) and not values.index.equals(pd.RangeIndex(len(values)))
    )


def _align(build: Callable[[Any], ConvexSet], values: pd.Series, default: Any, columns: pd.Index) -> ConvexSet:
    positions(columns, values.index)
    if default is None and len(values) < len(columns):
        raise ValueError(f"no value is given for the column {columns.difference(values.index)[0]!r}")
    return build(values.reindex(columns, fill_value=default).to_numpy())


def per_column(
    build: Callable[[Any], ConvexSet], values: Any, name: str, dim: int | None = None, default: Any = None
) -> ConvexSet:
    """The set built from one value for each column, where `values` is a Series or a dict."""
    values = pd.Series(values).copy()
    ordered = build(values.to_numpy()) if dim in (None, len(values)) else None
    return ByName(partial(_align, build, values, default), dim or len(values), f"{name}(<by name>)", ordered)
