import numpy as np
import pytest

from napari_clm.api.data import load
from napari_clm.api.resolve import has_labels
from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import FormatOptions
from tests.io.landmark_files import (
    IMAGES,
    NAMES,
    export_dataset,
    make_shapes,
    stack_points,
    write_blank_image,
    write_data,
)


@pytest.fixture
def data(tmp_path):
    return write_data(tmp_path / "data", make_shapes(0))


def replace_in_labels(data, old, new, count=-1):
    path = data / "landmarks.csv"
    path.write_text(path.read_text("utf-8").replace(old, new, count), "utf-8")


def test_load_keeps_file_order_and_writes_nothing(data):
    before = {path: path.stat().st_mtime_ns for path in data.rglob("*")}
    dataset = load(data, pixel_size=0.25)
    assert tuple(example.source.name for example in dataset.examples) == IMAGES
    assert dataset.scheme.landmarks == NAMES
    np.testing.assert_array_equal(stack_points(dataset), make_shapes(0))
    assert dataset.examples[0].source.load().calibration.spacing == (0.25, 0.25)
    assert {path: path.stat().st_mtime_ns for path in data.rglob("*")} == before


@pytest.mark.parametrize(
    "image_name", ["IMG 2.PNG", "img 2", ".\\img 2.png", "D:\\study\\img 2.png"]
)
def test_load_resolves_image_name_variants(data, image_name):
    replace_in_labels(data, "img 2.png", image_name)
    np.testing.assert_array_equal(stack_points(load(data)), make_shapes(0))


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("img 2.png", "img 3.png", "image 'img 3.png' is not in"),
        ("img 2.png", "001.PNG", "twice, under different names"),
        ("img 2.png", "x" * 300, "is not in"),
    ],
    ids=["missing", "twice", "long"],
)
def test_load_refuses_csv_that_does_not_match_images(data, old, new, cause):
    replace_in_labels(data, old, new)
    with pytest.raises(FileError, match=f"landmarks.csv: .*{cause}"):
        load(data)


def test_load_refuses_same_file_name_from_another_directory(tmp_path):
    for patient in "bc":
        write_blank_image(tmp_path / patient / "IM1.png")
    for name, cause in (("a/IM1.png", "is not in"), ("IM1.png", "could be b/IM1.png or c/IM1.png")):
        (tmp_path / "landmarks.csv").write_text(f"image,landmark,x,y\n{name},p,1,2\n")
        with pytest.raises(FileError, match=cause):
            load(tmp_path)


def test_load_refuses_points_outside_the_image(tmp_path):
    with pytest.raises(FileError, match="outside its 90 × 60 pixels"):
        load(write_data(tmp_path, make_shapes(0) * 4))


def test_load_refuses_directory_without_images_or_landmarks(tmp_path):
    with pytest.raises(FileError, match="holds no images"):
        load(tmp_path)
    write_blank_image(tmp_path / "a.png")
    (tmp_path / "patients.csv").write_text("id,age\n1,40\n")
    (tmp_path / "out.csv").write_text("image,landmark,x,y,sigma\na.png,p,1,2,0.5\n")
    assert not has_labels(tmp_path)
    with pytest.raises(FileError, match=r"holds no landmarks\.csv"):
        load(tmp_path)


def test_load_requires_format_for_directory_with_several_formats(data):
    for name in ("ljson", "tps"):
        target, _ = export_dataset(data, name)
        target.rename(data / target.name)
    (data / "landmarks.csv").unlink()
    with pytest.raises(FileError, match="several formats"):
        load(data)
    for name in ("ljson", "tps"):
        dataset = load(data, scheme=Scheme(landmarks=NAMES), options=FormatOptions(format=name))
        np.testing.assert_allclose(stack_points(dataset), make_shapes(0))


def test_load_orders_and_selects_landmarks_by_scheme(data):
    dataset = load(data, scheme=Scheme(landmarks=("Left_Eye", "tip", "n")))
    np.testing.assert_array_equal(stack_points(dataset), make_shapes(0)[:, [2, 0, 4]])


def test_load_refuses_landmark_missing_from_scheme(tmp_path):
    data = write_data(tmp_path, make_shapes(0, gaps=False))
    replace_in_labels(data, ",tip,", ",tpi,", 1)
    with pytest.raises(FileError, match="'tpi' is not in the scheme"):
        load(data, scheme=Scheme(landmarks=NAMES))


def test_load_refuses_inapplicable_options(data):
    with pytest.raises(FileError, match="no raters"):
        load(data, rater="second")
    with pytest.raises(ClmError, match="above 0"):
        load(data, pixel_size=0)
