"""A sheet's header: finding it under its titles, joining its rows, and skipping its repeats."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import zip_longest

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from labelchain._files.audit.doubts import Doubt
from labelchain._files.rows import Repeat, Request, Rows, is_string, tidy

Record = Sequence[str]
# Records looked at to find the header and the separator.
HEAD_RECORDS = 200
_NUMBER = re.compile(r"[-+]?\d[\d.,:/ -]*")


def find_header(records: Sequence[Record], request: Request) -> tuple[list[str], int]:
    """Return the header's cells, and the position of its last record among the first `records`."""
    dialect = request.dialect
    records = list(zip(*zip_longest(*records, fillvalue=""), strict=True)) or [()]
    records = [[cell.strip() for cell in record] for record in records]
    full = 0 if dialect.skip_rows is not None else _first_full(records)
    # An upper row that names few groups of columns is as empty as a title.
    tops = [at for at in (full - 1, full) if at >= 0 and _is_upper(records[at:], at == full)]

    def header(depth: int) -> tuple[list[str], int]:
        top = full
        if depth > 1 and (tops or (full and sum(map(bool, records[full - 1])) > 1)):
            top = tops[0] if tops else full - 1
        last = min(top + depth, len(records)) - 1
        return _joined(records[top : last + 1]), last

    if dialect.header_rows is not None:
        return header(dialect.header_rows)
    if request.usual_header_rows:
        # A later file may have the same layout, or the joined names in one row.
        layouts = header(request.usual_header_rows), header(1)
        return max(layouts, key=lambda one: len({*map(tidy, one[0])} & {*request.features}))
    if tops:
        raise Doubt(
            f"{request.path} seems to have a header of two rows, whose columns would be named like "
            f"{max(header(2)[0], key=lambda name: name.count('.'))!r}. If it has only one, use "
            "--header-rows 1 instead.",
            header_rows=2,
        )
    return header(1)


def _first_full(records: Sequence[Record]) -> int:
    """The position of the first record that is too full to be a title."""
    filled = [sum(map(bool, record)) for record in records]
    # pandas leaves the name of its index empty.
    counts = [
        n + (0 < n == len(own) - 1 and not own[0]) for own, n in zip(records, filled, strict=True)
    ]
    return next((at for at, count in enumerate(counts) if count > max(filled) / 2), 0)


def _is_upper(records: Sequence[Record], is_full: bool) -> bool:
    """Whether the first record names groups of columns, whose members the second one names."""
    if len(records) < 5:
        return False
    upper, lower, *body = records
    if sum(map(bool, upper)) < 2 or any(map(_NUMBER.fullmatch, upper)):
        return False
    cells = list(zip(*filter(any, body), strict=True)) or [()] * len(upper)
    members = [
        at
        for at in range(1, len(upper))
        if lower[at] and lower[at - 1] and upper[at] in ("", upper[at - 1]) and any(upper[:at])
    ]
    # A column outside the groups has no second name, though it has a cell in every row.
    has_gap = any(
        up and not low and all(own) for up, low, own in zip(upper, lower, cells, strict=True)
    )
    over_numbers = any(
        not _NUMBER.fullmatch(lower[at]) and all(map(_NUMBER.fullmatch, filter(None, cells[at])))
        for at in members
        if any(cells[at])
    )
    return bool(members) and (has_gap or (is_full and over_numbers))


def _joined(levels: Sequence[Record]) -> list[str]:
    """A merged cell has its text at its left end, and spans the columns that go on under it."""
    names, left = [], list[str]()
    for cells in zip(*levels, strict=True):
        first = next((level for level, cell in enumerate(cells) if cell), 0)
        left = [*(left[:first] if any(left[first:]) else [""] * first), *cells[first:]]
        names.append(".".join(filter(None, left)))
    return names


def without_filler(rows: Rows, request: Request) -> Rows:
    """Drop empty rows, and the headers that joined files repeat, or else keep both as empty."""
    if len(rows.names) == 1:
        return rows  # A blank is then an empty cell.
    header_repeats = request.dialect.header is not False
    suspects = np.arange(len(rows))
    for name in rows.names:
        cells = rows[name].take(suspects)
        filler = pc.is_null(cells)
        if is_string(cells):
            header = name.header if isinstance(name, Repeat) else name
            words = ["", header, "\ufeff" + header] if header_repeats else [""]
            is_word = pc.is_in(pc.utf8_trim_whitespace(cells), pa.array(words, cells.type))
            filler = pc.or_(filler, is_word)
        suspects = suspects[filler.to_numpy(zero_copy_only=False)]
        if not len(suspects):
            return rows
    positions = np.arange(len(rows))
    is_filler = np.isin(positions, suspects)
    if request.keeps_filler:
        return replace(rows, table=rows.table.take(pa.array(positions, mask=is_filler)))
    return rows.take(positions[~is_filler])
