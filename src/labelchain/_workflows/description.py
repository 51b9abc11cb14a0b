"""What a saved model is, as plain values. None stands for what its file does not record."""

import math
from typing import TypedDict

from sklearn.pipeline import Pipeline

from labelchain._decisions.calibration import TrackRecord
from labelchain._decisions.losses import LOSSES
from labelchain._decisions.losses.costs import COST, CostLoss
from labelchain._estimators import promises
from labelchain._estimators.predictor import Predictor, plan_of
from labelchain._estimators.targets import Class
from labelchain._features.rbf import RbfFeatures
from labelchain._links.auto.learner import AutoLinks
from labelchain._links.logistic import LogisticLinks
from labelchain._links.scores.learner import ScoreLinks
from labelchain._links.tree_classifier import TreeClassifier
from labelchain._workflows.saved_model import SavedModel

_LEARNERS = {
    type(None): "logistic",
    LogisticLinks: "logistic",
    AutoLinks: "auto",
    ScoreLinks: "scores",
}
_USUAL_PRECISIONS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)


class Promise(TypedDict):
    precision: float
    # Of the familiar calibration rows.
    accepted_share: float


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
    rules, method = promises.way_of_deciding(fitted, settings)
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
        "calibration_rows": len(calibration.truth_scores) if calibration else None,
        "precisions": _promises(promises.track_record(fitted, settings)) if is_calibrated else None,
        "written_by": saved.origin.written_by,
        "format_version": saved.origin.format_version,
    }


def learner_name(model: Predictor) -> str:
    """Return the value of `--learner` that gives such a model, or else its classifier's name."""
    estimator, transformer = (plan := plan_of(model)).estimator, plan.transformer
    if isinstance(estimator, TreeClassifier):
        return estimator.kind
    name = _LEARNERS.get(type(estimator), type(estimator).__name__)
    last = transformer[-1] if isinstance(transformer, Pipeline) else transformer
    return "rbf" if name == "logistic" and isinstance(last, RbfFeatures) else name


def listed_scores(scores: dict[str, float]) -> str:
    """Write held-out scores, which go by the names of their losses."""
    return ", ".join(
        f"mean cost {score:.4f}"
        if name == COST
        else f"{name}{' loss' * (name in LOSSES and not LOSSES[name].higher_is_better)} {score:.1%}"
        for name, score in scores.items()
    )


def _promises(record: TrackRecord) -> list[Promise]:
    """List the usual precisions that can be promised, and then the highest."""
    most = record.highest_precision()
    precisions = [*(p for p in _USUAL_PRECISIONS if p < most), most] if most else []
    return [
        {"precision": precision, "accepted_share": float((record.scores >= lowest).mean())}
        for precision in precisions
        if (lowest := record.threshold(precision)) < math.inf
    ]
