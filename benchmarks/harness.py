"""Time polarfit beside its peers, and verify every answer by a measure that belongs to none of them."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np

HERE = Path(__file__).parent
TARGET = 1e-9
# Both sides get the same number of runs. Either stops early once its runs have taken this many seconds.
REPEATS, ENOUGH = 3, 20


class Peer(NamedTuple):
    """`run(tolerance, repeats)` gives seconds and an answer. The tolerance None means the peer's defaults."""

    name: str
    run: Callable
    tolerances: tuple = (None,)
    also_at_defaults: bool = False


class Workload(NamedTuple):
    gap: Callable  # of an answer, relative to the objective at 0, and the worst along a path
    ours: Callable
    peers: list[Peer]
    remark: Callable | None = None  # of polarfit's seconds
    repeats: int = REPEATS


class Excess:
    """The objective above polarfit's, which is certified. It stands in for the gap where no cheap dual point exists."""

    def __init__(self, objective, ours, scale):
        self.objective, self.best, self.scale = objective, objective(ours()), scale

    def __call__(self, answer):
        return np.max(np.abs(self.objective(answer) - self.best)) / self.scale


def timed(function, *arguments, repeats=REPEATS):
    """The least CPU time of some runs, and the answer."""
    times = []
    while len(times) < repeats and sum(times) < ENOUGH:
        start = time.process_time()
        answer = function(*arguments)
        times.append(time.process_time() - start)
    return min(times), answer


def in_process(name, function, tolerances=(None,), also_at_defaults=False):
    def run(tolerance, repeats):
        return timed(function, tolerance, repeats=repeats)

    return Peer(name, run, tolerances, also_at_defaults)


def external(name, task, arrays, shape, tolerances, also_at_defaults=True):
    """A peer in R, or in adelie's environment. It times itself, and exchanges raw column-major doubles."""

    def run(tolerance, repeats):
        with tempfile.TemporaryDirectory() as folder:
            for key, array in arrays.items():
                np.asarray(array, dtype=float).T.tofile(f"{folder}/{key}")
            program = ["ADELIE_PYTHON", "peer_adelie.py"] if name == "adelie" else ["RSCRIPT", "peers.R"]
            command = [
                os.environ[program[0]],
                HERE / program[1],
                task,
                folder,
                *map(str, [tolerance or 0, repeats, ENOUGH]),
            ]
            subprocess.run(command, check=True, capture_output=True)
            result = np.fromfile(f"{folder}/result")
        return result[0], result[1:].reshape(shape)

    return Peer(name, run, tolerances, also_at_defaults)


def compare(name, workload, with_peers=True):
    seconds, answer = timed(workload.ours, repeats=workload.repeats)
    measure = "excess" if isinstance(workload.gap, Excess) else "gap"
    print(f"{name}: polarfit {seconds:.3g} s, {measure} {workload.gap(answer):.0e}", flush=True)
    if workload.remark:
        print(f"    {workload.remark(seconds)}", flush=True)
    for peer in workload.peers * with_peers:
        for ladder, label in [(peer.tolerances, ""), *[((None,), " at its defaults")] * peer.also_at_defaults]:
            for tolerance in ladder:
                peer_seconds, answer = peer.run(tolerance, workload.repeats)
                if (gap := workload.gap(answer)) <= TARGET:
                    break
            if ladder:
                result = f"{peer_seconds:.3g} s, {measure} {gap:.0e}, ratio {peer_seconds / seconds:.3g}"
                print(f"    {peer.name}{label}: {result}", flush=True)
