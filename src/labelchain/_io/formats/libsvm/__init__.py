"""LIBSVM multi-label text."""

import re

import numpy as np

from labelchain._base.errors import InputError
from labelchain._io.dataset import Dataset, described_dataset
from labelchain._io.formats.base import MatrixFormat
from labelchain._io.formats.libsvm.blocks import libsvm_blocks
from labelchain._io.formats.libsvm.rows import Libsvm, parse_libsvm
from labelchain._io.label_map import LabelMap
from labelchain._io.options import Roles
from labelchain._io.schema import Schema

_LINE = re.compile(
    r"[\d, \t]*+(?:qid:\d++\s++\d++)?(?:(?<=\d):[-+.\deE]++(?:\s++\d++:\S++)*+)\s*+(?:#.*)?"
)


def _dataset(file: Libsvm, roles: Roles, label_map: LabelMap | None) -> Dataset:
    first = file.first_index
    count = file.counts[1] if file.counts else file.cells.shape[1] - first
    numbers = np.unique(file.label_numbers)
    if not len(numbers) or not count:
        raise InputError(f"{file.path} has no {'features' if len(numbers) else 'labels'}.")
    if file.counts:
        first_label = int(numbers[-1] == file.counts[2] and numbers[0] > 0)
        if numbers[-1] >= first_label + file.counts[2]:
            raise InputError(
                f"{file.path} states {file.counts[2]:,} labels but uses label {numbers[-1]}."
            )
        numbers = first_label + np.arange(file.counts[2])
    schema = Schema(count, list(map(str, numbers)), first_index=first, units={})
    return described_dataset(schema, file.features(first, count), file.labels(numbers))


LIBSVM = MatrixFormat(
    name="LIBSVM",
    suffixes=(".svm", ".libsvm", ".svmlight"),
    options=("encoding", "first_index"),
    recognises=lambda head: any(map(_LINE.fullmatch, head)),
    parse=parse_libsvm,
    to_dataset=_dataset,
    to_blocks=libsvm_blocks,
)
