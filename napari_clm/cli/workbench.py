"""The `open` and `demo` commands, which launch napari."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option


def run_open(
    path: Annotated[
        Path | None,
        Argument(metavar="[PATH]", help="A folder of images, one image in it, or a project."),
    ] = None,
) -> None:
    """Open the workbench. The word `open` may be left out."""
    from napari_clm.core.errors import FileError

    if path is not None and not path.exists():
        raise FileError(path, "no such file or folder")
    _launch_workbench(path)


def run_demo(
    volumes: Annotated[
        bool, Option("--volumes", help="Use the 3-D sample, which is generated on first use.")
    ] = False,
    output: Annotated[
        Path | None,
        Option("--output", "-o", metavar="FOLDER", help="Write the sample here; open no window."),
    ] = None,
) -> None:
    """Open the workbench on your own copy of the sample data."""
    from napari_clm.cli.console import print_stdout
    from napari_clm.core.errors import FileError
    from napari_clm.io.sample import copy_sample_data

    if output is None:
        _launch_workbench(copy_sample_data(volumes=volumes))
    elif output.exists():
        raise FileError(output, "already exists; name a new folder for the sample")
    else:
        print_stdout(f"Wrote {copy_sample_data(output, volumes=volumes)}.")


def _launch_workbench(path: Path | None) -> None:
    from napari_clm.ui.launch import launch_workbench

    launch_workbench(path)
