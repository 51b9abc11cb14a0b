"""Reading a request's JSON, and refusing one that is past a limit while it still arrives."""

import json
import re
from collections.abc import AsyncIterable
from dataclasses import dataclass
from http import HTTPStatus

from labelchain._base import limits
from labelchain._base.messages import Malformed
from labelchain._io.formats.json_records import unique_keys

_ESCAPE, _BRACE = re.compile(rb"\\.", re.DOTALL), re.compile(rb"[{}]")
# Python refuses to read a far longer whole number. As a float, it can be refused by its column.
_MOST_DIGITS = 300
_DECODER = json.JSONDecoder(
    object_pairs_hook=unique_keys,
    parse_int=lambda digits: int(digits) if len(digits) <= _MOST_DIGITS else float(digits),
)


@dataclass(eq=False)
class Refusal(Exception):
    """The client's mistake, and where it is. Rows count from 0."""

    message: str
    status: int = HTTPStatus.UNPROCESSABLE_ENTITY
    row: int | None = None
    column: str | None = None


class _RowCounter:
    """Counts the outermost objects of a JSON text that comes in pieces."""

    def __init__(self) -> None:
        self.n_rows = self._depth = self._in_string = 0
        self._backslash = b""

    def add(self, piece: bytes) -> None:
        piece = _ESCAPE.sub(b"", self._backslash + piece)
        self._backslash = b"\\" if piece.endswith(b"\\") else b""
        stretches = piece.split(b'"')
        for brace in _BRACE.findall(b"".join(stretches[self._in_string :: 2])):
            self._depth += 1 if brace == b"{" else -1
            self.n_rows += brace == b"{" and self._depth == 1
        self._in_string = (self._in_string + len(stretches) - 1) % 2


async def read_body(pieces: AsyncIterable[bytes], stated_size: int) -> tuple[bytes, int]:
    """Also return the number of rows."""
    _check_size(stated_size, 0)
    body, counter = bytearray(), _RowCounter()
    async for piece in pieces:
        body += piece
        counter.add(piece)
        _check_size(len(body), counter.n_rows)
    return bytes(body), counter.n_rows


def _check_size(n_bytes: int, n_rows: int) -> None:
    if n_bytes > limits.MAX_REQUEST_BYTES or n_rows > limits.MAX_REQUEST_ROWS:
        raise Refusal(
            f"A request may have at most {limits.MAX_REQUEST_ROWS:,} rows and "
            f"{limits.MAX_REQUEST_BYTES:,} bytes. Send fewer rows at a time.",
            HTTPStatus.REQUEST_ENTITY_TOO_LARGE,
        )


def parsed(body: bytes) -> object:
    try:
        return _DECODER.decode(body.decode("utf-8-sig"))
    except UnicodeError:
        cause = "it is not in UTF-8."
    except json.JSONDecodeError as error:
        cause = f"{error}."
    except Malformed as error:
        cause = str(error)
    except RecursionError:
        cause = "it is nested too deeply."
    raise Refusal(f"The body is not usable JSON: {cause}", HTTPStatus.BAD_REQUEST)
