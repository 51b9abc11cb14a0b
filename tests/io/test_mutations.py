"""Damaged files are read or refused in our own words, and never crash a parser."""

import random
import warnings

import numpy as np
import pytest

from labelchain._files.blocks import read_blocks
from labelchain._files.dataset import schema_of
from labelchain._files.read import read_dataset
from labelchain._util.errors import InputError

HEADER = (
    "@relation 'r: -C 2'\n@attribute a {1,0}\n@attribute b numeric\n"
    "@attribute 'c d' {x,'y z'}\n@attribute e {1,0}\n@attribute f real\n@data\n"
)
CLUS = "@relation r\n@attribute x real {2}\n@attribute c hierarchical "
SAMPLES = {
    "dense.arff": (HEADER + "1,0,x,1,2.5\n0,1,'y z',?,-1e3 % note\n", {}),
    "sparse.arff": (HEADER + "{0 0,2 'y z',4 2}\n{}\n{1 1,3 0},{1}\n", {}),
    "plain.svm": ("0,2 1:0.5 3:-2\n 2:1\n1 # note\n", {}),
    "counted.svm": ("3 4 3\n0,2 0:0.5 3:-2\n\n1 2:1\n", {}),
    "table.csv": ('n;p;t;y\n1,5;5%;"a; b";u|v\n2;7%;c;"[""u""]"\n-3;;c;\n', {"tags": "y"}),
    "table.jsonl": ('{"n":1.5,"t":"a","y":["u"]}\n{"n":2,"t":"b","y":[]}\n', {"tags": "y"}),
    "array.json": (
        '[{"v":[1.5,2],"w":["a","b"],"y":{"u":1,"v":0}},\n{"v":[3,4],"w":[],"y":{"u":true,"v":1}}]',
        {"tags": "y"},
    ),
    "lines.txt": ("__label__a __label__b one text\n\nmore text __label__b\n", {}),
    "clus.arff": (
        CLUS + "a,a/b,d\n@data\n1,a/b@d\n2,?\n",
        {},
    ),
    "graph.arff": (
        CLUS + "root/a,a/b,root/d,d/b\n@data\n1,b\n2,d\n",
        {},
    ),
    "objects.tsv": (
        'x\ty\n1\t{"choices":["a","b"]}\n2\t[{"name":"c/d"}]\n3\te (f, g)\n',
        {"tags": "y", "hierarchy": "/"},
    ),
    "hot.tsv": ("v\ty\n[1.5 2]\t[0. 1. 1.]\n[3,nan]\t[1,0,null]\n", {"tags": "y"}),
    "long.tsv": ("1\tu\ta\n1\tu\tb\n2\tv\ta\n", {"tags": "3", "id": "1", "header": False}),
    "coded.tsv": (
        "x\ta\tb\n1\t-1\t\n2\tyes\tk\n",
        {"labels": "a,b", "label_map": "blank=0,-1=?,*=1"},
    ),
}
PIECES = [*"{}[],;:'\"%?\\ \t\n\r\0#-.019e_é²٣", "nan", "99999999999", "@end", "string", "\\ud800"]


def mutated(text, rng):
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(text) + 1), rng.randrange(len(text) + 1)
        piece = rng.choice(["", rng.choice(PIECES), rng.choice(PIECES), text[other : other + 9]])
        text = text[:at] + piece + text[at + rng.choice([0, 0, 1, 1, 4]) :]
    return text


@pytest.mark.parametrize("name", SAMPLES)
def test_mutations(save, name):
    rounds = 40 if name.endswith("sv") else 150
    text, options = SAMPLES[name]
    rng, read = random.Random(0), 0
    with warnings.catch_warnings(action="ignore", category=UserWarning):
        schema = schema_of(trained := read_dataset(save(name, text), **options))
        for _ in range(rounds):
            path = save(name, mutated(text, rng))
            try:
                data = read_dataset(path, **options)
                blocks = list(read_blocks(path, schema, given=True))
            except InputError as error:
                assert name in str(error) or "cycle" in str(error)
                continue
            read += 1
            assert data.X.shape == (len(data.Y), len(data.feature_names))
            assert np.isin(np.nan_to_num(data.Y), (0, 1)).all()
            assert all(block.X.shape[1] == len(trained.feature_names) for block in blocks)
    assert 0 < read < rounds
