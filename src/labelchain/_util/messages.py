"""Users' values and our numbers, made fit for a message or a table."""

import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from labelchain._util.errors import InputError


class Malformed(Exception):
    """The cause of an error, raised where the file and the line are not known."""


def shown(value: object) -> str:
    """Quote a value from a file, cut to fit in a message."""
    text = str(value)
    return repr(text if len(text) <= 60 else text[:57] + "...")


def listed(values: Iterable[object], most: int = 12) -> str:
    """Quote the first few values, and count the rest."""
    values = list(values)
    rest = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(map(shown, values[:most])) + rest


def warn(message: object) -> None:
    warnings.warn(str(message), stacklevel=3)


@contextmanager
def recording_warnings(messages: list[str]) -> Iterator[None]:
    """Add the block's warnings to `messages`, each once, and then give them as usual."""
    caught: list[warnings.WarningMessage] = []
    try:
        # Even a user who silences warnings must find them beside the figures that they qualify.
        with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
            yield
    finally:
        for text, warning in {str(one.message): one for one in caught}.items():
            if issubclass(warning.category, UserWarning) and text not in messages:
                messages.append(text)
            warnings.warn(warning.message, stacklevel=4)


def line_error(path: Path, line: int, cause: object) -> InputError:
    return InputError(f"{path}, line {line}: {cause}")


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey and XML forbids."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(**counts: int) -> str:
    """Write "2 rows, 1 label" for row=2, label=1."""
    return ", ".join(
        f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items()
    )


def duration(seconds: float) -> str:
    """Write a time in the unit that suits it."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    number = seconds * scale
    return f"{number:.3g} {unit}" if number < 999 else f"{number:.0f} {unit}"


def shortened(text: str, most: int) -> str:
    """Cut a text to `most` characters."""
    return text if len(text) <= most else text[: most - 1] + "…"
