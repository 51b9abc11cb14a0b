"""A saved model's description, as tables for the terminal."""

from rich.table import Table

from labelchain._base.messages import listed
from labelchain._report.terminal import columns_table, plain_table
from labelchain._report.text import counted
from labelchain._workflows.description import Description, listed_scores

_UNKNOWN = "not recorded"
_MOST_LABELS = 60
_KINDS = {"numeric": "number", "categorical": "category", "any": "as the model's own step does"}


def model_tables(model: Description) -> list[Table]:
    facts = [[topic, fact] for topic, fact in _facts(model).items() if fact]
    tables = [plain_table(["model", ""], facts)]
    if model["columns"]:
        tables.append(columns_table({str(c["name"]): _read_as(c) for c in model["columns"]}))
    if model["precisions"]:
        headers = ["--accept", "familiar rows accepted"]
        rows = [[f"{p['precision']:g}", f"{p['accepted_share']:.0%}"] for p in model["precisions"]]
        tables.append(plain_table(headers, rows, numeric=headers))
    return tables


def _facts(model: Description) -> dict[str, str | None]:
    labels, n_rows, n_features = model["labels"], model["training_rows"], model["n_features"]
    matched = "by name" if model["columns"] else "by position"
    thresholds = [f"{name} {value:.3f}" for name, value in (model["thresholds"] or {}).items()]
    return {
        "labels": f"{len(labels):,}: {listed(labels, _MOST_LABELS)}",
        "targets": listed(model["targets"], _MOST_LABELS),
        "hierarchy": f"{counted(label=len(model['parents']))} with a parent"
        * bool(model["parents"]),
        "columns": f"{n_features:,}, {matched}" if n_features else _UNKNOWN,
        "learner": model["learner"] + f", {model['chains']} chains" * (model["chains"] > 1),
        **model["notes"],
        "loss": model["costs"] or model["loss"],
        "floors": model["floors"],
        "method": model["method"],
        "constraints": model["constraints"],
        "thresholds": ", ".join(
            thresholds[:_MOST_LABELS] + ["…"] * (len(thresholds) > _MOST_LABELS)
        ),
        "training rows": _UNKNOWN if n_rows is None else f"{n_rows:,}",
        "held-out scores": listed_scores(model["held_out_scores"] or {}) or _UNKNOWN,
        "calibration": _calibration(model),
        "written by": f"{model['written_by'] or _UNKNOWN}, in format {model['format_version']}",
    }


def _calibration(model: Description) -> str:
    if (n_rows := model["calibration_rows"]) is None:
        return "none, so it promises no precision"
    if (precisions := model["precisions"]) is None:
        return "for another loss, method or constraints, so it promises no precision"
    most = f"a precision of up to {precisions[-1]['precision']:g}" if precisions else "no precision"
    return f"{n_rows:,} independent rows, which can promise {most}"


def _read_as(column: dict[str, object]) -> str:
    kind = _KINDS.get(str(column["kind"]), str(column["kind"]))
    if isinstance(categories := column["categories"], list):
        return f"{kind}: {listed(categories)}"
    return f"{kind} of {column['length']} numbers" if column["length"] else kind
