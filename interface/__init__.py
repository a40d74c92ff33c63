"""polarfit: exact, certified penalized regression from one convex set."""

import importlib
from typing import TYPE_CHECKING, Any

from polarfit.inference.checks.exchange import grade_battery, write_battery
from polarfit.inference.checks.grading import SolverReport
from polarfit.inference.checks.kkt import KKTReport, check_kkt
from polarfit.inference.checks.sets import PropertyReport, check_prox, check_set
from polarfit.inference.checks.solvers import validate_solver
from polarfit.inference.estimate import Estimate
from polarfit.inference.geometry.bodies import gaussian_width, intrinsic_volumes, tube_volume
from polarfit.inference.geometry.chi_bar import ConeTest, chi_bar_squared, cone_test, ordered_test, positive_test
from polarfit.inference.geometry.cones import chi_bar_weights, sparse_recovery_bound, statistical_dimension
from polarfit.inference.geometry.curvature import degrees_of_freedom_parts
from polarfit.inference.geometry.error_bound import ErrorBound, error_bound
from polarfit.inference.geometry.maxima import (
    box_curvatures,
    cone_curvatures,
    critical_radius,
    curve_curvatures,
    ec_densities,
    error_exponent,
    euler_characteristic,
    expected_maximum,
    sphere_curvatures,
    tube_tail,
    tube_threshold,
)
from polarfit.inference.geometry.nearest import nearest_points
from polarfit.inference.geometry.noise_level import theoretical_lambda
from polarfit.inference.geometry.tubes import gaussian_tube, gaussian_tube_expansion
from polarfit.inference.risk.degrees import (
    degrees_of_freedom,
    randomized_divergence,
    simulated_degrees_of_freedom,
    sure,
)
from polarfit.inference.risk.jacobian import jacobian, leverages
from polarfit.inference.risk.matrices import tune_completion, tune_graphical_lasso
from polarfit.inference.risk.noise import estimate_sigma
from polarfit.inference.risk.tuning import Tuning, tune
from polarfit.inference.selection.covariance import covariance_test
from polarfit.inference.selection.fission import fission_intervals
from polarfit.inference.selection.group_tests import selective_group_tests
from polarfit.inference.selection.kac_rice import TestResult, kac_rice_test
from polarfit.inference.selection.resampling import Stability, multi_split, relaxed_fit, stability_selection
from polarfit.inference.selection.selective import selective_intervals
from polarfit.inference.selection.sequential import forward_stepwise, forward_stop, spacing_test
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
from polarfit.penalties.named.groups import group_lasso, latent_group_lasso, row_groups, sparse_group_lasso, tree_lasso
from polarfit.penalties.sets.algebra import hull, product
from polarfit.penalties.sets.atoms import Ball, Box, Orthant, Permutahedron, PSDCone, SecondOrderCone, SpectralBall
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.sets.custom import Atom, from_constraints, from_support
from polarfit.penalties.sets.nested import nested
from polarfit.penalties.sets.shapes import Ellipsoid, Polyhedron, Polytope, Subspace
from polarfit.penalties.solver.certificate import Certificate
from polarfit.plots.curves import (
    plot_euler_characteristic,
    plot_history,
    plot_intervals,
    plot_kkt,
    plot_path,
    plot_qq,
    plot_tuning,
)
from polarfit.plots.duality import plot_constraint, plot_duality
from polarfit.plots.shapes import plot_set
from polarfit.plots.tubes import plot_projection, plot_tube
from polarfit.problems.constraints import bounds
from polarfit.problems.duality.derivation import Derivation
from polarfit.problems.exact.path import ExactPath
from polarfit.problems.fit import Fit
from polarfit.problems.history import History
from polarfit.problems.losses.cox import cox
from polarfit.problems.losses.cox_curves import concordance
from polarfit.problems.losses.custom import custom_loss
from polarfit.problems.losses.huber import huber
from polarfit.problems.losses.support import quantile, support_loss
from polarfit.problems.models.saved import Model, load
from polarfit.problems.named.completion import CompletedMatrix, complete_matrix
from polarfit.problems.named.constrained import ConstrainedFit, basis_pursuit, dantzig_selector
from polarfit.problems.named.decomposition import Decomposition, penalized_matrix_decomposition, sparse_cca, sparse_pca
from polarfit.problems.named.graphical import GraphicalFit, graphical_lasso
from polarfit.problems.named.hierarchical import HierarchicalFit, hierarchical_lasso
from polarfit.problems.path import Path
from polarfit.problems.problem import Problem

if TYPE_CHECKING:
    from polarfit.estimators import (
        PenalizedClassifier,
        PenalizedClassifierCV,
        PenalizedRegressor,
        PenalizedRegressorCV,
        TrendFilter,
    )


def __getattr__(name: str) -> Any:
    # Only the estimators are missing, and they wait because scikit-learn is slow to import.
    if name in __all__:
        return getattr(importlib.import_module("polarfit.estimators"), name)
    raise AttributeError(f"module 'polarfit' has no attribute {name!r}")


__all__ = [
    "Atom",
    "Ball",
    "Box",
    "Certificate",
    "CompletedMatrix",
    "ConeTest",
    "ConstrainedFit",
    "ConvergenceError",
    "ConvexSet",
    "Decomposition",
    "Derivation",
    "Ellipsoid",
    "ErrorBound",
    "Estimate",
    "ExactPath",
    "Fit",
    "GraphicalFit",
    "HierarchicalFit",
    "History",
    "KKTReport",
    "Model",
    "NoMinimizerError",
    "Orthant",
    "PSDCone",
    "Path",
    "PenalizedClassifier",
    "PenalizedClassifierCV",
    "PenalizedRegressor",
    "PenalizedRegressorCV",
    "Permutahedron",
    "Polyhedron",
    "Polytope",
    "Problem",
    "PropertyReport",
    "SecondOrderCone",
    "SolverReport",
    "SpectralBall",
    "Stability",
    "Subspace",
    "TestResult",
    "TrendFilter",
    "Tuning",
    "adaptive_lasso",
    "basis_pursuit",
    "bounds",
    "box_curvatures",
    "check_kkt",
    "check_prox",
    "check_set",
    "chi_bar_squared",
    "chi_bar_weights",
    "complete_matrix",
    "concordance",
    "cone_curvatures",
    "cone_test",
    "covariance_test",
    "cox",
    "critical_radius",
    "curve_curvatures",
    "custom_loss",
    "dantzig_selector",
    "degrees_of_freedom",
    "degrees_of_freedom_parts",
    "ec_densities",
    "error_bound",
    "error_exponent",
    "estimate_sigma",
    "euler_characteristic",
    "expected_maximum",
    "fission_intervals",
    "forward_stepwise",
    "forward_stop",
    "from_constraints",
    "from_support",
    "fused_lasso",
    "gaussian_tube",
    "gaussian_tube_expansion",
    "gaussian_width",
    "generalized_lasso",
    "grade_battery",
    "graph_fused_lasso",
    "graphical_lasso",
    "group_lasso",
    "hierarchical_lasso",
    "huber",
    "hull",
    "intrinsic_volumes",
    "isotonic",
    "jacobian",
    "kac_rice_test",
    "lasso",
    "latent_group_lasso",
    "leverages",
    "load",
    "multi_split",
    "nearest_points",
    "nearly_isotonic",
    "nested",
    "nonnegative",
    "nuclear_norm",
    "ordered_test",
    "penalized_matrix_decomposition",
    "plot_constraint",
    "plot_duality",
    "plot_euler_characteristic",
    "plot_history",
    "plot_intervals",
    "plot_kkt",
    "plot_path",
    "plot_projection",
    "plot_qq",
    "plot_set",
    "plot_tube",
    "plot_tuning",
    "positive_test",
    "product",
    "quantile",
    "randomized_divergence",
    "relaxed_fit",
    "row_groups",
    "selective_group_tests",
    "selective_intervals",
    "sign_constraints",
    "simulated_degrees_of_freedom",
    "slope",
    "spacing_test",
    "sparse_cca",
    "sparse_group_lasso",
    "sparse_pca",
    "sparse_recovery_bound",
    "sphere_curvatures",
    "stability_selection",
    "statistical_dimension",
    "support_loss",
    "sure",
    "theoretical_lambda",
    "total_variation",
    "tree_lasso",
    "trend_filter",
    "tube_tail",
    "tube_threshold",
    "tube_volume",
    "tune",
    "tune_completion",
    "tune_graphical_lasso",
    "validate_solver",
    "write_battery",
]
