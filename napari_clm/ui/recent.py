"""The user's recently used projects and models."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Literal

from platformdirs import user_state_path

STATE_DIRECTORY_VARIABLE = "NAPARI_CLM_STATE_DIRECTORY"
MAX_PATH_COUNT = 8

type PathKind = Literal["projects", "models"]


def list_paths(kind: PathKind) -> list[Path]:
    """List the paths of `kind` that exist, most recent first."""
    return [path for path in _read_paths(kind) if os.path.exists(path)]  # noqa: PTH110


def add_path(kind: PathKind, path: Path) -> None:
    """Make `path` the most recent of `kind`. A list that cannot be written is left as it is."""
    paths = list(dict.fromkeys([path.absolute(), *_read_paths(kind)]))[:MAX_PATH_COUNT]
    with suppress(OSError):
        (list_path := _get_list_path(kind)).parent.mkdir(parents=True, exist_ok=True)
        list_path.write_text(json.dumps(list(map(str, paths))), encoding="utf-8")


def _read_paths(kind: PathKind) -> list[Path]:
    try:
        return list(map(Path, json.loads(_get_list_path(kind).read_text(encoding="utf-8"))))
    except OSError, ValueError, TypeError:
        return []


def _get_list_path(kind: PathKind) -> Path:
    directory = os.environ.get(STATE_DIRECTORY_VARIABLE)
    return Path(directory or user_state_path("napari-clm", appauthor=False), f"recent-{kind}.json")
