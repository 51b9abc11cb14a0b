"""What a saved model knows of its embedding model, and holding the files to that."""

import hashlib
import os
import re
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, cast

import numpy as np
from PIL import Image

from labelchain._features.embedding.configuration import (
    Configuration,
    check_is_encoder,
    is_weights,
    torch_paths,
)
from labelchain._features.embedding.encoder import Encoder, well_formed
from labelchain._features.embedding.onnx_encoder import Network, OnnxEncoder, external_weights
from labelchain._features.embedding.sources import (
    FOLDER_VARIABLE,
    NETWORK,
    NETWORK_FOLDER,
    PICTURE_VARIABLE,
    VOCABULARY,
    Folder,
    NeedsTorch,
    Repository,
    check_extra,
    is_inside,
    local_paths,
    switch_off_hub_telemetry,
)
from labelchain._files.pictures import fingerprints
from labelchain._util.errors import InputError
from labelchain._util.stored import damaged, stored_as

if TYPE_CHECKING:
    from labelchain._features.embedding.torch_encoder import TorchEncoder


_loading = threading.Lock()
_FOR_PICTURES = "pictures", "A column of pictures, unless it is left out with --ignore,"


@stored_as("embedding")
@dataclass(frozen=True)
class Embedding:
    """A model's hub name or folder, and the SHA-256 of its files. The weights are not stored.

    Other files would give other vectors, so it keeps to the hub's `commit` and refuses any change.
    Only `fetch` downloads, so that predicting never needs the network.
    """

    name: str
    digest: str
    # All that decides the vectors.
    files: tuple[str, ...] = (NETWORK, VOCABULARY)
    commit: str | None = None
    # Whether the model learned from the mean of the network's first output, whatever that is.
    takes_first_output: bool = False
    for_pictures: bool = False

    def __post_init__(self) -> None:
        are_files = isinstance(self.files, tuple) and all(map(is_inside, self.files))
        if not are_files or not (self.is_onnx or any(map(is_weights, self.files))):
            raise damaged("files")
        if self.commit is not None and not re.fullmatch(r"\w+", self.commit):
            raise damaged("commit")

    @property
    def is_onnx(self) -> bool:
        return self.files[:2] == (NETWORK, VOCABULARY)

    @classmethod
    def fetch(
        cls, model: object, *, tunable: bool = False, for_pictures: bool = False
    ) -> "Embedding":
        """Find the model, downloading it if it is a hub name. ONNX is lighter, so it goes first."""
        if not isinstance(model, str | os.PathLike):
            raise InputError(f"An embedding model must be a hub name or a folder, not {model!r}.")
        if tunable:
            check_extra("tune", "Fine-tuning")
        check_extra(*_FOR_PICTURES if for_pictures else ("embed", "An embedding model"))
        switch_off_hub_telemetry()
        folder = Path(model).expanduser()
        name = str(folder.resolve()) if folder.is_dir() else os.fspath(model)
        needs_torch = tunable or for_pictures
        with _loading, _reading(name):
            source = Folder(name) if folder.is_dir() else Repository(name)
            try:
                paths = torch_paths(source, name) if needs_torch else _onnx_paths(source)
            except NeedsTorch as obstacle:
                advice = "Use an ONNX export, such as Xenova/all-MiniLM-L6-v2."
                check_extra("tune", f"{obstacle}\n{advice} Any other sentence-transformers model")
                paths = torch_paths(source, name, f"{obstacle}\n")
            digest, _ = _loaded(_stamped(paths), False, for_pictures)
        return cls(name, digest, tuple(paths), source.commit, for_pictures=for_pictures)

    def transform(self, items: Sequence[object], n_threads: int = 1) -> np.ndarray:
        """Return vectors of length 1, or 0 for a blank picture. Recent ones are not made again."""
        if not self.for_pictures:
            return self._encoder().vectors([well_formed(str(one)) for one in items], n_threads)
        is_filled = ~np.isnan(fingerprints(items)["contrast"])
        # With no picture at all, a white one shows how long the vectors are.
        filled = [*compress(items, is_filled)] or [Image.new("RGB", (32, 32), "white")]
        made = self._encoder().vectors(filled, n_threads)
        vectors = np.zeros((len(items), made.shape[1]), np.float32)
        vectors[is_filled] = made
        return vectors

    def torch_encoder(self) -> "TorchEncoder":
        return cast("TorchEncoder", self._encoder())

    def _encoder(self) -> Encoder:
        extra = "pictures" if self.for_pictures else "embed" if self.is_onnx else "tune"
        check_extra(extra, f"The embedding model {self.name}")
        switch_off_hub_telemetry()
        variable = PICTURE_VARIABLE if self.for_pictures else FOLDER_VARIABLE
        source = os.environ.get(variable) or self.name
        commit = self.commit if source == self.name else None
        with _loading, _reading(source):
            paths = local_paths(source, self.files, commit, variable)
            if not self.is_onnx:
                # sentence-transformers is given the folder, and would read a file that came later.
                paths = torch_paths(Folder(str(_folder_of(paths))), source)
            digest, encoder = _loaded(_stamped(paths), self.takes_first_output, self.for_pictures)
        if digest != self.digest:
            raise InputError(
                f"The embedding model at {source} is not the one that this model was trained "
                f"with: its SHA-256 starts {digest[:12]}, not {self.digest[:12]}. Set "
                f"{variable} to a folder with the original, or train again."
            )
        return encoder


def _onnx_paths(source: Folder | Repository) -> dict[str, Path]:
    paths = {file: source.require(file) for file in (NETWORK, VOCABULARY)}

    def find(file: str) -> Path | None:
        if path := source.find(file):
            paths[file] = path
        return path

    Configuration.read(find)
    for weights in external_weights(paths[NETWORK]):
        paths[NETWORK_FOLDER + weights] = source.require(NETWORK_FOLDER + weights)
    encoder = cast(OnnxEncoder, _loaded(_stamped(paths), False, False)[1])
    # This file can refuse a model but changes no vector, so it is not hashed.
    check_is_encoder(source.find("config.json"), encoder.network.output)
    return paths


def _folder_of(paths: dict[str, Path]) -> Path:
    file, path = next(iter(paths.items()))
    return path.parents[file.count("/")]


_Stamped = tuple[tuple[str, Path, tuple[int, ...]], ...]


def _stamped(paths: dict[str, Path]) -> _Stamped:
    """A key that changes with the files, even if a copy keeps the time of modification."""
    return tuple(
        (file, path, (stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size))
        for file, path in paths.items()
        for stat in [path.stat()]
    )


@lru_cache(3)
def _loaded(files: _Stamped, takes_first_output: bool, for_pictures: bool) -> tuple[str, Encoder]:
    paths = {file: path for file, path, _ in files}
    if for_pictures:
        from labelchain._features.embedding.picture_encoder import PictureEncoder

        return _digest(paths.values()), PictureEncoder(_folder_of(paths))
    if NETWORK not in paths:
        from labelchain._features.embedding.torch_encoder import TorchEncoder

        return _digest(paths.values()), TorchEncoder(_folder_of(paths))
    configuration = Configuration.read(paths.get)
    weights = {
        file.removeprefix(NETWORK_FOLDER): path
        for file, path in paths.items()
        if file.startswith(NETWORK_FOLDER) and file != NETWORK
    }
    network = Network(paths[NETWORK], weights, configuration, first_output=takes_first_output)
    return _digest(paths.values()), OnnxEncoder(network, paths[VOCABULARY], configuration)


def _digest(paths: Iterable[Path]) -> str:
    digest = hashlib.sha256()
    for path in paths:
        with path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return digest.hexdigest()


@contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, InputError):
        raise
    except Exception as error:  # The runtimes' errors share no other base.
        raise InputError(f"The embedding model {name} cannot be read: {error}") from None
