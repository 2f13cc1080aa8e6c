"""The objects that a notebook handles: datasets, models, fits and shape models."""

import inspect
import pickle
from annotationlib import Format
from dataclasses import replace

import nibabel
import numpy as np
import pytest
import tifffile
from matplotlib.figure import Figure
from skimage.transform import SimilarityTransform

import napari_clm as clm
from napari_clm.core.image import Calibration, CalibrationSource
from tests.dataset_files import write_synthetic_images
from tests.external_method import MeanPosition
from tests.synthetic import SCHEME, compute_mean_error, make_dataset, make_synthetic_image
from tests.synthetic_volumes import generate_volume_dataset

DATA = make_dataset(range(5))
PIXELS, POINTS = make_synthetic_image(100)
FUNCTION_NAMES = [name for name in clm.__all__ if inspect.isfunction(getattr(clm, name))]


@pytest.fixture(scope="module")
def model():
    return clm.train(DATA)


@pytest.fixture(scope="module")
def volumes():
    return generate_volume_dataset(range(4))


@pytest.fixture(scope="module")
def volume_model(volumes):
    return MeanPosition.train(volumes)


def test_locate_takes_arrays_paths_and_examples(model, tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS)
    example = make_dataset([100])[0]
    expected = model.locate(clm.Image(PIXELS)).points
    assert compute_mean_error(expected, POINTS) < 1.5
    for image in (PIXELS, tmp_path / "a.tif", str(tmp_path / "a.tif"), example, example.source):
        np.testing.assert_allclose(model.locate(image).points, expected)


def test_locate_reads_a_volume_file_in_world_coordinates(volumes, volume_model, tmp_path):
    image = volumes[0].source.load()
    nifti = nibabel.Nifti1Image(image.pixels.astype(np.float32), image.affine)
    nibabel.save(nifti, tmp_path / "a.nii")
    expected = volume_model.locate(image).points
    np.testing.assert_allclose(volume_model.locate(tmp_path / "a.nii").points, expected, atol=1e-3)
    assert volume_model.locate(image.pixels).points.shape == expected.shape


def test_load_image_selects_a_frame_that_locate_does_not_guess(model, tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", np.array([PIXELS, PIXELS[::-1]]))
    with pytest.raises(clm.ClmError, match="holds 2 images"):
        model.locate(tmp_path / "clip.tif")
    np.testing.assert_array_equal(
        clm.load_image(tmp_path / "clip.tif", frame=1).pixels, PIXELS[::-1]
    )
    with pytest.raises(clm.ClmError, match="no frame 2"):
        clm.load_image(tmp_path / "clip.tif", frame=2)


def test_predict_takes_a_dataset_and_keeps_its_names(model, volumes, volume_model):
    table = clm.predict(model, DATA[1:3])
    assert table.image.unique().tolist() == [example.source.name for example in DATA[1:3]]
    np.testing.assert_allclose(table[["y", "x"]][:11], model.locate(DATA[1]).points, atol=1e-3)
    volume_table = clm.predict(volume_model, volumes[0])
    expected = volume_model.locate(volumes[0]).points
    np.testing.assert_allclose(volume_table[["x", "y", "z"]], expected, atol=1e-3)


def test_predict_to_csv_protects_the_files_of_a_dataset(model, tmp_path):
    write_synthetic_images(tmp_path / "data", range(2))
    data = clm.load(tmp_path / "data")
    with pytest.raises(clm.ClmError, match=r"landmarks\.csv"):
        clm.predict_to_csv(model, data, tmp_path / "data" / "landmarks.csv")
    with pytest.raises(clm.ClmError, match="taken for images"):
        clm.predict_to_csv(model, data, tmp_path / "out.csv", overlays=tmp_path / "data" / "new")
    assert clm.predict_to_csv(model, data, tmp_path / "out.csv").located == 2


def test_dataset_is_a_sequence():
    assert len(DATA) == 5
    assert DATA[-1] is DATA[np.int64(4)] is DATA.examples[4]
    for index in (slice(None, None, 2), [0, 2, 4], np.arange(5) % 2 == 0):
        assert DATA[index] == clm.Dataset(SCHEME, DATA.examples[::2])
    assert len(DATA[[]]) == 0
    with pytest.raises(IndexError):
        DATA[5]


@pytest.mark.parametrize("name", FUNCTION_NAMES)
def test_public_function_refuses_each_argument_of_a_wrong_type(name):
    function = getattr(clm, name)
    assert pickle.loads(pickle.dumps(function)) is function
    parameters = inspect.signature(function, annotation_format=Format.STRING).parameters.values()
    named = [parameter for parameter in parameters if parameter.kind != parameter.VAR_KEYWORD]
    required = {
        parameter.name: object() for parameter in named if parameter.default is parameter.empty
    }
    for parameter in named:
        with pytest.raises(clm.ClmError, match=f"{name}: .* must be"):
            function(**required | {parameter.name: object()})


@pytest.mark.parametrize(
    "call",
    [
        lambda model: model.locate(None),
        lambda model: model.locate("missing.png"),
        lambda model: model.locate(DATA),
        lambda model: model.locate(np.zeros((40, 50, 3))),
        lambda model: model.locate(np.zeros((20, 20, 20))),
        lambda model: model.locate([[1, 2], [3]]),
        lambda model: model.locate(PIXELS, start="apex"),
        lambda model: model.shape.project_shape(POINTS[:3]),
        lambda model: model.shape.project_shape(POINTS * np.nan),
        lambda model: model.shape.generate_shape(np.zeros(50)),
        lambda model: model.shape.sample_shapes(-1),
        lambda model: clm.predict(model),
        lambda model: clm.predict(model, [PIXELS, "a.png"]),
        lambda model: clm.predict(model, PIXELS, start=[[1], [2, 3]]),
        lambda model: clm.predict(model, PIXELS, first="2"),
        lambda model: clm.predict(model, DATA[:0]),
        lambda model: clm.evaluate(DATA, displacements=10),
        lambda model: clm.evaluate(DATA, models=model, displacements=[np.nan]),
        lambda model: clm.write_report("report.html", []),
        lambda model: clm.plot_fit(model.locate(PIXELS), PIXELS, ground_truth=POINTS[:2]),
        lambda model: clm.Example(PIXELS, clm.Landmarks.at(POINTS)),
        lambda model: clm.Example(DATA[0].source, POINTS),
        lambda model: clm.LoadedImage("a", PIXELS),
        lambda model: clm.Dataset(SCHEME, [clm.Example(DATA[0].source, clm.Landmarks.at([]))]),
        lambda model: DATA["000"],
    ],
)
def test_wrong_input_raises_a_one_line_clm_error(model, call):
    with pytest.raises(clm.ClmError) as raised:
        call(model)
    assert "\n" not in str(raised.value)


@pytest.mark.parametrize("fixture_name", ["model", "volume_model"])
def test_shape_model_projects_what_it_generates_in_any_pose(request, fixture_name):
    shape = request.getfixturevalue(fixture_name).shape
    parameters = [2, -1] * np.sqrt(shape.variances[:2])
    rotation = 0.4 if shape.ndim == 2 else (0.4, 0.1, -0.3)
    transform = SimilarityTransform(
        scale=30, rotation=rotation, translation=[7] * shape.ndim, dimensionality=shape.ndim
    )
    projected = shape.project_shape(transform(shape.generate_shape(parameters)))
    np.testing.assert_allclose(projected[:2], parameters, atol=1e-6)
    np.testing.assert_allclose(projected[2:], 0, atol=1e-6)
    np.testing.assert_array_equal(shape.generate_shape(), shape.mean)


def test_sample_shapes_has_the_variances_of_the_first_modes(model):
    shapes = model.shape.sample_shapes(4000, mode_count=2, seed=1)
    variances = np.linalg.eigvalsh(np.cov(shapes.reshape(4000, -1).T))[::-1]
    np.testing.assert_allclose(variances[:3], [*model.shape.variances[:2], 0], 0.1, 1e-12)
    np.testing.assert_array_equal(shapes, model.shape.sample_shapes(4000, 2, seed=1))


def test_fit_shape_parameters_are_free_of_mirroring_and_pixel_aspect(model):
    pixels, points = DATA[2].source.load().pixels, DATA[2].landmarks.points
    stretched = Calibration((1.0, 2.0), CalibrationSource.GIVEN)
    for image, pins in (
        (clm.Image(pixels), points),
        (clm.Image(pixels[:, ::-1], mirrored=True), points * (1, -1) + (0, pixels.shape[1] - 1)),
        (clm.Image(pixels[:, ::2], stretched), points / (1, 2)),
    ):
        fit = pickle.loads(pickle.dumps(model.locate(image, start=pins, pins=pins)))
        np.testing.assert_allclose(fit.shape_parameters, model.shape.scores[2], atol=1e-9)


def test_repr_is_one_short_line(model, volumes):
    assert repr(model) == str(model) == "<Model mr-clm: 2-D, 11 landmarks, trained on 5 images>"
    assert repr(DATA) == "<Dataset: 5 images, 11 landmarks>"
    values = (SCHEME, DATA[0], DATA[0].source, volumes[0].source.load(), model.shape)
    for value in (*values, model.locate(PIXELS), *clm.evaluate(make_dataset([100]), models=model)):
        assert len(repr(value)) < 100 and "\n" not in repr(value)


def test_model_html_escapes_names():
    scheme = clm.Scheme(landmarks=("<b>x</b>", *SCHEME.landmarks[1:]))
    model = MeanPosition.train(replace(DATA, scheme=scheme))
    model = model.replace(settings=model.settings.replace(landmarks=["<b>x</b>"]))
    assert model._repr_html_().count("&lt;b&gt;x") == 2
    assert "<b>" not in model._repr_html_()


def test_plot_fit_draws_points_and_ellipses_in_xy(model):
    covariance = np.kron(np.eye(11), np.diag([9.0, 1.0]))  # Uncertain along the rows.
    fit = replace(model.locate(PIXELS), covariance=covariance)
    axes = Figure().add_subplot()
    assert clm.plot_fit(fit, PIXELS, ground_truth=POINTS, show_names=True, axes=axes) is axes.figure
    np.testing.assert_allclose(axes.collections[1].get_offsets(), POINTS[:, ::-1])
    np.testing.assert_allclose(axes.collections[3].get_offsets(), fit.points[:, ::-1])
    ellipse = axes.patches[0]
    extent = ellipse.get_path().get_extents(ellipse.get_patch_transform())
    np.testing.assert_allclose(extent.size, (4, 12), atol=0.01)
    assert [text.get_text() for text in axes.texts] == list(SCHEME.landmarks)


def test_plot_fit_slices_a_volume_through_the_worst_landmark(volumes, volume_model):
    fit = volume_model.locate(volumes[0])
    ground_truth = np.full_like(fit.points, np.nan)
    ground_truth[2] = fit.points[2] + (1, 0, 0)
    figure = clm.plot_fit(fit, volumes[0], ground_truth=ground_truth)
    assert [axes.get_title() for axes in figure.axes] == ["Axial", "Coronal", "Sagittal"]
    assert [len(axes.collections[1].get_offsets()) for axes in figure.axes] == [1, 1, 1]
    assert figure._repr_png_().startswith(b"\x89PNG")
