from flawline.station.plc.handshake import Outputs, PartResult
from flawline.station.plc.registers import encode_outputs


def test_each_signal_lies_where_the_manual_says():
    result = PartResult(
        verdict=2,
        defect_code=999,
        part_id=65543,
        defects=70_000,
        parts=3,
        pose=(70.0, 0.5, -0.002),
        result_id=2**32 + 9,
    )
    outputs = Outputs(
        ready=True,
        trigger_ack=False,
        busy=False,
        result_valid=True,
        heartbeat=65540,
        recipe=6,
        alarm=True,
        result=result,
    )
    registers = encode_outputs(outputs)
    assert registers[:10] == [1, 0, 0, 1, 4, 6, 1, 0, 0, 0]
    assert registers[10:] == [2, 999, 1, 7, 65535, 3, 1, 4464, 0, 500, 65535, 65534, 0, 9]
