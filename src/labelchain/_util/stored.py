"""How a part of a model goes into the model file, and is checked as it comes back."""

from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import partial
from types import UnionType
from typing import Any, Protocol, TypeVar, Union, get_args, get_origin, get_type_hints

import numpy as np

from labelchain._util.errors import InputError

# How a part goes into the model file, and taking checked values out of its stored state.

Part = TypeVar("Part", bound=type)

# Loading builds none of our types but these.
PARTS: dict[str, Any] = {}


def stored_as(name: str) -> Callable[[Part], Part]:
    """Let a class into the model file. `name` and the keys of its state become the format.

    A part's state is what `to_state()` returns, and `from_state(state)` checks and rebuilds it.
    Without those methods it is a dataclass's fields, or an estimator's fitted attributes.
    """

    def register(kind: Part) -> Part:
        PARTS[name] = kind
        if is_dataclass(kind):
            kind.__reduce__ = _by_fields  # type: ignore[assignment, method-assign]
        return kind

    return register


def _by_fields(part: Any) -> tuple[Callable[[], object], tuple[()]]:
    """Unpickle by building anew, which leaves caches behind and makes arrays writable again."""
    return partial(part.__class__, **{f.name: getattr(part, f.name) for f in fields(part)}), ()


def check_shapes(part: object, **shapes: tuple[int, ...]) -> None:
    """Refuse a part unless each named array has its shape and is finite."""
    for name, shape in shapes.items():
        if (values := getattr(part, name)).shape != shape or not (np.abs(values) < 1e290).all():
            raise damaged(name)


def damaged(key: str) -> InputError:
    return InputError(f"A part of the model is damaged: {key!r} is missing or malformed.")


def stored(state: object, key: str, kind: type | UnionType) -> Any:
    if not isinstance(state, dict) or key not in state or not isinstance(state[key], kind):
        raise damaged(key)
    return state[key]


def stored_names(state: object, key: str) -> list[str]:
    names = stored(state, key, list)
    if not are_names(names):
        raise damaged(key)
    return names


def stored_vector(state: object, key: str, length: int | None = None) -> np.ndarray:
    vector = stored(state, key, np.ndarray)
    shaped = vector.ndim == 1 and length in (None, len(vector))
    if not (shaped and vector.dtype.kind in "fiu" and np.isfinite(vector).all()):
        raise damaged(key)
    return vector.astype(np.float64)


def are_names(values: object) -> bool:
    """Whether a stored value is a list of distinct strings."""
    return (
        isinstance(values, list)
        and all(isinstance(value, str) for value in values)
        and len(set(values)) == len(values)
    )


# Holding the stored fields of a dataclass to its annotations.


def check_field_types(kind: type, state: dict[str, Any]) -> None:
    """Refuse a field of another type, which would otherwise fail only in the first prediction."""
    for name, hint in get_type_hints(kind).items():
        if name in state and not _fits(state[name], hint):
            raise damaged(name)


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
