"""Sets whose arguments are given by column name, and which wait for the columns."""

import copy
import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polarfit.penalties.labels import Labelled, in_order, is_default, read_named
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.sets.base import ConvexSet

# What a formula appends to each factor in the name of a column. A list of knots inside a call is no such thing.
_LEVEL = re.compile(r"\[(?![^][]*\][,)]).*?\](?=:|$)")


class Naming(NamedTuple):
    """How to build a set for any columns. The set keeps this, so that it can follow them into another order."""

    build: Callable[[pd.Index], ConvexSet]
    only: pd.Index | None = None  # labels that may be mere row numbers, and so bind only if the columns are these

    def bind(self, K: ConvexSet, columns: pd.Index) -> ConvexSet:
        if self.only is not None and set(self.only) != set(columns):
            return K
        built = self.build(columns)
        return built._rebuilt(_naming=self, _mark=K._mark or built._mark)


class ByName(ConvexSet):
    """A set that means nothing until `build(columns)` gives it."""

    def __init__(self, build: Callable[[pd.Index], ConvexSet], dim: int, name: str) -> None:
        self._naming, self.dim, self._name = Naming(build), dim, name

    @property
    def _awaits_names(self) -> bool:
        return True

    def _lower(self) -> Lowered:
        raise ValueError(
            f"{self!r} was built from names, and none arrived to match them with. Pass X as a DataFrame (in a "
            'Pipeline, after set_output(transform="pandas")), or call K.with_columns(names). To go by position, '
            "build the set from plain arrays."
        )

    def __repr__(self) -> str:
        return f"{self._name}(<by name>)"


def positions(columns: pd.Index, names: Any) -> Any:
    if columns.has_duplicates:
        raise ValueError(f"the name {columns[columns.duplicated()][0]!r} appears more than once")
    found = columns.to_flat_index().get_indexer(pd.Index(names := list(names), tupleize_cols=False))
    if (found < 0).any():
        raise ValueError(f"there is no column named {names[found.argmin()]!r}; the columns are {columns[:10].tolist()}")
    return found


def with_terms(columns: pd.Index, names: Any) -> tuple[list[Any], list[int]]:
    """The names, with a formula's term replaced by its columns, and how many columns each name stood for.

    The term "race:age" has the columns "race[T.b]:age", "race[T.c]:age" and so on.
    """
    names, terms = list(names), dict[str, list[str]]()
    if absent := set(names).difference(columns):
        for column in columns:
            if isinstance(column, str) and (term := _LEVEL.sub("", column)) in absent:
                terms.setdefault(term, []).append(column)
    members = [terms.get(name, [name]) for name in names]
    return [column for own in members for column in own], list(map(len, members))


def is_named(value: Any, axis: int = 0) -> bool:
    """Whether an argument must go by name. pandas' default labels may be no more than positions."""
    labels = read_named(value).axes[axis]
    return labels is not None and (isinstance(value, Mapping) or not is_default(labels))


def per_term(values: Any, terms: pd.Index | None, name: str, what: str) -> Labelled:
    """One value for each term of a penalty, in the order of the terms' labels."""
    if terms is None and is_named(values):
        raise ValueError(f"{name} has labels, but {what} have none to match; pass a plain array to go by position")
    return in_order(read_named(values), terms, name, 0, or_position=not isinstance(values, Mapping))


class Along(NamedTuple):
    """An argument, the axes on which it has an entry for each coordinate, and the entry for one that it omits."""

    value: Any
    axes: tuple[int, ...] = (0,)
    default: float | None = None

    def arranged(self, columns: pd.Index, name: str) -> Any:
        table = self.value
        if table.rows is not None and len(table.shape) == 1:
            names, counts = with_terms(columns, table.rows)
            if names != table.rows.tolist():
                values = pd.Series(table.values).iloc[np.repeat(np.arange(len(counts)), counts)]
                table = Labelled(values, pd.Index(names, tupleize_cols=False))
        if table.rows is not None and self.default is not None and not table.rows.equals(columns):
            if table.rows.has_duplicates:
                raise ValueError(f"{name} names {table.rows[table.rows.duplicated()][0]!r} more than once")
            given = pd.Series(list(table.values), positions(columns, table.rows))
            return given.reindex(range(len(columns)), fill_value=self.default).to_numpy()
        for axis in self.axes:
            table = in_order(table, columns, name, axis)
        return Labelled(table.values, *(None if axis in self.axes else own for axis, own in enumerate(table.axes)))


def _arranged(build: Callable[..., ConvexSet], arguments: dict[str, Along], columns: pd.Index) -> ConvexSet:
    labels = {name: along.value.axes[along.axes[0]] for name, along in arguments.items() if along.value.shape}
    bare = [name for name, own in labels.items() if own is None]
    if bare and any(own is not None and not own.equals(columns) for own in labels.values()):
        raise ValueError(f"{bare[0]} has no labels, so it cannot follow the other arguments into the columns' order")
    return build(**{name: along.arranged(columns, name) for name, along in arguments.items()})


def by_name(
    build: Callable[..., ConvexSet], name: str, dim: int | None = None, optional: bool = False, **arguments: Along
) -> ConvexSet | None:
    """The set `build(**arguments)` that follows the labels of its arguments, or None if they have none.

    It waits for the columns, unless the labels are pandas' default or `optional`. Then it goes by position
    until it meets columns with just those labels.
    """
    found = [(along, read_named(along.value).axes[along.axes[0]]) for along in arguments.values()]
    if not (labelled := [(along, labels) for along, labels in found if labels is not None]):
        return None
    named = [labels for along, labels in labelled if is_named(along.value, along.axes[0])]
    labels = named[0] if named else labelled[0][1]
    private = {key: along._replace(value=copy.deepcopy(read_named(along.value))) for key, along in arguments.items()}
    follow = partial(_arranged, build, private)
    # Building it in the given order checks the arguments now, and not when the columns arrive.
    if (named and not optional) or dim not in (None, len(labels)):
        mark = follow(labels)._mark if dim in (None, len(labels)) else None
        return ByName(follow, dim or len(labels), name)._marked(mark)
    return follow(labels)._rebuilt(_naming=Naming(follow, labels))
