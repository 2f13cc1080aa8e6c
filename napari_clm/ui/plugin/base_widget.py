"""The parts that the magicgui widgets share."""

from collections.abc import Callable, Sequence
from pathlib import Path

from magicgui.widgets import ComboBox, Container, FileEdit, PushButton, Widget
from napari.components import ViewerModel
from napari.layers import Layer
from qtpy.QtWidgets import QComboBox

from napari_clm.ui.messages import Messages
from napari_clm.ui.plugin.point_features import track_inserted_layer
from napari_clm.ui.widgets.controls import PRIMARY_STYLE, create_label, escape_tooltip
from napari_clm.ui.widgets.job_runner import create_job_runner
from napari_clm.ui.widgets.message_bar import MessageBar
from napari_clm.ui.widgets.napari_panels import LAYER_WIDGET_PROPERTY

JOB_KEY = "layer widget"
MIN_WIDTH = 340
NDIM_CHOICES = [("Automatic", 0), ("2-D, on each slice", 2), ("3-D, in the volume", 3)]


class LayerWidget(Container):
    """A form with one button, which starts a job, above a message bar.

    napari calls `reset_choices` whenever its layers change.
    """

    def __init__(self, viewer: ViewerModel) -> None:
        super().__init__()
        # The layers of napari's proxy are proxies too, and are not identical to the real ones.
        self._viewer: ViewerModel = getattr(viewer, "__wrapped__", viewer)
        self._viewer.layers.events.inserted.connect(track_inserted_layer)
        self.min_width = MIN_WIDTH
        self.native.setProperty(LAYER_WIDGET_PROPERTY, True)
        self.messages = Messages()
        self.jobs = jobs = create_job_runner(self.native)
        jobs.failed.connect(self.messages.show_warning)
        self.message_bar = MessageBar(jobs, self.messages, self.native)
        self.run_button = PushButton()
        self.status = create_label(muted=True)

        def cancel_jobs() -> None:
            jobs.changed.block()
            jobs.failed.block()
            jobs.cancel()

        self.native.destroyed.connect(cancel_jobs)

    def build_form(
        self, fields: Sequence[Widget], button_text: str, run: Callable[[], None]
    ) -> None:
        """Add `fields`, and the button that calls `run`."""

        def clear_and_run() -> None:
            self.messages.show_message("")
            run()

        self.run_button.text = button_text
        self.run_button.native.setStyleSheet(PRIMARY_STYLE)
        self.run_button.native.clicked.connect(self.messages.wrap_slot(clear_and_run))
        self.extend([*fields, self.run_button])
        layout = self.native.layout()
        layout.addWidget(self.status)
        layout.addWidget(self.message_bar.placeholder)
        layout.addStretch(1)
        self.changed.connect(self._update_button)
        self.jobs.changed.connect(self._update_button)
        self._update_button()

    def get_disabled_reason(self) -> str | None:
        """Return what the user has to do before the button can be used."""
        return None

    def reset_choices(self, *arguments: object) -> None:
        super().reset_choices(*arguments)
        self._update_button()

    def create_layer_box(
        self,
        label: str,
        list_layers: Callable[[ViewerModel], list[Layer]],
        nullable: bool = False,
    ) -> ComboBox:
        """Create a box of the layers that `list_layers` returns, set to the active one."""
        viewer = self._viewer
        box = ComboBox(
            label=label,
            choices=lambda _: [(layer.name, layer) for layer in list_layers(viewer)],
            nullable=nullable,
        )
        policy = QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon
        box.native.setSizeAdjustPolicy(policy)
        if layers := list_layers(viewer):
            active_layer = viewer.layers.selection.active
            box.value = active_layer if active_layer in layers else layers[0]
        return box

    def _update_button(self) -> None:
        reason = self.get_disabled_reason()
        self.run_button.enabled = reason is None and not self.jobs.is_running(JOB_KEY)
        self.run_button.tooltip = escape_tooltip(reason or "")
        self.status.setText(reason or "")
        self.status.setVisible(reason is not None)


def get_path(field: FileEdit) -> Path | None:
    """Return the path in `field`, or None if it is blank."""
    text = field.line_edit.value.strip()
    return Path(text).expanduser() if text else None
