"""Getting a catalogue file into the data folder, checked against its SHA-256."""

import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from labelchain._base.atomic import replacing
from labelchain._base.errors import InputError


def fetch_file(name: str, file: str, url: str, sha256: str) -> Path:
    """Return the path NAME/FILE in the data folder, after downloading it if need be."""
    import pooch

    root = Path(os.environ.get("LABELCHAIN_DATA") or pooch.os_cache("labelchain")).expanduser()
    path = root / name / file
    try:
        if path.is_file():
            if pooch.file_hash(str(path)) == sha256:
                return path
            # The user may have put it there, so it is not ours to overwrite.
            raise InputError(
                f"{path} does not match the checksum of the published file. "
                f"Delete it, or replace it with {url}"
            )
        _download(url, sha256, path)
    except OSError as error:
        raise InputError(
            f"Cannot download {name} ({error.strerror or type(error).__name__}). Save {url} as "
            f"{path}, or set LABELCHAIN_DATA to a folder that holds {name}/{file}."
        ) from error
    return path


def _download(url: str, sha256: str, path: Path) -> None:
    import pooch
    from rich.console import Console
    from rich.progress import DownloadColumn, Progress

    path.parent.mkdir(parents=True, exist_ok=True)
    console = Console(stderr=True)
    columns = (*Progress.get_default_columns(), DownloadColumn())
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as ui:
        downloader = pooch.HTTPDownloader(progressbar=_Bar(ui, path.name), chunk_size=2**16)
        try:
            with tempfile.TemporaryDirectory(dir=path.parent) as private, replacing(path) as draft:
                # pooch's own file is for its owner alone; a copy gets the mode of the umask.
                got = pooch.retrieve(
                    url, f"sha256:{sha256}", path.name, private, downloader=downloader
                )
                shutil.copyfile(got, draft)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(
                f"The download of {url} does not match its checksum, and was discarded. "
                f"Try again, or save the right file as {path}."
            ) from error


class _Bar:
    """A Rich task with the methods that pooch asks of a progress bar."""

    def __init__(self, progress: Any, description: str) -> None:
        self.total = 0
        self._progress = progress
        self._task = progress.add_task(description, total=None)

    def update(self, size: int) -> None:
        self._progress.update(self._task, advance=size, total=self.total or None)

    def reset(self) -> None:
        self._progress.reset(self._task)

    def close(self) -> None:
        self._progress.stop_task(self._task)
