from dataclasses import replace

import numpy as np
import pytest

from napari_clm.analysis.agreement import MODEL_RATER
from napari_clm.api.quality_control import rater_agreement
from napari_clm.core.errors import ClmError
from napari_clm.core.example import Dataset, Example, LoadedImage
from napari_clm.core.image import Calibration, CalibrationSource, Image
from napari_clm.core.landmarks import Landmarks, Origin
from napari_clm.core.scheme import Measurement
from napari_clm.io.formats import FormatOptions
from tests import synthetic

SCHEME = synthetic.SCHEME.replace(
    measurements=[Measurement(name="height", kind="distance", of=("rim_1", "rim_5"))]
)
HALF_MM = Calibration((0.5, 0.5), CalibrationSource.FILE)


def make_rater_dataset(seeds, shift=0.0, scheme=SCHEME, uncalibrated=()):
    examples = []
    for seed in seeds:
        pixels, points = synthetic.make_synthetic_image(seed)
        image = Image(pixels, Calibration() if seed in uncalibrated else HALF_MM)
        landmarks = Landmarks.at(points + shift).reorder_landmarks(
            SCHEME.landmarks, scheme.landmarks
        )
        examples.append(Example(LoadedImage(f"{seed}.png", image), landmarks))
    return Dataset(scheme, tuple(examples))


def test_rater_agreement_uses_shared_images_and_landmarks():
    reversed_scheme = SCHEME.replace(landmarks=SCHEME.landmarks[::-1]).select_landmarks(
        SCHEME.landmarks[:-1]
    )
    other = make_rater_dataset([7, 5, 4, 3, 2], (3, 4), reversed_scheme)
    agreement = rater_agreement({"a": make_rater_dataset(range(6)), "b": other})
    assert (agreement.unit, agreement.mean_distance("a", "b")) == ("mm", pytest.approx(2.5))
    np.testing.assert_allclose(agreement.by_landmark("a", "b"), [2.5] * 10 + [np.nan])
    *landmarks, height = agreement.rows()
    assert [record["images"] for record in landmarks] == [4] * 10 + [0]
    assert (height["images"], height["icc"], height["bias"]) == (4, 1, 0)


def test_rater_agreement_uses_pixels_if_any_image_is_uncalibrated():
    agreement = rater_agreement(
        {
            "a": make_rater_dataset(range(4), uncalibrated=[0]),
            "b": make_rater_dataset(range(4), (3, 4), uncalibrated=[0]),
        }
    )
    assert (agreement.unit, agreement.mean_distance("a", "b")) == ("px", pytest.approx(5))


def test_rater_agreement_adds_overall_icc_for_three_raters():
    noise = np.random.default_rng(0).normal(size=(3, 11, 2))
    agreement = rater_agreement(
        {str(index): make_rater_dataset(range(6), noise[index]) for index in range(3)}
    )
    last_record = list(agreement.rows())[-1]
    assert len(agreement.pairs) == 3
    assert last_record["raters"] == "0 – 1 – 2"
    assert 0 < last_record["icc"] == pytest.approx(agreement.icc("height").value, abs=1e-4)


def test_rater_agreement_uses_held_out_model_predictions():
    data = make_rater_dataset(range(6))
    mislabeled = make_rater_dataset([0], shift=np.eye(11)[:, [10]] * (0, 12)).examples
    raters = {"a": Dataset(SCHEME, mislabeled + data.examples[1:])}
    agreement = rater_agreement(raters, model=True, folds=2)
    assert agreement.pairs == [("a", MODEL_RATER)]
    distances = agreement.compute_distances("a", MODEL_RATER)
    assert distances[0, 10] > 4.5  # The model was not trained on this 6 mm label error.
    assert np.median(distances) < 1


def mark_accepted(data, landmark_indices):
    """Mark these landmarks as model points that were accepted unchanged."""
    origins = np.isin(np.arange(len(data.scheme)), landmark_indices) * Origin.ACCEPTED
    examples = (
        replace(example, landmarks=replace(example.landmarks, origins=origins))
        for example in data.examples
    )
    return Dataset(data.scheme, tuple(examples))


def test_rater_agreement_excludes_accepted_model_points():
    shift = np.where(np.arange(11)[:, None] < 8, 0, (3, 4))
    raters = {
        "a": mark_accepted(make_rater_dataset(range(4)), range(8)),
        "b": make_rater_dataset(range(4), shift),
    }
    agreement = rater_agreement(raters, model=True, folds=2)
    assert agreement.mean_distance("a", "b") == pytest.approx(2.5)
    assert agreement.count_points("a", "b") == agreement.count_points("a", MODEL_RATER) == (12, 32)
    assert agreement.count_points("b", MODEL_RATER) == (44, 0)
    height = next(row for row in agreement.rows() if row["name"] == "height")
    assert (height["images"], height["images_with_model_points"]) == (0, 4)
    assert np.isnan(agreement.icc("height").value)
    with pytest.raises(ClmError, match="accepted a model's point"):
        rater_agreement(
            {name: mark_accepted(make_rater_dataset(range(4)), range(11)) for name in "ab"}
        )


def test_rater_agreement_requires_two_raters_on_a_shared_image():
    with pytest.raises(ClmError, match="needs two raters"):
        rater_agreement({"a": make_rater_dataset([0])})
    with pytest.raises(ClmError, match="same image"):
        rater_agreement({"a": make_rater_dataset([0]), "b": make_rater_dataset([1])})


def test_rater_agreement_matches_known_value_on_public_cephalograms(shared):
    directory = shared / "data" / "ceph"
    agreement = rater_agreement(
        {name: directory / "raters" / f"{name}.csv" for name in ("junior", "senior")},
        pixel_size=0.1,
        options=FormatOptions(images=directory / "train"),
    )
    assert agreement.mean_distance("junior", "senior") == pytest.approx(2.35, abs=0.005)
