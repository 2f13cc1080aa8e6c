import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile
from PIL import Image

from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from tests.dataset_files import make_synthetic_clip, read_points, read_table, write_points
from tests.synthetic import SCHEME, compute_mean_error, make_synthetic_image


def test_predict_writes_expected_columns_names_and_order(run, model, ground_truth):
    Path("new/deeper").mkdir()
    shutil.copy("new/100.png", "new/deeper/é, 1.png")
    outcome = run("predict", model, "new", "-o", "predicted.csv")
    assert (outcome.status, outcome.err) == (0, "")
    rows = read_table(Path("predicted.csv"))
    assert list(rows[0]) == ["image", "landmark", "x", "y", "sigma", "review", "review_reason"]
    assert [(row["image"], row["landmark"]) for row in rows] == [
        (image, name) for image in (*ground_truth, "deeper/é, 1.png") for name in SCHEME.landmarks
    ]
    assert sorted(path.name for path in Path().iterdir()) == ["new", "predicted.csv"]
    run("predict", model, "new", "-o", "predicted.csv", "--first", 2)
    assert list(read_points(Path("predicted.csv"))) == ["100.png", "101.png"]


def test_predict_flags_blank_image_in_table_and_overlay(run, model, ground_truth):
    Image.new("L", (150, 120), 90).save("new/blank.png")
    outcome = run("predict", model, "new", "-o", "predicted.csv", "--overlays", "overlays")
    assert "1 marked for review" in outcome.out
    review_flags = {row["image"]: row["review"] for row in read_table(Path("predicted.csv"))}
    assert review_flags == dict.fromkeys(ground_truth, "0") | {"blank.png": "1"}

    normal_overlay, blank_overlay = (
        np.asarray(Image.open(f"overlays/{name}.png.overlay.jpg"), dtype=int)
        for name in ("100", "blank")
    )
    redness = [overlay[2, 2, 0] - overlay[2, 2, 2] for overlay in (normal_overlay, blank_overlay)]
    assert redness[0] < 20 < 150 < redness[1]
    predicted = read_points(Path("predicted.csv"))["100.png"]
    marker_colors = normal_overlay[
        tuple(((predicted + 0.5) * normal_overlay.shape[1] / 150).astype(int).T)
    ]
    assert (marker_colors[:, 0] - marker_colors[:, 2] > 120).all()


@pytest.mark.parametrize("overlay_directory", ["new", "new/overlays", "."])
def test_predict_refuses_overlay_directory_that_overlaps_images(
    run, model, ground_truth, overlay_directory
):
    run(
        "predict", model, "new", "-o", "predicted.csv", "--overlays", overlay_directory
    ).assert_refused(Path(overlay_directory))


@pytest.mark.parametrize("command", ["predict", "track"])
@pytest.mark.parametrize("side", [0, 1])
def test_start_points_select_between_two_objects(run, model, command, side):
    pixels, points = make_synthetic_image(100)
    Image.fromarray(np.hstack([pixels, pixels])).save("twins.png")
    points += (0, side * pixels.shape[1])
    start = np.full_like(points, np.nan)
    start[[0, 4]] = points[[0, 4]] + 2
    write_points(Path("start.csv"), {"twins.png": start})
    assert (
        run(command, model, "twins.png", "-o", "predicted.csv", "--start", "start.csv").status == 0
    )
    assert compute_mean_error(read_points(Path("predicted.csv"))["twins.png"], points) < 1


def test_predict_refuses_other_output_formats(run, model, ground_truth):
    run("predict", model, "new", "-o", "f.csv", "--format", "wide-csv").assert_refused("convert")
    run("predict", model, "new", "-o", "f.xlsx").assert_refused("f.xlsx", "convert")


def test_predict_refuses_start_file_for_other_images(run, model, ground_truth, data):
    start = data / "landmarks.csv"
    run("predict", model, "new", "-o", "f.csv", "--start", start).assert_refused(start, "100.png")


@pytest.mark.parametrize("input_path", ["new", "new/100.png"])
def test_predict_applies_mirror_flag_of_project(run, model, ground_truth, input_path):
    Image.fromarray(np.asarray(Image.open("new/100.png"))[:, ::-1]).save("new/100.png")
    with Project.open(Path("new")) as project:
        session = Session(project, JobRunner())
        session.data.update_images([project.list_images()[0].id], mirrored=True)
    run("predict", model, input_path, "-o", "predicted.csv")
    mirrored = ground_truth["100.png"] * (1, -1) + (0, 149)
    assert compute_mean_error(read_points(Path("predicted.csv"))["100.png"], mirrored) < 1


def test_track_initializes_each_clip_separately(run, model):
    Path("clips").mkdir()
    frames, points = make_synthetic_clip(100, 5)
    tifffile.imwrite("clips/a.tif", np.dstack([frames, frames * 0 + 40]))
    tifffile.imwrite("clips/b.tif", np.dstack([frames, frames]))
    right_points = points + np.array([0, frames.shape[2]])
    rows = (
        f"b.tif,{name},{x},{y},0\n"
        for name, (y, x) in zip(SCHEME.landmarks, right_points[0], strict=True)
    )
    Path("start.csv").write_text("image,landmark,x,y,frame\n" + "".join(rows))
    assert run("track", model, "clips", "-o", "predicted.csv", "--start", "start.csv").status == 0
    predicted = read_points(Path("predicted.csv"))
    assert compute_mean_error(predicted["a.tif"], points.reshape(-1, 2)) < 1
    assert compute_mean_error(predicted["b.tif"], right_points.reshape(-1, 2)) < 1


def test_track_applies_unnamed_start_to_single_clip(run, model):
    frames, points = make_synthetic_clip(100, 5)
    tifffile.imwrite("clip.tif", np.dstack([frames, frames]))
    right_points = points + np.array([0, frames.shape[2]])
    rows = (
        f"0,{y},{x},{name}\n"
        for name, (y, x) in zip(SCHEME.landmarks, right_points[0], strict=True)
    )
    Path("Points.csv").write_text("axis-0,axis-1,axis-2,name\n" + "".join(rows))
    assert (
        run("track", model, "clip.tif", "-o", "predicted.csv", "--start", "Points.csv").status == 0
    )
    assert (
        compute_mean_error(
            read_points(Path("predicted.csv"))["clip.tif"], right_points.reshape(-1, 2)
        )
        < 1
    )


def test_predict_output_is_replaceable_and_refused_for_training(run, model, ground_truth):
    for _ in range(2):
        assert run("predict", model, "new", "-o", "new/landmarks.csv").status == 0
    run("train", "new", "-o", "m.clm").assert_refused("only a model's predictions")
