"""The Modbus TCP server that carries the handshake's registers."""

from typing import Any

from pymodbus.constants import ExcCodes
from pymodbus.server import ModbusTcpServer
from pymodbus.simulator import DataType, SimData, SimDevice

from flawline.core.errors import FlawlineError
from flawline.station.config import PlcSettings
from flawline.station.line import Line
from flawline.station.plc.handshake import Handshake
from flawline.station.plc.registers import (
    INPUTS_END,
    OUTPUTS_END,
    OUTPUTS_START,
    Register,
    decode_part_id,
    encode_outputs,
)

_REGISTER_FUNCTIONS = (3, 4, 6, 16, 23)
"""Modbus function codes: read holding or input registers, write one or several, and read and write at once."""


class ModbusServer:
    """Serves a line to a PLC. Every request runs on one event loop, so the PLC never reads half of a change."""

    def __init__(self, line: Line, settings: PlcSettings) -> None:
        self._settings = settings
        self._handshake = Handshake(line, settings.deadline_ms / 1000)
        self._inputs = [0] * INPUTS_END
        self._inputs[Register.REQUIRED_RECIPE] = self._handshake.required_recipe

    async def start(self) -> None:
        """Listen in the background. Raises `FlawlineError` if the address cannot be used."""
        device = SimDevice(
            0, [SimData(0, count=OUTPUTS_END, values=0, datatype=DataType.REGISTERS)], action=self._access
        )
        self._server = ModbusTcpServer(device, address=(self._settings.host, self._settings.port))
        try:
            await self._server.serve_forever(background=True)
        except RuntimeError as error:
            where = f"{self._settings.host}:{self._settings.port}"
            raise FlawlineError(
                where, "cannot be listened on for the PLC", "Choose a free port of this machine"
            ) from error

    async def stop(self) -> None:
        """Close the port and its connections."""
        await self._server.shutdown()

    async def _access(
        self, function: int, start: int, address: int, count: int, registers: list[int], written: Any
    ) -> ExcCodes | None:
        if function not in _REGISTER_FUNCTIONS:
            return ExcCodes.ILLEGAL_FUNCTION
        if written is not None:
            if address + len(written) > INPUTS_END:
                return ExcCodes.ILLEGAL_ADDRESS
            self._write(address, written)
        registers[:INPUTS_END] = self._inputs
        if address + count > OUTPUTS_START:
            registers[OUTPUTS_START:OUTPUTS_END] = encode_outputs(self._handshake.read())
        return None

    def _write(self, address: int, values: list[int]) -> None:
        inputs = self._inputs
        inputs[address : address + len(values)] = values
        self._handshake.write(
            trigger=bool(inputs[Register.TRIGGER]) if address == Register.TRIGGER else None,
            result_ack=bool(inputs[Register.RESULT_ACK]),
            part_id=decode_part_id(inputs),
            recipe=inputs[Register.REQUIRED_RECIPE],
        )
