import io

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline import FlawlineError
from flawline.imaging.decode import decode_image

PIXELS = cv2.GaussianBlur(np.random.default_rng(0).integers(256, size=(240, 320, 3), dtype=np.uint8), (0, 0), 1)
OPTIONS = [{}, {"progressive": True}, {"optimize": True}, {"restart_marker_rows": 1}, {"subsampling": 0}]


def encoded(mode="RGB", **options):
    Image.fromarray(PIXELS).convert(mode).save(file := io.BytesIO(), "JPEG", quality=95, **options)
    return file.getvalue()


def with_header_quirks(data):
    """Return a JPEG with an unknown JFIF version, stray bytes in its header, and no coefficients in its scan."""
    data = data.replace(b"JFIF\0\x01", b"JFIF\0\x03").replace(b"\xff\xdb", b"\0\1\2\xff\xdb", 1)
    scan = data.index(b"\xff\xda")
    end = scan + 2 + data[scan + 3]
    return data[: end - 3] + bytes(3) + data[end:]


@pytest.mark.parametrize("mode", ["L", "RGB", "CMYK"])
@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_a_whole_file_is_read_and_one_damaged_anywhere_is_refused(mode, options):
    data = encoded(mode, **options)
    wanted = np.array(Image.open(io.BytesIO(data)).convert("L" if mode == "L" else "RGB"), int)
    assert np.abs(decode_image(data, "a.jpg") - wanted).max() <= 2
    for at in (len(data) * tenths // 10 for tenths in (2, 5, 8)):
        for damaged in (
            data[:at].ljust(len(data), b"\0"),
            data[:at].ljust(len(data) - 2, b"\0") + data[-2:],
            data[:at] + bytes(4096) + data[at + 4096 :],
            data[:at] + data[at + 1024 :],
            data[:at] + data[-2:],
        ):
            with pytest.raises(FlawlineError, match=r"a\.jpg: is cut off or damaged"):
                decode_image(damaged, "a.jpg")


@pytest.mark.parametrize(
    "quirk",
    [with_header_quirks, lambda data: data + b"a phone's trailer", lambda data: data[:-2] + bytes(500) + data[-2:]],
)
def test_a_cameras_harmless_quirk_changes_no_pixel_and_hides_no_damage(quirk):
    data = encoded()
    assert (decode_image(quirk(data), "a.jpg") == decode_image(data, "a.jpg")).all()
    with pytest.raises(FlawlineError, match="damaged"):
        decode_image(quirk(data[:9000] + data[12000:]), "a.jpg")


@pytest.mark.parametrize("options", OPTIONS, ids=str)
def test_the_zeros_that_a_flat_picture_compresses_to_are_no_damage(options):
    flat = np.full((800, 800), 128, np.uint8)
    flat[400:408, 400:408] = 200
    Image.fromarray(flat).save(file := io.BytesIO(), "JPEG", **options)
    assert (decode_image(file.getvalue(), "a.jpg") == flat).all()


def test_a_rare_subsampling_is_read():
    for factor in (cv2.IMWRITE_JPEG_SAMPLING_FACTOR_411, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_440):
        data = cv2.imencode(".jpg", PIXELS, [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, factor])[1]
        assert (decode_image(data.tobytes(), "a.jpg") == cv2.imdecode(data, cv2.IMREAD_COLOR_RGB)).all()
