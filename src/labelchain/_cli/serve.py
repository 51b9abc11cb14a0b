"""labelchain serve"""

from typing import Annotated

from typer import Option

from labelchain._base.errors import missing_extra
from labelchain._cli import options
from labelchain._cli.console import remark
from labelchain._cli.option_groups import Values, with_options


@with_options(
    decision=options.METHOD | options.LOSS | options.CONSTRAINTS | options.RESET | options.JOBS
)
def serve(
    model: options.Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 is every network.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    accept: Annotated[
        float | None,
        Option(metavar="P", help="Fill in `accepted`: rows of which this share is wholly right."),
    ] = None,
    trust: options.Trust = None,
    *,
    decision: Values,
) -> None:
    """Answer rows over HTTP, with no authentication.

    POST /predict takes a JSON object or a list of them. GET /health, /model and /openapi.json
    describe the service.
    """
    try:
        from labelchain._service.server import run
    except ModuleNotFoundError as error:
        raise missing_extra("The server", "serve") from error
    from labelchain._service.app import application
    from labelchain._service.model import ServedModel
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    served = ServedModel(SavedModel(model, trust or (), Decision(**decision)), accept)
    served.warm_up()
    run(application(served), host, port, remark)
