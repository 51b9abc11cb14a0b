"""Finding an embedding model's files, in a folder or on the hub."""

import os
import shlex
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path, PureWindowsPath
from types import ModuleType

from labelchain._util.errors import InputError, missing_extra
from labelchain._util.progress import report_progress

FOLDER_VARIABLE, PICTURE_VARIABLE = "LABELCHAIN_EMBEDDING", "LABELCHAIN_PICTURE_MODEL"
NETWORK_FOLDER = "onnx/"
NETWORK, VOCABULARY = f"{NETWORK_FOLDER}model.onnx", "tokenizer.json"
_MODULES_OF_EXTRA = {
    "embed": ("huggingface_hub", "onnx", "onnxruntime", "tokenizers"),
    "pictures": ("huggingface_hub", "torch", "transformers"),
    "tune": ("sentence_transformers", "torch"),
}


class NeedsTorch(InputError):
    """The model cannot be read as ONNX, though sentence-transformers may read it."""


def is_inside(file: object) -> bool:
    """Whether this names a file within a model's folder, on any system."""
    if not isinstance(file, str):
        return False
    path = PureWindowsPath(file)
    return bool(path.parts) and not path.anchor and ".." not in path.parts


class Folder:
    """A model on this machine. Its network may be at the top instead of in `onnx`."""

    commit = None

    def __init__(self, name: str) -> None:
        self._folder = Path(name)
        self._is_flat = not (self._folder / NETWORK_FOLDER).is_dir()

    def with_files(self, *patterns: str) -> Path:
        return self._folder

    def find(self, file: str) -> Path | None:
        path = self._folder / self._own_name(file)
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        raise _lacking(file, f"The embedding model {self._folder} lacks {self._own_name(file)}.")

    def _own_name(self, file: str) -> str:
        return file.removeprefix(NETWORK_FOLDER) if self._is_flat else file


class Repository:
    """A model on the hub, at the commit that is its latest now. This downloads."""

    def __init__(self, name: str) -> None:
        self._name = name
        # The first download sets it. The cache names a commit's folder after it.
        self.commit: str | None = None

    def with_files(self, *patterns: str) -> Path:
        """Return the cache's folder, once it has the files that match."""
        from huggingface_hub import snapshot_download
        from huggingface_hub.utils import disable_progress_bars

        report_progress("Fetching the embedding model", 0)
        try:
            # The hub's bars would show on every run, even with all the files in the cache.
            with disable_progress_bars():
                folder = snapshot_download(
                    self._name,
                    revision=self.commit,
                    allow_patterns=list(patterns),
                    ignore_patterns=[f"{NETWORK_FOLDER}*", "openvino/*"],
                )
        except Exception as error:  # The hub client raises the errors of its HTTP library too.
            raise InputError(
                f"The embedding model {self._name} is no folder, and cannot be downloaded under "
                f"that name: {error}"
            ) from None
        self.commit = Path(folder).name
        return Path(folder)

    def find(self, file: str) -> Path | None:
        """Return None only if the model is known to have no such file."""
        from huggingface_hub import _CACHED_NO_EXIST, try_to_load_from_cache

        def is_known_absent() -> bool:
            cached = try_to_load_from_cache(self._name, file, revision=self.commit)
            return cached is _CACHED_NO_EXIST

        if is_known_absent():
            return None
        try:
            # Asking for an absent file marks it in the cache, which lets training work offline.
            return self.require(file)
        except InputError:
            if is_known_absent() or not self._has(file):
                return None
            raise

    def require(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            path = Path(hf_hub_download(self._name, file, revision=self.commit))
        except Exception as error:
            raise _lacking(
                file,
                f"The embedding model {self._name} is no folder, and {file} cannot be "
                f"downloaded under that name: {error}",
            ) from None
        self.commit = path.parents[file.count("/")].name
        return path

    def _has(self, file: str) -> bool:
        """Ask the list of files that a whole download leaves in the cache, or else the hub."""
        from huggingface_hub import get_cached_repo_tree, model_info
        from huggingface_hub.errors import CachedRepoTreeNotFoundError

        with suppress(CachedRepoTreeNotFoundError):
            cached = get_cached_repo_tree(self._name, revision=self.commit)
            return any(entry.path == file for entry in cached)
        try:
            listed = model_info(self._name, revision=self.commit).siblings or []
        except Exception as error:
            raise InputError(
                f"Only part of the embedding model {self._name} is on this machine. Its {file} "
                "may decide how a text is read, and the hub cannot be asked for it. Train once "
                "with a connection to the hub, or name a folder that holds the whole "
                f"model. The hub's error: {error}"
            ) from None
        return any(entry.rfilename == file for entry in listed)


def local_paths(
    name: str, files: tuple[str, ...], commit: str | None, variable: str
) -> dict[str, Path]:
    """Find the files in a folder or the hub's cache, and download nothing."""
    from huggingface_hub import hf_hub_download

    if Path(name).is_dir():
        folder = Folder(name)
        return {file: folder.require(file) for file in files}
    try:
        return {
            file: Path(hf_hub_download(name, file, revision=commit, local_files_only=True))
            for file in files
        }
    except Exception:
        command = ["hf", "download", name, *files, *(["--revision", commit] if commit else [])]
        advice = "Set" if Path(name).is_absolute() else f"Run `{shlex.join(command)}`, or set"
        raise InputError(
            f"This model needs the embedding model {name}, which is not on this machine. "
            f"{advice} {variable} to a folder that holds it."
        ) from None


def check_extra(extra: str, purpose: str) -> None:
    if not all(map(find_spec, _MODULES_OF_EXTRA[extra])):
        raise missing_extra(purpose, extra)


def _lacking(file: str, message: str) -> InputError:
    return (NeedsTorch if file in (NETWORK, VOCABULARY) else InputError)(message)


# Keeping the embedding libraries from reporting their use to their makers.
#
# Each library reads a variable as it loads, and a value that the user gave it stays. The user's
# program may have loaded the library already, so it is also told directly.


def switch_off_hub_telemetry() -> None:
    """The hub's switch also serves hf-xet, transformers and sentence-transformers."""
    if os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1") == "1":
        from huggingface_hub import constants

        constants.HF_HUB_DISABLE_TELEMETRY = True


def onnxruntime_without_telemetry() -> ModuleType:
    """Import ONNX Runtime. Only the variable can stop the event that it sends as it starts."""
    is_off = os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1"
    import onnxruntime

    if is_off:
        onnxruntime.disable_telemetry_events()
    return onnxruntime
