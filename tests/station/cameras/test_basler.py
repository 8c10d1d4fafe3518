import asyncio
import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pytest

from flawline.core.errors import FlawlineError
from flawline.station.cameras.basler import BaslerCamera, BlockIds
from flawline.station.cameras.camera import FrameLost
from flawline.station.config import BaslerSettings, StationSettings
from flawline.station.line import Line
from flawline.station.services import running

os.environ["PYLON_CAMEMU"] = "1"
EMULATOR = {"serial": "0815-0000", "transport": "emulator"}


@pytest.mark.parametrize(
    ("gige", "ids", "gaps"),
    [
        (False, [0, 1, 4, 5], [0, 0, 2, 0]),
        (False, [65535, 65536, 2**64 - 1, 65538], [0, 0, 0, 0]),
        (True, [65534, 65535, 1, 2], [0, 0, 0, 0]),
        (True, [65534, 2, 4], [0, 2, 1]),
        (True, [65535, 2**64 - 1, 2], [0, 0, 0]),
        (True, [65535, 65537], [0, 1]),
        (True, [0, 0, 0], [0, 0, 0]),
    ],
)
def test_gaps_in_block_ids_are_counted_as_pylon_documents_them(gige, ids, gaps):
    block_ids = BlockIds(gige)
    assert [block_ids.gap_before(block_id) for block_id in ids] == gaps


def test_a_basler_camera_tells_of_dropped_frames_and_keeps_the_next(wait_for):
    with closing(BaslerCamera(BaslerSettings(**EMULATOR, trigger="passing"))) as camera:
        wait_for(lambda: camera.next_frame() is not None)
        for _ in range(3):
            camera.device.RetrieveResult(30_000).Release()
        with pytest.raises(FrameLost, match="lost 3 frames"):
            camera.next_frame(30_000)
        assert camera.next_frame(0).size


def test_a_failed_basler_frame_costs_only_its_own_trigger():
    with closing(BaslerCamera(BaslerSettings(**EMULATOR))) as camera:
        camera.device.ForceFailedBufferCount.Value = 1
        camera.device.ForceFailedBuffer.Execute()
        with pytest.raises(FrameLost):
            camera.grab()
        with ThreadPoolExecutor(4) as threads:
            frames = [grab.result() for grab in [threads.submit(camera.grab) for _ in range(4)]]
        assert len({frame.tobytes() for frame in frames}) == 4
    with pytest.raises(FlawlineError):
        camera.grab()


@pytest.mark.parametrize(
    ("format", "shape", "depth"), [("Mono8", 2, np.uint8), ("Mono12", 2, np.uint16), ("BayerRG8", 3, np.uint8)]
)
def test_a_basler_camera_is_set_up_and_triggered(format, shape, depth):
    with closing(BaslerCamera(BaslerSettings(**EMULATOR, pixel_format=format, exposure_us=2000, gain_db=3))) as camera:
        assert camera.next_frame() is None
        frame = camera.grab()
        assert (frame.ndim, frame.dtype) == (shape, depth) and frame.max() > 0
        assert (camera.device.ExposureTime.Value, camera.device.Gain.Value) == pytest.approx((2000, 3), abs=0.1)


def test_a_lost_camera_drops_ready_and_is_connected_again(plate_file, tmp_path, wait_for):
    async def lose_it(line):
        async with running(line):
            wait_for(lambda: not line.not_ready())
            line.grab.args[0].device.StopGrabbing()
            assert "is lost" in wait_for(line.not_ready)[0]
            wait_for(lambda: not line.not_ready())
            return line.grab()

    with closing(Line(plate_file, StationSettings(data_dir=str(tmp_path), basler=EMULATOR))) as line:
        assert asyncio.run(lose_it(line)).size
