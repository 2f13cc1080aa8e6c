"""Locate a project file."""

from pathlib import Path

from napari_clm.core.errors import FileError

PROJECT_SUFFIX = ".clmproj"
DEFAULT_PROJECT_NAME = f"project{PROJECT_SUFFIX}"


def find_project(path: Path) -> Path | None:
    """Return the project file that `path` is or contains, or None.

    Raises `FileError` if a directory has several projects and none has the default name.
    """
    if not path.is_dir():
        return path if path.suffix.lower() == PROJECT_SUFFIX else None
    if (path / DEFAULT_PROJECT_NAME).is_file():
        return path / DEFAULT_PROJECT_NAME
    candidates = sorted(path.glob(f"[!.]*{PROJECT_SUFFIX}"))
    if len(candidates) > 1:
        raise FileError(
            path, f"holds {len(candidates)} projects; name the {PROJECT_SUFFIX} file that you mean"
        )
    return candidates[0] if candidates else None
