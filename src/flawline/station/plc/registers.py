"""The register map: where each of the handshake's signals lies, and how it is coded. docs/plc.md lists it for users.

A register is a word of 16 bits. A value of 32 bits takes two, the high word first.
"""

import struct
from enum import IntEnum

from flawline.station.plc.handshake import Outputs


class Register(IntEnum):
    """The address of each signal's first holding register."""

    # Written by the PLC.
    TRIGGER = 0
    RESULT_ACK = 1
    PART_ID = 2
    REQUIRED_RECIPE = 4
    # The station's status.
    READY = 100
    TRIGGER_ACK = 101
    BUSY = 102
    RESULT_VALID = 103
    HEARTBEAT = 104
    RECIPE_IN_FORCE = 105
    ALARM = 106
    # The result.
    VERDICT = 110
    DEFECT_CODE = 111
    RESULT_PART_ID = 112
    DEFECT_COUNT = 114
    PART_COUNT = 115
    POSE_X = 116
    POSE_Y = 118
    POSE_ANGLE = 120
    RESULT_ID = 122


INPUTS_END = Register.REQUIRED_RECIPE + 1
"""The PLC may write the addresses below this."""
OUTPUTS_START = Register.READY
OUTPUTS_END = Register.RESULT_ID + 2
_POSE_STEPS = 1000
"""A pose is sent in thousandths of a pixel and of a degree."""
_MAX_WORD = 2**16 - 1


def _words(format: str, value: int) -> list[int]:
    """Return a value's registers, given its `struct` format."""
    packed = struct.pack(f">{format}", value)
    return list(struct.unpack(f">{len(packed) // 2}H", packed))


def encode_outputs(outputs: Outputs) -> list[int]:
    """Return the registers from `OUTPUTS_START` up to `OUTPUTS_END`. Counts saturate, and running numbers wrap."""
    result = outputs.result
    x, y, angle = (round(_POSE_STEPS * value) for value in result.pose)
    signals = {
        Register.READY: _words("H", outputs.ready),
        Register.TRIGGER_ACK: _words("H", outputs.trigger_ack),
        Register.BUSY: _words("H", outputs.busy),
        Register.RESULT_VALID: _words("H", outputs.result_valid),
        Register.HEARTBEAT: _words("H", outputs.heartbeat % 2**16),
        Register.RECIPE_IN_FORCE: _words("H", outputs.recipe),
        Register.ALARM: _words("H", outputs.alarm),
        Register.VERDICT: _words("H", result.verdict),
        Register.DEFECT_CODE: _words("H", result.defect_code),
        Register.RESULT_PART_ID: _words("I", result.part_id),
        Register.DEFECT_COUNT: _words("H", min(result.defects, _MAX_WORD)),
        Register.PART_COUNT: _words("H", min(result.parts, _MAX_WORD)),
        Register.POSE_X: _words("i", x),
        Register.POSE_Y: _words("i", y),
        Register.POSE_ANGLE: _words("i", angle),
        Register.RESULT_ID: _words("I", result.result_id % 2**32),
    }
    registers = [0] * OUTPUTS_END
    for address, words in signals.items():
        registers[address : address + len(words)] = words
    return registers[OUTPUTS_START:]


def decode_part_id(inputs: list[int]) -> int:
    """Return the part's id from the PLC's registers.

    >>> decode_part_id([0, 0, 1, 7, 0])
    65543
    """
    return inputs[Register.PART_ID] << 16 | inputs[Register.PART_ID + 1]
