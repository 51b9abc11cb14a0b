"""Refusing the row of totals that closes many spreadsheets."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator

from labelchain._io.rows import Rows, is_string, matches

_TOTAL = r"(?:grand )?totals?:?|sum:?"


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
