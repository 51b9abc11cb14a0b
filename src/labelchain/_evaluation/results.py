"""Every figure of an evaluation, as plain values that JSON can hold."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.types import Table
from labelchain._evaluation import metrics
from labelchain._evaluation.audit import Audit
from labelchain._evaluation.intervals import paired_margins
from labelchain._evaluation.predictions import Predictions, Variant

Result = dict[str, Any]


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions, and how they came about. `X` holds the tested rows, to quote from."""

    predictions: Predictions
    X: Table
    n_rows: int
    n_features: int
    protocol: str

    @cached_property
    def results(self) -> dict[Variant, Result]:
        """Each variant's figures. One that the rows cannot give is None."""
        return {variant: _plain(result) for variant, result in _results(self.predictions).items()}

    def to_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "rows": self.n_rows,
            "features": self.n_features,
            "labels": len(self.predictions.label_names),
            "results": list(self.results.values()),
        }


def _results(predictions: Predictions) -> dict[Variant, Result]:
    truth, results, precisions = predictions.truth, {}, {}
    for variant, answers in predictions.answers.items():
        # Variants of one fitted model share their marginals, which are slow to sort.
        if (beliefs := answers.probabilities) and id(beliefs) not in precisions:
            precisions[id(beliefs)] = metrics.average_precision(truth, beliefs.marginals)
        measured = metrics.measure(truth, answers)
        labels = pd.DataFrame(
            {"label": predictions.label_names} | metrics.per_label(truth, answers.labels)
        )
        results[variant] = {
            "method": variant.method,
            **{name: measured.pop(name) for name in ("subset_loss", "hamming_loss", "f1")},
            "nodes": float(answers.nodes.mean()),
            "seconds_per_row": answers.seconds / len(truth),
            "optimal_share": float(answers.optimal.mean()),
            "learner": variant.learner,
            "loss": variant.loss,
            "average_precision": precisions.get(id(beliefs), math.nan),
            **measured,
            "never_predicted": labels["label"][labels["predicted"] == 0].tolist(),
            "per_label": labels.to_dict("records"),
        }
        if predictions.targets:
            results[variant]["accuracy"] = metrics.target_accuracy(predictions, answers.labels)
        if predictions.cost:
            results[variant]["mean_cost"] = predictions.cost.score(truth, answers.labels)
        results[variant] |= _audit_figures(answers.audits, truth)
    if len(featured := predictions.featured) > 1:
        for variant, margins in paired_margins(predictions, featured).items():
            results[variant]["differences"] = {
                name: _interval(results[variant][name] - results[featured[0]][name], *reach)
                for name, reach in margins.items()
            }
    return results


def _audit_figures(audits: dict[str, Audit], truth: np.ndarray) -> Result:
    figures: Result = {}
    if "accept" in audits:
        n_complete = int((~np.isnan(truth).any(axis=1)).sum())
        figures["accepted_share"] = audits["accept"].n_rows / n_complete
    for promise, name in (("accept", "accepted_right"), ("cover", "covered")):
        if audit := audits.get(promise):
            figures[name], figures[f"{name}_interval"] = audit.found, audit.interval
            figures[f"{promise}_broken"] = audit.broken
    return figures


def _interval(difference: float, below: float, above: float) -> dict[str, float] | None:
    if math.isnan(difference + below):
        return None
    return {"difference": difference, "low": difference + below, "high": difference + above}


def _plain(result: Result) -> Result:
    def plain(value: object) -> object:
        if isinstance(value, dict):
            return _plain(value)
        return None if isinstance(value, float) and math.isnan(value) else value

    return {key: plain(value) for key, value in result.items()}
