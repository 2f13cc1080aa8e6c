from dataclasses import replace

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

import napari_clm as clm
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.review import ReviewKind
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.methods.registry import METHODS, get_method
from napari_clm.methods.tracking import track_frames
from tests.synthetic import make_dataset
from tests.synthetic_volumes import VOLUME_SCHEME, generate_volume, generate_volume_dataset

METHOD = get_method("mr-clm")
IMAGE, POINTS = generate_volume(100)


@pytest.fixture(scope="module")
def model():
    return METHOD.train(generate_volume_dataset(range(6)), METHOD.get_settings_class()(views=60))


@pytest.fixture(scope="module")
def fit(model):
    return model.locate(IMAGE)


def compute_mean_error(points, expected=POINTS):
    return np.linalg.norm(points - expected, axis=1).mean()


def transform_volume(matrix):
    """Return the test volume and its points, moved in world space by a (3, 3) matrix."""
    affine = IMAGE.affine.astype(float)
    affine[:3] = matrix @ affine[:3]
    return replace(IMAGE, affine=affine), POINTS @ matrix.T


def select_landmarks(count, seeds):
    examples = [
        replace(example, landmarks=clm.Landmarks.at(example.landmarks.points[:count]))
        for example in generate_volume_dataset(seeds).examples
    ]
    return Dataset(VOLUME_SCHEME.select_landmarks(VOLUME_SCHEME.landmarks[:count]), tuple(examples))


def test_locate_returns_world_points_and_covariance(fit):
    assert compute_mean_error(fit.points) < 0.5
    assert fit.covariance.shape == (18, 18)
    assert (fit.sigma < 1.5).all()
    assert not fit.review


def test_locate_ignores_the_stored_axis_order_and_direction(model, fit):
    affine = IMAGE.affine[:, [2, 0, 1, 3]].astype(float)
    affine[:, 3] += affine[:, 1] * (IMAGE.pixels.shape[0] - 1)
    affine[:, 1] *= -1
    stored = replace(IMAGE, pixels=IMAGE.pixels.transpose(2, 0, 1)[:, ::-1].copy(), affine=affine)
    assert compute_mean_error(model.locate(stored).points, fit.points) < 0.02


def test_locate_finds_any_rotation_from_one_volume():
    image, points = transform_volume(Rotation.from_rotvec([1.5, -2, 0.7]).as_matrix())
    one_volume_model = METHOD.train(generate_volume_dataset([0]))
    assert compute_mean_error(one_volume_model.locate(image).points, points) < 0.8


def test_locate_undoes_a_mirrored_mark(model, fit):
    reflection = np.diag([-1.0, 1, 1])
    mirrored_fit = model.locate(replace(transform_volume(reflection)[0], mirrored=True))
    assert compute_mean_error(mirrored_fit.points, fit.points @ reflection) < 0.02


def test_locate_handles_thick_slices_and_nan(model):
    pixels = IMAGE.pixels.reshape(44, 48, 10, 3).mean(axis=3)
    pixels[:2] = np.nan
    affine = IMAGE.affine @ [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 3, 1], [0, 0, 0, 1]]
    assert compute_mean_error(model.locate(replace(IMAGE, pixels=pixels, affine=affine)).points) < 1


def test_locate_keeps_pins_and_uses_a_start(model):
    pins = np.full_like(POINTS, np.nan)
    pins[0] = POINTS[0] + 1
    pinned_fit = model.locate(IMAGE, start=POINTS + 2, pins=pins)
    np.testing.assert_array_equal(pinned_fit.points[0], pins[0])
    assert compute_mean_error(pinned_fit.points[1:], POINTS[1:]) < 0.7


def test_locate_flags_a_volume_without_the_object(model):
    noise = gaussian_filter(np.random.default_rng(0).normal(size=IMAGE.pixels.shape), 2)
    reasons = model.locate(replace(IMAGE, pixels=noise)).review_reasons
    assert ReviewKind.LOW_SCORE in [reason.kind for reason in reasons]


@pytest.mark.parametrize("count", [2, 3])
def test_train_handles_collinear_and_coplanar_landmarks(count):
    few_model = METHOD.train(select_landmarks(count, [0]))
    assert compute_mean_error(few_model.locate(IMAGE).points, POINTS[:count]) < 1


def test_train_handles_missing_landmarks_and_patch_sizes():
    dataset = generate_volume_dataset([0, 1])
    points = dataset.examples[0].landmarks.points.copy()
    points[2] = np.nan
    examples = (
        replace(dataset.examples[0], landmarks=clm.Landmarks.at(points)),
        dataset.examples[1],
    )
    settings = METHOD.get_settings_class()(views=30, patch_sizes={"p1": 2})
    sized_model = METHOD.train(replace(dataset, examples=examples), settings)
    result = list(sized_model.search(IMAGE, detail=True))[-1]
    assert compute_mean_error(result.points) < 0.8
    layout = METHOD.compute_patch_layout(sized_model.shape, VOLUME_SCHEME, settings, POINTS)[-1]
    for patches in (layout, result.responses, result.templates):
        np.testing.assert_allclose(patches[1].axes, 2 * patches[0].axes)
        assert compute_mean_error([patch.center for patch in patches]) < 2
    assert result.templates[0].values.shape == layout[0].shape


def test_deserialize_model_keeps_a_volume_model(model, fit):
    restored = deserialize_model(serialize_model(model))
    np.testing.assert_allclose(restored.locate(IMAGE).points, fit.points)


def test_get_modes_generates_3d_shapes(model):
    (modes,) = model.get_modes()
    np.testing.assert_allclose(modes.generate(0 * modes.variances).points, model.shape.mean)


@pytest.mark.parametrize("name", [name for name in METHODS if name != "mr-clm"])
def test_train_refuses_volumes_for_published_methods(name):
    with pytest.raises(clm.ClmError, match=f"{name} works only in 2-D"):
        get_method(name).train(generate_volume_dataset([0]))


def test_model_refuses_an_image_of_another_dimension(model):
    with pytest.raises(clm.ClmError, match="trained on 3-D images, but the image is 2-D"):
        model.locate(clm.Image(IMAGE.pixels[0]))
    with pytest.raises(clm.ClmError, match="trained on 2-D images, but the image is 3-D"):
        METHOD.train(make_dataset([0])).locate(IMAGE)
    flat = Example(LoadedImage("flat.png", clm.Image(IMAGE.pixels[0])), clm.Landmarks.at(POINTS))
    with pytest.raises(clm.ClmError, match=r"flat\.png is a 2-D image"):
        METHOD.train(Dataset(VOLUME_SCHEME, (flat,)))
    with pytest.raises(clm.ClmError, match="Tracking works on 2-D"):
        next(track_frames(model, [IMAGE]))


def test_locate_finds_a_small_object_in_a_large_field_of_view(model):
    pixels = np.random.default_rng(0).normal(100, 5, (250, 120, 60)).astype(np.int16)
    pixels[200:244, 8:56, 25:55] = IMAGE.pixels
    affine = IMAGE.affine @ [[1, 0, 0, -200], [0, 1, 0, -8], [0, 0, 1, -25], [0, 0, 0, 1]]
    assert (
        compute_mean_error(model.locate(replace(IMAGE, pixels=pixels, affine=affine)).points) < 0.8
    )


def test_locate_flags_an_unmarked_mirror_image(model):
    assert model.locate(transform_volume(np.diag([-1.0, 1, 1]))[0]).review


@pytest.mark.parametrize("shape", [(1, 1, 1), (30, 30, 1), (12, 9, 20)])
def test_locate_flags_a_blank_volume_of_any_shape(model, shape):
    blank_fit = model.locate(replace(IMAGE, pixels=np.zeros(shape, np.uint8)))
    assert blank_fit.has_low_score
    assert np.isfinite(blank_fit.sigma).all()
