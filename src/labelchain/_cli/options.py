"""Options that several commands share. `with_options` adds whole groups of them to a command."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

Values = dict[str, Any]
Group = dict[str, tuple[Any, Any]]

Data = Annotated[str, Argument(metavar="DATA", help="A file, or a catalogue name such as yeast.")]
Model = Annotated[Path, Argument(metavar="MODEL", help="A file from `labelchain train`.")]
Scheduler = Annotated[
    str | None,
    Option(metavar="ADDRESS", help="Spread the work over this Dask scheduler's workers."),
]
Trust = Annotated[
    list[str] | None,
    Option(metavar="TYPE", help="A third-party type in the model to trust. Repeatable."),
]
Given = Annotated[
    bool, Option("--given", help="Fix the labels that DATA states; predict the rest.")
]


def _option(kind: Any, help: str, *flags: str, default: Any = None, **more: Any) -> tuple[Any, Any]:
    return Annotated[kind, Option(*flags, help=help, **more)], default


def _text(metavar: str, help: str, *flags: str) -> tuple[Any, Any]:
    return _option(str | None, help, *flags, metavar=metavar)


def _switch(flag: str, help: str) -> tuple[Any, Any]:
    return _option(bool, help, flag, default=False)


ROLES: Group = {
    "labels": _text("COLUMNS", "The 0/1 label columns: a,b,c or a pattern such as 'label_*'."),
    "tags": _text("COLUMN", "One column that lists each row's labels."),
    "ignore": _text("COLUMNS", "Columns to leave out."),
    "numeric": _text("COLUMNS", "Columns to read as numbers."),
    "categorical": _text("COLUMNS", "Columns to read as categories."),
    "text": _text("COLUMNS", "Columns to read as free text."),
}
DIALECT: Group = {
    "separator": _text("CHARACTER", "The mark between cells, or 'tab'."),
    "decimal": _text("CHARACTER", "The decimal mark: . or ,"),
    "tag_separator": _text("TEXT", "The mark between tags."),
    "encoding": _text("NAME", "The text encoding, if not UTF-8."),
    "skip_rows": _option(int | None, "Lines above the header.", min=0, metavar="N"),
    "sheet": _text("SHEET", "A workbook's sheet, by name or by position from 1."),
}
RECIPE: Group = {
    "learner": _option(
        Literal["logistic", "rbf", "forest", "boosting"], "What each link is.", default="logistic"
    ),
    "chains": _option(int, "Mix this many label orders.", default=1, min=1, metavar="N"),
    "order": _text("ORDER", "The label order: random, search, or all the labels as a,b,c."),
    "scale": _switch("--scale", "Standardise ARFF and LIBSVM features, as a table's always are."),
    "C": _text("NUMBERS", "Fix the logistic C, or list values to tune over.", "--C"),
    "seed": _option(int, "Seeds everything random.", default=0, min=0, max=2**32 - 1, metavar="N"),
}
METHOD: Group = {
    "method": _text(
        "METHOD", "exact (default), greedy, exhaustive, epsilon:E, beam:B, mc:Q or emc:Q."
    )
}
LOSS: Group = {
    "loss": _option(
        Literal["subset", "hamming", "f1"] | None, "What to optimise; subset by default."
    )
}
CONSTRAINTS: Group = {
    "min_labels": _option(int | None, "The fewest labels a row.", min=0, metavar="N"),
    "max_labels": _option(int | None, "The most labels a row.", min=0, metavar="N"),
    "implies": _option(list[str] | None, "A row with A also gets B. Repeatable.", metavar="A,B"),
    "excludes": _option(list[str] | None, "At most one of these. Repeatable.", metavar="A,B,..."),
    "seen_only": _option(
        bool | None, "Predict only label sets seen in training.", "--seen-only/--no-seen-only"
    ),
}
RESET: Group = {
    "no_constraints": _switch("--no-constraints", "Drop the model's saved constraints.")
}
JOBS: Group = {"jobs": _option(int | None, "Threads; every core by default.", min=1, metavar="N")}


def with_options(**groups: Group) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Replace each named parameter of a command by a group's options; it receives their values."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        @functools.wraps(command)
        def run(**values: Any) -> None:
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
