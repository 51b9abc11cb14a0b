"""Letting long work say how far it is, to whoever is listening."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Takes a title, and the fraction done.
Progress = Callable[[str, float], None]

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
