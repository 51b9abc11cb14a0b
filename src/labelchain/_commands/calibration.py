"""Judging a saved model's promises by fresh rows, and saving it with them as evidence."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._calibration import promises
from labelchain._commands.description import USUAL_PRECISIONS
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.sources import new_tags
from labelchain._evaluation.audit import NOTHING_REVIEWED, Audit, Auditor, Promised
from labelchain._evaluation.report.tables import Cell, Row, TextTable
from labelchain._evaluation.report.wording import MISSING, percent
from labelchain._evaluation.shared_labels import outputs_of, with_nan
from labelchain._files.read import stacked_features, stacked_times_and_weights
from labelchain._model.fitted import FittedChain
from labelchain._model.predictor import with_fit
from labelchain._model.query import Query
from labelchain._model.recalibration import FreshRows
from labelchain._model.storage.model_file import save
from labelchain._util.errors import InputError

# How one promise of the old model did on the fresh rows: its name, the fields of its Audit, and for
# accept the share of the rows that the old model takes, and that the new one does.
Checked = dict[str, Any]


def calibrate(
    saved: SavedModel, files: Sequence[str], reading: dict[str, Any], promised: Promised, path: Path
) -> tuple[FittedChain, list[Checked]]:
    """Save the model with the files' rows as its latest evidence, and return it."""
    old, settings = saved.fitted, saved.settings
    datasets, features = zip(*(saved.labelled(file, **reading) for file in files), strict=True)
    if datasets[0].label_names != saved.schema.label_names:
        raise InputError("calibrate cannot rename or drop the model's own tags. Train it again.")
    Y = pd.DataFrame(np.vstack([data.Y for data in datasets]), columns=outputs_of(old).names)
    times, weights = stacked_times_and_weights(datasets)
    lacked = (new_tags(file, [data]).is_on for file, data in zip(files, datasets, strict=True))
    n_new = np.concatenate([is_on.sum(axis=1) for is_on in lacked])
    if weights is not None and not weights.any():
        raise InputError(NOTHING_REVIEWED)
    X = stacked_features(features)
    fresh = FreshRows.of(old, settings, X, Y, None, weights, times, n_new)
    truth, weights = with_nan(fresh.truth), fresh.evidence.weights
    auditor = Auditor(old, settings, fresh.X, truth, fresh.n_new, weights).on_complete_rows()
    checked = _checked(auditor, promised)
    new = fresh.calibrating(old, settings)
    if accepts := [one for one in checked if one["promise"] == "--accept"]:
        precisions = [one["promised"] for one in accepts]
        # These need no labels, so the unreviewed rows of a log count too.
        query = Query.of(old, settings, X).keeping_scores()
        familiar = promises.familiar_rows(old, X)
        shares = (
            _accepted_shares(replace(query, fitted=fitted), familiar, precisions)
            for fitted in (old, new)
        )
        for one, before, now in zip(accepts, *shares, strict=True):
            one |= {"accepted_before": before, "accepted_now": now}
        if guarded := list(filter(promises.track_record(new, settings).is_guarded, precisions)):
            warnings.warn(
                f"The latest rows have raised the threshold for --accept "
                f"{', '.join(f'{precision:g}' for precision in guarded)}. While they set it, the "
                "promise is an estimate, without 95% confidence.",
                promises.PromiseWarning,
                stacklevel=1,
            )
    with_fit(saved.model, new)
    save(saved.whole, path)
    return new, checked


def _accepted_shares(query: Query, familiar: np.ndarray, precisions: list[float]) -> list[float]:
    found = query.answer()
    with warnings.catch_warnings(action="ignore", category=promises.PromiseWarning):
        judged = [promises.judge(query, found, familiar, precision) for precision in precisions]
    return [float(np.asarray(one.accepted).mean()) for one in judged]


def _checked(auditor: Auditor, promised: Promised) -> list[Checked]:
    """With no promise named, check each usual precision that the model could promise."""
    fitted, settings = auditor.fitted, auditor.settings
    if promised == Promised() and not promises.is_calibrated(fitted, settings):
        return []
    record, asked = promises.track_record(fitted, settings), [promised]
    if promised == Promised():
        asked += [Promised(one) for one in USUAL_PRECISIONS if record.threshold(one) < math.inf]
    found = auditor.query.answer()
    confidence = promises.confidence(auditor.query, found)
    listed: list[tuple[str, Audit]] = []
    for one in asked:
        audits = auditor.audit(one, found.labels, confidence)
        if audits.doubt:
            raise InputError(f"{audits.doubt} Nothing was saved.")
        listed += [(f"--{promise}", audit) for promise, audit in audits.promises.items()]
    for (metric, label), audit in audits.floors.items():
        listed.append((f"--min-{metric} {label}", audit))
    return [
        {"promise": promise, **audit._asdict(), "accepted_before": None, "accepted_now": None}
        for promise, audit in listed
    ]


def verdicts_table(checked: list[Checked]) -> TextTable:
    def found(one: Checked) -> str:
        if one["interval"] is None:
            return MISSING
        return "{} ({} to {})".format(*map(percent, (one["found"], *one["interval"])))

    rows: list[Row] = [
        [
            f"{one['promise']} {one['promised']:g}",
            Cell.count(one["n_rows"]),
            Cell(found(one)),
            one["verdict"],
            Cell(percent(one["accepted_before"])),
            Cell(percent(one["accepted_now"])),
        ]
        for one in checked
    ]
    headers = ["promise", "checked", "right (95% interval)", "verdict", "accepted before", "now"]
    return TextTable(headers, rows)
