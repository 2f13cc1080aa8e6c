"""The edits that can be applied to a project.

Each holds the expected value as well as the new one. So it is undone by swapping the two, and it
raises `ConflictError` instead of overwriting what another window has saved in the meantime.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

from napari_clm.core.errors import FileError
from napari_clm.project.actions import Action
from napari_clm.project.records import Labels
from napari_clm.project.store.database import Database, make_timestamp
from napari_clm.project.store.packed_landmarks import (
    find_changed_landmarks,
    unpack_landmarks,
    update_packed_landmarks,
)


class ConflictError(FileError):
    """The stored value is not the one that an edit expected."""

    def __init__(self, database: Database) -> None:
        super().__init__(
            database.path, "another window has just changed this; its change is kept and now shown"
        )


@dataclass(frozen=True)
class LabelEdit:
    """Writes those of one rater's landmarks on one image that differ in `before` and `after`."""

    image: int
    rater: str
    ids: tuple[int, ...]
    before: Labels
    after: Labels

    def to_inverse(self) -> Self:
        return replace(self, before=self.after, after=self.before)

    def write(self, database: Database, action: Action, author: str) -> None:
        """Append a revision, within the caller's transaction."""
        before, after = self.before.landmarks, self.after.landmarks
        accepted, packed = read_packed_labels(database, self.image, self.rater)
        stored = unpack_landmarks(packed, self.ids, after.points.shape[1])
        changed = find_changed_landmarks(before, after)
        if (changed & find_changed_landmarks(before, stored)).any():
            raise ConflictError(database)
        if self.before.accepted != self.after.accepted:
            accepted = self.after.accepted
        revision_id = database.insert_row(
            "revisions",
            image=self.image,
            rater=self.rater,
            time=make_timestamp(),
            action=action.type.value,
            action_subject=action.subject,
            is_undo=action.is_undo,
            accepted=accepted,
            manual_point_count=int((after.has_position & ~after.from_model).sum()),
            packed_landmarks=update_packed_landmarks(packed, after, self.ids, changed),
        )
        sql = "REPLACE INTO latest_revisions VALUES (?, ?, ?)"
        database.execute(sql, self.rater, self.image, revision_id)


@dataclass(frozen=True)
class AttributeEdit:
    """Sets a JSON attribute of an image or, if `image` is None, of the whole project."""

    image: int | None
    name: str
    before: Any
    after: Any

    def to_inverse(self) -> Self:
        return replace(self, before=self.after, after=self.before)

    def write(self, database: Database, action: Action, author: str) -> None:
        """Append the new value, within the caller's transaction."""
        if read_attribute(database, self.image, self.name) != self.before:
            raise ConflictError(database)
        database.insert_row(
            "attributes",
            image=self.image,
            name=self.name,
            rater=author,
            time=make_timestamp(),
            value=json.dumps(self.after),
        )


Edit = LabelEdit | AttributeEdit


def has_group_changes(edits: Iterable[Edit]) -> bool:
    """Return whether `edits` change which images are held out together."""
    return any(isinstance(edit, AttributeEdit) and edit.name == "group" for edit in edits)


def read_packed_labels(database: Database, image_id: int, rater: str) -> tuple[bool, bytes]:
    """Return whether the rater has accepted the image, and their packed landmarks."""
    sql = "SELECT accepted, packed_landmarks FROM labels WHERE rater = ? AND image = ?"
    accepted, packed = next(iter(database.execute(sql, rater, image_id)), (False, b""))
    return bool(accepted), packed


def read_attribute(database: Database, image_id: int | None, name: str) -> Any:
    """Return the latest value of an attribute, or None if it was never set."""
    sql = "SELECT value FROM attributes WHERE image IS ? AND name = ? ORDER BY id DESC LIMIT 1"
    return json.loads(database.fetch_value(sql, image_id, name) or "null")
