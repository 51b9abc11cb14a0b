"""Reading a client's rows within the limits, and answering them or naming the cell at fault."""

import json
import math
import re
import warnings
from bisect import bisect_left
from collections.abc import AsyncIterable
from contextlib import suppress
from dataclasses import dataclass
from http import HTTPStatus

from PIL import Image

from labelchain._commands.saved_model import SavedModel
from labelchain._files.formats.json_records import unique_keys
from labelchain._files.matching import spelled_as
from labelchain._files.options import suggest
from labelchain._files.paths import above
from labelchain._files.pictures import thumbnail_url
from labelchain._files.rows import tidy
from labelchain._model.records import Answer, Asked, Column, ids_of
from labelchain._util import limits
from labelchain._util.arrays import Records
from labelchain._util.errors import InputError
from labelchain._util.messages import Malformed, shown, warn

_ESCAPE, _BRACE = re.compile(rb"\\.", re.DOTALL), re.compile(rb"[{}]")
# Python refuses to read a far longer whole number. As a float, it can be refused by its column.
_MOST_DIGITS = 300
_DECODER = json.JSONDecoder(
    object_pairs_hook=unique_keys,
    parse_int=lambda digits: int(digits) if len(digits) <= _MOST_DIGITS else float(digits),
)
# The types of the items of a cell that is a list, by the column's kind.
_ITEMS: dict[str, set[type]] = {"text": {str}, "vector": {int, float, bool, type(None)}}
_ITEMS["any"] = _ITEMS["text"] | _ITEMS["vector"]
_KINDS = {"numeric": "a number", "categorical": "a category", "vector": "a list of numbers"}
_KINDS["pictures"] = "a data URL"
_HALF_A_CHARACTER = re.compile(r"[\ud800-\udfff]")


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
    """Refuse a body that is past a limit while it still arrives. Also return its row count."""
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


class ServedModel:
    """A saved model that takes a client's rows, and says which cell is at fault if it cannot."""

    def __init__(self, saved: SavedModel, asked: Asked) -> None:
        if (columns := saved.columns.named()) is None:
            raise InputError(
                f"{saved.path} has no names for its columns, so a JSON object cannot state them. "
                "Train it on a table with a header, or use predict."
            )
        saved.fitted.loss(saved.settings)
        asked.check(saved.fitted, saved.settings)
        self.saved, self.asked, self.columns = saved, asked, columns
        self._names = [column.name for column in columns]
        typical = saved.columns.typical_cells
        self._usual_row = {c.name: _usual_cell(c, typical.get(c.name)) for c in columns}
        # The user's own steps may raise anything at a cell that they do not expect.
        self._has_own_steps = saved.steps is not None or saved.columns.are_read_by_the_model
        self._faults = Exception if self._has_own_steps else ValueError

    def warm_up(self) -> None:
        """Load every kernel and encoder, and fail now if no row can be answered."""
        excused = [Exception] if self._has_own_steps else []
        with warnings.catch_warnings(action="ignore"), suppress(*excused):
            self.saved.answers([self._usual_row], self.asked)

    def takes_null_numbers(self) -> bool:
        """Scores may not be missing, nor may the numbers of a model that fills in none."""
        blank = {c.name: None for c in self.columns if c.kind in ("numeric", "vector")}
        if not blank:
            return True
        with warnings.catch_warnings(action="ignore"), suppress(self._faults):
            self.saved.answers([self._usual_row | blank], self.asked)
            return True
        return False

    def respond(self, sent: object) -> Answer | list[Answer]:
        """Answer an object, or a list of them."""
        rows = sent if isinstance(sent, list) else [sent]
        records = [self._record(row, number) for number, row in enumerate(rows)]
        try:
            answers = self.saved.answers(records, self.asked)
        except self._faults as error:
            raise self._blamed(records, error) from error
        return answers if rows is sent else answers[0]

    def _record(self, row: object, number: int) -> dict[str, object]:
        """Check each row by itself, since a file's reader takes a missing key for an empty cell."""
        if not isinstance(row, dict):
            cause = "is not an object whose keys name the columns."
            raise Refusal(f"The input, row {number}: {cause}", row=number)
        keys = self._names
        if not all(key in row for key in keys):
            row = _with_paths(row, {up.casefold() for key in keys for up in above(key)})
            keys = spelled_as(keys, list(row))
        record = {}
        for column, key in zip(self.columns, keys, strict=True):
            if key in row:
                fault = _fault(row[key], column.kind)
            else:
                fault = f"is missing. {suggest(key, list(row), set(keys))}"
            if fault:
                message = f"The input, row {number}: column {shown(column.name)} {fault}"
                raise Refusal(message, row=number, column=column.name)
            record[column.name] = row[key]
        if self.asked.accept is not None and (ids := ids_of(self.saved.fitted, [row])):
            record.setdefault(str(self.saved.schema.row_id), ids[0])
        return record

    def _blamed(self, records: Records, error: Exception) -> Refusal:
        """Find the first row that fails, and the first of its cells that spoils a usual row."""
        errors, names = [error], self._names

        def fails(rows: Records) -> bool:
            try:
                self.saved.answers(rows, self.asked)
            except self._faults as narrower:
                errors.append(narrower)
                return True
            return False

        def spoils(n_cells: int) -> bool:
            return fails([self._usual_row | {name: records[row][name] for name in names[:n_cells]}])

        row = bisect_left(range(1, len(records)), True, key=lambda count: fails(records[:count]))
        # The search for the cell mixes in training values, which its errors might quote.
        cause = errors[-1]
        n_cells = bisect_left(range(len(names) + 1), True, key=spoils)
        column = names[n_cells - 1] if 0 < n_cells <= len(names) else None
        return Refusal(_for_the_client(cause, row, column), row=row, column=column)


def _with_paths(row: dict[str, object], roots: set[str], prefix: str = "") -> dict[str, object]:
    """Tidy a row's keys, and add the members of its objects at `roots`, as `fields.text`."""
    cells = {prefix + tidy(key): cell for key, cell in row.items()}
    for name, cell in list(cells.items()):
        if isinstance(cell, dict) and name.casefold() in roots:
            cells = _with_paths(cell, roots, f"{name}.") | cells
    return cells


def _for_the_client(error: Exception, row: int, column: str | None) -> str:
    """Another library's error may list what it saw in training, so only the log gets its text."""
    if isinstance(error, InputError):
        return str(error)
    warn(f"A step of the model refused a row: {type(error).__name__}: {error}")
    what = "it" if column is None else f"its value of {shown(column)}"
    return f"The input, row {row}: a step of the model cannot take {what}."


def _usual_cell(column: Column, typical: object) -> object:
    if column.kind == "vector":
        return [0.0] * (column.length or 0)
    if column.kind == "pictures":
        return thumbnail_url(Image.new("RGB", (8, 8)), 8)
    if column.kind == "categorical":
        return next(iter(column.categories or ()), None)
    if column.kind == "numeric":
        return typical if isinstance(typical, float) and math.isfinite(typical) else 0.0
    return typical if typical and column.kind == "any" else "some text"


def _fault(cell: object, kind: str) -> str | None:
    """Name what JSON can hold, and a cell of this kind cannot."""
    if isinstance(cell, list) and kind in _ITEMS and set(map(type, cell)) <= _ITEMS[kind]:
        return next(filter(None, (_fault(item, kind) for item in cell)), None)
    if isinstance(cell, list | dict):
        found = "list" if isinstance(cell, list) else "object"
        return f"takes {_KINDS.get(kind, 'text')}, and not this {found}."
    if isinstance(cell, float) and not math.isfinite(cell):
        return "has a number that is not finite. An empty cell is null."
    if isinstance(cell, str) and not cell.isascii() and _HALF_A_CHARACTER.search(cell):
        return "has a \\u escape that is half of a character."
    return None
