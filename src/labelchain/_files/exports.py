"""What tools and people add to a table: their own columns, and rows of units or totals."""

import json
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._files.columns.kinds import holds_numbers
from labelchain._files.columns.numbers import MISSING
from labelchain._files.labels import BLANK, LabelMap
from labelchain._files.rows import Rows, is_string, matches
from labelchain._util.errors import InputError

# The columns that say whether a row was answered.
VERDICT_COLUMNS = ("answer", "annotation_id")
_PRODIGY_MARKS = {"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"}
_PRODIGY = _PRODIGY_MARKS | {"_timestamp", "answer", "accept", "label", "options", "config"}
_PRODIGY |= {"meta", "score", "priority", "spans", "tokens", "flagged", "versions", "sessions"}
# Any one of these could be a feature of its own, as a hotel booking's `lead_time` is.
_LABEL_STUDIO_MARKS = {"annotation_id", "annotator", "lead_time"}
_LABEL_STUDIO = _LABEL_STUDIO_MARKS | {"id", "agreement", "created_at", "updated_at"}
# What marks a spreadsheet's closing row of totals, and a row of units under its header.
_TOTAL = r"(?:grand )?totals?:?|sum:?"
_NO_UNIT = r"[-–—]+|[(\[][^\d'\x22,]{1,20}[)\]]"
_UNIT = r"[^\p{Nd}]{1,12}[23]?|1/\pL+"


def _found(rows: Rows, *names: str) -> list[str]:
    """The columns that were read under these names, in any letter case."""
    return [own for name in names for own in rows.table.column_names if own.lower() == name]


def _says(rows: Rows, name: str, pattern: str) -> np.ndarray:
    own = [own for own in _found(rows, name) if is_string(rows[own])]
    return matches(rows[own[0]], rf"\s*(?:{pattern})\s*") if own else np.zeros(len(rows), bool)


def _is_label_studio(rows: Rows) -> bool:
    marks = _LABEL_STUDIO_MARKS & {*map(str.lower, rows.names)}
    return "annotation_id" in marks and len(marks) > 1


def _has_answers(rows: Rows, taken: Collection[str]) -> bool:
    """Whether `answer` is Prodigy's verdict, and not among the columns `taken` as data."""
    answered, named = _says(rows, "answer", "accept|reject|ignore"), {*map(str.lower, taken)}
    if "answer" in named or not answered.any():
        return False
    is_all = (answered | rows.is_blank(_found(rows, "answer")[0])).all()
    is_marked = _PRODIGY_MARKS & {*map(str.lower, rows.names)}
    return bool(is_marked or (is_all and {"label", "accept"} & named))


def added_columns(rows: Rows, taken: Collection[str]) -> list[str]:
    """The columns that describe the labelling, and that new rows will lack."""
    if len(_found(rows, *_PRODIGY_MARKS)) > 1 or _has_answers(rows, taken):
        return _found(rows, *_PRODIGY)
    return _found(rows, *_LABEL_STUDIO) if _is_label_studio(rows) else []


def asked_about(rows: Rows, tags: list[str], taken: Collection[str]) -> str | None:
    """If each row is a yes or no for one label, the column that tells of which item."""
    is_question = tags and tags == _found(rows, "label") and _has_answers(rows, taken)
    if not is_question or pa.types.is_nested(rows[tags[0]].type):
        return None
    keys = _found(rows, "text", "_input_hash")
    return next((name for name in keys if not rows.is_blank(name).any()), None)


def as_answered(
    rows: Rows, tags: list[str], taken: Collection[str], label_map: LabelMap
) -> tuple[Rows, LabelMap]:
    """Mark the rows that have no answer, and write a yes or no as `{"label": 1}`."""
    if not _has_answers(rows, taken):
        if _is_label_studio(rows) and (ids := _found(rows, "annotation_id")):
            rows = replace(rows, skipped=rows.places[rows.is_blank(ids[0])])
        return rows, label_map
    accepted = _says(rows, "answer", "accept")
    if (item := asked_about(rows, tags, taken)) is None:
        return replace(rows, skipped=rows.places[~accepted]), label_map
    answered = (accepted | _says(rows, "answer", "reject")) & ~rows.is_blank(tags[0])
    items, labels = (rows.strings(name).to_numpy(False) for name in (item, tags[0]))
    votes = pd.Series(np.where(accepted, 1, -1) * answered).groupby([items, labels], dropna=False)
    leads = zip(labels, votes.transform("sum"), strict=True)
    cells = [json.dumps({label: int(lead > 0) if lead else "?"}) for label, lead in leads]
    rows = replace(rows.with_column(tags[0], pa.array(cells)), skipped=rows.places[~answered])
    return rows, label_map if BLANK in label_map else LabelMap({BLANK: None})


def plain_rows(rows: Rows) -> Rows:
    """Refuse tasks that are no table, and drop the rows that Qualtrics has under its header."""
    names = rows.table.column_names
    is_task = "data" in names and "annotations" in names and "text" not in names
    if is_task and "from_name" in str(rows["annotations"][:100].to_pylist()):
        raise InputError(f"{rows.path} is Label Studio's full JSON. Export CSV or JSON-MIN.")
    ids = _says(rows, "".join(names[:1]).lower(), r'\{\s*["\']ImportId["\']\s*:.*')
    extra = ids | np.append(ids[1:], False) | _says(rows, "responseid", "Response ID")
    return rows.take(np.flatnonzero(~extra)) if extra.any() else rows


def refusing_totals(runs: Iterable[Rows], categories: Collection[str] = ()) -> Iterator[Rows]:
    """Pass runs on, and then raise if the last row alone has "Total" in a leading column.

    Columns in `categories` are left alone: a model knows their values, and warns of new ones.
    """
    exempt, n_rows = set(map(str.casefold, categories)), 0
    counts: Counter[str] = Counter()
    marks = {}
    for rows in runs:
        marks = {
            name: matches(rows.strings(name), _TOTAL)
            for name in rows.names[:2]
            if name in rows.table.column_names
            and name.casefold() not in exempt
            and is_string(rows[name])
        }
        counts.update({name: int(marked.sum()) for name, marked in marks.items()})
        n_rows += len(rows)
        yield rows
    for name, marked in marks.items():
        if marked[-1] and counts[name] == 1 and n_rows > 1:
            raise rows.cell_error(
                name, marked, "marks a row of totals. Remove that row, or move it up if it is data."
            )


def refusing_units(rows: Rows) -> Rows:
    """Raise if the first row has units or dashes over its numbers, and says nothing elsewhere."""
    names = rows.table.column_names
    if len(rows) < 2 or len(names) < 2:
        return rows
    first, rest, found = rows.part(0, 1), rows.part(1, 200), None
    for name in names:
        if not first[name].is_valid()[0].as_py():
            continue
        if not is_string(first[name]):
            return rows
        cell = first.strings(name)
        is_filler = cell.null_count or matches(cell, _NO_UNIT)[0]
        is_unit = matches(cell, _UNIT)[0] and not matches(cell, MISSING)[0]
        if not cell.null_count and (is_filler or is_unit) and holds_numbers(rest.strings(name)):
            found = found or name
        elif not is_filler:
            return rows
    if found:
        raise rows.error(
            0, f"this looks like a row of units, over the numbers of {found!r}. Remove it."
        )
    return rows
