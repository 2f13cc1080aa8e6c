"""Generate the screenshots of the README and the docs from the sample data.

xvfb-run -a -s "-screen 0 1366x768x24" python scripts/make_pictures.py [NAME ...]

A NAME is the stem of a file in docs/images. Without one, all are generated.
"""

import argparse
import os
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import napari
from PIL import Image, ImageQt
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QWidget

from napari_clm.io.sample import copy_sample_data
from napari_clm.ui.dock import Dock
from napari_clm.ui.launch import hide_napari_docks, open_dock
from napari_clm.ui.tabs import Tab
from napari_clm.ui.widgets.zoom_checkbox import ZoomToLandmarksCheckBox

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "docs" / "images"
PICTURE_NAMES = (
    *("workbench", "annotate", "measures", "results", "patches"),
    *("search", "modes", "cascade", "subsets", "volumes"),
)
WINDOW_SIZE = (1366, 740)
ANIMATION_SIZE = (888, 481)
GRAY_LEVELS = range(0, 256, 4)
SETTLE_MS = 400
STEP_MS, HOLD_MS = 450, 1800
OVERVIEW_ZOOM_RATIO = 0.7  # The first screenshot's zoom, relative to "Close up".
PLACED_LANDMARKS = ("left_ventricle_1", "left_ventricle_2", "left_ventricle_3")
START_OFFSET = (7, -6)  # Pixels from the ground truth.


def capture_screenshot(dock: Dock, widget: QWidget | None = None) -> Image.Image:
    for _ in range(2):  # Results start timers, and timers start jobs.
        dock.workbench.jobs.wait_until_idle()
        dock.workbench.messages.show_message("")
        QTest.qWait(SETTLE_MS)
    return ImageQt.fromqpixmap((widget or dock.window()).grab()).convert("RGB")


def quantize_image(image: Image.Image) -> Image.Image:
    """Quantize to 256 colors: `GRAY_LEVELS` for smooth tissue, the rest for thin colored lines."""
    palette_image = image.quantize(256 - len(GRAY_LEVELS), Image.Quantize.MAXCOVERAGE, kmeans=1)
    palette_image.putpalette(
        [gray for gray in GRAY_LEVELS for _ in "RGB"] + (palette_image.getpalette() or [])
    )
    return image.quantize(palette=palette_image, dither=Image.Dither.NONE)


def save_screenshot(dock: Dock, name: str, widget: QWidget | None = None) -> None:
    quantize_image(capture_screenshot(dock, widget)).save(
        OUTPUT_DIRECTORY / f"{name}.png", optimize=True
    )


def show_image(dock: Dock, name: str) -> None:
    session = dock.workbench.session
    session.navigator.show_image(
        next(image.id for image in session.navigator.images if image.name == name)
    )
    dock.workbench.jobs.wait_until_idle()


def open_page(dock: Dock, tab: Tab, name: str) -> Any:
    widget = dock.open_tab(tab)
    widget.findChild(ZoomToLandmarksCheckBox).setChecked(True)
    widget.pages.open_page(getattr(widget, name))
    dock.workbench.jobs.wait_until_idle()
    return getattr(widget, name)


def train_model(dock: Dock, method: str, **settings: int) -> None:
    tab = dock.open_tab(Tab.TRAIN)
    tab.settings_model.select_method(method)
    tab.settings_model.update_settings(**settings)
    tab.train_method(method)
    dock.workbench.jobs.wait_until_idle()


def capture_annotate_tab(dock: Dock) -> None:
    """Capture the initial proposal, the proposal with three placed points, and the measurements."""
    tab, session = dock.open_tab(Tab.ANNOTATE), dock.workbench.session

    def hover_landmark(name: str) -> None:
        session.editor.select_landmark(session.scheme.index_by_name[name])
        dock.workbench.canvas.tool.on_hover(session.editor.points[session.editor.selected_index])

    hover_landmark("left_ventricle_1")
    save_screenshot(dock, "workbench")
    dock.workbench.viewer.scene.camera.zoom /= OVERVIEW_ZOOM_RATIO
    for landmark_index in session.scheme.get_indices(PLACED_LANDMARKS).tolist():
        tab.editor.move_landmark(landmark_index, session.editor.points[landmark_index])
    hover_landmark("left_lentiform_3")
    save_screenshot(dock, "annotate")
    tab.show_page(tab.measurements)
    save_screenshot(dock, "measures")
    tab.show_page(tab.landmark_list)
    for _ in PLACED_LANDMARKS:
        session.editor.undo()


def capture_results_tab(dock: Dock) -> None:
    tab = dock.open_tab(Tab.RESULTS)
    tab.open_page(tab.accuracy)
    tab.accuracy.toggle_model("clm")
    tab.accuracy.folds.setValue(3)
    tab.accuracy.run.click()
    dock.workbench.jobs.wait_until_idle()
    tab.accuracy.errors.worst.selectRow(0)
    dock.workbench.jobs.wait_until_idle()
    open_page(dock, Tab.TRAIN, "models")  # Enables "Close up".
    dock.open_tab(Tab.RESULTS)
    save_screenshot(dock, "results")


def capture_patches_page(dock: Dock) -> None:
    patches = open_page(dock, Tab.TRAIN, "patches")
    patches.tree.select_landmark("right_ventricle_1")
    patches.suggest_panel.button.click()
    save_screenshot(dock, "patches")
    patches.suggest_panel.restore_button.click()


def capture_search_animation(dock: Dock) -> None:
    search = open_page(dock, Tab.INSPECT, "search")
    search.run_search(search.compute_initial_points() + START_OFFSET)
    dock.workbench.jobs.wait_until_idle()
    assert not search.steps[-1].review, "the search is meant to converge"
    frames = []
    for step in range(len(search.steps) + 1):  # The last again, without its templates.
        search.templates.setChecked(step < len(search.steps))
        search.player.slider.setValue(step)
        frames.append(
            quantize_image(
                capture_screenshot(dock).resize(ANIMATION_SIZE, Image.Resampling.LANCZOS)
            )
        )
    durations = [HOLD_MS // 2, *[STEP_MS] * (len(frames) - 2), HOLD_MS]
    frames[0].save(
        OUTPUT_DIRECTORY / "search.gif",
        save_all=True,
        append_images=frames[1:],
        duration=durations,
        loop=0,
    )


def capture_modes_page(dock: Dock) -> None:
    modes = open_page(dock, Tab.INSPECT, "modes")
    modes.kind.setCurrentText("Joint")
    modes.kind.activated.emit(modes.kind.currentIndex())
    save_screenshot(dock, "modes")


def capture_cascade_page(dock: Dock) -> None:
    cascade = open_page(dock, Tab.INSPECT, "cascade")
    save_screenshot(dock, "cascade")
    screenshot = capture_screenshot(dock, cascade)
    plots = screenshot.crop((0, cascade.scatter.y(), *screenshot.size))
    quantize_image(plots).save(OUTPUT_DIRECTORY / "subsets.png", optimize=True)


def capture_brain_sample(dock: Dock, names: set[str], directory: Path) -> None:
    """Capture the pictures of the 2-D sample that `names` lists, and those made with them."""
    dock.workbench.open_project(copy_sample_data(directory))
    dock.workbench.jobs.wait_until_idle()
    show_image(dock, "brain_50.tif")
    open_page(dock, Tab.TRAIN, "patches")
    dock.workbench.viewer.scene.camera.zoom *= OVERVIEW_ZOOM_RATIO
    if names & {"workbench", "annotate", "measures"}:
        capture_annotate_tab(dock)
    if "results" in names:
        capture_results_tab(dock)
    show_image(dock, "brain_01.tif")
    if "patches" in names:
        capture_patches_page(dock)
    if names & {"search", "modes"}:
        train_model(dock, "clm", levels=3, resolution=128, reach=3)
        capture_search_animation(dock)
        capture_modes_page(dock)
    if names & {"cascade", "subsets"}:
        train_model(dock, "cascade")
        show_image(dock, "brain_50.tif")
        capture_cascade_page(dock)


def capture_volume_sample(dock: Dock, directory: Path) -> None:
    """Capture the proposal on the first unlabeled head, with one point placed and selected."""
    dock.workbench.open_project(copy_sample_data(directory, volumes=True))
    dock.workbench.jobs.wait_until_idle()
    editor = dock.open_tab(Tab.ANNOTATE).editor
    editor.move_landmark(0, editor.points[0])
    editor.focus_landmark(0)
    dock.workbench.canvas.image_layer.fit_view()
    save_screenshot(dock, "volumes")


def main() -> None:
    parser = argparse.ArgumentParser(description="Generate the screenshots in docs/images.")
    parser.add_argument("names", nargs="*", choices=PICTURE_NAMES)
    names = set(parser.parse_args().names or PICTURE_NAMES)
    os.environ["LOGNAME"] = "demo"  # The rater's name, which the dock shows.
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    with TemporaryDirectory() as temporary_directory:
        os.environ["NAPARI_CLM_STATE_DIRECTORY"] = temporary_directory  # The recent projects.
        viewer = napari.Viewer(title="napari-clm", show=False)
        dock = open_dock(viewer)
        hide_napari_docks(dock)
        viewer.show()
        dock.window().resize(*WINDOW_SIZE)
        if names - {"volumes"}:
            capture_brain_sample(dock, names, Path(temporary_directory, "sample"))
        if "volumes" in names:
            capture_volume_sample(dock, Path(temporary_directory, "heads"))
        dock.workbench.close_project()
    viewer.close()


if __name__ == "__main__":
    main()
