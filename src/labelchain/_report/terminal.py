"""Tables for the terminal. Cells are plain text, so nothing in a user's names is markup."""

import itertools
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from labelchain._report.explanation import Explanation
from labelchain._report.reasons import Reason
from labelchain._report.text import printable, shortened

_LONGEST_RUN = 6
_MOST_MARGINALS = 60
_LONGEST_REASON = 60


def columns_table(notes: dict[str, str]) -> Table:
    """Show how each column was read. A long run of columns read alike takes one line."""
    rows = []
    for note, run in itertools.groupby(notes, notes.__getitem__):
        names = list(run)
        if len(names) > _LONGEST_RUN:
            names = [f"{names[0]} … {names[-1]} ({len(names)} columns)"]
        rows += [[name, note] for name in names]
    return plain_table(["column", "read as"], rows)


def explanation_tables(explanation: Explanation) -> list[Table]:
    """Show the prediction, the likeliest sets and greedy's, and the labels' marginals."""

    def row(name: str, found: tuple[Sequence[str], float]) -> list[str]:
        return [name, f"{found[1]:.4g}", "; ".join(found[0]) or "(no labels)"]

    best = "exact" if explanation.optimal else "best found"
    sets = [
        row(f"#{rank}" if rank > 1 else f"#1, {best}", found)
        for rank, found in enumerate(explanation.top, 1)
    ]
    sets.append(row("greedy", explanation.greedy))
    chosen = {best: explanation.top[0][0], "greedy": explanation.greedy[0]}
    if predicted := explanation.predicted:
        sets.insert(0, row(f"predicted ({explanation.loss})", predicted))
        chosen = {"predicted": predicted[0]} | chosen
    thresholds = {name: f"{value:.3f}" for name, value in (explanation.thresholds or {}).items()}
    numeric = ["marginal", "threshold"] if thresholds else ["marginal"]
    marginals = [
        [
            name,
            f"{probability:.3f}",
            *([thresholds.get(name, "")] if thresholds else []),
            *("yes" if name in labels else "" for labels in chosen.values()),
        ]
        for name, probability in sorted(explanation.marginals.items(), key=lambda item: -item[1])
    ]
    if rest := marginals[_MOST_MARGINALS:]:
        marginals[_MOST_MARGINALS:] = [[f"{len(rest)} more labels", f"≤ {rest[0][1]}"]]
    return [
        plain_table(["set", "probability", "labels"], sets, numeric=["probability"]),
        plain_table(["label", *numeric, *chosen], marginals, numeric),
    ]


def reasons_table(explanation: Explanation, most: int) -> Table:
    """Show the words and columns that most raise and lower each label's marginal."""
    rows: list[Sequence[str]] = []
    for label, reasons in explanation.reasons.items():
        raising = [reason for reason in reasons if reason.effect > 0][:most]
        lowering = [reason for reason in reversed(reasons) if reason.effect < 0][:most]
        names = [f"{label} ({explanation.marginals[label]:.1%})"]
        sides = map(_reason, raising), map(_reason, lowering)
        rows += itertools.zip_longest(names, *sides, fillvalue="")
    return plain_table(["why", "raised by (points)", "lowered by (points)"], rows)


def _reason(reason: Reason) -> str:
    value = f"{reason.value:g}" if isinstance(reason.value, float) else str(reason.value)
    what = f'"{value}" in {reason.column}' if reason.is_word else f"{reason.column} = {value}"
    return f"{100 * reason.effect:+5.1f} {shortened(what, _LONGEST_REASON)}"


def plain_table(
    headers: Sequence[str], rows: Iterable[Sequence[str]], numeric: Sequence[str] = ()
) -> Table:
    """Lay out cells of text, with the `numeric` columns to the right."""
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
    for header in headers:
        justify: JustifyMethod = "right" if header in numeric else "left"
        table.add_column(Text(printable(header)), justify=justify, overflow="fold")
    for row in rows:
        table.add_row(*(Text(printable(cell)) for cell in row))
    return table
