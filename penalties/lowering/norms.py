"""Find norms of affine expressions in a CVXPY expression, before compiling dissolves them into cones.

Expressions are read by rows. Whatever is not recognized is left as it is, for CVXPY to compile.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import cvxpy as cp
import numpy as np
from cvxpy.atoms import Pnorm, Power
from cvxpy.atoms.affine.add_expr import AddExpression
from cvxpy.atoms.affine.binary_operators import DivExpression, MulExpression
from cvxpy.atoms.affine.broadcast_to import broadcast_to
from cvxpy.atoms.affine.hstack import Hstack
from cvxpy.atoms.affine.index import index, special_index
from cvxpy.atoms.affine.promote import Promote
from cvxpy.atoms.affine.sum import Sum
from cvxpy.atoms.affine.transpose import transpose
from cvxpy.atoms.affine.vstack import Vstack

from polarfit.penalties.arrays import Array, dense
from polarfit.penalties.linalg.triplets import Triplets

_REARRANGING = (index, special_index, cp.reshape, transpose, Hstack, Vstack, Promote, broadcast_to)


class Norms(NamedTuple):
    """For consecutive blocks of scale * (the pieces, end to end)[at], the norm of this order, raised to this power."""

    pieces: list[cp.Expression]
    at: Array
    scale: Array
    sizes: Array
    order: float = 1.0  # of no account while every size is 1
    power: float = 1.0

    @classmethod
    def entries(cls, x: cp.Expression) -> "Norms":
        return cls([x], np.arange(x.size), np.ones(x.size), np.ones(x.size, dtype=np.intp))

    @classmethod
    def join(cls, parts: Sequence["Norms"]) -> "Norms":
        lefts = np.cumsum([0, *(sum(piece.size for piece in part.pieces) for part in parts)])
        return max(parts, key=lambda part: part.sizes.max())._replace(
            pieces=[piece for part in parts for piece in part.pieces],
            at=np.concatenate([part.at + left for part, left in zip(parts, lefts)]),
            scale=np.concatenate([part.scale for part in parts]),
            sizes=np.concatenate([part.sizes for part in parts]),
        )

    def has_order(self, order: float) -> bool:
        return self.order == order or bool((self.sizes == 1).all())

    def gathered(self, links: Triplets, order: float) -> "Norms | None":
        """For each row of the links, the norm of the blocks that it weights, if that is a plain norm again."""
        counts = np.bincount(links.row, minlength=links.shape[0])
        if not counts.all() or not (counts.max() == 1 or self.has_order(order)):
            return None
        row, block, weight = (values[np.argsort(links.row, kind="stable")] for values in links[:3])
        sizes = self.sizes[block]
        picked = np.arange(sizes.sum()) + np.repeat(np.cumsum(self.sizes)[block] - np.cumsum(sizes), sizes)
        return self._replace(
            at=self.at[picked],
            scale=self.scale[picked] * np.repeat(weight ** (1 / self.power), sizes),
            sizes=np.bincount(row, sizes).astype(np.intp),
            order=self.order if counts.max() == 1 else order,
        )

    def argument(self) -> cp.Expression:
        flat = [piece if piece.ndim == 1 else cp.vec(piece, order="C") for piece in self.pieces]
        whole = flat[0] if len(flat) == 1 else cp.hstack(flat)
        return Triplets.picking(self.at, whole.size, self.scale).tocsr() @ whole


def constant(node: Any) -> Array | None:
    """The value of a real constant with no negative entry."""
    if node.variables() or node.is_complex():
        return None
    value = np.asarray(dense(node.value), dtype=float)
    return value if (value >= 0).all() else None


def is_plain(node: Any) -> bool:
    return bool(node.size and node.is_affine() and not node.is_complex())


def _reduction(node: Any) -> Triplets:
    """Links from each entry of an atom with an axis to the entries of its argument."""
    shape = node.args[0].shape
    kept = np.zeros(shape).sum(axis=node.axis if shape else None, keepdims=True).shape
    row = np.broadcast_to(np.arange(node.size).reshape(kept), shape).ravel()
    return Triplets(row, np.arange(len(row)), np.ones(len(row)), (node.size, len(row)))


def _elementwise(node: Any) -> Triplets | None:
    if any(arg.shape != node.shape for arg in node.args):
        return None
    column = np.arange(node.size * len(node.args))
    return Triplets(column % node.size, column, np.ones(len(column)), (node.size, len(column)))


def _product(node: Any) -> tuple[list[Any], Triplets] | None:
    divides, (left, right) = isinstance(node, DivExpression), node.args
    x, other = (left, right) if divides or left.variables() else (right, left)
    if not (divides or isinstance(node, cp.multiply)):
        if x.ndim != 1 or other.ndim > 2 or other.variables() or other.is_complex():
            return None
        matrix = other.value if other.ndim == 2 else np.atleast_2d(dense(other.value))
        links = Triplets.of(matrix.T if x is left and other.ndim == 2 else matrix)
        return ([x], links) if ((links.value >= 0) & np.isfinite(links.value)).all() else None
    if (by := constant(other)) is None or not np.isfinite(by).all() or (divides and not by.all()):
        return None
    if x.shape != node.shape:
        return None
    return [x], Triplets.picking(np.arange(x.size), x.size, np.broadcast_to(1 / by if divides else by, x.shape).ravel())


def combination(node: Any) -> tuple[list[Any], Triplets] | None:
    """The node as a nonnegative matrix times some arguments, end to end."""
    if not all(arg.size for arg in [node, *node.args]):
        return None
    if isinstance(node, _REARRANGING):
        ends = np.cumsum([arg.size for arg in node.args])
        labels = [np.arange(end - arg.size, end, dtype=float).reshape(arg.shape) for arg, end in zip(node.args, ends)]
        return node.args, Triplets.picking(np.ravel(node.numeric(labels)).astype(np.intp), ends[-1])
    if isinstance(node, Sum) or (order_of(node) == 1 and node.args[0].is_nonneg() and not node.args[0].is_affine()):
        return node.args, _reduction(node)
    if isinstance(node, AddExpression):
        return (links := _elementwise(node)) and (node.args, links)
    return _product(node) if isinstance(node, MulExpression | cp.multiply | DivExpression) else None


def _of_all(args: Sequence[Any]) -> Norms | None:
    parts = []
    for arg in args:
        if (part := norms_of(arg)) is None:
            return None
        parts.append(part)
    whole = Norms.join(parts)
    return whole if all(part.has_order(whole.order) and part.power == whole.power for part in parts) else None


def _magnitudes(x: Any) -> Norms | None:
    return Norms.entries(x) if is_plain(x) else norms_of(x)


def order_of(node: Any) -> float:
    """The order of a norm atom, and NaN for any other."""
    if isinstance(node, Pnorm):
        return float(node.original_p)
    return 1.0 if isinstance(node, cp.norm1) else np.inf if isinstance(node, cp.norm_inf) else np.nan


def norms_of(node: Any) -> Norms | None:
    """The node's entries, if all are norms of one kind."""
    if node.is_affine():
        return None
    if isinstance(node, cp.abs):
        return _magnitudes(node.args[0])
    if (order := order_of(node)) >= 1:
        inner = _magnitudes(node.args[0])
        return inner.gathered(_reduction(node), order) if inner and inner.power == 1 else None
    if isinstance(node, Power) and (power := float(node.p.value)) >= 1:
        inner = _magnitudes(node.args[0]) if power % 2 == 0 else norms_of(node.args[0])
        return inner and inner._replace(power=inner.power * power)
    if isinstance(node, cp.max | cp.maximum):
        links, inner = _reduction(node) if isinstance(node, cp.max) else _elementwise(node), _of_all(node.args)
        return inner.gathered(links, np.inf) if inner and links else None
    if (found := combination(node)) and (inner := _of_all(found[0])):
        return inner.gathered(found[1], inner.power)
    return None
