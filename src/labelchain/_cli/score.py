"""labelchain score"""

from pathlib import Path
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
    against: Annotated[
        Path | None,
        Option(metavar="OTHER_MODEL", help="Compare with this model, on the same rows."),
    ] = None,
    trust: options.Trust = None,
    *,
    wanted: Values,
    losses: Values,
    decision: Values,
    dialect: Values,
) -> None:
    """Measure a saved model on labelled rows that it was not trained on."""
    outputs.check(wanted, model, against, data, dialect["labels_file"])
    from labelchain._evaluation.comparison import Promised
    from labelchain._workflows import evaluation
    from labelchain._workflows.evaluation_ids import with_ids
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    saved = SavedModel(model, trust or (), Decision(**decision))
    models = {evaluation.learner_name(saved.model) if against is None else str(model): saved}
    if against is not None:
        name = f"{against} again" if against == model else str(against)
        models[name] = SavedModel(against, trust or (), Decision(**decision))
    promised = Promised(accept, cover)
    with progress_bar("Scoring"):
        compared = evaluation.listed_losses(Decision(**losses), saved.fitted.label_names)
        result = evaluation.score(models, data, dialect, compared, method or (), promised)
    if wanted["report"]:
        result = with_ids(result, [data], saved.schema, dialect)
    outputs.deliver(result, **wanted)
