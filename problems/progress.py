"""Show that a long solve is alive, on a terminal or in a notebook."""

from collections.abc import Iterator
from threading import Event, Thread
from typing import TypeVar

from tqdm.auto import tqdm

T = TypeVar("T")
# Seconds before the bar appears, and between its updates.
_DELAY, _INTERVAL = 3.0, 0.5


def watched(items: Iterator[T], total: int, title: str) -> list[T]:
    """All the items. A thread draws the bar, so that its clock runs while a single item takes long."""
    done: list[T] = []
    finished, shown = Event(), Event()

    def draw() -> None:
        if finished.wait(_DELAY):
            return
        shown.set()
        with tqdm(total=total, initial=len(done), desc=title, disable=None, leave=False, miniters=0) as bar:
            while not finished.wait(_INTERVAL):
                bar.update(len(done) - bar.n)

    (watcher := Thread(target=draw, daemon=True)).start()
    try:
        for item in items:
            done.append(item)
    finally:
        finished.set()
        if shown.is_set():
            watcher.join()
    return done
