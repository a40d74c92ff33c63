"""Which method answers a query about a set. The conic solver takes small ones, and those that the others fail."""

import numpy as np

from polarfit.penalties.solver.newton import SETTLED
from polarfit.penalties.solver.program import ScaledProgram
from polarfit.penalties.solver.smooth import Distance
from polarfit.penalties.solver.solve import WARM_ROUNDS, polish, solve_certified
from polarfit.penalties.solver.splitting import alternate
from polarfit.penalties.solver.witness import Witness

# Smaller sets are not worth compiling a kernel for.
WORTH_COMPILING = 200
# From a semidefinite block of this order, splitting beats an interior point (the trace lasso).
LEAST_SIDE = 20


def _by_normal_matrix(program: ScaledProgram) -> Witness | None:
    from polarfit.penalties.solver import barrier, semismooth
    from polarfit.penalties.solver.normal_matrix import NormalMatrix, can_hold, sparse_root

    by_newton = isinstance(program.smooth, Distance) and semismooth.suits(program) and can_hold(program, 0, False)
    if not (by_newton or (all(map(barrier.takes, program.C.factors)) and can_hold(program, 0, True))):
        return None
    if (matrix := NormalMatrix.of(program, sparse_root(program, program.origin.x), not by_newton)) is None:
        return None
    if by_newton:
        point = semismooth.solve(program, matrix, program.origin, SETTLED / 2)
    else:
        point = barrier.solve(program, lambda _: matrix)[0]
    return point and polish(program, point, WARM_ROUNDS, on_face=by_newton)


def _by_splitting(program: ScaledProgram) -> Witness | None:
    for point in alternate(program, program.origin):
        witness = polish(program, point, 0, on_face=True) if program.C.has_small_faces else Witness(program, point)
        if witness.certificate.ok:
            return witness
    return None


def solve_query(program: ScaledProgram, task: str, solvable: bool = False) -> Witness:
    witness = None
    with np.errstate(all="ignore"):
        if len(program.units) and program.C.matrix_side >= LEAST_SIDE:
            witness = _by_splitting(program)
        elif len(program.units) > WORTH_COMPILING:
            witness = _by_normal_matrix(program)
    return solve_certified(program, task, solvable, witness if witness and witness.certificate.ok else None)
