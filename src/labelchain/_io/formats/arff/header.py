"""The words of an ARFF file, and its declarations up to `@data`."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from labelchain._base import limits
from labelchain._base.errors import InputError
from labelchain._base.messages import Malformed, shown
from labelchain._io.rows import Repeat

_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""", re.DOTALL)
# As in Weka, commas and white space both separate words, and % starts a comment.
_WORD = re.compile(_QUOTED.pattern + r"""|[{}]|[%'"].*|[^\s,{}%]++""", re.DOTALL | re.ASCII)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|u[0-9a-cA-Ce-fE-F][0-9a-fA-F]{3}|.)", re.DOTALL)
_WEIGHT = re.compile(r"[\d.]+(?:[eE][-+]?\d+)?")
_KINDS = dict.fromkeys(["numeric", "real", "integer"], "numeric")
_KINDS |= {kind: kind for kind in ("string", "date", "relational")}


@dataclass
class Attribute:
    """A column. Unless it is numeric, its cells are positions in `values`."""

    name: str
    kind: str
    values: list[str] = field(default_factory=list)
    inner: list["Attribute"] = field(default_factory=list)
    # What a `hierarchical` attribute declares: paths, or edges from parent to child.
    tree: list[str] = field(default_factory=list)


def split_words(line: str) -> list[str]:
    """Split a line into words, which keep their quotes so that `'?'` differs from `?`."""
    words = _WORD.findall(line)
    if words and words[-1][0] == "%":
        words.pop()
    elif words and words[-1][0] in "'\"" and not _QUOTED.fullmatch(words[-1]):
        raise Malformed(f"the quote at {shown(words[-1])} is not closed.")
    return words


def unquote(word: str) -> str:
    return _ESCAPE.sub(_unescape, word[1:-1]) if word[0] in "'\"" else word


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return {"n": "\n", "r": "\r", "t": "\t"}.get(code, code)
    return chr(int(code[1:], 16) if code[0] == "u" else int(code, 8))


def read_header(lines: Iterator[tuple[int, str]], path: Path) -> tuple[str, list[Attribute]]:
    """Read through `@data`, and return the relation's name and its attributes."""
    relation = None
    attributes: list[Attribute] = []
    names = Counter[str]()
    bag: Attribute | None = None
    for _, line in lines:
        if not (words := split_words(line)):
            continue
        keyword = words[0].lower()
        if relation is None:
            if keyword != "@relation":
                raise Malformed(f"an ARFF file starts with @relation, not {shown(line)}.")
            relation = " ".join(map(unquote, words[1:]))
        elif keyword == "@attribute" and bag:
            bag.inner.append(_attribute(words))
        elif keyword == "@attribute":
            attribute = _attribute(words)
            names[attribute.name] += 1
            if (uses := names[attribute.name]) > 1:
                attribute.name = Repeat(f"{attribute.name} ({uses})")
                names[attribute.name] += 1
            if names[attribute.name] > 1:
                raise Malformed(f"attribute {shown(attribute.name)} is declared twice.")
            if len(attributes) >= limits.MAX_FEATURES:
                raise Malformed(f"more than {limits.MAX_FEATURES:,} attributes.")
            attributes.append(attribute)
            bag = attribute if attribute.kind == "relational" else None
        elif bag:
            if keyword != "@end":
                raise Malformed(f"relational attribute {shown(bag.name)} has no @end.")
            bag = None
        elif keyword == "@data" and attributes and len(words) == 1:
            return relation, attributes
        else:
            expected = "@attribute, or @data on a line alone" if attributes else "@attribute"
            raise Malformed(f"expected {expected}, not {shown(line)}.")
    raise InputError(f"{path} ends before its @data line.")


def _attribute(words: list[str]) -> Attribute:
    if len(words) < 3 or words[1] in ("{", "}"):
        raise Malformed("@attribute needs a name and a type.")
    name = unquote(words[1])
    # Weka lets a weight, such as {0.5}, follow the type.
    if len(words) > 5 and (words[-3], words[-1]) == ("{", "}") and _WEIGHT.fullmatch(words[-2]):
        words = words[:-3]
    if words[2].lower() == "hierarchical" and len(words) > 3:
        return Attribute(name, "hierarchical", [""], tree=list(map(unquote, words[3:])))
    if words[2] == "{":
        inside = words[3:-1]
        if words[-1] != "}" or "{" in inside or "}" in inside:
            raise Malformed(f"the values of {shown(name)} must be in one pair of braces.")
        values = [unquote(word) for word in inside]
        if len(set(values)) < len(values):
            twice = Counter(values).most_common(1)[0][0]
            raise Malformed(f"{shown(name)} lists {shown(twice)} twice. Quote values with spaces.")
        return Attribute(name, "nominal", values)
    kind = _KINDS.get(words[2].lower())
    # A date may be followed by its format, and a number by its range.
    if kind is None or (len(words) > 3 and kind != "date" and words[3][0] not in "[("):
        raise Malformed(
            f"{shown(' '.join(words[2:]))} is not a type. Use numeric, string, date, relational "
            "or {values}, and quote a name that has spaces."
        )
    # A sparse row leaves out the value at position 0.
    return Attribute(name, kind, [] if kind == "numeric" else [""])
