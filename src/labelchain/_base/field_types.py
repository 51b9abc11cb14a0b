"""Holding the stored fields of a dataclass to its annotations."""

from types import UnionType
from typing import Any, Protocol, Union, get_args, get_origin, get_type_hints

from labelchain._base.state import damaged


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
