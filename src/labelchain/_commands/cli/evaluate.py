"""The commands that measure: `evaluate`, `score`, `demo` and `reproduce`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, get_args

from typer import Argument, BadParameter, Exit, Option

from labelchain._commands.cli import options
from labelchain._commands.cli.console import progress_bar, remark, show
from labelchain._commands.cli.options import Group, Values, option, text_option
from labelchain._files.outputs import check_outputs
from labelchain._util.errors import InputError
from labelchain._util.messages import printable, recording_warnings

if TYPE_CHECKING:
    from labelchain._evaluation.comparison import Comparison
    from labelchain._evaluation.results import Evaluation

_BROKEN_PROMISE = 3
_LEARNERS = get_args(options.Learner)
_LOSSES: Group = {
    "loss": text_option(
        "LOSSES",
        "What to optimise: subset, hamming, f1, f:BETA, macro-f1 or micro-f1; "
        "or several to compare, as a,b.",
    )
} | options.COSTS
_OUTPUTS: Group = {
    "as_json": (options.AsJson, False),
    "report": option(Path | None, "Write a page to decide by.", metavar="FILE.html"),
    "predictions": option(Path | None, "Write each tested row's prediction.", metavar="FILE"),
}
_DEMO_INTRODUCTION = """\
Each of {rows:,} small images of a digit is labelled with the segments that a
seven-segment display would light. Only 10 of the 128 label sets are digits, so
the labels depend strongly on each other. By 10-fold cross-validation:"""
_DEMO_CONCLUSION = """\
Subset loss is the share of images with any wrong segment. Independent
classifiers light segments that make no digit; a chain learns which go together.
Exact search proves its answer the most probable of all 128 sets.

On your own file:  labelchain train FILE --tags COLUMN -o model.lc"""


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


@options.with_groups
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
    folds: Annotated[
        int | None, Option(min=2, metavar="N", help="Folds, or periods of time; 10 by default.")
    ] = None,
    stratify: Annotated[
        bool, Option("--stratify", help="Balance the folds over the labels.")
    ] = False,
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
    roles: Annotated[Values, options.ROLES],
    dialect: Annotated[Values, options.DIALECT],
    recipe: Annotated[Values, options.RECIPE | {"learner": _LEARNER_LIST}],
    wanted: Annotated[Values, _OUTPUTS],
    decision: Annotated[Values, _LOSSES | options.RULES],
) -> None:
    """Measure how good a model would be, and compare learners, losses and methods."""
    if test is not None and (folds or stratify or roles["group"] or group_copies):
        raise InputError(
            "--test replaces the folds, so --folds, --stratify and --group do not apply, "
            "nor does --group-copies."
        )
    if keep_seen and test is None:
        raise InputError("--keep-seen is for --test. --no-group-copies lets copies cross folds.")
    if stratify and roles["group"]:
        raise InputError("--stratify and --group cannot be combined.")
    asks_for_folds = stratify or group_copies is not None
    if roles["time"] and asks_for_folds:
        raise InputError(
            "--time replaces the folds, so --stratify and --group-copies do not apply."
        )
    _check_outputs(wanted, *data, test, roles["labels_file"], recipe["describe"])
    from labelchain._commands import evaluation
    from labelchain._commands.recipe import Decision, Recipe
    from labelchain._commands.sources import new_tags, read_labelled, read_test
    from labelchain._evaluation.driver import on_folds, on_holdout, on_periods
    from labelchain._files.dataset import schema_of
    from labelchain._util.parallel import connected

    warned: list[str] = []
    with recording_warnings(warned):
        dataset = read_labelled(data, roles | dialect)
        chosen, dataset = Recipe(**recipe).for_data(dataset, roles | dialect)
        items = {name: roles[name] for name in ("rename", "drop_tags")}
        # A test file need not have the training file's ids.
        items["id"] = False if roles["id"] is False else None
        tested = None if test is None else read_test(test, dataset, dialect | items)

    def protocol(comparison: "Comparison") -> "Evaluation":
        if tested is not None:
            tags = new_tags(str(test), [tested])
            return on_holdout(comparison, len(dataset.Y), str(test), tags, keep_seen)
        # A column that was taken for the time unasked gives way to options that ask for folds.
        if dataset.times is not None and (roles["time"] or not (asks_for_folds or roles["group"])):
            return on_periods(comparison, folds or 10)
        return on_folds(comparison, folds or 10, chosen.seed, stratify, group_copies is not False)

    for name, note in dataset.notes.items():
        if note.startswith(("ignored:", "time")):
            remark(printable(f"Column {name} is {'the ' * note.startswith('time')}{note}"))
    with connected(scheduler), recording_warnings(warned), progress_bar("Evaluating"):
        result = evaluation.evaluate(
            dataset, chosen, Decision(**decision), method or [], protocol, tested
        )
    if wanted["report"] or wanted["predictions"]:
        files = data if test is None else [str(test)]
        result = evaluation.with_ids(result, files, schema_of(dataset), dialect)
    _deliver(replace(result, warnings=warned), **wanted)


@options.with_groups
def score(
    model: options.Model,
    data: options.Data,
    method: Annotated[
        list[str] | None,
        Option("--method", metavar="METHOD", help="A method in place of the model's. Repeatable."),
    ] = None,
    against: Annotated[
        Path | None,
        Option(metavar="OTHER_MODEL", help="Compare with this model, on the same rows."),
    ] = None,
    keep_seen: options.KeepSeen = False,
    trust: options.Trust = None,
    *,
    promised: Annotated[Values, options.PROMISED],
    wanted: Annotated[Values, _OUTPUTS],
    losses: Annotated[Values, _LOSSES],
    decision: Annotated[Values, options.CONSTRAINTS | options.RESET | options.JOBS],
    dialect: Annotated[Values, options.TEST_FILE],
) -> None:
    """Measure a saved model on labelled rows that it was not trained on.

    Exits with status 3 if the rows show that one of its promises is broken.
    """
    _check_outputs(wanted, model, against, data, dialect["labels_file"])
    from labelchain._commands import evaluation
    from labelchain._commands.recipe import Decision
    from labelchain._evaluation.audit import Promised

    models = evaluation.load_models(model, against, trust or (), Decision(**decision))
    warned: list[str] = []
    with recording_warnings(warned), progress_bar("Scoring"):
        result = evaluation.score(
            models, data, dialect, Decision(**losses), method or (), Promised(**promised), keep_seen
        )
    if wanted["report"] or wanted["predictions"]:
        result = evaluation.with_ids(result, [data], next(iter(models.values())).schema, dialect)
    result = replace(result, warnings=warned)
    _deliver(result, **wanted)
    if result.has_broken_promise:
        raise Exit(_BROKEN_PROMISE)


def demo() -> None:
    """Compare the methods on images of digits, offline."""
    with progress_bar("Starting (the first run compiles the kernels)"):
        from labelchain._commands.evaluation import evaluate
        from labelchain._commands.recipe import Decision, Recipe
        from labelchain._commands.sources import digit_segments
        from labelchain._evaluation.driver import on_folds
        from labelchain._evaluation.report.tables import methods_table

        evaluation = evaluate(digit_segments(), Recipe("logistic"), Decision(), [], on_folds)
    print(_DEMO_INTRODUCTION.format(rows=evaluation.n_rows))
    show(methods_table(evaluation))
    print(_DEMO_CONCLUSION)


def reproduce(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for tables, report and finished folds.")
    ],
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Data sets; all twelve by default.")
    ] = None,
    orders: Annotated[
        int | None, Option(min=0, metavar="N", help="Cap Table 5's label orders; 0 skips it.")
    ] = None,
    scheduler: options.Scheduler = None,
    seed: options.Seed = 0,
) -> None:
    """Rebuild the five tables of the paper.

    Follows the protocol of Mena et al. (2016). After an interruption, run it again to resume.
    """
    from labelchain._commands.study.page import write_study
    from labelchain._commands.study.protocol import run_study
    from labelchain._util.parallel import connected

    with connected(scheduler), progress_bar("Reading the data sets"):
        for study in run_study(names or [], out, seed, orders):
            report = write_study(study, out)
    print(f"Wrote {report}, with the tables beside it as CSV.")


def _check_outputs(wanted: Values, *inputs: str | Path | None) -> None:
    """Refuse the output paths before the work."""
    from labelchain._evaluation.report.report import check_page_path
    from labelchain._files.write import check_output

    check_outputs([wanted["report"], wanted["predictions"]], inputs)
    check_output(wanted["predictions"])
    if wanted["report"] is not None:
        check_page_path(wanted["report"])


def _deliver(
    evaluation: "Evaluation", as_json: bool, report: Path | None, predictions: Path | None
) -> None:
    from labelchain._evaluation.report.report import Report, write_predictions
    from labelchain._evaluation.report.terminal import evaluation_output

    if as_json:
        print(json.dumps(evaluation.to_json(), indent=2))
    else:
        show(*evaluation_output(evaluation))
    if predictions is not None:
        write_predictions(evaluation, predictions)
        remark(f"Wrote the predictions to {predictions}.")
    if report is not None:
        Report(evaluation).save(report)
        remark(f"Wrote the report to {report}.")
