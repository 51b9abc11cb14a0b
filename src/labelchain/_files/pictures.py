"""Opening pictures as people have them, and the fingerprints by which their copies are known.

A picture is a Path, a PIL image, a file's bytes, or a data URL. A plain string is never opened as a
path, since it may have come in a request.
"""

import base64
import hashlib
import io
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePath

import numpy as np
import pandas as pd
from PIL import Image, ImageOps
from scipy.fft import dctn

from labelchain._util import limits
from labelchain._util.errors import InputError
from labelchain._util.memo import Memo
from labelchain._util.messages import Malformed, counted, shown
from labelchain._util.parallel import count_threads, run_each

# Pillow knows more formats, some of which it hands to other programs.
_FORMATS = ("JPEG", "PNG", "WEBP", "TIFF", "BMP", "GIF")
_MOST_LISTED = 50
# A fingerprint has the signs of random sums (Charikar, 2002) of a small grey copy's lowest
# frequencies, which outlast resizing and compression. They come in bands, so that a copy has most
# bands unchanged. Model files hold hashes of these, so they must not change.
_SIDE, _N_WAVES, _N_BANDS, _BAND_BITS = 32, 48, 16, 12
_FREQUENCIES = np.hypot(*np.indices((_SIDE, _SIDE))).round(6).ravel()
_LOWEST = np.argsort(_FREQUENCIES, kind="stable")[1 : 1 + _N_WAVES]
_COINS = hashlib.shake_128(b"labelchain").digest(_N_BANDS * _BAND_BITS * _N_WAVES)
# A photograph's waves weaken as they get shorter. Undoing that keeps all skies from looking alike.
_SUMS = (np.frombuffer(_COINS, np.uint8) % 2 - 0.5).reshape(-1, _N_WAVES) * _FREQUENCIES[_LOWEST]
FINGERPRINT = np.dtype(
    [("pixels", np.uint64), ("bands", np.uint64, _N_BANDS), ("contrast", np.float64)]
)
_fingerprints = Memo()


def is_blank(cell: object) -> bool:
    return pd.api.types.is_scalar(cell) and (pd.isna(cell) or cell in ("", b""))


def picture_key(cell: object) -> bytes:
    """Return what tells a picture from others, and a file from its earlier self."""
    content = cell if isinstance(cell, bytes) else repr(cell).encode("utf-8", "replace")
    if isinstance(cell, PurePath) and (path := Path(cell).expanduser()).is_file():
        stat = path.stat()
        content = repr((path.resolve(), stat.st_mtime_ns, stat.st_ctime_ns, stat.st_size)).encode()
    elif isinstance(cell, Image.Image):
        try:
            content = repr(cell.size).encode() + opened(cell).tobytes()
        except Malformed:
            content = repr(cell).encode()
    return hashlib.sha256(content).digest()


def opened(cell: object) -> Image.Image:
    """Return a picture upright and in RGB, or raise `Malformed`."""
    try:
        if isinstance(cell, Image.Image):
            return _plain(cell)
        with (
            warnings.catch_warnings(action="ignore"),
            Image.open(_source(cell), "r", _FORMATS) as own,
        ):
            return _plain(own)
    except Malformed:
        raise
    except FileNotFoundError:
        raise Malformed("is missing") from None
    except Image.DecompressionBombError:
        raise Malformed(f"has over {limits.MAX_PICTURE_PIXELS:,} pixels") from None
    except Exception:  # Decoders raise all kinds of errors at damaged data.
        raise Malformed("is damaged, or is no JPEG, PNG, WebP, TIFF, BMP or GIF") from None


def _source(cell: object) -> Path | io.BytesIO:
    if isinstance(cell, PurePath):
        if not Path(cell).expanduser().is_file():
            raise FileNotFoundError
        return Path(cell).expanduser()
    if isinstance(cell, str) and cell.startswith("data:") and ";base64," in cell[:100]:
        cell = base64.b64decode(cell.partition(",")[2])
    if not isinstance(cell, bytes):
        raise Malformed("is no data URL, such as data:image/jpeg;base64,…, nor a Path or PIL image")
    return io.BytesIO(cell)


def _plain(picture: Image.Image) -> Image.Image:
    # So far only the header is read. A model scales up the short side, and so a thin strip is huge.
    if picture.width * picture.height > limits.MAX_PICTURE_PIXELS:
        raise Image.DecompressionBombError
    if max(picture.size) > limits.MAX_PICTURE_ASPECT * min(picture.size):
        raise Malformed(f"is over {limits.MAX_PICTURE_ASPECT} times as long as it is wide")
    picture = ImageOps.exif_transpose(picture)
    if picture.mode[0] in "IF":
        # Pillow would clip such values at 255. Sensors often use only 12 of the 16 bits.
        values = np.nan_to_num(np.asarray(picture, np.float32))
        whites = (4095, 65535) if ";16" in picture.mode else (1, 255, 4095, 65535)
        white = next((one for one in whites if values.max() <= one), values.max())
        picture = Image.fromarray(np.rint(values.clip(0) * (255 / white)).astype(np.uint8))
    if picture.has_transparency_data:
        paper = Image.new("RGBA", picture.size, "white")
        picture = Image.alpha_composite(paper, picture.convert("RGBA"))
    return picture if picture.mode == "RGB" else picture.convert("RGB")


def fingerprints(cells: Sequence[object]) -> np.ndarray:
    """Return a FINGERPRINT a cell, or refuse with all the pictures that cannot be read."""
    rows = [row for row, cell in enumerate(cells) if not is_blank(cell)]
    prints, faults = np.zeros(len(cells), FINGERPRINT), dict[int, str]()
    prints["contrast"] = np.nan

    def fill(row: int) -> None:
        try:
            key = picture_key(cells[row])
            if (known := _fingerprints.get(key)) is None:
                _fingerprints.put(key, known := _fingerprint(opened(cells[row])))
            prints[row] = known
        except Malformed as cause:
            is_named = isinstance(cells[row], PurePath)
            name = repr(str(cells[row])) if is_named else f"row {row}: {shown(cells[row])}"
            faults[row] = f"{name} {cause}"

    # A large picture takes hundreds of megabytes while it is open.
    run_each(fill, rows, min(count_threads(None), 4))
    if listed := list(dict.fromkeys(faults[row] for row in sorted(faults))):
        more = [f"and {len(listed) - _MOST_LISTED:,} more"] if len(listed) > _MOST_LISTED else []
        lines = [f"{counted(picture=len(listed))} cannot be read:", *listed[:_MOST_LISTED], *more]
        raise InputError("\n  ".join(lines))
    return prints


def _fingerprint(picture: Image.Image) -> np.ndarray:
    grey = np.asarray(picture.convert("F").resize((_SIDE, _SIDE), Image.Resampling.LANCZOS), float)
    signs = _SUMS @ dctn(grey, norm="ortho").ravel()[_LOWEST] > 0
    bands = signs.reshape(_N_BANDS, _BAND_BITS) @ (1 << np.arange(_BAND_BITS))
    pixels = int.from_bytes(hashlib.sha256(picture.tobytes()).digest()[:8])
    return np.array((pixels, bands, grey.std()), FINGERPRINT)


def thumbnail_url(cell: object, side: int) -> str:
    picture, written = ImageOps.contain(opened(cell), (side, side)), io.BytesIO()
    # A fresh copy has none of the file's notes, such as where it was taken.
    Image.frombytes("RGB", picture.size, picture.tobytes()).save(written, "JPEG", quality=80)
    return f"data:image/jpeg;base64,{base64.b64encode(written.getvalue()).decode()}"
