"""Labels that are easily misread: each is read rightly, or is named and its image is not good."""

import json
import shutil

import cv2
import numpy as np
import pytest
from PIL import Image

from flawline import Defects, FlawlineError
from flawline.core.masks import Polyline
from flawline.core.sample import Sample
from flawline.datasets.checks import checked
from flawline.datasets.export import export
from flawline.datasets.read import read_dataset
from flawline.datasets.sound_boxes import with_sound_boxes

LEFT, RIGHT = [20, 10, 60, 50], [60, 10, 100, 50]
YOLO_BOX = "0 .2 .3 .2 .4"


def lay_out(folder, files, images=("a.png",)):
    photographs = {name: np.random.default_rng(seed).integers(256, size=(100, 200)) for seed, name in enumerate(images)}
    for name, content in (photographs | files).items():
        (path := folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, np.ndarray):
            content = Image.fromarray(content.astype(np.uint8))
        if isinstance(content, Image.Image):
            content.save(path)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return folder


def read(tmp_path, files, images=("a.png",), **options):
    return read_dataset(lay_out(tmp_path / "set", files, images), **options)


def statuses(dataset):
    return {sample.image.stem: sample.status for sample in dataset.samples}


def kinds(dataset):
    return {problem.kind for problem in dataset.problems} - {"rare class"}


def found(dataset):
    return sorted((defect.label, list(defect.box)) for sample in dataset.samples for defect in sample.defects)


def labelme(flags, *labels):
    shapes = [{"label": label, "shape_type": "rectangle", "points": [LEFT[:2], LEFT[2:]]} for label in labels]
    return {"a.json": {"flags": flags, "shapes": shapes}}


def studio(*values):
    results = [{"from_name": "quality", "value": value} for value in values]
    return {"x.json": [{"data": {"image": "a.png"}, "annotations": [{"result": results}]}]}


def studio_min(data=None, **answers):
    return {"x.json": [{"image": "a.png", **(data or {}), "id": 1, **answers, "annotation_id": 1, "lead_time": 2.5}]}


def coco(*annotations):
    return {
        "x.json": {
            "images": [{"id": 1, "file_name": "a.png"}],
            "categories": [{"id": 1, "name": "pit"}],
            "annotations": [{"image_id": 1, "category_id": 1} | annotation for annotation in annotations],
        }
    }


def cvat_yolo(listed):
    settings = "names:\n  0: pit\npath: .\ntrain: train.txt\n"
    return {"a.txt": "", "data.yaml": settings, "train.txt": listed}


@pytest.mark.parametrize(
    ("files", "status", "problem"),
    [
        (labelme({"ok": True, "scratch": False}), "good", None),
        (labelme({"scratch": False, "dent": False}), "good", None),
        (labelme({"ok": False, "scratch": True}), "defective", "unknown tag"),
        (labelme({"ok": False, "scratch": False}), "unlabelled", "not understood"),
        (labelme({"ok": True, "blurred": True}), "unlabelled", "not understood"),
        (labelme({"__ignore__": True}), "unlabelled", "not understood"),
        (labelme({}, "__ignore__"), "unlabelled", "no defect"),
        (labelme({}, "OK", "_background_"), "good", "no defect"),
        (labelme({"ng": True}, "good"), "defective", "no defect"),
        (studio({"choices": ["No defects"]}), "good", None),
        (studio({"taxonomy": [["Surface", "Scratch"]]}), "defective", "unknown tag"),
        (studio({"text": ["scratched"]}), "unlabelled", "not understood"),
        (studio({"vertices": [], "vectorlabels": ["crack"]}), "unlabelled", "not understood"),
        (studio_min(), "good", None),
        (studio_min({"lot": "B12"}, quality="OK"), "good", None),
        (studio_min(quality="Defective"), "defective", None),
        (studio_min({"quality": "Defective"}), "defective", None),
        (studio_min(kind={"choices": ["Scratch", "Dent"]}), "defective", "unknown tag"),
        (studio_min(grade=[{"rating": 1}]), "unlabelled", "not understood"),
        (
            {"x.xml": '<annotations><image name="a.png"><tag label="dent"/></image></annotations>'},
            "defective",
            "unknown tag",
        ),
        ({"a.xml": "<annotation><filename>a.png</filename><segmented>0</segmented></annotation>"}, "good", None),
        ({"a.xml": "<annotation><objects><item/></objects></annotation>"}, "unlabelled", "not understood"),
        (coco({"image_id": "a", "bbox": [1, 1, 5, 5]}), "unlabelled", "lost label"),
        (cvat_yolo("data/images/train/a.png"), "unlabelled", "unlabelled"),
        (cvat_yolo("./a.png"), "good", None),
        ({"a.txt": "", "classes.txt": "pit", "a.json": "{"}, "unlabelled", "unreadable labels"),
        (labelme({}) | studio_min(quality="bad"), "defective", "labelled twice"),
        ({"t.csv": "ImageId,EncodedPixels\na.png,\n"}, "good", None),
        ({"t.csv": "ImageId,EncodedPixels\na.png,19999 5\n"}, "defective", "lost label"),
        ({"t.csv": "ImageId,ClassId,EncodedPixels\na.png,1,\na.png,2"}, "defective", "lost label"),
    ],
)
def test_an_image_without_a_box_is_good_only_if_its_labels_say_so(tmp_path, files, status, problem):
    dataset = read(tmp_path, files)
    assert (statuses(dataset), found(dataset), kinds(dataset)) == ({"a": status}, [], {problem} - {None})


@pytest.mark.parametrize(
    "files",
    [
        {"labels.csv": "name,verdict\na,1\n"},
        {"via.json": {"a.png123": {"filename": "a.png", "regions": [1]}}},
        {"output.manifest": '{"source-ref": "s3://lot/a.png"}'},
        {"_annotations.txt": "a.png 20,10,60,50,0"},
        {"cut.json": '{"annotations": [{"image_id": 1, '},
        {"sample_submission.csv": "ImageId,EncodedPixels\na.png,\n"},
    ],
)
def test_a_label_file_that_is_not_read_is_named_and_keeps_its_images_from_being_good(tmp_path, files):
    dataset = read(tmp_path, files, unlabelled_are_good=True)
    assert statuses(dataset) == {"a": "unlabelled"}
    assert [problem.subject for problem in dataset.problems] == [str(tmp_path / "set" / name) for name in files]


def test_other_files_leave_sorted_images_as_they_are(tmp_path):
    dataset = read(tmp_path, {"log.csv": "file,ms\na.png,3\n", "camera.json": {"gain": 1}}, ["good/a.png", "bad/b.png"])
    assert statuses(dataset) == {"a": "good", "b": "defective"}


def test_an_empty_label_does_not_make_a_part_in_bad_good(tmp_path):
    dataset = read(tmp_path, {"bad/a.txt": "", "classes.txt": "pit"}, ["bad/a.png"])
    assert (statuses(dataset), kinds(dataset)) == ({"a": "defective"}, {"good and bad"})


def test_a_folder_around_the_whole_set_sorts_nothing(tmp_path):
    assert statuses(read(tmp_path, {"defects/labels/a.txt": ""}, ["defects/images/a.png"])) == {"a": "good"}


VOC_BOX = "<bndbox><xmin>20</xmin><ymin>20</ymin><xmax>60</xmax><ymax>40</ymax></bndbox>"
VOC_TURN = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
RO_BOX = f"<robndbox><cx>40</cx><cy>30</cy><w>40</w><h>20</h><angle>{np.pi / 2}</angle></robndbox>"


@pytest.mark.parametrize(
    "files",
    [
        coco({"bbox": [20, 20, 40, 20], "segmentation": [], "attributes": {"rotation": 90.0}}),
        {"a.xml": f"<annotation><object><name>pit</name>{VOC_BOX}{VOC_TURN}</object></annotation>"},
        {"a.xml": f"<annotation><object><name>pit</name>{RO_BOX}</object></annotation>"},
    ],
)
def test_a_turned_box_is_turned(tmp_path, files):
    assert found(read(tmp_path, files)) == [("pit", pytest.approx([30, 10, 50, 50]))]


RUNS = " ".join(f"{x * 100 + 11} 40" for x in range(20, 60))


@pytest.mark.parametrize(
    "text",
    [
        f"ImageId,ClassId,EncodedPixels\na.png,3,{RUNS}\n",
        f"ImageId_ClassId,EncodedPixels\na.png_1,\na.png_3,{RUNS}\n",
        f'\ufeffLot 7;;\r\n\r\nid;Class;RLE\r\n"a";3;"{RUNS}"\r\n;;\r\n',
        "filename,width,height,class,xmin,ymin,xmax,ymax\na.png,200,100,3,20,10,60,50\n",
    ],
)
def test_labels_in_a_table(tmp_path, text):
    assert found(read(tmp_path, {"train.csv": text}, ["train_images/a.png"])) == [("3", LEFT)]


def painted(left, right=None, background=0):
    pixels = np.full((100, 200, *np.shape(left)), background, np.uint8)
    pixels[10:50, 20:60] = left
    pixels[10:50, 60:100] = background if right is None else right
    return pixels


def paletted(indices, *colours):
    image = Image.fromarray(indices)
    image.putpalette([channel for colour in colours for channel in colour])
    return image


BLACK, WHITE, RED, GREEN = (0, 0, 0), (255, 255, 255), (128, 0, 0), (0, 128, 0)
ONE, NAMED = [("defect", LEFT)], [("dent", RIGHT), ("scratch", LEFT)]
COLOUR_MAP = "# label:color_rgb:parts:actions\nbackground:0,0,0::\ndent:0,128,0::\nscratch:128,0,0::\n"


@pytest.mark.parametrize(
    ("mask", "others", "expected"),
    [
        (painted((0, 0, 0, 255)), {}, ONE),
        (painted((0, 90)), {}, ONE),
        (painted((255, 0, 0, 255), background=(255, 255, 255, 0)), {}, ONE),
        (painted((255, 255, 255, 255), background=(0, 0, 0, 255)), {}, ONE),
        (painted(RED), {}, ONE),
        (painted(1, 255), {}, ONE),
        (cv2.GaussianBlur(painted(255), (3, 3), 0), {}, [("defect", [19, 9, 61, 51])]),
        (paletted(painted(0, background=1), WHITE, BLACK), {}, ONE),
        (paletted(painted(1, 2), BLACK, RED, GREEN), {}, [*ONE, ("defect 2", RIGHT)]),
        (painted(RED, GREEN), {}, [("defect #008000", RIGHT), ("defect #800000", LEFT)]),
        (painted(1, 2), {"_classes.csv": "Pixel Value, Class\n0, background\n1, scratch\n2, dent\n"}, NAMED),
        (painted(99, 255), {"_classes.csv": "Pixel Value, Class\n99, scratch\n255, dent\n"}, NAMED),
        (painted(RED, GREEN), {"labelmap.txt": COLOUR_MAP}, NAMED),
        (paletted(painted(2, 1), BLACK, GREEN, RED), {"labelmap.txt": COLOUR_MAP}, NAMED),
        (painted(1, 2), {"class_names.txt": "__ignore__\n_background_\nscratch\ndent"}, NAMED),
        (painted(0), {"masks/scratch/a.png": painted(255), "masks/dent/a.png": painted(0, 255)}, NAMED),
        (painted(255), {"a.xml": "<annotation><segmented>1</segmented></annotation>"}, ONE),
    ],
)
def test_masks_keep_their_regions_and_classes(tmp_path, mask, others, expected):
    assert found(read(tmp_path, {"masks/a.png": mask} | others, ["images/a.png"])) == expected


@pytest.mark.parametrize(
    ("name", "mask"), [("a_mask.png", painted((0, 0, 0, 0), background=(0, 0, 0, 255))), ("a_mask.jpg", painted(2))]
)
def test_a_mask_that_cannot_be_made_out_is_named(tmp_path, name, mask):
    dataset = read(tmp_path, {name: mask}, unlabelled_are_good=True)
    assert (statuses(dataset), kinds(dataset)) == ({"a": "unlabelled"}, {"unreadable labels"})


@pytest.mark.parametrize(
    ("image", "labels", "namesake", "is_labelled"),
    [
        ("lot/good/a.png", "other", "other", False),
        ("lot/good/a.png", "other", None, False),
        ("lot/good/a.png", "labels", "images", False),
        ("lot/a.png", "other", "other", False),
        ("lot/a.png", "other/labels", "other/images", False),
        ("lot/a.png", "other_labels", "other", False),
        ("lot/a.png", "lot_labels", "other", True),
        ("lot/bad/a.png", "labels", None, True),
        ("images/a.png", "drawn", "previews", True),
    ],
)
def test_labels_next_door_are_taken_only_if_they_are_the_sets(tmp_path, image, labels, namesake, is_labelled):
    lay_out(tmp_path, {f"{labels}/a.txt": YOLO_BOX}, [image, *([f"{namesake}/a.png"] if namesake else [])])
    (sample,) = read_dataset(tmp_path / image.split("/")[0]).samples
    assert (sample.image, len(sample.defects)) == (tmp_path / image, is_labelled)


def test_a_label_whose_image_is_gone_does_not_take_a_neighbours(tmp_path):
    lay_out(tmp_path, {"lot/a.txt": YOLO_BOX, "lot/b.txt": YOLO_BOX, "other/b.txt": ""}, ["lot/a.png", "other/b.png"])
    dataset = read_dataset(tmp_path / "lot")
    assert statuses(dataset) == {"a": "defective"} and "missing image" in kinds(dataset)


@pytest.mark.parametrize(
    ("boxes", "kept", "problem"),
    [
        ([[0.1, 0.1, 0.2, 0.4]], [], "boxes not in pixels"),
        ([[20, 10, 40, 40], [20, 10, 40, 40], [20.5, 10, 40, 40]], [("pit", LEFT)], "doubled box"),
    ],
)
def test_check_notices_boxes_that_cannot_be_meant(tmp_path, boxes, kept, problem):
    dataset = checked(read(tmp_path, coco(*({"bbox": box} for box in boxes))))
    assert (statuses(dataset), found(dataset), kinds(dataset)) == ({"a": "defective"}, kept, {problem})


def test_crossing_scratches_are_not_doubles_and_a_double_is_found_among_many(tmp_path):
    lines = [Polyline(np.array(points, float)) for points in ([(20, 10), (60, 50)], [(20, 50), (60, 10)])]
    pits = [(x, 60, x + 2, 62) for x in [*range(0, 900, 3), 3]]
    defects = Defects([LEFT, LEFT, *pits], ["pit"] * 303, masks=[*lines, *[None] * 301])
    sound = with_sound_boxes(Sample(tmp_path, "defective", defects, size=(1000, 100)), problems := [])
    assert sound.defects.boxes.tolist() == defects.boxes[:-1].tolist() and len(problems) == 1


def test_one_image_in_both_good_and_bad_is_not_used_as_good(tmp_path):
    lay_out(tmp_path, {}, ["good/a.png", "bad/b.png"])
    shutil.copy(tmp_path / "bad/b.png", tmp_path / "good/c.png")
    dataset = checked(read_dataset(tmp_path))
    assert (statuses(dataset), kinds(dataset)) == ({"a": "good", "b": "defective", "c": "unlabelled"}, {"good and bad"})


def test_an_export_replaces_no_file(tmp_path):
    sample = Sample(lay_out(tmp_path, {"old/classes.txt": "mine"}) / "a.png", "good", Defects(), size=(200, 100))

    def while_someone_saves():
        yield sample
        (tmp_path / "new/classes.txt").write_text("mine")

    for samples, folder in (([sample], "old"), ([sample], "absent/../old"), (while_someone_saves(), "new")):
        with pytest.raises(FlawlineError, match="no corrected label is overwritten"):
            export(samples, "yolo", tmp_path / folder)
    assert [(file.name, file.read_text()) for file in tmp_path.glob("*/*")] == [("classes.txt", "mine")] * 2


@pytest.mark.parametrize(
    ("fields", "options", "expected"),
    [
        ({"flickr_url": "", "coco_url": "", "date_captured": 0}, {}, "unlabelled"),
        ({"flickr_url": "", "coco_url": "", "date_captured": 0}, {"unlabelled_are_good": True}, "good"),
        ({"date_captured": "2026-01-05T10:00:00+00:00"}, {}, "good"),
    ],
)
def test_a_bare_image_of_cvats_coco_export_may_have_lost_a_line(tmp_path, fields, options, expected):
    document = {
        "images": [{"id": 1, "file_name": "a.png", **fields}, {"id": 2, "file_name": "b.png", **fields}],
        "categories": [{"id": 1, "name": "crack"}],
        "annotations": [{"image_id": 1, "category_id": 1, "bbox": [20, 10, 40, 40]}],
    }
    dataset = read(tmp_path, {"instances_default.json": document}, ("a.png", "b.png"), **options)
    assert [sample.status for sample in dataset.samples] == ["defective", expected]
    assert any("Export as CVAT XML" in problem.message for problem in dataset.problems) == (expected == "unlabelled")


def test_a_table_with_tabs_keeps_its_blank_cells(tmp_path):
    table = "note\tfilename\tclass\txmin\tymin\txmax\tymax\n\ta.png\tpit\t20\t10\t60\t50\n\tb.png\t\t\t\t\t\n"
    dataset = read(tmp_path, {"labels.tsv": table}, ("a.png", "b.png"))
    assert [(sample.status, sample.defects.boxes.tolist()) for sample in dataset.samples] == [
        ("defective", [LEFT]),
        ("good", []),
    ]
    assert not dataset.problems


def test_a_class_is_one_class_however_its_spaces_and_accents_are_written(tmp_path):
    rows = "".join(f'a.png,"{name}",20,10,60,50\n' for name in ("\xe9clat fin", "e\u0301clat fin", "\xe9clat\nfin"))
    (sample,) = read(tmp_path, {"labels.csv": "filename,class,xmin,ymin,xmax,ymax\n" + rows}).samples
    assert sample.defects.labels.tolist() == ["\xe9clat fin"] * 3
