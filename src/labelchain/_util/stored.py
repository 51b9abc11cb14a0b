"""How a part of a model goes into the model file, and is checked as it comes back.

A part is stored as its annotated fields, and each must fit its annotation when it is loaded. Its
`__post_init__` then checks what an annotation cannot say, such as the shapes that a kernel trusts.
"""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from inspect import get_annotations
from types import UnionType
from typing import Any, Protocol, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from labelchain._util.arrays import State
from labelchain._util.errors import InputError

Part = TypeVar("Part")

# Loading builds none of our types but these.
PARTS: dict[str, Any] = {}


def stored_as(name: str) -> Callable[[type[Part]], type[Part]]:
    """Let a dataclass or an estimator into the model file. `name` and its fields become the format.

    An estimator's fields are the attributes that `fit` sets, which its class must annotate.
    """

    def register(kind: type[Part]) -> type[Part]:
        PARTS[name] = kind
        if is_dataclass(kind):
            kind.__reduce__ = _by_fields  # type: ignore[assignment, method-assign]
        return kind

    return register


def fields_of(part: object) -> State:
    """Return what is stored of a part. An estimator that is not fitted has nothing."""
    if is_dataclass(part):
        return {field.name: getattr(part, field.name) for field in fields(part) if field.init}
    return {name: vars(part)[name] for name in get_annotations(type(part)) if name in vars(part)}


def restored(kind: type[Part], /, **stored: object) -> Part:
    """Build a dataclass from its stored fields."""
    hints = get_type_hints(kind)
    for name, value in stored.items():
        if name not in hints or not _fits(value, hints[name]):
            raise damaged(name)
    return kind(**stored)


def refitted(estimator: Part, /, **stored: object) -> Part:
    """Give an estimator its stored fields. As in scikit-learn, one that is None is left unset."""
    for name, hint in get_annotations(type(estimator)).items():
        if not _fits(stored.get(name), hint):
            raise damaged(name)
        if stored.get(name) is not None:
            setattr(estimator, name, stored[name])
    if hasattr(estimator, "__post_init__"):
        estimator.__post_init__()
    return estimator


def check_shapes(part: object, **shapes: tuple[int, ...]) -> None:
    """Refuse a part unless each named array has its shape and is finite."""
    for name, shape in shapes.items():
        values = getattr(part, name)
        if values.shape != shape or not (np.abs(values) < 1e290).all():
            raise damaged(name)


def are_names(values: object) -> bool:
    """Whether a stored value is a list of distinct strings."""
    return (
        isinstance(values, list)
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


def damaged(key: str) -> InputError:
    return InputError(f"A part of the model is damaged: {key!r} is missing or malformed.")


def _by_fields(part: object) -> tuple[Callable[[], object], tuple[()]]:
    """Unpickle by building anew, which leaves caches behind and makes arrays writable again."""
    return partial(type(part), **fields_of(part)), ()


def _fits(value: object, hint: Any) -> bool:
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Union, UnionType):
        return any(_fits(value, option) for option in arguments)
    if origin is list:
        return isinstance(value, list) and all(_fits(item, arguments[0]) for item in value)
    if origin is dict:
        return isinstance(value, dict) and all(_fits(item, arguments[1]) for item in value.values())
    if hint is Any or origin is not None:
        return True
    if Protocol in hint.__bases__:
        return all(hasattr(value, name) for name in vars(hint) if not name.startswith("_"))
    if hint is int and isinstance(value, bool):
        return False
    return isinstance(value, int | float if hint is float else hint)
