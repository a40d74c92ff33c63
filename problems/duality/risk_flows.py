"""The conjugate of Cox's loss. It is finite where each event can be shared among the rows at risk so that every row
receives its expected events, which are its own events less its residual.
"""

from collections.abc import Callable
from heapq import heappop, heappush

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.sparse.linalg import LinearOperator, cg, splu

from polarfit.penalties.arrays import Array, largest
from polarfit.penalties.errors import ConvergenceError
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE
from polarfit.problems.losses.base import Loss
from polarfit.problems.losses.cox_risk_sets import RiskSets

# Where the minimum is at infinity, each step gains a factor of e, so this many reach round-off with room.
_STEPS = 300
# Newton's decrement, for each event, at which to stop. It is about what is still to be gained.
_SETTLED = TOLERANCE / 10
# A step is halved down to 1e-9, and the damping falls no lower than this share of the gradient.
_LENGTHS, _LEAST_DAMPING = 0.5 ** np.arange(30), 1e-8
# Late entry fills in the factors. Up to this many sums, one factorization still takes under a tenth of a second.
_MOST_FACTORED = 2500
# Conjugate gradients would end in one iteration for each row, but round-off can make it this many.
_SWEEPS = 10


def _shared_out(sets: RiskSets, wanted: Array) -> Array:
    """What each leaf receives when every event is shared out, as near to what it wants as the risk sets allow.

    A row is at risk over a range of stages, so serving first the row that leaves soonest gives a maximum flow.
    """
    first, last = (ends[sets.rows] for ends in (sets.stages.first, sets.stages.last))
    arrivals = sorted(zip(first.tolist(), last.tolist(), range(len(first))), reverse=True)
    room, unshared = wanted.tolist(), []
    waiting: list[tuple[int, int]] = []
    for stage, mass in enumerate(sets.deaths.tolist()):
        while arrivals and arrivals[-1][0] <= stage:
            heappush(waiting, arrivals.pop()[1:])
        while waiting and mass > 0:
            leaves_at, row = waiting[0]
            given = min(mass, room[row]) if leaves_at >= stage else 0.0
            mass, room[row] = mass - given, room[row] - given
            if mass > 0:
                heappop(waiting)
        unshared.append(mass)
    # What no row has room for goes to the events of its own stage.
    return wanted - room + np.bincount(sets.died, (unshared / sets.counts)[sets.stage], len(wanted))


def _factored_step(sets: RiskSets, shares: Array, strengths: Array, descent: Array) -> Array:
    """Near the edge of the domain the Hessian is like that of a long chain, which conjugate gradients cannot invert.
    It is dense, but with each node's mean change as a further unknown the system is as sparse as the graph.
    """
    leaves, sums = len(sets.rows), len(strengths)
    nodes = sparse.eye_array(leaves + 1 + sums, format="csr")
    left, right = nodes[sets.left], nodes[sets.right]
    means = nodes[leaves + 1 :] - left * shares[:, :1] - right * shares[:, 1:]
    gaps = sparse.diags_array(1.0 * (sets.left != leaves)) @ (left - right)  # a sum with the empty set has none
    # The loss ignores the level of each connected set of nodes, so one of each is held.
    links = abs(sparse.vstack([means, gaps]))
    held = nodes[np.unique(connected_components(links.T @ links)[1], return_index=True)[1]]
    curvature = gaps.T @ (gaps * strengths[:, None]) + held.T @ held
    system = sparse.block_array([[curvature, means.T], [means, None]], format="csc")
    step = np.zeros(descent.shape)
    step[sets.rows, 0] = splu(system).solve(np.r_[descent[sets.rows, 0], np.zeros(1 + 2 * sums)])[:leaves]
    return step


def _iterated_step(sets: RiskSets, shares: Array, strengths: Array, descent: Array, most: int) -> tuple[Array, bool]:
    """Newton's step by at `most` so many conjugate gradients, and whether they reached it."""
    from polarfit.problems.losses import cox_kernels

    size, graph = len(descent), (sets.left, sets.right, shares, strengths, sets.rows)
    hessian = LinearOperator((size, size), lambda change: cox_kernels.hessian_product(*graph, change), dtype=float)
    masses = np.bincount(np.r_[sets.left, sets.right], np.tile(strengths, 2), len(sets.node_masses))
    diagonal = np.ones(size)
    diagonal[sets.rows] = cox_kernels.flows(sets.left, sets.right, shares**2, masses)[: len(sets.rows)]
    step, unfinished = cg(hessian, descent[:, 0], rtol=1e-2, maxiter=most, M=sparse.diags_array(1 / diagonal))
    return step[:, None], not unfinished


def least_tilted(loss: Loss, sets: RiskSets, curvature: Callable[[Array], tuple[Array, Array]], r: Array) -> float:
    """The least of loss(eta) + r'eta. `curvature` gives the shares and the strengths of the sums."""
    eta, near = -loss.felt_offset, np.zeros(r.shape)
    near[sets.rows[sets.died], 0] = loss.weights[sets.rows[sets.died]]
    near[sets.rows, 0] -= _shared_out(sets, (near - r)[sets.rows, 0])
    if np.abs(near - r).sum() > TOLERANCE * np.abs(r).sum() + ROUND_OFF * loss.weights.sum():
        return -np.inf
    value, reach = loss.value(eta) + float(np.sum(near * eta)), 1.0
    strata, first = sets.stages.strata, sets.stages.first[sets.rows]
    factors = len(sets.left) <= _MOST_FACTORED or (first == np.searchsorted(strata, strata[first])).all()
    most = _STEPS
    for _ in range(_STEPS):
        descent, (shares, strengths) = loss.residual(eta) - near, curvature(eta)
        if largest(descent) <= ROUND_OFF * largest(loss.weights):
            return value
        # Far rows may have to part by thousands, so the damping is on the gaps within sums and not on eta.
        system = sets, shares, strengths + largest(descent) / reach, descent
        step, exact = (_factored_step(*system), True) if factors else _iterated_step(*system, most)
        if not exact:  # such a step understates what is left, and a run of them only crawls
            most = min(2 * most, _SWEEPS * len(r))
        elif reach >= 1 and np.sum(step * descent) <= _SETTLED * sets.deaths.sum():
            return value
        for length in _LENGTHS:
            trial = eta + length * step
            if (lower := loss.value(trial) + float(np.sum(near * trial))) < value:
                eta, value = trial, lower
                break
        else:
            break
        reach = min(4 * reach * length, 1 / _LEAST_DAMPING)
    raise ConvergenceError("the conjugate of the Cox loss could not be certified at this residual")
