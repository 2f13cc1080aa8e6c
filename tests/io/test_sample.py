import numpy as np
import pytest

from napari_clm.api.data import load
from napari_clm.core.errors import FileError
from napari_clm.io import sample_volumes
from napari_clm.io.images import find_images
from napari_clm.io.sample import SAMPLE_CLIP, SAMPLE_DATA, SAMPLE_IMAGES, copy_sample_data
from napari_clm.methods.shape import ShapeModel


@pytest.fixture(scope="module")
def brain():
    return load(SAMPLE_IMAGES)


def test_sample_data_has_expected_size_labels_and_clip(brain):
    assert sum(file.stat().st_size for file in SAMPLE_DATA.rglob("*")) < 5_000_000
    assert (len(brain.examples), len(find_images(SAMPLE_IMAGES))) == (48, 60)
    assert len(find_images(SAMPLE_CLIP)) == 24
    calibration = brain.examples[0].source.load().calibration
    assert (calibration.spacing, calibration.unit) == (pytest.approx((0.75, 0.75)), "mm")


def test_sample_outlines_lie_on_ventricle_walls(brain):
    front, back = (brain.scheme.index_by_name[f"left_ventricle_{number}"] for number in (3, 10))
    for example in brain.examples:
        pixels, points = example.source.load().pixels, example.landmarks.points
        diameter = points[back] - points[front]
        outward = 3 * diameter / np.linalg.norm(diameter)
        positions = [points[front] + diameter / 2, points[front] - outward, points[back] + outward]
        fluid, *tissue = pixels[tuple(np.round(positions).astype(int).T)]
        assert fluid < 0.6 * min(tissue)


def test_sample_shapes_form_three_clusters(brain):
    shapes = ShapeModel.from_shapes(
        np.array([example.landmarks.points for example in brain.examples])
    )
    scores, classes = shapes.scores[:, :3], np.tile([0, 1, 0, 2, 0, 1], 8)
    centers = np.array([scores[classes == label].mean(axis=0) for label in range(3)])
    nearest = np.linalg.norm(scores[:, None] - centers, axis=-1).argmin(axis=1)
    assert nearest.tolist() == classes.tolist()


def test_copy_sample_data_keeps_edits_and_includes_notice(tmp_path):
    directory = copy_sample_data(tmp_path / "data" / "sample")
    assert len(load(directory).examples) == 48
    assert "Louis Collins" in (directory / "NOTICE").read_text()
    (directory / "landmarks.csv").write_text("mine")
    (directory / "brain_01.tif").unlink()
    assert copy_sample_data(directory) == directory
    assert (directory / "landmarks.csv").read_text() == "mine"
    assert not (directory / "brain_01.tif").exists()
    assert list(directory.parent.iterdir()) == [directory]


def test_copy_sample_data_reports_unwritable_directory(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(FileError, match="cannot be copied"):
        copy_sample_data(tmp_path / "file" / "sample")


def test_copy_sample_data_generates_labeled_volumes(tmp_path, monkeypatch):
    monkeypatch.setattr(sample_volumes, "VOLUME_COUNT", 2)
    directory = copy_sample_data(tmp_path / "heads", volumes=True)
    heads = load(directory)
    assert (heads.scheme.ndim, len(heads.examples)) == (3, 2)
    assert (directory / "NOTICE").exists()
    for example in heads.examples:
        image = example.source.load()
        points = dict(zip(heads.scheme.landmarks, example.landmarks.points, strict=True))
        inside_genu = points["genu"] - (0, 5, 0)
        indices = image.grid.to_indices([points["right_eye"], points["left_eye"], inside_genu])
        *eyes, white_matter = image.pixels[tuple(np.round(indices).astype(int).T)]
        assert max(eyes) < 0.5 * white_matter
