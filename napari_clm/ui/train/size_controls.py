"""The controls for the size, aspect ratio and alignment of the selected patches."""

from functools import partial

import numpy as np
from magicgui.widgets import FloatSlider
from qtpy.QtWidgets import QGridLayout, QLabel, QWidget

from napari_clm.core.scheme import Scheme
from napari_clm.methods.settings import MAX_PATCH_SIZE, MIN_PATCH_SIZE
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.widgets.controls import SPACING, create_row
from napari_clm.ui.widgets.pages import create_checkbox
from napari_clm.ui.widgets.slider import create_float_slider

SLIDER_STEP = 0.05
LABEL_WIDTH = 72  # Fits a three-digit count, so that a selection does not move the sliders.
SLIDER_TOOLTIPS = {
    "size": "As a multiple of the method's usual size. It keeps a patch's proportions.",
    "width": "Along the outline if the patch is aligned. Or drag a patch's edge or corner.",
    "height": "Across the outline if the patch is aligned. Or drag a patch's edge or corner.",
}


class SizeControls(QWidget):
    """Sliders for the selected patches. A volume's patches are cubes, so they have only `size`."""

    def __init__(self, messages: Messages, settings_model: SettingsModel, ndim: int) -> None:
        super().__init__()
        self._settings_model = settings_model
        self._selection: list[str] | None = None
        self.sliders: dict[str, FloatSlider] = {}
        self.size_label = QLabel()
        self.size_label.setMinimumWidth(LABEL_WIDTH)
        self.align_checkbox = create_checkbox("Align to outline", "")
        self.link_checkbox = create_checkbox("Link left and right", "", settings_model.linked)
        layout = QGridLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setHorizontalSpacing(SPACING)
        layout.setVerticalSpacing(1)
        for row, name in enumerate(SLIDER_TOOLTIPS if ndim == 2 else ["size"]):
            slider = self.sliders[name] = create_float_slider(
                1, MIN_PATCH_SIZE, MAX_PATCH_SIZE, SLIDER_STEP, SLIDER_TOOLTIPS[name]
            )
            slider.changed.connect(partial(self._on_slider, name))
            layout.addWidget(QLabel(name.title()) if row else self.size_label, row, 0)
            layout.addWidget(slider.native, row, 1)
        checkbox_row = create_row(self.align_checkbox, self.link_checkbox)
        layout.addLayout(checkbox_row, len(self.sliders), 0, 1, 2)
        self.align_checkbox.setHidden(ndim == 3)
        self.align_checkbox.clicked.connect(messages.wrap_slot(self._store_alignment))

    def show_options(self, scheme: Scheme) -> None:
        """Update the checkboxes, and say why one does not apply to `scheme` or the method."""
        self.link_checkbox.setEnabled(bool(scheme.pairs))
        self.link_checkbox.setToolTip(
            "A change to one of a left/right pair is made to both."
            if scheme.pairs
            else "The scheme has no left/right pairs."
        )
        settings, reason = self._settings_model.settings, None
        if not scheme.outlines:
            reason = "The scheme has no outlines."
        elif settings.is_always_aligned:
            reason = "This method always aligns its patches."
        self.align_checkbox.setEnabled(reason is None)
        self.align_checkbox.setChecked(
            bool(scheme.outlines) and (settings.align_patches or settings.is_always_aligned)
        )
        self.align_checkbox.setToolTip(
            reason or "Turn every outline landmark's patch so that its width follows the outline."
        )

    def show_sizes(self, scheme: Scheme, selection: list[str] | None) -> None:
        """Show the median sizes of the landmarks named in `selection`; None means all."""
        self._selection = selection
        self.size_label.setText(f"Size ({len(selection) if selection else 'all'})")
        dimensions = self._settings_model.settings.get_patch_dimensions(scheme)
        widths, heights = dimensions[scheme.get_indices(selection or scheme.landmarks)].T
        values = {"size": np.sqrt(widths * heights), "width": widths, "height": heights}
        for name, slider in self.sliders.items():
            with slider.changed.blocked():
                slider.value = float(np.median(values[name]))

    def _on_slider(self, name: str, value: float) -> None:
        self._settings_model.resize_patches(self._selection, **{name: value})

    def _store_alignment(self) -> None:
        self._settings_model.update_settings(align_patches=self.align_checkbox.isChecked())
