"""Rows that share an id: one item's tags on several rows, or its labels in another file."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from labelchain._files.columns.features import categories
from labelchain._files.rows import Rows, distinct, each_column, joined
from labelchain._util.errors import InputError
from labelchain._util.messages import listed, shown, warn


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

    def largest(self, values: np.ndarray | None) -> np.ndarray | None:
        return None if values is None else pd.Series(values).groupby(self.codes).max().to_numpy()

    def first_filled(self, is_blank: np.ndarray) -> np.ndarray:
        """Each item's first row that is not blank, or else its first."""
        order = np.lexsort((is_blank, self.codes))
        return order[np.searchsorted(self.codes[order], np.arange(len(self.first)))]

    def filled_cells(self, name: str) -> Rows:
        """One column, with a cell an item."""
        column = replace(self.rows, table=self.rows.table.select([name]))
        return column.take(self.first_filled(self.rows.is_blank(name))) if self.repeat else column

    def agreed(self, cells: pd.DataFrame) -> pd.DataFrame:
        """One row an item, from rows that must say the same where they are not blank."""

        def merge(name: str) -> pd.Series:
            codes = pd.factorize(cells[name])[0]
            filled = self.first_filled(codes < 0)
            if (differs := (codes >= 0) & (codes != codes[filled[self.codes]])).any():
                advice = "Correct one, or leave that column out with --ignore or --features."
                raise self.repeat_error(f", with another {shown(name)}. {advice}", differs)
            return cells[name].iloc[filled].reset_index(drop=True)

        merged = each_column(cells.columns, merge) if self.repeat else {}
        frame = pd.DataFrame(merged) if merged else cells.iloc[self.first].reset_index(drop=True)
        frame.attrs = cells.attrs
        return frame

    def repeat_error(self, cause: str, wrong: np.ndarray | None = None) -> InputError:
        """An error about the first `wrong` row, by default the first that repeats an id."""
        if wrong is None:
            wrong = self.first[self.codes] != np.arange(len(self.codes))
        earlier = self.rows.places[self.first[self.codes[wrong.argmax()]]]
        return self.rows.cell_error(
            self.column, wrong, f"is also on {self.rows.unit} {earlier}{cause}"
        )


def matched(items: Items, labelled: Items, unknown_if_absent: bool) -> np.ndarray:
    """For each item, its position among the `labelled` ones, or -1."""
    if items.repeat:
        raise items.repeat_error(". With --labels-file, each id has one row of features.")
    found = labelled.ids.get_indexer(items.ids)
    source, may_quote = labelled.rows.path, items.column not in items.rows.hidden
    if (lacking := found < 0).any():
        cause = f"has no row in {source}, which lacks {lacking.sum():,} of the {len(found):,} ids."
        if lacking.all():
            examples = f" It has {listed(labelled.ids, 3)}." if may_quote else ""
            raise items.rows.cell_error(items.column, lacking, cause + examples)
        if not unknown_if_absent:
            advice = "Add them, or use --unknown-if-absent to leave their labels unknown."
            raise items.rows.cell_error(items.column, lacking, f"{cause} {advice}")
    if len(spare := labelled.ids.delete(found[~lacking])):
        message = f"{source} has ids that {items.rows.path} lacks, which are left out"
        warn(f"{message}: {listed(spare, 5) if may_quote else f'{len(spare):,} in all'}.")
    return found


def filled_from_above(rows: Rows, above: Rows | None, column: str, names: list[str]) -> Rows:
    """A blank cell takes the value above it, in a row that repeats the id above it."""
    both = joined([above, rows]) if above and above.table.schema == rows.table.schema else rows
    keys = distinct(both.strings(column))[1]
    continues = (keys >= 0) & (np.diff(keys, prepend=-1) == 0)
    if not continues.any():
        return rows
    for name in names:
        sources = np.where(continues & both.is_blank(name), 0, np.arange(len(both)))
        both = both.with_column(name, both[name].take(np.maximum.accumulate(sources)))
    return replace(rows, table=both.table.slice(len(both) - len(rows)))
