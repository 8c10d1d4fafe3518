import base64
import json

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from flawline import Defects, FlawlineError
from flawline.core.masks import Bitmap, Polygons, Polyline, mask_box, mask_pixels
from flawline.core.sample import Sample
from flawline.datasets.export import WRITERS, export
from flawline.datasets.read import read_dataset
from flawline.imaging.decode import write_image

PIXELS = np.random.default_rng(0).integers(256, size=(100, 200), dtype=np.uint8)
BOX = [20, 10, 60, 50]
COCO = {
    "images": [{"id": 7, "file_name": "C:\\Users\\qa\\Bilder\\A.PNG", "width": 200, "height": 100}],
    "categories": [{"id": 3, "name": "Riß"}],
    "annotations": [{"image_id": 7, "category_id": 3, "bbox": [20, 10, 40, 40], "segmentation": []}],
}
VOC = """<annotation><object><name>Riß</name>
<bndbox><xmin>20</xmin><ymin>10</ymin><xmax>60</xmax><ymax>50</ymax></bndbox></object></annotation>"""
STUDIO_BOX = {"x": 10, "y": 10, "width": 20, "height": 40, "rectanglelabels": ["Riß"]}
STUDIO_SIZE = {"original_width": 200, "original_height": 100}


def cvat(shapes):
    return f'<annotations><image name="a.png" width="200" height="100">{shapes}</image></annotations>'


def labelme(*shapes):
    return json.dumps({"imagePath": "..\\pictures\\a.png", "shapes": [{"label": "Riß", **shape} for shape in shapes]})


def studio(value):
    annotations = [{"result": []}, {"result": [STUDIO_SIZE | {"value": value}]}, {"result": [], "was_cancelled": True}]
    return json.dumps([{"data": {"image": "/data/upload/1/0a1b2c3d-a.png"}, "annotations": annotations}])


def lay_out(folder, files, images=("pictures/a.png",)):
    for name in images:
        write_image(folder / name, PIXELS)
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return folder


ONE_BOX = {
    "coco": {"notes/x.json": json.dumps(COCO)},
    "yolo": {"drawn/a.txt": "1 0.2 0.3 0.2 0.4\n", "classes.txt": "pit\nRiß\n"},
    "yolo with yaml": {"drawn/A.TXT": "\n1 0,2 0,3 0,2 0,4 0,9\n\n", "data.yaml": "names:\n  0: no\n  1: Riß\n"},
    "yolo with commas": {"pictures/a.txt": "0, 0.2, 0.3, 0.2, 0.4", "obj.names": "Riß"},
    "yolo corners": {"drawn/a.txt": "0\t.1 .1 .3 .1 .3 .5 .1 .5", "classes.txt": "Riß"},
    "voc": {"Annotations/a.xml": VOC},
    "labelme": {"drawn/a.json": labelme({"shape_type": "rectangle", "points": [[60, 50], [20, 10]]})},
    "cvat": {"x.xml": cvat('<box label="Riß" xtl="20" ytl="10" xbr="60" ybr="50"/>')},
    "label studio": {"x.json": studio(STUDIO_BOX)},
    "label studio min": {
        "x.json": json.dumps([{"image": "a.png", "annotation_id": 1, "label": [STUDIO_BOX | STUDIO_SIZE]}])
    },
}


@pytest.mark.parametrize("windows", [False, True])
@pytest.mark.parametrize("name", ONE_BOX)
def test_each_format_gives_the_same_box(tmp_path, name, windows):
    files = {path: "\ufeff" + text.replace("\n", "\r\n") if windows else text for path, text in ONE_BOX[name].items()}
    (sample,) = read_dataset(lay_out(tmp_path / "set", files)).samples
    assert (sample.image, sample.defects.labels.tolist()) == (tmp_path / "set/pictures/a.png", ["Riß"])
    assert sample.defects.boxes[0] == pytest.approx(BOX)


@pytest.mark.parametrize("name", ["pictures", "drawn"])
def test_either_of_two_sibling_folders_names_the_set(tmp_path, name):
    (sample,) = read_dataset(lay_out(tmp_path, ONE_BOX["yolo"]) / name).samples
    assert sample.defects.labels.tolist() == ["Riß"]


def brush():
    """Label Studio's code for 200x100 RGBA pixels of which the last row is painted."""
    runs = [f"111{length - 1:016b}{value:08b}" for length, value in ((39600, 0), (39600, 0), (796, 255))]
    bits = f"{80000:032b}{7:05b}{2:04b}{3:04b}{7:04b}{15:04b}{''.join(runs)}000011{'1' * 32}"
    return [int(bits[start : start + 8].ljust(8, "0"), 2) for start in range(0, len(bits), 8)]


ONES = base64.b64encode(cv2.imencode(".png", np.ones((2, 3), np.uint8))[1]).decode()
RUNS = COCO | {
    "annotations": [{"image_id": 7, "category_id": 3, "segmentation": {"size": [100, 200], "counts": [305, 4, 19691]}}]
}


@pytest.mark.parametrize(
    ("text", "kind", "box"),
    [
        (cvat('<polyline label="c" points="5,5;50,9"/>'), Polyline, (5, 5, 50, 9)),
        (cvat('<ellipse label="c" cx="50" cy="50" rx="20" ry="5" rotation="90"/>'), Polygons, (45, 30, 55, 70)),
        (cvat('<mask label="c" rle="1, 2, 3" left="10" top="20" width="3" height="2"/>'), Bitmap, (11, 20, 13, 21)),
        (labelme({"shape_type": "circle", "points": [[50, 50], [53, 54]]}), Polygons, (45, 45, 55, 55)),
        (labelme({"shape_type": "mask", "points": [[5, 6], [7, 7]], "mask": ONES}), Bitmap, (5, 6, 8, 8)),
        (studio(STUDIO_BOX | {"x": 50, "rotation": 90}), Polygons, (60, 10, 100, 50)),
        (studio({"rle": brush(), "brushlabels": ["c"]}), Bitmap, (0, 99, 200, 100)),
        (json.dumps(RUNS), Bitmap, (3, 5, 4, 9)),
    ],
)
def test_shapes_keep_their_masks(tmp_path, text, kind, box):
    ((defect,),) = (
        s.defects for s in read_dataset(lay_out(tmp_path, {f"a.{'xml' if text[0] == '<' else 'json'}": text})).samples
    )
    assert isinstance(defect.mask, kind) and defect.box == pytest.approx(box)


def statuses(dataset):
    return {sample.image.stem: sample.status for sample in dataset.samples}


def test_good_defective_and_unlabelled_images_are_told_apart(tmp_path):
    files = {"a.txt": "0 .5 .5 .1 .1", "b.txt": "", "d.txt": "0 300 200 10 10", "e.json": "{", "classes.txt": "pit"}
    folder = lay_out(tmp_path / "set", files, [f"{name}.png" for name in "abcde"])
    lay_out(tmp_path / "more", {}, ["f.png"])
    dataset = read_dataset(folder, good=[tmp_path / "more"])
    expected = {"a": "defective", "b": "good", "c": "unlabelled", "d": "defective", "e": "unlabelled", "f": "good"}
    assert statuses(dataset) == expected
    assert {problem.kind for problem in dataset.problems} == {"unlabelled", "lost label", "unreadable labels"}
    assert statuses(read_dataset(folder, good=[tmp_path / "more"], unlabelled_are_good=True)) == expected | {
        "c": "good"
    }


def test_cvats_empty_yolo_files_are_not_good_parts(tmp_path):
    folder = lay_out(tmp_path, {"obj_train_data/a.txt": "", "obj.names": "crack"}, ["obj_train_data/a.png"])
    assert statuses(read_dataset(folder)) == {"a": "unlabelled"}


@pytest.mark.parametrize("mask", ["ground_truth/crack/000_mask.png", "painted/crack/000.png"])
def test_the_mvtec_layout(tmp_path, mask):
    lay_out(tmp_path, {}, ["train/good/000.png", "test/good/000.png", "test/crack/000.png", "test/crack/001.png"])
    pixels = np.zeros((100, 200), np.uint8)
    pixels[10:50, 20:60] = pixels[80:82, 100:103] = 255
    write_image(tmp_path / mask, pixels)
    found = {s.image.relative_to(tmp_path).as_posix(): s for s in read_dataset(tmp_path).samples}
    assert {name: (s.split, s.status, s.defects.labels.tolist()) for name, s in found.items()} == {
        "train/good/000.png": ("train", "good", []),
        "test/good/000.png": ("test", "good", []),
        "test/crack/000.png": ("test", "defective", ["crack", "crack"]),
        "test/crack/001.png": ("test", "defective", []),
    }
    assert found["test/crack/000.png"].defects.boxes.tolist() == [BOX, [100, 80, 103, 82]]


def test_namesakes_in_the_splits_of_a_moved_data_yaml_keep_their_own_labels(tmp_path):
    yaml = "path: /home/qa/set\ntrain: images/first\nval: ../images/second\nnames: [a, b]"
    files = {"data.yaml": yaml, "labels/first/1.txt": "0 .5 .5 .1 .1", "labels/second/1.txt": "1 .5 .5 .1 .1"}
    samples = read_dataset(
        lay_out(tmp_path, files, ["images/first/1.png", "images/second/1.png"]) / "data.yaml"
    ).samples
    assert [(s.image.parent.name, s.split, s.defects.labels[0]) for s in samples] == [
        ("first", "train", "a"),
        ("second", "val", "b"),
    ]


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("x.xml", '<!DOCTYPE a [<!ENTITY b "c">]><annotation>&b;</annotation>', "entities"),
        ("x.json", "[" * 100_000, "nested too deeply"),
        ("x.json", json.dumps(COCO)[:-9], "not valid JSON"),
        ("x.json", json.dumps(COCO | {"images": [{"id": 1}]}), "'file_name' is missing"),
        ("x.yaml", "names: [", "not valid YAML"),
    ],
)
def test_a_bad_label_file_is_refused_by_name(tmp_path, name, text, cause):
    with pytest.raises(FlawlineError, match=f"{name}: .*{cause}"):
        read_dataset(lay_out(tmp_path, {name: text}) / name)


@st.composite
def defects(draw):
    x, y, width, height = (draw(st.integers(low, high)) for low, high in ((0, 150), (0, 50), (1, 50), (1, 50)))
    points = np.array([(x, y), (x + width, y), (x + width, y + height)], float)
    mask = draw(
        st.sampled_from(
            [None, Polygons((points,)), Polyline(points), Bitmap.from_pixels(np.ones((height, width)), x, y)]
        )
    )
    label = draw(st.sampled_from(["pit", "hard crack", "no", "01", "划痕", "a: #b"]))
    return Defects([mask_box(mask) if mask else (x, y, x + width, y + height)], [label], masks=[mask])


@pytest.mark.parametrize("format", WRITERS)
@given(tables=st.lists(st.lists(defects(), max_size=4), min_size=1, max_size=3))
def test_write_then_read_returns_the_same_labels(tmp_path_factory, format, tables):
    folder = lay_out(tmp_path_factory.mktemp("trip"), {})
    written = [Defects.concatenate([Defects(), *rows]) for rows in tables]
    export(
        [Sample(folder / "pictures/a.png", "good", table, size=(200, 100)) for table in written], format, folder / "out"
    )
    samples = read_dataset(folder / "out").samples
    assert [sample.status for sample in samples] == ["defective" if len(table) else "good" for table in written]
    for table, sample in zip(written, samples, strict=True):
        assert sample.defects.labels.tolist() == table.labels.tolist()
        assert np.allclose(sample.defects.boxes, table.boxes, atol=1e-4)
        for before, after in zip(table.masks, sample.defects.masks, strict=True) if format != "yolo" else ():
            assert (
                before is after is None
                or (mask_pixels(before, 0, 0, 200, 100) == mask_pixels(after, 0, 0, 200, 100)).all()
            )


JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.sampled_from(["size", "counts", "id", "x"]), inner),
    max_leaves=6,
)


def with_junk(data, value):
    if not isinstance(value, dict | list) or not value or data.draw(st.integers(0, 5)) == 0:
        return data.draw(JUNK)
    key = data.draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    changed = value.copy()
    changed[key] = with_junk(data, value[key])
    return changed


@pytest.mark.parametrize("name", ONE_BOX)
@given(data=st.data())
def test_a_mangled_label_file_gives_a_result_or_a_clear_error(tmp_path_factory, cli_check, name, data):
    files = dict(ONE_BOX[name])
    path = data.draw(st.sampled_from(sorted(files)))
    if path.endswith(".json"):
        files[path] = json.dumps(with_junk(data, json.loads(files[path])))
    else:
        start = data.draw(st.integers(0, len(files[path])))
        files[path] = (
            files[path][:start] + data.draw(st.text('-.,e09 <>/"[]:\nnaif', max_size=5)) + files[path][start + 2 :]
        )
    assert cli_check(lay_out(tmp_path_factory.mktemp("junk") / "set", files))


@pytest.fixture(scope="module")
def cli_check():
    from flawline.datasets.checks import checked
    from flawline.datasets.summary import summarise

    def check(folder):
        try:
            read = read_dataset(folder)
        except FlawlineError as error:
            return error.cause and error.remedy
        return json.dumps(summarise(read, checked(read)), allow_nan=False)

    return check
