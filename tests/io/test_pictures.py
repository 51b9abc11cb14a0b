"""Finding and opening pictures, and knowing their copies. None of this needs PyTorch."""

import struct
import zlib

import numpy as np
import pandas as pd
import pytest
from drawn_pictures import album, drawn, encoded
from PIL import Image

import labelchain as lc
from labelchain._calibration.cells import ColumnKinds
from labelchain._calibration.memory import units_of
from labelchain._files.pictures import fingerprints, opened
from labelchain._util.errors import InputError

PICTURE = drawn(0)[0]
GREY = PICTURE.convert("L")
LABELS = {"labels": "red,blue"}


def turned():
    exif = Image.Exif()
    exif[0x0112] = 6
    return encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), "JPEG", exif=exif, quality=98)


def with_a_hole():
    pixels = np.array(PICTURE.convert("RGBA"))
    pixels[:10] = 0
    expected = np.array(PICTURE)
    expected[:10] = 255
    return encoded(Image.fromarray(pixels)), expected


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        *((encoded(PICTURE, kind, quality=98), PICTURE) for kind in ("JPEG", "PNG", "WEBP")),
        (encoded(PICTURE, "TIFF"), PICTURE),
        (turned(), PICTURE),
        (encoded(GREY), GREY.convert("RGB")),
        (encoded(Image.fromarray(np.array(GREY, np.uint16) * 257)), GREY.convert("RGB")),
        (encoded(Image.fromarray(np.array(GREY, np.float32) / 255), "TIFF"), GREY.convert("RGB")),
        (encoded(PICTURE.convert("CMYK"), "JPEG", quality=98), PICTURE),
        with_a_hole(),
    ],
    ids=lambda value: "",
)
def test_pictures_as_people_have_them(content, expected):
    assert np.abs(np.array(opened(content), float) - np.array(expected)).mean() < 2


def test_a_column_is_pictures_only_if_they_exist(tmp_path):
    path = album(tmp_path, range(30))
    with pytest.raises(InputError, match=r"'file' is ignored: names of pictures.*--picture-folder"):
        lc.read_dataset(path, **LABELS)
    expected = [tmp_path / "images" / f"{seed}.png" for seed in range(30)]
    assert lc.read_dataset(path, picture_folder="images", **LABELS).X["file"].tolist() == expected
    rows = pd.read_csv(path)
    for names, options in [
        ("images\\" + rows["file"], {}),
        ("images/" + rows["file"], {"id": "file"}),
        (range(30), {"pictures": "file", "picture_folder": tmp_path / "images"}),
    ]:
        rows.assign(file=names).to_csv(path, index=False)
        assert lc.read_dataset(path, **options, **LABELS).X["file"].tolist() == expected


def test_all_that_cannot_be_read_are_in_one_refusal(tmp_path):
    path, images = album(tmp_path, range(9)), tmp_path / "images"
    (images / "1.png").unlink()
    (images / "4.png").write_bytes((images / "4.png").read_bytes()[:200])
    (images / "5.png").write_text("no picture")
    # The header alone claims a huge size, so only a check before decoding can name that.
    whole, header = encoded(PICTURE), b"IHDR" + struct.pack(">IIBBBBB", 9000, 9000, 8, 2, 0, 0, 0)
    (images / "7.png").write_bytes(
        whole[:12] + header + zlib.crc32(header).to_bytes(4) + whole[33:]
    )
    causes = r"1\.png' is missing.*4\.png' is damaged.*5\.png' is dam.*7\.png' has over 80,000,000"
    with pytest.raises(InputError, match=f"(?s)4 pictures cannot be read.*{causes}"):
        lc.read_dataset(path, picture_folder=images, **LABELS)


def test_text_is_never_opened_as_a_path(tmp_path):
    PICTURE.save(path := tmp_path / "p.png")
    for cell in (str(path), path.as_uri(), f"data:,{path}"):
        with pytest.raises(InputError, match="is no data URL"):
            fingerprints([cell])


def test_a_changed_file_is_read_again(tmp_path):
    PICTURE.save(path := tmp_path / "p.png")
    before = fingerprints([path])
    drawn(1)[0].save(path)
    assert fingerprints([path]) == fingerprints([drawn(1)[0]]) != before


def test_a_resized_or_recompressed_picture_is_a_copy():
    originals = [drawn(seed, (240, 160))[0] for seed in range(150)]
    copies = [encoded(one.resize((150, 100)), "JPEG", quality=60) for one in originals[:50]]
    X = pd.DataFrame({"picture": [*map(encoded, originals), *copies]})
    units = units_of(X, None, ColumnKinds.of(X, None, has_pictures=True))
    assert units.tolist() == [*range(150), *range(50)]


def test_only_auto_reads_pictures(run, tmp_path):
    train = ["train", album(tmp_path, range(20)), "--labels", "red,blue", "-o", "m.lc"]
    refusal = run(*train, "--picture-folder", "images", "--learner", "logistic", fails=True)
    assert "only the auto learner" in refusal.err
