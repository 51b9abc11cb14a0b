"""All that is known of particular tools: what they add to the rows that they export."""

import json
from collections.abc import Collection
from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa

from labelchain._base.errors import InputError
from labelchain._io.label_map import BLANK, LabelMap
from labelchain._io.rows import Rows, is_string, matches

# The columns that say whether a row was answered.
VERDICT_COLUMNS = ("answer", "annotation_id")
_PRODIGY_MARKS = {"_input_hash", "_task_hash", "_view_id", "_session_id", "_annotator_id"}
_PRODIGY = _PRODIGY_MARKS | {"_timestamp", "answer", "accept", "label", "options", "config"}
_PRODIGY |= {"meta", "score", "priority", "spans", "tokens", "flagged", "versions", "sessions"}
# Any one of these could be a feature of its own, as a hotel booking's `lead_time` is.
_LABEL_STUDIO_MARKS = {"annotation_id", "annotator", "lead_time"}
_LABEL_STUDIO = _LABEL_STUDIO_MARKS | {"id", "agreement", "created_at", "updated_at"}


def _says(rows: Rows, name: str, pattern: str) -> np.ndarray:
    if name not in rows.table.column_names or not is_string(rows[name]):
        return np.zeros(len(rows), bool)
    return matches(rows[name], pattern)


def _is_label_studio(rows: Rows) -> bool:
    return "annotation_id" in rows.names and len(_LABEL_STUDIO_MARKS & {*rows.names}) > 1


def _has_answers(rows: Rows, taken: Collection[str]) -> bool:
    """Whether `answer` is Prodigy's verdict, and not among the columns `taken` as data."""
    answered = _says(rows, "answer", "accept|reject|ignore")
    if "answer" in taken or not answered.any():
        return False
    is_all = answered.sum() + rows["answer"].null_count == len(rows)
    return bool(_PRODIGY_MARKS & {*rows.names} or (is_all and {"label", "accept"} & {*taken}))


def added_columns(rows: Rows, taken: Collection[str]) -> set[str]:
    """The columns that describe the labelling, and that new rows will lack."""
    if len(_PRODIGY_MARKS & {*rows.names}) > 1 or _has_answers(rows, taken):
        return _PRODIGY
    return _LABEL_STUDIO if _is_label_studio(rows) else set()


def asked_about(rows: Rows, tags: list[str], taken: Collection[str]) -> str | None:
    """If each row is a yes or no for one label, the column that tells of which item."""
    if tags != ["label"] or not _has_answers(rows, taken) or pa.types.is_nested(rows["label"].type):
        return None
    return next((n for n in ("text", "_input_hash") if n in rows.table.column_names), None)


def as_answered(
    rows: Rows, tags: list[str], taken: Collection[str], label_map: LabelMap | None
) -> tuple[Rows, LabelMap | None]:
    """Mark the rows that have no answer, and write a yes or no as `{"label": 1}`."""
    if not _has_answers(rows, taken):
        is_known = _is_label_studio(rows) and "annotation_id" in rows.table.column_names
        skipped = rows.is_blank("annotation_id") if is_known else np.zeros(len(rows), bool)
        return replace(rows, skipped=rows.places[skipped]), label_map
    accepted = _says(rows, "answer", "accept")
    if (item := asked_about(rows, tags, taken)) is None:
        return replace(rows, skipped=rows.places[~accepted]), label_map
    answered = (accepted | _says(rows, "answer", "reject")) & ~rows.is_blank("label")
    labels = rows.strings("label").to_pylist()
    keys = [np.array(cells, object) for cells in (rows.strings(item).to_pylist(), labels)]
    votes = pd.Series(np.where(accepted, 1, -1) * answered)
    leads = votes.groupby(keys, dropna=False).transform("sum")
    cells = [
        json.dumps({label: int(lead > 0) if lead else "?"})
        for label, lead in zip(labels, leads, strict=True)
    ]
    rows = replace(rows.with_column("label", pa.array(cells)), skipped=rows.places[~answered])
    return rows, label_map if label_map and BLANK in label_map else LabelMap({BLANK: None})


def plain_rows(rows: Rows) -> Rows:
    """Refuse tasks that are no table, and drop the rows that Qualtrics has under its header."""
    names = rows.table.column_names
    is_task = "data" in names and "annotations" in names and "text" not in names
    if is_task and "from_name" in str(rows["annotations"][:100].to_pylist()):
        raise InputError(f"{rows.path} is Label Studio's full JSON. Export CSV or JSON-MIN.")
    ids = _says(rows, "".join(names[:1]), r'\{\s*["\']ImportId["\']\s*:.*')
    extra = ids | np.append(ids[1:], False) | _says(rows, "ResponseId", "Response ID")
    return rows.take(np.flatnonzero(~extra)) if extra.any() else rows
