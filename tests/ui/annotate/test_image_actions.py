import numpy as np
import pytest
import tifffile
from qtpy.QtCore import Qt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QLineEdit

from napari_clm.core.visit import Visit
from napari_clm.ui.annotate.magnifier import MAX_CONTRAST_GAIN, compute_local_limits
from napari_clm.ui.annotate.voxel_size import SCOPE_ALL, VoxelSizeDialog
from napari_clm.ui.layers.managed_layer import ROLE_METADATA_KEY
from napari_clm.ui.tabs import Tab
from tests.io.dicom_files import write_dicom
from tests.synthetic_volumes import write_volume_dataset


@pytest.fixture(autouse=True)
def skip_precompilation(monkeypatch):
    monkeypatch.setattr("napari_clm.ui.workbench.precompile_kernels", lambda *_, **__: None)


def test_image_list_edits_the_selected_images_as_one_command(session, tab, driver):
    page, navigator = tab.images, session.navigator
    tab.show_page(page)
    session.data.update_images([navigator.images[2].id], note="Braces")
    session.data.set_visits({navigator.images[2].id: Visit("S1", "post")})

    def click_row(index, modifier=Qt.KeyboardModifier.NoModifier):
        position = page.table.visualRect(page.table.model().index(index, 1)).center()
        QTest.mouseClick(page.table.viewport(), Qt.MouseButton.LeftButton, modifier, position)

    def submit_text(item, text):
        driver.trigger_menu_item(page.selection_menu, item)
        dialog = driver.get_open_dialog()
        dialog.findChild(QLineEdit).setText(text)
        dialog.accept()

    click_row(1)
    click_row(2, Qt.KeyboardModifier.ShiftModifier)
    click_row(4, Qt.KeyboardModifier.ControlModifier)
    assert navigator.current.name == "001.png"
    initial_images = navigator.images
    page.sorting.setCurrentText("By status")
    for item in ("Leave out", "Mirrored"):
        driver.trigger_menu_item(page.selection_menu, item)
    page.sorting.setCurrentText("By name")
    submit_text("Note", "Blurred")
    submit_text("Subject", "S2")
    assert [(i.excluded, i.mirrored, i.note, i.visit[:2]) for i in navigator.images[1:5]] == [
        (True, True, "Blurred", ("S2", None)),
        (True, True, "Braces; Blurred", ("S2", "post")),
        (False, False, "", (None, None)),
        (True, True, "Blurred", ("S2", None)),
    ]
    page.search.setText("braces")
    assert page.table.get_cells() == [("×", "✎ 002.png", "left out, mirrored")]
    for _ in range(4):
        session.editor.undo()
    assert navigator.images == initial_images


def test_image_layer_shows_the_dicom_window_and_inverts(workbench, dock, driver, tmp_path):
    pixels = np.arange(4096, dtype="u2").reshape(64, 64)
    write_dicom(tmp_path / "a.dcm", pixels, WindowCenter=1000, WindowWidth=400)
    sigmoid = {"WindowCenter": 2000, "WindowWidth": 500, "VOILUTFunction": "SIGMOID"}
    write_dicom(tmp_path / "b.dcm", pixels, **sigmoid)
    write_dicom(tmp_path / "c.dcm", pixels, WindowCenter=9000, WindowWidth=400)
    workbench.open_project(tmp_path)
    workbench.jobs.wait_until_idle()
    tab, image_layer = dock.open_tab(Tab.ANNOTATE), workbench.canvas.image_layer

    def get_brightness(value):
        layer = image_layer.layer
        return layer.colormap.map(np.interp([value], layer.contrast_limits, (0, 1)))[0, 0]

    assert image_layer.layer.contrast_limits == [800, 1199]
    driver.press_keys("I", "PgDown")
    assert get_brightness(2250) == pytest.approx(1 - 1 / (1 + np.exp(-2)), abs=0.005)
    driver.trigger_menu_item(tab.header.image_menu, "Automatic window")
    assert get_brightness(1024) == pytest.approx(0.75, abs=0.005)
    driver.trigger_menu_item(tab.header.image_menu, "The DICOM file's window")
    driver.press_keys("I", "PgDown")
    assert get_brightness(1024) == pytest.approx(0.25, abs=0.005)  # Its window misses all pixels.


def test_compute_local_limits_stretches_a_crop_up_to_the_maximum_gain():
    ramp = np.linspace(0, 1, 2500).reshape(50, 50)
    assert compute_local_limits(500 + 100 * ramp, (0, 1000)) == pytest.approx((500, 600), abs=0.5)
    assert compute_local_limits(ramp, (0, 1000)) == pytest.approx(
        (0, 1000 / MAX_CONTRAST_GAIN), abs=0.1
    )


def test_voxel_size_dialog_calibrates_only_uncalibrated_volumes(workbench, dock, tmp_path):
    write_volume_dataset(tmp_path, [0], labels=False)
    for name in ("a.tif", "b.tif"):
        tifffile.imwrite(tmp_path / name, np.arange(960, dtype="u2").reshape(8, 10, 12))
    workbench.viewer.add_image(np.eye(9), name="sample", metadata={ROLE_METADATA_KEY: "preview"})
    workbench.open_project(tmp_path, "volumes")
    workbench.jobs.wait_until_idle()
    assert "sample" not in workbench.viewer.layers
    dialog = VoxelSizeDialog(dock, workbench.session)
    dialog.accept()
    assert "above 0 mm" in dialog.error_label.text()
    for box, size in zip(dialog.sizes, (0.1, 0.2, 2), strict=True):
        box.setValue(size)
    dialog.scope.setCurrentText(SCOPE_ALL)
    dialog.accept()
    volumes = [image.load() for image in workbench.session.navigator.images]
    assert [volume.calibration.spacing for volume in volumes] == [(0.1, 0.2, 2)] * 2 + [(1, 1, 1)]
    assert "2 × 0.2 × 0.1 mm" in repr(volumes[0])
