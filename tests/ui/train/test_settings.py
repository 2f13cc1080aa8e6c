import pytest
from qtpy.QtCore import QPoint, QPointF, Qt
from qtpy.QtGui import QWheelEvent

from napari_clm.io.settings_file import read_settings
from napari_clm.methods.registry import METHODS, get_method


@pytest.mark.parametrize("typed", ["2", "7000", "-96"])
def test_settings_page_rejects_out_of_range_value_with_bounds(train, messages, qtbot, typed):
    train.pages.open_page(train.settings)
    box = train.settings.form["resolution"].native
    box.lineEdit().selectAll()
    qtbot.keyClicks(box, typed)
    qtbot.keyClick(box, Qt.Key.Key_Return)
    assert messages[-1].endswith(f"at least 16 and at most 640, not {typed}. It stays 96.")
    assert box.value() == train.settings_model.settings.resolution == 96


def test_settings_page_ignores_wheel_without_focus(train, qapp):
    train.pages.open_page(train.settings)
    box, up = train.settings.form["reach"].native, QPoint(0, 120)
    box.clearFocus()
    event_flags = (
        Qt.MouseButton.NoButton,
        Qt.KeyboardModifier.NoModifier,
        Qt.ScrollPhase.NoScrollPhase,
    )
    qapp.sendEvent(
        box, QWheelEvent(QPointF(5, 5), QPointF(5, 5), QPoint(), up, *event_flags, False)
    )
    assert box.value() == train.settings_model.settings.reach == 8


def test_settings_page_has_tooltips_and_round_trips_settings_file(train, messages, qtbot, tmp_path):
    page = train.settings
    train.pages.open_page(page)
    for method in METHODS:
        train.settings_model.select_method(method)
        missing = set(get_method(method).get_settings_class().model_fields)
        missing -= {widget.name for widget in page.form if widget.tooltip}
        assert missing <= {"patch_size", "patch_sizes", "align_patches", "landmarks", "subsets"}
    train.settings_model.select_method("clm")
    page.form["resolution"].native.lineEdit().selectAll()
    qtbot.keyClicks(page.form["resolution"].native, "128")
    qtbot.keyClick(page.form["resolution"].native, Qt.Key.Key_Return)
    assert train.settings_model.settings.resolution == 128
    page.form["reach"].value = 4
    for typed in ("2,5", "-1"):
        page.form["alpha"].value = typed
        page.form["alpha"].native.editingFinished.emit()
    assert "alpha" in messages[-1]
    page.save_settings(tmp_path / "mine.toml")
    method, settings = read_settings(tmp_path / "mine.toml")
    assert (method.method, settings.reach, settings.alpha) == ("clm", 4, 2.5)
    page.reset_settings()
    assert page.form["alpha"].value == ""
    train.settings_model.select_method("sos")
    page.load_settings(tmp_path / "mine.toml")
    assert (train.method.currentData(), page.form["reach"].value) == ("clm", 4)
