"""Reading JSON Lines from a pipe, without waiting for more than has been sent."""

import io
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.messages import Malformed, line_error
from labelchain._io.formats.json_records import parse_record
from labelchain._io.matching import InputBlock, Matcher
from labelchain._io.records import record_rows
from labelchain._io.rows import tidy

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
        self._encoding = matcher.dialect.encoding or "utf-8-sig"
        try:
            b"{".decode(self._encoding, "ignore")
        except LookupError:
            raise InputError(f"--encoding {self._encoding} is not a known text encoding.") from None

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
        rows = record_rows(records, matcher.path, matcher.choose, matcher.dialect.decimal)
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
