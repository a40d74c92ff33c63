"""Make a user's CVXPY constraints compile to what they say, or refuse them.

CVXPY rounds exponents, drops small pivots and replaces some functions by fitted curves, all without a warning.
Each such node is rewritten exactly where that can be done, and is otherwise refused with what to write instead.
"""

from collections.abc import Sequence
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.atoms import GeoMean, GeoMeanApprox, Pnorm, PnormApprox, Power, QuadForm
from cvxpy.atoms.perspective import PerspectiveAtom
from cvxpy.atoms.suppfunc import SuppFuncAtom
from cvxpy.constraints import Inequality, OpRelEntrConeQuad, PowCone3DApprox, RelEntrConeQuad
from cvxpy.constraints.psd import SvecPSD
from cvxpy.transforms.partial_optimize import PartialProblem

from polarfit.penalties.arrays import EPS, dense
from polarfit.penalties.lowering.broadcasts import without_broadcasts
from polarfit.penalties.lowering.quadratic import semidefinite_root
from polarfit.penalties.sizes import check_semidefinite

# A fraction this close to an exponent is what the user meant, as 1/3 is by 0.333...
_SAME_EXPONENT = 4 * EPS
# A pivot is known to about 1e-16, so below this the length of its axis has fewer than six digits.
_THINNEST_PIVOT = 1e-10
# The first weight of CVXPY's fit to log_normcdf, which has no class of its own.
_LOG_NORMCDF_MARK = 0.02301291**0.5


def _is_loggamma(node: Any) -> bool:
    """It has no class of its own: it is the greatest of eight lines, a logarithm and Stirling's formula."""
    pieces = node.args if isinstance(node, cp.maximum) else []
    return len(pieces) == 10 and cp.log in pieces[8].atoms() and cp.entr in pieces[9].atoms()


def _is_log_normcdf(node: Any) -> bool:
    weights = isinstance(node, cp.Constant) and node.shape == (7, 7)
    return weights and abs(node.value.diagonal()[0] - _LOG_NORMCDF_MARK) <= EPS


def _parameters(node: Any) -> list[cp.Parameter]:
    """Those that the node holds itself, rather than in its arguments."""
    if isinstance(node, cp.Parameter):
        return [node]
    held = (node.bounds if isinstance(node, cp.Variable) else node.get_data()) or []
    return [found for item in held if isinstance(item, cp.Expression) for found in item.parameters()]


def _objection(node: Any) -> str | None:
    """Why the node has no exact conic form."""
    if found := _parameters(node):
        return f"has the Parameter {found[0].name()}, whose later values it could not follow; write its .value"
    if isinstance(node, cp.Variable) and (node.attributes["integer"] or node.attributes["boolean"]):
        return f"has the integer or boolean variable {node.name()}, so it is not convex"
    if isinstance(node, cp.FiniteSet):
        return "has a FiniteSet, which is not convex; for its hull, bound the entries by its least and greatest values"
    if _is_loggamma(node) or _is_log_normcdf(node):
        name = "loggamma" if _is_loggamma(node) else "log_normcdf"
        return f"uses {name}, which CVXPY only approximates; solve for the bounds on its argument, and write those"
    if isinstance(node, RelEntrConeQuad):
        return "uses RelEntrConeQuad, which is a quadrature; write cp.rel_entr(x, y) <= z"
    if isinstance(node, cp.von_neumann_entr) and node.quad_approx:
        return "uses von_neumann_entr with a quadrature; leave out quad_approx"
    if isinstance(node, OpRelEntrConeQuad | cp.quantum_rel_entr):
        return f"uses {type(node).__name__}, which CVXPY only approximates; cp.von_neumann_entr is exact"
    if isinstance(node, cp.PowConeND):
        weights = node.alpha.value
        if np.abs(weights.sum(axis=node.axis if weights.ndim > 1 else 0) - 1).max() > EPS * weights.size:
            return "has a PowConeND whose exponents do not sum to 1; divide them by their sum"
    if isinstance(node, cp.lambda_sum_largest) and node.k > node.args[0].shape[-1]:
        return f"sums {node.k:g} eigenvalues of a matrix that has fewer; write cp.trace"
    if isinstance(node, SuppFuncAtom | PartialProblem) and node.is_constant():
        return f"has the constant {node}, which CVXPY finds by an approximate solve; write the number"
    return None


def _check_perspective(f: cp.Expression, source: str) -> None:
    """CVXPY rebuilds the cones of f one by one, and takes a batch of them for a single cone."""
    if any(variable.attributes["bounds"] is not None for variable in f.variables()):
        fault = "a variable with bounds, which CVXPY would scale too; write them as constraints"
    elif f.is_affine():
        fault = "an affine function, which CVXPY bounds on one side only; write it as a @ x + c * s"
    elif not f.is_dcp():
        fault = f"{f}, which is not DCP"
    else:
        epigraph = cp.Problem(cp.Minimize(0), [(f if f.is_convex() else -f) <= 0])
        cones = epigraph.get_problem_data(cp.SCS)[0][cp.settings.PARAM_PROB].constraints
        batched = any(isinstance(cone, cp.SOC | SvecPSD) and cone.num_cones() > 1 for cone in cones)
        if not (batched or any(isinstance(cone, cp.PowCone3D) for cone in cones)):
            return
        fault = (
            "powers, or several norms at once, which CVXPY compiles wrongly; write it with cp.quad_over_lin or "
            "cp.PowCone3D, and note that a norm is its own perspective"
        )
    raise ValueError(f"{source} has a perspective of {fault}")


def _squares(node: QuadForm, source: str) -> cp.Expression:
    x, P = node.args[0], node.args[1].value
    P, sign = (P + P.conj().T) / 2, -1 if P.diagonal().real.sum() < 0 else 1
    factor, thinnest = semidefinite_root(sign * P, f"the matrix of quad_form in {source}")
    if thinnest < _THINNEST_PIVOT:
        raise ValueError(
            f"{source} has a quad_form or matrix_frac whose matrix is so nearly singular that its entries do not "
            "determine its thinnest direction; write cp.sum_squares(R @ u), with the R from which it was made as R'R"
        )
    # The cone of a square compares it with 1, so the matrix's overall size is kept outside.
    sizes = np.abs(P.diagonal())
    size = float(np.exp(np.log(sizes[sizes > 0]).mean())) if sizes.any() else 1.0
    return sign * size * cp.sum_squares(_in_parts(cp.Constant(factor.conj().T / np.sqrt(size))) @ x)


def _power(node: Power) -> cp.Expression:
    x, p = node.args[0], float(node.p.value)
    signed = p > 1 and not x.is_nonneg()
    if signed and p % 2 == 0 and int(p).bit_count() > 1:
        # CVXPY would confine x ** 6 to x >= 0, although it does not x ** 4 or x ** 8.
        return _power(type(node)(cp.abs(x), p))
    # Second-order cones can lose the domain x >= 0 of a fractional power, as they do for p = 4 / 3.
    return Power(x, p) if (signed and p % 1) or node.approx_error > _SAME_EXPONENT * abs(p) else node


def _in_parts(node: cp.Constant) -> cp.Expression:
    """CVXPY takes a complex constant to be imaginary if its real part is under 1e-5."""
    return cp.Constant(node.value.real) + 1j * cp.Constant(node.value.imag) if node.is_imag() else node


def _as_norm(node: Inequality) -> cp.Constraint:
    """A bound on a sum of squares as one on a norm, whose cone loses no digits however small or large the bound."""
    (squares, bound), weight = node.args, 1.0
    while isinstance(squares, cp.multiply) and squares.size == 1 and squares.args[0].is_constant():
        squares, weight = squares.args[1], weight * squares.args[0].value
    if not (isinstance(squares, cp.quad_over_lin) and squares.size == 1 and bound.is_constant()):
        return node
    x, divisor = squares.args
    if not (divisor.is_constant() and divisor.value > 0 and weight > 0 and np.all(dense(bound.value) >= 0)):
        return node
    return cp.norm(cp.vec(x, order="F")) <= np.sqrt(dense(bound.value) * divisor.value / weight)


def _exact(node: Any, source: str) -> Any:
    """The node in a form that compiles exactly, given that its arguments do."""
    if isinstance(node, cp.normNuc | cp.sigma_max) and not node.is_constant():
        check_semidefinite(sum(node.args[0].shape))
    if isinstance(node, QuadForm):
        return _squares(node, source)
    if isinstance(node, Power):
        return _power(node)
    if isinstance(node, PnormApprox) and node.approx_error > _SAME_EXPONENT * abs(node.original_p):
        return Pnorm(node.args[0], float(node.original_p))
    if isinstance(node, GeoMeanApprox) and node.approx_error > _SAME_EXPONENT:
        return GeoMean(*node.args, *node.get_data())
    if isinstance(node, PowCone3DApprox):
        return cp.PowCone3D(*node.args, node.alpha)
    if isinstance(node, cp.Constant):
        return _in_parts(node)
    return _as_norm(node) if isinstance(node, Inequality) else node


class _Audit:
    def __init__(self, source: str, variables: Sequence[cp.Variable]) -> None:
        self.source, self.outer = source, {variable.id for variable in variables}
        self.done: dict[int, Any] = {}  # a shared subexpression is visited once, and stays shared

    def visit(self, node: Any) -> Any:
        if isinstance(node, list):
            items = [self.visit(item) for item in node]
            return node if all(new is old for new, old in zip(items, node)) else items
        if id(node) not in self.done:
            if objection := _objection(node):
                raise ValueError(f"{self.source} {objection}")
            exact = self.done[id(node)] = _exact(self._rebuilt(node), self.source)
            # CVXPY does not look at the constraints inside an indicator or a suppfunc, and would relax them.
            if isinstance(exact, cp.Constraint) and not exact.is_dcp():
                raise ValueError(f"{self.source} is not DCP, so CVXPY cannot show it to be convex: {node}")
        return self.done[id(node)]

    def _rebuilt(self, node: Any) -> Any:
        args = self.visit(node.args) if node.args else node.args
        if isinstance(node, PerspectiveAtom):
            _check_perspective(f := self.visit(node.f), self.source)
            return PerspectiveAtom(*args, f, node.f_recession)
        if isinstance(node, SuppFuncAtom):
            x, constraints = node._parent.x, node._parent.constraints
            if shared := [v for c in constraints for v in c.variables() if v.id in self.outer and v is not x]:
                raise ValueError(
                    f"{self.source} uses {shared[0].name()} both inside and outside the set of a suppfunc, where "
                    "CVXPY would take it for two variables; give the set variables of its own"
                )
            return cp.suppfunc(x, self.visit(constraints))(*args)
        return node if args is node.args else node.copy(args)


def exact_constraints(constraints: Sequence[cp.Constraint], source: str) -> list[cp.Constraint]:
    """Convex constraints with the same meaning, which CVXPY compiles exactly. `source` names them in errors."""
    audit = _Audit(source, [v for constraint in constraints for v in constraint.variables()])
    return without_broadcasts(audit.visit(list(constraints)))


def exact_expression(expression: cp.Expression, source: str) -> cp.Expression:
    """The same for an expression. Its curvature is the caller's to check, on the result."""
    return _Audit(source, expression.variables()).visit(expression)


def check_compiled(data: dict[str, Any]) -> None:
    """Refuse conic data that say more than their matrix, constants and cones do."""
    program = data[cp.settings.PARAM_PROB]
    if program.is_mixed_integer():
        raise ValueError("the CVXPY description compiles to integer or boolean variables, so it is not convex")
    if any(bounds is not None and np.isfinite(bounds).any() for bounds in (program.lower_bounds, program.upper_bounds)):
        raise ValueError("CVXPY kept the bounds of a variable out of the conic data; write them as constraints")
