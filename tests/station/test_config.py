import pytest

from flawline import FlawlineError
from flawline.station.config import read_settings


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('host = "0.0.0.0"', "needs a token"),
        ("[plc]", "needs a .video. or .basler."),
        ("qeue = 3", "qeue: this key is unknown"),
    ],
)
def test_unsafe_or_misspelt_settings_are_refused(tmp_path, text, cause):
    (tmp_path / "s.toml").write_text(text)
    with pytest.raises(FlawlineError, match=cause):
        read_settings(tmp_path / "s.toml")


def test_settings_may_be_typed_in_any_letter_case_but_not_twice(tmp_path):
    (path := tmp_path / "s.toml").write_text('Port = 8100\n[Basler]\nserial = "Ab"\nTrigger = "line1"')
    settings = read_settings(path)
    assert (settings.port, settings.basler.serial, settings.basler.trigger) == (8100, "Ab", "Line1")
    assert read_settings(path, port=9000).port == 9000
    path.write_text("port = 1\nPORT = 2")
    with pytest.raises(FlawlineError, match="PORT"):
        read_settings(path)
