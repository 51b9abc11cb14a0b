"""labelchain explain"""

from pathlib import Path
from typing import Annotated

from typer import Option

from labelchain._base.atomic import check_outputs
from labelchain._base.limits import MAX_TOP_K
from labelchain._cli import options, reading_options
from labelchain._cli.console import remark, show
from labelchain._cli.option_groups import Values, with_options


@with_options(decision=options.CONSTRAINTS | options.RESET, dialect=reading_options.DIALECT)
def explain(
    model: options.Model,
    data: options.Data,
    row: Annotated[int, Option(min=0, metavar="N", help="The row, counted from 0.")] = 0,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="PICTURE", help="Draw the tree as .svg, .png or .pdf."),
    ] = None,
    top_k: Annotated[int, Option(min=1, max=MAX_TOP_K, metavar="K", help="Sets to list.")] = 5,
    reasons: Annotated[
        int, Option(min=0, metavar="N", help="Words and columns to list for and against a label.")
    ] = 3,
    given: options.Given = False,
    trust: options.Trust = None,
    *,
    decision: Values,
    dialect: Values,
) -> None:
    """Show one row's answer, likeliest sets, marginals, reasons and search tree."""
    check_outputs([output], [model, data])
    from labelchain._api.explain import explained_row
    from labelchain._report.terminal import explanation_tables, reasons_table
    from labelchain._workflows.recipe import Decision
    from labelchain._workflows.saved_model import SavedModel

    saved = SavedModel(model, trust or (), Decision(**decision))
    X, known = saved.row(data, row, given=given, **dialect)
    known = None if known is None else saved.fitted.read_given(known, 1)
    explained = explained_row(saved.model, X, known, row, top_k)
    if output is not None:
        explained.save(output)
        remark(f"Drew the tree in {output}.")
    show(*explanation_tables(explained))
    if reasons:
        show(reasons_table(explained, reasons))
