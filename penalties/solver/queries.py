"""Support, gauge and projection of a set in normal form: direct where it is a product, else by an exact solve."""

import numpy as np
from scipy import sparse

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError, NoMinimizerError
from polarfit.penalties.factors.product import Factors, generated_cone
from polarfit.penalties.lowering.conic_data import lower_level_cone
from polarfit.penalties.lowering.normal_form import Lowered, NormalForm
from polarfit.penalties.lowering.substitution import substitution
from polarfit.penalties.outliers import in_tiers, outlying
from polarfit.penalties.prox.plan import plan
from polarfit.penalties.solver.newton import SETTLED
from polarfit.penalties.solver.program import Point, ScaledProgram
from polarfit.penalties.solver.routes import LEAST_SIDE, WORTH_COMPILING, solve_query
from polarfit.penalties.solver.smooth import Distance, Linear, Smooth
from polarfit.penalties.solver.solve import polish
from polarfit.penalties.solver.witness import Witness

# A part of A b this small beside its terms is round-off, and does not leave the domain.
_ROUND_OFF = 1e-12
# Within this relative distance of the boundary, the tangent is within its square, the tolerance, of the set.
_NEAR_BOUNDARY = 1e-5
# A set that is not known to hold the origin locates points only relative to its reach, down to this share of it.
_LEAST_SHARE = 1e-3
# Dinkelbach's iteration is Newton's method, and rarely takes ten steps.
_MOST_RATIOS = 50
# Each ratio is raised by this share, past its round-off, so that the last one leaves a remainder of exactly 0.
_JUST_ABOVE = 2e-14
# A prox that must be solved for is taken this far above, where the certificate can tell that it is 0.
_CLEARLY_ABOVE = 1e-9
_EMPTY = "the set is empty"


def support_program(form: NormalForm, b: Array) -> ScaledProgram:
    """min over z of h_C(A b + B z). Its multiplier gives the point A'v of K that attains the support."""
    size = abs(form.A) @ np.full(form.dim, largest(b) or 1.0)
    return ScaledProgram(Linear(np.zeros(0)), form.B, form.C, form.A @ b, size)


def minimize_parts(form: NormalForm, b: Array) -> Witness | None:
    """The best z in h_C(A b + B z), or None where the support function is infinite."""
    try:
        return solve_query(support_program(form, b), "the support")
    except NoMinimizerError as error:
        if error.infeasible:
            return None
        raise ValueError(_EMPTY) from None
    except ConvergenceError:
        # A conic solver can miss infeasibility. The part of b in K's recession cone is its distance from the domain.
        if largest(moreau(form, b, 0.0)[0]) > _NEAR_BOUNDARY * largest(b):
            return None
        raise


def support(form: NormalForm, b: Array) -> float:
    if not b.any():
        return 0.0
    if form.hidden:
        witness = minimize_parts(form, b)
        return np.inf if witness is None else witness.certificate.objective
    t = form.A @ b
    round_off = _ROUND_OFF * form.C.block_max(abs(form.A) @ np.abs(b))
    return np.inf if (form.C.domain_excess(t) > round_off).any() else form.C.support(t)


def fixed_last(lowered: Lowered, smooth: Smooth, value: float) -> tuple[ScaledProgram, Array]:
    """min f(b) + h(b, value), and the row that reads from v the derivative of that minimum in `value`.

    f may have further variables after b, on which h does not depend.
    """
    form, count = lowered.finish(), lowered.dim - 1
    column = form.M[:, [count]].toarray().ravel()
    further = sparse.csr_array((form.C.dim, len(smooth.units) - count))
    M = sparse.hstack([form.M[:, :count], further, form.B], format="csr")
    return ScaledProgram(smooth, M, form.C, value * column), column


def gauge(form: NormalForm, u: Array) -> float:
    """inf {t >= 0 : u in t K}, which is the greatest u'b with h(b) <= 1."""
    if form.separable and form.holds_origin:
        v = form.A @ u
        return np.inf if np.count_nonzero(v) < np.count_nonzero(u) else largest(form.C.gauges(v))
    if not u.any():
        return 0.0
    if (change := substitution(form)) is not None:  # then only one v has A'v = u and B'v = 0
        v = change.inverse[: form.dim].T @ u
        if not v[form.C.dim :].any() and (level := largest(form.C.gauges(v[: form.C.dim]))) < np.inf:
            return level
    return _gauge_by_prox(form, u) or gauge_with_maximizer(form, u)[0]


def _gauge_by_prox(form: NormalForm, u: Array) -> float | None:
    """Dinkelbach's iteration. Every b bounds the gauge from below, and a remainder of 0 bounds it from above."""
    C = form.C
    direct = plan(form) if form.dim > WORTH_COMPILING or C.sizes.max() > 1 else None
    spectral = C.bounded and not form.hidden and C.matrix_side >= LEAST_SIDE
    if not ((direct or spectral) and form.holds_origin) or form.few_free_directions.shape[1]:
        return None
    level, b = 0.0, direct.prox(u, 0.0)[0] if direct else u
    for _ in range(_MOST_RATIOS):
        if not b.any():
            return level
        if not (penalty := C.support(form.A @ b)) > 0:
            break
        if (ratio := float(u @ b) / penalty) <= level and not direct:  # a true remainder would have raised it
            return level
        level = max(ratio, level) * (1 + _JUST_ABOVE)
        b = direct.prox(u, level)[0] if direct else moreau_witness(form, u, level * (1 + _CLEARLY_ABOVE)).natural.x
    return None


def gauge_with_maximizer(form: NormalForm, u: Array) -> tuple[float, Array]:
    program, slope = fixed_last(lower_level_cone(form), Linear(-u), 1.0)
    try:
        witness = solve_query(program, "the gauge")
    except NoMinimizerError:
        return np.inf, u
    x, v, _ = witness.natural
    # A multiplier at round-off means that u lies in a direction in which K is unbounded.
    negligible = abs(witness.certificate.objective) <= SETTLED * program.value_unit
    return 0.0 if negligible else -float(slope @ v), x[: form.dim]


def generated_form(form: NormalForm) -> NormalForm:
    """The cone that K generates. As a penalty it imposes h_K(b) = 0."""
    if form.C.holds_origin:
        return NormalForm(form.dim, form.M, Factors([generated_cone(f) for f in form.C.factors]), True)
    return lower_level_cone(form).compose(sparse.eye_array(form.dim + 1, form.dim, format="csr")).finish()


def reach(form: NormalForm) -> float:
    """The order of magnitude of the set's bounded part."""
    program = ScaledProgram(Distance.euclidean(np.zeros(form.dim), 1.0), form.M, form.C)
    return largest(program.C.extents)


def moreau_witness(form: NormalForm, point: Array, scale: float = 1.0, start: Point | None = None) -> Witness:
    size = max(largest(point), 0.0 if form.holds_origin else scale * reach(form)) or 1.0
    program = ScaledProgram(Distance.euclidean(point, size), form.M, form.C).at(scale)
    if start is not None and (witness := polish(program, program.from_natural(start), on_face=True)).certificate.ok:
        return witness
    try:
        return solve_query(program, "the projection", solvable=form.holds_origin)
    except NoMinimizerError:
        raise ValueError(_EMPTY) from None


def _beyond_tangent(form: NormalForm, point: Array, scale: float) -> Array | None:
    """The remainder of a point at the boundary, where the projection is degenerate and the gauge is not.

    A projection on a tangent half-space that lands in the set is the projection on the set.
    """
    level, normal = gauge_with_maximizer(form, point)
    if level <= scale * (1 + _ROUND_OFF):
        return np.zeros(form.dim)
    if not level <= scale * (1 + _NEAR_BOUNDARY):
        return None
    excess = (level - scale) / (normal @ normal) * normal
    return excess if gauge(form, point - excess) <= scale * (1 + SETTLED) else None


def moreau(form: NormalForm, point: Array, scale: float = 1.0) -> tuple[Array, Array]:
    """Split a point into its projection on scale * K and the remainder, which is the prox of scale * h."""
    if form.separable and scale > 0:
        projection = form.A.T @ form.C.scaled(np.full(len(form.C.sizes), scale)).project(form.A @ point)
        return projection, point - projection
    if form.dim > WORTH_COMPILING and (direct := plan(form)) is not None:
        remainder, v = direct.prox(point, scale)
        # A huge entry can cost its neighbours their digits, so then the certificate decides.
        if outlying(point).any() or in_tiers(point):
            start = Point(remainder, v, point - remainder - form.A.T @ v)
            remainder = moreau_witness(form, point, scale, start).natural.x
        return point - remainder, remainder
    if form.holds_origin and not point.any():
        return point.copy(), point.copy()
    try:
        x, v, _ = moreau_witness(form, point, scale).natural
    except ConvergenceError:
        if not form.holds_origin or (excess := _beyond_tangent(form, point, scale)) is None:
            raise
        return point - excess, excess
    remainder = x[: form.dim]
    return np.where(remainder == 0, point, form.A.T @ v), remainder


def contains(form: NormalForm, u: Array, tolerance: float) -> bool:
    distance = largest(moreau(form, u)[1])
    exact_origin = form.holds_origin or form.separable
    return distance <= tolerance * (largest(u) if exact_origin else max(largest(u), _LEAST_SHARE * reach(form)))
