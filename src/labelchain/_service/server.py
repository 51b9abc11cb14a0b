"""Running an application until it is told to stop."""

import asyncio
import os
import signal
import socket
import warnings
from collections.abc import Callable
from contextlib import suppress

import uvicorn
from starlette.types import ASGIApp

from labelchain._base.errors import InputError

_SECONDS_TO_FINISH = 10


class _Server(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(super().shutdown(sockets), _SECONDS_TO_FINISH)
        if self.server_state.tasks:
            # Uvicorn logs a traceback for each request that is cancelled, and a normal exit would
            # wait for a thread that is still at work on a slow row.
            os._exit(0)


def run(app: ASGIApp, host: str, port: int, remark: Callable[[str], None]) -> None:
    """Serve until Ctrl-C or SIGTERM, and then finish the requests that have begun."""
    server = _Server(uvicorn.Config(app, log_level="error", ws="none", lifespan="off"))
    with _listening(host, port) as listener, warnings.catch_warnings(action="always"):
        _show_each_kind_once(remark)
        # Uvicorn passes a signal on to the earlier handler, which would end in a failure's status.
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)
        address = f"[{host}]" if ":" in host else host
        remark(f"Serving on http://{address}:{listener.getsockname()[1]}. Ctrl-C stops it.")
        server.run([listener])


def _listening(host: str, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    try:
        listener = socket.create_server(socket.getaddrinfo(host, port, family)[0][4], family=family)
    except OSError as error:
        cause = (
            error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        )
        raise InputError(f"Cannot listen on {host}, port {port}: {cause}.") from error
    # asyncio does this only for its own sockets, and without it each answer waits 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _show_each_kind_once(remark: Callable[[str], None]) -> None:
    """Warnings quote clients' values, so remembering each one would let memory grow."""
    shown: set[tuple[type, str, int]] = set()

    def show(message: Warning | str, kind: type, file: str, line: int, *rest: object) -> None:
        if (kind, file, line) not in shown:
            shown.add((kind, file, line))
            remark(f"Warning, shown only once: {message}")

    warnings.showwarning = show  # type: ignore[assignment]
