import pytest
from qtpy.QtCore import QLocale, Qt
from qtpy.QtWidgets import QAbstractSpinBox, QDoubleSpinBox, QSpinBox

from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import ActionButton, create_row, wrap_layout
from napari_clm.ui.widgets.number_input import NumberInput, configure_number_boxes
from napari_clm.ui.widgets.slider import create_float_slider

pytestmark = pytest.mark.usefixtures("display")


@pytest.fixture(params=["en_US", "de_DE", "fr_FR", "ar_EG"])
def locale(request):
    previous_locale = QLocale()
    QLocale.setDefault(QLocale(request.param))
    yield
    QLocale.setDefault(previous_locale)


def type_text(qtbot, box, text):
    box.selectAll()
    qtbot.keyClicks(box, text)
    qtbot.keyClick(box, Qt.Key.Key_Return)


def test_number_input_reads_real_numbers(qtbot, locale):
    box = QDoubleSpinBox(maximum=5000, suffix=" mm")
    configure_number_boxes(box)
    valid_inputs = {
        "15,5": 15.5,
        "15.5": 15.5,
        "1,250": 1.25,
        ",5": 0.5,
        "3 mm": 3,
        "0,000325": 0.000325,
    }
    invalid_inputs = dict.fromkeys(["1,234.5", "1.234,5", "1 5", "1'5", "15 cm", "nan"], 7)
    for text, expected in (valid_inputs | invalid_inputs | {"1e3": 1000, "60000": 5000}).items():
        box.setValue(7)
        type_text(qtbot, box, text)
        assert box.value() == expected, text


def test_number_input_refuses_separators_in_whole_numbers(qtbot, locale):
    box = QSpinBox(maximum=5000)
    configure_number_boxes(box)
    for text, expected in {"12": 12, "1,5": 7, "1.5": 7, "1,000": 7}.items():
        box.setValue(7)
        type_text(qtbot, box, text)
        assert (box.value(), box.text()) == (expected, str(expected))


def test_float_slider_reads_a_decimal_comma(qtbot, locale):
    slider = create_float_slider(1, 0, 30, 0.1, "")
    type_text(qtbot, slider.native.findChild(QDoubleSpinBox), "1,5")
    assert slider.value == 1.5


@pytest.mark.parametrize(("text", "expected"), [("2,5", [2.5]), ("2,5,", [])])
def test_action_button_commits_the_number_being_typed(workbench, qtbot, text, expected):
    box, values = QDoubleSpinBox(), []
    configure_number_boxes(box)
    button = ActionButton(workbench.messages, "Run", lambda: values.append(box.value()))
    qtbot.addWidget(window := wrap_layout(create_row(box, button)))
    window.show()
    window.activateWindow()
    qtbot.waitUntil(box.hasFocus)
    box.selectAll()
    qtbot.keyClicks(box, text)
    qtbot.mouseClick(button, Qt.MouseButton.LeftButton)
    assert values == expected


def test_number_input_is_attached_to_every_spin_box_in_the_dock(labeled_workbench, dock):
    for tab in Tab:
        dock.open_tab(tab)
    assert dock.open_tab(Tab.TRAIN).settings.form
    boxes = dock.findChildren(QAbstractSpinBox)
    assert len(boxes) > 10
    assert [box for box in boxes if box.findChild(NumberInput) is None] == []
