"""The options that say how to read a file."""

from labelchain._cli.option_groups import Declared, Group, option, switch, text_option


def _repeatable(metavar: str, help: str) -> Declared:
    """Were only the last use to count, a column meant to be ignored would become a feature."""
    return option(list[str] | None, f"{help} Repeatable.", metavar=metavar)


LABELS_FILE: Group = {
    "labels_file": text_option("FILE", "A second table that holds the labels, joined by the id.")
}
ROLES: Group = {
    "labels": _repeatable(
        "COLUMNS", "The 0/1 label columns: a,b,c or a pattern such as 'label_*'."
    ),
    "tags": _repeatable("COLUMN", "A column that lists each row's labels."),
    "targets": _repeatable("COLUMNS", "Columns that each hold one of several classes."),
    "hierarchy": text_option(
        "SEPARATOR", "The mark between a label's levels, as in billing/refund."
    ),
    "features": _repeatable("COLUMNS", "The only columns to read as features."),
    "ignore": _repeatable("COLUMNS", "Columns to leave out."),
    "id": text_option("COLUMN", "The column that identifies an item; its rows are merged.", "--id"),
    **LABELS_FILE,
    "unknown_if_absent": switch(
        "--unknown-if-absent", "A label that a file never mentions is unknown there."
    ),
    "numeric": _repeatable("COLUMNS", "Columns to read as numbers."),
    "categorical": _repeatable("COLUMNS", "Columns to read as categories."),
    "text": _repeatable("COLUMNS", "Columns to read as free text."),
}
DIALECT: Group = {
    "separator": text_option("CHARACTER", "The mark between cells, or 'tab'."),
    "decimal": text_option("CHARACTER", "The decimal mark: . or ,"),
    "tag_separator": text_option("TEXT", "The mark between tags."),
    "encoding": text_option("NAME", "The text encoding, if not UTF-8."),
    "skip_rows": option(int | None, "Lines above the header.", min=0, metavar="N"),
    "sheet": text_option("SHEET", "A workbook's sheet, by name or by position from 1."),
    "header": option(
        bool | None, "Without a header, columns are named 1, 2, ...", "--header/--no-header"
    ),
    "first_index": option(
        int | None, "The number of a LIBSVM file's first feature.", min=0, max=1, metavar="0|1"
    ),
    "label_map": _repeatable("CODES", "What other codes of labels mean, as 'blank=0,-1=?,*=1'."),
}
