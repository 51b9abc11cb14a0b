"""labelchain evaluate"""

import json
from pathlib import Path
from typing import Annotated

from typer import Option

from labelchain._base.cluster import connected
from labelchain._base.errors import InputError
from labelchain._cli import options, reading_options
from labelchain._cli.console import progress_bar, remark, show
from labelchain._cli.option_groups import Values, with_options


@with_options(
    roles=reading_options.ROLES,
    dialect=reading_options.DIALECT,
    recipe=options.RECIPE,
    decision=options.LOSS | options.CONSTRAINTS | options.JOBS,
)
def evaluate(
    data: options.Data,
    method: Annotated[
        list[str] | None,
        Option(
            "--method",
            metavar="METHOD",
            help="A method to compare. Repeatable. By default: "
            "independent, greedy, beam:3 and exact.",
        ),
    ] = None,
    folds: Annotated[int | None, Option(min=2, metavar="N", help="Folds; 10 by default.")] = None,
    stratify: Annotated[
        bool, Option("--stratify", help="Balance the folds over the labels.")
    ] = False,
    group: Annotated[
        str | None, Option(metavar="COLUMN", help="Keep rows that share this value in one fold.")
    ] = None,
    test: Annotated[
        Path | None, Option(metavar="FILE", help="Test on this file, not on folds.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print one JSON object.")] = False,
    scheduler: options.Scheduler = None,
    *,
    roles: Values,
    dialect: Values,
    recipe: Values,
    decision: Values,
) -> None:
    """Compare inference methods on the same fitted chains."""
    if test is not None and (folds or stratify or group):
        raise InputError(
            "--test replaces the folds, so --folds, --stratify and --group do not apply."
        )
    from labelchain._io.blocks import Schema, read_like
    from labelchain._report.terminal import evaluation_table
    from labelchain._report.text import counted, printable
    from labelchain._workflows import evaluation
    from labelchain._workflows.recipe import Decision, Recipe
    from labelchain._workflows.sources import read_labelled

    dataset = read_labelled(data, roles | dialect | {"group": group})
    for name, note in dataset.notes.items():
        if note.startswith("ignored:"):
            remark(printable(f"Column {name} is {note}"))
    with connected(scheduler), progress_bar("Evaluating") as progress:
        result = evaluation.evaluate(
            dataset,
            Recipe(**recipe),
            Decision(**decision),
            method or [],
            progress,
            test=None if test is None else read_like(test, Schema.of(dataset), **dialect),
            n_folds=folds or 10,
            stratify=stratify,
        )
    if as_json:
        print(json.dumps(result, indent=2))
        return
    protocol = f"{folds or 10}-fold cross-validation" if test is None else f"tested on {test}"
    size = counted(row=result["rows"], feature=result["features"], label=result["labels"])
    print(f"{size}; {protocol}")
    show(evaluation_table(result))
