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


class Peer(NamedTuple):
    """`run(tolerance)` gives seconds and an answer. The tolerance None means the peer's defaults."""

    name: str
    run: Callable
    tolerances: tuple = (None,)
    also_at_defaults: bool = False


class Workload(NamedTuple):
    gap: Callable  # of an answer, relative to the objective at 0, and the worst along a path
    ours: Callable
    peers: list[Peer]
    remark: Callable | None = None  # of polarfit's seconds


def timed(function, *arguments):
    """The best of several warm runs, or one run if it is slow, and the answer."""
    times = []
    while len(times) < 3 or (sum(times) < 0.5 and len(times) < 300):
        start = time.perf_counter()
        answer = function(*arguments)
        times.append(time.perf_counter() - start)
        if (len(times) > 1 and min(times) > 4) or times[0] > 15:
            break
    return min(times), answer


def in_process(name, function, tolerances=(None,), also_at_defaults=False):
    return Peer(name, lambda tolerance: timed(function, tolerance), tolerances, also_at_defaults)


def external(name, task, arrays, shape, tolerances, also_at_defaults=True):
    """A peer in R, or in adelie's environment. It times itself, and exchanges raw column-major doubles."""

    def run(tolerance):
        with tempfile.TemporaryDirectory() as folder:
            for key, array in arrays.items():
                np.asarray(array, dtype=float).T.tofile(f"{folder}/{key}")
            program = ["ADELIE_PYTHON", "peer_adelie.py"] if name == "adelie" else ["RSCRIPT", "peers.R"]
            command = [os.environ[program[0]], HERE / program[1], task, folder, str(tolerance or 0)]
            subprocess.run(command, check=True, capture_output=True)
            result = np.fromfile(f"{folder}/result")
        return result[0], result[1:].reshape(shape)

    return Peer(name, run, tolerances, also_at_defaults)


def compare(name, workload, with_peers=True):
    seconds, answer = timed(workload.ours)
    print(f"{name}: polarfit {seconds:.3g} s, gap {workload.gap(answer):.0e}", flush=True)
    if workload.remark:
        print(f"    {workload.remark(seconds)}", flush=True)
    for peer in workload.peers * with_peers:
        for ladder, label in [(peer.tolerances, ""), *[((None,), " at its defaults")] * peer.also_at_defaults]:
            for tolerance in ladder:
                peer_seconds, answer = peer.run(tolerance)
                if (gap := workload.gap(answer)) <= TARGET:
                    break
            if ladder:
                print(
                    f"    {peer.name}{label}: {peer_seconds:.3g} s, gap {gap:.0e}, ratio {peer_seconds / seconds:.3g}",
                    flush=True,
                )
