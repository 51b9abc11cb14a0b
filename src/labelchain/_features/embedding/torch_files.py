"""The files of a model that sentence-transformers reads, and no others."""

from fnmatch import fnmatch
from pathlib import Path, PurePosixPath

from labelchain._base.errors import InputError
from labelchain._features.embedding.recipe import module_folders
from labelchain._features.embedding.sources import Folder, Repository

_SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
# Without these, sentence-transformers would silently use its defaults.
_OPTIONAL_SETTINGS = ("sentence_bert_config.json", "tokenizer_config.json")
# PyTorch's older format is read as plain arrays too, but only where there is no other.
_WEIGHTS, _OLDER_WEIGHTS = "*.safetensors", "pytorch_model*.bin"


def is_weights(file: str) -> bool:
    return any(fnmatch(PurePosixPath(file).name, kind) for kind in (_WEIGHTS, _OLDER_WEIGHTS))


def torch_paths(source: Folder | Repository, name: str, why: str = "") -> dict[str, Path]:
    """Return the files by their names in the model. `why` begins the error if it has no weights."""
    top = source.with_files(*_SETTINGS, _WEIGHTS)
    # Offline, the cache may hold only part of the model, which `find` refuses.
    modules = [top / folder for folder in module_folders(source.find)]
    for file in _OPTIONAL_SETTINGS:
        source.find(file)
    folders = {top, *(inner for module in modules for inner in module.glob("**"))}
    older = {folder for folder in folders if not any(folder.glob(_WEIGHTS))}
    source.with_files(*_SETTINGS, *(_name(folder / _OLDER_WEIGHTS, top) for folder in older))
    paths = {
        _name(path, top): path
        for folder in folders
        for pattern in (*_SETTINGS, _OLDER_WEIGHTS if folder in older else _WEIGHTS)
        for path in folder.glob(pattern)
        if not path.name.startswith(".")
    }
    if not any(map(is_weights, paths)):
        raise InputError(
            f"{why}The embedding model {name} has no PyTorch weights. Use one that has, such as "
            "sentence-transformers/all-MiniLM-L6-v2."
        )
    return dict(sorted(paths.items()))


def _name(path: Path, top: Path) -> str:
    return path.relative_to(top).as_posix()
