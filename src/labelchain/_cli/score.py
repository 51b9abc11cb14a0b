"""labelchain score"""

from dataclasses import replace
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
    keep_seen: options.KeepSeen = False,
    trust: options.Trust = None,
    *,
    wanted: Values,
    losses: Values,
    decision: Values,
    dialect: Values,
) -> None:
    """Measure a saved model on labelled rows that it was not trained on."""
    outputs.check(wanted, model, against, data, dialect["labels_file"])
    from labelchain._base.messages import recording_warnings
    from labelchain._evaluation.comparison import Promised, naming
    from labelchain._workflows import evaluation
    from labelchain._workflows.description import learner_name
    from labelchain._workflows.evaluation_ids import with_ids
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    paths = {str(model): model}
    if against is not None:
        paths[f"{against} again" if against == model else str(against)] = against
    models = {}
    for name, path in paths.items():
        with naming(name, len(paths)):
            models[name] = SavedModel(path, trust or (), Decision(**decision))
    saved = models[str(model)]
    if against is None:
        models = {learner_name(saved.model): saved}
    labels = dict.fromkeys(label for one in models.values() for label in one.fitted.label_names)
    promised, warned = Promised(accept, cover), list[str]()
    with recording_warnings(warned), progress_bar("Scoring"):
        compared = evaluation.listed_losses(Decision(**losses), list(labels))
        result = evaluation.score(
            models, data, dialect, compared, method or (), promised, keep_seen
        )
    result = replace(result, warnings=warned)
    if wanted["report"] or wanted["predictions"]:
        result = with_ids(result, [data], saved.schema, dialect)
    outputs.deliver(result, **wanted)
