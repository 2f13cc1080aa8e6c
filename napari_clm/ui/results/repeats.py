"""The controls that start and continue blind repeats."""

from functools import partial

from qtpy.QtWidgets import QComboBox, QSpinBox, QWidget

from napari_clm.project.session import Session
from napari_clm.project.session.repeats import MIN_SAMPLE_SIZE
from napari_clm.ui.annotate.dialogs import FormDialog
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import (
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
)
from napari_clm.ui.widgets.number_input import configure_number_boxes

DEFAULT_SAMPLE_SIZE = 25
INTRODUCTION = (
    "To measure the method error, you or a colleague annotate a random sample again, without "
    "seeing the first points or the model's. The study's points do not change."
)


class RepeatControls(QWidget):
    """The progress of each rater's repeat, and the buttons that enter one."""

    def __init__(self, session: Session, messages: Messages) -> None:
        super().__init__()
        self._session = session
        self.status = create_label()
        self.start = ActionButton(
            messages, "Start a blind repeat…", self.prompt_repeat, INTRODUCTION
        )
        self.continue_menu = Menu(self, messages, self._populate_continue_menu)
        self._continue_button = self.continue_menu.create_button("Continue")
        self.setLayout(create_column(self.status, create_row(self.start, self._continue_button)))

    def refresh_view(self) -> None:
        """Update the progress and the buttons from the session."""
        manager = self._session.repeats
        lines = [
            "Blind repeat by {}: {} of {} done.".format(item.rater, *manager.count_progress(item))
            for item in manager.list_repeats()
        ]
        self.status.setText("\n".join(lines) or INTRODUCTION)
        self._continue_button.setVisible(bool(lines))
        reason = None
        if self._session.data.write_error:
            reason = "The project is read-only."
        elif len(manager.list_candidates()) < MIN_SAMPLE_SIZE:
            reason = f"Accept {MIN_SAMPLE_SIZE} images first."
        self.start.set_disabled_reason(reason)

    def prompt_repeat(self) -> FormDialog:
        """Open and return the dialog that asks for the rater and the size of the sample."""
        session, rater_box, count_box = self._session, QComboBox(editable=True), QSpinBox()
        repeats = session.repeats.list_repeats()
        names = [session.rater, *session.raters.list_names(), *(item.rater for item in repeats)]
        rater_box.addItems(list(dict.fromkeys(names)))
        count_box.setRange(MIN_SAMPLE_SIZE, len(session.repeats.list_candidates()))
        count_box.setValue(
            max((len(item.image_ids) for item in repeats), default=DEFAULT_SAMPLE_SIZE)
        )
        configure_number_boxes(count_box)
        hint = (
            "Keep your name for the error within a rater, or type another person's for the error "
            "between raters. Everyone gets the same images."
        )
        dialog = FormDialog(
            self,
            "Blind repeat",
            {"Rater": rater_box, "Images": count_box},
            lambda: session.repeats.start_repeat(rater_box.currentText(), count_box.value()),
        )
        dialog.form.addRow(create_label(hint, muted=True))
        dialog.open()
        return dialog

    def _populate_continue_menu(self, menu: Menu) -> None:
        manager = self._session.repeats
        for repeat in manager.list_repeats():
            menu.add_item(f"As {repeat.rater}", partial(manager.enter_repeat, repeat))
