import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from napari_clm.ui.annotate import calibration


@pytest.fixture
def confirmation_texts(monkeypatch):
    """The confirmations that were asked, each answered with No."""
    texts = []
    monkeypatch.setattr(calibration, "confirm_action", lambda _, text: texts.append(text))
    return texts


@pytest.fixture
def image_directory(image_directory):
    """With 008.tif, whose header gives 0.25 mm a pixel."""
    pixels = np.zeros((120, 150), np.uint8)
    tifffile.imwrite(
        image_directory / "008.tif", pixels, imagej=True, resolution=(4, 4), metadata={"unit": "mm"}
    )
    return image_directory


def open_ruler_dialog(driver, tab):
    """Mark a ruler of 100 pixels."""
    tab.show_page(tab.measurements)
    tab.measurements.measure_ruler()
    driver.click_point((100, 20))
    driver.click_point((100, 120))
    return driver.get_open_dialog()


def test_ruler_is_drawn_until_a_length_with_a_comma_is_applied(session, driver, tab, qtbot):
    dialog, layer = open_ruler_dialog(driver, tab), driver.workbench.viewer.layers["Ruler"]
    assert layer.visible
    assert_allclose(layer.data[0], [(100, 20), (0, 100)], atol=0.3)
    qtbot.keyClicks(dialog.length, "15,5\r")
    assert_allclose(session.navigator.image.calibration.spacing, 0.155, rtol=0.005)
    assert not layer.visible


def test_calibration_dialog_refuses_an_invalid_length(session, driver, tab, qtbot):
    dialog = open_ruler_dialog(driver, tab)
    dialog.length.setValue(20)
    dialog.length.selectAll()
    qtbot.keyClicks(dialog.length, "1,234.5")
    dialog.accept()
    assert dialog.isVisible()
    dialog.reject()
    assert session.navigator.image.calibration.unit == "px"


@pytest.mark.parametrize(
    ("image_index", "scope", "length", "expects_confirmation"),
    [
        (8, calibration.SCOPE_CURRENT, 22.5, False),
        (8, calibration.SCOPE_CURRENT, 250, True),
        (8, calibration.SCOPE_CURRENT, 2.5, True),
        (0, calibration.SCOPE_CURRENT, 250, False),
        (0, calibration.SCOPE_ALL, 250, True),
    ],
)
def test_calibration_dialog_asks_before_contradicting_a_file(
    session, driver, tab, confirmation_texts, image_index, scope, length, expects_confirmation
):
    session.navigator.show_image(session.navigator.images[image_index].id)
    dialog = open_ruler_dialog(driver, tab)
    dialog.length.setValue(length)
    dialog.scope.setCurrentText(scope)
    dialog.accept()
    dialog.reject()
    assert ["008.tif says 0.25 mm" in text for text in confirmation_texts] == [
        True
    ] * expects_confirmation
    assert (session.navigator.current.calibration is None) == expects_confirmation
