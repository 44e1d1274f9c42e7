"""Ctrl-C, SIGTERM and SLURM's requeue signal all end a command in the same way: with `Stopped`."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from lit_gnn.errors import Stopped
from lit_gnn.process import slurm


def stop_now(number: int | None) -> NoReturn:
    raise Stopped("Stopped.", number)


def listen(handler: Callable[[int], None]) -> dict[int, Any]:
    """Sends those signals to `handler`, and returns the handlers that they had."""
    if threading.current_thread() is not threading.main_thread():  # no other thread may handle signals
        return {}
    numbers = [signal.SIGINT, signal.SIGTERM, *([signal.SIGUSR1] if slurm.job() else [])]
    return {number: signal.signal(number, lambda received, frame: handler(received)) for number in numbers}


@contextmanager
def listening(handler: Callable[[int], None] = stop_now) -> Iterator[None]:
    earlier = listen(handler)
    try:
        yield
    finally:
        for number, earlier_handler in earlier.items():
            signal.signal(number, signal.SIG_DFL if earlier_handler is None else earlier_handler)


@contextmanager
def held_back() -> Iterator[None]:
    """A signal that arrives inside this block takes effect at its end."""
    received: list[int] = []
    with listening(received.append):
        yield
    if received:
        stop_now(received[0])
