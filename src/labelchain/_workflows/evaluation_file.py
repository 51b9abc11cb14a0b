"""The file that `--predictions` writes: each tested row's answer, beside what was stated."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._evaluation.predictions import Predictions, Variant
from labelchain._io.write import write_blocks


def write_predictions(predictions: Predictions, path: Path) -> None:
    """Write the rows once for each learner and loss."""
    write_blocks(
        path, (predictions_frame(predictions, variant) for variant in predictions.featured)
    )


def predictions_frame(predictions: Predictions, variant: Variant) -> pd.DataFrame:
    """Return one variant's rows."""
    answers, truth, names = predictions.answers[variant], predictions.truth, predictions.label_names
    predicted, stated = _columns(predictions, answers.labels), _columns(predictions, truth)
    before: dict[str, Any] = {"row": predictions.rows, "fold": predictions.folds}
    if len(predictions.featured) > 1:
        before |= {"learner": variant.learner, "loss": variant.loss}
    right = pd.array((answers.labels != 1 - truth).all(axis=1), "boolean")
    right[np.isnan(truth).all(axis=1)] = pd.NA
    after: dict[str, Any] = {"right": right, "probability": np.exp(answers.log_proba)}
    featured = [predictions.answers[other] for other in predictions.featured]
    if any(other.confidence is not None for other in featured):
        after["confidence"] = np.nan if answers.confidence is None else answers.confidence
    after |= {f"true({name})": column for name, column in stated.items()}
    if answers.probabilities and all(other.probabilities for other in featured):
        marginals = zip(names, answers.probabilities.marginals.T, strict=True)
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
