"""The commands that use a saved model: `predict`, `explain`, `inspect`, `info` and `serve`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from labelchain._commands.cli import options
from labelchain._commands.cli.console import progress_bar, remark, show
from labelchain._commands.cli.options import Group, Values, option, switch, text_option
from labelchain._files.outputs import check_outputs
from labelchain._util.errors import InputError, missing_extra
from labelchain._util.limits import MAX_TOP_K

if TYPE_CHECKING:
    from labelchain._commands.saved_model import SavedModel
    from labelchain._model.records import Asked

_INSPECTED = ("columns", "words", "associations")
_EXTRAS: Group = {
    "tags_column": text_option("NAME", "Add a column that lists the labels."),
    "probability": switch(
        "--probability", "Add the set's probability, and whether it is proved best."
    ),
    "marginals": switch("--marginals", "Add each label's probability."),
    "top_k": option(int | None, "Add the K likeliest sets.", min=1, max=MAX_TOP_K, metavar="K"),
    "ranked": option(
        int | None, "Add the K likeliest labels, with their probabilities.", min=1, metavar="K"
    ),
    "cover": option(
        float | None, "Add `cover`: sets that hold the truth with this probability.", metavar="P"
    ),
}


def _opened(model: Path, trust: list[str] | None, decision: Values) -> "SavedModel":
    from labelchain._commands.recipe import Decision
    from labelchain._commands.saved_model import SavedModel

    return SavedModel(model, trust or (), Decision(**decision))


def _asked(values: Values) -> "Asked":
    from labelchain._model.records import Asked

    if values["spot_check"] is not None and values["accept"] is None:
        raise InputError("--spot-check samples the accepted rows, so it needs --accept.")
    return Asked(**{name: value for name, value in values.items() if value is not None})


@options.with_groups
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
    *,
    extras: Annotated[Values, _EXTRAS],
    given: options.Given = False,
    trust: options.Trust = None,
    scheduler: options.Scheduler = None,
    asked: Annotated[Values, options.ASKED],
    decision: Annotated[Values, options.OVERRIDES],
    dialect: Annotated[Values, options.DIALECT],
) -> None:
    """Predict the labels of new rows.

    Writes one 0/1 column a label, in input order: as CSV on standard output, unless -o is given.
    JSON Lines on standard input are answered in JSON Lines, each as it comes.
    """
    check_outputs([output], [model, data])
    if data == "-" and scheduler is not None:
        raise InputError("--scheduler needs a folder of Parquet files, not standard input.")
    from labelchain._commands.prediction import Prediction, predict_piped
    from labelchain._commands.prediction_columns import Extras

    saved, reading = _opened(model, trust, decision), dialect | {"keep": keep, "given": given}
    prediction = Prediction(saved, reading, Extras(asked=_asked(asked), **extras))
    visible = data != "-" and (output is not None or not sys.stdout.isatty())
    with progress_bar("Predicting", visible=visible):
        if data == "-":
            predict_piped(prediction, cast(Any, sys.stdin.buffer), output)
        else:
            prediction.run(data, output, scheduler)


@options.with_groups
def explain(
    model: options.Model,
    data: options.Data,
    row: Annotated[int, Option(min=0, metavar="N", help="The row, counted from 0.")] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PICTURE", help="Draw the tree as .svg, .png or .pdf."),
    ] = None,
    top_k: Annotated[int, Option(min=1, max=MAX_TOP_K, metavar="K", help="Sets to list.")] = 5,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Words and columns to list for and against a label.")
    ] = 3,
    label: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="Give reasons for this label, predicted or not. Repeatable."),
    ] = None,
    given: options.Given = False,
    trust: options.Trust = None,
    *,
    decision: Annotated[Values, options.CONSTRAINTS | options.RESET],
    dialect: Annotated[Values, options.DIALECT],
) -> None:
    """Show one row's answer, likeliest sets, marginals, reasons and search tree."""
    check_outputs([output], [model, data])
    from labelchain._evaluation.explain.explanation import explained_row
    from labelchain._evaluation.explain.reasons import Subject
    from labelchain._evaluation.report.terminal import explanation_tables, reasons_table
    from labelchain._labels.values import columns_of

    saved = _opened(model, trust, decision)
    labels = columns_of(label or [], saved.fitted.label_names, "--label")
    X, known = saved.row(data, row, given=given, **dialect)
    subject = Subject(X, None if saved.steps is None else saved.steps.transform, labels)
    known = None if known is None else saved.fitted.read_given(known, 1)
    explained = explained_row(saved.model, subject, known, row, top_k)
    if output is not None:
        explained.save(output)
        remark(f"Drew the tree in {output}.")
    show(*explanation_tables(explained))
    if reasons:
        show(reasons_table(explained, reasons))


@options.with_groups
def inspect(
    model: options.Model,
    data: options.Data,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write a page of plots.")
    ] = None,
    as_json: options.AsJson = False,
    max_rows: Annotated[
        int, Option(min=10, metavar="N", help="Sample so many rows. More take longer.")
    ] = 2000,
    trust: options.Trust = None,
    *,
    dialect: Annotated[Values, options.TEST_FILE],
    seed: options.Seed = 0,
) -> None:
    """Show the columns and words that drive each label, and the labels that go together.

    DATA has labels. Best are rows that the model was not trained on.
    """
    check_outputs([report], [model, data, dialect["labels_file"]])
    import pandas as pd

    from labelchain._evaluation.explain.inspection import inspect
    from labelchain._evaluation.report.inspection import inspection_output
    from labelchain._evaluation.report.report import check_page_path

    if report is not None:
        check_page_path(report)
    saved = _opened(model, trust, {})
    dataset = saved.labelled(data, **dialect)[0]
    X, Y = saved.columns.as_fitted(dataset.X), pd.DataFrame(dataset.Y, columns=dataset.label_names)
    with progress_bar("Inspecting"):
        found = inspect(saved.whole, X, Y, max_rows=max_rows, random_state=seed)
    if as_json:
        tables = {name: getattr(found, name).to_dict("records") for name in _INSPECTED}
        print(json.dumps(tables | {"notes": found.notes}, indent=2))
    else:
        show(*inspection_output(found))
    if report is not None:
        found.save(report)
        remark(f"Wrote the report to {report}.")


def info(
    model: options.Model, as_json: options.AsJson = False, trust: options.Trust = None
) -> None:
    """Show what a saved model reads, predicts and can promise."""
    from labelchain._commands.description import describe, model_tables

    description = describe(_opened(model, trust, {}))
    if as_json:
        print(json.dumps(description, indent=2))
    else:
        show(*model_tables(description))


@options.with_groups
def serve(
    model: options.Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 is every network.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    trust: options.Trust = None,
    *,
    asked: Annotated[Values, options.ASKED],
    decision: Annotated[Values, options.OVERRIDES],
) -> None:
    """Answer rows over HTTP, with no authentication.

    POST /predict takes a JSON object or a list of them. GET /health, /model and /openapi.json
    describe the service.
    """
    try:
        from labelchain._commands.service.server import application, run
    except ModuleNotFoundError as error:
        raise missing_extra("The server", "serve") from error
    from labelchain._commands.service.requests import ServedModel

    served = ServedModel(_opened(model, trust, decision), _asked(asked))
    served.warm_up()
    run(application(served), host, port, remark)
