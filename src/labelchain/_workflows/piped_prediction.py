"""Predicting the rows that arrive on standard input."""

import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._io.matching import Matcher
from labelchain._io.options import Dialect
from labelchain._io.stream import JsonStream, Line, read_head
from labelchain._io.write import check_output, print_json_lines, write_blocks
from labelchain._workflows.prediction import Prediction

_SOURCE = Path("standard input")
# A stream may never end, so it is judged for unfamiliar rows after each stretch of this many.
_WATCHED_LINES = 1000
_JSON_OPTIONS = ("keep", "given", "encoding", "decimal", "tag_separator")


def predict_piped(
    prediction: Prediction, stream: io.BufferedIOBase, output: Path | None, progress: Progress
) -> None:
    """Answer JSON Lines in kind, as they come. Any other format is read to its end first."""
    check_output(output)
    head, is_json = read_head(stream)
    if not head.strip():
        raise InputError(f"There are no rows on {_SOURCE}.")
    if not is_json:
        _predict_spooled(prediction, head, stream, output, progress)
    elif output is None:
        _serve(_answers(prediction, head, stream))
    else:
        write_blocks(output, map(_raising, _answers(prediction, head, stream)))


def _predict_spooled(
    prediction: Prediction,
    head: bytes,
    rest: io.BufferedIOBase,
    output: Path | None,
    progress: Progress,
) -> None:
    """The readers look at a file twice, first for its layout, so a pipe goes through the disk."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / _SOURCE
        with path.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(rest, file)
        try:
            prediction.run(str(path), output, None, progress)
        except InputError as error:
            raise InputError(str(error).replace(str(path), str(_SOURCE))) from error


def _answers(
    prediction: Prediction, head: bytes, stream: io.BufferedIOBase
) -> Iterator[pd.DataFrame | InputError]:
    """Yield frames of answers, and an error in the place of each line that has none."""
    lines_in, n_answered = JsonStream(_matcher(prediction)), 0

    def answer(lines: list[Line]) -> Iterator[pd.DataFrame | InputError]:
        nonlocal n_answered
        # The first good line goes alone, so that no answer depends on what arrived with it.
        if len(lines) == 1 or lines_in.has_begun:
            try:
                frames = list(prediction.frames_of(lines_in.block(lines), n_answered))
            except InputError as error:
                if len(lines) == 1:
                    yield error
                    return
            else:
                n_answered += len(lines)
                yield from frames
                return
        yield from answer(lines[: len(lines) // 2])
        yield from answer(lines[len(lines) // 2 :])

    for lines in lines_in.arrivals(head, stream):
        yield from answer(lines)
        prediction.warn_if_unfamiliar(_WATCHED_LINES)
    prediction.warn_if_unfamiliar()


def _matcher(prediction: Prediction) -> Matcher:
    reading = dict(prediction.reading)
    for option, value in reading.items():
        if value is not None and value is not False and option not in _JSON_OPTIONS:
            raise InputError(f"--{option.replace('_', '-')} does not apply to JSON Lines.")
    keep, labels = reading.pop("keep", None), "some" if reading.pop("given", False) else None
    return Matcher(_SOURCE, prediction.saved.schema, Dialect(**reading), keep, labels)


def _serve(answers: Iterator[pd.DataFrame | InputError]) -> None:
    """One bad request must not end a service, nor shift the answers after it."""
    errors, first = 0, None
    for answer in answers:
        if isinstance(answer, InputError):
            errors, first = errors + 1, first or answer
            print(json.dumps({"error": str(answer)}), flush=True)
        else:
            print_json_lines(answer)
    if first is not None:
        raise InputError(f"{errors:,} of the lines had an error. The first: {first}")


def _raising(answer: pd.DataFrame | InputError) -> pd.DataFrame:
    if isinstance(answer, InputError):
        raise answer
    return answer
