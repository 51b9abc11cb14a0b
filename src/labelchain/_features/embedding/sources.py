"""Finding an embedding model's files, by their names on the hub, in a folder or on the hub."""

import shlex
from functools import cached_property
from pathlib import Path, PureWindowsPath

from labelchain._base.errors import InputError
from labelchain._base.messages import warn

FOLDER_VARIABLE = "LABELCHAIN_EMBEDDING"
NETWORK_FOLDER = "onnx/"
NETWORK, VOCABULARY = f"{NETWORK_FOLDER}model.onnx", "tokenizer.json"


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

    def find(self, file: str) -> Path | None:
        path = self._folder / self._own_name(file)
        return path if path.is_file() else None

    def require(self, file: str) -> Path:
        if path := self.find(file):
            return path
        advice = " It must be an ONNX export, such as Xenova/all-MiniLM-L6-v2."
        raise InputError(
            f"The embedding model {self._folder} lacks {self._own_name(file)}."
            + advice * (file in (NETWORK, VOCABULARY))
        )

    def _own_name(self, file: str) -> str:
        return file.removeprefix(NETWORK_FOLDER) if self._is_flat else file


class Repository:
    """A model on the hub, at the commit that is its latest now. This downloads."""

    def __init__(self, name: str) -> None:
        self._name = name
        self.commit: str | None = None
        # The cache keeps a commit's files in a folder that is named after it.
        self.commit = self.require(NETWORK).parents[NETWORK.count("/")].name

    def find(self, file: str) -> Path | None:
        """A failed download is an error or, if the hub cannot be asked at all, a warning."""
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
            if is_known_absent() or file not in self._listing:
                return None
            raise

    def require(self, file: str) -> Path:
        from huggingface_hub import hf_hub_download

        try:
            return Path(hf_hub_download(self._name, file, revision=self.commit))
        except Exception as error:  # The hub client raises the errors of its HTTP library too.
            raise InputError(
                f"The embedding model {self._name} is no folder, and {file} cannot be "
                f"downloaded under that name: {error}"
            ) from None

    @cached_property
    def _listing(self) -> list[str]:
        from huggingface_hub import model_info

        try:
            files = model_info(self._name, revision=self.commit).siblings
        except Exception as error:
            # Training offline, from the cache alone, must stay possible.
            warn(
                f"The hub does not say which configuration the embedding model {self._name} has, "
                "so only the cached files apply. If its pooling is not among them, its tokens are "
                f"averaged. The hub's error: {error}"
            )
            return []
        return [file.rfilename for file in files or []]


def open_source(name: str) -> Folder | Repository:
    _check_extra()
    return Folder(name) if Path(name).is_dir() else Repository(name)


def local_paths(name: str, files: tuple[str, ...], commit: str | None) -> dict[str, Path]:
    """Find the files in a folder or the hub's cache, and download nothing."""
    _check_extra()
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
            f"{advice} {FOLDER_VARIABLE} to a folder that holds it."
        ) from None


def _check_extra() -> None:
    try:
        import huggingface_hub  # noqa: F401
        import onnxruntime  # noqa: F401
        import tokenizers  # noqa: F401
    except ImportError:
        raise InputError("Embeddings need an extra: pip install 'labelchain[embed]'.") from None
