"""The Report that `evaluate` returns, and the file of each tested row's answer."""

import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._evaluation.diagnostics import doubtful_rows
from labelchain._evaluation.predictions import Predictions, Variant
from labelchain._evaluation.report.wording import heading, measured_metrics
from labelchain._evaluation.results import Evaluation
from labelchain._files.outputs import check_writable, replacing
from labelchain._files.write import write_blocks
from labelchain._util.errors import InputError

_INTERVAL = ("difference", "low", "high")


class Report:
    """How good a model is, from `evaluate`.

    Attributes
    ----------
    summary : DataFrame
        A row for each learner, loss and method, and a column for each metric.
    per_label : DataFrame
        Support, times predicted, precision, recall, F1, ROC AUC and average precision, indexed by
        label. With several learners or losses, those come first in the index.
    differences : DataFrame
        Each later learner and loss less the first, with the ends of a paired 95% interval.
    label_differences : DataFrame
        The same for each label's F1. A label got better if `low` is above 0.
    doubtful : DataFrame
        The wrong rows, with the likeliest labelling mistakes first: `row` (from 0), `id` (the index
        of X, if it has one), and the `stated` and `suggested` labels, as lists. They are those of
        the first model that has probabilities.
    predictions : DataFrame
        Each tested row's answer, as `labelchain evaluate --predictions` writes it.
    periods : DataFrame
        With `times`, each period's `start`, `end`, `rows` and figures, for each learner and loss.
    notes : list of str
        Whatever qualifies the figures, such as rows that were left out, and every warning.

    Examples
    --------
    >>> import labelchain as lc
    >>> X, Y = [[0], [1], [2], [3]] * 9, [[0, 1], [0, 1], [1, 0], [1, 0]] * 9
    >>> lc.evaluate(lc.ProbabilisticClassifierChain(), X, Y, cv=3).per_label["f1"].tolist()
    [1.0, 1.0]
    """

    def __init__(self, _evaluation: Evaluation) -> None:
        self._evaluation = _evaluation

    @property
    def summary(self) -> pd.DataFrame:
        numbers = [*measured_metrics(self._evaluation), "nodes", "seconds_per_row", "optimal_share"]
        rows = [
            {key: result[key] for key in (*Variant._fields, *numbers)}
            | {f"accuracy({name})": value for name, value in result.get("accuracy", {}).items()}
            for result in self._evaluation.results.values()
        ]
        return pd.DataFrame(rows).astype(dict.fromkeys(numbers, float))

    @property
    def per_label(self) -> pd.DataFrame:
        featured, results = self._evaluation.predictions.featured, self._evaluation.results
        frames = [pd.DataFrame(results[s]["per_label"]).set_index("label") for s in featured]
        if len(frames) == 1:
            return frames[0]
        return pd.concat(frames, keys=[s[:2] for s in featured], names=["learner", "loss"])

    @property
    def differences(self) -> pd.DataFrame:
        rows = [
            [*variant[:2], metric, *interval.values()]
            for variant, result in self._evaluation.results.items()
            for metric, interval in result.get("differences", {}).items()
            if interval is not None
        ]
        return pd.DataFrame(rows, columns=["learner", "loss", "metric", *_INTERVAL])

    @property
    def label_differences(self) -> pd.DataFrame:
        rows = [
            [*variant[:2], *change.values()]
            for variant, result in self._evaluation.results.items()
            for change in result.get("label_differences", ())
        ]
        return pd.DataFrame(rows, columns=["learner", "loss", "label", *_INTERVAL])

    @property
    def doubtful(self) -> pd.DataFrame:
        found, ids = self._evaluation.predictions, self._evaluation.ids
        variant = max(found.featured, key=lambda s: found.answers[s].probabilities is not None)
        places, names = doubtful_rows(found, variant), np.array(found.label_names, object)
        sets = {"stated": found.truth, "suggested": found.answers[variant].labels}
        rows = found.rows[places]
        return pd.DataFrame(
            {"row": rows, "id": None if ids is None else ids[rows]}
            | {key: [names[Y[at] == 1].tolist() for at in places] for key, Y in sets.items()}
        )

    @property
    def predictions(self) -> pd.DataFrame:
        found = self._evaluation.predictions
        frames = [predictions_frame(found, variant) for variant in found.featured]
        return pd.concat(frames, ignore_index=True)

    @property
    def periods(self) -> pd.DataFrame:
        results = self._evaluation.results
        return pd.DataFrame(
            {"learner": variant.learner, "loss": variant.loss} | period
            for variant in self._evaluation.predictions.featured
            for period in results[variant]["periods"] or ()
        )

    @property
    def notes(self) -> list[str]:
        return [*self._evaluation.notes, *self._evaluation.warnings]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one self-contained HTML page. It quotes a few rows of X.

        Parameters
        ----------
        path : str or path, ending in .html

        Returns
        -------
        None
        """
        from labelchain._evaluation.report.page import page

        write_page(Path(path).expanduser(), lambda: page(self._evaluation))

    def __repr__(self) -> str:
        by_variant = self.summary.set_index(list(Variant._fields))
        figures = by_variant[measured_metrics(self._evaluation)].T
        return "\n".join([heading(self._evaluation), *self.notes, str(figures.round(4))])


def write_page(path: Path, page: Callable[[], str]) -> None:
    check_page_path(path)
    with replacing(path) as draft:
        draft.write_bytes(page().encode())


def check_page_path(path: Path) -> None:
    check_writable(path)
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"Cannot write {path}: end its name with .html.")


def write_predictions(evaluation: Evaluation, path: Path) -> None:
    """Write the file of `--predictions`: each tested row, once for each learner and loss."""
    found = evaluation.predictions
    if evaluation.file_rows is not None:
        found = replace(found, rows=evaluation.file_rows[found.rows])
    write_blocks(path, (predictions_frame(found, variant) for variant in found.featured))


def predictions_frame(predictions: Predictions, variant: Variant) -> pd.DataFrame:
    """Return one variant's answers, beside what was stated."""
    answers, truth = predictions.answers[variant], predictions.truth
    predicted, stated = _columns(predictions, answers.labels), _columns(predictions, truth)
    before: dict[str, Any] = {"row": predictions.rows, "fold": predictions.folds}
    if len(predictions.featured) > 1:
        before |= {"learner": variant.learner, "loss": variant.loss}
    right = pd.array(predictions.is_right(variant), "boolean")
    right[~predictions.is_scored] = pd.NA
    after: dict[str, Any] = {"right": right, "probability": np.exp(answers.log_proba)}
    featured = [predictions.answers[other] for other in predictions.featured]
    if any(other.confidence is not None for other in featured):
        after["confidence"] = np.nan if answers.confidence is None else answers.confidence
    after |= {f"true({name})": column for name, column in stated.items()}
    if answers.probabilities and all(other.probabilities for other in featured):
        marginals = zip(predictions.label_names, answers.probabilities.marginals.T, strict=True)
        after |= {f"p({name})": column for name, column in marginals}
    return pd.DataFrame(_beside(before, predicted) | predicted | _beside(after, predicted))


def _columns(predictions: Predictions, labels: np.ndarray) -> dict[str, Any]:
    """Return a 0/1 column for each label, and a column of classes for each target."""
    names = predictions.label_names
    columns = {names[at]: pd.array(labels[:, at], "Int8") for at in predictions.plain_labels}
    for target in predictions.targets:
        classes = pd.array(predictions.class_names(target), "string")
        columns[target] = classes.take(predictions.classes(target, labels), allow_fill=True)
    return columns


def _beside(ours: dict[str, Any], labels: dict[str, Any]) -> dict[str, Any]:
    """A label may be called `right` or `row`. It keeps its name, and our column gives way."""

    def free(name: str) -> str:
        return free(f"{name}_") if name in labels else name

    return {free(name): column for name, column in ours.items()}
