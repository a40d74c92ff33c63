"""Atoms that are given by a matrix. If it has labels, `__new__` builds a set that follows them."""

import copy
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from polarfit.penalties.arrays import as_matrix, as_vector
from polarfit.penalties.labels import read, square
from polarfit.penalties.lowering.normal_form import Lowered
from polarfit.penalties.lowering.presolve import presolve
from polarfit.penalties.lowering.quadratic import semidefinite_root
from polarfit.penalties.sets.algebra import Named
from polarfit.penalties.sets.atoms import Ball, Box, Orthant
from polarfit.penalties.sets.by_name import Along, by_name, per_term
from polarfit.penalties.sets.display import brief
from polarfit.penalties.sets.symbolic import simple_sets
from polarfit.penalties.sets.symbolic.formula import ITSELF, Notation, say
from polarfit.penalties.sets.symbolic.pieces import Linear, Term


class _Presolved(Named):
    def _lower(self) -> Lowered:
        return presolve(super()._lower())


class Ellipsoid(Named):
    """The set u' Q^-1 u <= 1, with h(b) = sqrt(b' Q b). A singular Q gives a flat ellipsoid.

    >>> round(Ellipsoid([[9, 0], [0, 16]]).support([1, 1]), 12)
    5.0
    """

    def __new__(cls, Q: Any = None) -> Any:
        return by_name(cls, "Ellipsoid", Q=Along(square(Q), (1, 0))) or super().__new__(cls)

    def __init__(self, Q: Any) -> None:
        if self._naming:
            return
        Q = as_matrix(Q, "Q")
        if Q.shape[0] != Q.shape[1]:
            raise ValueError("Q must be a symmetric matrix; for the image of the unit ball write M @ Ball(dim)")
        root = semidefinite_root(Q, "Q").factor
        factored = Notation("Q = {0} {0}'", r"Q = {0} {0}^\top", "")(ITSELF)
        meaning = say("a root of the matrix {} of the ellipsoid", factored)
        super().__init__(root @ Ball(root.shape[1]), "Ellipsoid", [brief(Q)], meaning)


class Polytope(_Presolved):
    """The convex hull of the rows of `vertices`, with h(b) = max(vertices @ b).

    >>> round(Polytope([[1, 0], [0, 1], [-1, -1]]).support([2, 3]), 12)
    3.0
    """

    def __new__(cls, vertices: Any = None) -> Any:
        return by_name(cls, "Polytope", vertices=Along(vertices, (1,))) or super().__new__(cls)

    def __init__(self, vertices: Any) -> None:
        if self._naming:
            return
        vertices = as_matrix(vertices, "vertices")
        count = vertices.shape[0]
        # The simplex: the part of the orthant where the entries sum to 1.
        simplex = Orthant(count) & Box(1, 1).preimage(np.ones((1, count)))
        term = Term(simple_sets.simplex, count).after(Linear(vertices, "V", say("the vertices, one in each row")))
        super().__init__(simplex.compose(vertices), "Polytope", [brief(vertices)], terms=[term])


class Polyhedron(_Presolved):
    """The set G u <= c.

    >>> Polyhedron([[1, 1]], [1]).project([2, 2]).round(12)
    array([0.5, 0.5])
    """

    def __new__(cls, G: Any = None, c: Any = None) -> Any:
        build = partial(cls, c=copy.deepcopy(c))
        return by_name(build, "Polyhedron", G=Along(G, (1,))) or super().__new__(cls)

    def __init__(self, G: Any, c: ArrayLike) -> None:
        if self._naming:
            return
        c = per_term(c, read(G).rows, "c", "the rows of G").values
        G = as_matrix(G, "G")
        c = as_vector(c, "c", G.shape[0], infinite=True)
        super().__init__(Box(-np.inf, c).preimage(G), "Polyhedron", [brief(G), brief(c)])
        if (c < 0).any():
            self.project(np.zeros(self.dim))  # refuses an empty set


class Subspace(Named):
    """The span of the columns of `basis`. As a penalty it makes b orthogonal to them.

    >>> Subspace([[1], [1]]).prox([3, 1]).round(12)
    array([ 1., -1.])
    """

    def __new__(cls, basis: Any = None) -> Any:
        return by_name(cls, "Subspace", basis=Along(basis)) or super().__new__(cls)

    def __init__(self, basis: Any) -> None:
        if self._naming:
            return
        basis = read(basis).values
        basis = as_matrix(as_vector(basis, "basis")[:, None] if np.ndim(basis) == 1 else basis, "basis")
        everything = Ball(basis.shape[1], radius=np.inf)
        super().__init__(basis @ everything, "Subspace", [brief(basis)], say("the basis of the subspace, in columns"))
