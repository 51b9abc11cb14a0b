"""The commands that use a saved model: `predict`, `explain`, `inspect`, `info` and `serve`."""

import json
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, cast

from typer import Argument, Option

from labelchain._commands.cli import options
from labelchain._commands.cli.console import progress_bar, remark, show
from labelchain._commands.cli.options import Values, with_options
from labelchain._files.outputs import check_outputs
from labelchain._util.errors import InputError, missing_extra
from labelchain._util.limits import MAX_TOP_K

if TYPE_CHECKING:
    from labelchain._commands.saved_model import SavedModel
    from labelchain._model.records import Asked


def _opened(model: Path, trust: list[str] | None, decision: Values) -> "SavedModel":
    from labelchain._commands.recipe import Decision
    from labelchain._commands.saved_model import SavedModel

    return SavedModel(model, trust or (), Decision(**decision))


def _asked(values: Values) -> "Asked":
    from labelchain._model.records import Asked

    if values["spot_check"] is not None and values["accept"] is None:
        raise InputError("--spot-check samples the accepted rows, so it needs --accept.")
    return Asked(**{name: value for name, value in values.items() if value is not None})


@with_options(asked=options.ASKED, decision=options.OVERRIDES, dialect=options.DIALECT)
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
    cover: Annotated[
        float | None,
        Option(metavar="P", help="Add `cover`: sets that hold the truth with this probability."),
    ] = None,
    given: options.Given = False,
    trust: options.Trust = None,
    scheduler: options.Scheduler = None,
    *,
    asked: Values,
    decision: Values,
    dialect: Values,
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

    prediction = Prediction(
        _opened(model, trust, decision),
        dialect | {"keep": keep, "given": given},
        Extras(tags_column, probability, marginals, top_k, _asked(asked), cover, ranked),
    )
    visible = data != "-" and (output is not None or not sys.stdout.isatty())
    with progress_bar("Predicting", visible=visible) as progress:
        if data == "-":
            predict_piped(prediction, cast(Any, sys.stdin.buffer), output, progress)
        else:
            prediction.run(data, output, scheduler, progress)


@with_options(decision=options.CONSTRAINTS | options.RESET, dialect=options.DIALECT)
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
    decision: Values,
    dialect: Values,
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


@with_options(dialect=options.TEST_FILE, seeding={"seed": options.RECIPE["seed"]})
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
    dialect: Values,
    seeding: Values,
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
        found = inspect(saved.whole, X, Y, max_rows=max_rows, random_state=seeding["seed"])
    if as_json:
        tables = {
            name: own.to_dict("records") for name, own in vars(found).items() if name != "notes"
        }
        print(json.dumps(tables | {"notes": found.notes}, indent=2))
    else:
        show(*inspection_output(**vars(found)))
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


@with_options(asked=options.ASKED, decision=options.OVERRIDES)
def serve(
    model: options.Model,
    host: Annotated[
        str, Option(metavar="ADDRESS", help="Where to listen. 0.0.0.0 is every network.")
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, metavar="N", help="0 takes a free one.")] = 8000,
    trust: options.Trust = None,
    *,
    asked: Values,
    decision: Values,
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
