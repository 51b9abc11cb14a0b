"""Streaming predictions from a file, or from a folder of Parquet files."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from labelchain._base.budget import one_budget_warning
from labelchain._base.cluster import connected, run_jobs
from labelchain._base.errors import InputError
from labelchain._base.progress import Progress
from labelchain._io.blocks import InputBlock
from labelchain._io.write import write_blocks
from labelchain._search.allowed import Unsatisfiable
from labelchain._workflows.prediction_columns import Extras, check_promises, prediction_frame
from labelchain._workflows.saved_model import SavedModel

_TOP_CELLS = 2**23


@dataclass(frozen=True)
class Prediction:
    """A model, the options for reading its input, and the columns to write."""

    saved: SavedModel
    reading: dict[str, Any]
    extras: Extras

    def __post_init__(self) -> None:
        check_promises(self.saved.model, self.extras, bool(self.reading.get("given")))

    def run(
        self, data: str, output: Path | None, scheduler: str | None, progress: Progress
    ) -> None:
        """Predict a file. A folder goes to one output file, or to a folder with the same names."""
        folder = Path(data).expanduser()
        is_folder = folder.is_dir()
        sources = _parquet_files(folder) if is_folder else [folder]
        to_folder = is_folder and output is not None and (output.is_dir() or not output.suffix)
        if scheduler is not None and not to_folder:
            raise InputError(
                "--scheduler needs a folder of Parquet files as DATA, and a folder for -o."
            )
        if output is not None and output.resolve().is_relative_to(folder.resolve()):
            raise InputError(
                f"The output {output} would overwrite, or lie inside, the input {data}."
            )
        with one_budget_warning(), connected(scheduler):
            if output is None or not to_folder:
                write_blocks(output, self._frames(sources, progress))
                return
            # Workers have working folders of their own, so paths go to them in full.
            jobs = [
                (path.resolve(), output.resolve() / path.relative_to(folder)) for path in sources
            ]
            if clash := {source for source, _ in jobs} & {target for _, target in jobs}:
                raise InputError(f"The output would overwrite the input {clash.pop()}.")
            for done, _ in enumerate(run_jobs(Prediction._one_file, self, jobs), 1):
                progress("Predicting", done / len(jobs))

    def _one_file(self, job: tuple[Path, Path]) -> None:
        source, target = job
        target.parent.mkdir(parents=True, exist_ok=True)
        write_blocks(target, self._frames([source], lambda title, done: None))

    def _frames(self, sources: Sequence[Path], progress: Progress) -> Iterator[pd.DataFrame]:
        for number, source in enumerate(sources):
            first_row = 0
            for block in self.saved.blocks(str(source), **self.reading):
                yield from self.frames_of(block, first_row)
                first_row += block.X.shape[0]
                progress("Predicting", (number + (block.done or 0)) / len(sources))

    def frames_of(self, block: InputBlock, first_row: int) -> Iterator[pd.DataFrame]:
        """Answer a block, which begins at `first_row` of its file."""
        model, n_rows = self.saved.model, block.X.shape[0]
        step = max(1, _TOP_CELLS // (len(model.label_names_) * (self.extras.top_k or 1)))
        for start in range(0, n_rows, step):
            part, row = block.part(start, min(start + step, n_rows)), first_row + start
            X = self.saved.features(part)
            try:
                yield prediction_frame(model, X, part.given, part.kept, self.extras, row)
            except Unsatisfiable as clash:
                raise Unsatisfiable(row + clash.row) from None


def _parquet_files(folder: Path) -> list[Path]:
    """List a folder's Parquet files, leaving out the hidden and temporary ones of their writers."""
    files = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in (".parquet", ".pq")
        and path.is_file()
        and not any(part.startswith((".", "_")) for part in path.relative_to(folder).parts)
    ]
    if not files:
        raise InputError(f"{folder} is a folder with no Parquet files in it.")
    return files
