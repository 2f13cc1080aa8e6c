"""The controls that choose the searched landmarks."""

from collections.abc import Collection

from qtpy.QtWidgets import QSpinBox, QWidget

from napari_clm.methods.patch_geometry import sample_farthest_points
from napari_clm.methods.training_set import TrainingSet
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.landmark_tree import LandmarkTree
from napari_clm.ui.train.patch_tool import PatchTool
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.widgets.controls import ActionButton, create_row
from napari_clm.ui.widgets.number_input import configure_number_boxes

PICK_HINT = (
    "Click a landmark to exclude or include it. Drag a box to include its landmarks, or to exclude "
    "them if all are included."
)
CHECKED_STYLE = "QPushButton:checked { background: #0072b2; color: white; }"


class SubsetControls(QWidget):
    """Store the subset that is checked in `tree`, picked with `tool`, or spread evenly."""

    def __init__(
        self,
        session: Session,
        messages: Messages,
        settings_model: SettingsModel,
        tree: LandmarkTree,
        tool: PatchTool,
    ) -> None:
        super().__init__()
        self._session, self._messages, self._settings_model = session, messages, settings_model
        self._tree, self._tool = tree, tool
        self._training_set: TrainingSet | None = None
        self.pick_button = ActionButton(messages, "Pick on image", self._toggle_picking, PICK_HINT)
        self.pick_button.setCheckable(True)
        self.pick_button.setStyleSheet(CHECKED_STYLE)
        self.spread_button = ActionButton(
            messages,
            "Spread evenly:",
            self._spread_landmarks,
            "Search for only this many landmarks, evenly spaced over the mean shape.",
        )
        self.count_box = QSpinBox(minimum=1)
        self.count_box.setToolTip("How many landmarks Spread evenly includes.")
        configure_number_boxes(self.count_box)
        self.all_button = ActionButton(
            messages,
            "All",
            lambda: self._store_landmarks(session.scheme.landmarks),
            "Search for every landmark.",
        )
        self.setLayout(
            create_row(self.pick_button, self.all_button, None, self.spread_button, self.count_box)
        )
        tree.check_changed.connect(lambda: self._apply_checked(tree.checked_names))
        tool.picked.connect(self._toggle_landmarks)
        self._landmark_count = 0

    def set_training_set(self, training_set: TrainingSet | None) -> None:
        """Set the source of the mean shape; None while it is loading."""
        self._training_set = training_set
        self.spread_button.set_disabled_reason(None if training_set else "Reading the images…")
        if (count := len(self._session.scheme)) != self._landmark_count:
            self._landmark_count = count
            self.count_box.setMaximum(count)
            self.count_box.setValue(-(-count // 2))

    def _toggle_picking(self) -> None:
        self._tool.is_picking = self.pick_button.isChecked()
        self._messages.show_message(PICK_HINT if self._tool.is_picking else "")

    def _spread_landmarks(self) -> None:
        assert self._training_set is not None
        indices = sample_farthest_points(self._training_set.shape.mean, self.count_box.value())
        self._store_landmarks({self._training_set.scheme.landmarks[index] for index in indices})

    def _toggle_landmarks(self, names: list[str]) -> None:
        checked, picked = self._tree.checked_names, self._settings_model.include_symmetric(names)
        self._apply_checked(checked - picked if checked.issuperset(names) else checked | picked)

    def _apply_checked(self, checked: set[str]) -> None:
        """Store `checked`, with the same change to the linked symmetric landmarks."""
        if not checked:  # Allowed as an intermediate state before checking a few.
            self._tree.show_checked(checked)
            self._messages.show_message(
                "Tick at least one landmark; until then the last choice holds."
            )
            return
        previous = set(self._settings_model.settings.landmarks or self._session.scheme.landmarks)
        include_symmetric = self._settings_model.include_symmetric
        if checked.isdisjoint(previous) or len(previous - checked) > len(checked):
            selected = include_symmetric(checked)
        else:
            added, removed = map(include_symmetric, (checked - previous, previous - checked))
            selected = (checked | added) - removed or checked
        self._store_landmarks(selected)

    def _store_landmarks(self, selected: Collection[str]) -> None:
        names = self._session.scheme.landmarks
        landmarks = [name for name in names if name in selected]
        with self._messages.catch_errors():
            self._settings_model.update_settings(
                landmarks=landmarks if len(landmarks) < len(names) else ()
            )
