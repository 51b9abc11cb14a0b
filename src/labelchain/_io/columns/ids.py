"""Rows that share an id: one item's tags on several rows, or its labels in another file."""

import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from pyarrow.types import is_nested

from labelchain._base.errors import InputError
from labelchain._base.messages import listed, shown
from labelchain._io.columns.features import categories
from labelchain._io.columns.kinds import is_id_name
from labelchain._io.rows import Rows


def key_column(rows: Rows, name: str, option: str) -> np.ndarray:
    """The cells of the `--id` or `--group` column, none of which may be empty."""
    rows.require(name, option)
    cells = categories(rows, name)
    if (missing := cells.isna()).any():
        raise rows.error(int(missing.argmax()), f"the --{option} column {shown(name)} is empty.")
    return np.asarray(cells, object)


@dataclass(frozen=True)
class Items:
    """Row i belongs to the item `ids[codes[i]]`, and item k first appears in row `first[k]`."""

    rows: Rows
    column: str
    ids: pd.Index
    codes: np.ndarray
    first: np.ndarray

    @classmethod
    def by(cls, rows: Rows, column: str) -> "Items":
        codes, ids = pd.factorize(key_column(rows, column, "id"))
        return cls(rows, column, pd.Index(ids), codes, np.unique(codes, return_index=True)[1])

    @property
    def repeat(self) -> bool:
        return len(self.first) < len(self.codes)

    def merged_tags(self, Y: np.ndarray) -> np.ndarray:
        """An item has the tags of all its rows."""
        order = np.argsort(self.codes, kind="stable")
        starts = np.searchsorted(self.codes[order], np.arange(len(self.first)))
        Y = Y[order]
        return np.where(np.fmax.reduceat(Y, starts) == 1, 1.0, np.maximum.reduceat(Y, starts))

    def agreed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """One row an item, from rows that must say the same."""
        for name, column in cells.items() if self.repeat else ():
            codes = pd.factorize(column)[0]
            if (differs := codes != codes[self.first[self.codes]]).any():
                raise self.repeat_error(
                    differs,
                    f", with another {shown(name)}. Correct one, or use --ignore for that column.",
                )
        return cells.iloc[self.first].reset_index(drop=True)

    def repeat_error(self, wrong: np.ndarray | None, cause: str) -> InputError:
        if wrong is None:
            wrong = self.first[self.codes] != np.arange(len(self.codes))
        earlier = self.rows.places[self.first[self.codes[wrong.argmax()]]]
        return self.rows.cell_error(
            self.column, wrong, f"is also on {self.rows.unit} {earlier}{cause}"
        )


def matched(items: Items, labelled: Items, unknown_if_absent: bool) -> np.ndarray:
    """For each item, its position among the `labelled` ones, or -1."""
    if items.repeat:
        raise items.repeat_error(None, ". With --labels-file, each id has one row of features.")
    found = labelled.ids.get_indexer(items.ids)
    source = labelled.rows.path
    if (lacking := found < 0).any():
        cause = f"has no row in {source}, which lacks {lacking.sum():,} of the {len(found):,} ids."
        if lacking.all():
            raise items.rows.cell_error(
                items.column, lacking, f"{cause} It has {listed(labelled.ids, 3)}."
            )
        if not unknown_if_absent:
            advice = "Add them, or use --unknown-if-absent to leave their labels unknown."
            raise items.rows.cell_error(items.column, lacking, f"{cause} {advice}")
    if len(spare := labelled.ids.delete(found[~lacking])):
        message = f"{source} has ids that {items.rows.path} lacks, which are left out"
        warnings.warn(f"{message}: {listed(spare, 5)}.", stacklevel=2)
    return found


def warn_of_long_format(rows: Rows, X: pd.DataFrame, Y: np.ndarray, unassigned: list[str]) -> None:
    """Rows with one tag each may be items that are repeated once for each of their tags."""
    if Y.shape[1] < 2 or (Y == 1).sum(axis=1).max() != 1:
        return
    tag = np.where((Y == 1).any(axis=1), (Y == 1).argmax(axis=1), -1)
    ids = [name for name in unassigned if is_id_name(name) and not is_nested(rows[name].type)]
    keys: list[tuple[str | None, np.ndarray]] = [
        (name, pd.factorize(rows.strings(name).to_pandas())[0]) for name in ids
    ]
    # Among many features, the first few tell rows apart.
    keys.append((None, pd.util.hash_pandas_object(X.iloc[:, :500], index=False).to_numpy()))
    for name, key in keys:
        n_items = len(set(key.tolist()))
        n_pairs = len(set(zip(key.tolist(), tag.tolist(), strict=True)))
        # Rows that are alike by chance often have the same tag too; an item's rows never do.
        n_extra, n_copies = n_pairs - n_items, len(rows) - n_pairs
        if n_extra >= max(2, len(rows) / 50) and n_copies <= n_extra / 4:
            column = shown(name) if name else "COLUMN, the column that identifies an item"
            warnings.warn(
                f"{rows.path} seems to repeat each item once for each of its tags, and is read as "
                f"{len(rows):,} rows of one tag. To merge them, use --id {column}.",
                stacklevel=2,
            )
            return
