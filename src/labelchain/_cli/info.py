"""labelchain info"""

import json
from typing import Annotated

from typer import Option

from labelchain._cli import options
from labelchain._cli.console import show


def info(
    model: options.Model,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    trust: options.Trust = None,
) -> None:
    """Show what a saved model reads, predicts and can promise."""
    from labelchain._report.model_tables import model_tables
    from labelchain._workflows.description import describe
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    description = describe(SavedModel(model, trust or (), Decision()))
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        show(*model_tables(description))
