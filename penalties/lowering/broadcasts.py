"""Keep CVXPY from copying a long sum into every row, as it would for the mean in b - mean(b)."""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
from cvxpy.atoms.affine.index import index
from cvxpy.atoms.atom import Atom
from cvxpy.atoms.perspective import PerspectiveAtom

# Up to this many entries, the copies cost less than a further variable does.
_MOST_COPIED = 10_000
# An argument is being copied when the result has this many times its entries.
_LEAST_COPIES = 8


def _is_copied(part: Any, size: int) -> bool:
    """Whether spreading the part over `size` entries could fill many entries of the conic data."""
    if not isinstance(part, Atom) or size < _LEAST_COPIES * part.size or part.is_constant() or part.is_complex():
        return False
    if isinstance(part, index) and isinstance(part.args[0], cp.Variable):
        return False
    return bool(size * sum(variable.size for variable in part.variables()) > _MOST_COPIED * part.size)


def without_broadcasts(constraints: Sequence[cp.Constraint]) -> list[cp.Constraint]:
    """Equivalent DCP constraints, in which a variable stands for each long expression that is spread over many rows."""
    definitions: list[cp.Constraint] = []
    done: dict[int, Any] = {}

    def named(part: cp.Expression) -> cp.Variable:
        # Under the DCP rules nothing gains from a convex part being larger, or a concave one smaller.
        name = cp.Variable(part.shape, nonneg=part.is_nonneg(), nonpos=part.is_nonpos() and not part.is_nonneg())
        definitions.append(name == part if part.is_affine() else name >= part if part.is_convex() else name <= part)
        return name

    def visit(node: Any) -> Any:
        # The arguments of a perspective must stay the variables of its function.
        if not isinstance(node, Atom | cp.Constraint) or isinstance(node, PerspectiveAtom):
            return node
        if id(node) not in done:
            size = node.size if isinstance(node, Atom) else max(arg.size for arg in node.args)
            args = [named(arg) if _is_copied(arg, size) else arg for arg in map(visit, node.args)]
            done[id(node)] = node if all(new is old for new, old in zip(args, node.args)) else node.copy(args)
        return done[id(node)]

    rewritten = [visit(constraint) for constraint in constraints]
    return rewritten + definitions
