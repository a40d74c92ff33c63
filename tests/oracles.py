"""Sets written twice: in polarfit, and by hand in CVXPY without its lowering."""

from collections.abc import Callable
from typing import NamedTuple

import cvxpy as cp
import numpy as np

import polarfit as pf


class Twin(NamedTuple):
    K: pf.ConvexSet
    support: Callable  # b -> (expression, constraints)
    member: Callable  # u, t -> constraints for u in t * K


def solved(objective, constraints=()):
    problem = cp.Problem(objective, list(constraints))
    for options in ({"tol_gap_abs": 1e-10, "tol_gap_rel": 1e-10, "tol_feas": 1e-10}, {}):
        try:
            problem.solve(solver=cp.CLARABEL, warm_start=False, **options)
        except cp.SolverError:
            continue
        if "inaccurate" not in problem.status and problem.status != "user_limit":
            break
    return problem


def matrix(u, shape):
    return cp.reshape(u, shape, order="C")


def box(dim, rng):
    lower, upper = -rng.uniform(0.3, 2, dim), rng.uniform(0.3, 2, dim)
    lower[rng.random(dim) < 0.2] = 0
    return Twin(
        pf.Box(lower, upper),
        lambda b: (cp.sum(cp.maximum(cp.multiply(lower, b), cp.multiply(upper, b))), []),
        lambda u, t: [t * lower <= u, u <= t * upper],
    )


def ball(dim, rng, q=None):
    q, radius = q or rng.choice([1, 1.5, 2, 3, np.inf]), rng.uniform(0.5, 2)
    dual = np.inf if q == 1 else 1 / (1 - 1 / q)
    return Twin(
        pf.Ball(dim, q, radius),
        lambda b: (radius * cp.norm(b, dual), []),
        lambda u, t: [cp.norm(u, q) <= radius * t],
    )


def spectral_ball(dim, rng):
    shape = (2, dim // 2) if dim % 2 == 0 else (dim, 1)
    return Twin(
        pf.SpectralBall(shape),
        lambda b: (cp.normNuc(matrix(b, shape)), []),
        lambda u, t: [cp.sigma_max(matrix(u, shape)) <= t],
    )


def permutahedron(dim, rng):
    w = np.sort(rng.uniform(0.2, 2, dim))[::-1]
    drops = w - np.append(w[1:], 0)
    return Twin(
        pf.Permutahedron(w),
        lambda b: (sum(drop * cp.sum_largest(cp.abs(b), k + 1) for k, drop in enumerate(drops)), []),
        lambda u, t: [cp.sum_largest(cp.abs(u), k + 1) <= t * w[: k + 1].sum() for k in range(dim)],
    )


def ellipsoid(dim, rng):
    root = rng.normal(size=(dim, dim)) / 3 + np.eye(dim)
    return Twin(
        pf.Ellipsoid(root @ root.T),
        lambda b: (cp.norm(root.T @ b), []),
        lambda u, t: [cp.norm(np.linalg.inv(root) @ u) <= t],
    )


def polytope(dim, rng):
    vertices = rng.normal(size=(dim + 3, dim))
    vertices -= vertices.mean(axis=0)

    def member(u, t):
        share = cp.Variable(len(vertices), nonneg=True)
        return [u == vertices.T @ share, cp.sum(share) == t]

    return Twin(pf.Polytope(vertices), lambda b: (cp.max(vertices @ b), []), member)


def polyhedron(dim, rng):
    G, c = rng.normal(size=(dim + 3, dim)), rng.uniform(0.5, 2, dim + 3)

    def support(b):
        price = cp.Variable(len(c), nonneg=True)
        return c @ price, [G.T @ price == b]

    return Twin(pf.Polyhedron(G, c), support, lambda u, t: [G @ u <= t * c])


def subspace(dim, rng):
    basis = rng.normal(size=(dim, 1))
    return Twin(pf.Subspace(basis), lambda b: (0, [basis.T @ b == 0]), lambda u, t: [u == basis @ cp.Variable(1)])


def orthant(dim, rng):
    return Twin(pf.Orthant(dim), lambda b: (0, [b <= 0]), lambda u, t: [u >= 0])


def second_order_cone(dim, rng):
    if dim == 1:
        return orthant(dim, rng)
    return Twin(
        pf.SecondOrderCone(dim),
        lambda b: (0, [cp.norm(b[:-1]) <= -b[-1]]),
        lambda u, t: [cp.norm(u[:-1]) <= u[-1]],
    )


def psd_cone(dim, rng):
    side = round(dim**0.5)
    if side**2 != dim:
        return second_order_cone(dim, rng)
    return Twin(
        pf.PSDCone(side),
        lambda b: (0, [matrix(b, (side, side)) << 0]),
        lambda u, t: [matrix(u, (side, side)) == cp.Variable((side, side), PSD=True)],
    )


def exponential_set(dim, rng):
    """The set sum_j cosh(u_j) <= level, given to polarfit as constraints."""
    level = dim + rng.uniform(0.5, 2)

    def support(b):
        up, down, price = cp.Variable(dim), cp.Variable(dim), cp.Variable()
        cost = cp.sum(cp.rel_entr(up, price) - up + cp.rel_entr(down, price) - down)
        return cost + 2 * level * price, [b == up - down]

    def member(u, t):
        up, down, scale = cp.Variable(dim), cp.Variable(dim), t * np.ones(dim)
        return [cp.ExpCone(u, scale, up), cp.ExpCone(-u, scale, down), cp.sum(up + down) <= 2 * level * t]

    K = pf.from_constraints(dim, lambda u: [cp.sum(cp.exp(u) + cp.exp(-u)) <= 2 * level])
    return Twin(K, support, member)


def from_constraints(dim, rng):
    twin = [ball, permutahedron, spectral_ball, ellipsoid][rng.integers(4)](dim, rng)
    return twin._replace(K=pf.from_constraints(dim, lambda u: twin.member(u, 1)))


def from_support(dim, rng):
    twin = [ball, box, spectral_ball, polytope][rng.integers(4)](dim, rng)
    return twin._replace(K=pf.from_support(dim, twin.support))


def groups(dim, rng):
    if dim % 5:
        return box(dim, rng)
    q, weight, shape = rng.choice([1, 2]), rng.uniform(0.5, 2), (dim // 5, 5)
    return Twin(
        weight * pf.product(*[pf.Ball(5, q)] * shape[0]),
        lambda b: (weight * cp.sum(cp.norm(matrix(b, shape), 2 if q == 2 else np.inf, axis=1)), []),
        lambda u, t: [cp.norm(matrix(u, shape), q, axis=1) <= weight * t],
    )


def sparse_fusion(dim, rng):
    if dim == 1:
        return box(dim, rng)
    steps = Twin(pf.lasso(dim - 1), lambda b: (cp.norm1(b), []), lambda u, t: [cp.abs(u) <= t])
    return add(box(dim, rng), image(pf.fused_lasso(dim), np.diff(np.eye(dim), axis=0).T, steps))


def written(dim, rng):
    twin = [box, groups, sparse_fusion][rng.integers(3)](dim, rng)
    return twin._replace(K=pf.from_support(dim, twin.support))


# The atoms whose hand-written twins stay quick on hundreds of variables.
WIDE_ATOMS = [box, ball, groups, sparse_fusion, written, subspace, orthant, second_order_cone, ellipsoid, polytope]
ATOMS = [
    *(box, ball, spectral_ball, permutahedron, ellipsoid, polytope, polyhedron, subspace),
    *(orthant, second_order_cone, psd_cone, exponential_set, from_constraints, from_support),
]


def both(first, second, combine):
    return combine(first[0], second[0]), first[1] + second[1]


def add(A, B):
    def member(u, t):
        part = cp.Variable(A.K.dim)
        return A.member(part, t) + B.member(u - part, t)

    return Twin(A.K + B.K, lambda b: both(A.support(b), B.support(b), lambda x, y: x + y), member)


def intersect(A, B):
    def support(b):
        part = cp.Variable(A.K.dim)
        return both(A.support(part), B.support(b - part), lambda x, y: x + y)

    return Twin(A.K & B.K, support, lambda u, t: A.member(u, t) + B.member(u, t))


def hull(A, B):
    def member(u, t):
        part, share = cp.Variable(A.K.dim), cp.Variable(nonneg=True)
        return [share <= t, *A.member(part, share), *B.member(u - part, t - share)]

    return Twin(pf.hull(A.K, B.K), lambda b: both(A.support(b), B.support(b), cp.maximum), member)


def product(A, B):
    cut = A.K.dim
    return Twin(
        pf.product(A.K, B.K),
        lambda b: both(A.support(b[:cut]), B.support(b[cut:]), lambda x, y: x + y),
        lambda u, t: A.member(u[:cut], t) + B.member(u[cut:], t),
    )


def image(K, M, A):
    def member(u, t):
        source = cp.Variable(A.K.dim)
        return [u == M @ source, *A.member(source, t)]

    return Twin(K, lambda b: A.support(M.T @ b), member)


def preimage(A, M):
    def support(b):
        z = cp.Variable(A.K.dim)
        value, needs = A.support(z)
        return value, [M.T @ z == b, *needs]

    return Twin(A.K.preimage(M), support, lambda u, t: A.member(M @ u, t))


def polar(A):
    def support(b):
        t = cp.Variable(nonneg=True)
        return t, A.member(b, t)

    def member(u, t):
        value, needs = A.support(u)
        return [cp.Constant(0) + value <= t, *needs]

    return Twin(A.K.polar(), support, member)


OPERATIONS = ["+", "&", "hull", "product", "scale", "compose", "@", "on", "preimage", "polar"]


def tree(choose, rng, dim, depth, atoms=ATOMS):
    """A random expression. `choose` picks its structure from a list, and `rng` draws its numbers."""
    operation = choose(["atom", *OPERATIONS]) if depth else "atom"

    def child(size):
        return tree(choose, rng, size, depth - 1, atoms)

    if operation in ("+", "&", "hull"):
        return {"+": add, "&": intersect, "hull": hull}[operation](child(dim), child(dim))
    if operation == "product" and dim > 1:
        cut = choose(range(1, dim))
        return product(child(cut), child(dim - cut))
    if operation == "scale":
        A, number = child(dim), rng.uniform(0.3, 3)
        return image(number * A.K, number * np.eye(dim), A)
    if operation in ("compose", "@", "preimage"):
        A = child(choose(range(max(1, dim - 1), dim + 2)))
        D = rng.normal(size=(A.K.dim, dim)) / np.sqrt(dim)
        if operation == "preimage":
            return preimage(A, D)
        return image(A.K.compose(D) if operation == "compose" else D.T @ A.K, D.T, A)
    if operation == "on":
        A = child(choose(range(1, dim + 1)))
        indices = rng.permutation(dim)[: A.K.dim]
        return image(A.K.on(indices, dim), np.eye(dim)[:, indices], A)
    if operation == "polar":
        return polar(child(dim))
    return choose(atoms)(dim, rng)
