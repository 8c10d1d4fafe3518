import shutil
from contextlib import closing

from flawline.datasets.read import read_dataset
from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission
from flawline.station.storage.corrections import zip_corrections


def test_a_corrected_image_that_was_deleted_costs_only_its_own_correction(plate_file, files, tmp_path):
    corrections = [
        {"verdict": "ng", "defects": [{"label": "pit", "box": [1, 2, 30, 40]}]},
        {"verdict": "ok", "defects": []},
        {"verdict": "ng", "defects": []},
    ]
    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path / "data")))) as line:
        for correction in corrections * 2:
            answer = line.submit(Submission(files[0].read_bytes(), "upload")).result()
            line.submit(Submission("no image", "upload")).result()  # By now the last image is queued for writing.
            line.images.correct(answer["id"], correction)
        for result_id in (1, 3, 5):
            line.images.path(result_id).unlink()
        shutil.unpack_archive(zip_corrections(line.records, line.images, tmp_path), tmp_path / "set")
    samples = read_dataset(tmp_path / "set").samples
    assert {sample.image.stem: (sample.status, len(sample.defects)) for sample in samples} == {
        "7": ("defective", 1),
        "9": ("good", 0),
        "11": ("defective", 0),
    }
    assert (tmp_path / "set/left-out.log").read_text().splitlines() == [
        f"result {result_id} is left out of corrections.zip: its image is gone" for result_id in (1, 3, 5)
    ]
