"""A clock that stands still while kernels compile, and deadlines by that clock."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Work that has run this long shows its pace.
_TELLING_SECONDS = 1.0

_deadline: ContextVar[float] = ContextVar("labelchain_deadline", default=math.inf)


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
    return (compiler.since if compiler.depth else time.monotonic()) - compiler.seconds


@contextmanager
def until(deadline: float) -> Iterator[None]:
    """Let the block's long steps raise OutOfTime."""
    token = _deadline.set(deadline)
    try:
        yield
    finally:
        _deadline.reset(token)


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
