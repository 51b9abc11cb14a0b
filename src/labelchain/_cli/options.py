"""The arguments, and the options about models, that several commands share."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from labelchain._cli.option_groups import Group, option, switch, text_option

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


Learner = Literal["logistic", "auto", "scores", "rbf", "forest", "boosting"]

RECIPE: Group = {
    "learner": option(
        Learner | None,
        "What reads the features. auto, the default, is the most accurate; logistic is the "
        "fastest; scores takes another model's.",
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
    "chains": option(int, "Mix this many label orders.", default=1, min=1, metavar="N"),
    "order": text_option(
        "ORDER", "The label order: random, search, least-known, or all the labels as a,b,c."
    ),
    "scale": switch("--scale", "Standardise ARFF and LIBSVM features for logistic, as auto does."),
    "C": text_option(
        "NUMBERS", "Use logistic links with this C, or with the best of a list.", "--C"
    ),
    "seed": option(int, "Seeds everything random.", default=0, min=0, max=2**32 - 1, metavar="N"),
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
CALIBRATION: Group = {
    "calibrate": switch(
        "--calibrate", "Cross-fit another learner than auto, for --accept and --cover."
    )
}
KeepSeen = Annotated[
    bool, Option("--keep-seen", help="Also test on the rows that equal training rows.")
]
PROMISES: Group = {
    "accept": option(
        float | None, "Add `accepted`: rows of which this share is wholly right.", metavar="P"
    ),
    "cover": option(
        float | None, "Add `cover`: sets that hold the truth with this probability.", metavar="P"
    ),
}
