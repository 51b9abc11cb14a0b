"""Training a model on a data set, and saving it."""

import math
from dataclasses import replace
from pathlib import Path

import pandas as pd

from labelchain._base.cluster import connected
from labelchain._base.errors import InputError
from labelchain._decisions.losses import ThresholdedLoss
from labelchain._estimators import promises
from labelchain._estimators.fitting import fit_plan
from labelchain._estimators.predictor import Predictor, fitted_of, planned, settings_of, with_fit
from labelchain._io.dataset import Dataset, schema_of
from labelchain._storage.model_file import save
from labelchain._workflows.description import listed_scores
from labelchain._workflows.recipe import Decision, Recipe, set_chain_params


def train(
    data: Dataset,
    recipe: Recipe,
    decision: Decision,
    path: Path,
    scheduler: str | None,
    started: float | None = None,
) -> Predictor:
    """Fit on every row, and store with the model how to read more files like this one."""
    model = recipe.build(data, decision)
    settings = settings_of(model)
    has_folds = recipe.calibrate or settings.floors or isinstance(settings.loss, ThresholdedLoss)
    if scheduler is not None and not (recipe.chains > 1 or recipe.learner == "auto" or has_folds):
        raise InputError(
            "--scheduler spreads the members of an ensemble or inner folds, so it needs --chains, "
            "--learner auto or --calibrate."
        )
    with connected(scheduler):
        plan, Y = planned(model, pd.DataFrame(data.Y, columns=data.label_names))
        fitted = fit_plan(
            plan,
            settings,
            data.X,
            Y,
            None,
            data.groups,
            calibrate=recipe.calibrate,
            started=started,
        )
    # --jobs is about this run, not about the machines that will predict.
    set_chain_params(model, n_jobs=None)
    save(with_fit(model, replace(fitted, schema=schema_of(data))), path)
    return model


def summary(model: Predictor, recipe: Recipe) -> list[str]:
    """Return what the user should know of a model that was just trained."""
    fitted, settings = fitted_of(model), settings_of(model)
    findings = fitted.findings
    lines = []
    if findings.memory and (n_copies := findings.memory.n_copies):
        lines.append(
            f"Found {n_copies:,} {'copy' if n_copies == 1 else 'copies'} of other rows: equal "
            "features, or nearly the same text. A row and its copies count once in a promise."
        )
    if recipe.learner == "logistic" and findings.calibration is None:
        return [*lines, "--learner auto takes longer, and is usually more accurate."]
    lines += [f"{topic.capitalize()}: {note}" for topic, note in findings.notes.items()]
    if (rule := (findings.floors or findings).search_rule) and settings.constraints is None:
        among = "those seen in training" if rule.seen_only else "those with at least one label"
        lines.append(f"The most probable set is sought among {among}.")
    if findings.floors is not None:
        pairs = zip(fitted.label_names, findings.floors.thresholds, strict=True)
        cuts = ", ".join(f"{name} from {cut:.3g}" for name, cut in pairs if not math.isnan(cut))
        lines.append(f"To keep the floors, these labels are on by their marginals: {cuts}.")
    if findings.scores:
        lines.append(f"Out of fold, each with that --loss: {listed_scores(findings.scores)}.")
    if findings.calibration is not None:
        n_rows = len(findings.calibration.truth_scores)
        record = promises.track_record(fitted, settings)
        most = record.highest_precision()
        accept = f"--accept up to {most:g}" if most else "--accept, but can promise no precision"
        lines.append(
            f"Calibrated on {n_rows:,} independent rows, so predict takes --cover, and {accept}."
        )
    return lines
