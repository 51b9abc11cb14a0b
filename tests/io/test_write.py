import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from labelchain._files.write import write_blocks
from labelchain._util.errors import InputError

FRAME = pd.DataFrame(
    {
        "id": ["007", 'a,"b"\tc', "é\nz"],
        "label": np.array([1, 0, 1], np.int8),
        "p": [-1.25e-30, 1 / 3, np.nan],
    }
)
READERS = {
    "csv": lambda path: pd.read_csv(path, dtype={"id": str}),
    "tsv": lambda path: pd.read_table(path, dtype={"id": str}),
    "parquet": pd.read_parquet,
    "jsonl": lambda path: pd.DataFrame(map(json.loads, path.read_bytes().splitlines())),
}


@pytest.mark.parametrize("suffix", READERS)
def test_round_trip(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_blocks(path, [FRAME[:1], FRAME[:0], FRAME[1:]])
    pd.testing.assert_frame_equal(
        READERS[suffix](path), FRAME, check_dtype=False, rtol=1e-15, atol=0
    )


def test_formulas_stay_text_and_numbers_stay_numbers(capsys):
    cells = ["=SUM(A1)", "-2+3", "@x,y", "-1.5", "<b>", None]
    write_blocks(None, [pd.DataFrame({"=SUM(A1)": cells, "n": -2})])
    assert capsys.readouterr().out.splitlines() == [
        "'=SUM(A1),n",
        "'=SUM(A1),-2",
        "'-2+3,-2",
        '"\'@x,y",-2',
        "-1.5,-2",
        "<b>,-2",
        ",-2",
    ]


def test_an_empty_cell_alone_is_still_a_row(capsys):
    write_blocks(None, [pd.DataFrame({"tags": ["", "a"]})])
    assert capsys.readouterr().out == 'tags\n""\na\n'


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_lists_that_start_empty(tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    write_blocks(path, [pd.DataFrame({"tags": [[]]}), pd.DataFrame({"tags": [["a", "b"]]})])
    assert list(map(list, READERS[suffix](path)["tags"])) == [[], ["a", "b"]]


def failing():
    yield FRAME
    raise KeyboardInterrupt


@pytest.mark.parametrize("suffix", READERS)
def test_an_interruption_leaves_the_earlier_file(save, suffix):
    path = save(f"out.{suffix}", "earlier")
    with pytest.raises(KeyboardInterrupt):
        write_blocks(path, failing())
    assert [file.read_text() for file in path.parent.iterdir()] == ["earlier"]


@pytest.mark.parametrize(("name", "message"), [("out.xyz", r"\.parquet"), ("no/out.csv", "folder")])
def test_a_bad_path_is_refused_before_any_work(tmp_path, name, message):
    frames = failing()
    with pytest.raises(InputError, match=message):
        write_blocks(tmp_path / name, frames)
    assert next(frames) is FRAME


def test_duplicate_columns():
    with pytest.raises(InputError, match="two columns named 'p'"):
        write_blocks(None, [FRAME[["p", "p"]]])


def test_json_binary_and_uuid_cells_stay_one_cell(tmp_path):
    columns = {
        "json": pa.array(['{"a":1,"b":2}'], pa.json_()),
        "bytes": pa.array([b"a,\xff"], pa.large_binary()),
        "uuid": pa.array([bytes(15) + b","], pa.uuid()),
    }
    write_blocks(tmp_path / "o.csv", [pa.table(columns).to_pandas(types_mapper=pd.ArrowDtype)])
    expected = ['{"a":1,"b":2}', "a,\\xff", "00000000-0000-0000-0000-00000000002c"]
    assert pd.read_csv(tmp_path / "o.csv").iloc[0].tolist() == expected
