"""Reading a file or a pipe as a model's training file was read: in blocks, or whole."""

import io
import sys
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from labelchain._files.audit.doubts import Options, settled
from labelchain._files.audit.labels import check_items
from labelchain._files.cells import record_rows
from labelchain._files.columns.ids import Items
from labelchain._files.columns.labels import StatedLabels
from labelchain._files.columns.review import Log
from labelchain._files.columns.times import read_times
from labelchain._files.dataset import Dataset, Schema, described_dataset
from labelchain._files.formats import format_of, labels_table
from labelchain._files.formats.json_records import parse_record
from labelchain._files.labels import without_classes
from labelchain._files.matching import InputBlock, Matcher
from labelchain._files.opening import codec_of
from labelchain._files.options import Columns, Dialect, select_columns
from labelchain._files.rows import Request, tidy
from labelchain._files.tidying import Tidying
from labelchain._util import limits
from labelchain._util.errors import InputError, check_count
from labelchain._util.messages import Malformed, line_error, shown, warn

_BLOCK_CELLS = 2**21


def read_blocks(
    path: str | Path,
    schema: Schema,
    *,
    keep: Columns = (),
    given: bool = False,
    block_rows: int | None = None,
    part: Path | None = None,
    **dialect: Any,
) -> Iterator[InputBlock]:
    """Yield the rows to predict, at most `block_rows` at a time. CSV and Parquet are streamed.

    With `given`, each block carries the labels that the file states. Tags and LIBSVM labels
    state only what applies, so the labels that they leave out are unknown. `part` picks one file
    of a folder.
    """
    if block_rows is None:
        n_columns = min(schema.n_features + sum(schema.vector_lengths.values()), 2000)
        block_rows = min(2**16, _BLOCK_CELLS // (n_columns + len(schema.label_names)))
    check_count("block_rows", block_rows, 1, sys.maxsize)
    labels = "some" if given else None
    matcher = Matcher(Path(path).expanduser(), schema, Dialect(**dialect), keep or None, labels)
    request = replace(matcher.request(), block_rows=block_rows, part=part, keeps_filler=True)
    return _blocks(matcher, request, dialect)


def read_like(path: str | Path, schema: Schema, **options: Any) -> Dataset:
    """Read a labelled test file, with the training file's features and labels.

    The options are a dialect's, and `labels_file`, `id`, `rename` and `drop_tags`.
    """
    return settled(partial(_read_like, Path(path).expanduser(), schema), options)


def _read_like(path: Path, schema: Schema, options: Options) -> Dataset:
    options = dict(options)
    tidying = Tidying.stated(options.pop("rename", None), options.pop("drop_tags", None))
    key, labels_file = options.get("id"), options.get("labels_file")
    schema = replace(tidying.aligned(schema), id_column=key or schema.id_column)
    labels = "all" if labels_file is None else "elsewhere"
    matcher = Matcher(path, schema, Dialect.of(options), None, labels)
    (block,) = _blocks(matcher, matcher.request(), options)
    if key and not matcher.id_column:
        raise InputError(f"--id: {path} has no column {shown(key)}.")
    X, new_tags = block.X, matcher.new_labels
    items = times = None
    if matcher.rows and matcher.time_column:
        try:
            times = read_times(matcher.rows, matcher.time_column, matcher.dialect.decimal)
        except InputError as error:
            warn(f"{error} The rows are taken to be of one time.")
    if matcher.rows and matcher.id_column:
        items = Items.by(matcher.rows, matcher.id_column)
    if labels_file is None:
        stated = _stated(np.asarray(block.given), matcher)
        if items and items.repeat:
            X, stated, times = items.agreed(X), stated.merged(items), items.largest(times)
            new_tags = {(int(items.codes[row]), tag) for row, tag in new_tags}
    elif items:
        stated, new_tags = _from_labels_file(labels_file, items, schema, matcher.dialect)
        stated = stated.reviewed(Log.of(items.rows, matcher.features, matcher.dialect.decimal))
    else:
        needed = f"a model trained with --id, and that column in {path}"
        raise InputError(f"--labels-file needs {needed}.")
    more = {"_new_tags": new_tags, "times": times, "review_weights": stated.weights}
    data = described_dataset(schema, X, stated.with_classes(), **more)
    if matcher.rows and not items and key is None and not new_tags:
        check_items(matcher.rows, data, is_for_training=False)
    return data


def _from_labels_file(
    path: str | Path, items: Items, schema: Schema, dialect: Dialect
) -> tuple[StatedLabels, set[tuple[int, str]]]:
    """Return the items' labels, and each (item, tag) that the model does not know."""
    rows = labels_table(path, dialect, schema.tags_columns)
    matcher = Matcher(rows.path, schema, dialect, None, "all")
    rows = matcher.with_paths(rows)
    matcher.choose_labels(rows.names)
    (id_column,) = select_columns([items.column], rows.names, "id", rows.path)
    matcher.id_column = id_column
    rows = replace(rows, hidden=[id_column] if schema.hides_id else ())
    stated = _stated(np.asarray(matcher.table_labels(rows)), matcher)
    labelled = Items.by(rows, id_column)
    stated = stated.joined(labelled, items, unknown_if_absent=False)
    matcher.warn_of_unused_map()
    item_of = items.ids.get_indexer(labelled.ids)[labelled.codes].tolist()
    return stated, {(item_of[row], tag) for row, tag in matcher.new_labels if item_of[row] >= 0}


def _stated(Y: np.ndarray, matcher: Matcher) -> StatedLabels:
    schema = matcher.schema
    classes = dict(zip(schema.targets, Y.T, strict=False))
    style = {"tags_column": schema.tags_column, "hierarchy": schema.hierarchy}
    Y = without_classes(Y, len(classes))
    return StatedLabels(schema.binary_labels, Y, style, classes, weights=matcher.weights)


def _blocks(matcher: Matcher, request: Request, options: dict[str, Any]) -> Iterator[InputBlock]:
    file_format = format_of(matcher.path, matcher.dialect.encoding, matcher.schema.plain_format)
    file_format.refuse_inapplicable(matcher.path, keep=matcher.keep, **options)
    yield from file_format.blocks(matcher, request)
    if options.get("labels_file") is None and request.part is None:
        matcher.warn_of_unused_map()


# Reading JSON Lines from a pipe, without waiting for more than has been sent.

_READ_BYTES = 2**20
_LEADING = b"\xef\xbb\xbf \t\r\n"
# A line, with its number from 1.
Line = tuple[int, bytes]


def read_head(stream: io.BufferedIOBase) -> tuple[bytes, bool]:
    """Read as far as the first character, and tell whether that opens a JSON object."""
    head = b""
    while not head.lstrip(_LEADING) and len(head) < _READ_BYTES:
        if not (more := stream.read1(_READ_BYTES)):
            break
        head += more
    start = head.lstrip(_LEADING)
    # A zero byte means UTF-16, whose lines do not end at a single byte.
    return head, start.startswith(b"{") and b"\0" not in start[:4]


class JsonStream:
    """Turns lines into blocks. A key that earlier lines had may be left out, and is then empty."""

    def __init__(self, matcher: Matcher) -> None:
        self._matcher = matcher
        self._known: dict[str, None] = {}
        self._encoding = codec_of(matcher.dialect.encoding)

    @property
    def has_begun(self) -> bool:
        """Whether some line has had all the columns that are needed."""
        return bool(self._known)

    def arrivals(self, head: bytes, stream: io.BufferedIOBase) -> Iterator[list[Line]]:
        """Yield the whole lines that have come since the last time, leaving out blank ones."""
        count, rest, more = 0, b"", head
        while more:
            *lines, rest = (rest + more).split(b"\n")
            if filled := [(count + at, line) for at, line in enumerate(lines, 1) if line.strip()]:
                yield filled
            count += len(lines)
            if len(rest) > limits.MAX_LINE_BYTES:
                cause = f"longer than {limits.MAX_LINE_BYTES:,} bytes."
                raise line_error(self._matcher.path, count + 1, cause)
            more = stream.read1(_READ_BYTES)
        if rest.strip():
            yield [(count + 1, rest)]

    def block(self, lines: Sequence[Line]) -> InputBlock:
        matcher = self._matcher
        records = [self._known | self._record(*line) for line in lines]
        rows = record_rows(records, matcher.path, matcher.needed, matcher.dialect.decimal)
        self._known |= dict.fromkeys(rows.table.column_names)
        places = np.array([number for number, _ in lines])
        return matcher.table_block(replace(rows, places=places, unit="line"))

    def _record(self, number: int, line: bytes) -> dict[str, Any]:
        try:
            record = parse_record(line.decode(self._encoding).strip())
        except UnicodeError:
            advice = "not text in the expected encoding. Name that with --encoding."
            raise line_error(self._matcher.path, number, advice) from None
        except Malformed as cause:
            raise line_error(self._matcher.path, number, cause) from None
        return {tidy(key): value for key, value in record.items()}
