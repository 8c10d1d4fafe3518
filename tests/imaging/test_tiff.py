import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from flawline import FlawlineError
from flawline.imaging.decode import decode_image
from flawline.imaging.headers import parse_header

RGB = np.random.default_rng(0).integers(256, size=(40, 50, 3), dtype=np.uint8)
STORAGE = [{}, {"compression": "lzw"}, {"tile": (16, 16), "compression": "zlib"}, {"byteorder": ">"}, {"bigtiff": True}]


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "int16", "uint32", "float16", "float32", "float64"])
@pytest.mark.parametrize("storage", STORAGE, ids=str)
def test_every_layout_gives_the_stored_values(dtype, storage):
    rgb = RGB.astype(dtype)
    grey, alpha = rgb[..., 0], {"extrasamples": ["unassalpha"]}
    for wanted, samples, options in (
        (grey, grey, {}),
        (grey, rgb[..., :2], {"photometric": "minisblack", **alpha}),
        (rgb, rgb, {"photometric": "rgb"}),
        (rgb, rgb.transpose(2, 0, 1), {"photometric": "rgb", "planarconfig": "separate"}),
        (rgb, np.dstack([rgb, grey]), {"photometric": "rgb", **alpha}),
    ):
        assert np.array_equal(decode_image(tiff(samples, **options, **storage), "a.tif"), wanted), options


@pytest.mark.parametrize(("dtype", "white"), [("uint8", 255), ("uint16", 65535)])
def test_white_as_zero_is_turned_round(dtype, white):
    grey = RGB[..., 0].astype(dtype)
    assert np.array_equal(decode_image(tiff(white - grey, photometric="miniswhite"), "a.tif"), grey)


@pytest.mark.parametrize("mode", ["RGB", "P"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_comes_upright(mode, orientation):
    picture = Image.fromarray(RGB).convert(mode)
    picture.getexif()[274] = orientation
    picture.save(file := io.BytesIO(), "TIFF", exif=picture.getexif())
    image, header = decode_image(file.getvalue(), "a.tif"), parse_header(io.BytesIO(file.getvalue()), "a.tif")
    assert np.array_equal(image, ImageOps.exif_transpose(picture).convert("RGB"))
    assert (header.height, header.width) == image.shape[:2]


def test_a_preview_is_no_second_page():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        writer.write(RGB)
        writer.write(RGB[::4, ::4], subfiletype=1)
    assert np.array_equal(decode_image(file.getvalue(), "a.tif"), RGB)


@pytest.mark.parametrize("storage", STORAGE, ids=str)
def test_a_cut_off_file_is_refused(storage):
    data = tiff(RGB, **storage)
    for length in (6, 60, len(data) // 2, len(data) - 40):
        with pytest.raises(FlawlineError, match=r"a\.tif"):
            decode_image(data[:length], "a.tif")
