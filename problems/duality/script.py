"""The primal and the dual as a script that needs only CVXPY."""

import ast
import textwrap
from collections.abc import Sequence
from typing import Any

from polarfit.penalties.sets.symbolic.formula import Addition, Formula, Symbol, symbols_in, variables_in
from polarfit.problems.duality.model import Model, Optimization

_WIDTH = 100


def _code(formula: Formula) -> str:
    """Python's own printer drops the parentheses that only the display needs."""
    code = ast.unparse(ast.parse(f"[{formula.show('code')}]"))[1:-1]
    return code.replace("'", '"').replace(" + -", " - ")


def _comment(text: str, indent: str = "") -> list[str]:
    return textwrap.wrap(text, _WIDTH, initial_indent=f"# {indent}", subsequent_indent=f"# {indent * 2}")


def _objective(formula: Formula) -> list[str]:
    if len(line := f"objective = {_code(formula)}") < _WIDTH or not isinstance(formula, Addition):
        return [line]
    return ["objective = sum([", *(f"    {_code(term)}," for term in formula.arguments), "])"]


def _constraint(formula: Formula) -> list[str]:
    code, comment = f"    {_code(formula)},", f"# {formula}"
    return [f"{code}  {comment}"] if len(code + comment) < _WIDTH else [f"    {comment}", code]


def _function(name: str, purpose: str, preamble: Sequence[str], sense: str, problem: Optimization) -> list[str]:
    body = [f'"""{purpose}"""', *preamble]
    for variable in variables_in(problem.formulas):
        remark = f"  # {variable.meaning.show('text')}" if variable.meaning else ""
        body.append(f"{variable.name} = {variable.declaration}".replace("'", '"') + remark)
    body += [" = ".join(map(_code, definition.arguments)) for definition in problem.definitions]
    body += _objective(problem.objective)
    if problem.constraints:
        body += ["constraints = [", *(line for need in problem.constraints for line in _constraint(need)), "]"]
    body.append(f"return cp.Problem(cp.{sense}(objective){', constraints' * bool(problem.constraints)})")
    return ["", "", f"def {name}(X, y, lam):", *(f"    {line}" for line in body)]


def _read_design(model: Model) -> list[str]:
    if model.X is None:
        return ["# X is the identity, so that argument is not used."]
    design = model.problem.program.design
    if design.is_matrix_free:
        return ["X = X @ np.eye(X.shape[1])  # CVXPY needs the entries of an operator"]
    return ["X = sparse.csr_array(X)" if design.is_sparse else "X = np.asarray(X, dtype=float)"]


def script(model: Model) -> tuple[str, dict[str, Any]]:
    """The code, and the values of its free names."""
    preamble = [*_read_design(model), *model.loss.preamble]
    primal, dual = model.primal, model.dual
    functions = [
        *_function("primal", "Minimize the penalized loss.", preamble, "Minimize", primal),
        *_function("dual", "Maximize a lower bound on it over the residual r.", preamble, "Maximize", dual),
    ]
    names = {node.id for node in ast.walk(ast.parse("\n".join(functions))) if isinstance(node, ast.Name)}
    symbols: list[Symbol] = symbols_in([*primal.formulas, *dual.formulas, *model.board.known])
    data = [symbol for symbol in symbols if symbol.value is not None and symbol.name in names]
    header = ['"""A penalized regression and its dual in CVXPY. Their optimal values are equal."""', ""]
    header += ["import cvxpy as cp", "import numpy as np", *["from scipy import sparse"] * ("sparse" in names)]
    if data:
        header += ["", "# Define these names first. `derivation.data` holds their values."]
        for symbol in data:
            header += _comment(f"{symbol.name}: {symbol.meaning and symbol.meaning.show('text')}", "  ")
    return "\n".join([*header, *functions, ""]), {symbol.name: symbol.value.copy() for symbol in data}
