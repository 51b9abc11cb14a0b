"""Building HTML in which every plain string is text, so that users' words can never be markup."""

import base64
import hashlib
from collections.abc import Iterable
from html import escape
from importlib import resources

from labelchain import __version__
from labelchain._evaluation.report.tables import Cell, TextTable
from labelchain._util.messages import printable


class Html(str):
    """Markup that is ready for the page."""


def document(title: str, *body: Html) -> str:
    """Return a page. Its policy lets the browser load nothing, and run only our own script."""
    style, script = (
        Html(resources.files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("style.css", "sorting.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"
    policy += f"; script-src 'sha256-{digest}'"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    footer = tag("footer", f"labelchain {__version__}")
    whole = tag(
        "html",
        tag("head", head, tag("title", title), tag("style", style)),
        tag("body", tag("h1", title), *body, footer, tag("script", script)),
        lang="en",
    )
    return f"<!doctype html>\n{whole}\n"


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
    return tag("section", tag("h2", title), tag("p", note), *children)


def chips(names: Iterable[str], style: str = "") -> Html:
    """Show label names, each in a box of its own, since a name may hold any separator."""
    return joined(tag("bdi", name, class_=f"chip {style}".strip()) for name in names)


def html_table(table: TextTable) -> Html:
    head = (
        tag("th", header, scope="col", class_="number" if table.is_numeric(column) else None)
        for column, header in enumerate(table.headers)
    )
    body = (tag("tr", *map(_cell, row, table.headers)) for row in table.rows)
    whole = tag("table", tag("thead", tag("tr", *head)), tag("tbody", *body))
    return tag("div", whole, class_=f"frame {table.style}".strip())


def _cell(cell: str | Cell, header: str) -> Html:
    if not isinstance(cell, Cell):
        return tag("td", cell, data_title=header)
    return tag(
        "td",
        cell.text,
        tag("small", cell.note) if cell.note else "",
        class_=f"number {cell.style}".strip() if cell.is_number else cell.style or None,
        data_title=header,
        data_value=None if cell.value is None else f"{cell.value:.6g}",
        style=None if cell.bar is None else f"--bar:{cell.bar:.0%}",
    )
