"""What a model remembers of its training file, so as to read other files the same way."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import TYPE_CHECKING, Any

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.state import are_names

if TYPE_CHECKING:
    from labelchain._io.dataset import Dataset

KINDS = ("numeric", "categorical", "text")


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

    @classmethod
    def of(cls, dataset: "Dataset") -> "Schema":
        names = dataset.feature_names
        return dataset._schema or cls.bare(names, len(names), dataset.label_names)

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

    def of_kind(self, kind: str) -> list[str]:
        """The table's feature columns of one kind."""
        kinds = zip(self.feature_names or (), self.kinds or (), strict=False)
        return [name for name, own in kinds if own == kind]

    def to_state(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_state(cls, stored: Any) -> "Schema":
        if not isinstance(stored, dict) or {*stored, "units"} != {f.name for f in fields(cls)}:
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
            "units": self.units is None
            or (
                isinstance(self.units, dict)
                and all(isinstance(u, str) for u in self.units.values())
            ),
        }
