"""The menu items and dialogs that set attributes of one or several images, as one undo command."""

from collections.abc import Sequence
from functools import partial

from qtpy.QtWidgets import QLineEdit, QWidget

from napari_clm.core.formatting import format_count
from napari_clm.io.formats.records import merge_notes
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.records import ProjectImage
from napari_clm.project.session import Session
from napari_clm.ui.annotate.dialogs import FormDialog
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.widgets.controls import Menu

NOTE_GLYPH = "✎"
VISIT_LABELS = {"subject": "Subject", "time_point": "Time point", "group": "Group"}


def add_image_actions(
    menu: Menu, parent: QWidget, editor: Editor, images: Sequence[ProjectImage]
) -> None:
    """Add the items that act on all of `images`. A mark is checked only if they all have it."""
    session, image_ids = editor.session, [image.id for image in images]
    is_mirrored = all(image.mirrored for image in images)
    is_excluded = all(image.excluded for image in images)
    menu.add_item(
        "Mirrored (faces the other way)",
        partial(editor.set_mirrored, images, not is_mirrored),
        checked=is_mirrored,
    )
    menu.add_item(
        "Leave out of the study",
        partial(session.data.update_images, image_ids, excluded=not is_excluded),
        checked=is_excluded,
    )
    menu.add_item("Note…", partial(prompt_note, parent, session, images))
    if any(image.note for image in images):
        menu.add_item(
            "Remove the note" if len(images) == 1 else "Remove their notes",
            partial(session.data.update_images, image_ids, note=None),
        )
    menu.add_item("Subject…", partial(prompt_visit, parent, session, images))


def prompt_note(parent: QWidget, session: Session, images: Sequence[ProjectImage]) -> None:
    """Edit the note that `images` share or, if their notes differ, add a text to each."""
    is_shared = len({image.note for image in images}) == 1
    note_field = QLineEdit(images[0].note if is_shared else "")
    note_field.setMinimumWidth(320)
    note_field.setPlaceholderText("All raters see it, and tables include it")

    def store_notes() -> None:
        text = note_field.text().strip()
        image_ids_by_note: dict[str, list[int]] = {}
        for image in images:
            note = text if is_shared else merge_notes(image.note, text)
            image_ids_by_note.setdefault(note, []).append(image.id)
        with session.editor.group_edits(Action(ActionType.SET_IMAGE_ATTRIBUTES, "note")):
            for note, image_ids in image_ids_by_note.items():
                session.data.update_images(image_ids, note=note)

    fields = {"Note" if is_shared else "Add to each note": note_field}
    FormDialog(parent, f"Note on {_describe_images(images)}", fields, store_notes).open()


def prompt_visit(parent: QWidget, session: Session, images: Sequence[ProjectImage]) -> None:
    """Edit the subject, time point and group of `images`. A field left unedited sets nothing."""
    fields, initial_texts = {name: QLineEdit() for name in VISIT_LABELS}, {}
    for name, field in fields.items():
        values = {getattr(image.visit, name) or "" for image in images}
        if len(values) == 1:
            field.setText(values.pop())
        else:
            field.setPlaceholderText("Differs; kept unless you type")
        initial_texts[name] = field.text()

    def store_visits() -> None:
        changes = {
            name: field.text().strip() or None
            for name, field in fields.items()
            if field.text().strip() != initial_texts[name]
        }
        visits = {image.id: image.visit._replace(**changes) for image in images}  # type: ignore[arg-type]
        session.data.set_visits(visits)

    rows = {VISIT_LABELS[name]: field for name, field in fields.items()}
    FormDialog(parent, f"Subject of {_describe_images(images)}", rows, store_visits).open()


def _describe_images(images: Sequence[ProjectImage]) -> str:
    return images[0].title if len(images) == 1 else format_count(len(images), "image")
