"""Behaviour that needs a real process or terminal: signals, progress bars and imports."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pandas as pd
import pytest

COMMAND = [sys.executable, "-m", "napari_clm"]
posix_only = pytest.mark.skipif(os.name != "posix", reason="uses signals and pseudo-terminals")


def wait_until(condition, process):
    while not condition():
        assert process.poll() is None
        time.sleep(0.01)


@posix_only
@pytest.mark.parametrize("name", ["SIGKILL", "SIGINT"])
def test_predict_resumes_after_a_signal(run, model, ground_truth, name):
    for copy in range(25):
        shutil.copytree("new", f"many/{copy}")
    command = ["predict", str(model), "many", "-o", "predicted.csv", "--overlays", "overlays"]
    Path("predicted.csv").write_text("an earlier result")

    def count_overlays():
        return len(list(Path("overlays").rglob("*.overlay.jpg")))

    with subprocess.Popen([*COMMAND, *command], stderr=subprocess.PIPE, text=True) as process:
        wait_until(count_overlays, process)
        process.send_signal(signal.SIGSTOP)  # Long enough for the journal's next commit to be due.
        time.sleep(0.6)
        overlay_count = count_overlays()
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: count_overlays() > overlay_count + 2, process)
        process.send_signal(getattr(signal, name))
        errors = process.communicate()[1]
    if name == "SIGINT":
        assert (process.returncode, errors) == (130, "napari-clm: Interrupted.\n")
    assert Path("predicted.csv").read_text() == "an earlier result"

    assert re.search(r"100 of 100 images \(\d+ in an earlier run\)", run(*command).out)
    run("predict", model, "many", "-o", "whole.csv")
    # Kernels compiled in one process and loaded in another can differ in their last digit.
    pd.testing.assert_frame_equal(pd.read_csv("predicted.csv"), pd.read_csv("whole.csv"), atol=0.01)
    assert sorted(path.name for path in Path().iterdir()) == [
        "many",
        "new",
        "overlays",
        "predicted.csv",
        "whole.csv",
    ]


@posix_only
def test_predict_shows_progress_bar_on_terminal(run, model, ground_truth, monkeypatch):
    import termios

    reader_fd, terminal_fd = os.openpty()
    termios.tcsetwinsize(terminal_fd, (24, 80))
    with os.fdopen(terminal_fd, "w", encoding="utf-8") as stderr, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", stderr)
        run("predict", model, "new", "-o", "predicted.csv")
    output = b""
    with suppress(OSError), os.fdopen(reader_fd, "rb", buffering=0) as file:
        while chunk := file.read(4096):
            output += chunk
    assert b"%|" in output


def list_imported_modules(code):
    script = f"import sys\n{code}\nprint(*sys.modules, file=sys.stderr)"
    outcome = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    return set(outcome.stderr.split())


def test_help_loads_no_numerics():
    modules = list_imported_modules("from napari_clm.cli import main; assert main(['--help']) == 0")
    assert modules.isdisjoint({"numpy", "numba", "scipy"})


def test_public_api_imports_no_gui_modules():
    modules = list_imported_modules("from napari_clm import *")
    assert {"napari_clm.api.train", "napari_clm.api.convert", "napari_clm.api.measure"} <= modules
    assert modules.isdisjoint({"napari", "qtpy", "PySide6", "PyQt6", "magicgui"})
