"""The dialog that asks for an output file."""

import re
from pathlib import Path

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_clm.ui.widgets.controls import confirm_action

INVALID_FILE_NAME_CHARACTERS = re.compile(r'[\\/:*?"<>|]')


def prompt_save_path(
    parent: QWidget, directory: Path, title: str, name: str, types: dict[str, str]
) -> Path | None:
    """Ask for an output path, and return None if the user cancels.

    `directory` and `name` form the default path. `types` maps each file type's description to its
    suffix; the selected suffix is appended if the entered name has none of them.
    """
    filters = {f"{description} (*{suffix})": suffix for description, suffix in types.items()}
    default_path = str(directory / INVALID_FILE_NAME_CHARACTERS.sub("-", name))
    entered_path, selected_filter = QFileDialog.getSaveFileName(
        parent, title, default_path, ";;".join(filters)
    )
    if not entered_path or entered_path.lower().endswith(tuple(filters.values())):
        return Path(entered_path) if entered_path else None
    path = Path(entered_path + filters[selected_filter])
    # The dialog confirmed overwriting only for the name without the suffix.
    return None if path.exists() and not confirm_action(parent, f"Replace {path.name}?") else path
