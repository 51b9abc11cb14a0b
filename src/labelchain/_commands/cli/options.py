"""The options that commands share, declared once and added to them in groups."""

import functools
import inspect
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

import typer
from typer import Argument, Option
from typer.core import TyperCommand

from labelchain._util.errors import InputError

Values = dict[str, Any]
# An option's annotation for Typer, and its default.
Declared = tuple[Any, object]
Group = dict[str, Declared]
# Leaving out a value of these would change what the rows are. Others may be overridden on purpose.
_NEVER_REPEATED = {"id", "group", "time", "labels_file"}
# The options that --help lists first, and those that it lists under each later heading.
_FIRST = ("tags", "labels", "targets", "output")
_HEADINGS = {
    "Columns": "features ignore id no_id group time no_time labels_file numeric categorical text "
    "pictures picture_folder",
    "Tags and labels": "rename drop_tags min_count hierarchy label_map label_threshold "
    "unknown_if_absent allow_uncalibrated",
    "The model": "learner embed fine_tune describe picture_model time_limit scorers chains order "
    "scale C calibrate",
    "More promises": "spot_check cover tag_precision tag_recall min_recall min_precision",
    "How to decide": "loss cost method min_labels max_labels implies excludes seen_only "
    "no_constraints",
    "What to test on": "stratify group_copies keep_seen",
    "How the file is written": "separator decimal tag_separator encoding skip_rows sheet header "
    "header_rows first_index",
    "Running": "seed jobs scheduler trust help",
}


def option(kind: object, help: str, *flags: str, default: object = None, **more: Any) -> Declared:
    return Annotated[kind, Option(*flags, help=help, **more)], default


def text_option(metavar: str, help: str, *flags: str) -> Declared:
    return option(str | None, help, *flags, metavar=metavar)


def switch(flag: str, help: str) -> Declared:
    return option(bool, help, flag, default=False)


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Replace each parameter `Annotated[Values, group]` by the group's options, for Typer."""
    groups: dict[str, Group] = {}
    declared: Group = {}
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := getattr(parameter.annotation, "__metadata__", [None])[0], dict):
            groups[name] = group
        declared |= groups.get(name, {name: (parameter.annotation, parameter.default)})

    @functools.wraps(command)
    def run(**values: object) -> None:
        grouped = {
            key: _with_negations({name: values.pop(name) for name in group})
            for key, group in groups.items()
        }
        command(**values, **grouped)

    parameters = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=kind)
        for name, (kind, default) in declared.items()
    ]
    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {name: kind for name, (kind, _) in declared.items()}
    return run


def _with_negations(values: Values) -> Values:
    """--no-time and --no-id are False in the place of a column."""
    for name in ("time", "id"):
        if values.pop(f"no_{name}", False):
            if values[name] is not None:
                raise InputError(f"Give --{name} or --no-{name}, not both.")
            values[name] = False
    return values


class Command(TyperCommand):
    def format_options(self, ctx: typer.Context, formatter: Any) -> None:  # type: ignore[override]
        """List the options under headings. A command's own are among the common ones."""
        heading_of = {name: title for title, names in _HEADINGS.items() for name in names.split()}
        sections: dict[str, list[tuple[str, str] | None]] = {
            title: [] for title in ("Arguments", "Common options", *_HEADINGS)
        }
        for parameter in sorted(self.get_params(ctx), key=lambda own: own.name not in _FIRST):
            is_argument = parameter.param_type_name == "argument"
            name = "help" if "--help" in parameter.opts else str(parameter.name)
            title = "Arguments" if is_argument else heading_of.get(name)
            sections[title or "Common options"].append(parameter.get_help_record(ctx))
        for title, records in sections.items():
            if any(records):
                with formatter.section(title):
                    formatter.write_dl(list(filter(None, records)))

    def parse_args(self, ctx: typer.Context, args: list[str]) -> list[str]:  # type: ignore[override]
        """Speak up if an option of one value is given several, since only the last counts."""
        for option, count in Counter(self.make_parser(ctx).parse_args(list(args))[2]).items():
            if count > 1 and not (option.multiple or getattr(option, "is_flag", False)):
                fault = f"{option.opts[0]} takes one value, and is given {count} times."
                if option.name in _NEVER_REPEATED:
                    raise InputError(f"{fault} To use several, join them into one first.")
                warnings.warn(f"{fault} Only the last counts.", stacklevel=1)
        return super().parse_args(ctx, args)


# The arguments, and the options about models, that several commands share.

Data = Annotated[str, Argument(metavar="DATA", help="A file, or a catalogue name such as yeast.")]
Files = Annotated[
    list[str],
    Argument(metavar="DATA...", help="Files with the same features, or a name such as yeast."),
]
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
KeepSeen = Annotated[
    bool, Option("--keep-seen", help="Also test on the rows that equal training rows.")
]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, metavar="N", help="Seeds everything random.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]

TRIAGE: Group = {
    "tag_precision": option(float | None, "The share of `sure_tags` that is right.", metavar="P"),
    "tag_recall": option(
        float | None, "The share of true tags in `sure_tags` or `suggested_tags`.", metavar="R"
    ),
}
# The promises that answers are to keep.
ASKED: Group = {
    "accept": option(
        float | None, "Give `accepted`: rows of which this share is wholly right.", metavar="P"
    ),
    "spot_check": option(
        float | None,
        "With --accept, the share of accepted rows to mark in `review`; 0.1 by default.",
        metavar="SHARE",
    ),
    **TRIAGE,
}
# The promises to check against labelled rows.
PROMISED: Group = {
    "accept": option(float | None, "Check the rows that `predict --accept` takes.", metavar="P"),
    "cover": option(float | None, "Check the lists of `predict --cover`.", metavar="P"),
    **TRIAGE,
}

Learner = Literal["logistic", "auto", "scores", "rbf", "forest", "boosting"]

RECIPE: Group = {
    "learner": option(
        Learner | None,
        "What reads the features. auto, the default, is the most accurate; logistic is the "
        "fastest; scores takes another model's; the rest are auto with that one scorer.",
    ),
    "scorers": text_option("NAMES", "With auto, try only these scorers, as a,b."),
    "time_limit": option(
        float | None, "With auto, train the best model that fits in this time.", metavar="SECONDS"
    ),
    "embed": text_option(
        "MODEL", "With auto, also read text by this pretrained model: a hub name or a folder."
    ),
    "fine_tune": switch("--fine-tune", "Also tune the --embed model on the labels. Takes minutes."),
    "describe": option(
        Path | None, "With --embed, a table of each label and its description.", metavar="FILE"
    ),
    "picture_model": text_option(
        "MODEL", "Read pictures by this pretrained model, not facebook/dinov2-small."
    ),
    "chains": option(int, "Mix this many label orders.", default=1, min=1, metavar="N"),
    "order": text_option(
        "ORDER", "The label order: random, search, least-known, or all the labels as a,b,c."
    ),
    "scale": switch("--scale", "Standardise ARFF and LIBSVM features for logistic, as auto does."),
    "C": text_option(
        "NUMBERS", "Use logistic links with this C, or with the best of a list.", "--C"
    ),
    "seed": (Seed, 0),
    "calibrate": switch(
        "--calibrate", "Cross-fit another learner than auto, for --accept and --cover."
    ),
}
METHOD: Group = {
    "method": text_option(
        "METHOD", "exact (default), greedy, exhaustive, epsilon:E, beam:B, mc:Q or emc:Q."
    )
}
COSTS: Group = {
    "cost": option(
        list[str] | None,
        "Minimise cost: a label's miss and false alarm cost this, and others 1. Repeatable.",
        metavar="LABEL=MISS:FALSE",
    )
}
FLOORS: Group = {
    f"min_{figure}": option(
        list[str] | None,
        f"Give a label at least this {figure}, with 95% confidence. Repeatable.",
        metavar="LABEL=P",
    )
    for figure in ("recall", "precision")
}
LOSS: Group = {
    "loss": text_option(
        "LOSS", "What to optimise: subset (default), hamming, f1, f:BETA, macro-f1 or micro-f1."
    )
} | COSTS
CONSTRAINTS: Group = {
    "min_labels": option(int | None, "The fewest labels a row.", min=0, metavar="N"),
    "max_labels": option(int | None, "The most labels a row.", min=0, metavar="N"),
    "implies": option(list[str] | None, "A row with A also gets B. Repeatable.", metavar="A,B"),
    "excludes": option(list[str] | None, "At most one of these. Repeatable.", metavar="A,B,..."),
    "seen_only": option(
        bool | None, "Predict only label sets seen in training.", "--seen-only/--no-seen-only"
    ),
}
RESET: Group = {"no_constraints": switch("--no-constraints", "Drop the model's saved constraints.")}
JOBS: Group = {"jobs": option(int | None, "Threads; every core by default.", min=1, metavar="N")}
# How a new model is to decide, besides its loss and method.
RULES: Group = CONSTRAINTS | FLOORS | JOBS
# What a saved model can be told to do otherwise.
OVERRIDES: Group = METHOD | LOSS | CONSTRAINTS | RESET | JOBS


# The options that say how to read a file.


def _repeatable(metavar: str, help: str) -> Declared:
    """Were only the last use to count, a column meant to be ignored would become a feature."""
    return option(list[str] | None, f"{help} Repeatable.", metavar=metavar)


LABELS_FILE: Group = {
    "labels_file": text_option("FILE", "A second table that holds the labels, joined by the id.")
}
# These say what a labelled file's items and tags are, also to a model that is trained already.
ITEMS: Group = {
    "id": text_option("COLUMN", "The column that identifies an item; its rows are merged.", "--id"),
    "no_id": switch("--no-id", "Each row is an item of its own, even if it looks otherwise."),
    "rename": _repeatable("OLD=NEW", "Give a tag another name. Tags with one name merge."),
    "drop_tags": _repeatable("TAGS", "Tags to leave out."),
}
ROLES: Group = {
    "labels": _repeatable(
        "COLUMNS", "The 0/1 label columns: a,b,c or a pattern such as 'label_*'."
    ),
    "tags": _repeatable("COLUMN", "A column that lists each row's labels."),
    "targets": _repeatable("COLUMNS", "Columns that each hold one of several classes."),
    "hierarchy": text_option(
        "SEPARATOR", "The mark between a label's levels, as in billing/refund."
    ),
    "features": _repeatable("COLUMNS", "The only columns to read as features."),
    "ignore": _repeatable("COLUMNS", "Columns to leave out."),
    **ITEMS,
    "min_count": option(int | None, "Leave out the tags that fewer rows have.", min=0, metavar="N"),
    "group": text_option("COLUMN", "Keep rows that share this value in one fold."),
    "time": text_option("COLUMN", "The dates, or numbers, that order the rows.", "--time"),
    "no_time": switch("--no-time", "Do not take a column of dates for the time."),
    **LABELS_FILE,
    "unknown_if_absent": option(
        bool | None,
        "Whether a label that a file never mentions is unknown there, or a no.",
        "--unknown-if-absent/--no-unknown-if-absent",
    ),
    "numeric": _repeatable("COLUMNS", "Columns to read as numbers."),
    "categorical": _repeatable("COLUMNS", "Columns to read as categories."),
    "text": _repeatable("COLUMNS", "Columns to read as free text."),
    "pictures": _repeatable("COLUMNS", "Columns that name pictures' files."),
}
DIALECT: Group = {
    "separator": text_option("CHARACTER", "The mark between cells, or 'tab'."),
    "decimal": text_option("CHARACTER", "The decimal mark: . or ,"),
    "tag_separator": text_option("TEXT", "The mark between tags."),
    "encoding": text_option("NAME", "The text encoding, if not UTF-8."),
    "skip_rows": option(int | None, "Lines above the header.", min=0, metavar="N"),
    "sheet": text_option("SHEET", "A workbook's sheet, by name or by position from 1."),
    "header": option(
        bool | None, "Without a header, columns are named 1, 2, ...", "--header/--no-header"
    ),
    "header_rows": option(
        int | None, "Rows of the header, joined as question.option.", min=1, metavar="N"
    ),
    "first_index": option(
        int | None, "The number of a LIBSVM file's first feature.", min=0, max=1, metavar="0|1"
    ),
    "picture_folder": text_option("DIR", "Where the pictures are, if not beside the table."),
    "label_map": _repeatable("CODES", "What other codes of labels mean, as 'blank=0,-1=?,*=1'."),
    "label_threshold": option(
        float | None, "The share of votes from which a label is on.", metavar="P"
    ),
}
# How a trained model reads a labelled file.
TEST_FILE: Group = DIALECT | LABELS_FILE | ITEMS
