"""The banner that says why the current image's predicted points are flagged for review."""

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QWidget

from napari_clm.core.review import ReviewKind, get_outside_indices
from napari_clm.ui.annotate.editor import Editor
from napari_clm.ui.annotate.review_text import format_reason_lines, format_reason_summary
from napari_clm.ui.widgets.controls import (
    WARNING_STYLE,
    ActionButton,
    create_column,
    create_label,
    create_row,
    escape_tooltip,
    set_line_count,
)

MAX_LINE_COUNT = 4  # So that a long text cannot enlarge the window. The tooltip has all of it.


class ReviewBanner(QWidget):
    """The review reasons and their landmarks, and buttons that resolve two kinds of reason."""

    def __init__(self, editor: Editor) -> None:
        super().__init__()
        self._editor = editor
        self.label = create_label()
        self.label.setStyleSheet(WARNING_STYLE)
        self.label.setAlignment(Qt.AlignmentFlag.AlignTop)
        self.mirror_button = ActionButton(
            editor.messages,
            "",
            editor.toggle_mirrored,
            "Check the side marker first: is the image flipped, or the anatomy reversed? "
            "The model then proposes again. The file is not changed.",
        )
        self.absent_button = ActionButton(
            editor.messages,
            "Mark outside points absent",
            editor.mark_outside_absent,
            "The measurements that need them stay empty.",
        )
        self.setLayout(
            create_column(self.label, create_row(self.mirror_button, self.absent_button))
        )

    def update_reasons(self, is_enabled: bool) -> None:
        """Show the editor's review reasons. Hide the banner without any, or unless `is_enabled`."""
        reasons, session = self._editor.get_review_reasons(), self._editor.session
        self.setVisible(is_enabled and bool(reasons))
        if reasons and (image := session.navigator.current):
            lines = format_reason_lines(reasons, session.scheme.landmarks)
            self.label.setText(format_reason_summary(reasons, session.scheme.landmarks))
            self.label.setToolTip(escape_tooltip("\n".join(lines)))
            set_line_count(self.label, MAX_LINE_COUNT)
            self.label.setMinimumHeight(0)
            self.mirror_button.setText(
                "Mark as not mirrored" if image.mirrored else "Mark as mirrored"
            )
            kinds = {reason.kind for reason in reasons}
            self.mirror_button.setVisible(ReviewKind.MIRRORED in kinds)
            self.absent_button.setVisible(bool(get_outside_indices(reasons)))
