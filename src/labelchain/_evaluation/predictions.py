"""Answers to rows that the models had not seen, which every metric, table and page is read from."""

from dataclasses import dataclass, field, replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from labelchain._evaluation.audit import Audits
from labelchain._losses.costs import CostLoss

INDEPENDENT = "independent"
# As an index, it picks the place after the last class.
NO_SINGLE_CLASS = -1


class Variant(NamedTuple):
    """One way to predict."""

    learner: str
    loss: str
    method: str


class NewTags(NamedTuple):
    """The tags of a tested file that no model has. `is_on` is (rows of the file, tags)."""

    names: list[str]
    is_on: np.ndarray


class Probabilities(NamedTuple):
    """What a fitted model believes, whichever loss or method then decides."""

    marginals: np.ndarray
    # Of each row's known labels.
    truth_log_proba: np.ndarray


@dataclass(frozen=True, eq=False)
class Answers:
    """One variant's label sets. `confidence` is None unless the model is calibrated for it.

    What a rival cannot state is NaN.
    """

    labels: np.ndarray
    log_proba: np.ndarray
    nodes: np.ndarray
    optimal: np.ndarray
    seconds: float
    confidence: np.ndarray | None = None
    probabilities: Probabilities | None = None
    # From a rival that ranks the labels without probabilities.
    scores: np.ndarray | None = None
    # The columns that the model does not have, and so never predicts.
    lacked: list[int] = field(default_factory=list)
    audits: Audits = field(default_factory=Audits)

    @property
    def certainty(self) -> np.ndarray:
        """The best that the model can say of the chance that each set is right."""
        return np.exp(self.log_proba) if self.confidence is None else self.confidence

    @property
    def label_scores(self) -> np.ndarray | None:
        """What ranks the labels, if anything does."""
        return self.probabilities.marginals if self.probabilities else self.scores


@dataclass(frozen=True, eq=False)
class Predictions:
    """Each variant's answers to the same rows. `truth` holds 0, 1, or NaN for unknown.

    `rows` are places in the data that was tested. `targets` maps each multi-class target to its
    columns, which are named `target=class`, and of which one is on.
    """

    rows: np.ndarray
    folds: np.ndarray
    truth: np.ndarray
    label_names: list[str]
    answers: dict[Variant, Answers]
    # Rows that share a value are resampled together.
    groups: np.ndarray | None = None
    targets: dict[str, list[int]] = field(default_factory=dict)
    cost: CostLoss | None = None
    # How many rows each stands for, if they are from a review log.
    weights: np.ndarray | None = None

    @property
    def row_weights(self) -> np.ndarray:
        return np.ones(len(self.rows)) if self.weights is None else self.weights

    @property
    def featured(self) -> list[Variant]:
        """One variant for each learner and loss: exact, or else the last method of the chain."""
        chosen: dict[tuple[str, str], Variant] = {}
        for variant in self.answers:
            way = variant.learner, variant.loss
            is_settled = way in chosen and chosen[way].method == "exact"
            if way not in chosen or not (is_settled or variant.method == INDEPENDENT):
                chosen[way] = variant
        return list(chosen.values())

    @property
    def plain_labels(self) -> list[int]:
        """The columns that belong to no target."""
        coded = {column for columns in self.targets.values() for column in columns}
        return [column for column in range(len(self.label_names)) if column not in coded]

    def title(self, variant: Variant) -> str:
        """Name a variant by what tells it from the others, and a featured one by no more."""
        kin = [other for other in self.answers if other.learner == variant.learner]
        telling = (
            len(kin) < len(self.answers),
            any(other.loss != variant.loss for other in kin),
            variant not in self.featured,
        )
        return ", ".join(compress(variant, telling)) or variant.method

    @property
    def is_scored(self) -> np.ndarray:
        """Tell which rows have any known label."""
        return ~np.isnan(self.truth).all(axis=1)

    def is_right(self, variant: Variant) -> np.ndarray:
        """Tell which answers agree with every known label."""
        return (self.answers[variant].labels != 1 - self.truth).all(axis=1)

    def beyond(self, variant: Variant) -> np.ndarray:
        """Tell which rows state a label that the variant's model lacks."""
        return (self.truth[:, self.answers[variant].lacked] == 1).any(axis=1)

    def with_new_tags(self, tags: NewTags | None) -> "Predictions":
        """Add tags that no model has, so that each is a miss."""
        if tags is None or not tags.names:
            return self
        names, is_on = tags.names, tags.is_on[self.rows]
        is_unlabelled = np.isnan(self.truth[:, self.plain_labels]).all(axis=1) & ~is_on.any(axis=1)
        stated = np.where(is_unlabelled[:, None], np.float32("nan"), is_on)
        added = list(range(len(self.label_names), len(self.label_names) + len(names)))

        def widened(values: np.ndarray) -> np.ndarray:
            return np.pad(values, [(0, 0), (0, len(names))])

        # Variants of one model go on sharing their marginals.
        beliefs = {
            id(own): own._replace(marginals=widened(own.marginals))
            for own in (found.probabilities for found in self.answers.values())
            if own is not None
        }
        answers = {
            variant: replace(
                found,
                labels=widened(found.labels),
                probabilities=beliefs.get(id(found.probabilities)),
                lacked=found.lacked + added,
            )
            for variant, found in self.answers.items()
        }
        label_names = self.label_names + names
        return replace(
            self,
            truth=np.hstack([self.truth, stated]),
            label_names=label_names,
            answers=answers,
            cost=self.cost and self.cost.moved_to(label_names),
        )

    def class_names(self, target: str) -> list[str]:
        return [self.label_names[at].removeprefix(f"{target}=") for at in self.targets[target]]

    def classes(self, target: str, labels: np.ndarray) -> np.ndarray:
        """Return each row's place among `class_names`, if exactly one class is on."""
        on = labels[:, self.targets[target]] == 1
        return np.where(on.sum(axis=1) == 1, on.argmax(axis=1), NO_SINGLE_CLASS)
