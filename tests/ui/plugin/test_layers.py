"""Layers as images, labels and landmark files. No window is opened."""

import dask.array
import nibabel
import numpy as np
import pandas as pd
import PIL.Image
import pytest
from napari.components import ViewerModel
from napari.layers import Image, Labels, Points, Shapes
from npe2 import PluginManifest
from skimage.draw import disk

import napari_clm
from napari_clm.core.errors import ClmError
from napari_clm.io.formats import read_landmarks
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.ui.plugin.geometry import get_transform_arguments, transform_points
from napari_clm.ui.plugin.landmark_layers import build_layers, read_landmark_file
from napari_clm.ui.plugin.layer_images import SOURCE_PATH_KEY, LayerImages
from napari_clm.ui.plugin.layer_labels import LayerLabels, read_annotations
from napari_clm.ui.plugin.locate import locate_on_frames
from napari_clm.ui.plugin.point_features import track_inserted_layer
from napari_clm.ui.plugin.reader import get_landmark_reader
from napari_clm.ui.plugin.study_files import write_study
from napari_clm.ui.plugin.train import build_dataset
from napari_clm.ui.plugin.writer import write_points
from tests import synthetic, synthetic_volumes

NAMES = list(synthetic.SCHEME.landmarks)


@pytest.fixture(scope="module")
def model():
    return get_method(DEFAULT_METHOD).train(synthetic.make_dataset(range(6)))


@pytest.fixture
def viewer(monkeypatch):
    viewer = ViewerModel()
    viewer.layers.events.inserted.connect(track_inserted_layer)
    monkeypatch.setattr("napari.current_viewer", lambda: viewer)
    return viewer


def locate_points(model, layer):
    images = LayerImages.from_layer(layer, 2)
    data, arguments = locate_on_frames(model, images, list(range(len(images))))
    return Points(data, **arguments, **get_transform_arguments(layer))


def save_layer(layer, path):
    return write_points(str(path), *layer.as_layer_data_tuple()[:2])[0]


def read_layers(image, labels, ndim=2):
    pair = LayerImages.from_layer(image, ndim), LayerLabels.from_layer(labels, image)
    return read_annotations([pair])


@pytest.mark.parametrize(
    ("make_layer", "offset"),
    [
        (lambda p: Image(p, scale=(0.2, 0.2), translate=(30, -7)), (30, -7)),
        (lambda p: Image(p[::2], scale=(0.4, 0.2)), (0, 0)),
        (lambda p: Image(p.T, affine=[[0, 0.2, 1], [0.2, 0, 2], [0, 0, 1]]), (1, 2)),
        (lambda p: Image(np.dstack([p[::-1]] * 3), scale=(-0.2, 0.2)), (-0.2 * 119, 0)),
        (lambda p: Image(dask.array.from_array(p[None]), scale=(1, 0.2, 0.2)), (0, 0)),
    ],
)
def test_locate_on_frames_finds_the_displayed_object(model, make_layer, offset):
    pixels, expected = synthetic.make_synthetic_image(20)
    points = locate_points(model, make_layer(pixels))
    world = np.array([points.data_to_world(point)[-2:] for point in points.data])
    assert synthetic.compute_mean_error((world - offset) / 0.2, expected) < 1.5
    assert list(points.features["name"]) == NAMES
    assert (points.features["sigma"] > 0).all() and "review" in points.features


def test_write_points_saves_only_a_moved_prediction_as_a_label(model, viewer, tmp_path):
    image = viewer.add_image(synthetic.make_synthetic_image(20)[0], name="scan", scale=(2, 2))
    points = viewer.add_layer(locate_points(model, image))
    points.data = points.data + np.outer(np.arange(len(NAMES)) == 3, (1, 1))
    expected_origins = ["predicted"] * 3 + ["manual"] + ["predicted"] * 7
    assert list(points.features["origin"]) == expected_origins
    path = save_layer(points, tmp_path / "a")
    table = pd.read_csv(path)
    assert (list(table.landmark), list(table.origin)) == (NAMES, expected_origins)
    np.testing.assert_allclose(table[["y", "x"]], points.data, atol=1e-4)

    [layer_data] = get_landmark_reader(str(path))(str(path))
    reloaded = viewer.add_points(layer_data[0], **layer_data[1])
    np.testing.assert_allclose(reloaded.extent.world, points.extent.world, atol=1e-3)
    assert list(reloaded.features["origin"]) == expected_origins
    dataset, _ = build_dataset(read_layers(image, reloaded))
    assert dataset.examples[0].landmarks.has_position.sum() == 1

    with pytest.raises(ClmError, match="turn predictions into labels"):
        save_layer(points, tmp_path / "a.pts")
    points.add((5, 5))
    with pytest.raises(ClmError, match="Features table"):
        save_layer(points, tmp_path / "b.landmarks.csv")


def test_write_points_uses_the_upright_pixels_of_the_layers_file(viewer, tmp_path):
    pixels = synthetic.make_synthetic_image(0)[0]
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.fromarray(pixels).save(tmp_path / "turned.png", exif=exif)
    viewer.add_image(pixels, scale=(2, 2), metadata={SOURCE_PATH_KEY: tmp_path / "turned.png"})
    points = viewer.add_points([(20, 60)], features={"name": ["tip"]})
    [record] = read_landmarks(save_layer(points, tmp_path / "a.landmarks.csv")).records
    np.testing.assert_allclose(record.landmarks.points, [(30, 119 - 10)])
    for name in ("b.ljson", "c.fcsv", "d.mrk.json", "e.tps"):  # Not named after the image.
        path = str(save_layer(points, tmp_path / name))
        [(data, arguments, _)] = get_landmark_reader(path)(path)
        np.testing.assert_allclose(data * arguments["scale"], points.data, atol=1e-3)


def test_layer_images_take_the_world_of_a_volumes_file(tmp_path):
    [example] = synthetic_volumes.write_volume_dataset(tmp_path, [0]).examples
    volume = nibabel.load(tmp_path / "v0.nii")
    layer = Image(np.asarray(volume.dataobj), metadata={SOURCE_PATH_KEY: tmp_path / "v0.nii"})
    path = tmp_path / "landmarks.csv"
    [(data, _, _)], _ = build_layers(read_landmark_file(path), path, [layer])
    np.testing.assert_allclose(transform_points(volume.affine, data), example.landmarks.points)
    [image_data, points_data], _ = build_layers(read_landmark_file(path), path, [])
    assert image_data[0].shape == volume.shape[::-1]
    np.testing.assert_allclose(points_data[0], data[:, ::-1])


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("results.csv", "a,b\n1,2\n"),
        ("landmarks.csv", "index,axis-0,axis-1\n0,1,2\n"),
        ("landmarks.csv", "city,population\nRome,3\n"),
        ("settings.json", "{}"),
        ("page.xml", "<a/>"),
    ],
)
def test_get_landmark_reader_declines_other_files(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert get_landmark_reader(str(tmp_path / name)) is None


def test_manifest_claims_no_shared_suffix():
    readers = PluginManifest.from_distribution("napari-clm").contributions.readers
    patterns = {pattern for reader in readers for pattern in reader.filename_patterns}
    assert patterns.isdisjoint({"*.csv", "*.json", "*.xml", "*.txt", "*.zip", "*"})


def test_read_annotations_derives_outlines_from_labels_and_shapes():
    image = Image(np.zeros((2, 80, 80)), scale=(1, 0.5, 0.5))
    mask = np.zeros((2, 40, 40), int)
    mask[1][disk((20, 18), 10)] = 1
    ellipse = [(1, 10, 8), (1, 10, 28), (1, 30, 28), (1, 30, 8)]
    for layer in (Labels(mask), Shapes([ellipse], shape_type="ellipse")):
        [record] = read_layers(image, layer).records
        radii = np.linalg.norm(record.landmarks.points - (40, 36), axis=1)
        assert record.frame == 1
        np.testing.assert_allclose(radii, 20, atol=1.5)


def test_read_annotations_refuses_unnamed_points_that_cannot_be_matched():
    points = Points([(0, 1, 1), (0, 2, 5), (1, 1, 1)])
    with pytest.raises(ClmError, match="1 to 2 points"):
        read_layers(Image(np.zeros((2, 9, 9))), points)


@pytest.mark.parametrize("units", ["um", None])
def test_write_study_stores_a_stack_with_its_scale_and_labels(tmp_path, units):
    stack = np.arange(2 * 30 * 40).reshape(2, 30, 40)
    image = Image(
        dask.array.from_array(stack), scale=(1, 200, 100), translate=(0, 50, 0), units=units
    )
    points = Points([(1, 450, 300), (1, 650, 900)], features={"name": ["a", "b"]}, units=units)
    labels = LayerLabels.from_layer(points, image)
    write_study(tmp_path / "study", LayerImages.from_layer(image, labels.infer_ndim()), labels)
    [example] = napari_clm.load(tmp_path / "study").examples
    np.testing.assert_allclose(example.landmarks.points, [(2, 3), (3, 9)])
    stored = example.source.load()
    np.testing.assert_array_equal(stored.pixels, stack[1])
    np.testing.assert_allclose(stored.calibration.unit_spacing, (0.2, 0.1) if units else (2, 1))
    with pytest.raises(ClmError, match="not empty"):
        write_study(tmp_path / "study", LayerImages.from_layer(image, 2), None)


@pytest.mark.parametrize(
    "transform", [{"scale": (3, 1, 2), "units": "mm", "rotate": 20}, {"scale": (2, 2, 2)}]
)
def test_write_study_keeps_points_on_their_voxels(tmp_path, transform):
    voxels = np.arange(6 * 7 * 8, dtype=np.int16).reshape(6, 7, 8)
    image = Image(voxels, translate=(5, 6, 7), **transform)
    indices = np.array([(1, 2, 3), (4, 5, 6), (2, 1, 7)])
    labels = LayerLabels.from_layer(Points(indices, **get_transform_arguments(image)), image)
    write_study(tmp_path / "study", LayerImages.from_layer(image, labels.infer_ndim()), labels)
    [example] = napari_clm.load(tmp_path / "study").examples
    stored = example.source.load()
    np.testing.assert_allclose(stored.grid.to_indices(example.landmarks.points), indices, atol=1e-3)
    np.testing.assert_array_equal(stored.pixels, voxels)
    assert stored.calibration.unit == ("mm" if "units" in transform else "px")
    np.testing.assert_allclose(
        stored.grid.voxel_size, transform["scale"] if "units" in transform else 1, rtol=1e-5
    )
