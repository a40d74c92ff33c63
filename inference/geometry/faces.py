"""The face of a cone on which a random point projects."""

from functools import partial

import numpy as np
from scipy.optimize import nnls

from polarfit.inference.geometry.monte_carlo import Sampler, face_polynomials
from polarfit.penalties.arrays import Array, dense
from polarfit.penalties.lowering.normal_form import NormalForm
from polarfit.penalties.sets import access
from polarfit.penalties.sets.base import ConvexSet
from polarfit.penalties.solver.derivative import prox_root
from polarfit.penalties.solver.restriction import RANK_TOLERANCE

# The quick derivative errs by about 1e-6 times the squared condition number, which must stay below the precision.
_WELL_CONDITIONED = 30.0


def generators(rays: Array, lower: Array, upper: Array) -> Array:
    """Unit columns that generate {rays @ v : lower <= v <= upper}, where each bound is 0 or infinite."""
    columns = np.hstack([rays[:, upper > 0], -rays[:, lower < 0]])
    lengths = np.linalg.norm(columns, axis=0)
    return columns[:, lengths > 0] / lengths[lengths > 0]


def _by_generators(columns: Array, count: int, rng: np.random.Generator) -> Array:
    """Nonnegative least squares uses independent columns, so their number is the dimension of the face."""
    dim, width = columns.shape
    points = rng.normal(size=(count, dim))
    faces = [np.count_nonzero(nnls(columns, g, maxiter=30 * width)[0]) if width else 0 for g in points]
    return (np.array(faces)[:, None] == np.arange(dim + 1)).astype(float)


def _by_quick_derivative(cone: ConvexSet, count: int, rng: np.random.Generator) -> Array:
    return face_polynomials(access.projections(cone, rng.normal(size=(count, cone.dim)), derivative=True)[1])


def _by_exact_derivative(form: NormalForm, count: int, rng: np.random.Generator) -> Array:
    roots = (prox_root(form, g) for g in rng.normal(size=(count, form.dim)))
    return face_polynomials(np.array([1 - np.linalg.eigvalsh(root @ root.T) for root in roots]).round(9).clip(0, 1))


def face_sampler(cone: ConvexSet) -> Sampler:
    """Draws whose mean is the cone's chi-bar-squared weights."""
    form = cone.normal_form
    if form.box is not None and form.C.conic and not form.hidden:
        return partial(_by_generators, generators(dense(form.A).T, form.box.lower, form.box.upper))
    rows = dense(form.M)
    sizes = form.C.block_max(np.linalg.norm(rows, axis=1))[form.C.block]
    values = np.linalg.svd(rows[sizes > 0] / sizes[sizes > 0, None], compute_uv=False)
    if (values[values > RANK_TOLERANCE] * _WELL_CONDITIONED >= values.max(initial=0)).all():
        return partial(_by_quick_derivative, cone)
    return partial(_by_exact_derivative, form)
