import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.dataset_files import write_points, write_synthetic_images


def inspect_model(run, model):
    return json.loads(run("inspect", model, "--json").out)


def test_train_options_override_file_and_saved_settings_reproduce_model(run, data):
    Path("mine.toml").write_text('method = "sos"\nseed = 3\npatch_size = 2\n')
    arguments = [
        "--patch-size",
        1.25,
        "--patch-sizes",
        "rim_1=1.5, big_spot=0.75x1.5",
        "--start",
        "avg",
    ]
    arguments += ["--landmarks", "rim_1,rim_4,big_spot", "--save-settings", "used.toml"]
    assert run("train", data, "-o", "a.clm", "--settings", "mine.toml", *arguments).status == 0
    model = inspect_model(run, "a.clm")
    assert model["method"] == "sos"
    assert model["settings"] == model["settings"] | {
        "seed": 3,
        "patch_size": 1.25,
        "patch_sizes": {"rim_1": 1.5, "big_spot": [0.75, 1.5]},
        "landmarks": ["rim_1", "rim_4", "big_spot"],
        "start": "avg",
    }
    run("train", data, "-o", "b.clm", "--settings", "used.toml")
    assert Path("a.clm").read_bytes() == Path("b.clm").read_bytes()


def test_train_first_follows_landmark_file_order(run, tmp_path):
    write_synthetic_images(tmp_path / "all", [5, 2, 9, 1])
    write_synthetic_images(tmp_path / "two", [5, 2])
    run("train", "all", "-o", "a.clm", "--first", 2)
    run("train", "two", "-o", "b.clm")
    assert Path("a.clm").read_bytes() == Path("b.clm").read_bytes()


def test_train_reports_unused_images_and_landmarks(run, tmp_path):
    ground_truth = write_synthetic_images(tmp_path / "gaps", range(3))
    for points in ground_truth.values():
        points[-1] = np.nan
    ground_truth["002.png"][1:] = np.nan
    write_points(tmp_path / "gaps/landmarks.csv", ground_truth)
    outcome = run("train", "gaps", "-o", "m.clm")
    assert outcome.status == 0
    assert "lacks dark_spot" in outcome.err
    assert "Left out 1 " in outcome.err


@pytest.mark.parametrize(
    ("arguments", "expected_texts"),
    [
        (["--method", "forest"], ["forest", "mr-clm"]),
        (["--patch-size", "99"], ["patch_size", "4"]),
        (["--patch-size", "wide"], ["patch_size", "number"]),
        (["--patch-sizes", "rim_1"], ["--patch-sizes", "NAME=X"]),
        (["--landmarks", "rim_1,nose"], ["nose"]),
        (["--max-stages", "2"], ["--max-stages"]),
        (["--first", "0"], ["--first"]),
        (["--pixel-size", "-1"], ["pixel size"]),
        (["--origin", "7"], ["origin"]),
        (["--rater", "A"], ["no raters"]),
        (["--scheme", "nothing"], ["nothing", "cephalometry"]),
        (["--settings", "nothing.toml"], ["nothing.toml"]),
        (["--save-settings", "m.clm"], ["m.clm", "both"]),
        (["--method"], ["--method"]),
    ],
)
def test_train_refuses_invalid_option(run, data, arguments, expected_texts):
    run("train", data, "-o", "m.clm", *arguments).assert_refused(*expected_texts)
    assert not Path("m.clm").exists()


@pytest.mark.parametrize(
    ("text", "word"),
    [("patch = 2", "'patch'"), ("seed = -1", "seed"), ('method = "x"', "'x'"), ("seed =", "line")],
)
def test_train_names_invalid_settings_file(run, data, text, word):
    Path("bad.toml").write_text(text + "\n")
    run("train", data, "-o", "m.clm", "--settings", "bad.toml").assert_refused("bad.toml", word)


@pytest.mark.parametrize("target", ["landmarks.csv", "scheme.toml", "009.png", "none/m.clm", "."])
def test_train_refuses_invalid_output_before_training(run, data, target, monkeypatch):
    monkeypatch.setattr("napari_clm.api.train.train", lambda *_, **__: pytest.fail("trained"))
    shutil.copytree(data, "copy")
    run("train", "copy", "-o", Path("copy", target), "--first", 2).assert_refused(
        Path("copy", target)
    )
