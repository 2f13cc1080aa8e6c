"""The commands and the Python API on volumes."""

import json
import shutil
from dataclasses import replace

import nibabel
import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_clm as clm
from napari_clm.analysis.label_issues import IssueType, find_label_issues
from napari_clm.core.scheme_items import Measurement
from napari_clm.io.scheme_file import write_scheme
from tests.io.dicom_files import write_dicom_series
from tests.synthetic_volumes import (
    GRID,
    VOLUME_SCHEME,
    generate_volume,
    generate_volume_dataset,
    write_volume_dataset,
)

AXES = ["x", "y", "z"]
SCHEME = VOLUME_SCHEME.replace(
    measurements=[Measurement(name="width", kind="distance", of=("p0", "p1"))]
)


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("volumes")
    write_volume_dataset(directory, range(3))
    write_scheme(SCHEME, directory / "scheme.toml")
    return directory


@pytest.fixture(scope="module")
def volume_model(volumes, tmp_path_factory):
    path = tmp_path_factory.mktemp("volume_model") / "blobs.clm"
    clm.save_model(clm.train(volumes), path)
    return path


def compute_width(points):
    return np.linalg.norm(points[0] - points[1])


def test_predict_gives_same_world_points_for_any_storage(run, volume_model, tmp_path):
    image, expected = generate_volume(100)
    nifti = nibabel.Nifti1Image(image.pixels, image.affine)
    reoriented = nifti.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    write_dicom_series(tmp_path / "new" / "series", reoriented.dataobj, reoriented.affine)
    nibabel.save(nifti, "new/stored.nii")
    nibabel.save(reoriented, "new/reoriented.nii.gz")
    assert run("predict", volume_model, "new", "-o", "p.csv", "--overlays", "slices").status == 0
    table = pd.read_csv("p.csv")
    assert list(table.columns[:6]) == ["image", "landmark", *AXES, "sigma"]
    assert list(table["image"].unique()) == ["reoriented.nii.gz", "stored.nii", "series"]
    points = table[AXES].to_numpy().reshape(3, -1, 3)
    assert np.linalg.norm(points - expected, axis=-1).mean() < 1.5
    assert np.median(np.linalg.norm(points[::2] - points[1], axis=-1), axis=1).max() < 1 / 3
    assert (tmp_path / "slices" / "series.overlay.jpg").exists()
    in_memory = clm.predict(volume_model, clm.Image(image.pixels, affine=image.affine))
    assert np.median(np.linalg.norm(in_memory[AXES] - points[1], axis=-1)) < 1 / 3
    widths = clm.measure("p.csv", scheme=SCHEME)
    np.testing.assert_allclose(widths["width"], list(map(compute_width, points)), atol=1e-3)
    assert set(widths["length_unit"]) == {"mm"}
    assert not widths["checked"].any()


def test_predict_applies_voxel_size_of_uncalibrated_stack(run, volume_model):
    image, expected = generate_volume(100)
    # As ITK places a stack: columns run to the left, and rows to the back.
    tifffile.imwrite("a.tif", image.pixels[:, ::-1].T)
    assert run("predict", volume_model, "a.tif", "-o", "p.csv", "--pixel-size", "1,1,1.5")[0] == 0
    x, y, z = pd.read_csv("p.csv")[AXES].to_numpy().T
    points = GRID.to_world(np.transpose([-x, GRID.shape[1] - 1 + y, z]))
    assert np.linalg.norm(points - expected, axis=-1).mean() < 1.5
    width = clm.measure("p.csv", scheme=SCHEME, pixel_size=(1, 1, 1.5))["width"].item()
    assert width == pytest.approx(compute_width(points), abs=1e-3)


def test_evaluate_scores_volumes_in_mm(run, volume_model, tmp_path):
    write_volume_dataset(tmp_path / "test", [100])
    result = run("evaluate", "test", "--model", volume_model, "--json", "--report", "r.html")
    summary = json.loads(result.out)
    errors = clm.predict(volume_model, "test")[AXES] - generate_volume(100)[1]
    assert summary["unit"] == "mm"
    assert summary["methods"][0]["overall"]["mean"] == pytest.approx(
        np.linalg.norm(errors, axis=1).mean(), abs=1e-3
    )
    assert "coronal and sagittal" in (tmp_path / "r.html").read_text(encoding="utf-8")


def test_find_label_issues_finds_swap_and_duplicate_in_volumes(volume_model):
    swapped, original, other = generate_volume_dataset([100, 101, 102]).examples
    swapped_points = swapped.landmarks.points[[1, 0, 2, 3, 4, 5]]
    swapped = replace(swapped, landmarks=clm.Landmarks.at(swapped_points))
    image = original.source.load()
    copy = clm.LoadedImage("copy.nii", replace(image, pixels=image.pixels * 2))
    examples = (swapped, original, other, replace(original, source=copy))
    (evaluation,) = clm.evaluate(clm.Dataset(VOLUME_SCHEME, examples), models=volume_model)
    issues = find_label_issues(evaluation)
    assert [(issue.example.source.name, issue.kind) for issue in issues] == [
        ("v100.nii", IssueType.SWAPPED_ORDER),
        ("copy.nii", IssueType.DUPLICATE),
    ]


def test_load_finds_dicom_series_by_directory_or_slice(tmp_path):
    image, points = generate_volume(100)
    for name in ("a", "b"):
        write_dicom_series(tmp_path / name, image.pixels[:12], image.affine)
    points[:, 0] = 45
    rows = [(name, index, *xyz) for name in ("a", "b/IM3") for index, xyz in enumerate(points)]
    table = pd.DataFrame(rows, columns=["image", "landmark", *AXES])
    table.to_csv(tmp_path / "landmarks.csv", index=False)
    examples = clm.load(tmp_path).examples
    assert [example.source.load().pixels.shape for example in examples] == [(12, 48, 30)] * 2


def test_rater_agreement_uses_world_distances(volumes):
    first = clm.load(volumes)
    shifted = [
        replace(example, landmarks=clm.Landmarks.at(np.add(example.landmarks.points, (1, 2, 2))))
        for example in first.examples
    ]
    agreement = clm.rater_agreement({"a": first, "b": replace(first, examples=tuple(shifted))})
    assert (agreement.mean_distance("a", "b"), agreement.unit) == (pytest.approx(3), "mm")


def test_measure_drops_point_outside_volume(volumes, tmp_path):
    shutil.copytree(volumes, tmp_path, dirs_exist_ok=True)
    table = pd.read_csv(tmp_path / "landmarks.csv")
    table.loc[0, "z"] = GRID.corners[:, 2].min() - 2
    table.to_csv(tmp_path / "landmarks.csv", index=False)
    rows = clm.measure(tmp_path)
    assert rows["width"].isna().tolist() == [True, False, False]
    assert rows["review"].tolist() == [1, 0, 0]


def test_measure_scales_volume_with_overridden_voxel_size(volumes):
    options = clm.FormatOptions(override_pixel_size=True)
    widths = clm.measure(volumes, pixel_size=0.5, options=options)["width"]
    np.testing.assert_allclose(widths, clm.measure(volumes)["width"] / 2, atol=1e-3)


def test_commands_refuse_mismatched_dimensions(run, volumes, volume_model, data):
    run("predict", volume_model, data, "-o", "p.csv").assert_refused("holds no volumes")
    run("track", volume_model, volumes, "-o", "p.csv").assert_refused("only 2-D models")
    run("evaluate", data, "--model", volume_model).assert_refused("2-D", "3-D")
    run("train", volumes, "-o", "m.clm", "--method", "asm").assert_refused("asm")
    run("train", data, "-o", "m.clm", "--pixel-size", "1,1,2").assert_refused("for volumes")
    run("measure", volumes, "-o", "t.csv", "--pixel-size", "2").assert_refused("own pixel size, 1")
    with pytest.raises(clm.ClmError, match="trained on 3-D images, but the image is 2-D"):
        clm.predict(volume_model, np.zeros((40, 50)))
