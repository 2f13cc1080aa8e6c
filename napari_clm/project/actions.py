"""The kinds of edit: stable identifiers for the revision history, and their display labels."""

from dataclasses import dataclass
from enum import StrEnum
from typing import Self


class ActionType(StrEnum):
    """A kind of edit. The value is stored in projects; `label_template` may be reworded."""

    label_template: str

    def __new__(cls, identifier: str, label_template: str = "") -> Self:
        member = str.__new__(cls, identifier)
        member._value_ = identifier
        member.label_template = label_template
        return member

    EDIT = "edit", "Edit"
    ACCEPT = "accept", "Accept"
    REVOKE_ACCEPTANCE = "revoke_acceptance", "Take back acceptance"
    PLACE_LANDMARK = "place_landmark", "Place {}"
    MOVE_LANDMARK = "move_landmark", "Move {}"
    NUDGE_LANDMARK = "nudge_landmark", "Nudge {}"
    CLEAR_LANDMARK = "clear_landmark", "Clear {}"
    MARK_VISIBLE = "mark_visible", "Mark {} as seen"
    MARK_ESTIMATED = "mark_estimated", "Mark {} as estimated"
    MARK_ABSENT = "mark_absent", "Mark {} as absent"
    MOVE_POINTS = "move_points", "Move points"
    CLEAR_POINTS = "clear_points", "Clear points"
    CLEAR_ALL_POINTS = "clear_all_points", "Clear all points"
    TRACE_OUTLINE = "trace_outline", "Trace {}"
    FILL_OUTLINE = "fill_outline", "Fill {}"
    PAINT_OUTLINE = "paint_outline", "Paint outline"
    SWAP_LANDMARKS = "swap_landmarks", "Swap back"
    RESTORE_REVISION = "restore_revision", "Go back to {}"
    IMPORT_LABELS = "import_labels", "Import"
    IMPORT_RATERS = "import_raters", "Import raters"

    EDIT_SCHEME = "edit_scheme", "Edit scheme"
    REPLACE_SCHEME = "replace_scheme", "Change scheme"
    ADD_TO_SCHEME = "add_to_scheme", "Add {}"
    ADD_LANDMARKS = "add_landmarks", "Add landmarks"
    REMOVE_FROM_SCHEME = "remove_from_scheme", "Remove from scheme"
    RENAME_SCHEME_ITEM = "rename_scheme_item", "Rename {}"
    DESCRIBE_LANDMARK = "describe_landmark", "Describe {}"
    REORDER_LANDMARK = "reorder_landmark", "Reorder {}"
    SET_SYMMETRIC_PAIR = "set_symmetric_pair", "Set pair"
    SET_NORMALIZATION_PAIR = "set_normalization_pair", "Set scale"
    SET_MEASUREMENT = "set_measurement", "Set measurement {}"

    SET_IMAGE_ATTRIBUTES = "set_image_attributes", "Change {}"
    GROUP_IMAGES = "group_images", "Set subjects"
    SET_PIXEL_SIZE = "set_pixel_size", "Set pixel size"
    CALIBRATE = "calibrate", "Calibrate"

    OTHER = "other", "{}"  # The subject is a format-version-1 text that has no identifier.


@dataclass(frozen=True)
class Action:
    """What one undoable edit did.

    Attributes
    ----------
    type : ActionType
    subject : str
        What was edited, such as a landmark's name at the time; empty if `type` needs none.
    is_undo : bool
        Whether the edit reverted an action of this type and subject.
    """

    type: ActionType
    subject: str = ""
    is_undo: bool = False

    @property
    def label(self) -> str:
        """The text for the history list and the undo message."""
        text = self.type.label_template.format(self.subject)
        return f"Undo: {text}" if self.is_undo else text
