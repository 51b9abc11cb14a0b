"""The columns that `predict` writes for a block of rows."""

import json
import warnings
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import ArrayLike

from labelchain._calibration import promises
from labelchain._calibration.promises import MAX_SETS
from labelchain._calibration.review import Review, draws
from labelchain._commands.saved_model import SavedModel
from labelchain._files.columns.review import CONFIDENCE, REASON, SUGGESTED, SURE, WEIGHT
from labelchain._files.write import as_table
from labelchain._model.fitted import FittedChain
from labelchain._model.inference.queries import SearchResult
from labelchain._model.query import Query
from labelchain._model.records import Asked
from labelchain._util.arrays import Table
from labelchain._util.errors import InputError
from labelchain._util.messages import shown


@dataclass(frozen=True)
class Extras:
    """What to write besides one 0/1 column a label."""

    tags_column: str | None = None
    probability: bool = False
    marginals: bool = False
    top_k: int | None = None
    asked: Asked = Asked()  # noqa: RUF009
    cover: float | None = None
    ranked: int | None = None


class Facts(NamedTuple):
    """What promises need to know of the rows, besides the model's answers."""

    X: Table
    familiar: np.ndarray
    ids: list[object] | None


def check_promises(saved: SavedModel, extras: Extras, has_given: bool) -> None:
    """Refuse floors and promises now, if no row could be answered with them."""
    saved.fitted.floors(saved.settings)
    asked = extras.asked
    if has_given and (asked.accept is not None or extras.cover is not None or asked.has_triage):
        raise InputError(
            "--accept, --cover, --tag-precision and --tag-recall are calibrated without --given, "
            "so cannot take it."
        )
    asked.check(saved.fitted, saved.settings)
    if extras.cover is not None:
        promises.lowest_covered(saved.fitted, saved.settings, extras.cover)


def prediction_frame(
    query: Query, rows: Facts, kept: pd.DataFrame, extras: Extras, first_row: int
) -> pd.DataFrame | pa.Table:
    """Return the kept columns, the labels, and then the extras."""
    names, found = query.fitted.label_names, query.answer(first_row)
    more: list[dict[str, Any]] = []
    if extras.tags_column is not None:
        more.append({extras.tags_column: _tags(found.labels, names)})
    if extras.probability:
        more.append({"probability": np.exp(found.log_proba)})
        if query.settings.loss.searches:
            more.append({"optimal": found.optimal})
    if query.given is None:
        more.append(_promises(query, found, rows, extras, _reason_column(query, kept, extras)))
    if extras.marginals or extras.ranked:
        proba = (query if extras.marginals else query.coarse()).marginals()
        more.append(_marginal_columns(proba, names, extras))
    if extras.top_k is not None:
        more.append(_top_sets(query, extras.top_k))
    ours = [_answer_columns(query.fitted, found.labels), *map(pd.DataFrame, filter(None, more))]
    frame = pd.concat([_making_room(kept, ours).reset_index(drop=True), *ours], axis=1)
    if extras.top_k is None:
        return frame
    n_ranks = len(more[-1]) // 2
    return frame if n_ranks == extras.top_k else _padded(frame, n_ranks, extras.top_k)


def _making_room(kept: pd.DataFrame, ours: list[pd.DataFrame]) -> pd.DataFrame:
    """An export's column for the labels is empty until we fill it, so it gives way to ours."""
    twice = [name for name in kept if any(name in part for part in ours)]
    for name in twice:
        if not (kept[name].isna() | (kept[name].astype("string").str.strip() == "")).all():
            raise InputError(
                f"The output would have two columns named {shown(name)}, and the input's is not "
                "empty. Leave it out of --keep, or rename it."
            )
    return kept.drop(columns=twice) if twice else kept


def _padded(frame: pd.DataFrame, n_ranks: int, k: int) -> pa.Table:
    """Add the ranks that no set fills. They share two arrays, since there may be thousands."""
    table = as_table(frame)
    names, columns = table.column_names, table.columns
    blanks = [pa.nulls(len(table), columns[-3].type), pa.array(np.zeros(len(table)))]
    columns[-1:-1] = blanks * (k - n_ranks)
    names[-1:-1] = [
        f"top{rank + 1}_{kind}" for rank in range(n_ranks, k) for kind in ("tags", "probability")
    ]
    return pa.table(columns, names=names)


def _answer_columns(fitted: FittedChain, labels: np.ndarray) -> pd.DataFrame:
    """A label's column holds 0 or 1, and a target's the class."""
    if (targets := fitted.targets) is None:
        return pd.DataFrame(labels, columns=fitted.label_names)
    parts = zip(targets.names, targets.arrays, targets.layout.codes(labels).T, strict=True)
    return pd.DataFrame(
        {
            name: pd.array(own.astype(str)[codes], "string") if own.dtype == object else own[codes]
            for name, own, codes in parts
        }
    )


def _reason_column(query: Query, kept: pd.DataFrame, extras: Extras) -> str:
    """A user's own column named `review` keeps its name, and ours gives way."""
    fitted, name = query.fitted, REASON
    features = fitted.reader.feature_names
    own = [*kept, *fitted.label_names, extras.tags_column, *(() if features is None else features)]
    own += fitted.targets.names if fitted.targets else ()
    while name in {str(column).lower() for column in own}:
        name += "_"
    return name


def _promises(
    query: Query, found: SearchResult, rows: Facts, extras: Extras, reason: str
) -> dict[str, Any]:
    model, asked = (query.fitted, query.settings), extras.asked
    columns: dict[str, Any] = {}
    if asked.accept is not None or (extras.probability and promises.is_calibrated(*model)):
        columns[CONFIDENCE], accepted = promises.judge(query, found, rows.familiar, asked.accept)
        if accepted is not None:
            drawn = draws(query.fitted.cells(rows.X), rows.ids)
            review = Review.of(accepted, rows.familiar, drawn, asked.spot_check)
            reasons = pd.array(review.reasons, "string")
            columns |= {"accepted": accepted, reason: reasons, WEIGHT: review.weights}
    if asked.has_triage:
        triage = promises.triaged(query, rows.familiar, asked.tag_precision, asked.tag_recall)
        for name, is_on in ((SURE, triage == 1), (SUGGESTED, np.isnan(triage))):
            columns[name] = _tags(is_on, query.fitted.label_names)
    if extras.cover is not None:
        lowest = promises.lowest_covered(*model, extras.cover)
        lists, cut = promises.covering_sets(query, lowest, MAX_SETS)
        names = np.array(query.fitted.label_names, object)
        texts = [
            json.dumps([names[row == 1].tolist() for row in sets], ensure_ascii=False)
            for sets in lists
        ]
        columns |= {"cover": pd.array(texts, "string"), "cover_cut": cut}
        if cut.any():
            warnings.warn(
                f"The lists marked cover_cut were cut at {MAX_SETS:,} sets, so the coverage may be "
                f"below {extras.cover:g}.",
                stacklevel=1,
            )
    return columns


def _marginal_columns(proba: np.ndarray, names: list[str], extras: Extras) -> dict[str, ArrayLike]:
    """Of equally likely labels, the earlier ranks first."""
    pairs = zip(names, proba.T, strict=True) if extras.marginals else ()
    columns: dict[str, ArrayLike] = {f"p({name})": column for name, column in pairs}
    if extras.ranked:
        order = np.argsort(-proba, axis=1, kind="stable")[:, : extras.ranked]
        for rank, labels in enumerate(order.T, 1):
            columns[f"rank{rank}_label"] = pd.array(names, "string").take(labels)
            columns[f"rank{rank}_probability"] = proba[np.arange(len(proba)), labels]
    return columns


def _top_sets(query: Query, k: int) -> dict[str, Any]:
    names = query.fitted.label_names
    top = query.top_k(min(k, 2 ** len(names)))
    n_rows, n_found = len(top.labels), int(np.isfinite(top.log_proba).sum(axis=1).max())
    tags = _tags(top.labels[:, :n_found].swapaxes(0, 1).reshape(-1, len(names)), names).array
    columns: dict[str, Any] = {}
    for rank in range(n_found):
        columns[f"top{rank + 1}_tags"] = tags[rank * n_rows : (rank + 1) * n_rows]
        columns[f"top{rank + 1}_probability"] = np.exp(top.log_proba[:, rank])
    return columns | {"top_optimal": top.optimal}


def _tags(labels: np.ndarray, names: list[str]) -> pd.Series:
    """Join names by semicolons or, if a name has one, as a JSON list. No set at all is null."""
    packed = np.ascontiguousarray(np.packbits(labels == 1, axis=1))
    _, first, which = np.unique(
        packed.view(f"V{packed.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    lists = [[names[column] for column in np.flatnonzero(labels[row] == 1)] for row in first]
    as_json = any(";" in name for name in names)
    texts = [json.dumps(tags, ensure_ascii=False) if as_json else ";".join(tags) for tags in lists]
    return pd.Series(np.array(texts, object)[which], dtype="string").mask(labels[:, 0] < 0)
