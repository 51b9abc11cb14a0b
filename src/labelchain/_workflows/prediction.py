"""Streaming predictions from a file, or from a folder of Parquet files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.arrays import take_rows
from labelchain._base.atomic import check_outputs, replacing_files
from labelchain._base.budget import one_budget_warning
from labelchain._base.cluster import connected, run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._estimators import promises
from labelchain._estimators.query import Query
from labelchain._io.blocks import InputBlock
from labelchain._io.formats.parquet import parquet_parts
from labelchain._io.write import write_blocks
from labelchain._search.allowed import Unsatisfiable
from labelchain._workflows.output_folder import earlier_parts, write_part
from labelchain._workflows.prediction_columns import Extras, check_promises, prediction_frame
from labelchain._workflows.saved_model import SavedModel

_TOP_CELLS = 2**23
# Without --accept, this many rows of each block show whether the file is unlike the training rows.
_WATCHED_ROWS = 256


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

    def run(
        self, data: str, output: Path | None, scheduler: str | None, progress: Progress
    ) -> None:
        """Predict a file. A folder goes to one output file, or to a folder with the same names."""
        source = Path(data).expanduser()
        if source.is_dir() and output is not None and _names_a_folder(output):
            self._to_folder(source, output, scheduler, progress)
        elif scheduler is not None:
            raise InputError(
                "--scheduler needs a folder of Parquet files as DATA, and a folder for -o."
            )
        else:
            with one_budget_warning():
                write_blocks(output, self._frames(source, progress))

    def _to_folder(
        self, source: Path, output: Path, scheduler: str | None, progress: Progress
    ) -> None:
        parts = [path.relative_to(source) for path in parquet_parts(source)]
        inputs = [source, self.saved.path]
        check_outputs([output / part for part in parts], inputs)
        check_outputs(earlier_parts(output), inputs)
        # Listed when the run ends, by which time another may have written to the folder.
        stale = earlier_parts(output)
        with replacing_files(output, stale) as draft, one_budget_warning(), connected(scheduler):
            for part in parts:
                (draft / part).parent.mkdir(parents=True, exist_ok=True)
            # Workers have working folders of their own, so paths go to them in full.
            jobs = [(source.resolve(), part, draft.resolve()) for part in parts]
            for done, _ in enumerate(run_jobs(Prediction._one_file, self, jobs), 1):
                progress("Predicting", done / len(jobs))

    def _one_file(self, job: tuple[Path, Path, Path]) -> None:
        source, part, draft = job
        frames = self._frames(source, lambda title, done: None, part)
        if (first := next(frames, None)) is not None:
            write_part(draft, part, chain([first], frames))

    def _frames(
        self, source: Path, progress: Progress, part: Path | None = None
    ) -> Iterator[pd.DataFrame]:
        first_row = 0
        for block in self.saved.blocks(str(source), part=part, **self.reading):
            yield from self.frames_of(block, first_row)
            first_row += block.X.shape[0]
            progress("Predicting", block.done or 0)
        self.warn_if_unfamiliar()

    def warn_if_unfamiliar(self, fewest_rows: int = 0) -> None:
        if (n_rows := int(self._watched.sum())) >= fewest_rows:
            promises.warn_of_unfamiliar_rows(int(self._watched[0]), n_rows)
            self._watched[:] = 0

    def frames_of(self, block: InputBlock, first_row: int) -> Iterator[pd.DataFrame]:
        """Answer a block, which begins at `first_row` of its file."""
        n_labels, n_rows = len(self.saved.fitted.label_names), block.X.shape[0]
        asks_again = (
            self.extras != Extras(self.extras.tags) or not self.saved.settings.loss.searches
        )
        n_kept = len(self.saved.fitted.mixture.members) if asks_again else 1
        step = max(1, _TOP_CELLS // (n_labels * max(self.extras.top_k or 1, n_kept)))
        for start in range(0, n_rows, step):
            part, row = block.part(start, min(start + step, n_rows)), first_row + start
            X, fitted = self.saved.features(part), self.saved.fitted
            query = Query.of(fitted, self.saved.settings, X, part.given)
            if asks_again:
                query.keeping_scores()
            stride = 1 if self.extras.accept is not None else -(-query.n_rows // _WATCHED_ROWS)
            familiar = promises.familiar_rows(fitted, take_rows(X, slice(None, None, stride)))
            self._watched[:] += np.bincount(familiar, minlength=2)
            try:
                yield prediction_frame(query, familiar, part.kept, self.extras, row)
            except Unsatisfiable as clash:
                raise Unsatisfiable(row + clash.row) from None


def _names_a_folder(output: Path) -> bool:
    return output.is_dir() if output.exists() else not output.suffix
