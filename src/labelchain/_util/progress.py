"""How far long work has come, and how much time it has left."""

import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import TypeVar

Value = TypeVar("Value")
# Takes a title, and the fraction done.
Progress = Callable[[str, float], None]

# Work that has run this long shows its pace.
_TELLING_SECONDS = 1.0
_FIRST_LINE_SECONDS, _LINE_SECONDS = 10.0, 60.0

_deadline: ContextVar[float] = ContextVar("labelchain_deadline", default=math.inf)
_listener: ContextVar[Progress | None] = ContextVar("labelchain_progress", default=None)


class OutOfTime(Exception):
    """The work cannot end before the deadline."""


class _Compiler:
    """numba compiles one kernel at a time, and those that it calls meanwhile."""

    def __init__(self) -> None:
        self.announce: Callable[[], None] | None = None
        self.depth, self.since, self.seconds = 0, 0.0, 0.0

    def start(self) -> None:
        announce, self.announce = self.announce, None
        if announce is not None:
            announce()
        if not self.depth:
            self.since = time.monotonic()
        self.depth += 1

    def end(self) -> None:
        if self.depth == 1:
            self.seconds += time.monotonic() - self.since
        self.depth -= 1


compiler = _Compiler()


def now() -> float:
    """Read a clock that stands still while kernels compile. Deadlines go by it."""
    return (compiler.since if compiler.depth else time.monotonic()) - compiler.seconds


@contextmanager
def holding(variable: ContextVar[Value], value: Value) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def until(deadline: float) -> AbstractContextManager[None]:
    """Let the block's long steps raise OutOfTime."""
    return holding(_deadline, deadline)


def seconds_left() -> float:
    return _deadline.get() - now()


def check_time(needed: float = 0) -> None:
    """Give up unless there is time for work of so many seconds."""
    if seconds_left() < needed:
        raise OutOfTime


def check_pace(started: float, done: float) -> None:
    """Give up once the share of some work that is `done` shows that it will end too late."""
    taken = now() - started
    check_time(taken * (1 - done) / done if done and taken > _TELLING_SECONDS else 0)


def listening(progress: Progress) -> AbstractContextManager[None]:
    """Send this block's reports to `progress`."""
    return holding(_listener, progress)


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
        if taken < _FIRST_LINE_SECONDS / 5 or not done:
            return report_progress(self._title, done)
        left = taken * (1 - done) / done
        wait = f"{left / 60:.0f} min" if left >= 90 else f"{5 * (left // 5 + 1):.0f} s"
        report_progress(f"{self._title}, about {wait} left", done)
        if taken >= self._next_line and not (_listener.get() and sys.stderr.isatty()):
            print(f"{self._title}: {done:.0%}, about {wait} left.", file=sys.stderr, flush=True)
            self._next_line = taken + _LINE_SECONDS
