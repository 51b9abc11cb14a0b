"""From the command line's choices to an unfitted model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import pandas as pd
from sklearn.base import BaseEstimator

from labelchain._auto.learner import PICTURE_MODEL, SCORER_LEARNERS, AutoLinks
from labelchain._auto.scores import ScoreLinks
from labelchain._calibration.floors import Floors
from labelchain._commands.sources import described
from labelchain._features.numbers import NumberFeatures
from labelchain._features.table import TableFeatures
from labelchain._files.dataset import Dataset
from labelchain._files.tidying import split_names
from labelchain._labels.values import columns_of
from labelchain._links.logistic import LogisticLinks
from labelchain._losses.costs import Costs
from labelchain._model.chain import ChainEnsemble, ProbabilisticClassifierChain
from labelchain._model.multi_target import MultiTargetChain
from labelchain._model.predictor import Predictor, settings_of
from labelchain._search.constraints import Constraints
from labelchain._solvers.logistic import check_size
from labelchain._util.arrays import is_sparse
from labelchain._util.errors import InputError, PastLimits

AUTO_OPTIONS = ("scorers", "time_limit", "embed", "fine_tune", "picture_model")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Decision:
    """How to predict. What is not stated stays as the model has it."""

    method: str | None = None
    loss: str | None = None
    min_labels: int | None = None
    max_labels: int | None = None
    implies: Sequence[str] | None = None
    excludes: Sequence[str] | None = None
    seen_only: bool | None = None
    no_constraints: bool = False
    jobs: int | None = None
    cost: Sequence[str] | None = None
    min_recall: Sequence[str] | None = None
    min_precision: Sequence[str] | None = None

    def costs(self, label_names: list[str]) -> Costs | None:
        pairs = _by_label(self.cost, label_names, "--cost", "MISS:FALSE", "10:1")
        if not pairs:
            return None
        misses = {label: miss for label, (miss, _) in pairs.items()}
        false_alarms = {label: false_alarm for label, (_, false_alarm) in pairs.items()}
        return Costs(misses, false_alarms)

    def floors(self, label_names: list[str]) -> Floors | None:
        def shares(texts: Sequence[str] | None, option: str) -> dict[str, float]:
            stated = _by_label(texts, label_names, option, "P", "0.9")
            return {label: share for label, (share,) in stated.items()}

        recall = shares(self.min_recall, "--min-recall")
        precision = shares(self.min_precision, "--min-precision")
        return Floors(recall, precision) if recall or precision else None

    def apply(self, model: Predictor, label_names: list[str]) -> None:
        own = settings_of(model)
        rules = Constraints(
            min_labels=self.min_labels,
            max_labels=self.max_labels,
            implies=[_columns(pair, label_names, "--implies") for pair in self.implies or ()],
            excludes=[_columns(group, label_names, "--excludes") for group in self.excludes or ()],
            seen_only=bool(self.seen_only),
        )
        changes = {
            name: rule
            for name, rule in vars(rules).items()
            if getattr(self, name) not in (None, [])
        }
        kept = None if self.no_constraints else own.constraints
        merged = replace(kept or Constraints(), **changes)
        # Constraints that state nothing still overrule the rule that `auto` chose.
        params: dict[str, object] = {
            "constraints": merged if self.no_constraints or changes or kept else None
        }
        if self.cost and self.loss:
            raise InputError(
                f"--cost is a loss of its own, so it cannot go with --loss {self.loss}."
            )
        if self.cost or self.loss not in (None, "subset", own.loss.name):
            # A stored search method belongs to the stored loss.
            params["inference"] = None
        loss, floors = self.costs(label_names) or self.loss, self.floors(label_names)
        if floors and isinstance(model, MultiTargetChain):
            raise InputError("Floors are for sets of labels, and not for multi-class targets.")
        options = {"inference": self.method, "loss": loss, "n_jobs": self.jobs, "floors": floors}
        params |= {name: value for name, value in options.items() if value is not None}
        set_chain_params(model, **params)


def set_chain_params(model: Predictor, **params: object) -> None:
    """Set the parameters of a chain, or of an ensemble's template."""
    prefix = "chain__" if isinstance(model, ChainEnsemble) else ""
    model.set_params(**{prefix + name: value for name, value in params.items()})


@dataclass(frozen=True)
class Recipe:
    """What to train. `with_default_learner` fills in a learner that the user did not name."""

    learner: str | None = None
    chains: int = 1
    order: str | None = None
    # None scales dense numbers, and leaves sparse ones, such as counts of words, as they are.
    scale: bool | None = False
    C: str | None = None
    seed: int = 0
    scorers: str | None = None
    time_limit: float | None = None
    embed: str | None = None
    fine_tune: bool = False
    picture_model: str | None = None
    # The file of descriptions and, once it is read, its content.
    describe: Path | None = None
    descriptions: dict[str, str] | None = None
    calibrate: bool = False

    @property
    def uses_auto(self) -> bool:
        """Whether the learner is auto, or one of its scorers alone. --C asks for logistic."""
        return self.learner in (None, "auto", *SCORER_LEARNERS) and self.C is None

    def with_default_learner(self, job: Callable[["Recipe"], Result]) -> tuple[Result, str | None]:
        """Run a job with auto, unless told otherwise. Past its limits, use logistic and say so."""
        if self.learner is not None:
            return job(self), None
        if self.C is not None:
            return job(replace(self, learner="logistic")), None
        try:
            return job(replace(self, learner="auto")), None
        except PastLimits as limit:
            if any(getattr(self, option) for option in AUTO_OPTIONS):
                raise
            note = f"{limit} So the learner is logistic."
        # Like auto, it must not depend on the units of the columns.
        return job(replace(self, learner="logistic", scale=self.scale or None)), note

    def for_data(self, data: Dataset, reading: dict[str, Any]) -> tuple["Recipe", Dataset]:
        """Choose the order, and read the descriptions, which may add labels to the data."""
        order, descriptions = self.order, None
        if order is None and reading["unknown_if_absent"]:
            # A label that old files lack does best first, where the other links can read it.
            order = "least-known"
        if self.describe is not None:
            if self.embed is None:
                raise InputError("--describe needs --embed.")
            data, descriptions = described(data, self.describe, reading["encoding"])
        return replace(self, order=order, descriptions=descriptions), data

    def build(self, data: Dataset, decision: Decision, *, impute: bool = True) -> Predictor:
        """Return the unfitted model. Without `impute`, numbers go straight to the links."""
        order: Any = self.order
        if order not in (None, "random", "search", "least-known"):
            order = _columns(order, data.label_names, "--order")
        params: dict[str, Any] = {
            "estimator": self._estimator(),
            "order": order,
            "random_state": self.seed,
            "transformer": self._transformer(data, impute),
        }
        if not data.targets:
            chain = ProbabilisticClassifierChain(**params, hierarchy=data.hierarchy)
            model = chain if self.chains == 1 else ChainEnsemble(chain, self.chains)
        elif self.chains > 1 or data.hierarchy:
            clash = "--chains" if self.chains > 1 else "A hierarchy"
            raise InputError(f"{clash} is for sets of labels, and not for multi-class targets.")
        else:
            model = MultiTargetChain(**params)
        decision.apply(model, data.label_names)
        return model

    def _transformer(self, data: Dataset, impute: bool) -> BaseEstimator | None:
        if self.learner != "logistic":
            return None  # The others read the columns themselves.
        if isinstance(data.X, pd.DataFrame):
            return TableFeatures()
        # Refuse now, since the transformer spends memory on each feature.
        check_size(data.X.shape[1], len(data.label_names))
        scale = not is_sparse(data.X) if self.scale is None else self.scale
        return NumberFeatures(scale) if impute or scale else None

    def _estimator(self) -> BaseEstimator | None:
        for option in ("scorers", "time_limit", "embed", "picture_model"):
            if getattr(self, option) is not None and self.learner != "auto":
                raise InputError(f"--{option.replace('_', '-')} needs --learner auto.")
        if self.fine_tune and self.embed is None:
            raise InputError("--fine-tune needs --embed.")
        if self.C is not None and self.learner != "logistic":
            raise InputError(f"--C does not apply to --learner {self.learner}.")
        if self.learner == "auto":
            return AutoLinks(
                None if self.scorers is None else comma_list(self.scorers.lower()),
                self.embed,
                fine_tune=self.fine_tune,
                descriptions=self.descriptions,
                time_limit=self.time_limit,
                picture_model=self.picture_model or PICTURE_MODEL,
            )
        if self.learner == "scores":
            return ScoreLinks()
        if self.learner in SCORER_LEARNERS:
            return AutoLinks([self.learner])
        try:
            return None if self.C is None else LogisticLinks([float(C) for C in self.C.split(",")])
        except ValueError:
            raise InputError(f"--C takes numbers joined by commas, not {self.C!r}.") from None


def comma_list(text: str) -> list[str]:
    return list(dict.fromkeys(word.strip() for word in text.split(",")))


def _columns(text: str, label_names: list[str], option: str) -> list[str]:
    """Read labels joined by commas, as names or else as indices. Quotes protect a comma."""
    words = split_names(text)
    if len(words) < 2 and option != "--order":
        raise InputError(f"{option} takes labels joined by a comma, such as 'a,b', not {text!r}.")
    return _named(words, label_names, option)


def _by_label(
    texts: Sequence[str] | None, label_names: list[str], option: str, form: str, example: str
) -> dict[str, list[float]]:
    """Read each `LABEL=form`, where the form is numbers joined by colons."""
    found: dict[str, list[float]] = {}
    for text in texts or ():
        word, _, numbers = text.rpartition("=")
        try:
            values = [float(number) for number in numbers.split(":")]
        except ValueError:
            values = []
        if not word or len(values) != len(form.split(":")):
            raise InputError(
                f"{option} takes LABEL={form}, such as {label_names[-1]}={example}, not {text!r}."
            )
        if (label := _named([word.strip()], label_names, option)[0]) in found:
            raise InputError(f"{option} is given twice for {label!r}.")
        found[label] = values
    return found


def _named(words: list[str], label_names: list[str], option: str) -> list[str]:
    labels = [int(word) if word.isdecimal() and word not in label_names else word for word in words]
    return [label_names[column] for column in columns_of(labels, label_names, option)]
