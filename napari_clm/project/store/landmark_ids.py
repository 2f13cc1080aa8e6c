"""Labels are stored by landmark id, so that renaming or reordering a scheme cannot move them."""

from collections.abc import Mapping
from typing import Any

from napari_clm.core.scheme import Scheme
from napari_clm.project.records import StoredScheme
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database
from napari_clm.project.volume_mode import VolumeMode


def serialize_stored_scheme(stored_scheme: StoredScheme) -> dict[str, Any]:
    """Return the value of the scheme attribute for `stored_scheme`."""
    return {"scheme": stored_scheme.scheme.model_dump(mode="json"), "ids": list(stored_scheme.ids)}


def read_volume_mode(database: Database) -> VolumeMode:
    """Return how the project lists volumes, which determines the dimension of its points."""
    return VolumeMode(database.get_preference(keys.VOLUME_MODE, VolumeMode.FRAMES))


def parse_stored_scheme(attribute: dict[str, Any] | None, ndim: int = 2) -> StoredScheme:
    """Return the scheme and ids in a scheme attribute; None gives the empty scheme of `ndim`."""
    if attribute is None:
        return StoredScheme(Scheme().replace(ndim=ndim), ())
    return StoredScheme(Scheme.model_validate(attribute["scheme"]), tuple(attribute["ids"]))


def assign_landmark_ids(
    database: Database, old_scheme: StoredScheme, scheme: Scheme, renamed: Mapping[str, str]
) -> tuple[int, ...]:
    """Return the id of each landmark of a changed scheme, allocating ids for new names.

    A name that was removed and is added again gets its former id, and so its labels.

    Parameters
    ----------
    database : Database
    old_scheme : StoredScheme
        The scheme and ids before the change.
    scheme : Scheme
        The scheme after the change.
    renamed : mapping
        The new name for each old name that was changed.
    """
    old_ids = old_scheme.ids_by_name
    ids = {name: landmark_id for name, landmark_id in old_ids.items() if name not in renamed}
    ids |= {new_name: old_ids[old_name] for old_name, new_name in renamed.items()}
    used_ids = set(old_scheme.ids)
    with database.transaction():
        for name, landmark_id in database.execute(
            "SELECT name, id FROM landmarks ORDER BY id DESC"
        ):
            if landmark_id not in used_ids:
                ids.setdefault(name, landmark_id)
        for name in scheme.landmarks:
            if name not in ids:
                ids[name] = database.insert_row("landmarks", name=name)
        for name in old_ids.keys() - scheme.index_by_name.keys() - renamed.keys():
            database.execute("UPDATE landmarks SET name = ? WHERE id = ?", name, old_ids[name])
    return tuple(ids[name] for name in scheme.landmarks)
