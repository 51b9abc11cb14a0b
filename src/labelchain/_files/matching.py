"""Finding a model's features and labels in another file, and how that file differs."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._files.cells import not_plain, without_padding
from labelchain._files.columns.features import categories, feature_frame
from labelchain._files.columns.ids import filled_from_above
from labelchain._files.columns.labels import (
    checked_tags,
    class_column,
    human_answers,
    label_columns,
    tag_matrix,
)
from labelchain._files.columns.numbers import NumberReader, check_unit
from labelchain._files.columns.pictures import picture_folder
from labelchain._files.columns.review import check_reviewed, columns_to_check
from labelchain._files.columns.tags import TagStyle
from labelchain._files.dataset import Schema
from labelchain._files.exports import VERDICT_COLUMNS
from labelchain._files.labels import LabelMap, check_label_count, laid_out, with_classes
from labelchain._files.options import Columns, Dialect, patterns, select_columns, suggest
from labelchain._files.paths import above, with_paths
from labelchain._files.rows import (
    Request,
    Rows,
    category_name,
    is_unnamed,
    numbered_names,
    refuse_unchosen_repeats,
    tidy,
)
from labelchain._files.tidying import Tidying
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn

_NUMBER_FOR_NAME = re.compile(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")


@dataclass(frozen=True)
class InputBlock:
    """Consecutive rows of a file, and the fraction of the file that is `done` with them.

    `kept` has the columns of `--keep`, and `given` the labels that the file states.
    """

    X: Any
    kept: pd.DataFrame
    given: np.ndarray | None
    done: float | None
    # The rows' ids, if the file has the column that told the training rows apart.
    ids: pa.Array | None = None

    def part(self, start: int, stop: int) -> "InputBlock":
        X = self.X[start:stop]
        return InputBlock(
            X.reset_index(drop=True) if isinstance(X, pd.DataFrame) else X,
            self.kept[start:stop].reset_index(drop=True),
            None if self.given is None else self.given[start:stop],
            self.done,
            None if self.ids is None else self.ids[start:stop],
        )


class Matcher:
    """Turns one file's rows into blocks.

    `labels` is "all" where the file states every row's label set, and "some" where it states
    only what is known: a label that it leaves out is then unknown, not 0. With None, no labels
    are read, nor with "elsewhere", where another file has them.
    """

    def __init__(
        self,
        path: Path,
        schema: Schema,
        dialect: Dialect,
        keep: Columns,
        labels: str | None,
        *,
        opens_paths: bool = True,
    ) -> None:
        self.path = path
        self.schema = schema
        self.keep = keep
        self.labels = labels
        # An option that is not given is as it was for the training file.
        header = dialect.header if dialect.header is not None else not schema.headerless_width
        self._added_codes = {*dialect.label_map} - {*(schema.label_map or ())}
        self.dialect = replace(
            dialect,
            header=header,
            label_map=LabelMap({**(schema.label_map or {}), **dialect.label_map}),
            label_threshold=dialect.label_threshold or schema.label_threshold,
            tidying=Tidying.of(schema),
        )
        self.numbers = NumberReader(dialect.decimal, schema.decimal)
        # What the names of pictures count from. Without it, no text is opened as a path.
        self.folder = picture_folder(path, dialect.picture_folder) if opens_paths else None
        # The file's own spelling of the columns that it has, which `choose` finds.
        self.features: list[str] = []
        self.kept: list[str] = []
        self.label_columns: dict[str, str] = {}
        self.tags_columns: list[str] = []
        self.id_column: str | None = None
        self.row_id: str | None = None
        self.time_column: str | None = None
        # Of the rows last read: their cells, their weights in a review log, and their new labels.
        self.rows: Rows | None = None
        self.weights: np.ndarray | None = None
        self.new_labels: set[tuple[int, str]] = set()
        self._row_above: Rows | None = None
        # How many rows have been read, and the features that were empty in all of them.
        self._n_rows, self._empty = 0, list[str]()
        self._warned_of: set[tuple[str, str]] = set()
        # The columns that were found inside others.
        self._paths: set[str] = set()

    @property
    def reads_labels(self) -> bool:
        return self.labels in ("all", "some")

    def request(self) -> Request:
        """Ask for the whole file, with what the training file tells of its layout."""
        return Request(
            self.path,
            self.dialect,
            choose=self.needed,
            tags=self.schema.tags_columns,
            features=self.schema.feature_names or (),
            usual_header_rows=self.schema.header_rows,
            usual_separator=self.schema.headerless_separator,
        )

    def needed(self, names: list[str]) -> list[str]:
        """Return the columns to decode: all, if only their cells can show the model's paths."""
        return names if self._missing_paths(names) else self.choose(names)

    def _missing_paths(self, names: list[str]) -> list[str]:
        schema, present = self.schema, {*map(str.casefold, names)}
        wanted = [*(schema.feature_names or ()), *patterns(self.keep), schema.row_id]
        if self.labels is not None:
            wanted += [*schema.targets, *schema.written_labels, *schema.tags_columns]
            wanted += [schema.time_column]
        paths = (name for name in wanted if name and "." in name and name.casefold() not in present)
        return [path for path in paths if present.intersection(above(path.casefold()))]

    def with_paths(self, rows: Rows) -> Rows:
        """Add the model's paths. One that earlier rows had, and these lack, is empty."""
        if not (missing := self._missing_paths(rows.names)):
            return rows
        opened = with_paths(rows, missing)
        table, lacking = opened.table, self._paths - {*opened.names}
        for name in lacking:
            table = table.append_column(name, pa.nulls(len(rows), pa.string()))
        self._paths |= {*opened.names} - {*rows.names}
        return replace(opened, table=table, names=[*opened.names, *lacking])

    def choose(self, names: list[str]) -> list[str]:
        """Match the file's columns, and return those that are needed."""
        schema = self.schema
        named = {*patterns(self.keep)}
        keepable = [name for name in names if name not in self._paths or name in named]
        self.kept = select_columns(self.keep, keepable, "keep", self.path)
        if self.dialect.header is False and names == numbered_names(len(names)):
            self.features = self._without_header(names)
        elif schema.feature_names is None:
            self.features = self._by_position(names)
        else:
            self.features = self._by_name(schema.feature_names, names, "feature")
        # By position, a header of 0, 1, 2 names features, even if labels have such names too.
        taken = set(self.features)
        if self.reads_labels:
            self.choose_labels([name for name in names if name not in taken])
        is_whole = self.labels in ("all", "elsewhere")
        optional = schema.id_column, schema.row_id, schema.time_column if is_whole else None
        found = (name and spelled_as([name], names)[0] for name in optional)
        self.id_column, self.row_id, self.time_column = (n if n in names else None for n in found)
        used = dict.fromkeys([*self.features, *self.label_columns.values(), *self.tags_columns])
        refuse_unchosen_repeats(names, used, self.path)
        verdicts = [name for name in names if self.reads_labels and name.lower() in VERDICT_COLUMNS]
        logged = columns_to_check(names, used, schema.binary_labels) if is_whole else ()
        others = filter(None, [self.row_id, self.time_column])
        return list(dict.fromkeys([*used, *self.kept, *verdicts, *logged, *others]))

    def warn_once(self, kind: str, message: str, column: str = "") -> None:
        """Say how the file differs from the training file: once, however many blocks it has."""
        if (kind, column) not in self._warned_of:
            self._warned_of.add((kind, column))
            warn(f"{self.path} {message}")

    def warn_of_empty_features(self) -> None:
        if self._empty and self._n_rows > 1:
            warn(f"{self.path} has no value in any row for {listed(self._empty)}.")

    def warn_of_unused_map(self) -> None:
        """To repeat the training file's map is no mistake."""
        if self._added_codes:
            self.dialect.label_map.warn_if_unused(self.path)

    def choose_labels(self, names: list[str]) -> None:
        """Find the labels, which are in the model's tags columns or else in a column each."""
        schema, present = self.schema, set(names)
        self.tags_columns = [n for n in spelled_as(schema.tags_columns, names) if n in present]
        wanted = schema.targets if self.tags_columns else schema.label_names
        either = wanted if self.tags_columns else [*wanted, *schema.renamed_tags]
        spelled = zip(either, spelled_as(either, names), strict=True)
        self.label_columns = {name: own for name, own in spelled if own in present}
        if self.labels == "all":
            needed = [name for name in wanted if name not in schema.implied_labels]
            needed = [old for name in needed for old in self._sources(name)]
            if self.tags_columns or not {*needed} <= {*self.label_columns}:
                self._by_name(schema.tags_columns, names, "tags")
            self._by_name(needed, names, "label")
        elif not self.label_columns and not self.tags_columns:
            lacking = schema.targets + schema.tags_columns if schema.tags_column else wanted
            self.warn_once("labels", f"gives no labels: it has no column {listed(lacking)}.")

    def _sources(self, label: str) -> list[str]:
        """A label that was renamed has a column of its own, or one for each of its old names."""
        old = [name for name, own in self.schema.renamed_tags.items() if label in own]
        return [label] if label in self.label_columns or not old else old

    def _without_header(self, names: list[str]) -> list[str]:
        """With no names to go by, a column more or less would shift the others unnoticed."""
        schema = self.schema
        width, features = schema.headerless_width, schema.feature_names or []
        lacks_only_labels = width and len(names) < width and features == names[: len(features)]
        if len(names) == width or lacks_only_labels:
            return self._by_name(features, names, "feature")
        others = [name for name in names if name not in self.kept]
        for candidates in (names, others):
            if len(candidates) == schema.n_features and self.labels != "all":
                return candidates
        trained = f"the training file's {width:,} columns, or only " if width else ""
        raise InputError(
            f"{self.path} has no header and {len(names):,} columns. It needs {trained}the "
            f"{schema.n_features:,} features in their order; a file with a header needs --header."
        )

    def _by_name(self, wanted: list[str], names: list[str], role: str) -> list[str]:
        present, found = set(names), spelled_as(wanted, names)
        if missing := [name for name in found if name not in present]:
            columns = "columns" if len(missing) > 1 else "column"
            advice = suggest(missing[0], names, set(found))
            raise InputError(f"{self.path} lacks the {role} {columns} {listed(missing)}. {advice}")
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

    def table_block(self, rows: Rows, fills_from_above: bool = False) -> InputBlock:
        """With `fills_from_above`, a row that repeats an id takes its blanks from the row above."""
        rows = self.with_paths(rows)
        if not self.features:
            self.choose(rows.names)
        candidates = self._empty if self._n_rows else self.features
        self._empty = [name for name in candidates if rows[name].null_count == len(rows)]
        self._n_rows += len(rows)
        if self.id_column and self.schema.hides_id:
            rows = replace(rows, hidden=[self.id_column])
        self.rows = filled = rows
        if fills_from_above and self.id_column:
            filled = filled_from_above(rows, self._row_above, self.id_column, self.features)
            self._row_above = filled.part(len(rows) - 1, len(rows))
        X = self.table_features(filled)
        ids = without_padding(rows[self.row_id]) if self.row_id else None
        return InputBlock(X, self.kept_columns(rows), self.table_labels(rows), None, ids)

    def table_features(self, rows: Rows) -> Table:
        X = self._features(rows)
        self.check_units(X)
        return X

    def check_units(self, X: Table) -> None:
        """Compare the units of the rows that were read last with those of training."""
        schema, found = self.schema, self.numbers.units
        if not (found or schema.units):
            return
        names = schema.feature_names or self.features
        for spelled, name in zip(self.features or names, names, strict=True):
            if spelled in found or name in (schema.units or ()):
                numbers = X[name] if isinstance(X, pd.DataFrame) else []
                check_unit(self.path, name, numbers, found.get(spelled, ""), schema)

    def _features(self, rows: Rows) -> Table:
        schema = self.schema
        for name in rows.objects.keys() & self.features:
            if not schema.kinds or schema.kinds[self.features.index(name)] != "pictures":
                raise not_plain(self.path, name, "a path, bytes or a picture")
        if schema.kinds:
            kinds = dict(zip(self.features, schema.kinds, strict=True))
            return feature_frame(
                rows, kinds, self.numbers, schema.feature_names, schema.vector_lengths, self.folder
            )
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

    def codes(self, name: str, values: list[str], coding: list[str]) -> np.ndarray:
        """Each value's position in the training file's declaration, or NaN if it was not there."""
        known = {category_name(value): code for code, value in enumerate(coding)}
        known |= {value: code for code, value in enumerate(coding)}
        codes = np.array([known.get(v, known.get(category_name(v), np.nan)) for v in values])
        if unseen := list(compress(values, np.isnan(codes))):
            found = f"has values of {shown(name)} that training lacked"
            self.warn_once("values", f"{found}: {listed(unseen, 3)}. They count as missing.", name)
        return codes

    def kept_columns(self, rows: Rows) -> pd.DataFrame:
        if not self.kept:
            return pd.DataFrame(index=range(len(rows)))
        kept = pa.table({name: without_padding(rows[name]) for name in self.kept})
        return kept.to_pandas(types_mapper=pd.ArrowDtype)

    def table_labels(self, rows: Rows) -> np.ndarray | None:
        if not self.reads_labels:
            return None
        columns, is_whole = [*self.label_columns.values(), *self.tags_columns], self.labels == "all"
        rows, label_map, self.weights = human_answers(
            rows, columns, self.tags_columns, {*columns, *self.features}, self.dialect, is_whole
        )
        if self.tags_columns:
            Y = self._tags(rows, label_map)
        else:
            stated = self.stated_labels()
            Y = label_columns(rows, list(stated.values()), label_map, is_whole=is_whole)
            Y = self.in_model_order(Y, list(stated))
        if is_whole and (names := self.schema.binary_labels):
            check_reviewed(rows, Y, names, are_tags=bool(self.tags_columns))
        return self.with_targets(rows, Y)

    def stated_labels(self) -> dict[str, str]:
        """The binary labels that have a column, and the file's names for them."""
        found = self.label_columns
        return {name: found[name] for name in self.schema.written_labels if name in found}

    def in_model_order(self, Y: np.ndarray, names: list[str]) -> np.ndarray:
        """Spread labels as a file names them over all of the model's, and set their ancestors."""
        schema, own = self.schema, {name: at for at, name in enumerate(self.schema.binary_labels)}
        names, Y = self.dialect.tidying.merged(names, Y)
        names, Y = [name for name in names if name in own], Y[:, [name in own for name in names]]
        if self.labels == "all":
            return laid_out(Y, names, schema.binary_labels, schema.hierarchy, self.path)
        check_label_count(self.path, len(Y), len(schema.binary_labels))
        full = np.full((len(Y), len(schema.binary_labels)), np.nan)
        full[:, [own[name] for name in names]] = Y
        return full

    def with_targets(self, rows: Rows, Y: np.ndarray) -> np.ndarray:
        found = self.label_columns
        classes = [
            class_column(rows, found[name], self.dialect.tidying, name in self.schema.named_classes)
            if name in found
            else np.full(len(rows), None)
            for name in self.schema.targets
        ]
        return with_classes(classes, Y) if classes else Y

    def _tags(self, rows: Rows, label_map: LabelMap) -> np.ndarray:
        schema, names = self.schema, self.schema.binary_labels
        style = TagStyle(
            separator=self.dialect.tag_separator,
            label_map=label_map,
            tidying=self.dialect.tidying,
            known=set(schema.written_labels),
            usual_separator=schema.tag_separator,
            by_position=schema.tags_by_position,
        )
        read = checked_tags(rows, self.tags_columns, style)
        self.found_new({pair for tags in read.values() for pair in tags.outside({*names})})
        if self.labels != "all":
            return np.fmax.reduce([t.matrix(rows, names, np.nan, np.nan) for t in read.values()])
        Y = tag_matrix(rows, read, names, label_map, self.id_column)
        return laid_out(Y, names, names, schema.hierarchy, self.path) if schema.hierarchy else Y

    def found_new(self, pairs: set[tuple[int, str]]) -> None:
        """Keep each (row, label) that the model lacks, unless the user would have dropped it.

        Whoever reads a whole file counts those rows, and warns.
        """
        counts, tidying = Counter(label for _, label in pairs), self.dialect.tidying
        names = {n for n, count in counts.items() if count >= tidying.min_count}
        names -= tidying.dropped_among(names)
        self.new_labels = {pair for pair in pairs if pair[1] in names}
        if names and self.labels != "all":
            found = f"has labels that training lacked, which are left out: {listed(sorted(names))}."
            self.warn_once("labels", found)


def spelled_as(wanted: list[str], names: list[str]) -> list[str]:
    """Find names in a header. Letter case may differ, where that leaves no doubt."""
    present = set(names)
    asked = Counter(tidy(name).casefold() for name in wanted)
    offered = Counter(map(str.casefold, names))
    spelling = {name.casefold(): name for name in names}

    def spelled(name: str) -> str:
        key = tidy(name).casefold()
        return spelling[key] if asked[key] == offered[key] == 1 else tidy(name)

    return [name if name in present else spelled(name) for name in wanted]
