"""Results go to standard output; progress and remarks go to standard error."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager

from labelchain._util.progress import Progress, listening


def show(*tables: object) -> None:
    """Print result tables."""
    from rich.console import Console

    # A pipe has no width, and a table folded to 80 columns is hard to read there.
    Console(width=None if sys.stdout.isatty() else 200).print(*tables)


def remark(text: str) -> None:
    """Tell the user something that is not the result."""
    print(text, file=sys.stderr)


@contextmanager
def progress_bar(first_title: str, *, visible: bool = True) -> Iterator[Progress]:
    """Yield a function that takes a title and the fraction done. Only terminals see the bar."""
    from rich.console import Console
    from rich.progress import Progress as Bar
    from rich.progress import TimeElapsedColumn

    console = Console(stderr=True)
    with Bar(
        *Bar.get_default_columns()[:-1],
        TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=4,
        disable=not (visible and console.is_terminal),
    ) as bar:
        task = bar.add_task(first_title, total=None)

        def progress(title: str, done: float) -> None:
            bar.update(task, description=title, total=1.001, completed=done)

        with listening(progress):
            yield progress
