"""The Annotate tab's empty state, and the commands that open a project."""

from functools import partial
from pathlib import Path
from typing import Protocol

from qtpy.QtWidgets import QFileDialog, QWidget

from napari_clm.project.location import DEFAULT_PROJECT_NAME
from napari_clm.ui import recent
from napari_clm.ui.messages import Messages
from napari_clm.ui.widgets.controls import (
    SPACING,
    ActionButton,
    Menu,
    create_column,
    create_label,
    create_row,
)

WELCOME_TEXT = (
    "Open a folder of images, name your landmarks and mark one image. From then on a model "
    "learns from each image that you accept, and proposes the next.\n\n"
    "Your work is saved as you go. The images are never changed."
)
HINT_TEXT = (
    "You can also drop a folder, an image or a model here. For images that are open in napari, "
    "use Layers ▸ Annotate."
)


class OpenProject(Protocol):
    """`Workbench.open_project`."""

    def __call__(self, path: Path, volume_mode: str | None = None) -> None: ...


def prompt_open_directory(parent: QWidget, open_project: OpenProject) -> None:
    """Ask for a directory of images, and open it unless the dialog is cancelled."""
    if directory := QFileDialog.getExistingDirectory(parent, "Open a folder of images"):
        open_project(Path(directory))


def prompt_import_model(parent: QWidget, open_project: OpenProject) -> None:
    """Ask for a model file, and import it unless the dialog is cancelled."""
    if name := QFileDialog.getOpenFileName(parent, "Import a model", "", "Model (*.clm)")[0]:
        open_project(Path(name))


def add_recent_projects(menu: Menu, open_project: OpenProject) -> None:
    """Add an item to `menu` for each recently opened project."""
    paths = recent.list_paths("projects")
    for path in paths:
        title = path.parent if path.name == DEFAULT_PROJECT_NAME else path
        menu.add_item(str(title), partial(open_project, path))
    if not paths:
        menu.add_item("No project has been opened yet", lambda: None, enabled=False)


def open_sample(open_project: OpenProject, volumes: bool = False) -> None:
    """Open the user's copy of the 2-D sample, or with `volumes` the 3-D one."""
    from napari_clm.io.sample import copy_sample_data

    open_project(copy_sample_data(volumes=volumes))


class WelcomePage(QWidget):
    """An introduction, with buttons that open a directory, a project, a model or a sample."""

    def __init__(self, messages: Messages, open_project: OpenProject) -> None:
        super().__init__()
        self.open_button = ActionButton(
            messages,
            "Open a folder of images…",
            partial(prompt_open_directory, self, open_project),
            primary=True,
        )
        self.sample_button = ActionButton(
            messages, "Try the sample", partial(open_sample, open_project)
        )
        self.volume_sample_button = ActionButton(
            messages, "Try the 3-D sample", partial(open_sample, open_project, volumes=True)
        )
        self.model_button = ActionButton(
            messages,
            "Start from a model…",
            partial(prompt_import_model, self, open_project),
            "Choose a .clm file and then your images. It proposes from the first image.",
        )
        self.recent_menu = Menu(
            self, messages, lambda menu: add_recent_projects(menu, open_project)
        )
        self.recent_button = self.recent_menu.create_button("Recent projects")
        self.recent_button.setSizePolicy(self.model_button.sizePolicy())
        layout = create_column(
            create_label(WELCOME_TEXT),
            self.open_button,
            create_row(self.recent_button, self.model_button),
            create_row(self.sample_button, self.volume_sample_button),
            create_label(HINT_TEXT, muted=True),
            None,
        )
        layout.setContentsMargins(0, SPACING, 0, 0)
        self.setLayout(layout)
