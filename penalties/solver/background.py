"""Run a native solver so that Ctrl-C reaches the caller, and the interpreter can still exit."""

import signal
from collections.abc import Callable
from concurrent.futures import Future, wait
from threading import Event, Thread, current_thread, main_thread
from typing import Any

# These catch Ctrl-C themselves, and report it only as a status.
_WAS_INTERRUPTED: dict[str, Callable[[Any], bool]] = {
    "SCS": lambda raw: raw["info"]["status_val"] == -5,
    "OSQP": lambda raw: raw.info.status == "interrupted",
}
# Clarabel and HiGHS abort the process if they return while the interpreter shuts down, so exit waits for them.
_SAFE_TO_ABANDON = ("SCS", "OSQP")
# In seconds. A wait without a timeout cannot be interrupted on Windows.
_POLL = 0.02


def solve_in_background(solver: str, solve: Callable[[Event], Any]) -> Any:
    """The solver's raw result. Native code does not return for Ctrl-C, so the calling thread only waits for it.

    `solve` should stop, if it can, once its event is set.
    """
    result: Future[Any] = Future()
    abandoned = Event()

    def work() -> None:
        try:
            raw = solve(abandoned)
            if solver in _WAS_INTERRUPTED and _WAS_INTERRUPTED[solver](raw):
                signal.raise_signal(signal.SIGINT)
            result.set_result(raw)
        except BaseException as error:
            result.set_exception(error)

    handler = signal.getsignal(signal.SIGINT)
    try:
        Thread(target=work, daemon=solver in _SAFE_TO_ABANDON).start()
        while not wait([result], timeout=_POLL).done:
            # SCS forgets a Ctrl-C that comes while it factors, so the signal is taken back from it.
            if solver == "SCS" and handler is not None and current_thread() is main_thread():
                signal.signal(signal.SIGINT, handler)
    finally:
        abandoned.set()
    return result.result()
