"""The PLC's handshake, as a Modbus TCP server. docs/station.md has the register map."""

import asyncio
import struct
import time
from collections.abc import Awaitable
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.core.errors import FlawlineError
from flawline.station.config import PlcSettings
from flawline.station.line import Answer, Line, Part

TRIGGER, RESULT_ACK, PART_ID, RECIPE, INPUTS = 0, 1, 2, 4, 5
STATUS, RESULT, END = 100, 110, 124
VERDICTS = {"ok": 1, "ng": 2, "error": 3}
OTHER_REASON = 999


def _words(format: str, *values: int) -> list[int]:
    packed = struct.pack(f">{format}", *values)
    return list(struct.unpack(f">{len(packed) // 2}H", packed))


class Plc:
    """All state is changed on the server's own event loop, so the PLC never reads half of a change."""

    def __init__(self, line: Line, settings: PlcSettings) -> None:
        self._line, self._settings = line, settings
        self._inputs, self._result = [0] * INPUTS, [0] * (END - RESULT)
        self._part: Part | None = None
        self._switching = 0
        self._tasks: set[asyncio.Future[None]] = set()

    async def start(self) -> None:
        device = SimDevice(0, [SimData(0, count=END, values=0, datatype=DataType.REGISTERS)], action=self._access)
        self._server = ModbusTcpServer(device, address=(self._settings.host, self._settings.port))
        try:
            await self._server.serve_forever(background=True)
        except RuntimeError as error:
            where = f"{self._settings.host}:{self._settings.port}"
            raise FlawlineError(
                where, "cannot be listened on for the PLC", "Choose a free port of this machine"
            ) from error

    async def stop(self) -> None:
        await self._server.shutdown()

    async def _access(
        self, function: int, start: int, address: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in (3, 4, 6, 16, 23):
            return ExcCodes.ILLEGAL_FUNCTION
        if written is not None:
            if address + len(written) > INPUTS:
                return ExcCodes.ILLEGAL_ADDRESS
            before = list(self._inputs)
            self._inputs[address : address + len(written)] = written
            self._react(before)
        line, valid = self._line, self._result[0] != 0
        status = [self._ready(), self._inputs[TRIGGER] != 0, self._part is not None, valid, line.heartbeat % 2**16]
        registers[STATUS : STATUS + 7] = map(int, [*status, line.recipe.number, bool(line.alarms())])
        registers[RESULT:END] = self._result
        return None

    def _ready(self) -> bool:
        wanted = self._inputs[RECIPE] in (0, self._line.recipe.number)
        return wanted and not self._switching and not self._line.not_ready()

    def _react(self, before: list[int]) -> None:
        if self._inputs[RESULT_ACK] and not before[RESULT_ACK]:
            self._result = [0] * len(self._result)
        if self._inputs[RECIPE] not in (0, before[RECIPE], self._line.recipe.number):
            self._switching += 1
            self._spawn(self._switch(self._inputs[RECIPE]))
        if self._inputs[TRIGGER] and not before[TRIGGER]:
            overrun = self._part is not None or self._result[0] != 0
            if self._part:
                self._part.deadline = 0
            number = self._inputs[PART_ID] << 16 | self._inputs[PART_ID + 1]
            why = (
                "overrun: the trigger came before the last result was taken" if overrun else "the station was not ready"
            )
            image = self._line.grab if self._line.grab and self._ready() and not overrun else why
            self._part = Part(
                image, "plc", part_id=str(number), deadline=time.monotonic() + self._settings.deadline_ms / 1000
            )
            self._result = [0] * len(self._result)
            self._spawn(self._answer(self._part, asyncio.wrap_future(self._line.submit(self._part))))

    def _spawn(self, work: Awaitable[None]) -> None:
        self._tasks.add(task := asyncio.ensure_future(work))
        task.add_done_callback(self._tasks.discard)

    async def _switch(self, number: int) -> None:
        """If the recipe cannot be had, Ready stays down until the PLC asks for one that can."""
        try:
            await asyncio.to_thread(lambda: self._line.switch(self._line.library.open(number), "chosen by the PLC"))
        except FlawlineError:
            pass
        finally:
            self._switching -= 1

    async def _answer(self, part: Part, coming: asyncio.Future[Answer]) -> None:
        await asyncio.wait([coming], timeout=max(0, part.deadline - time.monotonic()))
        if self._part is part:
            answer = coming.result() if coming.done() else {"id": None, "verdict": "error", "defects": [], "parts": []}
            self._result, self._part = self._block(answer, int(part.part_id or 0)), None

    def _block(self, answer: Answer, part_id: int) -> list[int]:
        labels, defects = self._line.recipe.judge.labels, answer["defects"]
        named = defects and defects[0]["label"] in labels
        code = 1 + labels.index(defects[0]["label"]) if named else OTHER_REASON * (answer["verdict"] == "ng")
        pose = [round(1000 * answer["parts"][0][name]) if answer["parts"] else 0 for name in ("x", "y", "angle")]
        counts = min(len(defects), 65535), min(len(answer["parts"]), 65535)
        return _words(
            "HHIHHiiiI", VERDICTS[answer["verdict"]], code, part_id, *counts, *pose, (answer["id"] or 0) % 2**32
        )
