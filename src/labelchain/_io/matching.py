"""Finding a model's features and labels in another file, of the same format or not."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.messages import listed
from labelchain._io.columns.features import categories, category_name, feature_frame
from labelchain._io.columns.labels import label_columns, read_tags
from labelchain._io.columns.numbers import NumberReader
from labelchain._io.differences import Differences
from labelchain._io.options import Columns, Dialect, select_columns, suggest
from labelchain._io.rows import Request, Rows, is_unnamed, tidy
from labelchain._io.schema import Schema
from labelchain._io.table import check_blank_for_no

_NUMBER_FOR_NAME = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class InputBlock:
    """Consecutive rows of a file. `done` is the fraction of the file read with them."""

    X: Any
    kept: pd.DataFrame
    given: np.ndarray | None
    done: float | None

    def part(self, start: int, stop: int) -> "InputBlock":
        X = self.X[start:stop]
        return InputBlock(
            X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else X,
            self.kept[start:stop].reset_index(drop=True),
            None if self.given is None else self.given[start:stop],
            self.done,
        )


def _spelled_as(wanted: list[str], names: list[str]) -> list[str]:
    """Find names in a header. Letter case may differ, where that leaves no doubt."""
    present, asked = set(names), Counter(tidy(name).casefold() for name in wanted)
    offered, spelling = Counter(map(str.casefold, names)), {name.casefold(): name for name in names}

    def spelled(name: str) -> str:
        key = tidy(name).casefold()
        return spelling[key] if asked[key] == offered[key] == 1 else tidy(name)

    return [name if name in present else spelled(name) for name in wanted]


class Matcher:
    """Turns one file's rows into blocks.

    `labels` is "all" where the file states every row's label set, and "some" where it states
    only what is known: a label that it leaves out is then unknown, not 0.
    """

    def __init__(
        self,
        path: Path,
        schema: Schema,
        dialect: Dialect,
        keep: Columns,
        labels: str | None,
    ) -> None:
        self.path, self.schema, self.dialect = path, schema, dialect
        self.keep, self.labels = keep, labels
        self.numbers = NumberReader(dialect.decimal, schema.decimal)
        self.features: list[str] = []
        self.kept: list[str] = []
        self.label_columns: list[str] = []
        self.differences = Differences(path)

    def request(self, size: int | None) -> Request:
        names = self.schema.feature_names or []
        only_column = names[0] if len(names) == 1 else None
        return Request(self.path, self.dialect, min(size or 2**16, 2**20), self.choose, only_column)

    def choose(self, names: list[str]) -> list[str]:
        """Match the file's columns, and return those that are needed."""
        schema, present = self.schema, set(names)
        self.kept = select_columns(self.keep, names, "keep", self.path)
        if schema.feature_names is None:
            self.features = self._by_position(names)
        else:
            self.features = self._by_name(schema.feature_names, names, "feature")
        # By position, a header of 0, 1, 2 names features, even if labels have such names too.
        spare = present - set(self.features)
        if schema.tags_column:
            (tags_column,) = _spelled_as([schema.tags_column], names)
            schema = self.schema = replace(schema, tags_column=tags_column)
        if self.labels and schema.tags_column in spare:
            self.label_columns = [str(schema.tags_column)]
        elif self.labels == "all":
            if schema.tags_column and not spare.issuperset(schema.label_names):
                self._by_name([schema.tags_column], names, "tags")
            others = [name for name in names if name in spare]
            self.label_columns = self._by_name(schema.label_names, others, "label")
        elif self.labels:
            spelled = _spelled_as(schema.label_names, [name for name in names if name in spare])
            self.schema = replace(schema, label_names=spelled)
            self.label_columns = [name for name in spelled if name in spare]
            if not self.label_columns:
                wanted = [schema.tags_column] if schema.tags_column else schema.label_names
                lack = f"gives no labels: it has no column {listed(wanted)}."
                self.differences.warn("labels", lack)
        return list(dict.fromkeys(self.features + self.kept + self.label_columns))

    def _by_name(self, wanted: list[str], names: list[str], role: str) -> list[str]:
        present, found = set(names), _spelled_as(wanted, names)
        if missing := [name for name in found if name not in present]:
            matched = set(found)
            raise InputError(
                f"{self.path} lacks the {role} column{'s' * (len(missing) > 1)} {listed(missing)}. "
                + suggest(missing[0], names, matched)
            )
        return found

    def _by_position(self, names: list[str]) -> list[str]:
        count = self.schema.n_features
        named = [name for name in names if not is_unnamed(name) and name not in self.kept]
        if named in ([str(n + first) for n in range(len(named))] for first in (0, 1)):
            features = named
        elif named and all(map(_NUMBER_FOR_NAME.fullmatch, named)):
            raise InputError(f"{self.path} starts with numbers. Add a header row of column names.")
        else:
            labels = set(self.schema.label_names)
            features = [name for name in named if name not in labels]
        if len(features) != count:
            raise InputError(
                f"The model takes {count:,} features by position, but {self.path} has "
                f"{len(features):,} columns besides labels and those in --keep."
            )
        return features

    def table_block(self, rows: Rows) -> InputBlock:
        if not self.features:
            self.choose(rows.names)
        self.differences.watch_for_empty(rows, self.features)
        return InputBlock(
            self.table_features(rows), self.kept_columns(rows), self.table_labels(rows), None
        )

    def table_features(self, rows: Rows) -> Any:
        schema = self.schema
        if schema.kinds:
            kinds = dict(zip(self.features, schema.kinds, strict=True))
            X = feature_frame(rows, kinds, self.numbers).set_axis(schema.feature_names, axis=1)
            if schema.units is not None:
                self._compare_units(X, schema.units)
            return X
        if not schema.codings:
            return self.numbers.read(rows, self.features)
        codings = [schema.codings.get(name) for name in schema.feature_names or ()]
        numeric = [at for at, coding in enumerate(codings) if coding is None]
        X = np.empty((len(rows), len(codings)))
        X[:, numeric] = self.numbers.read(rows, [self.features[at] for at in numeric])
        for at, coding in enumerate(codings):
            if coding is not None:
                cells = categories(rows, self.features[at])
                codes = self.codes(self.features[at], list(cells.categories), coding)
                X[:, at] = np.append(codes, np.nan)[cells.codes]
        return X

    def _compare_units(self, X: pd.DataFrame, trained: dict[str, str]) -> None:
        for spelled, name in zip(self.features, X.columns, strict=True):
            now, then = self.numbers.units.get(spelled, ""), trained.get(name, "")
            if now != then:
                self.differences.compare_unit(spelled, X[name], now, then)

    def codes(self, name: str, values: list[str], coding: list[str]) -> np.ndarray:
        """Each value's position in the training file's declaration, or NaN if it was not there."""
        known = {category_name(value): code for code, value in enumerate(coding)}
        known |= {value: code for code, value in enumerate(coding)}
        codes = np.array([known.get(v, known.get(category_name(v), np.nan)) for v in values])
        self.differences.unseen_values(name, values, codes)
        return codes

    def kept_columns(self, rows: Rows) -> pd.DataFrame:
        if not self.kept:
            return pd.DataFrame(index=range(len(rows)))
        return rows.table.select(self.kept).to_pandas(types_mapper=pd.ArrowDtype)

    def table_labels(self, rows: Rows) -> np.ndarray | None:
        schema = self.schema
        if not self.labels:
            return None
        if self.label_columns != [schema.tags_column]:
            names = self.label_columns if self.labels == "all" else schema.label_names
            Y = label_columns(replace(rows, names=self.label_columns), names)
            if self.labels == "all":
                check_blank_for_no(rows, Y, names)
            return Y
        known, separator = set(schema.label_names), self.dialect.tag_separator
        tags = read_tags(rows, self.label_columns[0], separator, known, schema.tag_separator)
        self.differences.unseen_labels(set(tags.names) - known)
        return self.from_listed(tags.matrix(rows, schema.label_names))

    def from_listed(self, Y: np.ndarray) -> np.ndarray:
        """Labels from a format that lists only those that apply."""
        return Y if self.labels == "all" else np.where(Y == 1, 1.0, np.nan)


def spans(count: int, size: int) -> Iterator[tuple[int, int, float]]:
    for start in range(0, count, size):
        stop = min(count, start + size)
        yield start, stop, stop / count
