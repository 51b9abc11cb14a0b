"""A reading that is in doubt, and the one refusal that lists all such doubts."""

import shlex
import warnings
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from labelchain._util.errors import InputError

Result = TypeVar("Result")
Options = Mapping[str, Any]
_MOST_DOUBTS = 20


class Doubt(InputError):
    """`options` are keywords of `read_dataset`. A list adds to what the user has stated."""

    def __init__(self, cause: object, **options: list[str] | str | float) -> None:
        super().__init__(str(cause))
        self.options = options

    def __str__(self) -> str:
        words: list[object] = []
        for name, stated in self.options.items():
            flag = name.replace("_", "-")
            for value in stated if isinstance(stated, list) else [stated]:
                is_switch = isinstance(value, bool)
                words += [f"--{'no-' * (not value)}{flag}"] if is_switch else [f"--{flag}", value]
        return self.args[0] + (f"\nAdd: {shlex.join(map(str, words))}" if words else "")


def settled(read: Callable[[Options], Result], options: Options) -> Result:
    """Read, or else follow each doubt's advice in turn, and refuse with all that this finds."""
    try:
        return read(options)
    except Doubt as doubt:
        last: InputError = doubt.with_traceback(None)
    causes, added = [last.args[0]], dict[str, Any]()
    while isinstance(last, Doubt) and last.options and len(causes) < _MOST_DOUBTS:
        added = _with_more(added, last.options)
        try:
            with warnings.catch_warnings(action="ignore"):
                read(_with_more(options, added))
            break
        except InputError as error:
            last = error.with_traceback(None)
            causes.append(error.args[0])
    causes = list(dict.fromkeys(causes))
    raise Doubt("\n- ".join(["Several things are in doubt."] * (len(causes) > 1) + causes), **added)


def _with_more(options: Options, more: Options) -> dict[str, Any]:
    merged = {**options, **more}
    for name, values in more.items():
        if isinstance(values, list) and (stated := options.get(name)) is not None:
            earlier = [stated] if isinstance(stated, str | int | Mapping) else list(stated)
            merged[name] = earlier + [value for value in values if value not in earlier]
    return merged
