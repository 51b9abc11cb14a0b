"""The service's routes, and running them until told to stop."""

import asyncio
import json
import os
import signal
import socket
import warnings
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from http import HTTPStatus
from typing import TypeVar

import uvicorn
from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from labelchain._commands.description import describe
from labelchain._commands.service.openapi import openapi, public_column
from labelchain._commands.service.requests import Refusal, ServedModel, parsed, read_body
from labelchain._util.errors import InputError

Result = TypeVar("Result")

# A quick job need not wait for a slow one. More threads would only contend for Python's lock.
_N_THREADS = 2
# The longest that one job holds up the event loop.
_BRIEF_SECONDS = 0.01
_SMALL_BYTES = 2**14
_SECONDS_TO_FINISH = 10


class _Workers:
    """Threads that do the requests' work, so that the event loop stays free to answer others."""

    def __init__(self) -> None:
        # The thread that worked last goes first, which is faster than taking turns.
        self._free = asyncio.LifoQueue[ThreadPoolExecutor]()
        for _ in range(_N_THREADS):
            self._free.put_nowait(ThreadPoolExecutor(1, "labelchain-request"))

    async def run(self, job: Callable[[], Result]) -> Result:
        """Nothing tells beforehand which jobs are slow, so every job gets a thread.

        The loop first stands still for a moment. Most jobs end within it, and sooner than if they
        had to share Python's lock with the loop.
        """
        thread = await self._free.get()
        outcome = thread.submit(job)
        try:
            return outcome.result(_BRIEF_SECONDS)
        except TimeoutError:
            return await asyncio.wrap_future(outcome)
        finally:
            self._free.put_nowait(thread)


def application(model: ServedModel) -> Starlette:
    # Single rows have threads of their own, so that they never queue behind long lists.
    for_one_row, for_lists = _Workers(), _Workers()

    def respond(body: bytes) -> Response:
        try:
            return _json(model.respond(parsed(body)))
        except Refusal as refusal:
            return _refused(refusal)

    async def predict(request: Request) -> Response:
        try:
            size = int(request.headers.get("content-length", 0))
            body, n_rows = await read_body(request.stream(), size)
        except Refusal as refusal:
            return _refused(refusal)
        except ClientDisconnect:
            return _refused(Refusal("The body was cut short.", HTTPStatus.BAD_REQUEST))
        workers = for_one_row if n_rows <= 1 and len(body) <= _SMALL_BYTES else for_lists
        return await workers.run(partial(respond, body))

    columns = list(map(public_column, model.columns))
    document = openapi(
        model.columns,
        model.saved.fitted.label_names,
        model.takes_null_numbers(),
        model.asked.has_triage,
    )
    routes = [
        Route("/predict", predict, methods=["POST"]),
        _page("/health", {"status": "ok"}),
        _page("/model", {**describe(model.saved), "columns": columns, **model.asked._asdict()}),
        _page("/openapi.json", document),
    ]
    return Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})


def _page(path: str, content: object) -> Route:
    response = _json(content)

    async def get(request: Request) -> Response:
        return response

    return Route(path, get)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. Use POST /predict, or GET /health, /model or /openapi.json."
    response = _refused(Refusal(message, error.status_code))
    response.headers.update(error.headers or {})
    return response


def _refused(refusal: Refusal) -> Response:
    content = {"error": refusal.message, "row": refusal.row, "column": refusal.column}
    return _json(content, refusal.status)


def _json(content: object, status: int = HTTPStatus.OK) -> Response:
    """Escapes keep the body valid, whatever a name or a message holds."""
    return Response(json.dumps(content, allow_nan=False), status, media_type="application/json")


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
