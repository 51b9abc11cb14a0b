"""The labels that a table's tags columns state together, and what their gaps mean."""

import numpy as np

from labelchain._base.messages import shown, warn
from labelchain._io.columns.ids import Items, continued_by
from labelchain._io.columns.tags import Tags
from labelchain._io.label_map import BLANK, LabelMap
from labelchain._io.rows import Rows

# Unknown, unless another cell of the item says 0 or 1. A `?` is NaN, which only a 1 overrules.
_UNSAID = -1.0
_FEWEST_ROWS_TO_DOUBT = 20
_REMEDY = "If they are not labelled yet, use --label-map 'blank=?'; otherwise 'blank=0'."


def tag_matrix(
    rows: Rows, read: dict[str, Tags], names: list[str], codes: LabelMap | None, key: str | None
) -> np.ndarray:
    """Return 0, 1 and NaN. `key` is the column by which rows will be merged."""
    items = Items.by(rows, key) if key else None
    # Blank tags can mean 0 or unknown, so 1 stands for a meaning that the user has not given.
    meaning = codes.get(BLANK, 1) if codes else 1
    blank = np.logical_and.reduce([tags.codes < 0 for tags in read.values()])
    if not items and meaning is not None and (column := continued_by(rows, blank, read)):
        found = "rows with no tags seem to continue the row above, and count as items of their own"
        warn(f"{rows.path}: {found}. To merge them, train with --id {shown(column)}.")
    elif meaning == 1:
        _warn_of_gaps(rows, read, np.bincount(items.codes, ~blank) == 0 if items else blank)
    Y, *others = (tags.matrix(rows, names, _UNSAID) for tags in read.values())
    for other in others:
        Y = np.where((Y == 1) | (other == 1), 1.0, np.maximum(Y, other))
    if codes and meaning != 1:
        codes.is_used |= bool((Y == _UNSAID).any())
    Y[Y == _UNSAID] = _UNSAID if meaning is None else 0
    Y[rows.is_skipped] = _UNSAID
    if items and (unsaid := Y == _UNSAID).any():
        Y[unsaid & (items.merged_tags(Y)[items.codes] != _UNSAID)] = 0
    Y[Y == _UNSAID] = np.nan
    return Y


def _warn_of_gaps(rows: Rows, read: dict[str, Tags], blank: np.ndarray) -> None:
    if partial := [name for name, tags in read.items() if tags.is_partial]:
        found = f"{shown(partial[0])} gives some labels a 0 and leaves out others, which count as 0"
        warn(f"{rows.path}: {found}. {_REMEDY}")
    elif len(blank) >= _FEWEST_ROWS_TO_DOUBT and blank.mean() > 0.5:
        found = f"{blank.sum():,} of {len(blank):,} rows have blank tags, which count as no labels"
        warn(f"{rows.path}: {found}. {_REMEDY}")
