"""Saving and loading models. docs/model-file.md describes the format."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from sklearn.pipeline import Pipeline
from sklearn.utils.validation import check_is_fitted

from labelchain import __version__
from labelchain._base.errors import InputError
from labelchain._estimators.chain import ProbabilisticClassifierChain
from labelchain._estimators.ensemble import ChainEnsemble
from labelchain._estimators.multi_target import MultiTargetChain
from labelchain._estimators.predictor import Predictor
from labelchain._storage.archive import read_archive, write_archive
from labelchain._storage.codec import Decoder, Encoder, UntrustedTypes

_MODELS = (ProbabilisticClassifierChain, ChainEnsemble, MultiTargetChain)


class Origin(NamedTuple):
    written_by: str | None
    format_version: int


def save(model: Predictor | Pipeline, path: str | os.PathLike[str]) -> None:
    """Write a model to one file: ours as plain arrays and JSON, and other estimators by skops.

    Parameters
    ----------
    model : a fitted chain or ensemble, or a Pipeline that ends in one
    path : str or path
        An earlier file is replaced only once the new one is complete.

    Returns
    -------
    None
    """
    if (last := _last_step(model)) is None:
        raise InputError(f"save takes a chain or an ensemble, not {type(model).__name__}.")
    check_is_fitted(last)
    encoder = Encoder()
    document = {"written_by": f"labelchain {__version__}", "model": encoder.encode(model)}
    write_archive(Path(path).expanduser(), document, encoder.blobs)


def load(path: str | os.PathLike[str], *, trusted: Collection[str] = ()) -> Predictor | Pipeline:
    """Read a model that `save` or `labelchain train` wrote. No code in the file is run.

    Parameters
    ----------
    path : str or path
    trusted : list of type names
        Those that may be rebuilt, beyond what skops trusts. If any is missing, the error lists it.

    Returns
    -------
    the chain, ensemble or Pipeline that was saved
    """
    return read_model(Path(path), trusted)[0]


def read_model(path: Path, trusted: Collection[str]) -> tuple[Predictor | Pipeline, Origin]:
    path = path.expanduser()
    if isinstance(trusted, str | bool):
        raise InputError(f"trusted must be a list of type names, not {trusted!r}.")
    document, blobs = read_archive(path)
    decoder = Decoder(blobs, trusted)
    del blobs
    try:
        decoder.check_trust()
        model = decoder.decode(document["model"])
        check_is_fitted(_last_step(model))
    except (UntrustedTypes, MemoryError):
        raise
    except ImportError as error:
        raise InputError(f"{path} holds an estimator that is not installed: {error}.") from error
    except Exception as error:  # A wrong value anywhere in the document can raise anything.
        cause = f" {error}" if isinstance(error, InputError) else ""
        raise InputError(f"The model file {path} is damaged.{cause}") from error
    writer = document.get("written_by")
    return model, Origin(writer if isinstance(writer, str) else None, document["format_version"])


def _last_step(model: Predictor | Pipeline) -> Predictor | None:
    last = model[-1] if type(model) is Pipeline else model
    return last if type(last) in _MODELS else None
