"""The Accuracy page of the Results tab."""

from functools import partial

from qtpy.QtWidgets import QCheckBox, QSpinBox

from napari_clm.analysis.displacement import DISPLACEMENTS
from napari_clm.analysis.evaluation import TrainingConfig, cross_validate
from napari_clm.analysis.results import Evaluation
from napari_clm.analysis.summary import describe_protocols
from napari_clm.analysis.training_config import format_label
from napari_clm.api.training_configs import make_names_unique
from napari_clm.core.example import Dataset
from napari_clm.core.progress import Progress
from napari_clm.methods.registry import DEFAULT_METHOD, get_method, load_methods
from napari_clm.methods.settings import Settings
from napari_clm.project.model_scores import format_model_label, get_model_settings
from napari_clm.project.session import Session
from napari_clm.ui.messages import Messages
from napari_clm.ui.results.errors import ErrorsView
from napari_clm.ui.results.evaluation_cache import (
    OUTDATED,
    EvaluationCache,
    EvaluationPage,
    PredictionOverlay,
)
from napari_clm.ui.results.views import CompactComboBox
from napari_clm.ui.widgets.controls import (
    ActionButton,
    CheckableMenu,
    Menu,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes

JOB = "cross-validation"
MAX_FOLDS = 20
INTRODUCTION = (
    "Each accepted image is searched by a model that was trained without it, "
    "which shows how well new images will be marked. If a subject has several images, set "
    "“Subjects…” on the Study page first, so that they are held out together."
)

ModelKey = int | str  # A stored model's id, or the name of a method with the Train tab's settings.


class AccuracyPage(EvaluationPage):
    """Cross-validate the selected methods and stored models, and show their errors."""

    title = "Accuracy"

    def __init__(
        self,
        session: Session,
        messages: Messages,
        evaluation_cache: EvaluationCache,
        prediction_overlay: PredictionOverlay,
    ) -> None:
        super().__init__(
            session,
            messages,
            evaluation_cache,
            prediction_overlay,
            session.events.images_changed,
            session.events.model_changed,
            session.events.settings_changed,
        )
        self._selected_keys: list[ModelKey] = [DEFAULT_METHOD]
        self._methods = {
            name: method
            for name, method in load_methods().items()
            if method.supports_volumes or session.scheme.ndim == 2
        }
        self._subsets: dict[ModelKey, frozenset[str]] = {}
        self._evaluated_input: tuple[str | None, Dataset | None] = (None, None)
        self.run = ActionButton(
            messages, "Cross-validate", self.start_evaluation, INTRODUCTION, primary=True
        )
        self.menu = CheckableMenu(self, messages, self._fill_menu, apply_button=self.run)
        self.models = self.menu.create_button("Compare", "The methods and saved models to compare.")
        self.folds = QSpinBox(
            minimum=2, maximum=MAX_FOLDS, value=evaluation_cache.folds, suffix=" folds"
        )
        self.folds.setMinimumWidth(110)
        configure_number_boxes(self.folds)
        self.displace = QCheckBox("Test poor starts")
        self.displace.setToolTip(
            escape_tooltip(
                "Also start 40 searches an image away from your points, and count the successes."
            )
        )
        self.reference_rater = CompactComboBox("Whose labels the errors are measured from.")
        self.scored_landmarks = CompactComboBox(
            "Score every landmark, or only the subset that a model searches for, as the paper does."
        )
        self.note = create_label(muted=True)
        self.errors = ErrorsView(session, messages, prediction_overlay)
        layout = create_column(
            create_row(self.models, self.run),
            create_row(self.folds, self.displace, None),
            self.reference_rater,
            self.scored_landmarks,
            self.note,
            self.errors,
            None,
        )
        layout.setStretchFactor(self.errors, 1000)
        self.setLayout(layout)
        self.folds.valueChanged.connect(partial(setattr, evaluation_cache, "folds"))
        session.events.scheme_changed.connect(self._clear_results)

    def refresh_view(self) -> None:
        raters, titles = self.session.raters.list_names(), self._get_model_titles()
        self.reference_rater.set_choices(
            {"Against the raters' mean": None} | {f"Against {name}": name for name in raters}
        )
        self.reference_rater.setVisible(len(raters) > 1)
        self._selected_keys = [key for key in self._selected_keys if key in titles]
        self._list_subsets(titles)
        self.models.setText(f"Compare ({len(self._selected_keys)}) ▾")
        self.run.set_disabled_reason(
            None if self._selected_keys else "Choose a model under Compare."
        )
        self.draw_overlays()

    def draw_overlays(self) -> None:
        self.errors.highlight_current_image()
        if not self.errors.evaluations:
            names = "; ".join(map(self._get_label, self._selected_keys))
            self.note.setText(f"{INTRODUCTION}\n\nTo compare: {names or 'nothing yet'}.")
            return
        rater, data = self._evaluated_input
        is_current = rater in (None, *self.session.raters.list_names())
        is_current = is_current and self.session.data.get_dataset(rater) == data
        lines = describe_protocols(self.errors.evaluations)
        if excluded := (evaluation := self.errors.evaluations[0]).excluded_landmarks:
            count = len(evaluation.scheme)
            lines.append(f"Only {count - len(excluded)} of {count} landmarks are scored.")
        self.note.setText(" ".join(lines if is_current else [*lines, OUTDATED]))

    def toggle_model(self, model_key: ModelKey) -> None:
        """Add `model_key` to the comparison, or remove it if it is already selected."""
        other_keys = [key for key in self._selected_keys if key != model_key]
        self._selected_keys = (
            other_keys if model_key in self._selected_keys else [*other_keys, model_key]
        )
        self.refresh_view()

    def start_evaluation(self) -> None:
        """Submit a job that cross-validates the selected models."""
        session, evaluation_cache, rater = (
            self.session,
            self.evaluation_cache,
            self.reference_rater.currentData(),
        )
        data, model_keys, titles = (
            session.data.get_dataset(rater),
            list(self._selected_keys),
            self._get_model_titles(),
        )
        labels = make_names_unique([titles[key] for key in model_keys])
        displacements = DISPLACEMENTS if self.displace.isChecked() else ()
        subset = self._subsets.get(self.scored_landmarks.currentData(), data.scheme.landmarks)
        excluded_landmarks = [name for name in data.scheme.landmarks if name not in subset]

        def build_config(model_key: ModelKey, label: str) -> TrainingConfig:
            if isinstance(model_key, str):
                return TrainingConfig(
                    get_method(model_key), session.models.get_settings(model_key), label
                )
            model = session.models.load_model(model_key)  # Retrained for each fold.
            return TrainingConfig(type(model), model.settings, label)

        def run_task(progress: Progress) -> list[Evaluation]:
            return cross_validate(
                data,
                list(map(build_config, model_keys, labels, strict=False)),
                folds=evaluation_cache.folds,
                displacements=displacements,
                excluded_landmarks=excluded_landmarks,
                progress=progress,
                cache=session.models.sample_cache,
            )

        def on_success(evaluations: list[Evaluation]) -> None:
            self._evaluated_input = (rater, data)
            if not excluded_landmarks:  # The other pages need every landmark's error.
                evaluation_cache.store_evaluations(*evaluations)
            self.errors.show_evaluations(evaluations)
            self.invalidate()

        self.session.jobs.submit("Cross-validating", run_task, on_success, key=JOB)

    def _get_model_titles(self) -> dict[ModelKey, str]:
        stored = self.session.models.list_models()
        methods: dict[ModelKey, str] = {name: item.title for name, item in self._methods.items()}
        return methods | {
            model.id: model.name
            for model in stored
            if not model.is_automatic and model.method in self._methods
        }

    def _get_settings(self, model_key: ModelKey) -> Settings:
        if isinstance(model_key, str):
            return self.session.models.get_settings(model_key)
        return get_model_settings(self.session.models.get_metadata(model_key))

    def _list_subsets(self, titles: dict[ModelKey, str]) -> None:
        """Offer each distinct landmark subset of the selected models for scoring."""
        names = frozenset(self.session.scheme.landmarks)
        self._subsets = {}
        choices: dict[str, ModelKey | None] = {f"Score all {len(names)} landmarks": None}
        for key in self._selected_keys:
            subset = names.intersection(self._get_settings(key).landmarks)
            if subset and subset != names and subset not in self._subsets.values():
                self._subsets[key] = subset
                choices[f"Score the {len(subset)} chosen in {titles[key]}"] = key
        self.scored_landmarks.set_choices(choices)
        self.scored_landmarks.setVisible(bool(self._subsets))

    def _get_label(self, model_key: ModelKey) -> str:
        """Return the title of `model_key` with its non-default settings."""
        if isinstance(model_key, str):
            return format_label(get_method(model_key).title, self._get_settings(model_key))
        return format_model_label(self.session.models.get_metadata(model_key))

    def _fill_menu(self, menu: Menu) -> None:
        for index, model_key in enumerate(self._get_model_titles()):
            title = self._get_label(model_key)
            if index == len(self._methods):
                menu.addSeparator()
            text = title if isinstance(model_key, str) else f"Saved: {title}"
            menu.add_item(
                text,
                partial(self.toggle_model, model_key),
                checked=model_key in self._selected_keys,
            )

    def _clear_results(self) -> None:
        self.session.jobs.cancel(JOB)
        self.evaluation_cache.latest = ()
        self.errors.show_evaluations([])
        self.invalidate()
