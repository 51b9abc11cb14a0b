"""The same framework and server as `labelchain serve`, with no model: the floor for its times."""

import sys
from functools import partial

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from labelchain._commands.service.server import run


async def predict(request: Request) -> Response:
    await request.body()
    return Response("{}", media_type="application/json")


if __name__ == "__main__":
    app = Starlette(routes=[Route("/predict", predict, methods=["POST"])])
    run(app, "127.0.0.1", 0, partial(print, file=sys.stderr))
