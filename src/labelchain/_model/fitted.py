"""The fitted model. An estimator holds one, a fold has its own, and the model file stores it."""

import math
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, lru_cache, partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import ColumnTransformer
from sklearn.pipeline import Pipeline
from sklearn.utils.validation import validate_data

from labelchain._calibration.cells import Cells, ColumnKinds
from labelchain._calibration.floors import CertifiedFloors
from labelchain._calibration.memory import Memory
from labelchain._calibration.track_record import Calibration
from labelchain._features.table import TableFeatures, with_vectors_spread
from labelchain._files.dataset import Schema
from labelchain._labels.hierarchy import Hierarchy
from labelchain._labels.layout import NO_CLASS
from labelchain._links.protocol import Links
from labelchain._losses import Loss, ThresholdedLoss
from labelchain._model.inference.mixture import ConstrainedMixture, Member, Mixture
from labelchain._model.inference.queries import TRANSFORMED_ROWS, Inputs
from labelchain._model.labels import Targets, align_given, align_labels
from labelchain._model.parameters import Settings
from labelchain._search.constraints import Constraints
from labelchain._util.arrays import Table, TableLike, as_pandas, as_rows, check_transformed
from labelchain._util.errors import InputError
from labelchain._util.stored import damaged, stored_as

_HOW_TO_CERTIFY = "Train it again so, or call calibrate(X, Y) with rows that it was not trained on."


@dataclass(frozen=True, eq=False)
class Reader:
    """Turns a user's X into the links' input. `owner` is the class that messages name."""

    owner: str
    transformer: BaseEstimator | None = None
    n_features: int | None = None
    feature_names: np.ndarray | None = None

    @classmethod
    def like(cls, owner: str, fitted: object, transformer: BaseEstimator | None = None) -> "Reader":
        """Take the columns of a fitted scikit-learn estimator."""
        columns = (getattr(fitted, name, None) for name in ("n_features_in_", "feature_names_in_"))
        return cls(owner, transformer, *columns)

    @classmethod
    def of_columns(cls, owner: str, X: TableLike) -> "Reader":
        validate_data(stand_in := _named(owner)(), X, skip_check_array=True)
        return cls.like(owner, stand_in)

    @property
    def attributes(self) -> dict[str, object]:
        """The columns, as scikit-learn's fitted attributes."""
        both = {"n_features_in_": self.n_features, "feature_names_in_": self.feature_names}
        return {name: value for name, value in both.items() if value is not None}

    @property
    def first_step(self) -> BaseEstimator | None:
        is_pipeline = isinstance(self.transformer, Pipeline)
        return self.transformer[0] if self.transformer and is_pipeline else self.transformer

    def table(self, links: Links) -> TableFeatures | None:
        """Return what reads the columns of text and categories, if it is ours."""
        if self.transformer is None:
            return links.views[0].table if links.views else None
        return self.first_step if isinstance(self.first_step, TableFeatures) else None

    def read(self, X: TableLike, links: Links) -> Inputs:
        """Check the columns of X, and convert it."""
        if self.feature_names is not None and getattr(X, "shape", ())[1:] != (self.n_features,):
            X = with_vectors_spread(as_pandas(X), self.feature_names)
        if self.transformer is None:
            return Inputs(self._prepared(as_pandas(X), links), None, self.feature_names)
        rows = self._in_training_order(as_rows(X))
        transform = partial(_transformed, self.transformer, links)
        is_small = rows.shape[0] <= TRANSFORMED_ROWS
        return Inputs(transform(rows)) if is_small else Inputs(rows, transform, self.feature_names)

    def _prepared(self, X: TableLike, links: Links) -> Table:
        columns, names = getattr(X, "columns", None), self.feature_names
        if columns is not None and (names is None or list(columns) != names.tolist()):
            X = X if self.table(links) is None else self._in_training_order(X)
            self._check_names(X)
        prepared = links.prepare(X, names)
        if prepared.shape[1] != self.n_features:
            raise InputError(
                f"X has {prepared.shape[1]} features, but {self.owner} is expecting "
                f"{self.n_features} features as input."
            )
        if columns is None and names is not None:
            self._check_names(X)
        return prepared

    def _check_names(self, X: TableLike) -> None:
        stand_in = _named(self.owner)()
        vars(stand_in).update(self.attributes)
        validate_data(stand_in, X, reset=False, skip_check_array=True)

    def _in_training_order(self, X: pd.DataFrame) -> Table:
        """Not every transformer looks at column names, so match them for it."""
        names = self.feature_names
        if names is None or not isinstance(X, pd.DataFrame) or list(X.columns) == names.tolist():
            return X
        missing = [name for name in names if name not in X.columns]
        # A ColumnTransformer knows which of the missing columns it needs.
        if missing and not isinstance(self.first_step, ColumnTransformer):
            raise InputError(f"X lacks the feature column {missing[0]!r}.")
        return X if missing else X[names]


def _transformed(transformer: BaseEstimator, links: Links, X: Table) -> Table:
    return check_transformed(links.prepare(transformer.transform(X), None), X.shape[0])


@cache
def _named(owner: str) -> type:
    """scikit-learn checks columns against an estimator, and names its class in the message."""
    return type(owner, (BaseEstimator,), {})


@stored_as("findings")
@dataclass(frozen=True, eq=False)
class Findings:
    """All that a model has learned besides its links, mostly from out-of-fold answers."""

    # Constraints that training found to improve `predict`. The user's own replace them.
    search_rule: Constraints | None = None
    # By loss: each label's threshold, and the out-of-fold score.
    thresholds: dict[str, np.ndarray] = field(default_factory=dict)
    scores: dict[str, float] = field(default_factory=dict)
    calibration: Calibration | None = None
    # What the learner chose, by topic.
    notes: dict[str, str] = field(default_factory=dict)
    typical_row: np.ndarray | dict[str, Any] | None = None
    # None if the model has no record of its training rows.
    memory: Memory | None = None
    # The calibration is of answers that obey these floors, so `calibrate` replaces both.
    floors: CertifiedFloors | None = None
    # The labels that no training row has, and that their names can still predict.
    unseen: list[int] = field(default_factory=list)
    # Answers must be scored as they were in calibration, and format 3 changed how.
    has_format_2_scores: bool = False

    def check(self, n_labels: int) -> "Findings":
        """Refuse findings from a damaged file."""
        for values in self.thresholds.values():
            if values.shape != (n_labels,) or not ((values >= 0) & (values <= 1)).all():
                raise damaged("thresholds")
        if self.floors is not None and self.floors.on_from.shape != (n_labels,):
            raise damaged("floors")
        return self


def typical_row(X: Table, roles: ColumnKinds) -> np.ndarray | dict[str, Any] | None:
    """Return what explanations compare a row with: each column's median or commonest value.

    A table gives a dict. This is saved with the model, so a text, a column that the model does not
    read and a value that does not repeat are left blank. Sparse X and plain texts give None.
    """
    if isinstance(X, np.ndarray) and X.ndim == 2 and X.dtype.kind in "biuf":
        return _medians(X.astype(np.float64))
    if not isinstance(X, pd.DataFrame):
        return None
    X = X.set_axis(X.columns.map(str), axis=1)
    numbers = X.select_dtypes(["number", "bool"], exclude=["timedelta", "complex"])
    medians = _medians(numbers.to_numpy(np.float64, na_value=np.nan)).tolist()
    median_of = dict(zip(numbers.columns, medians, strict=True))
    shown = set(X.columns[[*(roles.numeric or ()), *(roles.other or ())]] if roles.names else X)
    typical: dict[str, Any] = {}
    for name in X:
        if name in median_of:
            typical[name] = median_of[name] if name in shown else np.nan
        else:
            typical[name] = _mode(X[name]) if name in shown else None
    return typical


def _medians(values: np.ndarray) -> np.ndarray:
    """Take a value that occurs, so that a column of codes gets a code."""
    middles = np.count_nonzero(~np.isnan(values), axis=0) // 2
    return np.sort(values, axis=0)[middles, np.arange(values.shape[1])]


def _mode(column: pd.Series) -> str | float | None:
    cells = [
        cell for cell in column.tolist() if isinstance(cell, str | int | float) and cell == cell
    ]
    return next((cell for cell, count in Counter(cells).most_common(1) if count > 1), None)


@dataclass(frozen=True, eq=False)
class FittedChain:
    """One chain or several. Multi-class `targets` are 0/1 columns here, one for each class."""

    reader: Reader
    mixture: Mixture
    hierarchy: Hierarchy | None = None
    targets: Targets | None = None
    findings: Findings = field(default_factory=Findings)
    # How the command line read the training file, if it did the training.
    schema: Schema | None = None

    @property
    def label_names(self) -> list[str]:
        return self.mixture.label_names

    def only(self, member: Member) -> "FittedChain":
        """Return one chain of an ensemble, to which the ensemble's calibration does not apply."""
        alone = Mixture([member], self.label_names, self.mixture.seen, self.mixture.seed)
        findings = replace(self.findings, calibration=None, scores={}, floors=None)
        return replace(self, mixture=alone, findings=findings)

    def loss(self, settings: Settings) -> Loss:
        """Return the loss of `settings`, ready to decide."""
        loss = settings.checked_loss(self.targets).for_labels(self.label_names)
        if loss.searches or not isinstance(loss, ThresholdedLoss):
            return loss
        if loss.name not in self.findings.thresholds:
            raise InputError(
                f"loss={loss.name!r} needs thresholds, and this model was fitted without them. "
                "Fit it again with that loss: they are learned from the training rows."
            )
        return replace(loss, thresholds=self.findings.thresholds[loss.name])

    def floors(self, settings: Settings) -> CertifiedFloors | None:
        """Return the floors of `settings`, if they were certified for its constraints."""
        if settings.floors is None:
            return None
        if (certified := self.findings.floors) is None or certified.floors != settings.floors:
            raise InputError(f"This model has no thresholds for these floors. {_HOW_TO_CERTIFY}")
        if certified.constraints != settings.rules:
            raise InputError(
                f"The floors were certified with {certified.constraints or 'no constraints'}, and "
                f"the model now has {settings.rules or 'none'}. {_HOW_TO_CERTIFY}"
            )
        return certified

    def named_thresholds(self, settings: Settings) -> dict[str, float] | None:
        """Return the marginal at which each label turns on, if its floor or the loss gives one."""
        values = np.full(len(self.label_names), np.nan)
        with suppress(InputError):
            values[:] = getattr(self.loss(settings), "thresholds", np.nan)
        with suppress(InputError):
            if floors := self.floors(settings):
                held = np.clip(values, floors.off_below, floors.on_from)
                own = np.where(floors.off_below > 0, floors.off_below, floors.on_from)
                values = np.where(np.isnan(values) & floors.has_floor, own, held)
        pairs = zip(self.label_names, values.tolist(), strict=True)
        return {name: value for name, value in pairs if not math.isnan(value)} or None

    def search_rules(self, settings: Settings) -> Constraints | None:
        """The rule that training chose applies only where the user has no constraints."""
        if settings.constraints is not None or not settings.strategy._obeys_constraints:
            return settings.rules
        return (self.floors(settings) or self.findings).search_rule

    def under(self, rules: Constraints | None) -> ConstrainedMixture:
        """Gated links make sets that break a hierarchy improbable; this rules them out."""
        rules = with_hierarchy(rules, self.hierarchy) if self.hierarchy else rules
        return self.mixture.under(rules)

    def cells(self, X: TableLike) -> Cells:
        memory = self.findings.memory
        return (memory.roles if memory else ColumnKinds.of(as_rows(X), None)).split(X)

    def read_labels(self, Y: TableLike, n_rows: int) -> np.ndarray:
        """Return a user's Y as int8, in the model's columns."""
        columns = Y if self.targets is None else self.targets.columns(Y, lenient=True)
        return align_labels(columns, self.label_names, n_rows)

    def has_new_class(self, Y: TableLike, n_rows: int) -> np.ndarray:
        """Tell which rows of a user's Y state a class that training did not have."""
        if self.targets is None:
            return np.zeros(n_rows, bool)
        return (self.targets.codes(Y) == NO_CLASS).any(axis=1)

    def read_given(self, given: TableLike, n_rows: int) -> np.ndarray:
        """Do the same for `given`, which may name only some labels."""
        if self.targets is not None:
            given = self.targets.columns(given, "given", partial=True)
        return align_given(given, self.label_names, n_rows)

    def completed(self, truth: np.ndarray) -> np.ndarray:
        """Add to true labels what the hierarchy implies."""
        return truth if self.hierarchy is None else self.hierarchy.with_ancestors(truth)

    def decoded(self, sets: np.ndarray) -> np.ndarray:
        """Return sets as the user's Y had them."""
        targets = self.targets
        return sets if targets is None else targets.decoded(targets.layout.codes(sets))


@lru_cache(16)
def with_hierarchy(rules: Constraints | None, hierarchy: Hierarchy) -> Constraints:
    """Return the rules, and that each child implies its parents."""
    rules = rules or Constraints()
    return replace(rules, implies=[*(rules.implies or ()), *hierarchy.named_pairs])
