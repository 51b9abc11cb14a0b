"""Reading a labelled file of any format."""

from pathlib import Path

from labelchain._io.dataset import Dataset
from labelchain._io.formats import format_of
from labelchain._io.options import Columns, Dialect, Roles


def read_dataset(
    path: str | Path,
    *,
    labels: Columns = None,
    tags: str | None = None,
    ignore: Columns = None,
    group: str | None = None,
    numeric: Columns = None,
    categorical: Columns = None,
    text: Columns = None,
    separator: str | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    skip_rows: int | None = None,
    sheet: str | int | None = None,
    tag_separator: str | None = None,
) -> Dataset:
    """Read ARFF, LIBSVM, CSV, TSV, Parquet, Excel or JSON Lines, plain or compressed.

    Columns are given as a list, or a comma-separated string, of names or patterns such as
    `"label_*"`. Features and labels keep the file's order; tags are sorted.

    Parameters
    ----------
    labels : columns
        The 0/1 columns. An ARFF file's Mulan XML or MEKA `-C` names them by default.
    tags : str
        Instead of `labels`, one column that lists each row's labels.
    ignore : columns
        Columns to leave out.
    group : str
        A column that fills `Dataset.groups` and is not a feature.
    numeric, categorical, text : columns
        Columns to read as that kind, whatever they look like.
    separator, decimal, tag_separator : str
        The marks between cells, before decimals and between tags. Found by default.
    encoding : str
        UTF-8 by default.
    skip_rows : int
        The number of lines above the header. By default, titles are skipped.
    sheet : str or int
        A workbook's sheet, by name or by position from 1.

    Raises
    ------
    InputError
        If the file is malformed or ambiguous, or an option does not apply to its format.
    """
    path = Path(path).expanduser()
    roles = Roles(labels, tags, ignore, group, numeric, categorical, text)
    dialect = Dialect(separator, decimal, encoding, skip_rows, sheet, tag_separator)
    file_format = format_of(path, encoding)
    file_format.refuse_inapplicable(path, **vars(roles), **vars(dialect))
    return file_format.dataset(path, roles, dialect)
