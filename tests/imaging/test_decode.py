import struct
import zlib

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline import FlawlineError
from flawline.imaging.decode import list_images, read_image, write_image
from flawline.imaging.headers import HeaderReader
from flawline.imaging.light import GreyMap, noise_level
from flawline.imaging.tiles import tiles

GREY = np.random.default_rng(0).integers(256, size=(20, 30), dtype=np.uint8)


@pytest.mark.parametrize("suffix", ["png", "BMP", "tif", "pgm"])
def test_grey_files_of_any_name_come_back_exactly(tmp_path, suffix):
    Image.fromarray(GREY).save(path := tmp_path / f"Prüf 瑕疵 #1.{suffix}")
    assert (read_image(path) == GREY).all()
    assert list_images([tmp_path]) == [str(path)]


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P"])
def test_colour_comes_as_rgb(tmp_path, mode):
    Image.new("RGB", (4, 3), (255, 0, 51)).convert(mode).save(tmp_path / "a.png")
    assert read_image(tmp_path / "a.png")[0, 0].tolist() == [255, 0, 51]


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif"])
def test_pixels_and_header_agree_on_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(np.tile(np.arange(30, dtype=np.uint8) * 8, (20, 1))).save(
        path := tmp_path / f"a.{suffix}", exif=exif
    )
    image, header = read_image(path), HeaderReader().read(path)
    assert image.shape == (30, 20) == (header.height, header.width)
    assert image[0, 5] < 10 and image[-1, 5] > 220


@pytest.mark.parametrize("white", [1023, 4095, 65535])
def test_deep_pixels_map_to_the_same_working_image(white):
    deep = np.round(GREY * (white / 255)).astype(np.uint16)
    assert np.abs(GreyMap.learn([GREY]).apply(deep) - GREY).max() < 0.2
    assert np.abs(GreyMap.learn([deep]).apply(deep) - GREY).max() < 0.2


def test_bad_files_are_refused_by_name_and_cause(tmp_path):
    jpeg = cv2.imencode(".jpg", cv2.resize(GREY, (300, 200)))[1].tobytes()
    png = cv2.imencode(".png", GREY)[1].tobytes()
    huge = b"IHDR" + struct.pack(">II", 30000, 30000) + png[24:29]
    contents = {
        "is empty": b"",
        "cut off": jpeg[: len(jpeg) // 2],
        "not a readable": b"words",
        "over the limit": png[:12] + huge + struct.pack(">I", zlib.crc32(huge)) + png[33:],
    }
    for cause, content in contents.items():
        (tmp_path / "a.png").write_bytes(content)
        with pytest.raises(FlawlineError, match=rf"a\.png: .*{cause}"):
            read_image(tmp_path / "a.png")
    Image.fromarray(GREY).save(tmp_path / "b.tif", save_all=True, append_images=[Image.fromarray(GREY)])
    with pytest.raises(FlawlineError, match="several pages"):
        read_image(tmp_path / "b.tif")


def test_packed_12_bit_samples_keep_their_values(tmp_path):
    tags = {256: 2, 257: 1, 258: 12, 259: 1, 262: 1, 273: 8, 277: 1, 278: 1, 279: 3}
    directory = b"".join(struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items())
    (tmp_path / "a.tif").write_bytes(
        b"II*\0\x0c\0\0\0\x01\xef\xff\0" + struct.pack("<H", len(tags)) + directory + bytes(4)
    )
    assert read_image(tmp_path / "a.tif").tolist() == [[30, 4095]]


def test_16_bit_colour_with_alpha_keeps_its_depth(tmp_path):
    cv2.imwrite(str(tmp_path / "a.png"), np.full((2, 2, 4), (1000, 2000, 3000, 65535), np.uint16))
    assert read_image(tmp_path / "a.png")[0, 0].tolist() == [3000, 2000, 1000]


def test_noise_is_measured_beside_edges():
    image = np.random.default_rng(0).normal(0, 10, (200, 300)) + 100 * (np.arange(300) > 140)
    assert noise_level(image) == pytest.approx(10, rel=0.08)


@pytest.mark.parametrize("size", [(5, 5), (1281, 900), (5000, 3333)])
def test_every_pixel_belongs_to_one_tile(size):
    owners = np.zeros(size[::-1], np.uint8)
    for x, y in tiles(*size, 1280, 96, 16):
        owners[y.own_start : y.own_stop, x.own_start : x.own_stop] += 1
        assert x.stop - x.start <= 1296 and x.start % 16 == 0
    assert (owners == 1).all()


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".tif", ".pgm"])
def test_one_reader_tells_the_sizes_of_like_files_apart(tmp_path, suffix):
    sizes, reader = [(40, 30), (40, 30), (30, 40), (40, 31), (40, 30), (400, 30)], HeaderReader()
    for number, size in enumerate(sizes):
        write_image(tmp_path / f"{number}{suffix}", np.full(size[::-1], number, np.uint8))
    headers = [reader.read(tmp_path / f"{number}{suffix}") for number in range(len(sizes))]
    assert [(header.width, header.height) for header in headers] == sizes
