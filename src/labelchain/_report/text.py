"""Users' text and our numbers, made fit to show."""


def printable(text: str) -> str:
    """Replace control characters, which a terminal would obey and XML forbids."""
    return "".join(character if character.isprintable() else " " for character in text)


def counted(**counts: int) -> str:
    """Write "2 rows, 1 label" for row=2, label=1."""
    return ", ".join(f"{count:,} {noun}{'s' * (count != 1)}" for noun, count in counts.items())


def duration(seconds: float) -> str:
    """Write a time in the unit that suits it."""
    scale, unit = (1, "s") if seconds >= 1 else (1e3, "ms") if seconds >= 1e-3 else (1e6, "µs")
    number = seconds * scale
    return f"{number:.3g} {unit}" if number < 999 else f"{number:.0f} {unit}"


def shortened(text: str, most: int) -> str:
    """Cut a text to `most` characters."""
    return text if len(text) <= most else text[: most - 1] + "…"
