"""Files written by a release must open completely in later ones. Never regenerate them."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import napari_clm as clm
from napari_clm.core.landmarks import LandmarkState
from napari_clm.io.scheme_file import read_scheme
from napari_clm.project.store import Project
from tests.synthetic import SCHEME, make_synthetic_image

VERSION_1 = Path(__file__).parent / "fixtures" / "version_1"
EXPECTED_POINTS = json.loads((VERSION_1 / "points.json").read_text())


@pytest.mark.parametrize("method", EXPECTED_POINTS)
def test_load_model_reproduces_version_1_predictions(method):
    model = clm.load_model(VERSION_1 / f"{method}.clm")
    predicted = model.locate(clm.Image(make_synthetic_image(3)[0])).points
    assert (model.method, len(model.training_images)) == (method, 8)
    np.testing.assert_allclose(predicted, EXPECTED_POINTS[method], atol=0.5)


def test_read_scheme_keeps_all_version_1_fields():
    scheme = read_scheme(VERSION_1 / "scheme.toml")
    assert (scheme.landmarks, scheme.outlines) == (SCHEME.landmarks, SCHEME.outlines)
    assert (scheme.pairs, scheme.reference) == ((("rim_3", "rim_7"),), ("rim_1", "rim_5"))
    assert scheme.descriptions == {"big_spot": "The larger bright spot"}
    assert [(item.name, item.kind) for item in scheme.measurements] == [("height", "distance")]


def test_project_open_keeps_version_1_raters_states_history_and_models(tmp_path):
    with Project.open(shutil.copytree(VERSION_1 / "study", tmp_path / "study")) as project:
        assert project.scheme == read_scheme(VERSION_1 / "scheme.toml")
        assert (project.list_raters(), project.pixel_size) == (["first", "second"], 0.5)
        first, (second,) = (
            project.build_dataset(rater).examples for rater in project.list_raters()
        )
        np.testing.assert_allclose(first[2].landmarks.points, make_synthetic_image(2)[1])
        np.testing.assert_allclose(second.landmarks.points, make_synthetic_image(0)[1] + 1)
        assert list(first[1].landmarks.states[8:10]) == [
            LandmarkState.ESTIMATED,
            LandmarkState.ABSENT,
        ]
        images = project.list_images()
        assert len(project.list_revisions(images[0].id, "first")) == 2
        assert project.proposals.get_proposal(images[3].id) is not None
        assert project.models.load_model(project.models.selected_model_id).method == "sos"
