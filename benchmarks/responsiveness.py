"""Latency of the Annotate tab. Requires a display."""

import shutil
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.common import get_data_directory, with_outlines
from napari_clm.api.data import load
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from napari_clm.ui.tabs import Tab

TRAINING_IMAGE_COUNT, TIMED_IMAGE_COUNT = 5, 7  # Images.
LARGE_PROJECT_IMAGE_COUNT = 10_000
VOLUME_SHAPE, SLICE_STEP_COUNT = (300, 512, 512), 40


class Window:
    """A napari window with the dock, for timing."""

    def __init__(self) -> None:
        import napari
        from qtpy.QtWidgets import QOpenGLWidget

        from napari_clm.ui.launch import hide_napari_docks, open_dock

        self.viewer = napari.Viewer()
        self.dock = dock = open_dock(self.viewer)
        hide_napari_docks(dock)
        dock.window().resize(1366, 740)
        self.workbench = dock.workbench
        self._canvas: Any = dock.window().findChild(QOpenGLWidget)

    def measure_milliseconds(self, action: Callable[[], object]) -> float:
        """Return the time for `action` and a repaint of the window."""
        from qtpy.QtWidgets import QApplication

        QApplication.processEvents()
        start_time = time.perf_counter()
        action()
        self._canvas.window().repaint()
        return 1000 * (time.perf_counter() - start_time)

    def open_project(self, directory: Path, volume_mode: str | None = None) -> Session:
        """Open `directory`, and return its session without waiting for background jobs."""
        self.workbench.open_project(directory, volume_mode)
        while self.workbench.jobs.is_running("opening"):
            time.sleep(0.002)
            self.workbench.jobs.process_events()
        assert self.workbench.session is not None
        return self.workbench.session

    def close_project(self) -> None:
        self.workbench.jobs.cancel()
        self.workbench.jobs.wait_until_idle()
        self.workbench.close_project()


def time_corrections(window: Window, name: str, directory: Path) -> tuple[float, float]:
    """Return median milliseconds for accept-and-next, and for one step of a drag."""
    dataset = load(get_data_directory(name) / "train")
    examples = {
        example.source.name: example
        for example in dataset.examples[: TRAINING_IMAGE_COUNT + TIMED_IMAGE_COUNT + 1]
    }
    for image in examples:
        shutil.copyfile(get_data_directory(name) / "train" / image, directory / image)
    session = window.open_project(directory)
    training_labels = {
        image.id: examples[image.name].landmarks
        for image in session.navigator.images[:TRAINING_IMAGE_COUNT]
    }
    session.data.import_labels(training_labels, with_outlines(name, dataset.scheme))
    session.navigator.show_image(session.navigator.images[TRAINING_IMAGE_COUNT].id)
    tab: Any = window.dock.open_tab(Tab.ANNOTATE)
    accept_times, drag_times, tool = [], [], tab.tool
    for _ in range(TIMED_IMAGE_COUNT):
        session.jobs.wait_until_idle()
        tool.on_press(point := session.editor.points[0])
        drag_times += [
            window.measure_milliseconds(lambda p=point + step: tool.on_drag(p))
            for step in (20, 25, 30)
        ]
        tool.on_release(point + 5)
        session.jobs.wait_until_idle()
        accept_times.append(window.measure_milliseconds(tab.run_primary_action))
        assert session.proposals.current is not None
    window.close_project()
    return median(accept_times), median(drag_times)


def time_project_opening(window: Window, directory: Path) -> tuple[float, float]:
    """Return milliseconds to open a large directory when new, and when fully labeled."""
    Image.new("L", (64, 64)).save(first_path := directory / "0.png")
    for number in range(1, LARGE_PROJECT_IMAGE_COUNT):
        shutil.copyfile(first_path, directory / f"{number}.png")
    new_project_ms = window.measure_milliseconds(lambda: window.open_project(directory))
    window.close_project()
    with Project.open(directory) as project:
        session = Session(project, JobRunner())
        landmarks = Landmarks.at(np.random.default_rng(0).uniform(0, 63, (19, 2)))
        scheme = Scheme(landmarks=tuple(map(str, range(19))))
        session.data.import_labels(dict.fromkeys(session.navigator.images_by_id, landmarks), scheme)
        session.jobs.cancel()
        session.jobs.wait_until_idle()
        project.update_file_digests()
    labeled_project_ms = window.measure_milliseconds(lambda: window.open_project(directory))
    window.close_project()
    return new_project_ms, labeled_project_ms


def time_slice_steps(window: Window, directory: Path) -> dict[str, tuple[float, float]]:
    """Return median milliseconds for a slice step in a CT-sized volume: the dock's, and napari's.

    The keys are the planes. Each plane is in the large pane, with 45 landmarks in the volume.
    """
    import nibabel

    from napari_clm.ui.layers.slice_geometry import Plane

    rng = np.random.default_rng(0)
    voxels = rng.integers(-1000, 1000, VOLUME_SHAPE, dtype=np.int16)
    nibabel.save(nibabel.Nifti1Image(voxels.T, np.diag([-0.7, -0.7, 1, 1])), directory / "ct.nii")

    def measure_steps(step_slice: Callable[[], None]) -> float:
        return median(window.measure_milliseconds(step_slice) for _ in range(SLICE_STEP_COUNT))

    session = window.open_project(directory, "volumes")
    volume_layer: Any = window.workbench.canvas.volume_layer
    points = volume_layer.view.grid.to_world(rng.uniform(0.3, 0.7, (45, 3)) * VOLUME_SHAPE)
    session.data.set_scheme(Scheme(landmarks=tuple(map(str, range(len(points)))), ndim=3))
    session.editor.set_landmarks(Landmarks.at(points))
    session.jobs.wait_until_idle()
    dock_times = []
    for plane in Plane:
        volume_layer.set_main_plane(plane)
        dock_times.append(
            measure_steps(lambda: (volume_layer.step_slice(1), volume_layer.repaint()))
        )
    window.close_project()
    layer, dims, times = window.viewer.add_image(voxels), window.viewer.dims, {}
    for axis, (plane, dock_ms) in enumerate(zip(Plane, dock_times, strict=True)):
        dims.order = (axis, *(other for other in range(3) if other != axis))
        window.viewer.reset_view()
        bare_ms = measure_steps(lambda a=axis: dims.set_current_step(a, dims.current_step[a] + 1))
        times[plane.value.lower()] = (dock_ms, bare_ms)
    window.viewer.layers.remove(layer)
    return times


def main() -> None:
    get_data_directory("ceph")
    window = Window()
    for name, target in (("ceph", " (target 150)"), ("chest", "")):
        with TemporaryDirectory() as directory:
            accept_ms, drag_ms = time_corrections(window, name, Path(directory))
        print(
            f"{name}: accept and next {accept_ms:.0f} ms{target}; a step of a drag {drag_ms:.0f} ms"
        )
    with TemporaryDirectory() as directory:
        new_project_ms, labeled_project_ms = time_project_opening(window, Path(directory))
    print(
        f"{LARGE_PROJECT_IMAGE_COUNT:,} images open in {labeled_project_ms:.0f} ms (target 2000); "
        f"when new, {new_project_ms:.0f} ms"
    )
    with TemporaryDirectory() as directory:
        slice_times = time_slice_steps(window, Path(directory))
    for plane, (dock_ms, bare_ms) in slice_times.items():
        print(
            f"{plane} slice step {dock_ms:.0f} ms; napari alone {bare_ms:.0f} ms; "
            f"ratio {dock_ms / bare_ms:.2f} (target 2)"
        )
    window.viewer.close()


if __name__ == "__main__":
    main()
