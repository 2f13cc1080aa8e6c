"""Time each operation in Python, the command line and the window, at 1 and 10 times the size.

Needs a display. The baseline study is 27 `bioid` images of 384 by 286 with 20 landmarks.
"""

import csv
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import PIL.Image

import napari_clm as clm
from benchmarks.common import (
    get_data_directory,
    measure_command,
    measure_seconds,
    print_header,
    print_row,
)
from benchmarks.responsiveness import Window
from benchmarks.robustness import warp_example
from napari_clm.core.scheme import Measurement
from napari_clm.io.scheme_file import write_scheme
from napari_clm.methods.pose import Pose

BASELINE_IMAGE_COUNT = 27
SCALE_FACTORS = {
    "Usual": (1, 1, 1),
    "10× images": (10, 1, 1),
    "10× pixels": (1, 10, 1),
    "10× landmarks": (1, 1, 10),
}


def write_study(
    directory: Path, image_factor: int, pixel_factor: int, landmark_factor: int
) -> None:
    """Write a scaled study. Extra landmarks are interpolated between consecutive real ones."""
    rows = []
    for example in clm.load(get_data_directory("bioid") / "train").examples[
        : BASELINE_IMAGE_COUNT * image_factor
    ]:
        size = np.array(example.source.load().pixels.shape) * pixel_factor**0.5
        resized = warp_example(example, Pose.from_complex(pixel_factor**0.5, 0), size)
        PIL.Image.fromarray(resized.source.load().pixels).save(directory / example.source.name)
        points, fractions = (
            resized.landmarks.points,
            np.arange(landmark_factor)[:, None, None] / landmark_factor,
        )
        dense_points = (points + fractions * (np.roll(points, -1, axis=0) - points)).reshape(-1, 2)
        rows += [(example.source.name, f"p{k}", x, y) for k, (y, x) in enumerate(dense_points)]
    with (directory / "landmarks.csv").open("w", newline="") as file:
        csv.writer(file).writerows([("image", "landmark", "x", "y"), *rows])
    eyes = Measurement(name="eyes", kind="distance", of=("p0", "p1"))
    write_scheme(clm.load(directory).scheme.replace(measurements=[eyes]), directory / "scheme.toml")


def build_python_operations(
    study_directory: Path, output_directory: Path
) -> dict[str, Callable[[], object]]:
    model = output_directory / "python.clm"
    return {
        "train": lambda: clm.save_model(clm.train(study_directory), model),
        "predict": lambda: clm.predict_to_csv(
            model, study_directory, output_directory / "python.csv"
        ),
        "track": lambda: clm.track_to_csv(
            model, study_directory, output_directory / "python-track.csv"
        ),
        "evaluate": lambda: clm.evaluate(study_directory, folds=2),
        "measure": lambda: clm.measure(study_directory),
        "convert": lambda: clm.convert(study_directory, output_directory / "python.tps"),
        "inspect": lambda: clm.inspect(model),
    }


def build_command_operations(
    study_directory: Path, output_directory: Path
) -> dict[str, Callable[[], object]]:
    model = output_directory / "command.clm"
    arguments = {
        "train": (study_directory, "-o", model),
        "predict": (model, study_directory, "-o", output_directory / "command.csv"),
        "track": (model, study_directory, "-o", output_directory / "command-track.csv"),
        "evaluate": (study_directory, "--folds", 2),
        "measure": (study_directory, "-o", output_directory / "table.csv"),
        "convert": (study_directory, "-o", output_directory / "command.tps"),
        "inspect": (model,),
    }
    return {
        operation: partial(measure_command, operation, *command_arguments)
        for operation, command_arguments in arguments.items()
    }


def time_window_operations(window: Window, study_directory: Path) -> dict[str, float]:
    """Time each operation from the click until all the jobs that it started have finished."""
    from napari_clm.ui.tabs import Tab

    jobs, durations = window.workbench.jobs, {}
    durations["open"] = measure_seconds(partial(window.open_project, study_directory))
    jobs.wait_until_idle()

    def time_button_click(button: Any) -> float:
        jobs.wait_until_idle()
        assert button.isEnabled(), button.toolTip()
        return measure_seconds(lambda: (button.click(), jobs.wait_until_idle()))

    durations["train and score"] = time_button_click(
        window.dock.open_tab(Tab.TRAIN).buttons["mr-clm"]
    )
    session = window.workbench.session
    durations["predict"] = measure_seconds(
        lambda: (session.proposals.propose_all(session.navigator.images), jobs.wait_until_idle())
    )
    results = window.dock.open_tab(Tab.RESULTS)
    results.open_page(results.accuracy)
    results.accuracy.folds.setValue(2)
    results.accuracy.displace.setChecked(False)
    durations["evaluate"] = time_button_click(results.accuracy.run)
    durations["measure"] = measure_seconds(
        lambda: (results.open_page(results.study), jobs.wait_until_idle())
    )
    inspect = window.dock.open_tab(Tab.INSPECT)
    durations["inspect"] = measure_seconds(
        lambda: (inspect.pages.open_page(inspect.search), jobs.wait_until_idle())
    )
    inspect.pages.open_page(inspect.track)
    durations["track"] = time_button_click(inspect.track.track_button)
    inspect.track.player.pause()
    window.dock.open_tab(Tab.ANNOTATE)
    window.close_project()
    return durations


def main() -> None:
    clm.train(get_data_directory("bioid") / "train", first=3)  # Loads the compiled kernels.
    window, table = Window(), defaultdict(list)
    for factors in SCALE_FACTORS.values():
        with TemporaryDirectory() as study_directory, TemporaryDirectory() as output_directory:
            write_study(Path(study_directory), *factors)
            for interface, build_operations in (
                ("Python", build_python_operations),
                ("command", build_command_operations),
            ):
                for operation, task in build_operations(
                    Path(study_directory), Path(output_directory)
                ).items():
                    table[operation, interface].append(measure_seconds(task))
            for operation, seconds in time_window_operations(window, Path(study_directory)).items():
                table[operation, "window"].append(seconds)
    window.viewer.close()
    print_header("Verb", "Through", *SCALE_FACTORS)
    for (operation, interface), (baseline_seconds, *scaled_seconds) in sorted(table.items()):
        print_row(
            operation,
            interface,
            f"{baseline_seconds:.2f} s",
            *(f"{seconds / baseline_seconds:.1f}×" for seconds in scaled_seconds),
        )


if __name__ == "__main__":
    main()
