"""What the service tells its clients of the model: its columns, and its OpenAPI document."""

import re
from collections.abc import Mapping

from labelchain import __version__
from labelchain._files.columns.review import SPOT_CHECK, UNFAMILIAR, UNSURE
from labelchain._model.records import Column
from labelchain._util import limits

Json = dict[str, object]

_SHARE = {"type": "number", "minimum": 0, "maximum": 1}
_MOST_LISTED = 20
# One word with no digit, such as `team` or `in_progress`, or a short code, such as `q1`. An
# address, a telephone number and a full name are neither.
_PLAIN = re.compile(r"[^\W\d]+(-[^\W\d]+)*|\w{1,3}")


def _listed_categories(column: Column) -> list[str] | None:
    """Clients may see the categories only if they are few and all plain."""
    categories = column.categories
    if categories is None or len(categories) > _MOST_LISTED:
        return None
    return categories if all(map(_PLAIN.fullmatch, categories)) else None


def public_column(column: Column) -> dict[str, object]:
    """Describe a column for clients, who get a count of its categories in any case."""
    count = None if column.categories is None else len(column.categories)
    return column._asdict() | {"categories": _listed_categories(column), "n_categories": count}


def openapi(columns: list[Column], labels: list[str], null_numbers: bool, has_triage: bool) -> Json:
    """Users' names stand only where tools do not read Markdown."""
    error = _named("Error")
    predict = {
        "summary": "Answer a row, or a list of rows",
        "requestBody": {"required": True, "content": _content(_one_or_many("Row"))},
        "responses": {
            "200": _response(
                "An answer for an object, and a list for a list", _one_or_many("Answer")
            ),
            "400": _response("The body is not JSON", error),
            "413": _response(f"Too many rows, or over {limits.MAX_REQUEST_BYTES:,} bytes", error),
            "422": _response("A row cannot be used", error),
        },
    }
    tags = {"type": "array", "items": {"type": "string", "enum": labels}}
    answer = {
        "tags": tags,
        "probability": _SHARE,
        "confidence": _SHARE | _or_null("number"),
        "accepted": _or_null("boolean"),
        "review": _or_null("string") | {"enum": [UNSURE, UNFAMILIAR, SPOT_CHECK, "", None]},
        "review_weight": _or_null("number"),
        "familiar": _or_null("boolean"),
        "marginals": _object(dict.fromkeys(labels, _SHARE)),
    }
    answer |= dict.fromkeys(["sure_tags", "suggested_tags"] if has_triage else (), tags)
    fault = {"error": {"type": "string"}, "row": _or_null("integer"), "column": _or_null("string")}
    row = {column.name: _cell(column, null_numbers) for column in columns}
    return {
        "openapi": "3.1.0",
        "info": {"title": "labelchain", "version": __version__},
        "paths": {
            "/predict": {"post": predict},
            "/health": _get("The model is loaded and warm"),
            "/model": _get("What the model reads, predicts and can promise"),
        },
        "components": {
            "schemas": {"Row": _object(row), "Answer": _object(answer), "Error": _object(fault)}
        },
    }


def _cell(column: Column, null_numbers: bool) -> Json:
    def numeric(kind: str) -> Json:
        return _or_null(kind) if null_numbers else {"type": kind}

    if column.kind == "numeric":
        return numeric("number")
    if column.kind == "vector":
        size = {"minItems": column.length, "maxItems": column.length}
        return {**numeric("array"), "items": numeric("number"), **size}
    if column.kind == "pictures":
        return {**_or_null("string"), "pattern": "^data:[^,]*;base64,"}
    if column.kind == "any":
        return _or_null("string", "number", "boolean", "array")
    # An unknown category is no error, so the known ones are only examples.
    examples = _listed_categories(column)
    known = {"examples": examples} if examples else {}
    return {**_or_null("string"), **known}


def _or_null(*types: str) -> Json:
    return {"type": [*types, "null"]}


def _object(properties: Mapping[str, object]) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties)}


def _named(schema: str) -> Json:
    return {"$ref": f"#/components/schemas/{schema}"}


def _one_or_many(schema: str) -> Json:
    many = {"type": "array", "items": _named(schema), "maxItems": limits.MAX_REQUEST_ROWS}
    return {"oneOf": [_named(schema), many]}


def _content(schema: Json) -> Json:
    return {"application/json": {"schema": schema}}


def _response(description: str, schema: Json) -> Json:
    return {"description": description, "content": _content(schema)}


def _get(summary: str) -> Json:
    return {"get": {"summary": summary, "responses": {"200": _response("OK", {"type": "object"})}}}
