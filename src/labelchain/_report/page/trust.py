"""Whether the stated chances hold, and how many rows could go unchecked."""

import numpy as np

from labelchain._evaluation.diagnostics import Ranking, reliability
from labelchain._evaluation.predictions import Answers
from labelchain._report.page.markup import Html, Number, Rows, joined, section, table, tag
from labelchain._report.page.plots import acceptance_plot, reliability_plot
from labelchain._report.wording import percent

_PRECISIONS = (0.7, 0.8, 0.9, 0.95, 0.99)


def trust_sections(truth: np.ndarray, answers: Answers) -> Html:
    """Show reliability beside acceptance. Both need rows whose labels are all known."""
    ranking = Ranking.of(truth, answers)
    if not len(ranking.right):
        note = "No row has all its labels known, so no whole answer can be judged."
        return section("Reliability", note)
    return tag("div", _reliability(truth, answers, ranking), _acceptance(ranking), class_="pair")


def _reliability(truth: np.ndarray, answers: Answers, ranking: Ranking) -> Html:
    known, labels = ~np.isnan(truth), None
    if answers.probabilities is not None:
        labels = reliability(answers.probabilities.marginals[known], truth[known])
    name = "probability" if answers.confidence is None else "confidence"
    return section(
        "Reliability",
        f"The mean {name} is {percent(ranking.certainty.mean())}, and "
        f"{percent(ranking.right.mean())} of the {len(ranking.right):,} fully labelled rows "
        "are right. Below the diagonal, the model is too sure.",
        reliability_plot(reliability(ranking.certainty, ranking.right), labels),
    )


def _acceptance(ranking: Ranking) -> Html:
    ways = ranking.share_promised, ranking.share_in_hindsight
    rows: Rows = [[f"{p:.0%}", *(Number.share(share(p)) for share in ways)] for p in _PRECISIONS]
    note = [
        "A promised share keeps its precision on new rows with 95% confidence, as ",
        tag("code", "predict --accept"),
        " does. The best share in hindsight has no such margin.",
    ]
    shares = table(["precision", "promised", "in hindsight"], rows)
    return section("Accepting rows unchecked", joined(note), acceptance_plot(ranking), shares)
