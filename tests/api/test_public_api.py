import numpy as np
import pandas as pd
import pytest
import tifffile

import napari_clm as clm
from tests.dataset_files import make_synthetic_clip, write_synthetic_images
from tests.synthetic import compute_mean_error, make_dataset, make_synthetic_image


@pytest.fixture(scope="module")
def model():
    return clm.train(make_dataset(range(4)))


@pytest.mark.parametrize("function_name", ["predict", "track"])
def test_predict_and_track_tables_match_csv_of_saved_model(model, tmp_path, function_name):
    tifffile.imwrite(tmp_path / "clip.tif", make_synthetic_clip(100, 5)[0])
    clm.save_model(model, tmp_path / "m.clm")
    getattr(clm, f"{function_name}_to_csv")(
        tmp_path / "m.clm", tmp_path / "clip.tif", tmp_path / "f.csv"
    )
    table, csv_table = (
        getattr(clm, function_name)(model, tmp_path / "clip.tif"),
        pd.read_csv(tmp_path / "f.csv"),
    )
    pd.testing.assert_frame_equal(table, csv_table, check_dtype=False, atol=1e-4)


@pytest.mark.parametrize("function", [clm.predict, clm.track])
def test_predict_and_track_accept_arrays(model, function):
    frames, points = make_synthetic_clip(100, 3)
    for images, expected in ((frames, points), (list(frames), points), (frames[0], points[0])):
        predicted = function(model, images)[["y", "x"]].to_numpy()
        assert compute_mean_error(predicted, expected.reshape(-1, 2)) < 1.5


@pytest.mark.parametrize("images", [np.zeros((40, 50, 3)), [np.zeros(5)], []])
def test_predict_refuses_non_grayscale_arrays(model, images):
    with pytest.raises(clm.ClmError):
        clm.predict(model, images)


def test_predict_accepts_array_as_start(model):
    pixels, points = make_synthetic_image(100)
    right_points = points + np.array([0, pixels.shape[1]])
    table = clm.predict(model, np.hstack([pixels, pixels]), start=right_points + 2)
    assert compute_mean_error(table[["y", "x"]].to_numpy(), right_points) < 1


@pytest.mark.parametrize("function", [clm.predict, clm.track])
def test_predict_and_track_raise_on_unreadable_file(model, tmp_path, function):
    write_synthetic_images(tmp_path, [1], labeled=False)
    (tmp_path / "bad.png").write_text("not an image")
    with pytest.raises(clm.ClmError, match=r"bad\.png"):
        function(model, tmp_path)


def test_save_model_warns_about_training_pixels(tmp_path):
    with pytest.warns(UserWarning, match="patches of its training images"):
        clm.save_model(clm.train(make_dataset(range(2)), "tst"), tmp_path / "m.clm")


@pytest.mark.parametrize("ignored", [{"patch": 2}, {"pixel_size": 0.1}, {"first": -1}])
def test_train_refuses_inapplicable_arguments(ignored):
    with pytest.raises(clm.ClmError, match=next(iter(ignored))):
        clm.train(make_dataset([0]), **ignored)


def test_evaluate_numbers_duplicate_model_names(model):
    results = clm.evaluate(make_dataset([100]), models=[model, model])
    assert [result.name for result in results] == ["mr-clm 1", "mr-clm 2"]


@pytest.mark.parametrize("function", [clm.predict, clm.track])
def test_predict_and_track_refuse_first_below_one(model, function):
    with pytest.raises(clm.ClmError, match="first must be at least 1"):
        function(model, make_synthetic_image(100)[0], first=0)


def test_evaluate_accepts_single_model_and_unscored_name(model):
    (result,) = clm.evaluate(make_dataset([100]), models=model, unscored="big_spot")
    assert set(model.scheme.landmarks) - result.by_landmark().keys() == {"big_spot"}


def test_format_options_apply_to_convert_train_and_evaluate(tmp_path):
    options = clm.FormatOptions(origin=1, images=tmp_path / "images")
    expected = write_synthetic_images(tmp_path / "images", range(11))
    points = tmp_path / "points"
    clm.convert(tmp_path / "images", points, format="pts", options=options)
    model = clm.train(points, first=10, options=options)
    (result,) = clm.evaluate(points, models=model, options=options)
    np.testing.assert_allclose(
        result.trials[0].example.landmarks.points, expected["010.png"], atol=1e-4
    )
    assert result.overall().mean < 1


def test_evaluate_and_rater_agreement_match_normalized_landmark_names(tmp_path, caplog):
    for name, seeds in (("a", range(4)), ("b", range(4)), ("test", range(4, 8))):
        write_synthetic_images(tmp_path / name, seeds)
    for name in ("b", "test"):
        labels = tmp_path / name / "landmarks.csv"
        labels.write_text(
            labels.read_text().replace("big_spot", "Big Spot").replace("rim_1", "extra")
        )
    (result,) = clm.evaluate(tmp_path / "a", test=tmp_path / "test")
    assert result.by_landmark()["big_spot"].count == 4
    assert "extra" in caplog.text
    agreement = clm.rater_agreement({name: tmp_path / name for name in "ab"})
    assert agreement.by_landmark("a", "b")[agreement.scheme.index_by_name["big_spot"]] == 0
