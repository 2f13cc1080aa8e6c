"""What is particular to each published method; tests/methods/test_contract.py has the rest."""

import numpy as np
import pytest
from skimage import data

from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.scheme import Scheme
from napari_clm.methods.published.asm import MrAsm
from napari_clm.methods.published.settings import AsmSettings
from napari_clm.methods.published.template_search import DEFAULT_ALPHA
from napari_clm.methods.registry import get_method
from napari_clm.methods.shape import ShapeModel
from tests.synthetic import SCHEME, compute_mean_error, make_dataset, make_synthetic_image

DATA = make_dataset(range(6))
PIXELS, GROUND_TRUTH = make_synthetic_image(100)


def train_model(name, examples=DATA, **settings):
    method = get_method(name)
    return method.train(examples, method.get_settings_class()(**settings))


def get_templates(model, seed):
    pixels, points = make_synthetic_image(seed)
    *_, last = model.search(Image(pixels), points, detail=True)
    return np.array([patch.values for patch in last.templates])


def test_template_fitters_differ_in_their_template_source():
    clm, sos, tst = (train_model(name, start="avg", alpha=16) for name in ("clm", "sos", "tst"))
    stored = tst.fitter.training_patches[:, 0].reshape(
        len(DATA.examples), *get_templates(tst, 0).shape
    )
    np.testing.assert_allclose(get_templates(sos, 100), stored.mean(axis=0), atol=1e-5)
    assert (get_templates(tst, 100) == stored).all(axis=(2, 3)).any(axis=0).all()
    template_errors = [
        np.square(get_templates(model, 0) - stored[0]).mean() for model in (clm, sos)
    ]
    assert template_errors[0] < template_errors[1] / 2


def test_alpha_is_tuned_only_with_held_out_images():
    assert train_model("sos", make_dataset(range(4))).fitter.alpha == DEFAULT_ALPHA
    assert train_model("sos").fitter.alpha != DEFAULT_ALPHA
    assert train_model("sos", alpha=3).fitter.alpha == 3


def test_clm_convergence_range_grows_with_levels():
    start = GROUND_TRUTH + np.array([13.0, -13.0])
    one, three = (
        train_model("clm", features="gradient", levels=levels, alpha=16).locate(
            Image(PIXELS), start
        )
        for levels in (1, 3)
    )
    assert (
        compute_mean_error(three.points, GROUND_TRUTH)
        < 2
        < 8
        < compute_mean_error(one.points, GROUND_TRUTH)
    )


def test_psm_improves_on_the_mean_shape_in_the_box():
    model, errors = train_model("sos"), []
    for pixels, ground_truth in map(make_synthetic_image, range(100, 106)):
        average, parts, *_ = model.search(Image(pixels))
        assert (average.label, parts.label) == ("AVG", "PSM")
        errors.append([compute_mean_error(step.points, ground_truth) for step in (average, parts)])
    before, after = np.mean(errors, axis=0)
    assert after < 0.85 * before


def test_profiles_are_normal_to_outlines_and_paired_elsewhere():
    shape = ShapeModel.from_shapes(GROUND_TRUTH[None])
    patches = MrAsm.compute_patch_layout(shape, SCHEME, AsmSettings(), GROUND_TRUTH)[-1]
    along = {index: [p.axes[:, 0] for p in patches if p.landmark == index] for index in (0, 8)}
    assert len(along[0]) == 1 and along[0][0] @ (
        GROUND_TRUTH[1] - GROUND_TRUTH[7]
    ) == pytest.approx(0)
    assert len(along[8]) == 2 and along[8][0] @ along[8][1] == pytest.approx(0)


@pytest.mark.parametrize("name", ["clm", "aam", "mr-asm"])
def test_train_accepts_two_landmarks(name):
    scheme, landmark_indices = Scheme(landmarks=("big_spot", "dark_spot")), [8, 10]
    examples = [
        Example(e.source, Landmarks.at(e.landmarks.points[landmark_indices])) for e in DATA.examples
    ]
    model = train_model(name, Dataset(scheme, tuple(examples)), patch_size=3)
    assert (
        compute_mean_error(
            model.locate(Image(PIXELS), GROUND_TRUTH[landmark_indices] + 1.5).points,
            GROUND_TRUTH[landmark_indices],
        )
        < 1.5
    )


def test_face_detector_positions_the_mean_shape():
    portrait = data.astronaut()[..., 1]
    points = np.array([(101, 204), (103, 247), (126, 224), (146, 223)], float)
    face = Example(
        LoadedImage("face.png", Image(portrait[:280, 60:400])), Landmarks.at(points - (0, 60))
    )
    scheme = Scheme(landmarks=("right_eye", "left_eye", "nose", "mouth"))
    model = train_model("sos", Dataset(scheme, (face,)), detector="face", start="avg")
    # At half the size that the learnt detector has seen, both in pixels and in the frame.
    average, *_ = model.search(Image(portrait[::2, ::2]))
    assert compute_mean_error(average.points, points / 2) < 3


def test_face_detector_rejects_images_without_faces():
    ramp = Example(
        LoadedImage("ramp.png", Image(np.indices((120, 150))[0])), Landmarks.at(GROUND_TRUTH)
    )
    with pytest.raises(ClmError, match="no face"):
        train_model("sos", Dataset(SCHEME, (ramp,)), detector="face")


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("name", ["clm", "aam", "mr-asm"])
def test_locate_is_finite_for_coincident_pins_and_extreme_settings(name):
    model = train_model(name, make_dataset(range(3)), resolution=16, levels=5, patch_size=4)
    assert np.isfinite(
        model.locate(Image(PIXELS), pins=np.full(GROUND_TRUTH.shape, 7.0)).sigma
    ).all()
