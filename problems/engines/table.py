"""Which engine solves what. The driver takes the first row that applies and yields a point.

Every size at which the choice changes stands here, with the workload in `benchmarks/` that set it.
"""

from collections.abc import Iterator
from functools import partial
from importlib import import_module
from typing import Any

from polarfit.penalties.arrays import as_count, as_flag
from polarfit.penalties.sets.own_prox import own_prox
from polarfit.penalties.sets.structure import Chain, LinearTrend
from polarfit.penalties.solver.routes import LEAST_SIDE
from polarfit.problems.engines import general, own_projection, proximal, substituted
from polarfit.problems.engines.base import Candidate, Engine, Points, Task
from polarfit.problems.engines.special import differences, signals
from polarfit.problems.program import Program

# Up to this many columns the conic solver is as quick as anything, and needs no compiling (the quickstart).
TINY = 30
# Past this many lam, even a tiny problem repays loading a compiled engine (formulas).
FEW_LAMS = 5
# Up to this many, Newton's method polishes even a point that is on its face, since that costs little (I2).
SMALL = 100
# Past this many, a general Newton step costs more than an engine's own iterations (image-isotropic).
LARGE = 2000
# A path of Gram matrices pays while they are of at most this order (I2), and X has at most this many entries.
MOST_GRAM, MOST_ENTRIES = 2000, 50_000_000
# A dense change of variables, or splitting in place of the conic solver, pays up to this order (solve, trend).
MOST_DENSE_BASIS, MOST_SPLIT = 3000, 2500
# From this many entries of X, a conic solve costs more than splitting, than a search for the face from the last
# lam, or than several conic solves on a working set (wedge, ordered and hierarchy in written.py).
COSTLY_CONIC = 300_000
# A working set pays from this many entries of X (the sparse group lasso at 200 x 1,600).
LEAST_SCREENED = 20_000


def _compiled(module: str, function: str, **sizes: int) -> Points:
    """An engine that needs Numba, which is slow to import, and so waits until it is chosen."""

    def points(task: Task) -> Iterator[Candidate]:
        return getattr(import_module(f"polarfit.problems.engines.{module}"), function)(task, **sizes)

    return points


def _denoises(kind: type, task: Task) -> bool:
    return signals.is_signal(task.program) and isinstance(task.program.penalty.structure, kind)


def _has_prox(program: Program, by_cuts: bool) -> bool:
    return program.prox_plan is not None and program.prox_plan.by_cuts == by_cuts


def _is_dense_least_squares(task: Task) -> bool:
    """Whether a whole path can be followed on one dense matrix, as a lasso in other variables."""
    program = task.program
    fixed = program.is_least_squares and not program.is_denoising and task.ridges[0] == task.ridges[-1]
    entries = (program.n + program.p * (program.ridge > 0)) * program.p
    return bool(fixed and task.lams[-1] and entries <= MOST_ENTRIES and min(program.n, program.p) <= MOST_GRAM)


def _takes_runs(task: Task) -> bool:
    plan = task.program.prox_plan
    return plan is not None and plan.chain is not None and _is_dense_least_squares(task)


def _takes_differences(task: Task) -> bool:
    form = task.program.form
    sized = SMALL < task.program.p <= MOST_DENSE_BASIS and _is_dense_least_squares(task)
    return bool(sized and form.box and form.box.bounded and form.has_independent_rows)


def _takes_substitution(task: Task) -> bool:
    """A ridge on b would not be one in other variables."""
    program, form = task.program, task.program.form
    plain = task.lam and not task.ridges.any() and program.loss.outputs == 1
    plain = plain and (program.p > TINY or len(task.lams) > FEW_LAMS or substituted.has_begun(task))
    if not plain or program.prox_plan is not None or not form.C.has_small_faces or form.C.has_curved_cones:
        return False
    return program.design.is_sparse or program.n * form.M.shape[1] <= MOST_ENTRIES


def _takes_splitting(task: Task) -> bool:
    program, C = task.program, task.program.form.C
    if not task.lam:
        return False
    if C.matrix_side >= LEAST_SIDE:
        return program.is_identity or program.design.entries * program.loss.outputs**2 <= MOST_ENTRIES
    cheap = program.loss.is_quadratic and not (program.design.is_sparse or C.has_curved_cones)
    # A large block, such as SLOPE's, can have a conic form of quadratic size.
    pays = program.design.entries > COSTLY_CONIC or C.sizes.max() > TINY
    return cheap and bool(pays) and program.p > TINY and len(program.scaled.units) <= MOST_SPLIT


def _always(task: Task) -> bool:
    return True


CONIC = Engine("cvxpy", _always, general.conic, interior=True)
PROXIMAL = Engine("proximal", lambda task: _has_prox(task.program, by_cuts=False), proximal.points)
ACTIVE_SET = Engine(
    "active_set", lambda task: task.program.blocks is not None, _compiled("active_set.path", "points"), exact=True
)
OWN_PROJECTION = Engine("proximal", own_projection.applies, own_projection.points)
PRIMAL_DUAL = Engine(
    "primal_dual", lambda task: task.lam and task.program.p > TINY, _compiled("primal_dual", "points", large=LARGE)
)
BARRIER = Engine(
    "barrier", lambda task: task.lam and task.program.p > TINY, _compiled("primal_dual", "interior", most_sorted=TINY)
)
# These see the penalty alone, and so serve only where there is no further term.
FOR_A_PENALTY = (
    Engine("chain", partial(_denoises, Chain), signals.chain, exact=True),
    OWN_PROJECTION,
    Engine("knots", lambda task: task.lam and _denoises(LinearTrend, task), signals.linear_trend, exact=True),
    Engine("prox", lambda task: task.program.is_denoising and PROXIMAL.applies(task), signals.prox, exact=True),
    Engine(
        "cuts",
        lambda task: task.program.is_denoising and task.program.p > TINY and _has_prox(task.program, by_cuts=True),
        signals.prox,
        exact=True,
    ),
    Engine("banded", lambda task: task.lam and signals.is_signal(task.program), signals.banded),
    ACTIVE_SET,
    Engine("runs", _takes_runs, _compiled("special.runs", "points"), exact=True),
    Engine("differences", _takes_differences, differences.points, exact=True),
    Engine("substituted", _takes_substitution, partial(substituted.points, engines=(ACTIVE_SET, PROXIMAL))),
)
WORKING_SET = Engine(
    "working_set",
    lambda task: not task.program.is_identity and task.program.design.entries >= LEAST_SCREENED,
    lambda _: iter(()),
    screens=True,
)
ON_A_WORKING_SET = (PROXIMAL, PRIMAL_DUAL, BARRIER, Engine("splitting", _takes_splitting, general.splitting))
ON_ALL_COLUMNS = (
    WORKING_SET,
    *ON_A_WORKING_SET,
    Engine("newton", _always, partial(general.previous, persist_from=COSTLY_CONIC)),
    CONIC,
)

_ANY_PROX = PROXIMAL._replace(applies=lambda task: task.program.prox_plan is not None)
_METHODS: dict[str, tuple[set[str], tuple[Engine, ...]]] = {
    "auto": ({"solver"}, (*FOR_A_PENALTY, *ON_ALL_COLUMNS)),
    "cvxpy": ({"solver"}, (CONIC,)),
    "dual": ({"solver"}, (Engine("dual", _always, partial(general.conic, dual=True), interior=True),)),
    "proximal": ({"accelerated", "record", "iterations"}, (OWN_PROJECTION, _ANY_PROX, CONIC)),
    "coordinate": (
        {"record", "iterations"},
        (Engine("coordinate", _always, _compiled("active_set.path", "coordinate"), exact=True), CONIC),
    ),
}


def engines_for(program: Program, method: str, options: dict[str, Any]) -> tuple[Engine, ...]:
    """The rows for a user's `method`, which is checked with its options."""
    if method not in _METHODS:
        raise ValueError(f"method must be one of {list(_METHODS)}, not {method!r}")
    allowed, engines = _METHODS[method]
    if unknown := options.keys() - allowed:
        raise TypeError(f"method={method!r} takes the options {sorted(allowed)}, not {sorted(unknown)}")
    for name, value in options.items():
        if name != "solver":
            (as_count if name == "iterations" else as_flag)(value, name)
    if method == "proximal" and program.prox_plan is None and own_prox(program.penalty) is None:
        needs = "a direct proximal operator"
    elif method == "coordinate" and program.blocks is None:
        needs = "a product of intervals and Euclidean balls"
    elif method == "auto" and (options or program.further):
        return (CONIC,)
    else:
        return engines
    raise ValueError(f'method="{method}" needs {needs}, which {program.penalty!r} does not give; use method="auto"')
