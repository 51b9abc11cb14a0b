"""labelchain predict"""

import sys
from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

from labelchain._base.atomic import check_outputs
from labelchain._base.errors import InputError
from labelchain._base.limits import MAX_TOP_K
from labelchain._cli import options, reading_options
from labelchain._cli.console import progress_bar
from labelchain._cli.option_groups import Values, with_options


@with_options(
    decision=options.METHOD | options.LOSS | options.CONSTRAINTS | options.RESET | options.JOBS,
    dialect=reading_options.DIALECT,
    promises=options.PROMISES,
)
def predict(
    model: options.Model,
    data: Annotated[
        str,
        Argument(
            metavar="DATA", help="A file, a folder of Parquet files, or - for standard input."
        ),
    ],
    output: Annotated[
        Path | None,
        Option(
            "--output",
            "-o",
            metavar="OUT",
            help="A .csv, .tsv, .parquet or .jsonl file, or a folder.",
        ),
    ] = None,
    keep: Annotated[
        list[str] | None, Option(metavar="COLUMNS", help="Input columns to copy. Repeatable.")
    ] = None,
    tags_column: Annotated[
        str | None, Option(metavar="NAME", help="Add a column that lists the labels.")
    ] = None,
    probability: Annotated[
        bool,
        Option("--probability", help="Add the set's probability, and whether it is proved best."),
    ] = False,
    marginals: Annotated[bool, Option("--marginals", help="Add each label's probability.")] = False,
    top_k: Annotated[
        int | None, Option(min=1, max=MAX_TOP_K, metavar="K", help="Add the K likeliest sets.")
    ] = None,
    ranked: Annotated[
        int | None,
        Option(min=1, metavar="K", help="Add the K likeliest labels, with their probabilities."),
    ] = None,
    given: options.Given = False,
    trust: options.Trust = None,
    scheduler: options.Scheduler = None,
    *,
    decision: Values,
    dialect: Values,
    promises: Values,
) -> None:
    """Predict the labels of new rows.

    Writes one 0/1 column a label, in input order: as CSV on standard output, unless -o is given.
    JSON Lines on standard input are answered in JSON Lines, each as it comes.
    """
    check_outputs([output], [model, data])
    if data == "-" and scheduler is not None:
        raise InputError("--scheduler needs a folder of Parquet files, not standard input.")
    from labelchain._workflows.piped_prediction import predict_piped
    from labelchain._workflows.prediction import Prediction
    from labelchain._workflows.prediction_columns import Extras
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    prediction = Prediction(
        SavedModel(model, trust or (), Decision(**decision)),
        dialect | {"keep": keep, "given": given},
        Extras(tags_column, probability, marginals, top_k, ranked=ranked, **promises),
    )
    visible = data != "-" and (output is not None or not sys.stdout.isatty())
    with progress_bar("Predicting", visible=visible) as progress:
        if data == "-":
            predict_piped(prediction, cast(Any, sys.stdin.buffer), output, progress)
        else:
            prediction.run(data, output, scheduler, progress)
