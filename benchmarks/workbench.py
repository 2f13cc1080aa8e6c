"""Latency of the Train and Inspect tabs on `chest` (166 landmarks). Requires a display."""

import shutil
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from benchmarks.common import get_data_directory, measure_seconds, with_outlines

MAX_REPAINT_RATIO = 2.0
MAX_STALL_MS = 100
STEP_COUNT = 15
TICK_MS, SETTLE_MS = 5, 500


def time_step_and_repaint(dock: Any, step: Callable[[], object]) -> tuple[float, float]:
    """Return median seconds for `step` plus a repaint, and for a repaint alone, interleaved."""
    from qtpy.QtWidgets import QApplication, QOpenGLWidget

    canvas = dock.window().findChild(QOpenGLWidget)

    def time_with_repaint(change: Callable[[], object]) -> float:
        return measure_seconds(lambda: (change(), canvas.update(), QApplication.processEvents()))

    times = [(time_with_repaint(step), time_with_repaint(lambda: None)) for _ in range(STEP_COUNT)]
    return median(pair[0] for pair in times), median(pair[1] for pair in times)


def measure_max_stall(workbench: Any, start_training: Callable[[], object]) -> float:
    """Return the longest interval between timer ticks during training, in seconds."""
    from qtpy.QtCore import QEventLoop, QTimer
    from qtpy.QtTest import QTest

    QTest.qWait(SETTLE_MS)  # Exclude the tab's pending repaints from the measurement.
    previous_model, tick_times, loop = (
        workbench.session.models.current,
        [time.perf_counter()],
        QEventLoop(),
    )

    def on_tick() -> None:
        tick_times.append(time.perf_counter())
        model = workbench.session.models.current
        if (model is not None and model is not previous_model) or not workbench.jobs.active:
            loop.quit()

    timer = QTimer(interval=TICK_MS)
    timer.timeout.connect(on_tick)
    timer.start()
    start_training()
    loop.exec()
    timer.stop()
    workbench.jobs.cancel()  # Skip the held-out evaluation, which repeats the same training.
    workbench.jobs.wait_until_idle()
    return float(np.diff(tick_times).max())


def report_slider(dock: Any, title: str, set_value: Callable[[Any], object], values: Any) -> None:
    dock.workbench.jobs.wait_until_idle()
    value_cycle = cycle(values)
    step_seconds, repaint_seconds = time_step_and_repaint(
        dock, lambda: set_value(next(value_cycle))
    )
    print(
        f"{title:<44} {1000 * step_seconds:5.0f} ms, "
        f"bare repaint {1000 * repaint_seconds:3.0f} ms: "
        f"{step_seconds / repaint_seconds:.2f}x (target {MAX_REPAINT_RATIO:g}x)"
    )


def run_benchmarks(dock: Any) -> None:
    from napari_clm.ui.tabs import Tab

    workbench = dock.workbench
    for method in ("mr-clm", "clm", "cascade"):
        train_tab = dock.open_tab(Tab.TRAIN)
        workbench.jobs.wait_until_idle()
        stall = measure_max_stall(workbench, train_tab.buttons[method].click)
        print(
            f"{method + ': longest stall in training':<44} {1000 * stall:5.0f} ms "
            f"(target {MAX_STALL_MS} ms)"
        )
        train_tab.settings_model.select_method(method)
        size_slider = train_tab.patches.sizes.sliders["size"]
        report_slider(
            dock,
            f"{method}: patch size",
            partial(setattr, size_slider, "value"),
            np.arange(0.8, 1.5, 0.1),
        )
        size_slider.value = 1
        train_tab.settings_model.commit_pending()

        inspect_tab = dock.open_tab(Tab.INSPECT)
        inspect_tab.pages.open_page(inspect_tab.search)
        workbench.jobs.wait_until_idle()
        step_slider = inspect_tab.search.player.slider
        steps = range(1, step_slider.maximum() + 1)
        for responses in (False, True):
            inspect_tab.search.responses.setChecked(responses)
            title = f"{method}: search step{', with responses' * responses}"
            report_slider(dock, title, step_slider.setValue, steps)
        inspect_tab.pages.open_page(inspect_tab.modes)
        report_slider(
            dock,
            f"{method}: mode",
            partial(setattr, inspect_tab.modes.sliders[0], "value"),
            range(-3, 4),
        )
    inspect_tab.pages.open_page(inspect_tab.cascade)
    set_acceptance = partial(setattr, inspect_tab.cascade.acceptance, "value")
    report_slider(dock, "cascade: thresholds", set_acceptance, np.arange(0, 3, 0.2))


def main() -> None:
    source_directory = get_data_directory("chest") / "train"
    import napari

    from napari_clm.ui.launch import hide_napari_docks, open_dock

    with TemporaryDirectory() as temporary_directory:
        directory = Path(temporary_directory)
        for file in source_directory.iterdir():
            shutil.copyfile(file, directory / file.name)
        viewer = napari.Viewer(show=False)
        dock = open_dock(viewer)
        hide_napari_docks(dock)
        viewer.show()
        dock.window().resize(1366, 740)
        workbench = dock.workbench
        workbench.open_project(directory)
        workbench.jobs.wait_until_idle()
        workbench.session.data.set_scheme(with_outlines("chest", workbench.session.scheme))
        workbench.jobs.wait_until_idle()
        run_benchmarks(dock)
        workbench.close_project()
        viewer.close()


if __name__ == "__main__":
    main()
