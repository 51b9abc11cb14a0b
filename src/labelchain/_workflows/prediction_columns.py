"""The columns that `predict` writes for a block of rows."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from labelchain._decisions.losses import as_loss
from labelchain._estimators.interface import answer, settings_of


@dataclass(frozen=True)
class Extras:
    """What to write besides one 0/1 column a label."""

    tags: str | None = None
    probability: bool = False
    marginals: bool = False
    top_k: int | None = None
    accept: float | None = None
    cover: float | None = None


def prediction_frame(
    model: Any, X: Any, given: np.ndarray | None, kept: pd.DataFrame, extras: Extras, first_row: int
) -> pd.DataFrame:
    """Return the kept columns, the labels, and then the extras."""
    names, more = model.label_names_, []
    found = answer(model, X, given=given, first_row=first_row)
    labels, certainty = found.labels, {"probability": np.exp(found.log_proba)}
    if as_loss(settings_of(model).loss).searches:
        certainty["optimal"] = found.optimal
    if extras.tags is not None:
        more.append({extras.tags: _tags(labels, names)})
    if extras.probability:
        more.append(certainty)
    if extras.marginals:
        proba = model.predict_proba(X, given=given)
        more.append({f"p({name})": column for name, column in zip(names, proba.T, strict=True)})
    if extras.top_k is not None:
        top = model.top_k(X, extras.top_k, given=given)
        for rank in range(extras.top_k):
            tags, probability = _tags(top.labels[:, rank], names), np.exp(top.log_proba[:, rank])
            more.append({f"top{rank + 1}_tags": tags, f"top{rank + 1}_probability": probability})
        more.append({"top_optimal": top.optimal})
    parts = [
        kept.reset_index(drop=True),
        pd.DataFrame(labels, columns=names),
        *map(pd.DataFrame, more),
    ]
    return pd.concat(parts, axis=1)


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
