"""From tables' rows to data sets: the role and kind of each column."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._files.audit.features import no_features
from labelchain._files.audit.labels import check_items
from labelchain._files.columns.features import categories, feature_frame, list_kind, read_vectors
from labelchain._files.columns.ids import Items, key_column, matched
from labelchain._files.columns.kinds import AN_ID, DATES, guess_kind, is_id_name
from labelchain._files.columns.labels import StatedLabels, data_columns, stated_labels
from labelchain._files.columns.numbers import NumberReader, fraction_limits
from labelchain._files.columns.pictures import has_pictures, picture_folder
from labelchain._files.columns.review import Log, log_columns, written_columns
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
_LABEL_ROLES = ("labels", "tags", "targets")
_NOTES = {"group": "group", "ignore": "ignored", "id": "id", "time": "time"}


@dataclass(frozen=True)
class LabelsFile:
    """A second table, which holds the labels of the first one's ids."""

    rows: Rows
    unknown_if_absent: bool = False


@dataclass(frozen=True)
class _Plan:
    """What each column is for, in all the tables."""

    role_of: dict[str, str]
    id_column: str | None
    kinds: dict[str, str]
    vector_lengths: dict[str, int]
    notes: dict[str, str]
    # The columns of text that were taken for ids, only since they never repeat.
    codes: list[str]
    shown_columns: list[str] = field(default_factory=lambda: [ANY_COLUMN])
    time_column: str | None = None


def table_datasets(
    tables: Sequence[Rows], roles: Roles, dialect: Dialect, labels_file: LabelsFile | None = None
) -> list[Dataset]:
    """Read each table, with the same features in all."""
    path, tables = tables[0].path, [_opened(rows, roles) for rows in tables]
    labels_file = labels_file and replace(labels_file, rows=_opened(labels_file.rows, roles))
    names = _all_names([*tables, labels_file.rows] if labels_file else tables)
    role_of = roles.assign(names, path)
    id_column = roles.id_column(names, path)
    unchosen = roles.unchosen(_all_names(tables), role_of, path)
    taken = data_columns(role_of)
    ignored = select_columns(roles.ignore, names, "ignore", path)
    hidden = {*ignored, *(unchosen - {*role_of})} - taken
    tables = [replace(rows, hidden=hidden) for rows in tables]
    every = list(tables)
    if labels_file:
        labels_file = replace(labels_file, rows=replace(labels_file.rows, hidden=hidden))
        every.append(labels_file.rows)
        _check_labels_file(labels_file.rows, role_of, id_column)
    tags = [name for name in names if role_of.get(name) == "tags"]
    # Where each row answers one question about an item, the item's text serves as its id.
    id_column = id_column or next(filter(None, (asked_about(t, tags, taken) for t in tables)), None)
    for rows in every:
        refuse_unchosen_repeats(rows.names, role_of, rows.path)
        if id_column:
            rows.require(id_column, "id")
    sources = [labels_file.rows] if labels_file else tables
    stated = [stated_labels(rows, role_of, dialect, id_column) for rows in sources]
    added = [name for rows in tables for name in added_columns(rows, taken)]
    added += [name for name in names if {*above(name)} & {*tags}]
    unread = dict.fromkeys(added, "ignored: added by a labelling tool")
    unread |= dict.fromkeys(unchosen, "ignored")
    unread = _written_by_predict(tables, stated, role_of) | unread
    plan = _plan(tables, role_of, id_column, unread, dialect)
    plan, times = _with_times(plan, tables, roles, dialect)
    if roles.ignore is not None or roles.features is not None:
        not_shown = {*hidden, *unchosen, *taken, *plan.kinds, ANY_COLUMN}
        plan = replace(plan, shown_columns=[str(name) for name in names if name not in not_shown])
    parts = [
        _dataset(rows, labels, own_times, plan, dialect, labels_file)
        for rows, labels, own_times in zip(tables, stated, times, strict=True)
    ]
    for rows, part in zip(tables, parts, strict=True) if not id_column and roles.id is None else ():
        check_items(rows, part)
    return parts


def _opened(rows: Rows, roles: Roles) -> Rows:
    """Objects give way to their members, unless they are read as one cell, or not at all."""
    whole = [*roles.stated("tags", "text", "categorical", "ignore"), *added_columns(rows, ())]
    return with_paths(rows, roles.stated(), whole)


def _written_by_predict(
    tables: Sequence[Rows], stated: Sequence[StatedLabels], role_of: dict[str, str]
) -> dict[str, str]:
    """Return the notes of the columns that only review logs have, since they are logs."""
    taken, labels = data_columns(role_of), {name for own in stated for name in own.names}
    labels |= {f"{n}={one}" for own in stated for n, cells in own.classes.items() for one in cells}
    written = {name: None for rows in tables for name in written_columns(rows, taken, labels)}
    plain = {n for rows in tables if not log_columns(rows.names, taken) for n in rows.names}
    notes = {name: "ignored: written by predict" for name in written if name not in plain}
    return notes | dict.fromkeys(log_columns(written, taken).values(), "review log")


def _with_times(
    plan: _Plan, tables: Sequence[Rows], roles: Roles, dialect: Dialect
) -> tuple[_Plan, Sequence[np.ndarray | None]]:
    """Read the column of --time in each table, or else the one column of dates, if it will do."""
    named, none = roles.time_column(_all_names(tables), tables[0].path), [None] * len(tables)
    dated = [name for name, note in plan.notes.items() if note == f"ignored: {DATES}"]
    if not named and (roles.time is False or len(dated) != 1):
        return plan, none
    name = named or dated[0]
    try:
        for rows in tables:
            rows.require(name, "time")
        every = read_times(_all_cells(tables, name), name, dialect.decimal)
    except InputError:
        if named:
            raise
        return plan, none
    times = np.split(every, np.cumsum(list(map(len, tables)))[:-1])
    if not named and not is_taken_for_time(name, times):
        return plan, none
    details = [f"{count:,} missing, taken as oldest"] if (count := pd.isna(every).sum()) else []
    details += [] if named else ["--no-time undoes it"]
    note = f"time ({'; '.join(details)})" if details else "time"
    return replace(plan, time_column=name, notes=plan.notes | {name: note}), times


def _all_names(tables: Sequence[Rows]) -> list[str]:
    return list(dict.fromkeys(name for rows in tables for name in rows.names))


def _check_labels_file(labels: Rows, role_of: dict[str, str], id_column: str | None) -> None:
    if id_column is None:
        raise InputError("--labels-file needs --id, the column that both files have.")
    for name, role in role_of.items():
        if role in _LABEL_ROLES:
            labels.require(name, role)


def joined_labels(
    stated: StatedLabels, items: Items, labels_file: LabelsFile, column: str
) -> StatedLabels:
    """The labels file's labels, in the order of the items."""
    labelled = Items.by(labels_file.rows, column)
    if labelled.repeat:
        is_long = stated.style.get("tags_column") and (
            stated.style.get("hierarchy") or (stated.Y == 1).sum(axis=1).max() <= 1
        )
        if not is_long:
            raise labelled.repeat_error(None, ". Give each id one row of labels.")
        warn(labelled.repeat_error(None, ". An id gets the tags of all its rows."))
    return stated.merged(labelled).at(matched(items, labelled, labels_file.unknown_if_absent))


def _plan(
    tables: Sequence[Rows],
    role_of: dict[str, str],
    id_column: str | None,
    unread: dict[str, str],
    dialect: Dialect,
) -> _Plan:
    """`unread` has the notes of the columns that are no features unless they have a role."""
    names = _all_names(tables)
    kinds, lengths, notes = {}, {}, {}
    # An item's text would pass for a category if it counted once for each of its tags.
    items = [Items.by(rows, id_column) for rows in tables if id_column]

    def judge(name: str) -> None:
        role, first = role_of.get(name), next(rows for rows in tables if name in rows.names)
        # A file's name may well identify its rows too.
        if role == "features" or (
            role in (None, "id") and name not in unread and name not in first.hidden
        ):
            folder = picture_folder(first.path, dialect.picture_folder)
            if found := has_pictures(first, name, folder):
                role = "pictures"
            elif found is not None and role is None and 2 * len(first[name].unique()) > len(first):
                unread[name] = (
                    f"ignored: names of pictures that are not in {folder}; see --picture-folder"
                )
        if role not in (*KINDS, "features") and (role or name in unread):
            notes[name] = _NOTES.get(role, "label") if role else unread[name]
            return
        merged = [own.filled_cells(name) for own in items if name in own.rows.names]
        cells = _all_cells(merged or tables, name)
        kind, reason = (role, "") if role in KINDS else guess_kind(cells, name, bool(role))
        if role == "numeric" and list_kind(cells[name]) == "vector":
            kind = "vector"
        if kind is None:
            notes[name] = f"ignored: {reason}"
            if role:
                warn(f"--features: {shown(name)} is {notes[name]}.{_KEEP}")
            return
        if lacking := [rows.path for rows in tables if name not in rows.names]:
            advice = "Add it, or use --ignore or --features."
            raise InputError(f"{lacking[0]} lacks the feature column {shown(name)}. {advice}")
        kinds[name] = kind
        if kind == "vector":
            lengths[name] = read_vectors(cells, name).shape[1]

    each_column(names, judge)
    ids = [n for n, note in notes.items() if note == f"ignored: {AN_ID}" and not is_id_name(n)]
    serial = r"\PN{0,9}[\d.]+"
    codes = [n for n in ids if not matches(_all_cells(tables, n).strings(n), serial).mean() > 0.5]
    if not kinds:
        raise no_features(tables[0].path, notes, codes)
    return _Plan(role_of, id_column, kinds, lengths, notes, codes)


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


def _dataset(
    rows: Rows,
    stated: StatedLabels,
    times: np.ndarray | None,
    plan: _Plan,
    dialect: Dialect,
    labels_file: LabelsFile | None,
) -> Dataset:
    numbers = NumberReader(dialect.decimal, advice=_ADVICE)
    folder = picture_folder(rows.path, dialect.picture_folder)
    X = feature_frame(rows, plan.kinds, numbers, lengths=plan.vector_lengths, folder=folder)
    group = next((name for name, role in plan.role_of.items() if role == "group"), None)
    grouped = rows
    if plan.id_column:
        items = Items.by(rows, plan.id_column)
        if labels_file:
            stated = joined_labels(stated, items, labels_file, plan.id_column)
            stated = stated.reviewed(Log.of(rows, data_columns(plan.role_of), dialect.decimal))
        else:
            stated = stated.merged(items)
        X, times = items.agreed(X), None if times is None else items.largest(times)
        if group in rows.names:
            items.agreed(pd.DataFrame({group: categories(rows, group)}))
            grouped = items.filled_cells(group)
    groups = key_column(grouped, group, "group") if group else None
    headerless = dialect.header is False
    if not headerless:
        _warn_of_no_header(rows, stated)
    schema = Schema(
        n_features=len(plan.kinds),
        label_names=list(map(str, [*stated.classes, *stated.names])),
        feature_names=list(map(str, plan.kinds)),
        kinds=list(plan.kinds.values()),
        decimal=numbers.decimal,
        units=numbers.units,
        fraction_limits=fraction_limits(X, numbers.units),
        targets=list(stated.classes),
        label_map=dict(dialect.label_map or {}) or None,
        label_threshold=dialect.label_threshold,
        named_classes=[name for name in stated.classes if name in rows.class_names],
        header_rows=dialect.header_rows,
        id_column=plan.id_column,
        hides_id=plan.id_column in rows.hidden,
        shown_columns=plan.shown_columns,
        likely_id=next((n for n, note in plan.notes.items() if note == f"ignored: {AN_ID}"), None),
        time_column=plan.time_column,
        vector_lengths=plan.vector_lengths,
        headerless_width=len(rows.names) if headerless else None,
        headerless_separator=rows.separator if headerless else None,
        **stated.style,
    )
    notes = plan.notes | stated.notes | feature_notes(X, schema)
    notes = {str(name): notes[name] for name in [*rows.names, *stated.notes]}
    more = {"groups": groups, "notes": notes, "times": times, "review_weights": stated.weights}
    signs = Signs(stated.has_blank_tags, tuple(plan.codes))
    return described_dataset(schema, X, stated.with_classes(), _signs=signs, **more)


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
    return {
        name: f"{schema.vector_lengths[name]:,} numbers"
        if kind == "vector"
        else _describe(X[name], kind)
        for name, kind in zip(schema.feature_names or (), schema.kinds or (), strict=True)
    }


def _describe(column: pd.Series, kind: str) -> str:
    details = [f"{missing:,} missing"] if (missing := int(column.isna().sum())) else []
    if kind == "categorical":
        details.insert(0, counted(value=len(column.cat.categories)))
    word = {
        "numeric": "number",
        "categorical": "category",
    }.get(kind, kind)
    return f"{word} ({', '.join(details)})" if details else word
