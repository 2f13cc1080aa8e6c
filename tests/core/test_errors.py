from napari_clm.core.errors import FileError


def test_file_error_message_is_one_line():
    assert str(FileError("a.png", "broken\n  header")) == "a.png: broken header"
