"""Ctrl-C, exit and a full disk, each in a child process."""

import os
import signal
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals and resource limits")

INTERRUPTED = """
import signal, sys, time
import numpy as np, polarfit as pf
from polarfit.penalties.solver import conic
solver, n, delay, solve = sys.argv[1], int(sys.argv[2]), float(sys.argv[3]), conic.solve_in_background

def announced(*arguments):
    print("solving", flush=True)
    return solve(*arguments)

class SlowExit:  # gives the solver time to return while the interpreter shuts down
    def __del__(self, sleep=time.sleep, delay=delay):
        sleep(delay)

conic.solve_in_background, sys.slow_exit = announced, SlowExit()
signal.signal(signal.SIGINT, signal.default_int_handler)
X = np.random.default_rng(0).normal(size=(n, 2 * n + 1))
try:
    pf.Problem(X[:, 1:] + 3 * X[:, 1:2], X[:, 0], pf.lasso(2 * n)).solve(0.1, "cvxpy", solver=solver)
except KeyboardInterrupt:
    sys.exit(42)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    ("solver", "rows", "after", "slow_exit"),
    [
        ("CLARABEL", 250, 0.05, 2),
        ("SCS", 700, 0.2, 0),  # while it factors
        ("SCS", 300, 0.5, 0),
        ("OSQP", 400, 1, 0),
        ("HIGHS", 200, 0.05, 2),
    ],
)
def test_ctrl_c_reaches_the_caller_who_can_then_exit(solver, rows, after, slow_exit):
    command = [sys.executable, "-c", INTERRUPTED, solver, str(rows), str(slow_exit)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        try:
            assert child.stdout.readline() == "solving\n"
            with pytest.raises(subprocess.TimeoutExpired):
                child.wait(after)
            child.send_signal(signal.SIGINT)
            assert child.wait(60) == 42
        finally:
            child.kill()


FULL_DISK = """
import resource, sys
from polarfit.penalties.compiling import compiled
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]), resource.RLIM_INFINITY))

@compiled
def double(x):
    return 2 * x

print(double(21), len(double.stats.cache_hits))
"""


@pytest.mark.slow
def test_a_cache_that_cannot_be_written_costs_only_time(tmp_path):
    (script := tmp_path / "script.py").write_text(FULL_DISK)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    # With room for the index alone, then for everything, and then reading it back.
    for room, expected in [(3000, "42 0\n"), (10**9, "42 0\n"), (0, "42 1\n")]:
        assert (
            subprocess.check_output([sys.executable, "-B", script, str(room)], env=environment, text=True) == expected
        )
