"""Putting the sections, the style and the script together."""

import base64
import hashlib
from importlib import resources

from labelchain import __version__
from labelchain._evaluation.diagnostics import Ranking
from labelchain._evaluation.predictions import Variant
from labelchain._evaluation.results import Evaluation
from labelchain._report.page.doubtful import doubtful_section
from labelchain._report.page.labels import confusions_section, labels_section, target_section
from labelchain._report.page.markup import Html, joined, tag
from labelchain._report.page.summary import comparison_sections, metrics_section
from labelchain._report.page.trust import trust_sections
from labelchain._report.page.verdict import headlines
from labelchain._report.wording import heading

_TITLE = "Model report"


def page(evaluation: Evaluation) -> str:
    """Return the page. Its policy lets the browser load nothing, and run only our own script."""
    style, script = (
        Html(resources.files(__package__).joinpath(name).read_text("utf-8"))
        for name in ("style.css", "sorting.js")
    )
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = Html(
        '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
        f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
    )
    whole = tag(
        "html",
        tag("head", head, tag("title", _TITLE), tag("style", style)),
        tag("body", *_body(evaluation), tag("script", script)),
        lang="en",
    )
    return f"<!doctype html>\n{whole}\n"


def _body(evaluation: Evaluation) -> list[Html]:
    predictions = evaluation.predictions
    first, *others = predictions.featured
    parts = [tag("h1", _TITLE), tag("p", heading(evaluation), class_="lead")]
    notes = [tag("p", note, class_="note") for note in (*evaluation.notes, *evaluation.warnings)]
    if others:
        parts += notes
        parts += [comparison_sections(evaluation), tag("h2", "Each in detail")]
        parts += [
            tag(
                "details",
                tag("summary", predictions.title(variant)),
                _details(evaluation, variant),
                open="" if variant == first else None,
            )
            for variant in predictions.featured
        ]
    else:
        way = f"learner {first.learner}, loss {first.loss}, method {first.method}"
        parts += [tag("p", way, class_="lead"), *notes, _details(evaluation, first)]
    return [*parts, metrics_section(evaluation), tag("footer", f"labelchain {__version__}")]


def _details(evaluation: Evaluation, variant: Variant) -> Html:
    predictions = evaluation.predictions
    ranking = Ranking.of(predictions, variant, evaluation.copies)
    labels = labels_section(evaluation, variant), confusions_section(evaluation, variant)
    return joined(
        [
            headlines(evaluation, variant, ranking),
            *(target_section(evaluation, variant, target) for target in predictions.targets),
            tag("div", *labels, class_="pair"),
            trust_sections(predictions.truth, predictions.answers[variant], ranking),
            doubtful_section(evaluation, variant),
        ]
    )
