import csv
import json
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import napari_clm as clm
from tests.dataset_files import read_points, read_table, write_points


def write_rows(path, rows):
    with Path(path).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows(rows)


def test_shape_writes_table_in_column_order(run, data):
    for name in ("shapes.csv", "shapes.xlsx") * 2:  # A result can be replaced.
        variance_option = ("--variance", f"variance_{name}")
        outcome = run(
            "shape", data, "-o", name, "--morphoj", "morphoj.txt", "--json", *variance_option
        )
        assert outcome.status == 0, outcome.err
    table = pd.read_csv("shapes.csv")
    scores = table.filter(regex=r"^PC\d+$")
    assert list(table)[:13] == [
        *("image", "centroid_size", *(f"PC{number}" for number in range(1, 10))),
        *("proc_x_rim_1", "proc_y_rim_1"),
    ]
    points = np.array(list(read_points(data / "landmarks.csv").values()))
    centered = (points - points.mean(axis=1, keepdims=True))[..., ::-1] * (1, -1)
    np.testing.assert_allclose(table["centroid_size"], np.linalg.norm(centered, axis=(1, 2)))
    np.testing.assert_allclose(
        json.loads(outcome.out)["variance_explained"], scores.var() / scores.var().sum(), atol=1e-8
    )
    variance = pd.read_csv("variance_shapes.csv", index_col="component")
    np.testing.assert_allclose(variance["variance"], scores.var(), rtol=1e-5)
    np.testing.assert_allclose(variance["cumulative"], scores.var().cumsum() / scores.var().sum())
    pd.testing.assert_frame_equal(pd.read_excel("shapes.xlsx"), table, atol=1e-9)
    numbers = clm.analyze_shapes(data).to_table().select_dtypes("float")
    pd.testing.assert_frame_equal(numbers, table[list(numbers)], atol=1e-9)
    # MorphoJ's file has the images' points, only rotated slightly and centered.
    morphoj = pd.read_csv("morphoj.txt", index_col=0).to_numpy().reshape(centered.shape)
    np.testing.assert_allclose(morphoj @ morphoj.mT, centered @ centered.mT, atol=1e-6)
    assert abs(morphoj - centered).max() < 8
    run("train", "shapes.csv", "-o", "model.clm").assert_refused("shapes.csv")


def test_shape_imputes_marks_and_leaves_out_incomplete_images(run, data):
    points = read_points(data / "landmarks.csv")
    points["001.png"][2] = points["002.png"][:7] = np.nan
    for image_points in points.values():
        image_points[-1] = np.nan
    write_points(Path("points.csv"), points)
    outcome = run(
        "shape",
        "points.csv",
        "-o",
        "out.csv",
        "--scheme",
        data / "scheme.toml",
        "--slide",
        "bending",
    )
    assert "too few points: 002.png" in outcome.err
    assert "no image has: dark_spot" in outcome.err
    rows = read_table(Path("out.csv"))
    assert [row["imputed"] for row in rows] == ["", "rim_3", *[""] * 7]
    assert np.isfinite(float(rows[1]["proc_x_rim_3"])) and "proc_x_dark_spot" not in rows[0]


@pytest.mark.parametrize(("selection", "expected"), [("unflagged", 3), ("all", 4)])
def test_shape_leaves_out_flagged_predictions(run, model, ground_truth, selection, expected):
    assert run("predict", model, "new", "-o", "predicted.csv").status == 0
    table = pd.read_csv("predicted.csv")
    table["review"], table["review_reason"] = (table["image"] == "101.png").astype(int), ""
    Path("elsewhere").mkdir()
    table.to_csv("elsewhere/predicted.csv", index=False)
    outcome = run("shape", "elsewhere/predicted.csv", "-o", "out.csv", "--points", selection)
    rows = read_table(Path("out.csv"))
    assert [row["points"] for row in rows] == ["proposed"] * expected
    assert sum(int(row["review"]) for row in rows) == expected - 3
    assert ("flagged for review: 101.png" in outcome.err) == (selection == "unflagged")
    outcome = run("shape", "elsewhere/predicted.csv", "-o", "out.csv", "--points", "accepted")
    assert outcome.status == 1 and "4 images without accepted labels" in outcome.err


def test_shape_reflects_mirrored_predictions_without_their_images(run, model, ground_truth):
    pixels = [np.asarray(Image.open(f"new/{number}.png")) for number in (100, 101)]
    images = [
        clm.Image(pixels[1]),
        clm.Image(pixels[0]),
        clm.Image(pixels[0][:, ::-1], mirrored=True),
    ]
    sources = [clm.LoadedImage(f"{index}.png", image) for index, image in enumerate(images)]
    clm.predict(model, sources).to_csv("predicted.csv", index=False)
    table = clm.analyze_shapes("predicted.csv", points="all").to_table()
    assert table["mirrored"].tolist() == [0, 0, 1]
    coordinates = table.filter(like="proc_").to_numpy()
    np.testing.assert_allclose(coordinates[1], coordinates[2], atol=0.01)


def test_analyze_shapes_names_a_mirrored_half(run, data):
    points = read_points(data / "landmarks.csv")
    for name in list(points)[::2]:
        points[name] = points[name][:, ::-1]
    write_points(Path("points.csv"), points)
    assert any("mirror images" in note for note in clm.analyze_shapes("points.csv").notes)


def test_shape_analyzes_volumes_without_their_files(run):
    shapes = np.random.default_rng(0).normal(0, 1, (6, 5, 3)) + 20 * np.eye(5, 3)
    rows = [[f"{i}.nii.gz", f"p{j}", *shapes[i, j]] for i, j in np.ndindex(6, 5)]
    write_rows("points.csv", [["image", "landmark", "x", "y", "z"], *rows])
    outcome = run("shape", "points.csv", "-o", "out.csv", "--deformation", "mode.svg")
    assert outcome.status == 0, outcome.err
    table = pd.read_csv("out.csv")
    centered = shapes - shapes.mean(axis=1, keepdims=True)
    np.testing.assert_allclose(table["centroid_size"], np.linalg.norm(centered, axis=(1, 2)))
    assert set(table["size_unit"]) == {"mm"} and "proc_z_p4" in table
    assert "y–z" in Path("mode.svg").read_text(encoding="utf-8")


def test_shape_tests_and_draws_covariates_as_text(run, data):
    arms = ["$a^b$ <b>", "=1+1"]
    rows = [[f"{index:03}", f"0{index // 2}", arms[index % 2], -index] for index in range(11)]
    write_rows("study.csv", [["File", "Patient ID", "arm", "age"], *rows])
    outcome = run(
        *("shape", data, "-o", "out.csv", "--covariates", "study.csv", "--json"),
        *("--compare", "arm", "--regress", "age", "--regress", "log_centroid_size"),
        *("--scatter", "scatter.svg", "--color-by", "arm", "--deformation", "arm.png"),
        *("--style", "arrows", "--magnify", "3"),
    )
    assert "1 row without an image: 010" in outcome.err
    document = json.loads(outcome.out)
    (comparison,), (_, allometry) = document["comparisons"], document["regressions"]
    assert (comparison["design"], comparison["subject_count"]) == ("within subjects", 5)
    analysis = clm.analyze_shapes(data, covariates="study.csv")
    assert allometry == analysis.regress_shape().to_dict()
    with pytest.raises(clm.ClmError, match="only one subject"):
        analysis.compare_groups("Patient ID")
    row = read_table(Path("out.csv"))[1]
    assert (row["Patient ID"], row["arm"], row["age"]) == ("00", "'=1+1", "-1")
    assert set(arms) <= set(ElementTree.parse("scatter.svg").getroot().itertext())
    deformation = analysis.get_group_deformation(analysis.compare_groups("arm"))
    clm.save_figure(clm.draw_deformation(deformation, "arrows", 3), "python.png")
    assert np.array_equal(Image.open("arm.png"), Image.open("python.png"))


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--compare", "sex"], "--covariates"),
        (["--regress", "PC1"], "computed from shape"),
        (["--deformation", "mode.jpg"], ".svg"),
        (["--deformation", "mode.svg", "--show", "PC99"], "last component is PC9"),
        (["--magnify", "2"], "--deformation"),
        (["--morphoj", "out.csv"], "its own file"),
    ],
)
def test_shape_refuses_invalid_options_before_writing(run, data, arguments, expected):
    run("shape", data, "-o", "out.csv", *arguments).assert_refused(expected)
    assert not list(Path().iterdir())
