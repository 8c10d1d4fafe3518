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
    assert [(entry.name, entry.read_text()) for entry in tmp_path.iterdir()] == [("model.flaw", "old")]


def test_files_come_in_natural_order_without_hidden_ones_or_circles(tmp_path):
    for name in ("p10.png", "P2.png", "._p1.png"):
        (tmp_path / name).touch()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(files_under(tmp_path)) == [str(tmp_path / "P2.png"), str(tmp_path / "p10.png")]


def test_skipped_folders_are_not_entered_and_depth_is_kept(tmp_path):
    for name in ("1.png", "done/2.png", "done_too/3.png", "done_too/deep/4.png"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "link").symlink_to(tmp_path / "done")

    def names(**options):
        return [file[-5:] for file in files_under(tmp_path, skip=[tmp_path / "done"], **options)]

    assert names() == ["1.png", "3.png", "4.png"]
    assert names(depth=1) == ["1.png", "3.png"]
    assert names(depth=0) == ["1.png"]
