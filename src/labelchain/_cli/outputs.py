"""What `evaluate` and `score` print and write."""

import json
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from labelchain._base.atomic import check_outputs
from labelchain._cli.console import remark, show
from labelchain._cli.option_groups import Group, Values, option, switch, text_option

if TYPE_CHECKING:
    from labelchain._evaluation.results import Evaluation

LOSSES: Group = {
    "loss": text_option(
        "LOSSES",
        "What to optimise: subset, hamming, f1, f:BETA, macro-f1 or micro-f1; "
        "or several to compare, as a,b.",
    )
}
OUTPUTS: Group = {
    "as_json": switch("--json", "Print one JSON object."),
    "report": option(Path | None, "Write a page to decide by.", metavar="FILE.html"),
    "predictions": option(Path | None, "Write each tested row's prediction.", metavar="FILE"),
}


def check(wanted: Values, *inputs: str | Path | None) -> None:
    """Refuse the output paths before the work."""
    from labelchain._io.write import check_output
    from labelchain._report.report import check_page_path

    check_outputs([wanted["report"], wanted["predictions"]], inputs)
    check_output(wanted["predictions"])
    if wanted["report"] is not None:
        check_page_path(wanted["report"])


def deliver(
    evaluation: "Evaluation", as_json: bool, report: Path | None, predictions: Path | None
) -> None:
    """Print the figures, and write the files that were asked for."""
    from labelchain._report.evaluation_tables import evaluation_output
    from labelchain._report.report import Report
    from labelchain._workflows.evaluation_file import write_predictions

    if as_json:
        print(json.dumps(evaluation.to_json(), indent=2))
    else:
        for part in evaluation_output(evaluation):
            print(part) if isinstance(part, str) else show(part)
    if predictions is not None:
        found = evaluation.predictions
        if evaluation.file_rows is not None:
            found = replace(found, rows=evaluation.file_rows[found.rows])
        write_predictions(found, predictions)
        remark(f"Wrote the predictions to {predictions}.")
    if report is not None:
        Report(evaluation).save(report)
        remark(f"Wrote the report to {report}.")
