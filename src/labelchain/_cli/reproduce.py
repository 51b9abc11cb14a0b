"""labelchain reproduce"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from labelchain._base.cluster import connected
from labelchain._cli import options
from labelchain._cli.console import progress_bar
from labelchain._cli.option_groups import Values, with_options


@with_options(seeding={"seed": options.RECIPE["seed"]})
def reproduce(
    out: Annotated[
        Path, Option(metavar="DIR", help="The folder for tables, report and finished folds.")
    ],
    names: Annotated[
        list[str] | None, Argument(metavar="[NAME]...", help="Data sets; all twelve by default.")
    ] = None,
    orders: Annotated[
        int | None, Option(min=0, metavar="N", help="Cap Table 5's label orders; 0 skips it.")
    ] = None,
    scheduler: options.Scheduler = None,
    *,
    seeding: Values,
) -> None:
    """Rebuild the five tables of the paper.

    Follows the protocol of Mena et al. (2016). After an interruption, run it again to resume.
    """
    from labelchain._study.page import write_study
    from labelchain._study.protocol import run_study

    with connected(scheduler), progress_bar("Reading the data sets") as progress:
        for study in run_study(names or [], out, seeding["seed"], orders, progress):
            report = write_study(study, out)
    print(f"Wrote {report}, with the tables beside it as CSV.")
