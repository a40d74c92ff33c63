"""Penalties on groups of coefficients."""

import copy
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from polarfit.penalties.arrays import Array, as_count, as_indices, as_scale, as_shape, as_weights
from polarfit.penalties.labels import categories, read, read_named
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.balls import lower_balls
from polarfit.penalties.named.coordinates import lasso
from polarfit.penalties.sets.algebra import Named
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.by_name import Along, ByName, by_name, is_named, per_term, positions, with_terms
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.sets.display import brief
from polarfit.penalties.sets.symbolic.pieces import Term
from polarfit.penalties.sets.symbolic.simple_sets import Grouping

# The groups are listed entry by entry, which takes seconds at this size. A chain of 4,471 variables reaches it.
_MOST_MEMBERSHIPS = 10_000_000


def ball_product(sizes: Array, radii: Array) -> ConvexSet:
    """The product of Euclidean balls over consecutive blocks, as one vectorized set."""
    return FromLowered(lower_balls(sizes, 2, radii), f"<product of {len(sizes)} balls>")


class Groups(NamedTuple):
    members: list[Array]
    weights: Array
    dim: int
    arguments: list[str]
    names: list[Any]

    @property
    def symbolic(self) -> Grouping:
        return Grouping(self.members, self.weights, self.dim, names=self.names)

    @property
    def balls(self) -> ConvexSet:
        return ball_product(np.array([len(group) for group in self.members]), self.weights)

    @property
    def stacking(self) -> Any:
        """The matrix that lists the members of each group in turn."""
        return Triplets.picking(np.concatenate(self.members), self.dim).tocsr()


def _members(groups: Any, dim: int | None) -> dict[Any, Array]:
    given = groups = read(groups).values
    if not isinstance(groups, Mapping):
        groups = list(groups) if np.iterable(groups) and not isinstance(groups, str) else []
    if not groups:
        raise ValueError("groups must be a nonempty list of index lists, or one label for each column")
    if isinstance(groups, Mapping) or any(np.iterable(g) and not isinstance(g, str) for g in groups):
        named = groups.items() if isinstance(groups, Mapping) else enumerate(groups)
        return {name: as_indices(group, f"group {name!r}", dim) for name, group in named}
    if dim not in (None, len(groups)):
        raise ValueError(f"groups has {len(groups)} labels, one for each column, but dim is {dim}")
    found = categories(given if hasattr(given, "dtype") else groups, "groups")
    ends = np.cumsum(np.bincount(found.codes))[:-1]
    return dict(zip(found.categories.tolist(), np.split(np.argsort(found.codes, kind="stable"), ends)))


def _is_listing(groups: Any) -> bool:
    """Whether a dict or Series maps each group to its members, and not each column to its group."""
    return all(map(pd.api.types.is_list_like, groups.values() if isinstance(groups, Mapping) else groups))


def read_groups(groups: Any, weights: Any, dim: int | None) -> Groups:
    if isinstance(groups, pd.Series) and _is_listing(groups):
        groups = groups.to_dict()
    named = _members(groups, None if dim is None else as_count(dim, "dim"))
    members = list(named.values())
    covered = np.unique(np.concatenate(members))
    if dim is None and len(covered) <= covered[-1]:
        missing = np.argmax(covered != np.arange(len(covered)))
        raise ValueError(f"index {missing} is in no group (indices start at 0); pass dim= to leave it unpenalized")
    short = len(covered) <= 16 and len(members) <= 8
    arguments = [str([group.tolist() for group in members]) if short else f"<{len(members)} groups>"]
    if weights is None:
        weights = np.sqrt([len(group) for group in members])
    else:
        weights = per_term(weights, pd.Index(list(named), tupleize_cols=False), "weights", "the groups")
        weights = as_weights(weights, "weights", len(members))
        arguments.append(f"weights={brief(weights)}")
    return Groups(members, weights, dim or len(covered), [*arguments, f"dim={dim}" * (dim is not None)], list(named))


def _with_positions(build: Callable[..., ConvexSet], groups: dict[Any, list[Any]], columns: pd.Index) -> ConvexSet:
    return build({name: positions(columns, with_terms(columns, members)[0]) for name, members in groups.items()})


def _by_name(function: Callable[..., ConvexSet], groups: Any, dim: int | None, **options: Any) -> ConvexSet | None:
    """The set, if its groups are lists of column names, or labels that are indexed by column name."""
    build = partial(function, dim=dim, **copy.deepcopy(options))
    table = read_named(groups)
    if table.rows is not None and not _is_listing(table.values):
        return by_name(build, function.__name__, groups=Along(groups))
    if not isinstance(table.values, Sequence | pd.Series) or not _is_listing(table.values):
        return None
    entries = dict(enumerate(table.values) if table.rows is None else zip(table.rows, table.values))
    if not any(isinstance(next(iter(entry), None), str | tuple) for entry in entries.values()):
        return None
    entries = {name: list(entry) for name, entry in entries.items()}
    count = len({member for entry in entries.values() for member in entry})
    return ByName(partial(_with_positions, build, entries), dim or count, function.__name__)


def group_lasso(groups: Any, weights: Any = None, dim: int | None = None) -> ConvexSet:
    """h(b) = sum_g weights_g ||b[g]||. The weights default to the square roots of the groups' sizes.

    `groups` is a list or dict of lists of indices or column names, which may overlap, or one label for each
    column. Weights for labelled groups are a dict, or a list in the sorted order of the labels. With `dim`, a
    column in no group is unpenalized.

    >>> group_lasso(["a", "a", "b"], weights={"a": 1, "b": 2}).support([3, 4, -1])
    7.0
    """
    if named := _by_name(group_lasso, groups, dim, weights=weights):
        return named
    return _summed(read_groups(groups, weights, dim))


def _summed(groups: Groups) -> ConvexSet:
    terms = [Term(groups.symbolic.summed, groups.dim)]
    return Named(groups.balls.compose(groups.stacking), "group_lasso", groups.arguments, terms=terms)


def _rows_by_name(shape: tuple[int, int], weights: Along, columns: pd.Index) -> ConvexSet:
    """With several outputs, each of the columns is a pair of a variable and an output."""
    variables = columns if shape[1] == 1 else pd.Index([pair[0] for pair in columns[:: shape[1]]], tupleize_cols=False)
    return row_groups(shape, weights.arranged(variables, "weights"))


def row_groups(shape: tuple[int, int], weights: Any = 1.0) -> ConvexSet:
    """h(B) = sum_j weights_j ||B[j]|| for a matrix of coefficients, so that all outputs share their variables.

    >>> row_groups((2, 2)).support([[3, 4], [0, 1]])
    6.0
    """
    rows, columns = as_shape(shape, 2)
    if is_named(weights):
        along = Along(copy.deepcopy(read_named(weights)), default=1.0)
        return ByName(partial(_rows_by_name, (rows, columns), along), rows * columns, "row_groups")
    radii = as_weights(weights, "weights", rows)
    arguments = [str((rows, columns)), f"weights={brief(radii)}" * bool((radii != 1).any())]
    return Named(ball_product(np.full(rows, columns), radii), "row_groups", arguments)


def sparse_group_lasso(groups: Any, weights: Any = None, dim: int | None = None, l1_weight: float = 1.0) -> ConvexSet:
    """h(b) = sum_g weights_g ||b[g]|| + l1_weight ||b||_1, with groups as in `group_lasso`.

    >>> sparse_group_lasso([[0, 1]], weights=[1], l1_weight=0.5).support([3, 4])
    8.5
    """
    if named := _by_name(sparse_group_lasso, groups, dim, weights=weights, l1_weight=l1_weight):
        return named
    found, l1_weight = read_groups(groups, weights, dim), as_scale(l1_weight, "l1_weight")
    K = _summed(found) + l1_weight * lasso(found.dim)
    return Named(K, "sparse_group_lasso", [*found.arguments, f"l1_weight={l1_weight:g}"])


class _LatentGroups(Named):
    def __init__(self, groups: Groups) -> None:
        self._members = groups.members
        loose = np.setdiff1d(np.arange(groups.dim), np.concatenate(groups.members))
        if len(loose):
            groups = groups._replace(
                members=[*groups.members, loose],
                weights=np.append(groups.weights, 0),
                names=[*groups.names, len(groups.names)],
            )
        terms = [Term(groups.symbolic.latent, groups.dim)]
        super().__init__(groups.balls.preimage(groups.stacking), "latent_group_lasso", groups.arguments, terms=terms)

    def _parts(self, b: Array, hidden: Array) -> list[Array]:
        pieces = np.split(hidden, np.cumsum([len(group) for group in self._members]))
        return [np.bincount(group, piece, self.dim) for group, piece in zip(self._members, pieces)]


def latent_group_lasso(groups: Any, weights: Any = None, dim: int | None = None) -> ConvexSet:
    """h(b) = min sum_g weights_g ||z_g|| over parts z_g that add up to b, each 0 outside its group.

    The nonzero coefficients form a union of groups. `Fit.parts` gives the z_g.

    >>> round(latent_group_lasso([[0, 1], [1, 2]], weights=[1, 1]).support([3, 4, 0]), 12)
    5.0
    """
    return _by_name(latent_group_lasso, groups, dim, weights=weights) or _LatentGroups(
        read_groups(groups, weights, dim)
    )


def _tree_by_name(parents: dict[Any, Any], weights: Any, columns: pd.Index) -> ConvexSet:
    below = [child for child, parent in parents.items() if not (pd.isna(parent) or parent == -1)]
    indices = np.full(len(columns), -1)
    positions(columns, parents)
    indices[positions(columns, below)] = positions(columns, [parents[child] for child in below])
    if read_named(weights).shape and not is_named(weights) and list(parents) != list(columns):
        raise ValueError("weights has no labels, so it cannot follow parents into the columns' order")
    return tree_lasso(indices, per_term(weights, columns, "weights", "the columns").values).with_columns(columns)


def _memberships(parents: Array) -> int:
    """The total size of the subtrees, which is that of the paths to a root. Each pass doubles the length followed."""
    lengths, above = np.append(np.ones(len(parents), dtype=np.int64), 0), np.append(parents, -1)
    for _ in range(len(parents).bit_length()):
        lengths, above = lengths + lengths[above], above[above]
    if (above >= 0).any():
        raise ValueError(f"parents has a cycle through variable {above[above >= 0].min()}")
    return int(lengths.sum())


def tree_lasso(parents: Any, weights: Any = None) -> ConvexSet:
    """The group lasso with a group for each variable and its descendants, so that ancestors enter first.

    `parents[j]` is the parent of variable j, or -1 for a root. The weights default to sqrt(size).
    A dict or Series gives each column's parent by name, with None for a root.

    >>> tree_lasso([-1, 0], weights=[1, 1]).support([3, 4])
    9.0
    """
    if is_named(parents):
        table = read_named(parents)
        links = dict(zip(table.rows, table.values))  # type: ignore[arg-type]
        return ByName(partial(_tree_by_name, links, copy.deepcopy(weights)), table.shape[0], "tree_lasso")
    parents = np.array(parents, dtype=object)
    if named := by_name(partial(tree_lasso, parents), "tree_lasso", len(parents), weights=Along(weights)):
        return named
    p = len(parents)
    if parents.ndim != 1 or not all(isinstance(j, int | np.integer) and -1 <= j < p for j in parents):
        raise ValueError("parents must give each variable's parent as an index, or -1 for a root")
    if (total := _memberships(parents.astype(np.intp))) > _MOST_MEMBERSHIPS:
        raise ValueError(
            f"the groups of this tree hold {total:,} entries, past the limit of {_MOST_MEMBERSHIPS:,}, since each "
            "variable is in the group of every ancestor; use a shallower tree, or group_lasso with fewer nested groups"
        )
    subtrees: list[list[int]] = [[] for _ in range(p)]
    for variable in range(p):
        node = variable
        while node >= 0:
            subtrees[node].append(variable)
            node = parents[node]
    arguments = [brief(parents.astype(int)), *read_groups(subtrees, weights, None).arguments[1:]]
    return Named(group_lasso(subtrees, weights), "tree_lasso", arguments)
