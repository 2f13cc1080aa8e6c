"""Blind repeats: a rater's second annotation of a random sample of the images.

A repeat's labels are revisions like any others, stored under a key in place of a rater's name.
Queries for the study's labels exclude those keys with `IS_STUDY_RATER_SQL`.
"""

from pydantic import TypeAdapter

from napari_clm.core.frozen_model import FrozenModel
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database
from napari_clm.project.store.validation import wrap_content_errors

KEY_PREFIX = "\trepeat:"  # No rater's name starts with whitespace.
IS_STUDY_RATER_SQL = f"rater NOT GLOB '{KEY_PREFIX}*'"


class Repeat(FrozenModel):
    """The images that `rater` annotates again, in the random order in which they are shown."""

    number: int
    rater: str
    image_ids: tuple[int, ...]

    @property
    def key(self) -> str:
        """The value of `rater` under which the repeat's labels are stored."""
        return f"{KEY_PREFIX}{self.number}"


class RepeatRepository:
    """The repeats of a project; at most one for each rater."""

    def __init__(self, database: Database) -> None:
        self._database = database

    def list_repeats(self) -> list[Repeat]:
        """List the repeats, oldest first."""
        with wrap_content_errors(self._database):
            stored = self._database.get_preference(keys.REPEATS, [])
            return TypeAdapter(list[Repeat]).validate_python(stored)

    def store_repeat(self, repeat: Repeat) -> None:
        """Add `repeat`, or replace the one with its number."""
        repeats = {item.number: item for item in [*self.list_repeats(), repeat]}
        self._database.set_preference(
            keys.REPEATS, [item.model_dump() for item in repeats.values()]
        )
