"""Declaring options once, and adding whole groups of them to a command."""

import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

from typer import Option

Values = dict[str, Any]
# An option's annotation for Typer, and its default.
Declared = tuple[Any, object]
Group = dict[str, Declared]


def option(kind: object, help: str, *flags: str, default: object = None, **more: Any) -> Declared:
    return Annotated[kind, Option(*flags, help=help, **more)], default


def text_option(metavar: str, help: str, *flags: str) -> Declared:
    return option(str | None, help, *flags, metavar=metavar)


def switch(flag: str, help: str) -> Declared:
    return option(bool, help, flag, default=False)


def with_options(**groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace each named parameter of a command by a group's options; it receives their values."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**values: object) -> None:
            grouped = {
                key: {name: values.pop(name) for name in group} for key, group in groups.items()
            }
            command(**values, **grouped)

        parameters = [
            p for name, p in inspect.signature(command).parameters.items() if name not in groups
        ]
        parameters += [
            inspect.Parameter(
                name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind
            )
            for group in groups.values()
            for name, (kind, default) in group.items()
        ]
        run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
        return run

    return decorate
