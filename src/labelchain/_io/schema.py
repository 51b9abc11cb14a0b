"""What a model remembers of its training file, so as to read other files the same way."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.state import are_names

KINDS = ("numeric", "categorical", "text", "vector")
# Every stored schema has these. The others are stored only where they say something.
_ALWAYS_STORED = {
    "n_features",
    "label_names",
    "feature_names",
    "kinds",
    "codings",
    "tags_column",
    "tag_separator",
    "decimal",
    "first_index",
}


@dataclass(frozen=True)
class Schema:
    """Features are matched by position if `feature_names` is None. `kinds` marks a table."""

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
    # The multi-class columns, with which `label_names` starts.
    targets: list[str] = field(default_factory=list)
    # Each label's parent or parents, and the mark between the levels of a name.
    hierarchy: dict[str, Any] | None = None
    hierarchy_mark: str | None = None
    # Ancestors that had no label column of their own.
    implied_labels: list[str] = field(default_factory=list)
    label_map: dict[str, int | None] | None = None
    # Tags columns after the first.
    more_tags_columns: list[str] = field(default_factory=list)
    # Whether a tags cell is a 0 or 1 for each label.
    tags_by_position: bool = False
    id_column: str | None = None
    # The columns of vectors, each of which gives several features.
    vector_lengths: dict[str, int] = field(default_factory=dict)
    # A file without a header shows its columns only by their number, and its separator.
    headerless_width: int | None = None
    headerless_separator: str | None = None
    # The format of a later file that shows none, such as fastText's lines without labels.
    plain_format: str | None = None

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
    def tags_columns(self) -> list[str]:
        return [self.tags_column, *self.more_tags_columns] if self.tags_column else []

    def of_kind(self, kind: str) -> list[str]:
        """The table's feature columns of one kind."""
        kinds = zip(self.feature_names or (), self.kinds or (), strict=False)
        return [name for name, own in kinds if own == kind]

    def to_state(self) -> dict[str, Any]:
        always = _ALWAYS_STORED | {"units"}
        return {name: value for name, value in asdict(self).items() if value or name in always}

    @classmethod
    def from_state(cls, stored: object) -> "Schema":
        known = {f.name for f in fields(cls)}
        if not isinstance(stored, dict) or not _ALWAYS_STORED <= {*stored} <= known:
            raise InputError("The model's description of its columns is damaged.")
        schema = cls(**stored)
        if wrong := [name for name, valid in schema._validity().items() if not valid]:
            raise InputError(f"The model's description of its columns has a damaged {wrong[0]}.")
        return schema

    def _validity(self) -> dict[str, bool]:
        count, names, kinds = self.n_features, self.feature_names, self.kinds
        return {
            "n_features": type(count) is int and count > 0,
            "label_names": are_names(self.label_names)
            and 0 < len(self.label_names) <= limits.MAX_LABELS,
            "feature_names": names is None or (are_names(names) and len(names) == count),
            "kinds": kinds is None
            or (
                names is not None
                and isinstance(kinds, list)
                and len(kinds) == count
                and all(kind in KINDS for kind in kinds)
            ),
            "codings": isinstance(self.codings, dict)
            and all(map(are_names, self.codings.values()))
            and (not self.codings or names is not None),
            "tags_column": isinstance(self.tags_column, str | None),
            "tag_separator": isinstance(self.tag_separator, str | None),
            "decimal": self.decimal in (None, ".", ","),
            "first_index": self.first_index is None
            or (type(self.first_index) is int and self.first_index in (0, 1)),
            "units": self.units is None or _maps(self.units, lambda unit: isinstance(unit, str)),
            "targets": isinstance(self.label_names, list)
            and are_names(self.targets)
            and self.label_names[: len(self.targets)] == self.targets,
            "hierarchy": self.hierarchy is None
            or _maps(self.hierarchy, lambda up: isinstance(up, str) or are_names(up)),
            "implied_labels": are_names(self.implied_labels),
            "label_map": self.label_map is None
            or _maps(self.label_map, lambda meaning: meaning in (0, 1, None)),
            "more_tags_columns": are_names(self.more_tags_columns),
            "tags_by_position": isinstance(self.tags_by_position, bool),
            "vector_lengths": _maps(self.vector_lengths, _is_length),
            "headerless_width": self.headerless_width is None or type(self.headerless_width) is int,
        } | {
            name: isinstance(getattr(self, name), str | None) and getattr(self, name) != ""
            for name in ("hierarchy_mark", "id_column", "headerless_separator", "plain_format")
        }


def _maps(mapping: object, is_valid: Callable[[object], bool]) -> bool:
    return isinstance(mapping, dict) and all(map(is_valid, mapping.values()))


def _is_length(length: object) -> bool:
    return type(length) is int and 0 < length <= limits.MAX_VECTOR_LENGTH
