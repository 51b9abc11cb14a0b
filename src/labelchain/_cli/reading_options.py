"""The options that say how to read a file."""

from labelchain._cli.option_groups import Group, option, text_option

ROLES: Group = {
    "labels": text_option(
        "COLUMNS", "The 0/1 label columns: a,b,c or a pattern such as 'label_*'."
    ),
    "tags": text_option("COLUMN", "One column that lists each row's labels."),
    "ignore": text_option("COLUMNS", "Columns to leave out."),
    "numeric": text_option("COLUMNS", "Columns to read as numbers."),
    "categorical": text_option("COLUMNS", "Columns to read as categories."),
    "text": text_option("COLUMNS", "Columns to read as free text."),
}
DIALECT: Group = {
    "separator": text_option("CHARACTER", "The mark between cells, or 'tab'."),
    "decimal": text_option("CHARACTER", "The decimal mark: . or ,"),
    "tag_separator": text_option("TEXT", "The mark between tags."),
    "encoding": text_option("NAME", "The text encoding, if not UTF-8."),
    "skip_rows": option(int | None, "Lines above the header.", min=0, metavar="N"),
    "sheet": text_option("SHEET", "A workbook's sheet, by name or by position from 1."),
}
