"""Which columns are text, and which words a text has."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from labelchain import TableFeatures
from labelchain._evaluation.explain.reasons import alterations
from labelchain._features.text import Tfidf
from labelchain._util.errors import InputError
from labelchain._util.stored import fields_of, restored

WORDS = {
    "Thai": ["แมว", "หมา", "ข้าว", "น้ำ", "บ้าน", "ตลาด", "ฝน", "รถไฟ"],
    "Khmer": ["ឆ្មា", "ឆ្កែ", "បាយ", "ទឹក", "ផ្ទះ", "ផ្សារ", "ភ្លៀង", "ឡាន"],
    "Burmese": ["ကြောင်", "ခွေး", "ထမင်း", "ရေ", "အိမ်", "ဈေး", "မိုး", "ကား"],
}


def terms(text):
    return Tfidf.fit(pd.Series([text])).terms


def test_names_of_one_letter():
    assert terms("C++11, c#, F# or R; C.") == ["11", "c", "c#", "c++", "f#", "or", "r"]
    assert terms("I don't use a tool, e.g. x+y or no#5") == [
        "don",
        "no",
        "or",
        "tool",
        "use",
        "x",
        "y",
    ]


def test_explanations_take_such_a_name_out_whole():
    changes = alterations(np.array(["c++ or c"], object), None, {})
    assert {c.value: c.cell for c in changes} == {"c++": " or c", "or": "c++  c", "c": "c++ or "}


def test_a_stored_encoder_keeps_its_rule():
    state = {"terms": ["c", "go"], "idf": np.ones(2)}
    older = restored(Tfidf, **fields_of(restored(Tfidf, **state)))
    assert older.entries("go c") == ([1], [1.0])
    assert restored(Tfidf, **fields_of(Tfidf.fit(pd.Series(["go c"])))).entries("c")[0] == [0]
    with pytest.raises(InputError, match="word_rule"):
        restored(Tfidf, **state, word_rule=3)


@pytest.mark.parametrize("script", WORDS)
def test_text_without_spaces(run, script):
    rng, words = np.random.default_rng(0), WORDS[script]
    rows = [list(rng.choice(words, 5, replace=False)) for _ in range(160)]
    frame = pd.DataFrame({"body": map("".join, rows), "cat": [words[0] in row for row in rows]})
    frame[:120].to_csv("train.csv", index=False)
    frame[120:].to_csv("new.csv", index=False)
    run("train", "train.csv", "--labels", "cat", "-o", "m.lc")
    run("predict", "m.lc", "new.csv", "-o", "out.csv")
    assert_array_equal(pd.read_csv("out.csv")["cat"], frame["cat"][120:])


def test_long_cells_are_categories_only_if_they_repeat():
    frame = pd.DataFrame(
        {
            "place": ["".join(WORDS["Thai"]), "".join(WORDS["Thai"][::-1])] * 15,
            "path": [f"/données/été/rapport_{n}" for n in range(30)],
        }
    )
    assert TableFeatures().fit(frame).kinds_ == {"place": "categorical", "path": "text"}
