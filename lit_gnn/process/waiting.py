"""Shows that long work of unknown length is going on, on a terminal only."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

QUIET_S, REDRAW_S = 2.0, 0.5


@contextmanager
def waiting(doing: str) -> Iterator[None]:
    """After a few seconds, a line with these words and the time so far. It is wiped at the end."""
    if not sys.stderr.isatty():
        yield
        return
    done = threading.Event()
    with tqdm(desc=doing, bar_format="{desc}... {elapsed}", delay=QUIET_S, leave=False) as line:

        def redraw() -> None:
            while not done.wait(REDRAW_S):
                line.update()

        painter = threading.Thread(target=redraw, daemon=True)
        painter.start()
        try:
            yield
        finally:
            done.set()
            painter.join()
