"""The Models page of the Train tab."""

from pathlib import Path

import numpy as np
from qtpy.QtCore import QSignalBlocker
from qtpy.QtWidgets import (
    QHeaderView,
    QInputDialog,
    QSizePolicy,
    QTreeWidget,
    QTreeWidgetItem,
    QVBoxLayout,
)

from napari_clm.analysis.ground_truth import format_point_counts
from napari_clm.analysis.training_config import TrainingConfig, format_changes
from napari_clm.api.models import get_model_warnings
from napari_clm.core.errors import ClmError
from napari_clm.methods.registry import get_method, has_method
from napari_clm.project.model_scores import (
    format_model_label,
    get_model_settings,
)
from napari_clm.project.session import Session
from napari_clm.project.session.models import MIN_SCORING_IMAGES
from napari_clm.project.store.models import StoredModel
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.widgets.controls import ActionButton, confirm_action, create_label, create_row
from napari_clm.ui.widgets.file_dialogs import prompt_save_path
from napari_clm.ui.widgets.pages import Page
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, Plot, get_series_color

MODEL_TYPES = {"Model": ".clm"}


class ModelsPage(Page):
    """List the project's stored models, to compare, rename, export, select or delete them."""

    title = "Models"

    def __init__(self, session: Session, messages: Messages, settings_model: SettingsModel) -> None:
        super().__init__(session, messages, session.events.model_changed)
        self._settings_model = settings_model
        self._models: list[StoredModel] = []
        self._current_id: int | None = None
        self.table = QTreeWidget()
        self.table.setHeaderLabels(["Model", "Images", "Held-out error"])
        self.table.setRootIsDecorated(False)
        self.table.setMinimumHeight(80)
        self.table.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Ignored)
        header = self.table.header()
        header.setStretchLastSection(False)
        header.setSectionResizeMode(QHeaderView.ResizeMode.ResizeToContents)
        header.setSectionResizeMode(0, QHeaderView.ResizeMode.Stretch)
        self.table.itemDoubleClicked.connect(messages.wrap_slot(self._rename_model))
        self.table.currentItemChanged.connect(self._update_details)
        self.details = create_label(muted=True)
        self.plot = Plot(messages, session.data.output_directory, height=150)
        self.plot.picked.connect(self._select_row)
        self.buttons = {
            text: ActionButton(messages, text, action, tooltip)
            for text, action, tooltip in (
                ("Make current", self._activate_model, "Propose with this model, and inspect it."),
                ("Rename", self._rename_model, "A renamed automatic model is kept as it is."),
                ("Export…", self._prompt_export, "Save as a .clm file, for sharing or predict."),
                (
                    "Take settings",
                    self._apply_model_settings,
                    "Go on tuning from this model's settings.",
                ),
                ("Score", self._score_model, "Cross-validate its settings on today's labels."),
                ("Delete", self._delete_model, "Remove it from the project."),
            )
        }
        buttons = list(self.buttons.values())
        layout = QVBoxLayout(self)
        layout.addLayout(create_row(*buttons[:3]))  # At the top, so messages cannot shift them.
        layout.addLayout(create_row(*buttons[3:]))
        layout.addWidget(self.table, stretch=1)
        layout.addWidget(self.details)
        layout.addWidget(self.plot)

    def get_unavailable_reason(self) -> str | None:
        return None if self.session.models.list_models() else "Trained models are listed here."

    def refresh_view(self) -> None:
        models = self.session.models
        current_id = models.get_current_id()
        selected_id = (
            self._selected_model.id
            if self._models and current_id == self._current_id
            else current_id
        )
        self._models, self._current_id = models.list_models(), current_id
        with QSignalBlocker(self.table):
            self.table.clear()
            for stored in self._models:
                error = "" if stored.error is None else f"{stored.error:.2f} {stored.unit}"
                item = QTreeWidgetItem(
                    self.table, [format_model_label(stored), str(stored.image_count), error]
                )
                font = item.font(0)
                font.setBold(stored.id == current_id)
                item.setFont(0, font)
        ids = [stored.id for stored in self._models]
        self._select_row(
            next((ids.index(key) for key in (selected_id, current_id) if key in ids), 0)
        )
        self._plot_errors()

    def export_model(self, path: Path) -> None:
        """Write the selected model to `path`, and show its warnings."""
        models, model_id = self.session.models, self._selected_model.id
        models.export_model(model_id, path)
        self.messages.show_message(
            " ".join([f"Saved {path.name}.", *get_model_warnings(models.load_model(model_id))])
        )

    @property
    def _selected_model(self) -> StoredModel:
        return self._models[self.table.currentIndex().row()]

    def _select_row(self, index: int) -> None:
        self.table.setCurrentIndex(self.table.model().index(index, 0))

    def _plot_errors(self) -> None:
        unit = next(
            (model.unit for model in reversed(self._models) if model.error is not None), None
        )
        self.plot.setVisible(unit is not None)
        self.plot.clear()
        self.plot.set_labels("model, as listed", f"error ({unit})")
        self.plot.add_bars(
            np.array(
                [model.error if model.unit == unit else None for model in self._models], float
            ),
            [
                HIGHLIGHT_COLOR if model.id == self._current_id else get_series_color(0)
                for model in self._models
            ],
            [format_model_label(model) for model in self._models],
        )
        self.plot.set_index_axis(len(self._models), first_label=1)

    def _update_details(self) -> None:
        stored = self._selected_model
        if not has_method(stored.method):
            reason = f"Install the package that provides the method {stored.method}."
            self.details.setText(reason)
            self.buttons["Make current"].set_disabled_reason(reason)
            return
        method = get_method(stored.method)
        differences = format_changes(get_model_settings(stored))
        counts = self.session.models.get_point_counts(stored)
        is_current = stored.id == self._current_id
        self.details.setText(
            f"{'Current. ' if is_current else ''}{method.title}, "
            f"{stored.created.astimezone():%Y-%m-%d %H:%M}. "
            + ("Learns from each accepted image. " if stored.is_automatic else "")
            + (f"Not default: {differences}." if differences else "Default settings.")
            + (" Score finds its held-out error." if stored.error is None else "")
            + (f" {format_point_counts(*counts)}" if counts else "")
        )
        self.buttons["Make current"].set_disabled_reason("It is current." if is_current else None)

    def _activate_model(self) -> None:
        self.session.models.select_model(self._selected_model.id)

    def _rename_model(self) -> None:
        """Ask for the name in a dialog: a new score rebuilds the table, ending an inline edit."""
        stored = self._selected_model
        name, accepted = QInputDialog.getText(self, "Rename", "The model's name", text=stored.name)
        if accepted and name != stored.name:
            self.session.models.rename_model(stored.id, name)

    def _prompt_export(self) -> None:
        if path := prompt_save_path(
            self,
            self.session.data.output_directory,
            "Export model",
            self._selected_model.name,
            MODEL_TYPES,
        ):
            self.export_model(path)

    def _build_training_config(self) -> TrainingConfig:
        """Return the selected model's configuration, restricted to the scheme's landmarks."""
        model = self.session.models.load_model(self._selected_model.id)
        index_by_name, settings = self.session.scheme.index_by_name, model.settings
        settings = settings.replace(
            landmarks=[name for name in settings.landmarks if name in index_by_name],
            patch_sizes={
                name: size for name, size in settings.patch_sizes.items() if name in index_by_name
            },
        )
        return TrainingConfig(type(model), settings, self._selected_model.name)

    def _apply_model_settings(self) -> None:
        config = self._build_training_config()
        assert config.settings is not None
        self._settings_model.apply_settings(config.method, config.settings)
        self.messages.show_message(
            f"The Patches and Settings pages now show those of {config.label}."
        )

    def _score_model(self) -> None:
        if len((data := self.session.data.get_dataset()).examples) < MIN_SCORING_IMAGES:
            raise ClmError("Scoring needs two accepted images, so that one can be held out.")
        self.session.models.score_model(
            self._selected_model.id, self._build_training_config(), data
        )

    def _delete_model(self) -> None:
        stored = self._selected_model
        if confirm_action(self, f"Delete the model {stored.name}? This cannot be undone."):
            self.session.models.delete_model(stored.id)
