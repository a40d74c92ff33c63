"""The table of sets that every property test walks. A new set adds one row, of dimension 6 where it can."""

import cvxpy as cp
import numpy as np
import oracles
from oracles import Twin

import polarfit as pf

P = 6
rng = np.random.default_rng(0)
W = rng.uniform(0.5, 2, P)
GROUPS, OVERLAPPING = [[4, 0, 2], [5], [3, 1]], [[0, 1, 2], [2, 3], [3, 4, 5]]
EDGES = [(0, 1), (1, 2), (2, 0), (2, 3), (4, 5)]
D = rng.normal(size=(8, P)).round(1)
POSITIONS = np.array([0, 0.5, 2, 2.2, 3, 5])


class Capsule(pf.Atom):
    """A user's atom: the points within 1 of a segment along the first axis."""

    dim = P

    def penalty(self, b):
        return cp.norm(b) + cp.abs(b[0])

    def membership(self, u):
        along = cp.Variable()
        return [cp.abs(along) <= 1, cp.norm(u - along * np.eye(P)[0]) <= 1]

    def projection(self, u):
        centre = np.clip(u[0], -1, 1) * np.eye(P)[0]
        return centre + (u - centre) / max(1, np.linalg.norm(u - centre))


def row(K, penalty, domain=lambda b: []):
    return Twin(K, lambda b: (penalty(b), domain(b)), None)


def group_norms(b, groups, weights=None):
    weights = [np.sqrt(len(group)) for group in groups] if weights is None else weights
    return sum(weight * cp.norm(b[group]) for weight, group in zip(weights, groups))


def latent(groups, weights):
    def support(b):
        parts = [cp.Variable(len(group)) for group in groups]
        total = sum(np.eye(P)[:, group] @ part for group, part in zip(groups, parts))
        return sum(weight * cp.norm(part) for weight, part in zip(weights, parts)), [b == total]

    return support


def isotropic(b):
    image = oracles.matrix(b, (2, 3))
    corners = [cp.norm(cp.hstack([image[1, j] - image[0, j], image[0, j + 1] - image[0, j]])) for j in (0, 1)]
    return sum(corners) + cp.abs(image[1, 2] - image[0, 2]) + cp.norm1(cp.diff(image[1]))


def anisotropic(b):
    return sum(cp.sum(cp.abs(cp.diff(oracles.matrix(b, (2, 3)), axis=axis))) for axis in (0, 1))


def pair(operation):
    return operation(oracles.ball(P, rng, 2), oracles.box(P, rng))


PAIRS = [[i, j] for i in range(P) for j in range(i)]
LOW_RANK = oracles.spectral_ball(P, rng)
TABLE = {
    "Box": oracles.box(P, rng),
    **{f"Ball-{q}": oracles.ball(P, rng, q) for q in (1, 1.5, 2, 3, np.inf)},
    "SpectralBall": LOW_RANK,
    "Permutahedron": oracles.permutahedron(P, rng),
    "Ellipsoid": oracles.ellipsoid(P, rng),
    "Polytope": oracles.polytope(P, rng),
    "Polyhedron": oracles.polyhedron(P, rng),
    "Subspace": oracles.subspace(P, rng),
    "Orthant": oracles.orthant(P, rng),
    "SecondOrderCone": oracles.second_order_cone(P, rng),
    "PSDCone": oracles.psd_cone(4, rng),
    "sum": pair(oracles.add),
    "intersection": pair(oracles.intersect),
    "hull": pair(oracles.hull),
    "product": oracles.product(oracles.ball(4, rng, 2), oracles.box(2, rng)),
    "polar": oracles.polar(pair(oracles.add)),
    "preimage": oracles.preimage(oracles.ball(8, rng, 2), D),
    "image": row(D.T @ pf.Ball(8), lambda b: cp.norm(D @ b)),
    "on": row(2 * pf.Ball(3).on([4, 0, 2], P), lambda b: 2 * cp.norm(b[[4, 0, 2]])),
    "lasso": row(pf.lasso(P, W), lambda b: W @ cp.abs(b)),
    "lasso-extremes": row(
        pf.lasso(P, [0, 1, np.inf, 2, 1, 1]), lambda b: [0, 1, 0, 2, 1, 1] @ cp.abs(b), lambda b: [b[2] == 0]
    ),
    "adaptive_lasso": row(pf.adaptive_lasso(-W, 2), lambda b: W**-2 @ cp.abs(b)),
    "group_lasso": row(pf.group_lasso(GROUPS, W[:3]), lambda b: group_norms(b, GROUPS, W)),
    "group_lasso-overlapping": row(pf.group_lasso(OVERLAPPING), lambda b: group_norms(b, OVERLAPPING)),
    "latent_group_lasso": Twin(pf.latent_group_lasso(OVERLAPPING, W[:3]), latent(OVERLAPPING, W), None),
    "sparse_group_lasso": row(
        pf.sparse_group_lasso(GROUPS, l1_weight=0.4), lambda b: group_norms(b, GROUPS) + 0.4 * cp.norm1(b)
    ),
    "row_groups": row(pf.row_groups((3, 2)), lambda b: group_norms(b, [[0, 1], [2, 3], [4, 5]], [1, 1, 1])),
    "tree_lasso": row(
        pf.tree_lasso([-1, 0, 0, 1, -1, 4]),
        lambda b: group_norms(b, [[0, 1, 2, 3], [1, 3], [2], [3], [4, 5], [5]]),
    ),
    "slope": row(pf.slope([2, 2, 1, 1, 0.5, 0]), lambda b: cp.dotsort(cp.abs(b), [2, 2, 1, 1, 0.5, 0])),
    "generalized_lasso": row(pf.generalized_lasso(D), lambda b: cp.norm1(D @ b)),
    "fused_lasso": row(pf.lasso(P) + 0.5 * pf.fused_lasso(P), lambda b: cp.norm1(b) + 0.5 * cp.tv(b)),
    "trend_filter": row(pf.trend_filter(P, 2), lambda b: cp.norm1(cp.diff(b, 3))),
    "trend_filter-uneven": row(pf.trend_filter(P, 1, POSITIONS), lambda b: cp.tv(cp.diff(b) / np.diff(POSITIONS))),
    "graph_fused_lasso": row(pf.graph_fused_lasso(EDGES), lambda b: sum(cp.abs(b[i] - b[j]) for i, j in EDGES)),
    "total_variation": row(pf.total_variation((2, 3)), anisotropic),
    "total_variation-isotropic": row(pf.total_variation((2, 3), isotropic=True), isotropic),
    "nonnegative": row(pf.lasso(P) + pf.nonnegative(P), cp.norm1, lambda b: [b >= 0]),
    "sign_constraints": row(
        pf.sign_constraints([1, -1, 0, 1, -1, 0]), lambda b: 0, lambda b: [b[::3] >= 0, b[1::3] <= 0]
    ),
    "isotonic": row(pf.isotonic(P), lambda b: 0, lambda b: [cp.diff(b) >= 0]),
    "nearly_isotonic": row(pf.nearly_isotonic(P), lambda b: cp.sum(cp.neg(cp.diff(b)))),
    "nuclear_norm": LOW_RANK._replace(K=pf.nuclear_norm((2, 3))),
    "low rank + sparse": oracles.intersect(LOW_RANK, row(0.6 * pf.lasso(P), lambda b: 0.6 * cp.norm1(b))),
    "from_constraints-k-support": Twin(
        pf.from_constraints(P, lambda u: [cp.sum_largest(cp.square(u), 2) <= 1]),
        latent(PAIRS, np.ones(15)),
        None,
    ),
    "from_constraints-exponential": oracles.exponential_set(P, rng),
    "from_constraints-power": row(
        pf.from_constraints(P, lambda u: [cp.pnorm(u, 3, approx=False) <= 1]), lambda b: cp.norm(b, 1.5)
    ),
    "from_constraints-psd": LOW_RANK._replace(K=pf.from_constraints(P, lambda u: LOW_RANK.member(u, 1))),
    "from_support": row(
        pf.from_support(P, lambda b: cp.sum_largest(cp.abs(b), 2)), lambda b: cp.sum_largest(cp.abs(b), 2)
    ),
    "nested-group-slope": row(
        pf.nested(pf.slope([2, 1, 0.5]), [pf.Ball(2)] * 3),
        lambda b: cp.dotsort(cp.norm(oracles.matrix(b, (3, 2)), 2, axis=1), [2, 1, 0.5]),
    ),
    "nested-exclusive": row(
        pf.nested(pf.Ball(2), [pf.lasso(2), pf.lasso(4)]),
        lambda b: cp.norm(cp.hstack([cp.norm1(b[:2]), cp.norm1(b[2:])])),
    ),
    "nested-mixed": row(
        pf.nested(pf.Ball(2, q=1), [pf.fused_lasso(3) + pf.lasso(3), pf.Ball(3)]),
        lambda b: cp.maximum(cp.tv(b[:3]) + cp.norm1(b[:3]), cp.norm(b[3:])),
    ),
    "Atom": row(Capsule(), Capsule().penalty),
}
