"""Evidence for the certificate where the multiplier follows from x, and so no witness is needed."""

import numpy as np

from polarfit.penalties.arrays import Array, frozen, times
from polarfit.penalties.sets.structure import Chain
from polarfit.penalties.solver.certificate import ROUND_OFF, TOLERANCE, Certificate, Evidence, Rates, certify
from polarfit.penalties.solver.solve import MARGIN
from polarfit.problems.engines.base import Batch, Candidate, Task
from polarfit.problems.separable import certify_product, evaluate

Certified = tuple[Certificate, Array, Array | None, Array | None]
# A point this far inside the tolerance needs no polish.
_SETTLED = MARGIN * TOLERANCE


def _chain(task: Task, interval: Chain, x: Array) -> Certified:
    from polarfit.penalties.prox.chain import complete

    y = np.ascontiguousarray(task.program.levelled_loss.target[:, 0])
    lower, upper = times(task.lam, np.reshape(interval, (2, 1)))
    v, lag, places, found = np.empty(len(y)), np.zeros(len(y)), np.empty(len(y), np.intp), np.empty((len(y), 2))
    objective, count = complete(y, lower, upper, x, v, places, found)
    places, (imbalance, terms), value = places[:count], found[:count].T, np.array([objective])
    # X is the identity, so a lag cancels the imbalance. It need only be within the round-off of x, or the tolerance.
    lag[places] = imbalance
    terms = terms + ROUND_OFF / _SETTLED * np.abs(y[places])
    evidence = Evidence(x[places][None], np.abs(imbalance)[None], terms[None], value, value, value)
    return certify(evidence, Rates(curvature=1.0))[0], frozen(x), frozen(v[:-1]), lag


def _product(task: Task, candidate: Candidate) -> Certified:
    """A whole batch is certified when its first row comes, in one pass over X."""
    batch, row = candidate.batch or (Batch(task.lams[:1], candidate.x[None]), 0)
    if row == 0:
        assert task.program.blocks is not None
        at = batch.at or evaluate(task.program.objective, batch.xs, task.ridges[: len(batch.lams)])
        task.memory[Batch] = certify_product(task.program.blocks, batch.lams, batch.xs, at)
    return task.memory[Batch][row], frozen(candidate.x), None, None


def certified(task: Task, candidate: Candidate) -> Certified | None:
    """The certificate, x, the multiplier and the lag, if they follow from x."""
    program = task.program
    if program.is_denoising and isinstance(program.penalty.structure, Chain):
        return _chain(task, program.penalty.structure, candidate.x)
    return None if program.blocks is None else _product(task, candidate)


def is_settled(certificate: Certificate) -> bool:
    return certificate.kkt_residual <= _SETTLED and certificate.ok
