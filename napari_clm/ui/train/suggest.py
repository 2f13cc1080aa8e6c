"""The panel that suggests patch sizes."""

from qtpy.QtWidgets import QComboBox, QStackedWidget, QVBoxLayout, QWidget

from napari_clm.analysis.ground_truth import format_point_counts
from napari_clm.analysis.patch_sizes import PatchSizeSuggestion, suggest_sizes
from napari_clm.core.example import Dataset
from napari_clm.methods.settings import Settings
from napari_clm.project.records import has_current_groups
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.train.settings_model import SettingsModel
from napari_clm.ui.widgets.controls import ActionButton, create_label, create_row
from napari_clm.ui.widgets.plots import HIGHLIGHT_COLOR, Plot, get_series_color

VIEW_TITLES = ("Patches", "By size", "By aspect")  # The items of `SuggestPanel.view`.


class SuggestPanel(QWidget):
    """Select patch sizes by cross-validation, and plot the error against size or aspect ratio.

    `plot` is added to `stack`, after the patch preview that `view` can show in its place.
    """

    def __init__(
        self,
        session: Session,
        messages: Messages,
        settings_model: SettingsModel,
        stack: QStackedWidget,
    ) -> None:
        super().__init__()
        self._session, self._settings_model = session, settings_model
        self._suggestion: PatchSizeSuggestion | None = None
        self._method = settings_model.method  # The method that the suggestion is for.
        self._previous_sizes: dict[str, object] = {}
        self._data: Dataset | None = None  # The dataset of the suggestion.
        self._landmark: str | None = None
        self.button = ActionButton(
            messages,
            "Suggest sizes",
            self._start_suggestion,
            f"Try seven sizes{' and four aspect ratios' * (session.scheme.ndim == 2)} by "
            "cross-validation, and take the best for each landmark. Each is trained three times.",
        )
        self.restore_button = ActionButton(
            messages, "Put back", self._restore_sizes, "Return to your own sizes."
        )
        self.result_label = create_label(muted=True)
        self.plot = Plot(messages, session.data.output_directory, height=None, legend=True)
        self._stack = stack
        stack.addWidget(self.plot)
        self.view = QComboBox()
        self.view.addItems(VIEW_TITLES if session.scheme.ndim == 2 else VIEW_TITLES[:2])
        self.view.setToolTip(
            "Show the patches, or the held-out error of each size or aspect ratio."
        )
        self.view.currentIndexChanged.connect(lambda: self.show_landmark(self._landmark))
        self.button_row = create_row(self.button, self.restore_button, self.view)
        layout = QVBoxLayout(self)
        layout.setContentsMargins(0, 0, 0, 0)
        layout.setSpacing(2)
        layout.addLayout(self.button_row)
        layout.addWidget(self.result_label)
        session.events.scheme_changed.connect(self._clear_suggestion)
        session.events.images_changed.connect(self._update_visibility)
        settings_model.changed.connect(self._update_visibility)
        self._clear_suggestion()

    def show_landmark(self, name: str | None) -> None:
        """Plot the error of the landmark `name` beside the mean over all landmarks."""
        self._landmark = name
        self._stack.setCurrentIndex(min(self.view.currentIndex(), 1))
        if (suggestion := self._suggestion) is None or self._data is None:
            return
        label, values = "patch size", suggestion.sizes
        errors, landmark_errors = suggestion.errors, suggestion.landmark_errors
        if self.view.currentIndex() == 2:
            label, values = "width / height", suggestion.aspect_ratios
            errors, landmark_errors = suggestion.aspect_errors, suggestion.aspect_landmark_errors
        self.plot.clear()
        self.plot.set_labels(label, f"error ({suggestion.unit})")
        self.plot.add_line(values, errors, get_series_color(0), "all", show_markers=True)
        if name in (names := self._data.scheme.landmarks):
            errors = landmark_errors[:, names.index(name)]
            self.plot.add_line(values, errors, HIGHLIGHT_COLOR, name, show_markers=True)

    def _start_suggestion(self) -> None:
        session, settings_model = self._session, self._settings_model
        data, cache = session.data.get_dataset(), session.models.sample_cache
        method, settings, linked = (
            settings_model.method,
            settings_model.settings,
            settings_model.linked,
        )

        def on_success(suggestion: PatchSizeSuggestion) -> None:
            settings_model.commit_pending()
            # The selected method may have changed.
            current = session.models.get_settings(method.method)
            self._previous_sizes = _get_size_fields(current)
            session.models.set_settings(
                method.method, current.replace(**_get_size_fields(suggestion.settings))
            )
            self._suggestion, self._data, self._method = suggestion, data, method
            before = f"{suggestion.error_before:#.3g}"
            outcome = (
                f"held-out error {before} → {suggestion.error_after:#.3g} {suggestion.unit} on the "
                "images that "
                "chose the sizes"
                if suggestion.error_after < suggestion.error_before
                else f"no size tried beats yours ({before} {suggestion.unit})"
            )
            counts = format_point_counts(
                suggestion.scored_point_count, suggestion.model_point_count
            )
            self.result_label.setText(f"{method.title}: {outcome}. {counts}")
            self._update_visibility()
            self.view.setCurrentIndex(1)
            self.show_landmark(self._landmark)

        self._session.jobs.submit(
            "Suggesting sizes",
            lambda progress: suggest_sizes(
                data, method, settings, linked=linked, progress=progress, cache=cache
            ),
            on_success,
            key="suggesting sizes",
        )

    def _restore_sizes(self) -> None:
        self._settings_model.update_settings(**self._previous_sizes)
        self._clear_suggestion()

    def _clear_suggestion(self) -> None:
        self._suggestion = self._data = None
        self._update_visibility()

    def _update_visibility(self) -> None:
        """Hide the widgets that are outdated.

        A later size edit invalidates the result text, and the restore button would discard that
        edit. Errors are not comparable after the groups, and so the folds, change.
        """
        suggestion, data, session = self._suggestion, self._data, self._session
        same_sizes = same_folds = is_improved = False
        same_method = self._settings_model.method is self._method
        if suggestion is not None and data is not None and same_method:
            same_sizes = _get_size_fields(self._settings_model.settings) == _get_size_fields(
                suggestion.settings
            )
            same_folds = has_current_groups(data, session.navigator.images)
            is_improved = suggestion.error_after < suggestion.error_before
        self.restore_button.setVisible(same_sizes and is_improved)
        self.result_label.setVisible(same_sizes and same_folds)
        self.view.setVisible(same_folds)
        if not same_folds:
            self.view.setCurrentIndex(0)


def _get_size_fields(settings: Settings) -> dict[str, object]:
    return settings.model_dump(include={"patch_size", "patch_sizes"})
