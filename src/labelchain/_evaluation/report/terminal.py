"""Tables for the terminal. Cells are plain text, so nothing in a user's names is markup."""

import itertools
from collections.abc import Iterable, Iterator, Sequence

from rich import box
from rich.console import JustifyMethod
from rich.table import Table
from rich.text import Text

from labelchain._evaluation.explain.explanation import Explanation
from labelchain._evaluation.explain.reasons import Reason
from labelchain._evaluation.predictions import INDEPENDENT
from labelchain._evaluation.report.wording import (
    METRICS,
    MISSING,
    Pair,
    audit_lines,
    changed_labels,
    commonest_set,
    figure,
    heading,
    pairs,
    percent,
    shown_metrics,
    weakest_first,
)
from labelchain._evaluation.results import Evaluation
from labelchain._util.messages import duration, listed, printable, shortened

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


# An evaluation, for the terminal.

_MOST_LABELS = 30
_DIFFERENCE = "difference (95% interval)"
_IN_METHODS_TABLE = ("subset_loss", "hamming_loss", "f1")


def evaluation_output(evaluation: Evaluation) -> Iterator[str | Table]:
    """Yield lines and tables, from the whole down to single labels."""
    predictions = evaluation.predictions
    title, others = predictions.title, predictions.featured[1:]
    yield printable(heading(evaluation))
    yield from map(printable, evaluation.notes)
    yield methods_table(evaluation)
    yield _more_metrics(evaluation)
    right = percent(1 - evaluation.baseline.result["subset_loss"])
    yield printable(
        f"The commonest set, {commonest_set(evaluation)}, is right for {right} of rows."
    )
    for pair in pairs(evaluation):
        yield printable(f"{title(pair.subject)} against {title(pair.reference)}:")
        yield _differences(evaluation, pair)
        yield from _changed_labels(evaluation, pair)
    yield _labels(evaluation)
    if (n_labels := len(predictions.label_names)) > _MOST_LABELS:
        yield f"Those are the {_MOST_LABELS} weakest of {n_labels:,}. --report and --json have all."
    for variant in predictions.featured:
        if never := evaluation.results[variant]["never_predicted"]:
            who = f" by {title(variant)}" if others else ""
            yield printable(
                f"Never predicted{who}, {len(never):,} of {n_labels:,}: {listed(never)}."
            )
    for variant in predictions.answers:
        who = f"{', '.join(variant)}: " if len(predictions.answers) > 1 else ""
        yield from (printable(who + line) for line in audit_lines(evaluation, variant))


def methods_table(evaluation: Evaluation) -> Table:
    """Show every variant's losses and cost."""
    results = list(evaluation.results.values())
    varying = [key for key in ("learner", "loss") if len({result[key] for result in results}) > 1]
    numeric = [*(METRICS[key].title for key in _IN_METHODS_TABLE), "nodes", "time a row", "proved"]
    rows = [
        [
            *(result[key] for key in (*varying, "method")),
            *(percent(result[key]) for key in _IN_METHODS_TABLE),
            f"{result['nodes']:,.1f}",
            duration(result["seconds_per_row"]),
            MISSING if result["method"] == INDEPENDENT else percent(result["optimal_share"]),
        ]
        for result in results
    ]
    return plain_table([*varying, "method", *numeric], rows, numeric)


def _more_metrics(evaluation: Evaluation) -> Table:
    predictions = evaluation.predictions
    results = [evaluation.results[variant] for variant in predictions.featured]
    rows = [
        [f"accuracy of {target}", *(percent(result["accuracy"][target]) for result in results)]
        for target in predictions.targets
    ]
    rows += [
        [metric.title, *(metric.value(figure(evaluation, s, key)) for s in predictions.featured)]
        for key, metric in shown_metrics(evaluation).items()
        if key not in _IN_METHODS_TABLE
    ]
    titles = list(map(predictions.title, predictions.featured))
    return plain_table(["metric", *titles], rows, titles)


def _differences(evaluation: Evaluation, pair: Pair) -> Table:
    rows = [
        [metric.title, metric.change(pair.metrics[key]), metric.verdict(pair.metrics[key])]
        for key, metric in shown_metrics(evaluation).items()
        if key in pair.metrics
    ]
    return plain_table(["metric", _DIFFERENCE, ""], rows, [_DIFFERENCE])


def _changed_labels(evaluation: Evaluation, pair: Pair) -> Iterator[str | Table]:
    changed, f1 = changed_labels(evaluation, pair), METRICS["f1"]
    if not changed:
        yield "No label's F1 changed by more than chance explains."
        return
    largest = sorted(changed, key=lambda label: -abs(label.change["difference"]))[:_MOST_LABELS]
    rows = [
        [label.name, f1.change(label.change), f1.verdict(label.change)]
        for label in changed
        if label in largest
    ]
    yield plain_table(["F1 of", _DIFFERENCE, ""], rows, [_DIFFERENCE])
    if len(changed) > len(largest):
        yield f"Those are the {len(largest)} largest of {len(changed):,} changes."


def _labels(evaluation: Evaluation) -> Table:
    predictions = evaluation.predictions
    results = [evaluation.results[variant] for variant in predictions.featured]
    labels = results[0]["per_label"]
    if len(results) == 1:
        columns = {"precision": (labels, "precision"), "recall": (labels, "recall")}
        columns["F1"] = labels, "f1"
    else:
        columns = {
            f"F1 of {predictions.title(variant)}": (result["per_label"], "f1")
            for variant, result in zip(predictions.featured, results, strict=True)
        }
    rows = [
        [
            labels[at]["label"],
            f"{labels[at]['support']:,}",
            *(percent(source[at][key]) for source, key in columns.values()),
        ]
        for at in weakest_first(results[0])[:_MOST_LABELS]
    ]
    return plain_table(["label", "support", *columns], rows, ["support", *columns])
