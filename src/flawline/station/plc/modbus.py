"""The handshake's signals as the registers of a Modbus TCP server. docs/station.md has the register map."""

import struct
from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.core.errors import FlawlineError
from flawline.station.config import PlcSettings
from flawline.station.line import Line
from flawline.station.plc.handshake import Handshake, Outputs

TRIGGER, RESULT_ACK, PART_ID, RECIPE, INPUTS = 0, 1, 2, 4, 5
STATUS, RESULT, END = 100, 110, 124
_MOST_IN_A_WORD = 2**16 - 1


def _words(format: str, *values: int) -> list[int]:
    packed = struct.pack(f">{format}", *values)
    return list(struct.unpack(f">{len(packed) // 2}H", packed))


def _output_registers(outputs: Outputs) -> list[int]:
    """Return the registers from `STATUS` to `END`."""
    flags = outputs.ready, outputs.trigger_ack, outputs.busy, outputs.result_valid
    status = _words("7H", *flags, outputs.heartbeat % 2**16, outputs.recipe, outputs.alarm)
    result = outputs.result
    return [
        *status,
        *[0] * (RESULT - STATUS - len(status)),
        *_words("HHI", result.verdict, result.defect_code, result.part_id),
        *(min(count, _MOST_IN_A_WORD) for count in (result.defects, result.parts)),
        *_words("3i", *(round(1000 * value) for value in result.pose)),
        *_words("I", result.result_id % 2**32),
    ]


class ModbusServer:
    """Every request is served on one event loop, so the PLC never reads half of a change."""

    def __init__(self, line: Line, settings: PlcSettings) -> None:
        self._settings = settings
        self._handshake = Handshake(line, settings.deadline_ms / 1000)
        self._inputs = [0] * INPUTS
        self._inputs[RECIPE] = self._handshake.required_recipe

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
            self._write(address, written)
        registers[:INPUTS] = self._inputs
        if address + count > STATUS:
            registers[STATUS:END] = _output_registers(self._handshake.read())
        return None

    def _write(self, address: int, values: list[int]) -> None:
        inputs = self._inputs
        inputs[address : address + len(values)] = values
        self._handshake.write(
            trigger=bool(inputs[TRIGGER]) if address == TRIGGER else None,
            result_ack=bool(inputs[RESULT_ACK]),
            part_id=inputs[PART_ID] << 16 | inputs[PART_ID + 1],
            recipe=inputs[RECIPE],
        )
