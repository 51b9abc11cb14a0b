"""The colours that all pictures share, and writing a figure out."""

import io
import warnings
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.figure import Figure

from labelchain._files.outputs import check_writable, replacing
from labelchain._util.errors import InputError

BLUE, ORANGE, GREEN, PURPLE = "#0b63b6", "#dd7a00", "#12875f", "#a04a9c"
GREY, INK = "#98a1ab", "#222831"
# Text stays text in SVG, where the viewer's fonts cover more scripts than ours.
_SETTINGS: Any = {"svg.fonttype": "none", "svg.hashsalt": "labelchain"}
_METADATA: dict[str, Any] = {
    "svg": dict.fromkeys(["Date", "Creator", "Format", "Type"]),
    "png": {},
    "pdf": {},
}


def save_figure(figure: Figure, path: Path) -> None:
    check_writable(path)
    if (kind := path.suffix.lower()[1:]) not in _METADATA:
        raise InputError(f"Cannot write {path}: end its name with .svg, .png or .pdf.")
    with replacing(path) as draft:
        _render(figure, draft, kind)


def as_svg(figure: Figure) -> str:
    """Return an <svg> element to put in a page."""
    text = io.StringIO()
    _render(figure, text, "svg")
    return text.getvalue()[text.getvalue().index("<svg") :]


def _render(figure: Figure, target: Path | IO[str], kind: str) -> None:
    with matplotlib.rc_context(_SETTINGS), warnings.catch_warnings():
        if kind == "svg":
            warnings.filterwarnings("ignore", "Glyph .* missing")
        figure.savefig(
            target,
            format=kind,
            dpi=130,
            bbox_inches="tight",
            facecolor="white",
            metadata=_METADATA[kind],
        )
