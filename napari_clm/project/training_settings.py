"""Each method's training settings, as a project stores them.

Landmarks are stored by id, so that the settings follow renamings.
"""

from pydantic import ValidationError

from napari_clm.core.errors import FileError, format_validation_error
from napari_clm.methods.registry import get_method
from napari_clm.methods.settings import Settings
from napari_clm.project.store import Project, keys


def load_training_settings(project: Project, method: str) -> Settings:
    """Return the settings of `method`, without the landmarks that have been removed."""
    names = project.stored_scheme.names_by_id
    fields = dict(project.get_preference(keys.METHOD_SETTINGS.format(method), {}))
    sizes, landmark_ids = fields.get("patch_sizes", []), fields.get("landmarks", [])
    fields["patch_sizes"] = {names[key]: size for key, size in sizes if key in names}
    fields["landmarks"] = [names[key] for key in landmark_ids if key in names]
    try:
        return get_method(method).get_settings_class().model_validate(fields)
    except ValidationError as error:
        problem = f"holds an invalid setting of {method}: {format_validation_error(error)}"
        raise FileError(project.path, problem) from error


def save_training_settings(project: Project, method: str, settings: Settings) -> None:
    """Store `settings` for `method` alone."""
    settings.validate_for_scheme(project.scheme)
    ids = project.stored_scheme.ids_by_name
    fields = settings.model_dump(mode="json")
    fields["patch_sizes"] = [(ids[name], size) for name, size in settings.patch_sizes.items()]
    fields["landmarks"] = [ids[name] for name in settings.landmarks]
    project.set_preference(keys.METHOD_SETTINGS.format(method), fields)
