"""The dialog that previews landmark files, asks for format options and maps them to the scheme."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from qtpy.QtCore import Qt
from qtpy.QtWidgets import (
    QCheckBox,
    QComboBox,
    QDialog,
    QDoubleSpinBox,
    QFileDialog,
    QFormLayout,
    QWidget,
)

from napari_clm.api.import_plan import ImportPlan, apply_import_plan, build_import_plan
from napari_clm.api.painting import build_reference
from napari_clm.core.errors import ClmError
from napari_clm.core.formatting import format_count
from napari_clm.io.formats import Record
from napari_clm.io.formats.registry import FORMATS
from napari_clm.io.images.mask_directory import MASK_DIRECTORY
from napari_clm.project.location import PROJECT_SUFFIX
from napari_clm.project.records import Labels
from napari_clm.project.session import Session
from napari_clm.ui.import_export.mapping import MappingTable
from napari_clm.ui.import_export.options_form import FormatOptionsForm
from napari_clm.ui.import_export.preview import ImportPreview
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import (
    WARNING_COLOR,
    ActionButton,
    create_column,
    create_heading,
    create_label,
    create_row,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes

JOB_KEY = "import"
MARGIN = 10


def open_import_dialog(
    dock: QWidget, session: Session, canvas: Canvas, messages: Messages, paths: Sequence[Path] = ()
) -> ImportDialog | None:
    """Open an import dialog for `paths`, prompting for files if `paths` is empty.

    Project files are imported immediately with all their raters. In that case, and if the prompt is
    canceled, return None.
    """
    if not (paths := paths or _prompt_input_paths(dock, session.data.image_directory)):
        return None
    if all(path.suffix.lower() == PROJECT_SUFFIX for path in paths):
        raters = [rater for path in paths for rater in session.data.import_raters(path)]
        messages.show_message(
            f"Imported the labels of {', '.join(raters)}. Undo takes them out again."
        )
        return None
    for existing_dialog in dock.findChildren(ImportDialog):
        existing_dialog.reject()
    dialog = ImportDialog(dock, session, canvas, messages, paths)
    dialog.show()
    # Cover the dock, so that the image stays visible and can be zoomed.
    dialog.resize(dock.width(), dock.height() - 4 * MARGIN)
    dialog.move(dock.mapToGlobal(dock.rect().topLeft()))
    return dialog


def open_mask_import_dialog(
    dock: QWidget, session: Session, canvas: Canvas, messages: Messages
) -> ImportDialog | None:
    """Prompt for a directory of masks that are named like the images, and open an import dialog."""
    title, directory = "Import the masks in which folder?", session.data.image_directory
    if not (name := QFileDialog.getExistingDirectory(dock, title, str(directory))):
        return None
    if Path(name).resolve() == directory.resolve() and not (directory / MASK_DIRECTORY).is_dir():
        raise ClmError("That folder holds the images. Choose the one with their masks.")
    path = Path(name) / MASK_DIRECTORY
    return open_import_dialog(
        dock, session, canvas, messages, [path if path.is_dir() else path.parent]
    )


def _prompt_input_paths(dock: QWidget, directory: Path) -> list[Path]:
    suffixes = dict.fromkeys(suffix for format in FORMATS.values() for suffix in format.suffixes)
    patterns = " ".join(f"*{suffix}" for suffix in (*suffixes, PROJECT_SUFFIX))
    name_filter = f"Landmark files and projects ({patterns})"
    names, _ = QFileDialog.getOpenFileNames(dock, "Import landmarks", str(directory), name_filter)
    return [Path(name) for name in names]


class ImportDialog(QDialog):
    """A modeless dialog that builds an `ImportPlan` for `paths`, previews it and applies it."""

    def __init__(
        self,
        dock: QWidget,
        session: Session,
        canvas: Canvas,
        messages: Messages,
        paths: Sequence[Path],
    ) -> None:
        super().__init__(dock, Qt.WindowType.Tool)
        self.setWindowTitle("Import masks" if paths[0].is_dir() else "Import landmarks")
        self.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        self._session, self._messages, self._paths = session, messages, paths
        self._plan: ImportPlan | None = None
        self._title = paths[0].name if len(paths) == 1 else f"{len(paths)} files"
        self.summary, self.notes = create_label("Reading…"), create_label()
        self.notes.setStyleSheet(f"QLabel {{ color: {WARNING_COLOR}; }}")
        self.options_form, self.mapping = FormatOptionsForm(), MappingTable()
        self.preview = ImportPreview(session, canvas, messages)
        self.pixel_size = QDoubleSpinBox(decimals=5, singleStep=0.01, suffix=" mm")
        self.pixel_size.setSpecialValueText("the images' own")
        configure_number_boxes(self.pixel_size)
        self.rater = QComboBox(editable=True)
        self.rater.addItems(list(dict.fromkeys([session.rater, *session.raters.list_names()])))
        self.accept_images = QCheckBox("Accept these images, so that they are trained on")
        self.accept_images.setChecked(True)
        self.import_button = ActionButton(messages, "Import", self._apply_import, primary=True)
        self._build_layout()
        self.options_form.changed.connect(self._read_files)
        self.pixel_size.valueChanged.connect(self._read_files)
        self.mapping.changed.connect(self._refresh_view)
        self.rater.currentTextChanged.connect(self._refresh_view)
        session.events.scheme_changed.connect(self._refresh_view)
        self._initial_image = session.navigator.current
        self._labels_by_rater = session.data.get_all_labels()
        self._reference = build_reference(session)
        self.mapping.setVisible(not paths[0].is_dir())
        self._read_files()

    def _build_layout(self) -> None:
        self._form = QFormLayout()
        self._form.addRow("Pixel size", self.pixel_size)
        self._form.addRow("Placed by", self.rater)
        self._form.setRowVisible(self.pixel_size, False)
        cancel_button = ActionButton(self._messages, "Cancel", self.reject)
        layout = create_column(
            create_heading(self._title),
            self.summary,
            self.options_form,
            self._form,
            self.preview,
            self.mapping,
            self.notes,
            None,
            self.accept_images,
            create_row(None, cancel_button, self.import_button),
        )
        layout.setContentsMargins(*[MARGIN] * 4)
        layout.setStretchFactor(self.mapping, 1000)
        self.setLayout(layout)

    def done(self, result: int) -> None:
        self._session.jobs.cancel(JOB_KEY)
        self._session.events.scheme_changed.disconnect(self._refresh_view)
        self.preview.close_preview()
        super().done(result)

    def _read_files(self) -> None:
        options, session = self.options_form.options, self._session
        self._form.setRowVisible(self.pixel_size, options.units not in (None, "px"))
        self._plan = None
        self.import_button.set_disabled_reason("The file is being read.")
        directory, images, pixel_size = (
            session.data.image_directory,
            session.navigator.list_all_images(),
            self.pixel_size.value(),
        )
        self._session.jobs.submit(
            f"Reading {self._title}",
            lambda progress: build_import_plan(
                self._paths,
                options,
                directory,
                images,
                self._initial_image,
                pixel_size or None,
                self._reference,
                progress,
            ),
            self._on_plan_built,
            key=JOB_KEY,
        )

    def _on_plan_built(self, plan: ImportPlan) -> None:
        self._plan = plan
        self.options_form.add_options(plan.required_choices)
        self.options_form.add_options(plan.optional_choices, "(not used)")
        self.accept_images.setVisible(not plan.has_predictions)
        self._refresh_view()

    def _refresh_view(self) -> None:
        if (plan := self._plan) is None:
            return
        if (annotations := plan.annotations) is None:
            error_text = _format_sentence(plan.error_reason)
            self.summary.setText("It cannot be imported as it is.")
            self.notes.setText(error_text)
            self.preview.show_records({}, [])
            self.import_button.set_disabled_reason(error_text)
            return
        self.mapping.set_annotations(annotations, self._session.scheme)
        records, names = plan.select_records(self._rater_labels), self.mapping.names
        outlines = [outline for outline in annotations.scheme.outlines if outline.derived]
        self.mapping.setVisible(sum(len(o.landmarks) for o in outlines) < len(names))
        self.preview.show_records(records, names)
        count_text = (
            f"{format_count(len(names), 'landmark')} on {format_count(len(records), 'image')}"
        )
        title = FORMATS[annotations.format].title if annotations.format else "masks"
        self.summary.setText(f"{count_text} ({title})")
        disabled_reason = self._get_disabled_reason(plan, records)
        notes = [disabled_reason, self._describe_overlap(plan), *map(_format_sentence, plan.notes)]
        self.notes.setText("\n".join(filter(None, notes)))
        self.import_button.set_disabled_reason(disabled_reason)

    @property
    def _rater(self) -> str:
        return self.rater.currentText().strip()

    @property
    def _rater_labels(self) -> dict[int, Labels]:
        return self._labels_by_rater.get(self._rater, {})

    def _describe_overlap(self, plan: ImportPlan) -> str:
        labeled_count = len(plan.find_labeled_ids(self._rater_labels))
        if plan.has_predictions:
            skipped_text = (
                f" {labeled_count} labelled images are left as they are." if labeled_count else ""
            )
            return f"These are a model's points, so each image waits to be accepted.{skipped_text}"
        replacement_text = (
            f"This replaces points that {self._rater} has on {labeled_count} of these images."
        )
        return f"{replacement_text} Give another name to keep both." if labeled_count else ""

    def _get_disabled_reason(self, plan: ImportPlan, records: dict[int, Record]) -> str | None:
        most_common_names = Counter(filter(None, self.mapping.names)).most_common(1)
        if plan.required_choices:
            return "The file does not say everything. Choose above, and check the image."
        if not records:
            return "There is nothing to import on this project's images."
        if not most_common_names:
            return "Say in the table which landmark each of the file's points is."
        if most_common_names[0][1] > 1:
            return f"Two of the file's landmarks are both given as {most_common_names[0][0]}."
        return None if self._rater else "Say who placed the points."

    def _apply_import(self) -> None:
        assert self._plan is not None
        image_count = apply_import_plan(
            self._session,
            self._plan,
            self.mapping.names,
            self._rater,
            self.accept_images.isChecked(),
        )
        self._messages.show_message(
            f"Imported landmarks on {format_count(image_count, 'image')}. Undo takes them out."
        )
        self.accept()


def _format_sentence(text: str) -> str:
    return text[:1].upper() + text[1:]
