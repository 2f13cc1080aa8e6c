"""The contract that every registered method satisfies."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from napari_clm.core.errors import CancelledError, ClmError
from napari_clm.core.example import Dataset
from napari_clm.core.image import Calibration, Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.methods.pose import Pose
from napari_clm.methods.registry import METHODS, get_method
from napari_clm.methods.tracking import track_frames
from tests.synthetic import RIM, SCHEME, compute_mean_error, make_dataset, make_synthetic_image

pytestmark = pytest.mark.parametrize("name", METHODS)

DATA = make_dataset(range(8))
SMALL_DATA = Dataset(SCHEME, DATA.examples[:3])
TEST_CASES = [
    (Image(pixels), points) for pixels, points in map(make_synthetic_image, range(100, 104))
]
IMAGE, GROUND_TRUTH = TEST_CASES[0]
MAX_ERROR = 2.5  # Pixels, on a figure 90 across whose rim points can slide along the rim.


def train_model(name, data=SMALL_DATA, **settings):
    method = get_method(name)
    return method.train(data, method.get_settings_class()(**settings))


@cache
def get_trained_model(name):
    return train_model(name, DATA)


def compute_test_error(model):
    return np.mean(
        [
            compute_mean_error(model.locate(image).points, ground_truth)
            for image, ground_truth in TEST_CASES
        ]
    )


def compute_patch_extent(patch):
    return np.linalg.norm(patch.axes[:, 0]) * patch.shape[0]


def test_locate_finds_new_objects_without_a_start(name):
    assert compute_test_error(get_trained_model(name)) < MAX_ERROR
    assert sum(get_trained_model(name).locate(image).review for image, _ in TEST_CASES) <= 1


def test_search_halves_the_error_of_a_given_start(name):
    start = GROUND_TRUTH + np.array([4.0, -3.0])
    first, *_, last = get_trained_model(name).search(IMAGE, start)
    np.testing.assert_allclose(first.points, start)
    assert (
        compute_mean_error(last.points, GROUND_TRUTH) < compute_mean_error(start, GROUND_TRUTH) / 2
    )


def test_train_accepts_one_image(name):
    model = train_model(name, Dataset(SCHEME, DATA.examples[:1]))
    pixels, points = make_synthetic_image(0)
    moved = Image(np.roll(pixels, (6, -9), axis=(0, 1)))
    assert compute_mean_error(model.locate(moved).points, points + np.array([6, -9])) < 1.5


def test_holds_training_pixels_unless_only_filters_are_stored(name):
    assert get_trained_model(name).holds_training_pixels == (name != "mr-clm")


def test_train_is_deterministic(name):
    assert serialize_model(train_model(name, DATA)) == serialize_model(get_trained_model(name))


def test_model_from_bytes_preserves_the_fit(name):
    before = get_trained_model(name).locate(IMAGE)
    after = deserialize_model(serialize_model(get_trained_model(name))).locate(IMAGE)
    np.testing.assert_array_equal(after.points, before.points)
    np.testing.assert_array_equal(after.covariance, before.covariance)


def test_model_validate_rejects_or_tolerates_truncated_arrays(name):
    """Compiled code checks no bounds, so nothing may reach it that disagrees with the rest."""
    model, arrays = get_trained_model(name), {}
    document = model.model_dump(mode="json", context=arrays)
    rejected_count = 0
    for key, array in arrays.items():
        for axis in range(array.ndim):
            truncated = {**arrays, key: np.delete(array, np.s_[-1:], axis)}
            try:
                damaged = type(model).model_validate(document, context=truncated)
            except ValueError:
                rejected_count += 1
            else:
                assert (
                    compute_mean_error(damaged.locate(IMAGE).points, GROUND_TRUTH) < 2 * MAX_ERROR
                )
    assert rejected_count >= len(arrays)


def test_locate_covariance_matches_the_errors(name):
    fits = [get_trained_model(name).locate(image) for image, _ in TEST_CASES]
    errors = [
        fit.points - ground_truth for fit, (_, ground_truth) in zip(fits, TEST_CASES, strict=True)
    ]
    expected = np.mean([fit.sigma**2 for fit in fits])
    assert 1 / 3 < np.sqrt(np.mean(np.square(errors)) * 2 / expected) < 3
    covariance = fits[0].covariance
    np.testing.assert_allclose(covariance, covariance.T, atol=1e-8)
    assert np.linalg.eigvalsh(covariance).min() > 0


@pytest.mark.parametrize(
    "pixels",
    [np.zeros((120, 150)), np.random.default_rng(0).normal(size=(120, 150)), np.ones((2, 3))],
    ids=["blank", "noise", "tiny"],
)
def test_locate_flags_an_image_without_the_object(name, pixels):
    fit = get_trained_model(name).locate(Image(pixels))
    assert fit.review
    assert fit.review_reasons[0] == ReviewReason(ReviewKind.LOW_SCORE)
    assert np.isfinite(fit.points).all() and np.isfinite(fit.sigma).all()


def test_search_keeps_fixed_points_and_selects_their_object(name):
    two_objects = Image(np.hstack([IMAGE.pixels] * 2))
    for ground_truth in (GROUND_TRUTH, GROUND_TRUTH + np.array([0, IMAGE.pixels.shape[1]])):
        fixed_points = np.full_like(ground_truth, np.nan)
        fixed_points[[0, 4]] = ground_truth[[0, 4]]
        steps = list(get_trained_model(name).search(two_objects, pins=fixed_points))
        assert all((step.points[[0, 4]] == ground_truth[[0, 4]]).all() for step in steps)
        assert compute_mean_error(steps[-1].points, ground_truth) < MAX_ERROR
        assert steps[-1].sigma[[0, 4]].max() < 0.01


def test_train_accepts_missing_landmarks_in_every_image(name):
    examples = []
    for index, example in enumerate(DATA.examples[:6]):
        points = example.landmarks.points.copy()
        points[[index, index + 3, -1]] = np.nan
        examples.append(replace(example, landmarks=Landmarks.at(points)))
    model = train_model(name, Dataset(SCHEME, tuple(examples)))
    assert model.scheme.landmarks == SCHEME.landmarks[:-1]
    assert compute_mean_error(model.locate(IMAGE).points, GROUND_TRUTH[:-1]) < MAX_ERROR


def test_locate_infers_unsearched_landmarks(name):
    model = train_model(name, landmarks=RIM)
    levels = model.compute_patch_layout(model.shape, model.scheme, model.settings, GROUND_TRUTH)
    assert {patch.landmark for patch in levels[-1]} - {None} == set(range(len(RIM)))
    assert (
        compute_mean_error(model.locate(IMAGE).points[len(RIM) :], GROUND_TRUTH[len(RIM) :])
        < 2 * MAX_ERROR
    )


def test_patch_sizes_scales_one_landmark(name):
    default_model, model = get_trained_model(name), train_model(name, patch_sizes={"big_spot": 2.0})
    before, after = (
        {
            p.landmark: compute_patch_extent(p)
            for p in m.compute_patch_layout(default_model.shape, SCHEME, m.settings, GROUND_TRUTH)[
                -1
            ]
        }
        for m in (default_model, model)
    )
    assert after[SCHEME.index_by_name["big_spot"]] == pytest.approx(2 * before[8])
    assert after[0] == pytest.approx(before[0])
    assert compute_mean_error(model.locate(IMAGE).points, GROUND_TRUTH) < 1.5 * MAX_ERROR


def test_patch_sizes_takes_width_and_height_along_outlines(name):
    sizes = {"patch_size": (1.5, 0.75), "patch_sizes": {"big_spot": (0.8, 1.6)}}
    model = train_model(name, **sizes, align_patches=True)
    square_patches, patches = (
        model.compute_patch_layout(model.shape, SCHEME, settings, GROUND_TRUTH)[-1]
        for settings in (type(model.settings)(), model.settings)
    )
    for index, height_and_width in ((1, (0.75, 1.5)), (8, (1.6, 0.8))):
        lengths = np.linalg.norm([patches[index].axes, square_patches[index].axes], axis=1)
        assert lengths[0] / lengths[1] == pytest.approx(height_and_width)
    height_axis, tangent = patches[1].axes[:, 0], GROUND_TRUTH[2] - GROUND_TRUTH[0]
    assert abs(height_axis @ tangent) < 0.1 * np.linalg.norm(height_axis) * np.linalg.norm(tangent)
    steps = model.search(IMAGE, GROUND_TRUTH + np.array([3.0, -2.0]), detail=True)
    *_, last = steps
    assert compute_mean_error(last.points, GROUND_TRUTH) < MAX_ERROR
    if name != "aam":  # Its template is the whole region.
        height, width = np.linalg.norm(last.templates[1].axes, axis=0)
        assert width == pytest.approx(2 * height)


def test_search_detail_adds_patches_without_changing_the_fit(name):
    plain, detailed = (list(get_trained_model(name).search(IMAGE, detail=d)) for d in (False, True))
    np.testing.assert_allclose(detailed[-1].points, plain[-1].points)
    assert not (plain[-1].templates or plain[-1].responses)
    assert detailed[-1].templates and detailed[-1].responses
    for patch in (*detailed[-1].templates, *detailed[-1].responses):
        assert patch.values.shape == patch.shape and np.nanstd(patch.values) > 0
        anchor = (
            GROUND_TRUTH.mean(axis=0) if patch.landmark is None else GROUND_TRUTH[patch.landmark]
        )
        assert patch.center.shape == (2,) and np.linalg.norm(patch.center - anchor) < 10


def test_search_skips_levels_before_first_level(name):
    model = get_trained_model(name)
    finest = (
        len(model.compute_patch_layout(model.shape, model.scheme, model.settings, GROUND_TRUTH)) - 1
    )
    assert {step.level for step in model.search(IMAGE, GROUND_TRUTH)} == set(range(finest + 1))
    assert {step.level for step in model.search(IMAGE, GROUND_TRUTH, first_level=99)} == {finest}


def test_modes_generate_the_training_shapes(name):
    model = get_trained_model(name)
    for modes in model.get_modes():
        assert modes.scores.shape == (len(DATA.examples), len(modes.variances))
        np.testing.assert_allclose(modes.scores.var(axis=0, ddof=1), modes.variances, rtol=1e-3)
        mean, first = modes.generate(0 * modes.variances), modes.generate(modes.scores[0])
        np.testing.assert_allclose(mean.points, model.shape.mean, atol=1e-9)
        if modes.kind != "texture":
            ground_truth = DATA.examples[0].landmarks.points
            errors = [
                compute_mean_error(
                    Pose.from_estimate(result.points, ground_truth).apply(result.points),
                    ground_truth,
                )
                for result in (first, mean)
            ]
            assert errors[0] < errors[1] / 2
        if modes.kind != "shape":
            assert np.nanstd(first.patches[0].values) != np.nanstd(mean.patches[0].values)


def test_locate_handles_mirroring_and_anisotropic_pixels(name):
    mirrored = get_trained_model(name).locate(Image(IMAGE.pixels[:, ::-1], mirrored=True)).points
    assert (
        compute_mean_error(mirrored * (1, -1) + (0, IMAGE.pixels.shape[1] - 1), GROUND_TRUTH)
        < MAX_ERROR
    )
    anisotropic = (
        get_trained_model(name).locate(Image(IMAGE.pixels[::2], Calibration((2.0, 1.0)))).points
    )
    assert compute_mean_error(anisotropic * (2, 1), GROUND_TRUTH) < MAX_ERROR


def test_track_redetects_a_lost_object(name):
    translations = [(0, 0), (1, 2), (2, 4), None, (-10, -25), (-9, -23)]
    frames = [
        Image(np.roll(IMAGE.pixels, translation, axis=(0, 1)) if translation else 0 * IMAGE.pixels)
        for translation in translations
    ]
    results = list(track_frames(get_trained_model(name), frames))
    assert [result.redetected for result in results] == [True, False, True, True, True, False]
    assert [result.lost for result in results] == [False, False, False, True, True, False]
    for result, translation in zip(results, translations, strict=True):
        assert result.fit.review == (translation is None)
        assert (
            translation is None
            or compute_mean_error(result.fit.points, GROUND_TRUTH + translation) < MAX_ERROR
        )


def test_train_reports_progress_and_can_be_canceled(name):
    fractions = []

    def report_progress(fraction, message):
        fractions.append(fraction)
        if fraction > 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        get_method(name).train(SMALL_DATA, progress=report_progress)
    assert (np.diff(fractions) > -1e-9).all()


def test_settings_have_descriptions_and_reject_unknown_landmarks(name):
    assert all(f.description for f in get_method(name).get_settings_class().model_fields.values())
    with pytest.raises(ClmError, match="nose"):
        train_model(name, landmarks=("nose",))
