"""The reasons for a review flag, and their landmarks, reach every output."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import napari_clm as clm
from napari_clm.core.review import ReviewKind, ReviewReason
from napari_clm.core.scheme import Measurement
from napari_clm.io.formats import read_landmarks
from napari_clm.io.scheme_file import write_scheme
from napari_clm.project.records import Proposal
from tests import synthetic
from tests.cli.test_provenance import POINTS, SCHEME, edit_project, measure_columns
from tests.dataset_files import read_table

REASONS = (ReviewReason(ReviewKind.MIRRORED), ReviewReason(ReviewKind.OUTSIDE_IMAGE, (2,)))
REVERSED_SCHEME = SCHEME.replace(landmarks=tuple("edcab"))
PREDICTIONS = """image,landmark,x,y,sigma,review,review_reason
1.png,a,10,10,1,1,mirrored; uncertain_points
1.png,b,50,10,1,1,mirrored
1.png,c,50,140,1,1,mirrored; outside_image
1.png,d,20,20,1,1,mirrored
1.png,e,30,20,1,1,mirrored
"""
EXPECTED_ROW = (-1, 10, "uncertain_points: a; mirrored; outside_image: c")


@pytest.fixture
def study(tmp_path):
    directory = tmp_path / "study"
    directory.mkdir()
    Image.new("L", (99, 99)).save(directory / "1.png")
    write_scheme(SCHEME, directory / "scheme.toml")
    return directory


@pytest.mark.parametrize("command", ["predict", "track"])
def test_predict_reports_outside_points_and_measure_skips_them(run, model, command):
    pixels, points = synthetic.make_synthetic_image(50)
    Path("images").mkdir()
    Image.fromarray(pixels[: round(points[0, 0]) - 5]).save("images/cut.png")
    run(command, model, "images", "-o", "predicted.csv")
    cells = [row["review_reason"] for row in read_table(Path("predicted.csv"))]
    assert cells == ["outside_image", *["other_points"] * 10]
    scheme = synthetic.SCHEME.replace(
        measurements=[
            Measurement(name="height", kind="distance", of=("rim_1", "rim_5")),
            Measurement(name="width", kind="distance", of=("rim_3", "rim_7")),
        ]
    )
    for directory in ("images", "empty"):
        Path(directory).mkdir(exist_ok=True)
        options = clm.FormatOptions(images=directory)
        [row] = measure_columns(
            "predicted.csv", "height", "width", "review_reason", scheme=scheme, options=options
        )
        width = pytest.approx(np.linalg.norm(points[2] - points[6]), abs=1)
        assert row == (-1, width, "outside_image: rim_1")


@pytest.mark.parametrize("format_name", ["csv", "wide-csv", "coco"])
def test_convert_keeps_the_reasons(tmp_path, format_name):
    (tmp_path / "predicted.csv").write_text(PREDICTIONS)
    target = tmp_path / ("copy.json" if format_name == "coco" else "copy.csv")
    assert clm.convert(tmp_path / "predicted.csv", target, format=format_name) == []
    [record] = read_landmarks(target).records
    assert record.review_reasons == (ReviewReason(ReviewKind.UNCERTAIN_POINTS, (0,)), *REASONS)
    rows = measure_columns(target, "ac", "de", "review_reason", scheme=REVERSED_SCHEME)
    assert rows == [EXPECTED_ROW]


def test_measure_uses_an_outside_point_that_a_person_corrected(tmp_path):
    (tmp_path / "predicted.csv").write_text(PREDICTIONS.replace("50,140,1,", "50,40,,"))
    assert measure_columns(tmp_path / "predicted.csv", "ac", scheme=SCHEME) == [(50,)]


def test_import_keeps_the_reasons_until_the_image_is_accepted(study):
    (study / "landmarks.csv").write_text(PREDICTIONS)
    edit_project(study, lambda session, opened: session.data.set_scheme(REVERSED_SCHEME))
    assert measure_columns(study, "ac", "de", "review_reason") == [EXPECTED_ROW]
    edit_project(study, lambda session, opened: session.editor.accept_labels())
    assert measure_columns(study, "review_reason") == [("",)]
    assert np.isnan(clm.measure(study)["ac"][0])  # Accepting marks the outside point as absent.


def test_store_proposals_keeps_the_reasons_across_scheme_changes(study):
    def store_and_reorder(session, opened):
        image_id, repository = session.navigator.images[0].id, session.project.proposals
        reasons = (REASONS[0], ReviewReason(ReviewKind.UNCERTAIN_POINTS, (0, 4)))
        repository.store_proposals({image_id: Proposal(POINTS, np.ones(5), reasons)})
        session.data.set_scheme(REVERSED_SCHEME)
        assert repository.get_proposal(image_id).review_reasons[1].landmark_indices == (0, 3)
        assert repository.get_uncertainties()[image_id][0]

    edit_project(study, store_and_reorder)
    rows = measure_columns(study, "review", "review_reason")
    assert rows == [(1, "mirrored; uncertain_points: e, a")]


def test_evaluate_reports_the_reasons(model):
    example = synthetic.make_example(50)
    pixels = example.source.load().pixels[: round(example.landmarks.points[0, 0]) - 5]
    truncated = replace(example, source=clm.LoadedImage("cut.png", clm.Image(pixels)))
    [evaluation] = clm.evaluate(clm.Dataset(synthetic.SCHEME, (truncated,)), models=[model])
    assert evaluation.trials[0].review
    assert evaluation.trials[0].review_reasons == (ReviewReason(ReviewKind.OUTSIDE_IMAGE, (0,)),)
