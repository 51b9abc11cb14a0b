"""labelchain evaluate"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, get_args

from typer import BadParameter, Option

from labelchain._base.cluster import connected
from labelchain._base.errors import InputError
from labelchain._cli import options, outputs, reading_options
from labelchain._cli.console import progress_bar, remark
from labelchain._cli.option_groups import Values, option, with_options

_LEARNERS = get_args(options.Learner)


def _known_learners(text: str | None) -> str | None:
    names = [] if text is None else text.split(",")
    if unknown := [name for name in names if name.strip() not in _LEARNERS]:
        raise BadParameter(f"{unknown[0]!r} is not one of {', '.join(_LEARNERS)}.")
    return text


_LEARNER_LIST = option(
    str | None,
    f"One of {', '.join(_LEARNERS)}; or several to compare, as a,b. auto by default.",
    metavar="LEARNERS",
    callback=_known_learners,
)


@with_options(
    roles=reading_options.ROLES,
    dialect=reading_options.DIALECT,
    recipe=options.RECIPE | options.CALIBRATION | {"learner": _LEARNER_LIST},
    wanted=outputs.OUTPUTS,
    decision=outputs.LOSSES | options.COSTS | options.CONSTRAINTS | options.FLOORS | options.JOBS,
)
def evaluate(
    data: options.Files,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="METHOD",
            help="A method to compare. Repeatable. By default: "
            "independent, greedy, beam:3 and exact; with several learners or losses, exact.",
        ),
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="N", help="Folds; 10 by default.")] = None,
    stratify: Annotated[
        bool, Option("--stratify", help="Balance the folds over the labels.")
    ] = False,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep rows that share this value in one fold.")
    ] = None,
    group_copies: Annotated[
        bool | None,
        Option(
            "--group-copies/--no-group-copies",
            help="Keep equal rows, and near-equal texts, in one fold. That is the default.",
        ),
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Test on this file, not on folds.")
    ] = None,
    keep_seen: options.KeepSeen = False,
    scheduler: options.Scheduler = None,
    *,
    roles: Values,
    dialect: Values,
    recipe: Values,
    decision: Values,
    wanted: Values,
) -> None:
    """Measure how good a model would be, and compare learners, losses and methods."""
    if test is not None and (folds or stratify or group or group_copies):
        raise InputError(
            "--test replaces the folds, so --folds, --stratify and --group do not apply, "
            "nor does --group-copies."
        )
    if keep_seen and test is None:
        raise InputError("--keep-seen is for --test. --no-group-copies lets copies cross folds.")
    if stratify and group:
        raise InputError("--stratify and --group cannot be combined.")
    outputs.check(wanted, *data, test, roles["labels_file"], recipe["describe"])
    from labelchain._base.messages import recording_warnings
    from labelchain._io.dataset import schema_of
    from labelchain._report.text import printable
    from labelchain._workflows import evaluation
    from labelchain._workflows.evaluation_ids import with_ids
    from labelchain._workflows.recipe import Decision, Recipe
    from labelchain._workflows.sources import read_labelled, read_test

    warned: list[str] = []
    protocol: evaluation.Folds | evaluation.TestFile
    with recording_warnings(warned):
        dataset = read_labelled(data, roles | dialect | {"group": group})
        chosen = Recipe(**recipe).for_reading(roles | dialect)
        chosen, dataset = chosen.for_data(dataset, dialect["encoding"])
        if test is None:
            protocol = evaluation.Folds(folds or 10, stratify, group_copies is not False)
        else:
            protocol = evaluation.TestFile(read_test(test, dataset, dialect), str(test), keep_seen)
    for name, note in dataset.notes.items():
        if note.startswith("ignored:"):
            remark(printable(f"Column {name} is {note}"))
    with connected(scheduler), recording_warnings(warned), progress_bar("Evaluating") as progress:
        result = evaluation.evaluate(
            dataset, chosen, Decision(**decision), method or [], progress, protocol
        )
    result = replace(result, warnings=warned)
    if wanted["report"] or wanted["predictions"]:
        result = with_ids(result, data if test is None else [test], schema_of(dataset), dialect)
    outputs.deliver(result, **wanted)
