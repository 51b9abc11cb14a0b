"""Evaluating a recipe by folds or on a test file, and scoring a saved model."""

import warnings
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._commands.recipe import AUTO_OPTIONS, Decision, Recipe, comma_list
from labelchain._commands.saved_model import SavedModel
from labelchain._commands.sources import new_tags
from labelchain._evaluation.audit import Promised
from labelchain._evaluation.comparison import (
    Comparison,
    OptionNames,
    learner_name,
    method_name,
    naming,
)
from labelchain._evaluation.driver import as_fitted
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.results import Evaluation
from labelchain._evaluation.shared_labels import (
    Truth,
    aligned_outputs,
    outputs_of,
    stated_truth,
    united,
)
from labelchain._files.columns.ids import Items
from labelchain._files.columns.kinds import AN_ID, guess_kind
from labelchain._files.dataset import ANY_COLUMN, Dataset, Schema, arrival_times
from labelchain._files.formats import format_of
from labelchain._files.formats.base import TableFormat
from labelchain._files.matching import Matcher, spelled_as
from labelchain._files.options import Dialect
from labelchain._files.read import stacked_features, stacked_times_and_weights
from labelchain._files.rows import Rows, joined
from labelchain._files.tidying import Tidying, rename_option
from labelchain._losses import as_loss
from labelchain._losses.costs import Costs
from labelchain._model.labels import Targets
from labelchain._model.predictor import planned
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, warn

_OPTIONS = OptionNames(
    "--folds", "--no-group-copies", "--keep-seen", "Leave out --no-group-copies."
)

# The options that only some learners take.
_TAKEN_BY = {"C": ("logistic",)} | dict.fromkeys(AUTO_OPTIONS, ("auto",))


def evaluate(
    data: Dataset,
    recipe: Recipe,
    decision: Decision,
    methods: Sequence[str],
    protocol: Callable[[Comparison], Evaluation],
    test: Dataset | None = None,
) -> Evaluation:
    """Compare on the same rows. The learner and the loss may be lists, joined by commas."""
    evaluation, note = recipe.with_default_learner(
        lambda own: protocol(_comparison(data, test, own, decision, methods))
    )
    return replace(evaluation, remarks=[note, *evaluation.remarks]) if note else evaluation


def _comparison(
    data: Dataset, test: Dataset | None, recipe: Recipe, decision: Decision, methods: Sequence[str]
) -> Comparison:
    """The rows to `test` on come after the data's own."""
    learners = comma_list(str(recipe.learner))
    losses = _listed_losses(decision, data.label_names) or ["subset"]
    # The first loss is the model's own, and the others share its fits.
    if isinstance(losses[0], Costs):
        decision = replace(decision, loss=None)
    else:
        decision = replace(decision, loss=losses[0], cost=None)
    names = list(map(method_name, methods or _default_methods(learners, losses)))
    has_order = recipe.chains > 1 or recipe.order not in (None, "least-known")
    if has_order and set(names) == {INDEPENDENT}:
        raise InputError("--chains and --order do not apply to independent, which has no order.")
    X, Y, times, weights = data.X, data.Y, arrival_times(data), data.review_weights
    if test is not None:
        weights = stacked_times_and_weights([data, test])[1]
        # Only the training rows' times are read.
        times = None if times is None else np.resize(times, len(Y) + len(test.Y))
        X, Y = stacked_features([X, test.X]), np.vstack([Y, test.Y])
    has_gaps = not isinstance(X, pd.DataFrame) and bool(np.isnan(X.sum()))
    models = {
        str(own.learner): own.build(data, decision, impute=has_gaps)
        for own in _recipes(recipe, learners)
    }
    plan, _ = planned(models[learners[0]], pd.DataFrame(data.Y, columns=data.label_names))
    truth = Truth(Y, data.label_names)
    if plan.targets is not None:
        truth = Truth(plan.targets.columns(Y), plan.targets.column_names, plan.targets)
    shared = Comparison(models, X, *truth, losses, names, data.groups, recipe.calibrate)
    return replace(shared, times=times, weights=weights, options=_OPTIONS)


def load_models(
    model: Path, against: Path | None, trusted: Collection[str], decision: Decision
) -> dict[str, SavedModel]:
    """One model goes by its learner, and two go by their paths."""
    if against is None:
        saved = SavedModel(model, trusted, decision)
        return {learner_name(saved.model): saved}
    paths = {str(model): model, f"{against} again" if against == model else str(against): against}
    models = {}
    for name, path in paths.items():
        with naming(name, len(paths)):
            models[name] = SavedModel(path, trusted, decision)
    return models


def score(
    models: Mapping[str, SavedModel],
    data: str,
    reading: dict[str, Any],
    losses: Decision,
    methods: Sequence[str],
    promised: Promised,
    keep_seen: bool,
) -> Evaluation:
    """Measure saved models on a labelled file. If `losses` names none, each keeps its own."""
    fitted = [saved.fitted for saved in models.values()]
    labels = dict.fromkeys(label for one in fitted for label in one.label_names)
    compared = _listed_losses(losses, list(labels))
    reading, datasets, own_X = _aligning(reading, models.values()), {}, {}
    for name, saved in models.items():
        with naming(name, len(models)):
            datasets[name], own_X[name] = saved.labelled(data, **reading)
    renamed = _renamed_labels(models, Tidying.stated(reading["rename"], reading["drop_tags"]))
    aligned = [aligned_outputs(outputs_of(one), renamed) for one in fitted]
    Y = _all_labels(datasets, aligned)
    _check_same_tags(list(models), aligned, Y)
    truth = stated_truth(united(aligned), Y, len(Y), any(one.targets for one in fitted))
    comparison = Comparison(
        {name: saved.model for name, saved in models.items()},
        (first := next(iter(datasets.values()))).X,
        *truth,
        compared,
        methods,
        promised=promised,
        own_X=own_X,
        renamed=renamed,
        times=first.times,
        weights=first.review_weights,
        options=_OPTIONS,
    )
    title = f"{'saved models' if len(models) > 1 else 'a saved model'} on {data}"
    evaluation = as_fitted(comparison, title, keep_seen, new_tags(data, datasets.values()))
    return replace(evaluation, is_challenge=True)


def _aligning(reading: dict[str, Any], models: Collection[SavedModel]) -> dict[str, Any]:
    """What the user did to one model's tags is done to the other's too."""
    renames, dropped = [*(reading.get("rename") or ())], [*(reading.get("drop_tags") or ())]
    stated = Tidying.stated(renames, dropped).renamed
    for saved, other in permutations(models, 2):
        own, lacked = saved.schema, {*other.schema.binary_labels}
        for old, names in own.renamed_tags.items():
            if old in lacked and old not in stated:
                renames += [rename_option(old, new) for n in names for new in stated.get(n, [n])]
        dropped += sorted(lacked.intersection(own.dropped_tags))
    return reading | {"rename": renames or None, "drop_tags": dropped or None}


def _renamed_labels(models: Mapping[str, SavedModel], tidying: Tidying) -> dict[str, list[str]]:
    """Return the new names of the models' labels that change. A dropped one has none."""
    renamed: dict[str, list[str]] = {}
    for name, saved in models.items():
        own = replace(tidying, mark=saved.schema.hierarchy_mark)
        kept = tidying.aligned(saved.schema)
        labels = {n: own.new_names(n) for n in saved.schema.binary_labels}
        labels = {old: [n for n in new if n in kept.label_names] for old, new in labels.items()}
        renamed |= (changed := {old: new for old, new in labels.items() if new != [old]})
        if changed and len(models) > 1:
            warn(f"To compare alike, {listed(changed)} of {name} are renamed or left out.")
    return renamed


def _check_same_tags(names: list[str], outputs: list[Targets], Y: pd.DataFrame) -> None:
    """A model cannot be right on a tag that it knows under another name."""
    labels = [{*own.names} for own in outputs]
    only = [sorted(own - other) for own, other in permutations(labels, 2)]
    if not only or not all(only):
        return
    found = f"The models' tags differ: only {names[0]} has {listed(only[0])}, and only {names[1]}"
    found += f" has {listed(only[1])}. If some are the same, align them with --rename OLD=NEW"
    shares = sorted((Y[own] == 1).any(axis=1).mean() for own in only)
    # The file has one model's names in many rows, and never those of the other.
    if shares[0] == 0 and shares[1] >= 0.05:
        raise InputError(f"{found}; otherwise leave out those that are gone, with --drop-tags.")
    warn(f"{found}. A tag that a model lacks is a miss for it.")


def _all_labels(datasets: dict[str, Dataset], outputs: list[Targets]) -> pd.DataFrame:
    """Each model reads the file in its own way. A label that both have is the first one's."""
    (first, Y), *others = (
        (name, pd.DataFrame(data.Y, columns=own.names))
        for (name, data), own in zip(datasets.items(), outputs, strict=True)
    )
    for name, own in others:
        if len(own) != len(Y):
            raise InputError(
                f"{first} reads {len(Y):,} rows and {name} {len(own):,}, so they cannot be paired. "
                "Give each id one row."
            )
        both = own.columns.intersection(Y.columns)
        differs = ((own[both] != Y[both]) & (own[both].notna() | Y[both].notna())).any(axis=1)
        if differs.any():
            warn(
                f"{first} and {name} read other labels in {differs.sum():,} of {len(Y):,} rows. "
                f"Both are judged on those of {first}."
            )
        Y = Y.join(own.drop(columns=both))
    return Y


def _listed_losses(decision: Decision, label_names: list[str]) -> list[str | Costs]:
    losses = comma_list(decision.loss) if decision.loss else []
    costs = decision.costs(label_names)
    return [*losses, costs] if costs else [*losses]


def _default_methods(learners: list[str], losses: Sequence[str | Costs]) -> list[str]:
    if len(learners) > 1 or len(losses) > 1:
        return ["exact"]
    searches = ["greedy", "beam:3"] if as_loss(losses[0]).searches else []
    return [INDEPENDENT, *searches, "exact"]


def _recipes(recipe: Recipe, learners: list[str]) -> list[Recipe]:
    """An option goes to the learners that take it. If none does, building them refuses it."""
    recipes = []
    for learner in learners:
        dropped: dict[str, Any] = {
            option: getattr(Recipe, option)
            for option, takers in _TAKEN_BY.items()
            if learner not in takers and set(takers) & set(learners)
        }
        recipes.append(replace(recipe, learner=learner, **dropped))
    return recipes


def with_ids(
    evaluation: Evaluation, files: Sequence[str | Path], schema: Schema, reading: dict[str, Any]
) -> Evaluation:
    """Read the tested files again, for their `--id` column or the first that looks like one.

    A column that the user left out in training never serves. Rows also get the numbers by which
    `predict` and `explain` know them.
    """
    dialect = Dialect.of(reading)
    try:
        # The first reading gave the warnings.
        with warnings.catch_warnings(action="ignore"):
            found = [_located(Path(file).expanduser(), schema, dialect) for file in files]
    except (InputError, OSError):
        return evaluation
    ids, is_read = map(np.concatenate, zip(*found, strict=True))
    n_rows, file_rows = evaluation.X.shape[0], np.flatnonzero(is_read)
    return replace(
        evaluation,
        ids=ids if len(ids) == n_rows else None,
        file_rows=file_rows if len(file_rows) == n_rows else None,
    )


def _located(path: Path, schema: Schema, dialect: Dialect) -> tuple[np.ndarray, np.ndarray]:
    """Return a file's ids, and which of the rows that `predict` answers begin an item."""
    none = np.empty(0, object)
    if not isinstance(table := format_of(path, dialect.encoding), TableFormat):
        return none, none
    matcher = Matcher(path, schema, dialect, None, None)
    request = replace(matcher.request(), choose=None)
    every = joined(table.runs(replace(request, keeps_filler=True)))
    # A row that training or testing skips is an empty one here.
    may_have_skipped = every[every.names[0]].null_count > 0
    rows = matcher.with_paths(table.whole(request) if may_have_skipped else every)
    if schema.id_column and (key := spelled_as([schema.id_column], rows.names)[0]) in rows.names:
        items = Items.by(rows, key)
        ids, rows = none if schema.hides_id else items.ids.to_numpy(), rows.take(items.first)
    else:
        ids = _guessed_ids(rows, schema)
    return ids, np.isin(every.places, rows.places)


def _guessed_ids(rows: Rows, schema: Schema) -> np.ndarray:
    read = [*(schema.feature_names or ()), *schema.label_names, *schema.tags_columns]
    used = set(spelled_as(read, rows.names))
    shown = schema.shown_columns
    for name in rows.names if shown == [ANY_COLUMN] else spelled_as(shown, rows.names):
        if name in rows.names and name not in used and _is_id(rows, name):
            return rows.strings(name).to_numpy(zero_copy_only=False)
    return np.empty(0, object)


def _is_id(rows: Rows, name: str) -> bool:
    try:
        return guess_kind(rows, name, False)[1] == AN_ID
    except InputError:
        return False
