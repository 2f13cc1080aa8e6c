import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.atomic import validate_output_path, write_atomically, write_text


def test_write_atomically_keeps_old_file_when_interrupted(tmp_path):
    write_text(target := tmp_path / "out.csv", "old")
    with pytest.raises(KeyboardInterrupt), write_atomically(target) as temporary:
        temporary.write_text("half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


def test_write_atomically_names_target_on_full_disk(tmp_path):
    with (
        pytest.raises(FileError, match=r"out\.csv: no space left"),
        write_atomically(tmp_path / "out.csv"),
    ):
        raise OSError(28, "No space left on device")


def test_write_text_rejects_any_path_to_an_input(tmp_path):
    (source := tmp_path / "in.csv").write_text("kept")
    (tmp_path / "link.csv").symlink_to(source)
    (tmp_path / "sub").mkdir()
    for name in ("in.csv", "link.csv", "sub/../in.csv"):
        with pytest.raises(FileError, match="also an input"):
            write_text(tmp_path / name, "lost", [tmp_path / "gone", source])
    assert source.read_text() == "kept"


def test_validate_output_path_rejects_directory_and_missing_parent(tmp_path):
    with pytest.raises(FileError, match="is a folder"):
        validate_output_path(tmp_path)
    with pytest.raises(FileError, match="folder does not exist"):
        validate_output_path(tmp_path / "nowhere" / "out.csv")
