"""Letting long work say how far it is, to whoever is listening."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes a title, and the fraction done.
Progress = Callable[[str, float], None]

_FIRST_LINE_SECONDS, _LINE_SECONDS = 10.0, 60.0

_listener: ContextVar[Progress | None] = ContextVar("labelchain_progress", default=None)


@contextmanager
def listening(progress: Progress) -> Iterator[None]:
    """Send this block's reports to `progress`."""
    token = _listener.set(progress)
    try:
        yield
    finally:
        _listener.reset(token)


def report_progress(title: str, done: float) -> None:
    """Report from the thread that the caller started the work on; pool threads are not heard."""
    if (progress := _listener.get()) is not None:
        progress(title, done)


class Countdown:
    """Reports a job of minutes with its time left. Where no bar can, it prints an odd line."""

    def __init__(self, title: str) -> None:
        self._title, self._start = title, time.monotonic()
        self._next_line = _FIRST_LINE_SECONDS

    def report(self, done: float) -> None:
        taken = time.monotonic() - self._start
        if taken < _FIRST_LINE_SECONDS / 5:
            return report_progress(self._title, done)
        left = taken * (1 - done) / done
        wait = f"{left / 60:.0f} min" if left >= 90 else f"{5 * (left // 5 + 1):.0f} s"
        report_progress(f"{self._title}, about {wait} left", done)
        if taken >= self._next_line and not (_listener.get() and sys.stderr.isatty()):
            print(f"{self._title}: {done:.0%}, about {wait} left.", file=sys.stderr, flush=True)
            self._next_line = taken + _LINE_SECONDS
