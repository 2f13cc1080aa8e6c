import json

import numpy as np
import pytest
import SimpleITK
from PIL import Image, PngImagePlugin

import napari_clm
from napari_clm.analysis.outline_accuracy import compare_masks
from napari_clm.api.resolve import resolve_data
from napari_clm.cli import main
from tests.synthetic_masks import (
    compute_overlap,
    make_label_images,
    make_mask,
    read_mask,
    write_mask_data,
)


@pytest.fixture(scope="module")
def mask_model(tmp_path_factory):
    directory = write_mask_data(tmp_path_factory.mktemp("m"), make_label_images(range(4), 7))
    assert main(["train", str(directory), "-o", str(directory / "masks.clm")]) == 0
    return directory / "masks.clm"


@pytest.fixture
def test_data(tmp_path):
    return write_mask_data(tmp_path / "test", make_label_images((10, 11), 7, radius=35))


def compare_with_simpleitk(first, second, spacing=(1.0, 1.0)):
    images = [SimpleITK.GetImageFromArray((mask > 0).astype(np.uint8)) for mask in (first, second)]
    for image in images:
        image.SetSpacing(spacing[::-1])
    overlap = SimpleITK.LabelOverlapMeasuresImageFilter()
    overlap.Execute(*images)
    contours = [SimpleITK.LabelContour(image) for image in images]
    distances = [
        SimpleITK.GetArrayFromImage(
            SimpleITK.SignedMaurerDistanceMap(target, squaredDistance=False, useImageSpacing=True)
        )[SimpleITK.GetArrayFromImage(source) > 0].clip(0)
        for source, target in (contours, contours[::-1])
    ]
    hausdorff = max(np.percentile(directed, 95) for directed in distances)
    return overlap.GetDiceCoefficient(), np.concatenate(distances).mean(), hausdorff


def test_compare_masks_matches_simpleitk():
    first, second = make_mask(1)[0], make_mask(2, angle=0.5)[0]
    expected = compare_with_simpleitk(first, second, (0.5, 0.2))
    assert compare_masks(first, second, np.array([0.5, 0.2])) == pytest.approx(expected, rel=1e-4)


def test_predict_masks_agree_with_evaluate(run, mask_model, test_data, tmp_path):
    result = run("predict", mask_model, test_data, "-o", "a.csv", "--masks", "out")
    assert "Located 2 of 2 images" in result.out
    (method,) = json.loads(run("evaluate", test_data, "--model", mask_model, "--json").out)[
        "methods"
    ]
    assert method["overall"]["mean"] < 2  # The test set's points were matched to the model's.
    for name, image in zip(("00.png", "01.png"), method["images"], strict=True):
        predicted, expected = (
            read_mask(tmp_path / "out" / name),
            read_mask(test_data / "masks" / name),
        )
        assert np.unique(predicted).tolist() == [0, 7]
        assert compute_overlap(predicted, expected) > 0.97
        reference = compare_with_simpleitk(predicted, expected)
        assert list(image["surfaces"]["label_7"].values()) == pytest.approx(reference, rel=1e-4)


def test_evaluate_reports_overlap_on_test_masks(run, mask_model, test_data, tmp_path):
    result = run(
        "evaluate", mask_model.parent, "--test", test_data, "--first", 2, "--report", "report.html"
    )
    assert "Outline points were derived from masks" in result.out
    row = next(line for line in result.out.splitlines()[::-1] if line.startswith("label_7 "))
    assert float(row.split()[2]) > 0.95
    report = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert f">{row.split()[2]}<" in report.partition("Overlap and surface distance")[2]


def test_predict_masks_replaces_only_unedited_predictions(run, mask_model, test_data, tmp_path):
    def run_predict(directory):
        return run("predict", mask_model, test_data, "-o", "a.csv", "--masks", directory)

    before = (test_data / "masks/00.png").read_bytes()
    run_predict(test_data / "masks").assert_refused("00.png", "a person's mask")
    assert (test_data / "masks/00.png").read_bytes() == before
    assert run_predict("out").status == run_predict("out").status == 0
    with Image.open(tmp_path / "out/01.png") as image:
        metadata = PngImagePlugin.PngInfo()
        metadata.add_text("Description", image.info["Description"])
        image.putpixel((0, 0), 7)
        image.save(tmp_path / "out/01.png", pnginfo=metadata)
    run_predict("out").assert_refused("01.png", "a person's mask")


def test_train_refuses_predicted_masks(run, mask_model, test_data):
    for path in (test_data / "masks").iterdir():
        path.unlink()
    masks = test_data / "masks"
    assert run("predict", mask_model, test_data, "-o", "a.csv", "--masks", masks).status == 0
    run("train", test_data, "-o", "b.clm").assert_refused("only a model's predictions")
    Image.fromarray(read_mask(masks / "00.png")).save(masks / "00.png")
    assert [example.source.name for example in napari_clm.load(test_data)] == ["00.bmp"]
    notes = resolve_data(test_data).notes
    assert "A model's masks that nobody has edited, so not labels: 01.bmp." in notes
