"""Shared benchmark helpers. The public datasets and the peer runner are outside the project."""

import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from importlib import import_module
from itertools import groupby
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

import psutil

from napari_clm.core.example import Dataset, LoadedImage
from napari_clm.core.scheme import Outline, Scheme

SHARED = Path(os.environ.get("NAPARI_CLM_SHARED", Path(__file__).parents[2] / "shared"))
PIXEL_MM = {"ceph": 0.1, "chest": 0.35}
SUBJECT_PATTERNS = {"bioid": r"_(\d+)", "imm": r"^(\d+)-", "tongue": r"^(.+)-img"}


def get_data_directory(name: str) -> Path:
    """Return the directory of the dataset `name`, with `train` and `test`; exit if missing."""
    directory = SHARED / "data" / name
    if not directory.is_dir():
        print(f"Skipped: no public data at {directory}; set NAPARI_CLM_SHARED.")
        raise SystemExit(0)
    return directory


def import_shared_module(name: str) -> ModuleType:
    """Import the module `name` ("score" or "peers") from the shared directory."""
    get_data_directory("ceph")
    if str(SHARED) not in sys.path:
        sys.path.append(str(SHARED))
    return import_module(name)


def with_outlines(name: str, scheme: Scheme) -> Scheme:
    """Add the outlines and reference pair that the dataset `name` documents but does not store."""
    if name == "bioid":
        return scheme.replace(reference=("right_pupil", "left_pupil"))
    if name == "tongue":
        return scheme.replace(outlines=[Outline(name="tongue", landmarks=scheme.landmarks[:11])])
    if name not in ("chest", "imm"):
        return scheme
    outlines = [
        Outline(
            name=prefix,
            landmarks=tuple(landmark_names),
            closed=name == "chest" or prefix.startswith(("eye", "mouth")),
        )
        for prefix, landmark_names in groupby(
            scheme.landmarks, lambda landmark: landmark.rpartition("_")[0]
        )
    ]
    return scheme.replace(outlines=outlines)


def load_into_memory(dataset: Dataset, count: int | None = None) -> Dataset:
    """Return the first `count` examples of `dataset` with their images decoded."""
    examples = (
        replace(example, source=LoadedImage(example.source.name, example.source.load()))
        for example in dataset.examples[:count]
    )
    return replace(dataset, examples=tuple(examples))


def print_row(*cells: object) -> None:
    """Print a row of a Markdown table, the format that the docs use."""
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def print_header(*titles: str) -> None:
    """Print the header of a Markdown table."""
    print_row(*titles)
    print("|---" * len(titles) + "|")


def measure_seconds(function: Callable[[], object], repeats: int = 1) -> float:
    """Return the shortest wall-clock time of `repeats` calls of `function`."""
    durations = []
    for _ in range(repeats):
        start_time = time.perf_counter()
        function()
        durations.append(time.perf_counter() - start_time)
    return min(durations)


class ResourceUsage(NamedTuple):
    """The wall-clock time, CPU time and peak resident memory of a process."""

    wall_seconds: float
    cpu_seconds: float
    peak_megabytes: float


def measure_command(*arguments: object) -> ResourceUsage:
    """Run the command line with `arguments`, and measure it including startup."""
    start_time, cpu_seconds, peak_bytes = time.perf_counter(), 0.0, 0
    command = [sys.executable, "-m", "napari_clm", *map(str, arguments)]
    with psutil.Popen(command, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak_bytes = max(peak_bytes, process.memory_info().rss)
                cpu_seconds = sum(process.cpu_times()[:2])
            time.sleep(0.02)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
    return ResourceUsage(time.perf_counter() - start_time, cpu_seconds, peak_bytes / 1e6)
