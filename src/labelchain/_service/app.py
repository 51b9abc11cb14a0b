"""The service's routes."""

import json
from functools import partial
from http import HTTPStatus

from starlette.applications import Starlette
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from labelchain._service.body import Refusal, parsed, read_body
from labelchain._service.categories import public_column
from labelchain._service.model import ServedModel
from labelchain._service.openapi import openapi
from labelchain._service.workers import Workers
from labelchain._workflows.description import describe

_SMALL_BYTES = 2**14


def application(model: ServedModel) -> Starlette:
    # Single rows have threads of their own, so that they never queue behind long lists.
    for_one_row, for_lists = Workers(), Workers()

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
    document = openapi(model.columns, model.saved.fitted.label_names, model.takes_null_numbers())
    routes = [
        Route("/predict", predict, methods=["POST"]),
        _page("/health", {"status": "ok"}),
        _page("/model", {**describe(model.saved), "columns": columns, "accept": model.accept}),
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
