"""polarfit: exact, certified penalized regression from one convex set."""

from polarfit.inference.checks.kkt import KKTReport, check_kkt
from polarfit.inference.estimate import Estimate
from polarfit.inference.risk.degrees import (
    degrees_of_freedom,
    randomized_divergence,
    simulated_degrees_of_freedom,
    sure,
)
from polarfit.inference.risk.jacobian import jacobian, leverages
from polarfit.inference.risk.noise import estimate_sigma
from polarfit.inference.testing.covariance import covariance_test
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.named.coordinates import (
    adaptive_lasso,
    lasso,
    nonnegative,
    nuclear_norm,
    sign_constraints,
    slope,
)
from polarfit.penalties.named.differences import (
    fused_lasso,
    generalized_lasso,
    graph_fused_lasso,
    isotonic,
    nearly_isotonic,
    total_variation,
    trend_filter,
)
from polarfit.penalties.named.groups import group_lasso, latent_group_lasso, sparse_group_lasso, tree_lasso
from polarfit.penalties.sets.algebra import hull, product
from polarfit.penalties.sets.atoms import (
    Ball,
    Box,
    Orthant,
    Permutahedron,
    PSDCone,
    SecondOrderCone,
    SpectralBall,
)
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.custom import Atom, from_constraints, from_support
from polarfit.penalties.sets.shapes import Ellipsoid, Polyhedron, Polytope, Subspace
from polarfit.penalties.solver.certificate import Certificate
from polarfit.problems.exact.path import ExactPath
from polarfit.problems.fit import Fit
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem

__all__ = [
    "Atom",
    "Ball",
    "Box",
    "Certificate",
    "ConvergenceError",
    "ConvexSet",
    "Ellipsoid",
    "Estimate",
    "ExactPath",
    "Fit",
    "KKTReport",
    "NoMinimizerError",
    "Orthant",
    "PSDCone",
    "Path",
    "Permutahedron",
    "Polyhedron",
    "Polytope",
    "Problem",
    "SecondOrderCone",
    "SpectralBall",
    "Subspace",
    "adaptive_lasso",
    "check_kkt",
    "covariance_test",
    "degrees_of_freedom",
    "estimate_sigma",
    "from_constraints",
    "from_support",
    "fused_lasso",
    "generalized_lasso",
    "graph_fused_lasso",
    "group_lasso",
    "hull",
    "isotonic",
    "jacobian",
    "lasso",
    "latent_group_lasso",
    "leverages",
    "nearly_isotonic",
    "nonnegative",
    "nuclear_norm",
    "product",
    "randomized_divergence",
    "sign_constraints",
    "simulated_degrees_of_freedom",
    "slope",
    "sparse_group_lasso",
    "sure",
    "total_variation",
    "tree_lasso",
    "trend_filter",
]
