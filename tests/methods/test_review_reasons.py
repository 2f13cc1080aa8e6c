import numpy as np
import pytest

import napari_clm as clm
from napari_clm.core.image import Calibration
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.methods.pyramid import Pyramid
from napari_clm.methods.shape import ShapeModel
from napari_clm.methods.symmetry import is_asymmetric
from napari_clm.methods.tracking import track_frames
from tests.synthetic import make_dataset, make_synthetic_image

MIRRORED, SECOND_OBJECT = ReviewReason(ReviewKind.MIRRORED), ReviewReason(ReviewKind.SECOND_OBJECT)
PIXELS, POINTS = make_synthetic_image(50)


@pytest.fixture(scope="module")
def model():
    return clm.train(make_dataset(range(12)))


def find_outside_indices(fit):
    return next(
        (r.landmark_indices for r in fit.review_reasons if r.kind is ReviewKind.OUTSIDE_IMAGE), ()
    )


@pytest.mark.parametrize("seed", range(50, 54))
def test_locate_flags_a_mirrored_object_unless_it_is_marked(model, seed):
    pixels, _ = make_synthetic_image(seed)
    assert model.locate(clm.Image(pixels)).review_reasons == ()
    assert MIRRORED in model.locate(clm.Image(pixels[:, ::-1])).review_reasons
    assert MIRRORED in model.locate(clm.Image(pixels, mirrored=True)).review_reasons
    assert model.locate(clm.Image(pixels[:, ::-1], mirrored=True)).review_reasons == ()


def test_locate_accepts_an_object_beside_its_contralateral_counterpart(model):
    for seed in range(51, 55):
        counterpart = make_synthetic_image(seed)[0][:, ::-1]
        assert not model.locate(clm.Image(np.hstack([PIXELS, counterpart]))).review


def test_locate_flags_a_second_object_unless_points_identify_one(model):
    image = clm.Image(np.hstack([PIXELS, make_synthetic_image(51)[0]]))
    assert model.locate(image).review_reasons == (SECOND_OBJECT,)
    assert not model.locate(image, start=POINTS).review
    assert not model.locate(image, pins=np.where(np.arange(11)[:, None] < 2, POINTS, np.nan)).review


def test_locate_lists_the_predicted_points_outside_the_image(model):
    height = round(POINTS[0, 0]) - 5
    image = clm.Image(PIXELS[:height])
    assert np.flatnonzero(POINTS[:, 0] > height - 2).tolist() == [0]
    assert find_outside_indices(model.locate(image)) == (0,)
    pins = np.where(np.arange(11)[:, None] == 0, POINTS, np.nan)
    assert find_outside_indices(model.locate(image, pins=pins)) == ()


def test_locate_accepts_a_point_on_the_image_border(model):
    assert not model.locate(clm.Image(PIXELS[: round(POINTS[0, 0]) + 1])).review


def test_track_keeps_following_a_flagged_object(model):
    doubled, truncated = np.hstack([PIXELS, PIXELS]), PIXELS[: round(POINTS[0, 0]) - 5]
    for pixels, kind in ((doubled, "second_object"), (truncated, "outside_image")):
        frames = list(track_frames(model, [clm.Image(pixels)] * 5))
        assert [frame.redetected for frame in frames] == [True, False, True, False, False]
        assert all(kind in [r.kind for r in frame.fit.review_reasons] for frame in frames)


@pytest.mark.parametrize("mirrored", [False, True])
def test_create_mirrored_view_equals_the_pyramid_of_the_mirrored_image(mirrored):
    calibration = Calibration((1.0, 2.0))
    view = Pyramid(clm.Image(PIXELS, calibration, mirrored)).create_mirrored_view()
    expected = Pyramid(clm.Image(PIXELS, calibration, not mirrored))
    np.testing.assert_allclose(view.sample_points(POINTS, 1), expected.sample_points(POINTS, 1))


@pytest.mark.parametrize(("bends", "expected"), [((-1, 1), False), ((0.9, 1), True)])
def test_is_asymmetric_depends_on_the_variation_of_the_training_shapes(bends, expected):
    rows = np.linspace(0, 100, 12)
    curve = 15 * np.sin(rows / 100 * 2 * np.pi) + rows**2 / 1000
    shapes = [np.column_stack([rows, bend * curve]) for bend in np.linspace(*bends, 20)]
    assert is_asymmetric(ShapeModel.from_shapes(np.array(shapes))) == expected
