"""The slider for real numbers."""

from magicgui.widgets import FloatSlider
from qtpy.QtWidgets import QDoubleSpinBox, QSlider

from napari_clm.ui.widgets.number_input import configure_number_boxes

PAGE_STEP_COUNT = 20


def create_float_slider(
    value: float, low: float, high: float, step: float, tooltip: str
) -> FloatSlider:
    """Create a slider from `low` to `high` with an editable readout.

    magicgui's integer range is so large that Qt's default page step is negligible, so the page step
    is set to 1 / `PAGE_STEP_COUNT` of the range.
    """
    widget = FloatSlider(value=value, min=low, max=high, step=step, tooltip=tooltip)
    slider = widget.native.findChild(QSlider)
    slider.setPageStep((slider.maximum() - slider.minimum()) // PAGE_STEP_COUNT)
    configure_number_boxes(widget.native.findChild(QDoubleSpinBox))
    return widget
