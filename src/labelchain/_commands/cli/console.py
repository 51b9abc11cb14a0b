"""Results go to standard output; progress and remarks go to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Literal

from labelchain._util.messages import printable
from labelchain._util.progress import listening

if TYPE_CHECKING:
    from labelchain._evaluation.report.tables import TextTable


def show(*parts: "str | TextTable") -> None:
    """Print lines and tables as plain text, so that nothing in a user's names is markup."""
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    # A pipe has no width, and a table folded to 80 columns is hard to read there.
    console = Console(width=None if sys.stdout.isatty() else 200)
    for part in parts:
        if isinstance(part, str):
            print(printable(part))
            continue
        table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for column, header in enumerate(part.headers):
            side: Literal["right", "left"] = "right" if part.is_numeric(column) else "left"
            table.add_column(Text(printable(header)), justify=side, overflow="fold")
        for row in part.rows:
            texts = [cell if isinstance(cell, str) else cell.text for cell in row]
            table.add_row(*(Text(printable(text)) for text in texts))
        console.print(table)


def remark(text: str) -> None:
    """Tell the user something that is not the result."""
    print(text, file=sys.stderr)


@contextmanager
def progress_bar(first_title: str, *, visible: bool = True) -> Iterator[None]:
    """Show what the block's work reports of its progress. Only terminals see the bar."""
    from rich.console import Console
    from rich.progress import Progress as Bar
    from rich.progress import TimeElapsedColumn

    console = Console(stderr=True)
    # Some versions of rich print an empty line even for a bar that is disabled.
    console.quiet = not (visible and console.is_terminal)
    with Bar(
        *Bar.get_default_columns()[:-1],
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=console.quiet,
    ) as bar:
        task = bar.add_task(first_title, total=None)

        def progress(title: str, done: float) -> None:
            bar.update(task, description=title, total=1.001, completed=done)

        with listening(progress):
            yield
