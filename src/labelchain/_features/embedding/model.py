"""What a saved model knows of its embedding model, and holding the files to that."""

import hashlib
import os
import re
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np

from labelchain._base.errors import InputError
from labelchain._base.state import damaged, stored_as
from labelchain._features.embedding.encoder import Encoder
from labelchain._features.embedding.external_weights import external_weights
from labelchain._features.embedding.network import Network
from labelchain._features.embedding.recipe import Recipe, check_is_encoder
from labelchain._features.embedding.sources import (
    FOLDER_VARIABLE,
    NETWORK,
    NETWORK_FOLDER,
    VOCABULARY,
    is_inside,
    local_paths,
    open_source,
)

_loading = threading.Lock()


@stored_as("embedding")
@dataclass(frozen=True)
class Embedding:
    """A model's hub name or folder, and the SHA-256 of its files. The weights are not stored."""

    name: str
    digest: str
    # All that decides the vectors. Format 2 lists none: it hashed the network and the vocabulary,
    # and averaged the first output, whatever that was.
    files: tuple[str, ...] = ()
    commit: str | None = None

    def __post_init__(self) -> None:
        are_files = isinstance(self.files, tuple) and all(map(is_inside, self.files))
        if not are_files or self.files[:2] not in ((), (NETWORK, VOCABULARY)):
            raise damaged("files")
        if self.commit is not None and not re.fullmatch(r"\w+", self.commit):
            raise damaged("commit")

    @classmethod
    def fetch(cls, model: object) -> "Embedding":
        """Find the model, downloading it if it is a hub name."""
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"embedding must be a hub name or a folder, not {model!r}.")
        folder = Path(model).expanduser()
        name = str(folder.resolve()) if folder.is_dir() else os.fspath(model)
        with _loading:
            source = open_source(name)
            paths = {file: source.require(file) for file in (NETWORK, VOCABULARY)}

            def find(file: str) -> Path | None:
                if path := source.find(file):
                    paths[file] = path
                return path

            with _reading(name):
                Recipe.read(find)
                for weights in external_weights(paths[NETWORK]):
                    file = NETWORK_FOLDER + weights
                    paths[file] = source.require(file)
                digest, encoder = _loaded(_stamped(paths), False)
                # This file can refuse a model but changes no vector, so it is not hashed.
                check_is_encoder(source.find("config.json"), encoder.network.output)
        return cls(name, digest, tuple(paths), source.commit)

    def transform(self, texts: list[str], n_threads: int = 1) -> np.ndarray:
        """Return vectors of length 1. A text that was seen lately is not embedded again."""
        source = os.environ.get(FOLDER_VARIABLE) or self.name
        commit = self.commit if source == self.name else None
        with _loading:
            paths = local_paths(source, self.files or (NETWORK, VOCABULARY), commit)
            with _reading(source):
                digest, encoder = _loaded(_stamped(paths), not self.files)
        if digest != self.digest:
            raise InputError(
                f"The embedding model at {source} is not the one that this model was trained "
                f"with: its SHA-256 starts {digest[:12]}, not {self.digest[:12]}. Set "
                f"{FOLDER_VARIABLE} to a folder with the original, or train again."
            )
        return encoder.vectors(texts, n_threads)


_Stamped = tuple[tuple[str, Path, tuple[int, ...]], ...]


def _stamped(paths: dict[str, Path]) -> _Stamped:
    """A key that changes with the files, even if a copy keeps the time of modification."""
    return tuple(
        (file, path, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))
        for file, path in paths.items()
        for stat in [path.stat()]
    )


@lru_cache(2)
def _loaded(files: _Stamped, is_format_2: bool) -> tuple[str, Encoder]:
    paths = {file: path for file, path, _ in files}
    recipe = Recipe.read(paths.get)
    weights = {
        file.removeprefix(NETWORK_FOLDER): path
        for file, path in paths.items()
        if file.startswith(NETWORK_FOLDER) and file != NETWORK
    }
    network = Network(paths[NETWORK], weights, recipe, first_output=is_format_2)
    return _digest(paths.values()), Encoder(network, paths[VOCABULARY], recipe)


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                digest.update(block)
    return digest.hexdigest()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:  # ONNX Runtime's errors share no other base.
        raise InputError(f"The embedding model {name} cannot be read: {error}") from None
