import pytest

from flawline import FlawlineError
from flawline.core.files import atomic_file
from flawline.core.folders import files_under


@pytest.mark.parametrize("mishap", [KeyboardInterrupt(), OSError(28, "No space left on device")])
def test_an_interrupted_write_leaves_the_old_file_and_nothing_else(tmp_path, mishap):
    (path := tmp_path / "model.flaw").write_text("old")
    with pytest.raises((KeyboardInterrupt, FlawlineError)), atomic_file(path) as file:
        file.write(b"half")
        raise mishap
    assert [(own.name, own.read_text()) for own in tmp_path.iterdir()] == [("model.flaw", "old")]


def test_files_come_in_natural_order_without_hidden_ones_or_circles(tmp_path):
    for name in ("p10.png", "P2.png", "._p1.png"):
        (tmp_path / name).touch()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(files_under(tmp_path)) == [str(tmp_path / "P2.png"), str(tmp_path / "p10.png")]
