"""A data set as every reader returns it, and the schema by which other files are read alike."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from operator import eq
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from labelchain._util import limits
from labelchain._util.arrays import Table
from labelchain._util.stored import are_names, damaged, stored_as

KINDS = ("numeric", "categorical", "text", "pictures", "vector")
ANY_COLUMN = "*"
_MOST_LISTED = 1_000_000


@stored_as("schema")
@dataclass(frozen=True)
class Schema:
    """What a model remembers of its training file, so as to read other files the same way.

    Features are matched by position if `feature_names` is None. `kinds` marks a table.
    """

    n_features: int
    label_names: list[str]
    feature_names: list[str] | None = None
    kinds: list[str] | None = None
    codings: dict[str, list[str]] = field(default_factory=dict)
    tags_column: str | None = None
    tag_separator: str | None = None
    decimal: str | None = None
    first_index: int | None = None
    # None where the training file's units are not known.
    units: dict[str, str] | None = None
    # For columns of percentages, the largest plain number that is taken for a fraction.
    fraction_limits: dict[str, float] = field(default_factory=dict)
    # The multi-class columns, with which `label_names` starts.
    targets: list[str] = field(default_factory=list)
    # Each label's parent or parents, and the mark between the levels of a name.
    hierarchy: dict[str, str | list[str]] | None = None
    hierarchy_mark: str | None = None
    # Ancestors that had no label column of their own.
    implied_labels: list[str] = field(default_factory=list)
    label_map: dict[str, int | None] | None = None
    # Tags columns after the first.
    more_tags_columns: list[str] = field(default_factory=list)
    # Whether a tags cell is a 0 or 1 for each label.
    tags_by_position: bool = False
    id_column: str | None = None
    # Whether the id column was also left out, so that it merges rows and is never quoted.
    hides_id: bool = False
    # The columns that a report may take ids from: those that the user did not leave out.
    # ANY_COLUMN if none was left out.
    shown_columns: list[str] = field(default_factory=list)
    # A column that looks like an id, and the one that orders the rows in time.
    likely_id: str | None = None
    time_column: str | None = None
    # The columns of vectors, each of which gives several features.
    vector_lengths: dict[str, int] = field(default_factory=dict)
    # A file without a header shows its columns only by their number, and its separator.
    headerless_width: int | None = None
    headerless_separator: str | None = None
    # The format of a later file that shows none, such as fastText's lines without labels.
    plain_format: str | None = None
    # Whether the file's cells were objects, in which a label that is left out is unknown.
    has_open_tags: bool = False
    header_rows: int | None = None
    # The targets whose numbers the training file gave names to.
    named_classes: list[str] = field(default_factory=list)
    label_threshold: float | None = None
    # How the user tidied the tags: each old name's new ones, and the tags that are no labels.
    renamed_tags: dict[str, list[str]] = field(default_factory=dict)
    dropped_tags: list[str] = field(default_factory=list)
    min_count: int = 0

    @classmethod
    def bare(
        cls, feature_names: Sequence[str] | None, n_features: int, label_names: Sequence[str]
    ) -> "Schema":
        """For a model fitted in Python on numbers."""
        names = None if feature_names is None else list(map(str, feature_names))
        return cls(int(n_features), list(map(str, label_names)), names)

    @classmethod
    def of_frame(cls, kinds: dict[str, str], label_names: Sequence[str]) -> "Schema":
        """For a model fitted in Python behind `TableFeatures`, from its `kinds_`."""
        return cls(len(kinds), list(map(str, label_names)), list(kinds), list(kinds.values()))

    @property
    def binary_labels(self) -> list[str]:
        return self.label_names[len(self.targets) :]

    @property
    def written_labels(self) -> list[str]:
        """The labels under their names in the training file too, and the dropped ones."""
        return list(dict.fromkeys([*self.binary_labels, *self.renamed_tags, *self.dropped_tags]))

    @property
    def row_id(self) -> str | None:
        return self.id_column or self.likely_id

    @property
    def tags_columns(self) -> list[str]:
        return [self.tags_column, *self.more_tags_columns] if self.tags_column else []

    def of_kind(self, kind: str) -> list[str]:
        """The table's feature columns of one kind."""
        kinds = zip(self.feature_names or (), self.kinds or (), strict=False)
        return [name for name, own in kinds if own == kind]

    def check(self) -> "Schema":
        """Refuse a schema from a damaged model file."""
        count, names, kinds = self.n_features, self.feature_names, self.kinds
        marks = ("hierarchy_mark", "id_column", "headerless_separator", "plain_format")
        validity = {
            "n_features": count > 0,
            "label_names": 0 < len(self.label_names) <= limits.MAX_LABELS
            and are_names(self.label_names),
            "feature_names": names is None or (are_names(names) and len(names) == count),
            "kinds": kinds is None or (len(kinds) == len(names or ()) > 0 and {*kinds} <= {*KINDS}),
            "codings": all(names and are_names(values) for values in self.codings.values()),
            "decimal": self.decimal in (None, ".", ","),
            "first_index": self.first_index in (None, 0, 1),
            "headerless_width": self.headerless_width is None or self.headerless_width > 0,
            "header_rows": self.header_rows is None or self.header_rows > 0,
            "label_threshold": self.label_threshold is None or 0 < self.label_threshold <= 1,
            "min_count": self.min_count >= 0,
            "renamed_tags": all(own and are_names(own) for own in self.renamed_tags.values()),
            "targets": self.label_names[: len(self.targets)] == self.targets,
            "label_map": {*(self.label_map or {}).values()} <= {0, 1, None},
            "vector_lengths": all(
                0 < length <= limits.MAX_VECTOR_LENGTH for length in self.vector_lengths.values()
            ),
        } | {name: getattr(self, name) != "" for name in marks}
        for name, is_valid in validity.items():
            if not is_valid:
                raise damaged(name)
        return self


class Signs(NamedTuple):
    """What the audit needs to know of a file, and cannot see in X and Y."""

    # Whether blank cells were read as no tags, though the user did not say so.
    has_blank_tags: bool = False
    # The columns of text that were taken for ids, only since they never repeat.
    codes: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Dataset:
    """A multi-label data set.

    Attributes
    ----------
    X : ndarray, CSR matrix or DataFrame of shape (rows, features)
        Numbers from ARFF and LIBSVM, with NaN where missing. From a table, a DataFrame whose
        dtypes give each column's kind: float64, category, or string for free text.
    Y : ndarray of shape (rows, labels)
        0 and 1 as int64, or as float64 with NaN if any label is unknown. With `targets`, an
        object array: class names as str, then labels as 0 and 1, and None where unknown.
    feature_names, label_names : sequence of str
    groups : ndarray of shape (rows,), or None
        The values of the `group` column.
    notes : dict
        For a table, how each column was read and why.
    hierarchy : dict, or None
        Each label's parent, or a list of its parents.
    targets : sequence of str
        The multi-class columns, which come first in `Y` and `label_names`.
    times : ndarray of shape (rows,), or None
        The dates or numbers of the `time` column.
    review_weights : ndarray of shape (rows,), or None
        For a review log, how many rows each stands for. A row with 0 is no evidence.

    Examples
    --------
    >>> import labelchain as lc
    >>> data = lc.read_dataset("examples/tickets.csv", tags="tags")
    >>> data.feature_names
    ['message', 'plan', 'earlier_tickets']
    """

    X: Any
    Y: np.ndarray
    feature_names: Sequence[str]
    label_names: list[str]
    groups: np.ndarray | None = None
    notes: dict[str, str] = field(default_factory=dict)
    hierarchy: dict[str, Any] | None = None
    targets: list[str] = field(default_factory=list)
    _schema: Schema | None = None
    _new_tags: set[tuple[int, str]] = field(default_factory=set)  # Those left out, by row.
    times: np.ndarray | None = None
    review_weights: np.ndarray | None = None
    _is_logged: np.ndarray | bool = True  # Of several files, the rows of those that are logs.
    _signs: Signs = field(default_factory=Signs)

    def __repr__(self) -> str:
        rows, labels = self.Y.shape
        return f"<Dataset: {rows:,} rows, {len(self.feature_names):,} features, {labels:,} labels>"


def schema_of(dataset: Dataset) -> Schema:
    """Return how a data set was read. One that no reader made has only its names."""
    names = dataset.feature_names
    return dataset._schema or Schema.bare(names, len(names), dataset.label_names)


def arrival_times(dataset: Dataset) -> np.ndarray | None:
    """Without a column of times, a review log's rows came in their order, after any others."""
    if dataset.times is not None or dataset.review_weights is None:
        return dataset.times
    return np.where(dataset._is_logged, np.arange(len(dataset.Y)), np.nan)


def described_dataset(schema: Schema, X: Table, Y: np.ndarray, **more: Any) -> Dataset:
    """Return a reader's result, with the names that its schema gives."""
    names: Sequence[str]
    if isinstance(X, pd.DataFrame) and schema.kinds:
        names = list(X.columns)
    elif schema.feature_names:
        names = list(schema.feature_names)
    else:
        first = schema.first_index or 0
        numbers = range(first, first + schema.n_features)
        names = list(map(str, numbers)) if len(numbers) <= _MOST_LISTED else _Numbered(numbers)
    return Dataset(
        X,
        Y,
        names,
        list(schema.label_names),
        hierarchy=schema.hierarchy,
        targets=list(schema.targets),
        _schema=schema,
        **more,
    )


@dataclass(frozen=True)
class _Numbered(Sequence[str]):
    """Names made on demand: a short sparse file can number millions of features."""

    numbers: range

    def __len__(self) -> int:
        return len(self.numbers)

    def __getitem__(self, at: int | slice) -> Any:
        return list(map(str, self.numbers[at])) if isinstance(at, slice) else str(self.numbers[at])

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sequence) and len(other) == len(self) and all(map(eq, self, other))
