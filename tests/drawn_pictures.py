"""Pictures to test with: a smooth random background, and a red or a blue patch, or both."""

import io

import numpy as np
import pandas as pd
from PIL import Image


def drawn(seed, size=(96, 64)):
    """Return a picture, and whether it has red and blue."""
    rng = np.random.default_rng(seed)
    cells, labels = rng.integers(60, 200, (8, 8, 1)).repeat(3, axis=2), rng.integers(2, size=2)
    for rows, colour, is_on in zip((slice(4), slice(4, 8)), (0, 2), labels, strict=True):
        cells[rows, :, colour] += 55 * is_on
    return Image.fromarray(cells.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC), labels


def encoded(picture, kind="PNG", **options):
    picture.save(written := io.BytesIO(), kind, **options)
    return written.getvalue()


def album(folder, seeds, name="labels.csv"):
    """Write pictures into `folder`/images, and return the path of a table of their labels."""
    (folder / "images").mkdir(parents=True, exist_ok=True)
    rows = []
    for seed in seeds:
        picture, labels = drawn(seed)
        picture.save(folder / "images" / f"{seed}.png")
        rows.append([f"{seed}.png", *labels])
    pd.DataFrame(rows, columns=["file", "red", "blue"]).to_csv(folder / name, index=False)
    return folder / name
