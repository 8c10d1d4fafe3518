import asyncio
import os
import time
from contextlib import closing

import cv2
import numpy as np
import pytest

from flawline.samples.metal import HOLES
from flawline.station.cameras.passing import Passing
from flawline.station.config import BaslerSettings, StationSettings
from flawline.station.line import Line

os.environ["PYLON_CAMEMU"] = "1"
EMULATOR = {"serial": "0815-0000", "transport": "emulator"}


def test_a_folders_files_are_each_inspected_once_when_whole_and_again_when_overwritten(station, files, tmp_path):
    (folder := tmp_path / "in").mkdir()
    good, bad = (file.read_bytes() for file in files[:2])
    own = station("[folder]\npath = 'in'\nsettle_seconds = 0.2")
    with (folder / "a.png").open("wb", buffering=0) as slow:
        slow.write(good[:9000])
        time.sleep(1)
        slow.write(good[9000:])
    own.wait_for_results(1)
    (folder / "a.png").write_bytes(bad)
    own.wait_for_results(2)
    own.kill()
    (folder / "b.png").write_bytes(good)
    (folder / "c.png").write_bytes(good[:9000])
    own.start()
    assert [(r["part_id"], r["verdict"]) for r in own.wait_for_results(4)] == [
        ("a", "ok"),
        ("a", "ng"),
        ("b", "ok"),
        ("c", "error"),
    ]
    folder.rename(tmp_path / "gone")
    own.wait_for(lambda: own.get("/ready").status_code == 503)


def test_a_video_gives_one_verdict_for_each_part_and_none_for_the_empty_belt(station, plates, tmp_path):
    belt = np.full((480, 3600), 220, np.uint8)
    for x, holes in ((900, HOLES), (1300, HOLES[:2]), (2400, HOLES)):
        belt[:, x - 200 : x + 200] = plates((200, 240, x), holes=holes, size=(400, 480))
    writer = cv2.VideoWriter(str(tmp_path / "belt.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 25, (640, 480), False)
    for start in range(0, 2960, 40):
        writer.write(np.ascontiguousarray(belt[:, start : start + 640]))
    writer.release()
    own = station("[video]\nsource = 'belt.avi'")
    own.wait_for_results(3)
    time.sleep(1)
    assert [result["verdict"] for result in own.results()] == ["ok", "ng", "ok"]


def test_a_part_that_stops_is_reported_once(plates):
    passing, places = Passing(), [-200, -100, 0, 100, 200, *[280] * 20, 380, 480, 580, 680, 900]
    reported = [number for number, x in enumerate(places) if passing.see(plates((x, 240, 0), seed=number))]
    assert len(reported) == 1 and reported[0] < 20 and passing.finish() == []


@pytest.mark.parametrize(
    ("format", "shape", "depth"), [("Mono8", 2, np.uint8), ("Mono12", 2, np.uint16), ("BayerRG8", 3, np.uint8)]
)
def test_a_basler_camera_is_set_up_and_triggered(format, shape, depth):
    from flawline.station.cameras.basler import BaslerCamera

    with closing(BaslerCamera(BaslerSettings(**EMULATOR, pixel_format=format, exposure_us=2000, gain_db=3))) as camera:
        assert camera.next_frame() is None
        frame = camera.grab()
        assert (frame.ndim, frame.dtype) == (shape, depth) and frame.max() > 0
        assert (camera.device.ExposureTime.Value, camera.device.Gain.Value) == pytest.approx((2000, 3), abs=0.1)


def test_a_lost_camera_drops_ready_and_is_connected_again(plate_file, tmp_path, wait_for):
    from flawline.server.app import running

    async def lose_it(line):
        async with running(line):
            wait_for(lambda: not line.not_ready())
            line.grab.args[0].device.StopGrabbing()
            assert "is lost" in wait_for(line.not_ready)[0]
            wait_for(lambda: not line.not_ready())
            return line.grab()

    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path), basler=EMULATOR))) as line:
        assert asyncio.run(lose_it(line)).size
