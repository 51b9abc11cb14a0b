"""Streaming predictions from a file, or from a folder of Parquet files."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from labelchain._base.arrays import take_rows
from labelchain._base.atomic import would_replace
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
        folder = Path(data).expanduser()
        is_folder = folder.is_dir()
        to_folder = is_folder and output is not None and (output.is_dir() or not output.suffix)
        if scheduler is not None and not to_folder:
            raise InputError(
                "--scheduler needs a folder of Parquet files as DATA, and a folder for -o."
            )
        if output is not None and any(
            would_replace(up, folder) for up in (output, *output.resolve().parents)
        ):
            raise InputError(
                f"The output {output} would overwrite, or lie inside, the input {data}."
            )
        with one_budget_warning(), connected(scheduler):
            if output is None or not to_folder:
                write_blocks(output, self._frames(folder, progress))
                return
            # Workers have working folders of their own, so paths go to them in full.
            parts = [path.relative_to(folder) for path in parquet_parts(folder)]
            jobs = [(folder.resolve(), part, output.resolve() / part) for part in parts]
            if clash := {(folder / part).resolve() for part in parts} & {job[2] for job in jobs}:
                raise InputError(f"The output would overwrite the input {clash.pop()}.")
            for done, _ in enumerate(run_jobs(Prediction._one_file, self, jobs), 1):
                progress("Predicting", done / len(jobs))

    def _one_file(self, job: tuple[Path, Path, Path]) -> None:
        folder, part, target = job
        frames = self._frames(folder, lambda title, done: None, part)
        if (first := next(frames, None)) is None:
            target.unlink(missing_ok=True)  # An empty part must not keep an earlier run's rows.
            return
        target.parent.mkdir(parents=True, exist_ok=True)
        write_blocks(target, chain([first], frames))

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
