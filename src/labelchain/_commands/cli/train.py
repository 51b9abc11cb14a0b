"""The commands `train`, `calibrate` and `warmup`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from labelchain._commands.cli import options
from labelchain._commands.cli.console import progress_bar, remark, show
from labelchain._commands.cli.options import Values
from labelchain._files.outputs import check_outputs, check_writable
from labelchain._util.messages import counted, listed, recording_warnings
from labelchain._util.progress import now, report_progress


def _check_model_path(output: Path, *inputs: str | Path | None) -> None:
    check_writable(output)
    check_outputs([output], inputs)
    from labelchain._model.storage.model_file import check_replaceable

    check_replaceable(output.expanduser())


@options.with_groups
def train(
    data: options.Files,
    output: Annotated[
        Path, Option("--output", "-o", metavar="MODEL", help="The model file to write.")
    ],
    allow_uncalibrated: Annotated[
        bool,
        Option(
            "--allow-uncalibrated",
            help="With --unknown-if-absent, train even if no row has all its labels known.",
        ),
    ] = False,
    scheduler: options.Scheduler = None,
    *,
    reading: Annotated[Values, options.ROLES | options.DIALECT],
    recipe: Annotated[Values, options.RECIPE],
    decision: Annotated[Values, options.METHOD | options.LOSS | options.RULES],
) -> None:
    """Train a model on a labelled file, and save it."""
    started = now()
    _check_model_path(output, *data, reading["labels_file"], recipe["describe"])
    from labelchain._commands import training
    from labelchain._commands.description import columns_table
    from labelchain._commands.recipe import Decision, Recipe
    from labelchain._commands.sources import count_labelled, read_labelled
    from labelchain._files.dataset import schema_of

    dataset, chosen = read_labelled(data, reading), Recipe(**recipe)
    if reading["unknown_if_absent"] and chosen.uses_auto and not allow_uncalibrated:
        # Whoever adds a tag to a calibrated model must not lose its promises unawares.
        chosen = replace(chosen, calibrate=True)
    if dataset.notes:
        show(columns_table(dataset.notes))
    else:
        how = "scaled" if chosen.scale or chosen.uses_auto else "used as stored"
        print(f"{len(dataset.feature_names):,} numeric features, {how}.")
    if dropped := schema_of(dataset).dropped_tags:
        print(f"Left out {counted(tag=len(dropped))}: {listed(dropped, 8)}.")
    chosen, dataset = chosen.for_data(dataset, reading)
    with progress_bar("Training"):
        summary = training.train(dataset, chosen, Decision(**decision), output, scheduler, started)
    n_targets, n_rows = len(dataset.targets), len(dataset.Y)
    if dataset.review_weights is not None:
        n_rows, n_all = count_labelled(dataset), n_rows
        print(
            f"A review log: {n_all - n_rows:,} of {n_all:,} rows had no review, and are left out."
        )
    counts = {"row": n_rows, "target": n_targets, "label": dataset.Y.shape[1] - n_targets}
    size = counted(**{unit: count for unit, count in counts.items() if count})
    print(f"Trained on {size}: {listed(dataset.label_names, 8)}. Saved {output}.")
    show(*summary)


@options.with_groups
def calibrate(
    model: options.Model,
    data: Annotated[
        list[str], Argument(metavar="DATA...", help="Review logs, or other freshly labelled rows.")
    ],
    output: Annotated[
        Path, Option("--output", "-o", metavar="NEW_MODEL", help="The model file to write.")
    ],
    as_json: options.AsJson = False,
    trust: options.Trust = None,
    *,
    promised: Annotated[Values, options.PROMISED],
    dialect: Annotated[Values, options.TEST_FILE],
) -> None:
    """Check a model's promises on fresh rows, and move its thresholds to keep them."""
    _check_model_path(output, model, *data, dialect["labels_file"])
    from labelchain._commands import calibration
    from labelchain._commands.description import calibration_summary
    from labelchain._commands.recipe import Decision
    from labelchain._commands.saved_model import SavedModel
    from labelchain._evaluation.audit import Promised

    saved = SavedModel(model, trust or (), Decision())
    notes: list[str] = []
    with recording_warnings(notes), progress_bar("Calibrating"):
        fitted, checked = calibration.calibrate(saved, data, dialect, Promised(**promised), output)
    if as_json:
        print(json.dumps({"promises": checked, "notes": notes}, indent=2))
        return
    if checked:
        show(f"The promises of {model} on these rows:", calibration.verdicts_table(checked))
    show(*calibration_summary(fitted, saved.settings)[:1], f"Saved {output}.")


def warmup() -> None:
    """Compile every kernel now, as when building a container image."""
    with progress_bar("Compiling"):
        from labelchain._commands.warmup import warm_up

        folder = warm_up(report_progress)
    remark(f"The kernels are compiled and cached in {folder}.")
