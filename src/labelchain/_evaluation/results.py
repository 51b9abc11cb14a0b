"""Every figure of an evaluation, as plain values that JSON can hold."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelchain._calibration.copies import merged
from labelchain._calibration.memory import CopyFinder, TestedRows
from labelchain._evaluation import metrics
from labelchain._evaluation.audit import Audits
from labelchain._evaluation.metrics import Draws
from labelchain._evaluation.predictions import Predictions, Variant
from labelchain._files.columns.times import written_time
from labelchain._util.arrays import Table
from labelchain._util.messages import listed

Result = dict[str, Any]
# A `difference`, with the `low` and `high` ends of its interval.
Change = dict[str, float]


class Baseline(NamedTuple):
    """The answer that needs no model: the commonest set of the tested rows, for every row."""

    labels: np.ndarray
    terms: metrics.Terms
    result: Result


class History(NamedTuple):
    """The time, labels and weight of every row, and the period of each tested one, or -1."""

    times: np.ndarray
    Y: np.ndarray
    weights: np.ndarray | None
    periods: np.ndarray


@dataclass(frozen=True, eq=False)
class Evaluation:
    """Predictions, and how they came about. `X` and `ids` hold the tested rows, to quote from."""

    predictions: Predictions
    X: Table
    n_rows: int
    protocol: str
    ids: np.ndarray | None = None
    # For the rows of X, as the model reads them.
    finder: CopyFinder | None = None
    # Whether the first model is the new one, so that readers want it less the others.
    is_challenge: bool = False
    # Where each row of X stands in its file, if empty rows were skipped or rows were merged.
    file_rows: np.ndarray | None = None
    # Where a model is tested on other rows than its own: which of them count.
    tested: TestedRows | None = None
    # What else a reader must know of the rows, and the warnings that the work gave.
    remarks: Sequence[str] = ()
    warnings: Sequence[str] = ()
    history: History | None = None

    @property
    def n_features(self) -> int:
        return self.X.shape[1] if self.X.ndim > 1 else 1

    @cached_property
    def notes(self) -> list[str]:
        """What qualifies the figures, besides the warnings."""
        predictions, notes = self.predictions, list(self.remarks)
        if self.tested and self.tested.note:
            notes.append(self.tested.note)
        for variant in {variant.learner: variant for variant in predictions.featured}.values():
            if lacked := predictions.answers[variant].lacked:
                names = listed(predictions.label_names[at] for at in lacked)
                count = f"{predictions.beyond(variant).sum():,} of {len(predictions.rows):,}"
                notes.append(f"{variant.learner} lacks {names}. That makes {count} rows wrong.")
        return notes

    @cached_property
    def results(self) -> dict[Variant, Result]:
        """Each variant's figures. One that the rows cannot give is None."""
        return {
            variant: _plain(result) | {"periods": self._periods(variant)}
            for variant, result in _results(self.predictions).items()
        }

    def _periods(self, variant: Variant) -> list[Result] | None:
        if self.history is None:
            return None
        found, periods = self.predictions, self.history.periods
        answers, times = found.answers[variant], self.history.times[found.rows]
        terms, results = metrics.set_terms(found.truth, answers.labels), []
        for period in np.unique(periods[periods >= 0]):
            own, weights = times[periods == period], found.row_weights * (periods == period)
            figures = metrics.measure(found.truth, terms, weights)
            results.append(
                {"start": written_time(own.min()), "end": written_time(own.max()), "rows": len(own)}
                | _plain({key: figures[key] for key in ("subset_loss", "f1", "micro_f1")})
            )
        return results

    @cached_property
    def baseline(self) -> Baseline:
        truth, weights = self.predictions.truth, self.predictions.row_weights
        labels = np.broadcast_to(metrics.commonest_set(truth, weights), truth.shape)
        terms = metrics.set_terms(truth, labels, self.predictions.cost)
        accuracy = {"accuracy": metrics.target_accuracy(self.predictions, labels)}
        return Baseline(labels[0], terms, _plain(metrics.measure(truth, terms, weights) | accuracy))

    @cached_property
    def set_draws(self) -> dict[Variant | None, Draws]:
        """The resamples of the featured variants' sets, and under None the baseline's."""
        found = self.predictions
        terms: dict[Variant | None, metrics.Terms] = {
            variant: metrics.set_terms(found.truth, found.answers[variant].labels, found.cost)
            for variant in found.featured
        }
        return metrics.resampled(found, terms | {None: self.baseline.terms})

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each tested row, which its copies and the rows of its group share."""
        copies = (self.finder or CopyFinder(self.X)).numbers[self.predictions.rows]
        return merged(copies, self.predictions.groups)

    @property
    def has_broken_promise(self) -> bool:
        """Whether the first model has one. Another is only there to be compared with."""
        first = self.predictions.featured[0].learner
        return any(
            audit.verdict == "broken"
            for variant, answers in self.predictions.answers.items()
            for audit in [*answers.audits.promises.values(), *answers.audits.floors.values()]
            if variant.learner == first
        )

    def to_json(self) -> dict[str, Any]:
        """Return the object that `--json` prints."""
        return {
            "rows": self.n_rows,
            "features": self.n_features,
            "labels": len(self.predictions.label_names),
            "results": list(self.results.values()),
            "tested_rows": len(self.predictions.rows),
            "seen_rows": self.tested.n_seen if self.tested else None,
            "notes": [*self.notes, *self.warnings],
        }


def _results(predictions: Predictions) -> dict[Variant, Result]:
    truth, featured, weights = predictions.truth, predictions.featured, predictions.row_weights
    first, *others = featured
    results, featured_terms = {}, {}
    # Variants of one fitted model share their marginals, which are slow to sort.
    unranked = dict.fromkeys(["roc_auc", "average_precision"], np.full(truth.shape[1], np.nan))
    rankings = {id(None): (math.nan, unranked, metrics.Terms())}
    for variant, answers in predictions.answers.items():
        scores = answers.label_scores
        if scores is not None and id(scores) not in rankings:
            by_label, rank_terms = metrics.label_rankings(truth, scores, weights)
            rank_terms |= metrics.rank_terms(truth, scores)
            if others:
                rank_terms |= metrics.precision_terms(truth, scores)
            average_precision = metrics.average_precision(truth, scores, weights)
            rankings[id(scores)] = average_precision, by_label, rank_terms
        average_precision, by_label, rank_terms = rankings[id(scores)]
        terms = metrics.row_terms(truth, answers, predictions.cost) | rank_terms
        if variant in featured:
            featured_terms[variant] = terms
        results[variant] = {
            **variant._asdict(),
            **metrics.measure(truth, terms, weights),
            "average_precision": average_precision,
            "nodes": float(answers.nodes.mean()),
            "seconds_per_row": answers.seconds / len(truth),
            "optimal_share": float(answers.optimal.mean()),
            **_label_figures(predictions, answers.labels, by_label),
            **_audit_figures(answers.audits),
        }
    draws = metrics.resampled(predictions, featured_terms) if others else {}
    for variant in others:
        results[variant] |= _changes(results[variant], results[first], draws[variant], draws[first])
    return results


def _label_figures(
    predictions: Predictions, predicted: np.ndarray, ranks: dict[str, np.ndarray]
) -> Result:
    columns = metrics.per_label(predictions.truth, predicted, predictions.row_weights) | ranks
    labels = pd.DataFrame({"label": predictions.label_names} | columns)
    figures: Result = {
        "never_predicted": labels["label"][labels["predicted"] == 0].tolist(),
        "per_label": list(map(_plain, labels.to_dict("records"))),
    }
    if predictions.targets:
        figures["accuracy"] = metrics.target_accuracy(predictions, predicted)
    return figures


def _changes(result: Result, first: Result, draws: Draws, first_draws: Draws) -> Result:
    reach = {name: metrics.margins(draws[name] - first_draws[name]).T.tolist() for name in draws}
    labels = zip(result["per_label"], first["per_label"], reach.pop("label_f1"), strict=True)
    return {
        "differences": {name: change(result[name] - first[name], *reach[name]) for name in reach},
        "label_differences": [
            {"label": own["label"], **(change(own["f1"] - other["f1"], *ends) or {})}
            for own, other, ends in labels
        ],
    }


def _audit_figures(audits: Audits) -> Result:
    figures: Result = dict(audits.figures)
    for option, audit in audits.promises.items():
        promise = option.replace("-", "_")
        name = {"accept": "accepted_right", "cover": "covered"}.get(promise, promise)
        figures[name], figures[f"{name}_interval"] = audit.found, audit.interval
        figures[f"{promise}_verdict"] = audit.verdict
        figures[f"{promise}_broken"] = audit.verdict == "broken"
    for (metric, label), audit in audits.floors.items():
        floor = {"label": label, "metric": metric, **audit._asdict()}
        figures.setdefault("floors", []).append(floor | {"broken": audit.verdict == "broken"})
    return figures


def change(difference: float, below: float, above: float) -> Change | None:
    if math.isnan(difference + below):
        return None
    return {"difference": difference, "low": difference + below, "high": difference + above}


def _plain(result: Result) -> Result:
    """Replace NaN, which JSON cannot hold, by None."""

    def plain(value: object) -> object:
        if isinstance(value, dict):
            return _plain(value)
        return None if isinstance(value, float) and math.isnan(value) else value

    return {key: plain(value) for key, value in result.items()}
