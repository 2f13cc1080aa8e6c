"""Open and close projects, and own the objects that outlive them."""

import os
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from psygnal import Signal
from qtpy import QtCore
from qtpy.QtWidgets import QFileDialog, QWidget

from napari_clm.api.file_opening import find_project_image, find_study_directory, is_landmark_file
from napari_clm.api.opening import OpenedProject, open_project
from napari_clm.api.volume_mode import VolumeModeRequiredError
from napari_clm.core.errors import ClmError
from napari_clm.core.progress import Progress
from napari_clm.project.location import PROJECT_SUFFIX, find_project
from napari_clm.project.precompile import precompile_kernels
from napari_clm.project.session import Session
from napari_clm.project.volume_mode import VolumeMode
from napari_clm.ui import recent
from napari_clm.ui.layers.canvas import Canvas
from napari_clm.ui.messages import Messages
from napari_clm.ui.tabs import ActiveTab
from napari_clm.ui.widgets.job_runner import create_job_runner
from napari_clm.ui.widgets.volume_mode_dialog import VolumeModeDialog

if TYPE_CHECKING:
    from napari.components import ViewerModel

    from napari_clm.methods.model import Model

MODEL_SUFFIX = ".clm"
POLL_INTERVAL_MS = 2_000  # Between checks for another window's changes.


class Workbench:
    """The state of one dock. Views never receive it, only the parts that they use.

    Attributes
    ----------
    session : Session or None
        None while no project is open.
    session_changed : Signal
        Emitted after a session has started, and with `session` None just before it is closed.
    tab_changed : Signal
        Emitted before the views are notified by `ActiveTab.changed`.
    """

    session_changed = Signal()
    tab_changed = Signal()

    def __init__(self, viewer: ViewerModel, dock: QWidget) -> None:
        self.viewer = viewer
        self.session: Session | None = None
        self.messages = Messages()
        self.active_tab = ActiveTab(self._on_tab_changed)
        self.canvas = Canvas(viewer, self.active_tab, self.messages, dock)
        self._dock = dock
        self._precompiled_ndims: set[int] = set()
        self.jobs = create_job_runner(dock)
        self.jobs.failed.connect(self.messages.show_warning)
        self._poll_timer = QtCore.QTimer(dock, interval=POLL_INTERVAL_MS)
        self._poll_timer.timeout.connect(self.poll_external_changes)
        self._poll_timer.start()
        dock.destroyed.connect(lambda: self._on_dock_destroyed())

    def open_project(
        self,
        path: Path | str,
        volume_mode: VolumeMode | str | None = None,
        on_opened: Callable[[], None] | None = None,
    ) -> None:
        """Open `path` in a job. On failure the open project stays open.

        Parameters
        ----------
        path
            A directory or a project file; an image, which opens its directory; or a model or
            landmark file, which is imported. Without a project, the latter opens its directory.
        volume_mode
            That of `api.opening.open_project`. If it is required, a dialog asks.
        on_opened
            Called once the project is open.
        """
        path, image_directory = Path(path), None
        if (volume_layer := self.canvas.volume_layer) and volume_layer.is_rendering:
            # Now, since napari crashes if Points layers are removed and added in one event.
            volume_layer.toggle_rendering()
        with self.messages.catch_errors():
            if path.is_file() and path.suffix.lower() == MODEL_SUFFIX:
                self._read_model(path)
                return
            if self.session and path.is_file() and is_landmark_file(path):
                from napari_clm.ui.import_export import open_import_dialog

                open_import_dialog(self._dock, self.session, self.canvas, self.messages, [path])
                return
            if path.is_file() and not find_project(path):
                path, on_opened = find_study_directory(path), partial(self._show_file, path)
            if path.is_dir() and not os.access(path, os.W_OK) and not find_project(path):
                title = "This folder is read-only. Where shall its project be kept?"
                name, _ = QFileDialog.getSaveFileName(
                    self._dock, title, str(Path.home() / path.name), f"Project (*{PROJECT_SUFFIX})"
                )
                if name:
                    path, image_directory = (
                        Path(name.removesuffix(PROJECT_SUFFIX) + PROJECT_SUFFIX),
                        path,
                    )
            self._submit_opening(path, image_directory, on_opened, volume_mode)

    def close_project(self) -> None:
        """Cancel all jobs and, if a project is open, destroy its views and close it."""
        session, self.session = self.session, None
        if session is not None:
            self.session_changed.emit()  # Hiding a view commits the text that is being typed.
        self.jobs.cancel()
        if session is not None:
            session.close()
            self.active_tab.changed.disconnect()
            self.canvas.detach_session()

    def poll_external_changes(self) -> None:
        """Load what another window has stored. A locked file is retried at the next poll."""
        with suppress(ClmError):
            if self.session:
                self.session.load_external_changes()

    def close(self) -> None:
        """Close the project and release the viewer, whose window may outlive the dock."""
        self._poll_timer.stop()
        self.close_project()
        self.canvas.close()

    def _submit_opening(
        self,
        path: Path,
        image_directory: Path | None,
        on_opened: Callable[[], None] | None,
        volume_mode: VolumeMode | str | None,
    ) -> None:
        def try_opening(progress: Progress) -> OpenedProject | None:
            try:
                return open_project(path, image_directory, progress, volume_mode)
            except VolumeModeRequiredError:
                return None

        def on_success(opened: OpenedProject | None) -> None:
            if opened is None:
                resubmit = partial(self._submit_opening, path, image_directory, on_opened)
                VolumeModeDialog(self._dock, (image_directory or path).name, resubmit).open()
            else:
                self._on_opened(opened)
                if on_opened:
                    on_opened()

        self.jobs.submit(f"Opening {path.name}", try_opening, on_success, key="opening")

    def _show_file(self, file: Path) -> None:
        """Show the image in `file`, if the project has it."""
        assert self.session is not None
        navigator = self.session.navigator
        if image := find_project_image(navigator.images, file) or find_project_image(
            navigator.list_all_images(), file
        ):
            navigator.show_image(image.id)

    def _read_model(self, path: Path) -> None:
        """Read a model in a job, and import it. Without a project, ask for the images first."""
        from napari_clm.io.model_file import read_model
        from napari_clm.ui.import_export.model_dialog import open_model_import

        def import_model(model: Model) -> None:
            if self.session is not None:
                open_model_import(self._dock, self.session, self.messages, model, path)
            elif directory := QFileDialog.getExistingDirectory(
                self._dock, f"Open a folder of images for {path.name}"
            ):
                is_new_3d = model.scheme.ndim == 3 and not find_project(Path(directory))
                mode = VolumeMode.VOLUMES if is_new_3d else None
                self.open_project(directory, mode, partial(import_model, model))

        self.jobs.submit(f"Reading {path.name}", lambda _: read_model(path), import_model)

    def _on_tab_changed(self) -> None:
        self.canvas.sync_with_tab()
        self.tab_changed.emit()

    def _on_dock_destroyed(self) -> None:
        """Close the project without notifying the widgets, which no longer exist."""
        self.jobs.changed.block()
        self.jobs.failed.block()
        self.jobs.cancel()
        self.canvas.disconnect_viewer()
        session, self.session = self.session, None
        if session is not None:
            session.events.disconnect()
            session.close()

    def _on_opened(self, opened: OpenedProject) -> None:
        self.close_project()
        self.messages.show_message("")
        session, warnings = opened.start_session(self.jobs)
        self.session = session
        recent.add_path("projects", session.data.path)
        self.canvas.attach_session(session)  # First, since the views draw over the image.
        self.session_changed.emit()
        self.canvas.guard.select_own_layer()
        if warnings:
            self.messages.show_warning("\n".join(warnings))
        if opened.external_edits and not session.repeats.current:
            from napari_clm.ui.import_export.external_edits import prompt_external_edits

            prompt_external_edits(self._dock, session, self.messages, list(opened.external_edits))
        # A project with a model, or with labels to train on, compiles the kernels by using them.
        ndim, models = session.scheme.ndim, session.models
        if not (ndim in self._precompiled_ndims or models.has_model or models.is_retraining):
            task = partial(precompile_kernels, ndim=ndim)
            self.jobs.submit(
                "Warming up", task, lambda _: self._precompiled_ndims.add(ndim), quiet=True
            )
