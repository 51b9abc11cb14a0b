"""What `inspect` found, for the terminal and for a page."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from labelchain._evaluation.figures import BLUE, GREY, ORANGE
from labelchain._evaluation.report.markup import Html, document, html_table, joined, section, tag
from labelchain._evaluation.report.tables import Cell, Row, TextTable
from labelchain._util.messages import shortened

if TYPE_CHECKING:
    from labelchain._evaluation.explain.inspection import Inspection

_MOST_LABELS, _MOST_PAIRS, _LONGEST_NAME = 30, 10, 40
_PLOTTED_PAIRS, _PLOTTED_COLUMNS, _PLOTTED_WORDS, _OPEN_LABELS = 25, 6, 5, 24
# A column is not shown for less than this rise in log loss, nor this share of the label's largest.
_LEAST_RISE, _LEAST_SHARE = 5e-4, 0.02
_PAIRS = "Log odds ratios between labels, beyond what the features explain, with 95% intervals."
_NO_PAIR = (
    "No two labels clearly go together, or exclude each other, beyond what the features explain."
)


def _by_label(found: Inspection) -> Iterator[tuple[str, pd.DataFrame, pd.DataFrame, pd.DataFrame]]:
    """Yield each label with the columns that matter, and the words that raise and lower it most."""
    words_of = dict(list(found.words.sort_values("effect", ascending=False).groupby("label")))
    for label, own in found.columns.groupby("label", sort=False):
        least = max(_LEAST_RISE, _LEAST_SHARE * own["importance"].max())
        said = words_of.get(label, found.words[:0])
        sides = said[said["effect"] > 0], said[said["effect"] < 0][::-1]
        yield str(label), own[own["importance"] >= least], *sides


def _clear(associations: pd.DataFrame) -> pd.DataFrame:
    return associations[(associations["low"] > 0) | (associations["high"] < 0)]


def _pair_cells(label: str, other: str, ratio: float, low: float, high: float) -> list[str | Cell]:
    way = "go together" if low > 0 else "exclude each other" if high < 0 else "unclear"
    return [label, other, way, Cell(f"{ratio:+.2f} ({low:+.2f} to {high:+.2f})")]


def inspection_output(found: Inspection) -> Iterator[str | TextTable]:
    yield from found.notes
    headers = ["label", "columns (rise in log loss)"]
    headers += ["raised by", "lowered by"] if len(found.words) else []
    rows: list[Row] = []
    for label, own, *sides in _by_label(found):
        firsts = own[:3].values
        ranked = (f"{shortened(name, _LONGEST_NAME)} {rise:.3f}" for _, name, rise in firsts)
        said = [", ".join(side["word"][:4]) for side in sides if len(found.words)]
        rows.append([label, ", ".join(ranked) or "none", *said])
    yield TextTable(headers, rows[:_MOST_LABELS])
    if len(rows) > _MOST_LABELS:
        yield f"Those are the first {_MOST_LABELS} of {len(rows):,}. --report and --json have all."
    if pairs := [_pair_cells(*pair) for pair in _clear(found.associations)[:_MOST_PAIRS].values]:
        yield _PAIRS
        yield TextTable(["label", "other", "", "log odds ratio"], pairs)
    else:
        yield _NO_PAIR


def inspection_page(found: Inspection) -> str:
    is_open = found.columns["label"].nunique() <= _OPEN_LABELS
    panels = [_panel(*parts, is_open) for parts in _by_label(found)]
    meaning = "A column's bar is the rise in the label's log loss when that column is shuffled. "
    if len(found.words):
        meaning += "A word's is what it adds to the label's log odds, in the texts that have it. "
    meaning += "Each plot has its own scale. They show what the model relies on, and not causes."
    return document(
        "What the model has learned",
        *(tag("p", note, class_="note" if at else "lead") for at, note in enumerate(found.notes)),
        section("What drives each label", meaning, tag("div", *panels, class_="panels")),
        _associations_section(found.associations),
    )


def _panel(
    label: str, own: pd.DataFrame, raising: pd.DataFrame, lowering: pd.DataFrame, is_open: bool
) -> Html:
    said = pd.concat([raising[:_PLOTTED_WORDS], lowering[:_PLOTTED_WORDS][::-1]])
    plots = [_bars(own[["column", "importance"]][:_PLOTTED_COLUMNS], "rise in log loss", ".3f")]
    plots += [_bars(said[["word", "effect"]], "log odds", "+.2f")] if len(said) else []
    # With one column, its name would say nothing.
    firsts = ", ".join(raising["word"][:3] if len(own) < 2 and len(said) else own["column"][:3])
    hint = "" if is_open else tag("small", shortened(firsts or "none", 2 * _LONGEST_NAME))
    content = plots if len(own) else [tag("p", "No column matters.")]
    summary = tag("summary", tag("bdi", label), hint)
    return tag("details", summary, *content, open="" if is_open else None)


def _bars(values: pd.DataFrame, unit: str, style: str) -> Html:
    numbers = values.iloc[:, 1].to_numpy(float)
    span = numbers.min(initial=0), numbers.max(initial=0)
    rows: list[Row] = [
        [shortened(name, _LONGEST_NAME), _mark(span, 0, value), Cell(f"{value:{style}}")]
        for name, value in values.values
    ]
    return html_table(TextTable([values.columns[0], "", unit], rows, "plot"))


def _associations_section(associations: pd.DataFrame) -> Html:
    title, clear = "Labels that go together", _clear(associations)
    shown = clear if len(clear) >= _MOST_PAIRS else associations[:_MOST_PAIRS]
    shown = shown[:_PLOTTED_PAIRS].sort_values("log_odds_ratio", ascending=False)
    if not len(shown):
        return section(title, "No two labels have enough rows to be compared.")
    span = min(shown["low"].min(), 0), max(shown["high"].max(), 0)
    rows: list[Row] = [
        [*_pair_cells(*pair), _mark(span, pair[3], pair[4], pair[2])] for pair in shown.values
    ]
    note = f"{_PAIRS} At +0.7, one label doubles the other's odds. These are the {len(shown)} "
    note += f"clearest of {len(associations):,} pairs. {'' if len(clear) else _NO_PAIR}"
    headers = ["label", "other", "", "log odds ratio", ""]
    return section(title, note, html_table(TextTable(headers, rows, "plot forest")))


def _mark(span: tuple[float, float], start: float, end: float, dot: float | None = None) -> Html:
    """Draw a bar or, with a `dot`, an interval, on an axis that has a line at 0."""
    left, right, zero, middle = (
        f"{place:.1f}%" for place in np.interp([start, end, 0, dot or 0], span, [3, 97])
    )
    colour = GREY if start < 0 < end else BLUE if start + end > 0 else ORANGE
    width = "11" if dot is None else "2"
    parts = [
        tag("line", x1=zero, x2=zero, y1="0", y2="100%", stroke=GREY),
        tag("line", x1=left, x2=right, y1="50%", y2="50%", stroke=colour, stroke_width=width),
        "" if dot is None else tag("circle", cx=middle, cy="50%", r="4", fill=colour),
    ]
    return tag("svg", joined(parts), aria_hidden="true")
