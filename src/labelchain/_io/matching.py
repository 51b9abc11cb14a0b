"""Finding a model's features and labels in another file, of the same format or not."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from scipy import sparse

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown
from labelchain._io.arff import recoded
from labelchain._io.arff_header import Attribute
from labelchain._io.arff_labels import label_values
from labelchain._io.arff_rows import Arff
from labelchain._io.differences import Differences
from labelchain._io.feature_frame import categories, category_name, feature_frame
from labelchain._io.label_matrix import check_label_count
from labelchain._io.libsvm import Libsvm
from labelchain._io.numbers import NumberReader
from labelchain._io.options import Columns, Dialect, select_columns, suggest
from labelchain._io.rows import Rows, is_unnamed, tidy
from labelchain._io.schema import Schema
from labelchain._io.table import check_blank_for_no
from labelchain._io.table_labels import label_columns, read_tags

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
            self._table_features(rows), self._kept(rows), self._table_labels(rows), None
        )

    def _table_features(self, rows: Rows) -> Any:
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
                codes = self._codes(self.features[at], list(cells.categories), coding)
                X[:, at] = np.append(codes, np.nan)[cells.codes]
        return X

    def _compare_units(self, X: pd.DataFrame, trained: dict[str, str]) -> None:
        for spelled, name in zip(self.features, X.columns, strict=True):
            now, then = self.numbers.units.get(spelled, ""), trained.get(name, "")
            if now != then:
                self.differences.compare_unit(spelled, X[name], now, then)

    def _codes(self, name: str, values: list[str], coding: list[str]) -> np.ndarray:
        """Each value's position in the training file's declaration, or NaN if it was not there."""
        known = {category_name(value): code for code, value in enumerate(coding)}
        known |= {value: code for code, value in enumerate(coding)}
        codes = np.array([known.get(v, known.get(category_name(v), np.nan)) for v in values])
        self.differences.unseen_values(name, values, codes)
        return codes

    def _kept(self, rows: Rows) -> pd.DataFrame:
        if not self.kept:
            return pd.DataFrame(index=range(len(rows)))
        return rows.table.select(self.kept).to_pandas(types_mapper=pd.ArrowDtype)

    def _table_labels(self, rows: Rows) -> np.ndarray | None:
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
        return self._listed(tags.matrix(rows, schema.label_names))

    def _listed(self, Y: np.ndarray) -> np.ndarray:
        """Labels from a format that lists only those that apply."""
        return Y if self.labels == "all" else np.where(Y == 1, 1.0, np.nan)

    def arff_blocks(self, arff: Arff, size: int) -> Iterator[InputBlock]:
        needed = self.choose(arff.names)
        column_of = {name: column for column, name in enumerate(arff.names)}
        features = [column_of[name] for name in self.features]
        lookups = self._arff_lookups([arff.attributes[column] for column in features])
        X = None if lookups is None else recoded(arff, features, lookups)
        has_tags = self.label_columns == [self.schema.tags_column]
        if X is not None:
            needed = list(dict.fromkeys(self.kept + self.label_columns * has_tags))
        for start, stop, done in _spans(len(arff.lines), size):
            part = replace(arff, cells=arff.cells[start:stop], lines=arff.lines[start:stop])
            rows = _as_rows(part, [column_of[name] for name in needed])
            Y = self._table_labels(rows) if has_tags else self._arff_labels(part, column_of)
            block = self._table_features(rows) if X is None else X[start:stop]
            yield InputBlock(block, self._kept(rows), Y, done)

    def _arff_lookups(self, attributes: list[Attribute]) -> dict[int, np.ndarray] | None:
        """The training codes of each nominal value, or None if the cells need reading as text."""
        if self.schema.kinds:
            return None
        lookups = {}
        names = self.schema.feature_names or self.features
        for at, (name, attribute) in enumerate(zip(names, attributes, strict=True)):
            coding = self.schema.codings.get(name)
            if coding is not None and attribute.kind != "numeric":
                lookups[at] = self._codes(attribute.name, attribute.values, coding)
            elif attribute.kind == "nominal" and all(map(str.isdecimal, attribute.values)):
                lookups[at] = np.array(list(map(float, attribute.values)))
            elif coding is not None or attribute.kind != "numeric":
                return None
        return lookups

    def _arff_labels(self, arff: Arff, column_of: dict[str, int]) -> np.ndarray | None:
        if not self.labels:
            return None
        known = label_values(arff, [column_of[name] for name in self.label_columns])
        if self.labels == "all":
            return known
        check_label_count(self.path, len(known), len(self.schema.label_names))
        Y = np.full((len(known), len(self.schema.label_names)), np.nan)
        Y[:, np.isin(self.schema.label_names, self.label_columns)] = known
        return Y

    def libsvm_blocks(self, file: Libsvm, size: int) -> Iterator[InputBlock]:
        schema = self.schema
        X, Y = self._libsvm_features(file), None
        if self.labels:
            numbered = all(name.isdecimal() and len(name) < 19 for name in schema.label_names)
            numbers = list(map(int, schema.label_names)) if numbered else None
            numbers = numbers or list(range(len(schema.label_names)))
            self.differences.unseen_labels(set(file.label_numbers.tolist()) - set(numbers))
            Y = self._listed(file.labels(np.array(numbers)))
        for start, stop, done in _spans(X.shape[0], size):
            block = X[start:stop]
            if schema.kinds:
                block = pd.DataFrame(block.toarray(), columns=schema.feature_names)
            kept = pd.DataFrame(index=range(stop - start))
            yield InputBlock(block, kept, None if Y is None else Y[start:stop], done)

    def _libsvm_features(self, file: Libsvm) -> sparse.csr_matrix:
        schema, count = self.schema, self.schema.n_features
        kinds = zip(schema.feature_names or (), schema.kinds or (), strict=False)
        if words := [*schema.codings, *(name for name, kind in kinds if kind != "numeric")]:
            raise InputError(
                f"{self.path} is LIBSVM text, which cannot hold the model's feature "
                f"{shown(words[0])}: that is not a number."
            )
        first = file.first_index if schema.first_index is None else schema.first_index
        if first == 1 and file.uses_zero:
            raise InputError(f"{self.path} counts features from 0, and the training file from 1.")
        if (last := file.cells.shape[1] - 1) >= first + count:
            beyond = f"has features up to {last}, and the model to {first + count - 1}."
            if schema.first_index is None:
                raise InputError(f"{self.path} {beyond}")
            self.differences.warn("features", f"{beyond} The rest are left out.")
        elif schema.first_index is None and first == 1 and last < count:
            self.differences.warn(
                "features",
                "is read as counting features from 1. If it counts from 0, as scikit-learn writes, "
                f"add the first line '{file.cells.shape[0]} {count} {len(schema.label_names)}'.",
            )
        return file.features(first, count)


def _spans(count: int, size: int) -> Iterator[tuple[int, int, float]]:
    for start in range(0, count, size):
        stop = min(count, start + size)
        yield start, stop, stop / count


def _as_rows(arff: Arff, columns: list[int]) -> Rows:
    """Some attributes as a table, with nominal values spelled out."""
    arrays = {}
    for column, cells in zip(columns, arff.dense(columns).T, strict=True):
        attribute = arff.attributes[column]
        array = pa.array(cells, from_pandas=True)
        if attribute.kind != "numeric":
            array = pa.array(attribute.values, pa.large_string()).take(array.cast(pa.int64()))
        arrays[attribute.name] = array
    return Rows(arff.path, list(arrays), pa.table(arrays), arff.lines)
