"""Bad input gives one error line that names the file, and leaves existing files unchanged."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.dataset_files import read_points


@pytest.fixture
def snapshot_files(run, data):
    """A function to call after setup. At teardown, the files must be as they were at the call."""

    def read_files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    shutil.copytree(data, "data")
    Path("earlier.csv").write_text("an earlier result")
    Path("earlier.clm").write_text("an earlier model")
    before = []
    yield lambda: before.append(read_files())
    assert before == [read_files()]


TRAINING_COMMANDS = [("train", "-o", "earlier.clm"), ("evaluate",)]


@pytest.mark.parametrize("command", TRAINING_COMMANDS)
@pytest.mark.parametrize("byte_count", [0, 500])
def test_train_and_evaluate_refuse_unreadable_image(run, snapshot_files, command, byte_count):
    image = Path("data/004.png")
    image.write_bytes(image.read_bytes()[:byte_count])
    snapshot_files()
    run(*command, "data").assert_refused("004.png")


@pytest.mark.parametrize("command", ["predict", "track"])
def test_predict_and_track_refuse_single_unreadable_image(run, snapshot_files, model, command):
    Path("bad.png").write_text("not an image")
    snapshot_files()
    run(command, model, "bad.png", "-o", "earlier.csv").assert_refused("bad.png")


@pytest.mark.parametrize("command", ["predict", "track"])
def test_predict_and_track_skip_unreadable_image_among_others(run, model, ground_truth, command):
    Path("new/101.png").write_text("not an image")
    outcome = run(command, model, "new", "-o", "predicted.csv")
    outcome.assert_refused("101.png")
    assert "3 of 4" in outcome.out
    assert list(read_points(Path("predicted.csv"))) == ["100.png", "102.png", "103.png"]


def test_commands_refuse_empty_directory(run, snapshot_files, model):
    Path("empty").mkdir()
    snapshot_files()
    prediction_commands = [
        (command_name, model, "-o", "earlier.csv") for command_name in ("predict", "track")
    ]
    for command in TRAINING_COMMANDS + prediction_commands:
        run(*command, "empty").assert_refused("empty", "no images")


@pytest.mark.parametrize("command", TRAINING_COMMANDS)
def test_train_and_evaluate_refuse_csv_with_missing_image(run, snapshot_files, command):
    Path("data/004.png").unlink()
    snapshot_files()
    run(*command, "data").assert_refused("landmarks.csv", "004.png")


@pytest.mark.parametrize("damage", ["cut", "flipped"])
def test_commands_refuse_damaged_model(run, snapshot_files, model, damage):
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 0xFF
    Path("bad.clm").write_bytes(content[: len(content) // 2] if damage == "cut" else content)
    snapshot_files()
    run("inspect", "bad.clm").assert_refused("bad.clm", "damaged")
    run("evaluate", "data", "--model", "bad.clm").assert_refused("bad.clm", "damaged")
    for command_name in ("predict", "track"):
        run(command_name, "bad.clm", "data", "-o", "earlier.csv").assert_refused(
            "bad.clm", "damaged"
        )


@pytest.mark.parametrize("command", ["predict", "track"])
@pytest.mark.parametrize("target", ["data/landmarks.csv", "data/000.png", "earlier.clm", "a/b.csv"])
def test_predict_and_track_refuse_to_overwrite_inputs_or_labels(
    run, snapshot_files, model, command, target
):
    snapshot_files()
    run(command, model, "data", "-o", target).assert_refused(Path(target))


def test_error_message_escapes_control_characters(run):
    outcome = run("inspect", "a\nb\x1b[2J.clm")
    outcome.assert_refused("a\\nb\\x1b[2J.clm")


@pytest.mark.parametrize("command", ["predict", "track"])
@pytest.mark.parametrize("images", [".", "data/000.png"])
def test_predict_and_track_protect_labels_for_any_input_path(
    run, snapshot_files, model, command, images
):
    snapshot_files()
    run(command, model, images, "-o", "data/landmarks.csv").assert_refused(
        "landmarks.csv", "labels"
    )


def test_warning_escapes_control_characters(run):
    Path("points.csv").write_text("image,landmark,x,y\na\x1b[2J.png,sella,1,2\n")
    outcome = run("measure", "points.csv", "--scheme", "cephalometry", "-o", "table.csv")
    assert "a\\x1b[2J.png" in outcome.err


@pytest.mark.skipif(sys.platform != "linux", reason="Elsewhere a file's name is always text.")
def test_convert_refuses_non_utf8_file_name(run, data):
    name = os.fsdecode(b"caf\xe9")
    shutil.copy(data / "000.png", f"{name}.png")
    Path(f"{name}.pts").write_text("{\n10 20\n30 40\n}\n")
    run("convert", ".", "--origin", 0, "-o", "points.csv").assert_refused("caf", "rename")
