"""Building HTML in which every plain string is text, so that users' words can never be markup."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from html import escape

from labelchain._evaluation.report.wording import percent
from labelchain._util.messages import printable


class Html(str):
    """Markup that is ready for the page."""


@dataclass(frozen=True)
class Number:
    """A cell that is set to the right, and sorts by its value."""

    value: float | None
    text: str
    style: str = ""
    # The share of the cell to fill with colour.
    bar: float | None = None

    @classmethod
    def count(cls, count: int) -> "Number":
        return cls(count, f"{count:,}")

    @classmethod
    def share(cls, share: float) -> "Number":
        return cls(share, percent(share), bar=share)


Rows = list[list[str | Number]]


def joined(parts: Iterable[str]) -> Html:
    """Put markup and text end to end."""
    return Html("".join(p if isinstance(p, Html) else escape(printable(p)) for p in parts))


def tag(name: str, *children: str, **attributes: str | None) -> Html:
    """Return an element. Write `class_` for class, and `data_x` for data-x."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(printable(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{joined(children)}</{name}>")


def section(title: str, note: str, *children: str) -> Html:
    """Return a part of the page: a heading, a paragraph, and what they introduce."""
    return tag("section", tag("h2", title), tag("p", note), *children)


def chips(names: Iterable[str], style: str = "") -> Html:
    """Show label names, each in a box of its own, since a name may hold any separator."""
    return joined(tag("bdi", name, class_=f"chip {style}".strip()) for name in names)


def table(headers: Sequence[str], rows: Rows, style: str = "") -> Html:
    """Return a table in a frame that scrolls. The style "sortable" lets readers sort and filter."""
    head = (
        tag("th", header, scope="col", class_="number" if isinstance(cell, Number) else None)
        for header, cell in zip(headers, rows[0], strict=True)
    )
    body = (tag("tr", *map(_cell, row, headers)) for row in rows)
    whole = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body))
    return tag("div", whole, class_=f"frame {style}".strip())


def _cell(cell: str | Number, header: str) -> Html:
    if not isinstance(cell, Number):
        return tag("td", cell, data_title=header)
    return tag(
        "td",
        cell.text,
        class_=f"number {cell.style}".strip(),
        data_title=header,
        data_value="" if cell.value is None else f"{cell.value:.6g}",
        style=None if cell.bar is None else f"--bar:{cell.bar:.0%}",
    )
