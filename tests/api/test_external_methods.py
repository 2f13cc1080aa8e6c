import json
import sys
import zipfile

import numpy as np
import pandas as pd
import pytest

import napari_clm as clm
from napari_clm.cli import main
from napari_clm.methods import registry
from tests.dataset_files import write_synthetic_images
from tests.external_method import MeanPosition
from tests.synthetic import make_dataset


@pytest.fixture(autouse=True)
def empty_registry(monkeypatch):
    monkeypatch.setattr(registry, "_registered_methods", {})
    yield
    registry._find_entry_points.cache_clear()


@pytest.fixture
def install_entry_point(tmp_path, monkeypatch):
    def install_distribution(line):
        metadata = tmp_path / "site" / "example-1.0.dist-info"
        metadata.mkdir(parents=True)
        (metadata / "METADATA").write_text("Name: example\nVersion: 1.0\n")
        (metadata / "entry_points.txt").write_text(f"[napari_clm.methods]\n{line}\n")
        monkeypatch.syspath_prepend(metadata.parent)
        registry._find_entry_points.cache_clear()

    return install_distribution


def test_register_method_trains_saves_loads_and_evaluates(tmp_path):
    assert clm.register_method(MeanPosition) is MeanPosition
    data = make_dataset(range(4))
    clm.save_model(clm.train(data, "mean-position", spread=3), tmp_path / "m.clm")
    fit = clm.load_model(tmp_path / "m.clm").locate(data[0])
    points = np.array([example.landmarks.points for example in data])
    np.testing.assert_allclose(fit.points, points.mean(axis=0))
    np.testing.assert_allclose(fit.sigma, 3 * np.sqrt(2))
    (result,) = clm.evaluate(data, "mean-position", folds=4)
    np.testing.assert_allclose(result.trials[0].points, points[1:].mean(axis=0))

    registry._registered_methods.clear()
    with pytest.raises(clm.ClmError, match=r"'mean-position'.*install the package"):
        clm.load_model(tmp_path / "m.clm")


def test_entry_point_method_runs_in_the_command_line(tmp_path, install_entry_point, monkeypatch):
    install_entry_point("mean-position = tests.external_method:MeanPosition")
    write_synthetic_images(tmp_path / "data", range(3))
    monkeypatch.chdir(tmp_path)
    assert main(["train", "data", "-o", "m.clm", "--method", "mean-position", "--spread", "5"]) == 0
    registry._registered_methods.clear()
    assert main(["predict", "m.clm", "data", "-o", "out.csv"]) == 0
    np.testing.assert_allclose(pd.read_csv("out.csv").sigma, 5 * np.sqrt(2), atol=0.01)


@pytest.mark.parametrize(
    "line", ["other = absent_package:Method", "other = tests.external_method:MeanPosition"]
)
def test_load_methods_omits_a_broken_entry_point(install_entry_point, line, caplog):
    install_entry_point(line)
    assert list(registry.load_methods()) == list(registry.METHODS)
    assert "'other' could not be loaded" in caplog.text
    with pytest.raises(clm.ClmError, match="'other' could not be loaded"):
        clm.train(make_dataset([0]), "other")


@pytest.mark.parametrize("name", ["unlisted_module", "unlisted_module:Method"])
def test_load_model_imports_nothing_that_the_file_names(tmp_path, monkeypatch, name):
    (tmp_path / "unlisted_module.py").write_text("Method = None")
    monkeypatch.syspath_prepend(tmp_path)
    with zipfile.ZipFile(tmp_path / "m.clm", "w") as archive:
        archive.writestr("model.json", json.dumps({"version": 2, "method": name, "model": {}}))
    with pytest.raises(clm.ClmError, match="lacks"):
        clm.load_model(tmp_path / "m.clm")
    assert "unlisted_module" not in sys.modules


def test_register_method_refuses_invalid_classes():
    class BuiltInName(MeanPosition):
        method = "mr-clm"

    class Untitled(MeanPosition):
        title = None

    for method, cause in (
        (dict, "subclass of Model"),
        (clm.Model, "must implement from_training_set"),
        (BuiltInName, "built-in"),
        (Untitled, "title"),
    ):
        with pytest.raises(clm.ClmError, match=cause):
            clm.register_method(method)


def test_locate_refuses_a_result_without_covariance():
    class NoCovariance(MeanPosition):
        def iter_fit_steps(self, search_input):
            yield clm.Fit(self.points, 1.0, "mean")

    data = make_dataset([0])
    with pytest.raises(clm.ClmError, match="covariance"):
        NoCovariance.train(data).locate(data[0])
