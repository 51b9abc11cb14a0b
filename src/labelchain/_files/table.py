"""From tables' rows to data sets: the role and kind of each column."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._files.audit.features import no_features
from labelchain._files.audit.labels import check_items
from labelchain._files.columns.features import categories, feature_frame, list_kind, read_vectors
from labelchain._files.columns.ids import Items, key_column
from labelchain._files.columns.kinds import AN_ID, DATES, guess_kind, is_id_name
from labelchain._files.columns.labels import StatedLabels, data_columns, stated_labels
from labelchain._files.columns.numbers import NumberReader, fraction_limits
from labelchain._files.columns.pictures import has_pictures, picture_folder
from labelchain._files.columns.review import Log, is_from_predict, log_columns, written_columns
from labelchain._files.columns.times import is_taken_for_time, read_times
from labelchain._files.dataset import ANY_COLUMN, KINDS, Dataset, Schema, Signs, described_dataset
from labelchain._files.exports import added_columns, asked_about
from labelchain._files.options import Dialect, Roles, select_columns
from labelchain._files.paths import above, with_paths
from labelchain._files.rows import Rows, each_column, matches, refuse_unchosen_repeats
from labelchain._util.errors import InputError
from labelchain._util.messages import counted, listed, shown, warn

_ADVICE = ", name the column in --categorical, --text or --ignore, or choose with --features"
_KEEP = " Use --numeric, --categorical or --text to keep a column."
_SERIAL = r"\PN{0,9}[\d.]+"
_KIND_WORDS = {"numeric": "number", "categorical": "category"}
_NOTES = {"group": "group", "ignore": "ignored", "id": "id", "time": "time"}


class TableReader:
    """Reads tables together, so that a column has one role and one kind in all of them.

    `labels_file` is a second table, which holds the labels of the first one's ids.
    """

    def __init__(
        self, tables: Sequence[Rows], roles: Roles, dialect: Dialect, labels_file: Rows | None
    ) -> None:
        self.roles, self.dialect = roles, dialect
        every = [_opened(rows, roles) for rows in (*tables, labels_file) if rows is not None]
        path, names = tables[0].path, _all_names(every)
        self.names = _all_names(every[: len(tables)])
        self.role_of = roles.assign(names, path)
        self.taken = data_columns(self.role_of)
        self.id_column = roles.column("id", names, path)
        unchosen = roles.unchosen(self.names, self.role_of, path)
        ignored = select_columns(roles.ignore, names, "ignore", path)
        hidden = {*ignored, *(unchosen - {*self.role_of})} - self.taken
        self.showable = [name for name in names if name not in hidden and name not in unchosen]
        every = [replace(rows, hidden=hidden) for rows in every]
        self.tables = every[: len(tables)]
        self.labels_file = None if labels_file is None else every[-1]
        if self.labels_file:
            _check_labels_file(self.labels_file, self.role_of, self.id_column)
        tags = [name for name in names if self.role_of.get(name) == "tags"]
        # Where each row answers one question about an item, the item's text serves as its id.
        for rows in self.tables:
            self.id_column = self.id_column or asked_about(rows, tags, self.taken)
        for rows in every:
            refuse_unchosen_repeats(rows.names, self.role_of, rows.path)
            if self.id_column:
                rows.require(self.id_column, "id")
        added = [name for rows in self.tables for name in added_columns(rows, self.taken)]
        added += [name for name in names if {*above(name)} & {*tags}]
        # The notes of the columns that are no features unless they have a role.
        self.unread = dict.fromkeys(added, "ignored: added by a labelling tool")
        self.unread |= dict.fromkeys(unchosen, "ignored")
        # What `_judge` finds: the features' kinds, and why each other column is none.
        self.kinds: dict[str, str] = {}
        self.vector_lengths: dict[str, int] = {}
        self.notes: dict[str, str] = {}
        self.time_column: str | None = None

    def datasets(self, unknown_if_absent: bool = False) -> list[Dataset]:
        """Return a data set for each table, with the same features in all."""
        tables, key = self.tables, self.id_column
        sources = [self.labels_file] if self.labels_file else tables
        stated = [stated_labels(rows, self.role_of, self.dialect, key) for rows in sources]
        self.unread = _written_by_predict(tables, stated, self.taken) | self.unread
        items = [Items.by(rows, key) for rows in tables if key]
        each_column(self.names, lambda name: self._judge(name, items))
        codes = self._codes()
        if not self.kinds:
            raise no_features(tables[0].path, self.notes, codes)
        parts = [
            self._dataset(rows, labels, times, codes, unknown_if_absent)
            for rows, labels, times in zip(tables, stated, self._times(), strict=True)
        ]
        if not key and self.roles.id is None:
            for rows, part in zip(tables, parts, strict=True):
                check_items(rows, part)
        return parts

    def _judge(self, name: str, items: list[Items]) -> None:
        role = "pictures" if self._names_pictures(name) else self.role_of.get(name)
        if role not in (*KINDS, "features") and (role or name in self.unread):
            self.notes[name] = _NOTES.get(role, "label") if role else self.unread[name]
            return
        # An item's text would pass for a category if it counted once for each of its tags.
        merged = [own.filled_cells(name) for own in items if name in own.rows.names]
        cells = _all_cells(merged or self.tables, name)
        kind, reason = (role, "") if role in KINDS else guess_kind(cells, name, bool(role))
        if role == "numeric" and list_kind(cells[name]) == "vector":
            kind = "vector"
        if kind is None:
            self.notes[name] = f"ignored: {reason}"
            if role:
                warn(f"--features: {shown(name)} is ignored: {reason}.{_KEEP}")
            return
        if lacking := [rows.path for rows in self.tables if name not in rows.names]:
            advice = "Add it, or use --ignore or --features."
            raise InputError(f"{lacking[0]} lacks the feature column {shown(name)}. {advice}")
        self.kinds[name] = kind
        if kind == "vector":
            self.vector_lengths[name] = read_vectors(cells, name).shape[1]

    def _names_pictures(self, name: str) -> bool:
        """Whether a column names pictures that exist. If none does, it may be left unread."""
        role, first = self.role_of.get(name), next(t for t in self.tables if name in t.names)
        # A file's name may well identify its rows too.
        is_free = role in (None, "id") and name not in self.unread and name not in first.hidden
        if not is_free and role != "features":
            return False
        folder = picture_folder(first.path, self.dialect.picture_folder)
        found = has_pictures(first, name, folder)
        if found is False and role is None and 2 * len(first[name].unique()) > len(first):
            reason = f"names of pictures that are not in {folder}; see --picture-folder"
            self.unread[name] = f"ignored: {reason}"
        return bool(found)

    def _ignored_as(self, reason: str) -> list[str]:
        return [name for name, note in self.notes.items() if note == f"ignored: {reason}"]

    def _codes(self) -> tuple[str, ...]:
        """The columns of text that were taken for ids, only since they never repeat."""
        ids = [name for name in self._ignored_as(AN_ID) if not is_id_name(name)]
        cells = {name: _all_cells(self.tables, name).strings(name) for name in ids}
        return tuple(name for name in ids if not matches(cells[name], _SERIAL).mean() > 0.5)

    def _times(self) -> Sequence[np.ndarray | None]:
        """Read the column of --time in each table, or else the one column of dates, if it suits."""
        tables, none = self.tables, [None] * len(self.tables)
        named = self.roles.column("time", self.names, tables[0].path)
        dated = self._ignored_as(DATES)
        if not named and (self.roles.time is False or len(dated) != 1):
            return none
        name = named or dated[0]
        try:
            for rows in tables:
                rows.require(name, "time")
            every = read_times(_all_cells(tables, name), name, self.dialect.decimal)
        except InputError:
            if named:
                raise
            return none
        times = np.split(every, np.cumsum(list(map(len, tables)))[:-1])
        if not named and not is_taken_for_time(name, times):
            return none
        details = [f"{count:,} missing, taken as oldest"] if (count := pd.isna(every).sum()) else []
        details += [] if named else ["--no-time undoes it"]
        self.time_column = name
        self.notes[name] = f"time ({'; '.join(details)})" if details else "time"
        return times

    def _dataset(
        self,
        rows: Rows,
        stated: StatedLabels,
        times: np.ndarray | None,
        codes: tuple[str, ...],
        unknown_if_absent: bool,
    ) -> Dataset:
        dialect, key = self.dialect, self.id_column
        numbers = NumberReader(dialect.decimal, advice=_ADVICE)
        folder = picture_folder(rows.path, dialect.picture_folder)
        X = feature_frame(rows, self.kinds, numbers, lengths=self.vector_lengths, folder=folder)
        group = next((name for name, role in self.role_of.items() if role == "group"), None)
        grouped = rows
        if key:
            items = Items.by(rows, key)
            if self.labels_file:
                stated = stated.joined(Items.by(self.labels_file, key), items, unknown_if_absent)
                stated = stated.reviewed(Log.of(rows, self.taken, dialect.decimal))
            else:
                stated = stated.merged(items)
            X, times = items.agreed(X), items.largest(times)
            if group in rows.names:
                items.agreed(pd.DataFrame({group: categories(rows, group)}))
                grouped = items.filled_cells(group)
        groups = key_column(grouped, group, "group") if group else None
        headerless = dialect.header is False
        if not headerless:
            _warn_of_no_header(rows, stated)
        is_all_shown = self.roles.ignore is None and self.roles.features is None
        not_shown = {*self.taken, *self.kinds, ANY_COLUMN}
        showable = [str(name) for name in self.showable if name not in not_shown]
        schema = Schema(
            n_features=len(self.kinds),
            feature_names=list(map(str, self.kinds)),
            kinds=list(self.kinds.values()),
            decimal=numbers.decimal,
            units=numbers.units,
            fraction_limits=fraction_limits(X, numbers.units),
            named_classes=[name for name in stated.classes if name in rows.class_names],
            header_rows=dialect.header_rows,
            id_column=key,
            hides_id=key in rows.hidden,
            shown_columns=[ANY_COLUMN] if is_all_shown else showable,
            likely_id=next(iter(self._ignored_as(AN_ID)), None),
            time_column=self.time_column,
            vector_lengths=self.vector_lengths,
            headerless_width=len(rows.names) if headerless else None,
            headerless_separator=rows.separator if headerless else None,
            **stated.schema_fields(dialect.label_map),
        )
        notes = self.notes | stated.notes | feature_notes(X, schema)
        notes = {str(name): notes[name] for name in [*rows.names, *stated.notes]}
        more = {"groups": groups, "notes": notes, "times": times, "review_weights": stated.weights}
        signs = Signs(stated.has_blank_tags, codes)
        return described_dataset(schema, X, stated.with_classes(), _signs=signs, **more)


def _opened(rows: Rows, roles: Roles) -> Rows:
    """Objects give way to their members, unless they are read as one cell, or not at all."""
    whole = [*roles.stated("tags", "text", "categorical", "ignore"), *added_columns(rows, ())]
    return with_paths(rows, roles.stated(), whole)


def _all_names(tables: Sequence[Rows]) -> list[str]:
    return list(dict.fromkeys(name for rows in tables for name in rows.names))


def _check_labels_file(labels: Rows, role_of: dict[str, str], id_column: str | None) -> None:
    if id_column is None:
        raise InputError("--labels-file needs --id, the column that both files have.")
    for name, role in role_of.items():
        if role in ("labels", "tags", "targets"):
            labels.require(name, role)


def _written_by_predict(
    tables: Sequence[Rows], stated: Sequence[StatedLabels], taken: set[str]
) -> dict[str, str]:
    """Return the notes of the columns that tables only have because `predict` wrote them."""
    labels = {name for own in stated for name in own.names}
    labels |= {f"{n}={one}" for own in stated for n, cells in own.classes.items() for one in cells}
    written = {name: None for rows in tables for name in written_columns(rows, taken, labels)}
    plain = {n for rows in tables if not is_from_predict(rows.names, taken) for n in rows.names}
    notes = {name: "ignored: written by predict" for name in written if name not in plain}
    return notes | dict.fromkeys(log_columns(written, taken).values(), "review log")


def _all_cells(tables: Sequence[Rows], name: str) -> Rows:
    """One column of all the tables that have it, so that it is judged once."""
    having = [rows for rows in tables if name in rows.names]
    if len(having) == 1:
        return having[0]
    columns = [rows[name] for rows in having]
    if len({column.type for column in columns}) > 1:
        if nested := [rows for rows in having if pa.types.is_nested(rows[name].type)]:
            return max(nested, key=lambda rows: list_kind(rows[name]) != "empty")
        columns = [rows.strings(name) for rows in having]
    places = np.concatenate([rows.places for rows in having])
    where = Path(" or ".join(str(rows.path) for rows in having))
    table = pa.table({name: pa.concat_arrays(columns)})
    return replace(having[0], path=where, table=table, places=places)


def _warn_of_no_header(rows: Rows, stated: StatedLabels) -> None:
    """`--tags 2` also finds a first row whose own tag is 2."""
    values = {name: set(cells) for name, cells in stated.classes.items()}
    if column := stated.style.get("tags_column"):
        values[column] = set(stated.names)
    if both := [name for name, cells in values.items() if name.isdecimal() and name in cells]:
        found = f"{listed(both)} is a column's name and one of its values"
        warn(f"{rows.path}: {found}. If the first row is data, use --no-header.")


def feature_notes(X: pd.DataFrame, schema: Schema) -> dict[str, str]:
    """Say how each feature column was read."""
    notes = {}
    for name, kind in zip(schema.feature_names or (), schema.kinds or (), strict=True):
        if kind == "vector":
            notes[name] = f"{schema.vector_lengths[name]:,} numbers"
            continue
        details = [counted(value=len(X[name].cat.categories))] if kind == "categorical" else []
        if missing := int(X[name].isna().sum()):
            details.append(f"{missing:,} missing")
        word = _KIND_WORDS.get(kind, kind)
        notes[name] = f"{word} ({', '.join(details)})" if details else word
    return notes
