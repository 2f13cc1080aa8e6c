"""The Inspect tab."""

from typing import TYPE_CHECKING

from qtpy.QtWidgets import QCheckBox, QWidget

from napari_clm.core.formatting import format_count
from napari_clm.project.session import Session
from napari_clm.ui.inspect.cascade import CascadePage
from napari_clm.ui.inspect.layers import InspectLayers
from napari_clm.ui.inspect.modes import ModesPage
from napari_clm.ui.inspect.search import SearchPage
from napari_clm.ui.inspect.track import TrackPage
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.controls import SPACING, create_column, create_label, create_row
from napari_clm.ui.widgets.pages import PageStack
from napari_clm.ui.widgets.zoom_checkbox import ZoomToLandmarksCheckBox

if TYPE_CHECKING:
    from napari_clm.ui.layers.volume_layer import VolumeLayerController


class RenderingCheckBox(QCheckBox):
    """Checked while the volume is shown in the 3-D view."""

    def __init__(self, volume_layer: VolumeLayerController) -> None:
        super().__init__("3-D view")
        self._volume_layer = volume_layer
        self.setToolTip("Render the volume, instead of its three slices.")
        self.clicked.connect(lambda: volume_layer.toggle_rendering())
        volume_layer.mode_changed.connect(self._show_mode)
        self._show_mode()

    def _show_mode(self) -> None:
        self.setChecked(self._volume_layer.is_rendering)


class InspectTab(QWidget):
    """Show the current model's name above the Search, Modes, Cascade and Track pages."""

    def __init__(self, session: Session, canvas: Canvas, messages: Messages) -> None:
        super().__init__()
        self._session = session
        self.layers = InspectLayers(canvas)
        self.heading = create_label(muted=True)
        self.search = SearchPage(session, messages, self.layers)
        self.modes = ModesPage(session, messages, self.layers)
        self.cascade = CascadePage(session, messages, self.layers)
        self.track = TrackPage(session, messages, self.layers)
        self.pages = PageStack(
            session,
            canvas.active_tab,
            Tab.INSPECT,
            self.search,
            self.modes,
            self.cascade,
            self.track,
        )
        self.zoom_checkbox = ZoomToLandmarksCheckBox(session, canvas, Tab.INSPECT)
        header = create_row(self.heading, self.zoom_checkbox)
        header.setStretch(0, 1)
        if canvas.volume_layer is not None:
            for page in (self.cascade, self.track):  # Their methods work only in 2-D.
                self.pages.hide_page(page)
            self.rendering_checkbox = RenderingCheckBox(canvas.volume_layer)
            header.addWidget(self.rendering_checkbox)
        layout = create_column(header, self.pages)
        layout.setStretch(1, 1)
        layout.setContentsMargins(SPACING, SPACING, SPACING, 0)
        self.setLayout(layout)
        session.events.model_changed.connect(self._update_heading)
        self._update_heading()

    def _update_heading(self) -> None:
        session = self._session
        if (model := session.models.current) is None:
            self.heading.clear()
            return
        selected_model = session.models.get_named_model()
        name = selected_model.name if selected_model else f"Automatic ({model.title})"
        self.heading.setText(f"{name}, {format_count(len(model.training_images), 'image')}")
