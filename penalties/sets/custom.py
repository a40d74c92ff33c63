"""Sets that users describe in CVXPY."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import cvxpy as cp
import numpy as np

from polarfit.penalties.arrays import Array, as_count, as_vector
from polarfit.penalties.caching import cached_property
from polarfit.penalties.linalg.triplets import Triplets
from polarfit.penalties.lowering.audit import exact_constraints, exact_expression
from polarfit.penalties.lowering.conic_data import conic_data, cvxpy_lock
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.written import lower_written_set, lower_written_support
from polarfit.penalties.named.differences import with_structure
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.decompositions import FromLowered
from polarfit.penalties.sets.symbolic import notation as nt
from polarfit.penalties.sets.symbolic.formula import ZERO, Formula, say, variables_in
from polarfit.penalties.sets.symbolic.normal_forms import form_terms
from polarfit.penalties.sets.symbolic.pieces import Board, Piece, Term, attained, derive
from polarfit.penalties.sets.symbolic.transcript import Transcript, transcribe
from polarfit.penalties.solver.scaling import balance

# Constants that span more than this leave less than half of the digits to a decision about rank.
_UNEVEN = 1e8


def _checked(constraints: Any, source: str) -> list[cp.Constraint]:
    found = [constraints] if isinstance(constraints, cp.Constraint) else constraints
    if not isinstance(found, Sequence) or not all(isinstance(item, cp.Constraint) for item in found):
        raise TypeError(f"{source} must return a list of CVXPY constraints, but returned {constraints!r}")
    return list(found)


def _inhomogeneity(x: cp.Variable, value: cp.Expression, domain: list[cp.Constraint]) -> str:
    """Which part of a support function has put a constant in its conic data."""
    for variable in (v for part in (value, *domain) for v in part.variables()):
        if conic_data(x, [variable == 0]).constant.any():
            return f"the bounds of {variable.name()} do not scale with b. Only bounds of 0 do"
    for constraint in domain:
        if conic_data(x, exact_constraints([constraint], "the support function")).constant.any():
            return (
                f"the constraint {_abridged(str(constraint))} has a constant term, or a term whose degree is not 1. "
                "A penalty can only confine b to a cone, as b >= 0 or sum(b) == 0 does"
            )
    return (
        f"{_abridged(str(value))} has a constant term, or a term whose degree is not 1. "
        "For a squared l2 penalty, pass ridge= to Problem"
    )


def _balanced(lowered: Lowered) -> Lowered:
    """The same set, with extreme constants moved from the matrix into the factors and the hidden variables' units.

    CVXPY leaves the s of s * norm1(b) beside entries of 1, where a rank decision would take it for round-off.
    """
    sizes = np.abs(lowered.matrix.value)
    if not lowered.hidden or sizes.max(initial=0) <= _UNEVEN * sizes.min(where=sizes > 0, initial=np.inf):
        return lowered
    form = lowered.finish()
    entries, known = Triplets.of(form.M), np.r_[np.ones(form.dim), np.full(form.hidden, np.nan)]
    units, block_units = balance(entries, form.C, known, np.zeros(form.C.dim))
    value = entries.value * units[entries.column] / block_units[form.C.block[entries.row]]
    return replace(lowered, matrix=entries._replace(value=value), factors=form.C.scaled(block_units).factors)


class _Written(FromLowered):
    """A derivation shows the user's own penalty or constraints, and takes the rest from the normal form."""

    def __init__(self, K: FromLowered, penalty: Transcript | None, membership: Transcript | None) -> None:
        self.__dict__.update(K.__dict__, _penalty=penalty, _membership=membership)

    _penalty: Transcript | None
    _membership: Transcript | None

    def _terms(self) -> list[Term]:
        return [Term(self._piece, self.dim)]

    def _piece(self, board: Board, b: Formula, u: Formula, t: Formula) -> Piece:
        piece = derive(board, form_terms(self.normal_form), b, u, t)
        if t is ZERO:  # only the domain of the penalty is left, which its formula may not show
            return piece
        # Dividing by a scale that is a variable would not be convex.
        membership = self._membership if not variables_in([t]) else None
        if self._penalty:
            value, domain = self._penalty.at(board, b)
            piece = piece._replace(value=value, domain=domain)
        if membership:
            piece = piece._replace(membership=membership.at(board, u / t)[1])
        if not self._penalty and (self.normal_form.hidden or not membership):
            board.remark(say("The penalty of the set {} is written in conic form.", self._shown(board)))
        return piece._replace(tight=attained(b, u, t, piece.value)) if self._penalty or membership else piece

    def _shown(self, board: Board) -> Formula:
        if not self._membership:
            return nt.label(repr(self))
        needs = self._membership.at(board, nt.shown("u"))[1]
        return nt.listed("{u : #}", r"\{u : #\}", "", needs)


def _written(
    lowered: Lowered, text: str, penalty: Transcript | None = None, membership: Transcript | None = None
) -> _Written:
    """Testing the origin also refuses an empty set."""
    holds_origin = lowered.holds_origin or FromLowered(lowered, text).contains(np.zeros(lowered.dim))
    return _Written(with_structure(FromLowered(replace(lowered, holds_origin=holds_origin), text)), penalty, membership)


def _abridged(text: str) -> str:
    text = " ".join(text.split())
    return text if len(text) <= 80 else text[:77] + "..."


def from_constraints(dim: int, f: Callable[[cp.Variable], Any]) -> ConvexSet:
    """The set of u that meet the CVXPY constraints `f(u)`, for some value of any other variables in them.

    `f` is called once. What CVXPY would approximate is compiled exactly or refused, and Parameters are refused.

    >>> K = from_constraints(3, lambda u: [cp.sum_largest(cp.square(u), 2) <= 1])
    >>> round(K.support([3, 4, 0]), 9)
    5.0
    """
    with cvxpy_lock:
        u = cp.Variable(as_count(dim, "dim"), name="u")
        constraints = _checked(f(u), "the set's description")
        lowered = lower_written_set(u, exact_constraints(constraints, "the set's description"))
        transcript = transcribe([u], None, constraints)
    listed = _abridged(", ".join(map(str, constraints)))
    return _written(lowered, f"from_constraints({dim}, lambda u: [{listed}])", membership=transcript)


def from_support(dim: int, f: Callable[[cp.Expression], Any]) -> ConvexSet:
    """The set whose support function is the convex, positively homogeneous CVXPY expression `f(b)`.

    `f` may also return (expression, constraints). The penalty is then the least value under them.

    >>> K = from_support(2, lambda b: cp.norm(b, 2) + cp.pos(b[0]))
    >>> round(K.support([3, 4]), 9)
    8.0
    """
    with cvxpy_lock:
        b, x = cp.Variable(as_count(dim, "dim"), name="b"), cp.Variable(dim + 1)
        found = f(b)
        value, domain = found if isinstance(found, tuple) else (found, [])
        if not isinstance(value, cp.Expression) or value.size != 1:
            raise TypeError(f"the support function must be a scalar CVXPY expression, but is {value!r}")
        source = "the support function"
        exact, domain = exact_expression(value, source), _checked(domain, source)
        if not exact.is_convex():
            raise ValueError(f"the support function is not DCP convex: {value}")
        # One audit sees both, so that it knows every variable that they share.
        bounded, *exact_domain = exact_constraints([exact <= x[dim], *domain], source)
        lowered = lower_written_support(b, bounded.args[0], exact_domain)
        if lowered is None:
            raise ValueError(f"the support function is not positively homogeneous: {_inhomogeneity(x, value, domain)}.")
        transcript = transcribe([b], value, domain)
    return _written(_balanced(lowered), f"from_support({dim}, lambda b: {_abridged(str(value))})", penalty=transcript)


class Atom(ConvexSet):
    """The base class of a user's own set. Set `dim`, and write `penalty` and `membership` in CVXPY.

    An optional `projection` replaces the conic solves in fits, `project` and `prox`. Run `check_set` on the result.

    >>> class Disc(Atom):
    ...     dim = 2
    ...     def penalty(self, b):
    ...         return cp.norm(b, 2)
    ...     def membership(self, u):
    ...         return [cp.norm(u, 2) <= 1]
    >>> round(Disc().gauge([3, 4]), 9)
    5.0
    """

    def penalty(self, b: cp.Expression) -> Any:
        """The support function, as `from_support` takes it."""
        raise TypeError(f"{type(self).__name__} must define penalty(b), its support function in CVXPY")

    def membership(self, u: cp.Expression) -> Any:
        """Constraints for u in K, as `from_constraints` takes them."""
        raise TypeError(f"{type(self).__name__} must define membership(u), its constraints in CVXPY")

    def projection(self, u: Array) -> Array | None:
        """The point of K nearest to u, if there is a formula for it."""
        return None

    @cached_property
    def descriptions(self) -> tuple[ConvexSet, ConvexSet]:
        """The set as `penalty` describes it, and as `membership` does."""
        return from_support(self.dim, self.penalty), from_constraints(self.dim, self.membership)

    @cached_property
    def _lowered(self) -> Lowered:
        # Two descriptions that disagree would make every answer ambiguous, so a few points are tried first.
        by_penalty, by_membership = self.descriptions
        for point in np.random.default_rng(0).normal(size=(3, self.dim)) * [[0.3], [3], [30]]:
            nearest, own = by_membership.project(point), self.projection(point.copy())
            for name, other in [("penalty", by_penalty.project(point)), ("projection", own)]:
                if other is not None and not np.allclose(other, nearest, rtol=0, atol=1e-6 * np.abs(point).max()):
                    raise ValueError(f"{self!r}: {name} and membership describe different sets; see check_set")
        return by_penalty._lower()

    def _lower(self) -> Lowered:
        return self._lowered

    def _terms(self) -> list[Term]:
        by_penalty, by_membership = self.descriptions
        assert isinstance(by_penalty, _Written) and isinstance(by_membership, _Written)
        return _Written(FromLowered(self._lowered, repr(self)), by_penalty._penalty, by_membership._membership)._terms()

    def _moreau(self, point: Array, scale: float) -> tuple[Array, Array]:
        own = self.projection(point / scale) if self._lowered and scale else None
        if own is None:
            return super()._moreau(point, scale)
        own = as_vector(own, "the result of projection", self.dim)
        return scale * own, scale * (point / scale - own)

    def __setattr__(self, name: str, value: Any) -> None:
        # A subclass's constructor may assign twice. Only a set that has been used is frozen.
        (super().__setattr__ if "descriptions" in self.__dict__ else self.__dict__.__setitem__)(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(dim={self.dim})"
