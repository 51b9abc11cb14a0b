"""Streaming predictions from a file, a folder of Parquet files or standard input."""

import io
import json
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet

from labelchain._calibration import promises
from labelchain._commands.prediction_columns import Extras, Facts, check_promises, prediction_frame
from labelchain._commands.saved_model import SavedModel
from labelchain._files.blocks import InputBlock, JsonStream, Line, read_head
from labelchain._files.formats.parquet import parquet_parts
from labelchain._files.matching import Matcher
from labelchain._files.options import Dialect
from labelchain._files.outputs import check_outputs, folder_contents, is_parquet, replacing_files
from labelchain._files.write import as_table, check_output, print_json_lines, write_blocks
from labelchain._model.query import Query
from labelchain._search.constraints import Unsatisfiable
from labelchain._util.arrays import take_rows
from labelchain._util.errors import InputError, one_budget_warning
from labelchain._util.parallel import connected, run_jobs
from labelchain._util.progress import report_progress

_TOP_CELLS = 2**23
# Without --accept, this many rows of each block show whether the file is unlike the training rows.
_WATCHED_ROWS = 256
_SOURCE = Path("standard input")
# A stream may never end, so it is judged for unfamiliar rows after each stretch of this many.
_WATCHED_LINES = 1000
_JSON_OPTIONS = ("keep", "given", "encoding", "decimal", "tag_separator", "picture_folder")
# Marks each file of a folder of predictions, so that a later run can tell them from others. Its
# value is the file's path in its folder, so a copy that the user keeps there is the user's.
_MARK = b"labelchain.part"


@dataclass(frozen=True, eq=False)
class Prediction:
    """A model, the options for reading its input, and the columns to write."""

    saved: SavedModel
    reading: dict[str, Any]
    extras: Extras
    # The rows that were watched since the last `warn_if_unfamiliar`: unfamiliar, and familiar.
    _watched: np.ndarray = field(default_factory=lambda: np.zeros(2, np.int64))

    def __post_init__(self) -> None:
        check_promises(self.saved, self.extras, bool(self.reading.get("given")))

    def run(self, data: str, output: Path | None, scheduler: str | None) -> None:
        """Predict a file. A folder goes to one output file, or to a folder with the same names."""
        source = Path(data).expanduser()
        if source.is_dir() and output is not None and _names_a_folder(output):
            self._to_folder(source, output, scheduler)
        elif scheduler is not None:
            raise InputError(
                "--scheduler needs a folder of Parquet files as DATA, and a folder for -o."
            )
        else:
            with one_budget_warning():
                write_blocks(output, self._frames(source))

    def _to_folder(self, source: Path, output: Path, scheduler: str | None) -> None:
        parts = [path.relative_to(source) for path in parquet_parts(source)]
        inputs = [source, self.saved.path]
        check_outputs([output / part for part in parts], inputs)
        check_outputs(_earlier_parts(output), inputs)
        # Listed when the run ends, by which time another may have written to the folder.
        stale = _earlier_parts(output)
        with replacing_files(output, stale) as draft, one_budget_warning(), connected(scheduler):
            for part in parts:
                (draft / part).parent.mkdir(parents=True, exist_ok=True)
            # Workers have working folders of their own, so paths go to them in full.
            jobs = [(source.resolve(), part, draft.resolve()) for part in parts]
            for done, _ in enumerate(run_jobs(Prediction._one_file, self, jobs), 1):
                report_progress("Predicting", done / len(jobs))

    def _one_file(self, job: tuple[Path, Path, Path]) -> None:
        source, part, draft = job
        frames = self._frames(source, part)
        if (first := next(frames, None)) is not None:
            tables, mark = map(as_table, chain([first], frames)), {_MARK: bytes(part)}
            write_blocks(draft / part, (table.replace_schema_metadata(mark) for table in tables))

    def _frames(self, source: Path, part: Path | None = None) -> Iterator[pd.DataFrame]:
        first_row = 0
        for block in self.saved.blocks(str(source), part=part, **self.reading):
            yield from self.frames_of(block, first_row)
            first_row += block.X.shape[0]
            if part is None:
                report_progress("Predicting", block.done or 0)
        self.warn_if_unfamiliar()

    def warn_if_unfamiliar(self, fewest_rows: int = 0) -> None:
        if (n_rows := int(self._watched.sum())) >= fewest_rows:
            promises.warn_of_unfamiliar_rows(int(self._watched[0]), n_rows)
            self._watched[:] = 0

    def frames_of(self, block: InputBlock, first_row: int) -> Iterator[pd.DataFrame]:
        """Answer a block, which begins at `first_row` of its file."""
        n_labels, n_rows = len(self.saved.fitted.label_names), block.X.shape[0]
        # Any column but the labels and tags asks the model again, so its scores are kept.
        has_more_columns = self.extras != Extras(self.extras.tags_column)
        asks_again = has_more_columns or not self.saved.settings.loss.searches
        n_kept = len(self.saved.fitted.mixture.members) if asks_again else 1
        step = max(1, _TOP_CELLS // (n_labels * max(self.extras.top_k or 1, n_kept)))
        judges_rows = self.extras.asked.accept is not None or self.extras.asked.has_triage
        for start in range(0, n_rows, step):
            part, row = block.part(start, min(start + step, n_rows)), first_row + start
            X, fitted = self.saved.features(part.X), self.saved.fitted
            query = Query.of(fitted, self.saved.settings, X, part.given)
            if asks_again:
                query.keeping_scores()
            stride = 1 if judges_rows else -(-query.n_rows // _WATCHED_ROWS)
            familiar = promises.familiar_rows(fitted, take_rows(X, slice(None, None, stride)))
            self._watched[:] += np.bincount(familiar, minlength=2)
            ids = part.ids.to_pylist() if judges_rows and part.ids is not None else None
            try:
                yield prediction_frame(query, Facts(X, familiar, ids), part.kept, self.extras, row)
            except Unsatisfiable as clash:
                raise Unsatisfiable(row + clash.row, clash.beside) from None


def _names_a_folder(output: Path) -> bool:
    return output.is_dir() if output.exists() else not output.suffix


def _earlier_parts(folder: Path) -> Iterator[Path]:
    """Yield an earlier run's files. Refuse any other that a reader would take for predictions."""
    for path in filter(is_parquet, folder_contents(folder) if folder.exists() else ()):
        if path.is_dir():
            continue
        if _mark_of(path) != bytes(path.relative_to(folder)):
            raise InputError(
                f"{path} is not marked as a part of earlier predictions in {folder}, and would be "
                "lost or mixed with the new ones. Move it away, or give -o another folder."
            )
        yield path


def _mark_of(path: Path) -> bytes | None:
    try:
        return (pyarrow.parquet.read_schema(path).metadata or {}).get(_MARK)
    except (pa.ArrowException, OSError):
        return None


# Predicting the rows that arrive on standard input.


def predict_piped(prediction: Prediction, stream: io.BufferedIOBase, output: Path | None) -> None:
    """Answer JSON Lines in kind, as they come. Any other format is read to its end first."""
    check_output(output)
    head, is_json = read_head(stream)
    if not head.strip():
        raise InputError(f"There are no rows on {_SOURCE}.")
    if not is_json:
        _predict_spooled(prediction, head, stream, output)
    elif output is None:
        _print_answers(_answers(prediction, head, stream))
    else:
        write_blocks(output, map(_raising, _answers(prediction, head, stream)))


def _predict_spooled(
    prediction: Prediction, head: bytes, rest: io.BufferedIOBase, output: Path | None
) -> None:
    """The readers look at a file twice, first for its layout, so a pipe goes through the disk."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / _SOURCE
        with path.open("wb") as file:
            file.write(head)
            shutil.copyfileobj(rest, file)
        try:
            prediction.run(str(path), output, None)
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
    keep = reading.pop("keep", None)
    labels = "some" if reading.pop("given", False) else None
    return Matcher(_SOURCE, prediction.saved.schema, Dialect(**reading), keep, labels)


def _print_answers(answers: Iterator[pd.DataFrame | InputError]) -> None:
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
