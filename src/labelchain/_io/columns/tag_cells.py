"""What one cell of a tags column says, where it is written as a list or an object."""

import ast
import json
import re
from typing import Any

from labelchain._base import limits
from labelchain._base.messages import Malformed
from labelchain._io.label_matrix import LABEL_WORDS
from labelchain._io.nesting import depth_of

# A list of names, or an object that gives each name a value such as 1 or false.
Cell = list[Any] | dict[str, Any]

ANGLED = re.compile(r"(?:<[^<>/][^<>]*>)+")
# How programs write an empty cell.
BLANK_WORD = re.compile(r"NA|N/A|n/a|NaN|nan|NULL|null|\\N")
_NO_TAGS = re.compile(rf"{BLANK_WORD.pattern}|#N/A|None|-|set\(\)")
_PRINTED_WORD = r"(?:-?\d++\.?+|True|False|nan)"
_PRINTED_ARRAY = re.compile(rf"\[\s*+{_PRINTED_WORD}(?:\s++{_PRINTED_WORD})*+\s*+\]")
_SCALARS = (str, int, float, type(None))
_SHAPES = (
    'is not a list of tags such as ["a", "b"], {"a": 1, "b": 0}, {"choices": ["a"]} '
    'or [{"name": "a"}].'
)


def parse_cell(value: str, angled: bool) -> Cell | None:
    """Return None for plain text, which the column's separator has yet to split."""
    if _NO_TAGS.fullmatch(value):
        return []
    if angled and ANGLED.fullmatch(value):
        return value[1:-1].split("><")
    if _PRINTED_ARRAY.fullmatch(value):
        return [None if word == "nan" else word.rstrip(".") for word in value[1:-1].split()]
    brackets = value[0] + value[-1]
    if brackets not in ("[]", "{}", "()"):
        return None
    for parse in (json.loads, _python_literal):
        try:
            parsed = parse(value)
        except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            continue
        if isinstance(parsed, list | tuple | set | dict):
            if depth_of(parsed) > limits.MAX_NESTING:
                raise Malformed(f"is nested more than {limits.MAX_NESTING} deep.")
            return _unwrapped(parsed)
    if value.startswith("[" * (limits.MAX_NESTING + 1)):
        raise Malformed(f"is nested more than {limits.MAX_NESTING} deep.")
    if brackets != "()" and re.search(r"""['"]""", value):
        raise Malformed(_SHAPES)
    bare = brackets != "()" and not re.search(r"[\[\]{}]", value[1:-1])
    return list(value[1:-1].split(",")) if bare else None


def _python_literal(value: str) -> object:
    # NumPy prints no commas, and Python would join such strings into one.
    return ast.literal_eval(re.sub(r"""(['"])\s+(['"])""", r"\1,\2", value))


def is_choices(value: str) -> bool:
    """Label Studio writes several choices as an object, and one as its bare name."""
    return bool(re.match(r"""\{\s*["']choices["']\s*:\s*\[""", value))


def _unwrapped(parsed: list | tuple | set | dict) -> Cell:
    if isinstance(parsed, dict):
        if list(parsed) == ["choices"] and isinstance(parsed["choices"], list):
            return _unwrapped(parsed["choices"])
        return {str(name): _scalar(value) for name, value in parsed.items()}
    keys = {key for item in parsed if isinstance(item, dict) for key in item}
    return [_scalar(_name_in(item, keys) if isinstance(item, dict) else item) for item in parsed]


def _name_in(item: dict[str, object], keys: set[str]) -> object:
    if item.get("name") is not None:
        return item["name"]
    only = item.get(next(iter(keys))) if len(keys) == 1 else None
    # In {"a": "yes"}, it is the key that names the label.
    if not isinstance(only, str) or only.lower() in LABEL_WORDS:
        raise Malformed(_SHAPES)
    return only


def _scalar(value: object) -> str | float | None:
    if not isinstance(value, _SCALARS):
        raise Malformed(_SHAPES)
    return None if value != value else value
