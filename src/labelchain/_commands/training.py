"""Training a model on a data set, and saving it."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from labelchain._commands.description import calibration_summary, listed_scores
from labelchain._commands.recipe import Decision, Recipe, set_chain_params
from labelchain._evaluation.comparison import learner_name
from labelchain._evaluation.report.tables import TextTable
from labelchain._files.dataset import Dataset, arrival_times, schema_of
from labelchain._losses import ThresholdedLoss
from labelchain._model.fitting import fit_plan
from labelchain._model.predictor import Predictor, fitted_of, planned, settings_of, with_fit
from labelchain._model.storage.model_file import save
from labelchain._util.errors import InputError, NoCompleteRow
from labelchain._util.parallel import connected

_HOW_TO_COMPLETE = (
    "State what they lack. In a file of tags, one row with the tag makes it a no in the other "
    "rows. Or use --allow-uncalibrated, for a model without --accept and --cover."
)


def train(
    data: Dataset,
    recipe: Recipe,
    decision: Decision,
    path: Path,
    scheduler: str | None,
    started: float,
) -> list[str | TextTable]:
    """Fit and save a model, and return what the user should know of it."""
    try:
        model, note = recipe.with_default_learner(
            lambda own: _fitted(data, own, decision, scheduler, started)
        )
    except NoCompleteRow as error:
        raise InputError(f"{error} {_HOW_TO_COMPLETE}") from None
    save(model, path)
    lines = _summary(model)
    if note:
        lines.insert(0, note)
    if fitted_of(model).findings.calibration is None:
        hint = "To use --accept and --cover, train with --calibrate."
        if learner_name(model) != "logistic":
            hint = "To use --accept and --cover, train on some rows whose labels are all known."
        elif not note:
            hint += " The default learner, auto, calibrates itself, and is often more accurate."
        lines.append(hint)
    return lines


def _fitted(
    data: Dataset, recipe: Recipe, decision: Decision, scheduler: str | None, started: float
) -> Predictor:
    """Fit on every row, and store with the model how to read more files like this one."""
    model = recipe.build(data, decision)
    settings = settings_of(model)
    has_folds = recipe.calibrate or settings.floors or isinstance(settings.loss, ThresholdedLoss)
    if scheduler is not None and not (recipe.chains > 1 or recipe.uses_auto or has_folds):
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
            times=arrival_times(data),
            review_weights=data.review_weights,
            calibrate=recipe.calibrate,
            started=started,
        )
    # --jobs is about this run, not about the machines that will predict.
    set_chain_params(model, n_jobs=None)
    return with_fit(model, replace(fitted, schema=schema_of(data)))


def _summary(model: Predictor) -> list[str | TextTable]:
    fitted, settings = fitted_of(model), settings_of(model)
    findings = fitted.findings
    lines: list[str | TextTable] = []
    if findings.memory and (n_copies := findings.memory.n_copies):
        lines.append(
            f"Found {n_copies:,} {'copy' if n_copies == 1 else 'copies'} of other rows: equal, "
            "or alike in something rare. A row and its copies count once in a promise."
        )
    lines += [f"{topic.capitalize()}: {note}" for topic, note in findings.notes.items()]
    if (rule := (findings.floors or findings).search_rule) and settings.constraints is None:
        among = "those seen in training" if rule.seen_only else "those with at least one label"
        lines.append(f"The most probable set is sought among {among}.")
    if findings.floors is not None:
        floors = findings.floors
        by_label = list(zip(fitted.label_names, floors.on_from, floors.off_below, strict=True))
        cuts = [f"{name} is on from {high:.3g}" for name, high, _ in by_label if high <= 1]
        cuts += [f"{name} is off below {low:.3g}" for name, _, low in by_label if low > 0]
        lines.append(f"To keep the floors, by its marginal {', and '.join(cuts)}.")
    if findings.scores:
        lines.append(f"Out of fold, each with that --loss: {listed_scores(findings.scores)}.")
    return lines + calibration_summary(fitted, settings) if findings.calibration else lines
