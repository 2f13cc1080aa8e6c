"""The Train tab."""

from functools import partial
from typing import cast

from qtpy.QtGui import QStandardItemModel
from qtpy.QtWidgets import QComboBox, QLabel, QVBoxLayout, QWidget

from napari_clm.methods.registry import DEFAULT_METHOD, get_method, load_methods
from napari_clm.project.session import Session
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import Tab
from napari_clm.ui.train.models import ModelsPage
from napari_clm.ui.train.patches import PatchesPage
from napari_clm.ui.train.settings import SettingsPage
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.train.training import get_training_disabled_reason, start_training
from napari_clm.ui.widgets.controls import ActionButton, Menu, create_row
from napari_clm.ui.widgets.pages import PageStack
from napari_clm.ui.widgets.zoom_checkbox import ZoomToLandmarksCheckBox

BUTTON_LABELS = {"clm": "CLM", "mr-clm": "Multi-resolution CLM", "cascade": "Cascade"}


class TrainTab(QWidget):
    """Show the training buttons above the Patches, Settings and Models pages."""

    def __init__(self, session: Session, canvas: Canvas, messages: Messages) -> None:
        super().__init__()
        self._session, self._messages = session, messages
        self.settings_model = SettingsModel(session, messages, self)
        self.buttons = {
            name: ActionButton(
                messages,
                text,
                partial(self.train_method, name),
                "Train on every accepted image, and propose with the result. "
                f"{_get_method_summary(name)}",
            )
            for name, text in BUTTON_LABELS.items()
        }
        self.menu = Menu(self, messages, self._fill_menu)
        self.other_methods_button = self.menu.create_button("Other", "Train by another method.")
        self.method = QComboBox()
        self.method.setMinimumWidth(120)
        self.method.setToolTip("The method whose patches and settings are shown below.")
        for name in load_methods():
            self.method.addItem(get_method(name).title, name)
            if reason := self._get_unsupported_reason(name):
                item = cast(QStandardItemModel, self.method.model()).item(self.method.count() - 1)
                item.setEnabled(False)
                item.setText(f"{item.text()} (2-D only)")
                item.setToolTip(reason)
        self.method.activated.connect(
            lambda: self.settings_model.select_method(self.method.currentData())
        )
        self.patches = PatchesPage(session, canvas, messages, self.settings_model)
        self.settings = SettingsPage(session, messages, self.settings_model)
        self.models = ModelsPage(session, messages, self.settings_model)
        self.pages = PageStack(
            session, canvas.active_tab, Tab.TRAIN, self.patches, self.settings, self.models
        )

        self.zoom_checkbox = ZoomToLandmarksCheckBox(session, canvas, Tab.TRAIN)

        method_row = create_row(QLabel("Tune"), self.method, self.zoom_checkbox)
        method_row.setStretch(1, 1)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(4, 4, 4, 0)
        layout.setSpacing(4)
        layout.addLayout(
            create_row(QLabel("Train"), *self.buttons.values(), self.other_methods_button)
        )
        layout.addLayout(method_row)
        layout.addWidget(self.pages)

        self.settings_model.changed.connect(self._show_method)
        session.events.images_changed.connect(self._update_buttons)
        self._show_method()
        self._update_buttons()

    def train_method(self, method: str) -> None:
        """Train `method` with its own stored settings, regardless of the selected method."""
        self.settings_model.commit_pending()
        settings = self._session.models.get_settings(method)
        start_training(self._session, self._messages, get_method(method), settings)

    def _fill_menu(self, menu: Menu) -> None:
        for name in load_methods():
            if name not in BUTTON_LABELS:
                is_supported = not self._get_unsupported_reason(name)
                text = get_method(name).title + ("" if is_supported else " (2-D only)")
                menu.add_item(text, partial(self.train_method, name), enabled=is_supported)

    def _get_unsupported_reason(self, method: str) -> str | None:
        """Return why `method` cannot be trained on the project's kind of image, if it cannot."""
        if self._session.scheme.ndim == 2 or get_method(method).supports_volumes:
            return None
        return (
            f"{get_method(method).title} is defined for 2-D images only. "
            f"For volumes, use {get_method(DEFAULT_METHOD).title}."
        )

    def _show_method(self) -> None:
        self.method.setCurrentIndex(self.method.findData(self.settings_model.method.method))

    def _update_buttons(self) -> None:
        reason = get_training_disabled_reason(self._session)
        self.other_methods_button.set_disabled_reason(reason)
        for name, button in self.buttons.items():
            button.set_disabled_reason(self._get_unsupported_reason(name) or reason)


def _get_method_summary(method: str) -> str:
    return (get_method(method).__doc__ or "").partition("\n")[0]
