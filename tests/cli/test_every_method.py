import json
from pathlib import Path

import numpy as np
import pytest
import tifffile

from napari_clm.methods.registry import METHODS, get_method
from tests.dataset_files import make_synthetic_clip, read_points, read_table
from tests.synthetic import SCHEME, compute_mean_error

MAX_MEAN_ERROR = 2.5  # Pixels, for an object 64 wide, offset by up to 12 from the centre.


@pytest.mark.parametrize("method", METHODS)
def test_method_supports_train_predict_track_and_inspect(run, data, ground_truth, method):
    train_result = run("train", data, "-o", "m.clm", "--method", method)
    assert train_result.status == 0
    assert ("holds patches" in train_result.err) == get_method(method).holds_training_pixels

    assert run("predict", "m.clm", "new", "-o", "predicted.csv").status == 0
    predicted = read_points(Path("predicted.csv"))
    assert list(predicted) == list(ground_truth)
    assert (
        np.mean([compute_mean_error(predicted[name], ground_truth[name]) for name in ground_truth])
        < MAX_MEAN_ERROR
    )
    assert all(float(row["sigma"]) > 0 for row in read_table(Path("predicted.csv")))

    frames, points = make_synthetic_clip(100, 5)
    tifffile.imwrite("clip.tif", frames)
    assert run("track", "m.clm", "clip.tif", "-o", "tracked.csv").status == 0
    tracked = read_points(Path("tracked.csv"), by="frame")
    assert list(tracked) == ["0", "1", "2", "3", "4"]
    assert compute_mean_error(np.array(list(tracked.values())), points) < MAX_MEAN_ERROR

    description = json.loads(run("inspect", "m.clm", "--json").out)
    assert description["method"] == method
    assert description["landmarks"] == list(SCHEME.landmarks)
    assert description["training_images"] == 10
    assert ("stages" in description) == (method == "cascade")
    assert method in run("inspect", "m.clm").out


@pytest.mark.parametrize("method", METHODS)
def test_train_help_lists_every_setting(run, method, monkeypatch):
    monkeypatch.setattr("typer.rich_utils.MAX_WIDTH", 200)
    help_text = run("train", "--method", method, "--help").out
    for name in get_method(method).get_settings_class().model_fields:
        assert f"--{name.replace('_', '-')} " in help_text


def test_inspect_shows_cascade_stage_table(run, data):
    run("train", data, "-o", "m.clm", "--method", "cascade", "--least-subset", 3)
    stages = json.loads(run("inspect", "m.clm", "--json").out)["stages"]
    assert len(stages) > 1
    assert sum(stage["size"] for stage in stages) == 10
    lines = run("inspect", "m.clm").out.splitlines()
    header_index = next(index for index, line in enumerate(lines) if line.startswith("Stage "))
    assert "rim" in lines[header_index]
    *rows, separator, warning = lines[header_index + 1 :]
    assert not separator
    assert "holds patches" in warning
    for number, (line, stage) in enumerate(zip(rows, stages, strict=True), 1):
        expected = [number, stage["size"], stage["error"], stage["outline_errors"]["rim"]]
        assert list(map(float, line.split()[:4])) == pytest.approx(expected, abs=0.006)
