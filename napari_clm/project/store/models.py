"""Storage of the trained models in a project."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_clm.core.errors import ClmError
from napari_clm.core.progress import Progress, ignore_progress
from napari_clm.core.scheme_edits import rename_landmark
from napari_clm.project.records import StoredScheme
from napari_clm.project.store import keys
from napari_clm.project.store.database import Database, make_timestamp

if TYPE_CHECKING:
    from napari_clm.methods.model import Model

MODEL_NOT_FOUND = "That model is no longer in the project."


@dataclass(frozen=True)
class StoredModel:
    """The metadata of a stored model.

    Attributes
    ----------
    image_count : int
        The number of training images.
    error : float or None
        The mean error on held-out images, in `unit`.
    source_rater : str or None
        For an automatic model, the rater whose labels it is trained on.
    training_fingerprint : str or None
        For an automatic model, the fingerprint of its training data.
    """

    id: int
    name: str
    method: str
    settings: dict[str, Any]
    image_count: int
    error: float | None
    unit: str
    created: datetime
    source_rater: str | None
    training_fingerprint: str | None

    @property
    def is_automatic(self) -> bool:
        return self.source_rater is not None


class ModelRepository:
    """The named models of a project, and the automatic model of each rater."""

    def __init__(self, database: Database, get_stored_scheme: Callable[[], StoredScheme]) -> None:
        self._database = database
        self._get_stored_scheme = get_stored_scheme

    def list_models(self) -> list[StoredModel]:
        """List the models' metadata, oldest first."""
        rows = self._database.execute(
            "SELECT id, name, method, settings, image_count, error, unit, created, source_rater, "
            "training_fingerprint FROM models ORDER BY id"
        )
        return [_parse_model_row(*row) for row in rows]

    def get_model(self, model_id: int) -> StoredModel:
        for stored in self.list_models():
            if stored.id == model_id:
                return stored
        raise ClmError(MODEL_NOT_FOUND)

    def add_model(
        self, name: str, model: Model, progress: Progress = ignore_progress
    ) -> StoredModel:
        """Store `model` under `name`. Nothing is stored if `progress` cancels."""
        return self.get_model(self._insert(model, self._get_stored_scheme(), progress, name=name))

    def get_automatic(self, rater: str) -> StoredModel | None:
        """Return the metadata of the rater's automatic model."""
        return next((stored for stored in self.list_models() if stored.source_rater == rater), None)

    def set_automatic(
        self, rater: str, model: Model, stored_scheme: StoredScheme, fingerprint: str
    ) -> None:
        """Replace the rater's automatic model; `stored_scheme` gives the ids of its landmarks."""
        name = f"Automatic ({rater})"
        self._insert(
            model, stored_scheme, name=name, source_rater=rater, training_fingerprint=fingerprint
        )

    def load_model(self, model_id: int) -> Model:
        """Read a model, and give its landmarks their current names."""
        from napari_clm.io.model_file import deserialize_model

        sql = (
            "SELECT name, landmark_ids, file FROM models "
            "JOIN model_files ON model = id WHERE id = ?"
        )
        if not (rows := self._database.execute(sql, model_id)):
            raise ClmError(MODEL_NOT_FOUND)
        [(name, ids, file)] = rows
        model = deserialize_model(file, f"{self._database.path}, model {name!r}")
        return rename_model_landmarks(model, json.loads(ids), self._get_stored_scheme())

    def export_model(self, model_id: int, path: Path) -> None:
        from napari_clm.io.model_file import write_model

        write_model(self.load_model(model_id), path, inputs=[self._database.path])

    def rename_model(self, model_id: int, name: str) -> None:
        """Rename a model. An automatic model becomes a named one, which is not retrained."""
        if not name.strip():
            raise ClmError("A model needs a name.")
        sql = "UPDATE models SET name = ?, source_rater = NULL WHERE id = ?"
        self._database.execute(sql, name.strip(), model_id)

    def set_error(self, model_id: int, error: float, unit: str) -> None:
        sql = "UPDATE models SET error = ?, unit = ? WHERE id = ?"
        self._database.execute(sql, error, unit, model_id)

    def clear_errors(self) -> None:
        self._database.execute("UPDATE models SET error = NULL, unit = ''")

    def delete_model(self, model_id: int) -> None:
        self._database.execute("DELETE FROM models WHERE id = ?", model_id)

    @property
    def selected_model_id(self) -> int | None:
        """The id of the model that the user selected instead of the automatic one."""
        sql = "SELECT id FROM models WHERE id = ?"
        model_id: int | None = self._database.fetch_value(
            sql, self._database.get_preference(keys.SELECTED_MODEL_ID)
        )
        return model_id

    def select_model(self, model_id: int | None) -> None:
        if model_id is not None and self.get_model(model_id).is_automatic:
            model_id = None
        self._database.set_preference(keys.SELECTED_MODEL_ID, model_id)

    def _insert(
        self,
        model: Model,
        stored_scheme: StoredScheme,
        progress: Progress = ignore_progress,
        **columns: Any,
    ) -> int:
        from napari_clm.io.model_file import serialize_model

        file = serialize_model(model)
        with self._database.transaction():
            sql = "DELETE FROM models WHERE source_rater = ?"
            self._database.execute(sql, columns.get("source_rater"))
            model_id = self._database.insert_row(
                "models",
                method=model.method,
                settings=model.settings.model_dump_json(),
                image_count=len(model.training_images),
                unit="",
                created=make_timestamp(),
                landmark_ids=json.dumps(stored_scheme.ids_by_name),
                **columns,
            )
            self._database.insert_row("model_files", model=model_id, file=file)
            progress(1.0, "Saving")
        return model_id


def _parse_model_row(*row: Any) -> StoredModel:
    model_id, name, method, settings, image_count, error, unit, created, *automatic_fields = row
    settings, created = json.loads(settings), datetime.fromisoformat(created)
    return StoredModel(
        model_id, name, method, settings, image_count, error, unit, created, *automatic_fields
    )


def rename_model_landmarks(
    model: Model, ids_by_name: Mapping[str, int], stored_scheme: StoredScheme
) -> Model:
    """Return `model`, whose landmarks have `ids_by_name`, with the names in `stored_scheme`."""
    current = stored_scheme.names_by_id
    changes = {}
    for name in model.scheme.landmarks:
        if name in ids_by_name:
            reused = name in stored_scheme.scheme.index_by_name
            new = current.get(ids_by_name[name], f"{name} (removed)" if reused else name)
            if new != name:
                changes[name] = new
    if not changes:
        return model
    scheme = model.scheme
    for old in changes:  # Via temporary names, because two names may have been swapped.
        scheme = rename_landmark(scheme, old, f"\0{old}")
    for old, new in changes.items():
        taken = new in scheme.index_by_name
        scheme = rename_landmark(scheme, f"\0{old}", f"{new} (renamed)" if taken else new)
    names = dict(zip(model.scheme.landmarks, scheme.landmarks, strict=True))
    settings = model.settings.replace(
        landmarks=[names.get(name, name) for name in model.settings.landmarks],
        patch_sizes={names.get(k, k): size for k, size in model.settings.patch_sizes.items()},
    )
    return model.replace(scheme=scheme, settings=settings)
