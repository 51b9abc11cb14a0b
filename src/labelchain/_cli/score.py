"""labelchain score"""

from typing import Annotated

from typer import Option

from labelchain._cli import options, outputs, reading_options
from labelchain._cli.console import progress_bar
from labelchain._cli.option_groups import Values, with_options


@with_options(
    wanted=outputs.OUTPUTS,
    losses=outputs.LOSSES | options.COSTS,
    decision=options.CONSTRAINTS | options.RESET | options.JOBS,
    dialect=reading_options.DIALECT | reading_options.LABELS_FILE,
)
def score(
    model: options.Model,
    data: options.Data,
    method: Annotated[
        list[str] | None,
        Option("--method", metavar="METHOD", help="A method in place of the model's. Repeatable."),
    ] = None,
    accept: Annotated[
        float | None, Option(metavar="P", help="Check the rows that `predict --accept` takes.")
    ] = None,
    cover: Annotated[
        float | None, Option(metavar="P", help="Check the lists of `predict --cover`.")
    ] = None,
    trust: options.Trust = None,
    *,
    wanted: Values,
    losses: Values,
    decision: Values,
    dialect: Values,
) -> None:
    """Measure a saved model on labelled rows that it was not trained on."""
    outputs.check(wanted, model, data, dialect["labels_file"])
    from labelchain._evaluation.out_of_fold import Promised
    from labelchain._workflows import evaluation
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    saved = SavedModel(model, trust or (), Decision(**decision))
    promised = Promised(accept, cover)
    with progress_bar("Scoring"):
        compared = evaluation.listed_losses(Decision(**losses), saved.fitted.label_names)
        result = evaluation.score(saved, data, dialect, compared, method or (), promised)
    outputs.deliver(result, **wanted)
