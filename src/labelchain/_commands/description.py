"""What a saved model is, as plain values and as tables. None stands for what is not recorded."""

import itertools
import math
from typing import TypedDict

from labelchain._calibration import promises
from labelchain._calibration.track_record import TrackRecord
from labelchain._commands.saved_model import SavedModel
from labelchain._evaluation.comparison import learner_name
from labelchain._evaluation.report.tables import Cell, Row, TextTable
from labelchain._evaluation.report.wording import percent
from labelchain._losses import LOSSES
from labelchain._losses.costs import COST, CostLoss
from labelchain._model.fitted import FittedChain
from labelchain._model.labels import Class
from labelchain._model.parameters import Settings
from labelchain._util.messages import counted, listed

USUAL_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
_UNKNOWN = "not recorded"
_MOST_LABELS, _MOST_PRECISIONS, _LONGEST_RUN = 60, 4, 6
_KINDS = {"numeric": "number", "categorical": "category", "any": "as the model's own step does"}


class Promise(TypedDict):
    precision: float
    # Of the familiar calibration rows.
    accepted_share: float
    # The share of the tagged rows that are accepted with a wrong answer.
    tagged_accepted_wrong: float | None


class Description(TypedDict):
    labels: list[str]
    targets: dict[str, list[Class]]
    parents: dict[str, list[str]]
    n_features: int | None
    columns: list[dict[str, object]] | None
    learner: str
    notes: dict[str, str]
    chains: int
    loss: str
    method: str | None
    constraints: str | None
    costs: str | None
    floors: str | None
    thresholds: dict[str, float] | None
    training_rows: int | None
    held_out_scores: dict[str, float] | None
    calibration_rows: int | None
    precisions: list[Promise] | None
    written_by: str | None
    format_version: int


def describe(saved: SavedModel) -> Description:
    fitted, settings, findings = saved.fitted, saved.settings, saved.fitted.findings
    names, targets, schema = fitted.label_names, fitted.targets, saved.columns.schema
    parents = zip(names, fitted.hierarchy.parents, strict=True) if fitted.hierarchy else ()
    rules, method = promises.constraints_and_method(fitted, settings)
    columns, calibration = saved.columns.named(), findings.calibration
    is_calibrated = promises.is_calibrated(fitted, settings)
    return {
        "labels": names,
        "targets": dict(zip(targets.names, targets.classes, strict=True)) if targets else {},
        "parents": {name: [names[up] for up in own] for name, own in parents if own},
        "n_features": schema.n_features if schema else None,
        "columns": None if columns is None else [column._asdict() for column in columns],
        "learner": learner_name(saved.model),
        "notes": findings.notes,
        "chains": len(fitted.mixture.members),
        "loss": settings.loss.name,
        "method": method,
        "constraints": str(rules) if rules else None,
        "costs": str(settings.loss.costs) if isinstance(settings.loss, CostLoss) else None,
        "floors": str(settings.floors) if settings.floors else None,
        "thresholds": fitted.named_thresholds(settings),
        "training_rows": findings.memory.rows.n_rows if findings.memory else None,
        "held_out_scores": {k: v for k, v in findings.scores.items() if math.isfinite(v)} or None,
        "calibration_rows": calibration.n_rows if calibration else None,
        "precisions": _usual_promises(promises.track_record(fitted, settings))
        if is_calibrated
        else None,
        "written_by": saved.origin.written_by,
        "format_version": saved.origin.format_version,
    }


def listed_scores(scores: dict[str, float]) -> str:
    """Write held-out scores, which go by the names of their losses."""
    parts = []
    for name, score in scores.items():
        is_loss = name in LOSSES and not LOSSES[name].higher_is_better
        title = f"{name} loss" if is_loss else name
        parts.append(f"mean cost {score:.4f}" if name == COST else f"{title} {score:.1%}")
    return ", ".join(parts)


def _usual_promises(record: TrackRecord) -> list[Promise]:
    """List the usual precisions that can be promised, and then the highest."""
    most = record.highest_precision()
    precisions = [*(p for p in USUAL_PRECISIONS if p < most), most] if most else []
    return [
        {"precision": precision, "accepted_share": share, "tagged_accepted_wrong": lost}
        for precision in precisions
        if (lowest := record.threshold(precision)) < math.inf
        for share, lost in [promises.Taken.of(record.held_out, lowest)]
    ]


def model_tables(model: Description) -> list[TextTable]:
    facts = [[topic, fact] for topic, fact in _facts(model).items() if fact]
    tables = [TextTable(["model", ""], facts)]
    if model["columns"]:
        tables.append(columns_table({str(c["name"]): _read_as(c) for c in model["columns"]}))
    if model["precisions"]:
        tables.append(_promises_table(model["precisions"]))
    return tables


def calibration_summary(fitted: FittedChain, settings: Settings) -> list[str | TextTable]:
    n_rows = promises.calibration_of(fitted).n_rows
    record = promises.track_record(fitted, settings)
    most = record.highest_precision()
    accept = f"--accept up to {most:g}" if most else "--accept, but can promise no precision"
    line = f"Calibrated on {n_rows:,} independent rows, so predict takes --cover, and {accept}."
    return [line, _promises_table(_usual_promises(record)[-_MOST_PRECISIONS:])] if most else [line]


def columns_table(notes: dict[str, str]) -> TextTable:
    """Show how each column was read. A long run of columns read alike takes one line."""
    rows = []
    for note, run in itertools.groupby(notes, notes.__getitem__):
        names = list(run)
        if len(names) > _LONGEST_RUN:
            names = [f"{names[0]} … {names[-1]} ({len(names)} columns)"]
        rows += [[name, note] for name in names]
    return TextTable(["column", "read as"], rows)


def _promises_table(precisions: list[Promise]) -> TextTable:
    rows: list[Row] = [
        [
            Cell(f"{promise['precision']:g}"),
            Cell(f"{promise['accepted_share']:.0%}"),
            Cell(percent(promise["tagged_accepted_wrong"])),
        ]
        for promise in precisions
    ]
    headers = ["--accept", "familiar rows accepted", "tagged rows accepted with a wrong answer"]
    return TextTable(headers, rows)


def _facts(model: Description) -> dict[str, str | None]:
    labels, n_rows, n_features = model["labels"], model["training_rows"], model["n_features"]
    matched = "by name" if model["columns"] else "by position"
    thresholds = [f"{name} {value:.3f}" for name, value in (model["thresholds"] or {}).items()]
    if len(thresholds) > _MOST_LABELS:
        thresholds[_MOST_LABELS:] = ["…"]
    parents, learner, n_chains = model["parents"], model["learner"], model["chains"]
    return {
        "labels": f"{len(labels):,}: {listed(labels, _MOST_LABELS)}",
        "targets": listed(model["targets"], _MOST_LABELS),
        "hierarchy": f"{counted(label=len(parents))} with a parent" if parents else None,
        "columns": f"{n_features:,}, {matched}" if n_features else _UNKNOWN,
        "learner": f"{learner}, {n_chains} chains" if n_chains > 1 else learner,
        **model["notes"],
        "loss": model["costs"] or model["loss"],
        "floors": model["floors"],
        "method": model["method"],
        "constraints": model["constraints"],
        "thresholds": ", ".join(thresholds),
        "training rows": _UNKNOWN if n_rows is None else f"{n_rows:,}",
        "held-out scores": listed_scores(model["held_out_scores"] or {}) or _UNKNOWN,
        "calibration": _calibration(model),
        "written by": f"{model['written_by'] or _UNKNOWN}, in format {model['format_version']}",
    }


def _calibration(model: Description) -> str:
    if (n_rows := model["calibration_rows"]) is None:
        return "none, so it promises no precision"
    if (precisions := model["precisions"]) is None:
        return "for another loss, method or constraints, so it promises no precision"
    most = f"a precision of up to {precisions[-1]['precision']:g}" if precisions else "no precision"
    return f"{n_rows:,} independent rows, which can promise {most}"


def _read_as(column: dict[str, object]) -> str:
    kind = _KINDS.get(str(column["kind"]), str(column["kind"]))
    if isinstance(categories := column["categories"], list):
        return f"{kind}: {listed(categories)}"
    return f"{kind} of {column['length']} numbers" if column["length"] else kind
