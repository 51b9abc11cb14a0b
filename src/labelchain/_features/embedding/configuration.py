"""How a model is meant to be read, from the files that sentence-transformers writes."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from pathlib import Path, PurePosixPath
from typing import NoReturn, TypeVar

from labelchain._features.embedding.sources import Folder, NeedsTorch, Repository, is_inside
from labelchain._util.errors import InputError

Find = Callable[[str], Path | None]
Value = TypeVar("Value")

# sentence-transformers' modes, with their older switches, in the order in which it joins those.
_MODES = {
    "cls": "pooling_mode_cls_token",
    "max": "pooling_mode_max_tokens",
    "mean": "pooling_mode_mean_tokens",
    "mean_sqrt_len_tokens": "pooling_mode_mean_sqrt_len_tokens",
    "weightedmean": "pooling_mode_weightedmean_tokens",
    "lasttoken": "pooling_mode_lasttoken",
}
SENTENCE_OUTPUT, TOKEN_OUTPUTS = "sentence_embedding", ("token_embeddings", "last_hidden_state")
_USUAL_MODULES = [("Transformer", ""), ("Pooling", "1_Pooling")]
# Every vector is normalised anyway, and dropout acts only in training.
_IDLE_MODULES = ("Normalize", "Dropout")

# The files that sentence-transformers reads.
_SETTINGS = ("*.json", "*.txt", "*.model", "*.codes", "*.jinja")
# Without these, sentence-transformers would silently use its defaults.
_OPTIONAL_SETTINGS = ("sentence_bert_config.json", "tokenizer_config.json")
# PyTorch's older format is read as plain arrays too, but only where there is no other.
_WEIGHTS, _OLDER_WEIGHTS = "*.safetensors", "pytorch_model*.bin"


@dataclass(frozen=True)
class Configuration:
    """The defaults are those of a model without configuration."""

    pooling: tuple[str, ...] = ("mean",)
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    max_tokens: int | None = None
    n_dimensions: int | None = None
    # Why pooling the states of tokens would not give this model's vectors.
    obstacle: str | None = None

    @classmethod
    def read(cls, find: Find) -> "Configuration":
        """Ask `find` for just the files that decide the vectors."""
        model, listed = _model_settings(find), _modules(find)
        modules = _USUAL_MODULES if listed is None else listed
        folders = dict(modules)
        text = _JsonObject.find(find, folders.get("Transformer", ""), "sentence_bert_config.json")
        _check_plain_text(text)
        pooling = _JsonObject.find(find, folders.get("Pooling", "1_Pooling"), "config.json")
        max_tokens = text.count("max_seq_length")
        if listed and max_tokens is None:
            # Later versions of sentence-transformers keep the limit here.
            max_tokens = _JsonObject.find(find, "tokenizer_config.json").count("model_max_length")
        prompt = _prompt(model)
        return cls(
            pooling=_modes(pooling),
            prompt=prompt,
            pools_prompt=not prompt or pooling.get("include_prompt", bool) is not False,
            lower_case=bool(text.get("do_lower_case", bool)),
            max_tokens=max_tokens,
            n_dimensions=model.count("truncate_dim"),
            obstacle=None if listed is None else _obstacle([kind for kind, _ in listed], pooling),
        )


def refuse(reason: str) -> NoReturn:
    raise InputError(
        f"This is no embedding model: {reason}. Use one that gives a text a vector, such as "
        "Xenova/all-MiniLM-L6-v2."
    )


def _module_folders(find: Find) -> list[str]:
    """Return the folders that sentence-transformers would read, unless the model is refused."""
    _model_settings(find)
    check_is_encoder(find("config.json"), TOKEN_OUTPUTS[0])
    modules = _modules(find) or []
    for kind, _ in modules:
        if "." in kind:
            raise InputError(
                f"The embedding model's module {kind} is code of its own, and is never run."
            )
    return [_inside(folder) for _, folder in modules if folder]


def check_is_encoder(config: Path | None, output: str) -> None:
    """Refuse by transformers' config.json what the names of the outputs do not give away."""
    settings = _JsonObject("config.json", _parsed(config) if config else {})
    architecture = " ".join(map(str, settings.get("architectures", list) or []))
    if output == SENTENCE_OUTPUT:
        return
    has_one_score = len(settings.get("id2label", dict) or {}) == 1
    if "ForSequenceClassification" in architecture and has_one_score:
        refuse("it is a cross-encoder, which scores pairs of texts")
    if output not in TOKEN_OUTPUTS and re.search("For[A-Z]|LMHead", architecture):
        refuse(f"its output {output} is that of a {architecture}")


class _JsonObject:
    """A JSON object whose values are checked as they are taken."""

    def __init__(self, file: str, content: object) -> None:
        if not isinstance(content, dict):
            raise InputError(f"The embedding model's {file} is malformed: an object is expected.")
        self.file = file
        self.values: dict[str, object] = content

    @classmethod
    def find(cls, find: Find, *parts: str) -> "_JsonObject":
        file = _inside(str(PurePosixPath(*parts)))
        path = find(file)
        return cls(file, _parsed(path) if path else {})

    def get(self, key: str, kind: type[Value]) -> Value | None:
        value = self.values.get(key)
        if value is None or isinstance(value, kind):
            return value
        self.reject(key)

    def count(self, key: str) -> int | None:
        value = self.values.get(key)
        if value is None:
            return None
        # "No limit" is sometimes written as 1e30.
        if isinstance(value, bool) or not (isinstance(value, int | float) and value >= 1):
            self.reject(key)
        return int(min(value, 2**31))

    def reject(self, key: str) -> NoReturn:
        raise NeedsTorch(
            f"The embedding model's {self.file} has a {key} that labelchain cannot apply: "
            f"{self.values.get(key)!r}."
        )


def _inside(file: str) -> str:
    if not is_inside(file):
        raise InputError(f"The embedding model names a file outside its folder: {file}.")
    return file


def _parsed(path: Path) -> object:
    try:
        return json.loads(path.read_bytes())
    except ValueError as error:
        raise InputError(f"The embedding model's {path} is no JSON: {error}") from None


def _model_settings(find: Find) -> _JsonObject:
    model = _JsonObject.find(find, "config_sentence_transformers.json")
    if (kind := model.get("model_type", str)) not in (None, "SentenceTransformer"):
        refuse(f"it is a {kind}")
    return model


def _modules(find: Find) -> list[tuple[str, str]] | None:
    """The kind and folder of each module. One from another library keeps its full name."""
    if (path := find("modules.json")) is None:
        return None
    if not isinstance(content := _parsed(path), list):
        raise InputError("The embedding model's modules.json is malformed: a list is expected.")
    modules = []
    for module in (_JsonObject("modules.json", entry) for entry in content):
        kind = module.get("type", str) or module.reject("type")
        kind = re.sub(r"^sentence_transformers\.(\w+\.)*", "", kind)
        modules.append((kind, module.get("path", str) or ""))
    return modules


def _obstacle(kinds: list[str], pooling: _JsonObject) -> str | None:
    usual = [kind for kind, _ in _USUAL_MODULES]
    if others := [kind for kind in kinds if kind not in (*usual, *_IDLE_MODULES)]:
        return f"labelchain cannot apply its module {others[0]}"
    if kinds[:2] != usual or not set(kinds[2:]) <= set(_IDLE_MODULES):
        return "its modules.json does not list a Transformer and then one Pooling"
    return None if pooling.values else f"it lacks {pooling.file}, which says how to pool"


def _check_plain_text(text: _JsonObject) -> None:
    if (task := text.get("transformer_task", str)) not in (None, "feature-extraction"):
        refuse(f"its task is {task}")
    if text.get("processing_kwargs", dict):
        text.reject("processing_kwargs")
    # Such a model wants each text in a chat template.
    if "message" in (text.get("modality_config", dict) or {}):
        text.reject("modality_config")


def _modes(pooling: _JsonObject) -> tuple[str, ...]:
    if (named := pooling.values.get("pooling_mode")) is None:
        for key in sorted(pooling.values.keys() - _MODES.values()):
            if key.startswith("pooling_mode_") and pooling.values[key]:
                pooling.reject(key)
        return tuple(mode for mode, key in _MODES.items() if pooling.get(key, bool)) or ("mean",)
    modes = tuple(map(str, named if isinstance(named, list) else [named]))
    if not modes or not set(modes) <= set(_MODES):
        pooling.reject("pooling_mode")
    return modes


def _prompt(model: _JsonObject) -> str:
    if (name := model.get("default_prompt_name", str)) is None:
        return ""
    # sentence-transformers always knows these two names.
    prompts = {"query": "", "document": ""} | (model.get("prompts", dict) or {})
    if name not in prompts:
        model.reject("default_prompt_name")
    return _JsonObject(model.file, prompts).get(name, str) or ""


def is_weights(file: str) -> bool:
    return any(fnmatch(PurePosixPath(file).name, kind) for kind in (_WEIGHTS, _OLDER_WEIGHTS))


def torch_paths(source: Folder | Repository, name: str, why: str = "") -> dict[str, Path]:
    """Return the files by their names in the model. `why` begins the error if it has no weights."""
    top = source.with_files(*_SETTINGS, _WEIGHTS)
    # Offline, the cache may hold only part of the model, which `find` refuses.
    modules = [top / folder for folder in _module_folders(source.find)]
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
