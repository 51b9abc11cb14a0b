"""fastText's lines: `__label__a __label__b some text`."""

import re
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from labelchain._files.formats.base import TableFormat
from labelchain._files.opening import numbered_lines
from labelchain._files.rows import Request, Rows
from labelchain._util.messages import Malformed

_LABEL = re.compile(r"(?<!\S)__label__(\S*)")


def _fasttext_rows(request: Request) -> Iterator[Rows]:
    path, cells = request.path, []
    with numbered_lines(path, request.dialect.encoding) as lines:
        for number, line in lines:
            labels = _LABEL.findall(line)
            if any(not label or "__label__" in label or label[-1] in ",;" for label in labels):
                raise Malformed("labels are written __label__name, between spaces.")
            cells.append((number, _LABEL.sub("", line).strip() or None, labels))
    has_labels = any(labels for *_, labels in cells)
    if has_labels and not request.keeps_filler:
        cells = [cell for cell in cells if cell[1] or cell[2]]
    columns = {"text": pa.array([text for _, text, _ in cells], pa.large_string())}
    if has_labels:
        columns["labels"] = pa.array([labels for *_, labels in cells], pa.list_(pa.string()))
    yield Rows(path, list(columns), pa.table(columns), np.array([cell[0] for cell in cells]))


FASTTEXT = TableFormat(
    name="fastText",
    suffixes=(".ft", ".fasttext"),
    options=("encoding", "hierarchy", "keep"),
    recognises=lambda head: bool(_LABEL.search(head[0])) or any(map(_LABEL.match, head)),
    read=_fasttext_rows,
    own_roles={"tags": "labels", "text": "text"},
)
