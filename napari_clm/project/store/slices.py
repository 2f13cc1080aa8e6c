"""Which slices of its volumes a single-slice project lists."""

from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from napari_clm.core.errors import FileError
from napari_clm.io.images import iter_image_paths, list_image_files
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database


class SliceSelection:
    """Groups a project's 2-D images into stacks, one for each volume.

    A stack lists its slices that have labels; without any, the slice that was last picked, at
    first the middle one. The current slice is always listed.
    """

    def __init__(self, database: Database) -> None:
        self._database = database
        self._stacks: list[list[int]] = []
        self._stack_by_id: dict[int, list[int]] = {}
        self._picked_ids = set(database.get_preference(keys.PICKED_SLICES, ()))
        self._current_id: int | None = None
        self._set_stacks(database.get_preference(keys.SLICE_STACKS, []))

    def update_stacks(self, directory: Path) -> None:
        """Find the volumes in `directory`, and store their image ids in slice order."""
        ids_by_name = defaultdict(list)
        for image_id, name in self._database.execute("SELECT id, name FROM images ORDER BY frame"):
            ids_by_name[directory / name].append(image_id)
        stacks = []
        for path in iter_image_paths(directory, ndim=3):
            with suppress(FileError):  # The error is reported when the image is shown.
                files = list_image_files(path, 3)
                stacks.append(
                    [image_id for file in files for image_id in ids_by_name.pop(file, ())]
                )
        self._set_stacks([stack for stack in stacks if len(stack) > 1])
        self._database.set_preference(keys.SLICE_STACKS, self._stacks)

    def get_stack(self, image_id: int) -> list[int]:
        """Return the ids of the slices of the image's volume; none if it is in no volume."""
        return self._stack_by_id.get(image_id, [])

    def pick_slice(self, image_id: int, *, should_store: bool) -> None:
        """Make an image the current one and, if it is a slice, the pick of its stack."""
        self._current_id = image_id
        if (stack := self.get_stack(image_id)) and image_id not in self._picked_ids:
            self._picked_ids = self._picked_ids.difference(stack) | {image_id}
            if should_store:
                self._database.set_preference(keys.PICKED_SLICES, sorted(self._picked_ids))

    def get_hidden_ids(self) -> set[int]:
        """Return the ids of the slices that stay out of the image list."""
        labeled_ids = {
            image_id for (image_id,) in self._database.execute("SELECT image FROM labels")
        }
        hidden_ids = set(self._stack_by_id) - {self._current_id}
        for stack in self._stacks:
            hidden_ids -= (
                labeled_ids.intersection(stack)
                or self._picked_ids.intersection(stack)
                or {stack[len(stack) // 2]}
            )
        return hidden_ids

    def _set_stacks(self, stacks: list[list[int]]) -> None:
        self._stacks = stacks
        self._stack_by_id = {image_id: stack for stack in stacks for image_id in stack}
