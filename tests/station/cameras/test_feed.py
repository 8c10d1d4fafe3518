import threading
from contextlib import closing, suppress
from functools import partial
from unittest.mock import Mock

import cv2
import pytest

from flawline.samples.metal import HOLES
from flawline.station.cameras.camera import FrameLost
from flawline.station.cameras.feed import run_camera
from flawline.station.cameras.video import VideoCamera
from flawline.station.config import StationSettings
from flawline.station.line import Line, Submission


@pytest.fixture
def line(plate_file, tmp_path):
    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path / "data"), reject_alarm=1))) as line:
        yield line


def record(path, frames, codec="FFV1", damaged=()):
    """Write a video, with zeros in the place of the `damaged` frames."""
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*codec), 25, frames[0].shape[::-1])
    for frame in frames:
        writer.write(cv2.cvtColor(frame, cv2.COLOR_GRAY2BGR))
    writer.release()
    packets, content = cv2.VideoCapture(str(path), cv2.CAP_FFMPEG, [cv2.CAP_PROP_FORMAT, -1]), path.read_bytes()
    for number in range(len(frames)):
        packet = packets.read()[1].tobytes()
        content = content.replace(packet, bytes(len(packet))) if number in damaged else content
    packets.release()
    path.write_bytes(content)
    return partial(VideoCamera, str(path))


def play(line, connect, trigger, wait_for, count):
    run_camera(line, connect, trigger, "video", threading.Event())
    wait_for(lambda: len(line.records.page(99)) >= count)
    return [answer["verdict"] for answer in reversed(line.records.page(99))]


def test_a_repeated_frame_is_an_error_for_a_software_trigger(line, plates, tmp_path, wait_for):
    frames = [plates((320, 240, 0), seed=seed) for seed in (0, 1, 1, 1, 2)]
    stop, connect = threading.Event(), record(tmp_path / "a.avi", frames)
    (thread := threading.Thread(target=run_camera, args=(line, connect, "software", "video", stop))).start()
    wait_for(lambda: line.grab)
    seen = [
        (line.submit(Submission(line.grab, "trigger")).result()["verdict"], "frozen" in line.warnings) for _ in frames
    ]
    stop.set()
    thread.join()
    assert seen == [("ok", False), ("ok", False), ("error", True), ("error", True), ("ok", False)]


def test_with_a_hardware_trigger_each_repeated_or_lost_frame_is_an_error(line, plates, wait_for):
    first, second = (plates((320, 240, 0), seed=seed) for seed in range(2))
    events = [first, None, first, FrameLost("camera", "lost 2 frames", "Check it", 2), second, EOFError]
    camera = Mock(live=False, next_frame=Mock(side_effect=events))
    assert play(line, lambda: camera, "Line1", wait_for, 5) == ["ok", "error", "error", "error", "ok"]


@pytest.mark.parametrize(("repeats", "frozen"), [(10, False), (60, True)])
def test_a_frozen_free_running_camera_raises_an_alarm(line, plates, tmp_path, wait_for, repeats, frozen):
    play(line, record(tmp_path / "a.avi", [plates(size=(64, 48))] * repeats), "passing", wait_for, 0)
    assert ("frozen" in line.warnings) == frozen


@pytest.mark.parametrize(
    ("damaged", "verdicts"), [([], ["ok", "ng"]), ([2], ["ok", "ng"]), ([9, 10, 11], ["ok", "error", "ng"])]
)
def test_parts_after_a_damaged_frame_are_inspected(line, plates, tmp_path, wait_for, damaged, verdicts):
    places = [(x, holes) for holes in (HOLES, HOLES[:2]) for x in range(-280, 1000, 120)]
    frames = [plates((x, 240, 0), holes=holes, seed=seed) for seed, (x, holes) in enumerate(places)]
    assert (
        play(line, record(tmp_path / "a.avi", frames, "MJPG", damaged), "passing", wait_for, len(verdicts)) == verdicts
    )
    assert ("frames" in line.warnings) == bool(damaged)


def test_frames_that_are_built_on_a_damaged_one_are_lost_too(plates, tmp_path):
    frames = [plates((40 + number, 60, 0), scale=0.2, size=(160, 120)) for number in range(16)]
    sound = []
    with closing(record(tmp_path / "a.avi", frames, "mp4v", damaged=[8])()) as camera:
        for number in range(16):
            with suppress(FrameLost):
                camera.grab()
                sound.append(number)
    assert sound == [*range(8), *range(12, 16)]  # OpenCV writes a key frame every 12.


def test_a_video_that_is_cut_off_raises_an_alarm(line, plates, tmp_path, wait_for):
    connect = record(path := tmp_path / "a.avi", [plates(size=(320, 240), seed=seed) for seed in range(10)])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    play(line, connect, "passing", wait_for, 0)
    assert "of its 10 frames" in line.warnings["frames"]


@pytest.mark.parametrize("overlaps_triggers", [False, True])
def test_a_trigger_during_a_long_grab_gets_its_frame_at_once_or_none(line, plates, wait_for, overlaps_triggers):
    exposing, exposed, stop = threading.Event(), threading.Event(), threading.Event()

    def grab():
        if exposing.is_set():
            return plates((320, 240, 0), holes=HOLES[:2])
        exposing.set()
        exposed.wait()
        return plates((320, 240, 0))

    camera = Mock(overlaps_triggers=overlaps_triggers, grab=grab, idle=stop.wait)
    threading.Thread(target=run_camera, args=(line, lambda: camera, "software", "video", stop), daemon=True).start()
    first = line.submit(Submission(wait_for(lambda: line.grab), "trigger"))
    exposing.wait(60)
    second = Submission(line.grab, "trigger")
    line.submit(second)
    second.frame.exception(60)
    exposed.set()
    stop.set()
    assert first.result()["verdict"] == "ok"
    if overlaps_triggers:
        assert second.answer.result()["verdict"] == "ng"
    else:
        assert "busy with another trigger" in second.answer.result()["reasons"][0]
