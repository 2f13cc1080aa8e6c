import numpy as np
import pytest
from pydantic import ValidationError

from napari_clm.core.errors import ClmError
from napari_clm.core.image import Image
from napari_clm.io.model_file import deserialize_model, serialize_model
from napari_clm.io.settings_file import read_settings, write_settings
from napari_clm.methods.patch_geometry import sample_farthest_points
from napari_clm.methods.published.fitter import PatchLayout
from napari_clm.methods.published.region import MARGIN, Region
from napari_clm.methods.registry import get_method
from napari_clm.methods.settings import Settings
from tests.synthetic import SCHEME, make_dataset, make_synthetic_image
from tests.synthetic_volumes import VOLUME_SCHEME


@pytest.mark.parametrize(
    ("value", "expected"),
    [("2x0.5", (2, 0.5)), ([2, 0.5], (2, 0.5)), ("1.5", 1.5), ((3, 3), 3), (2, 2)],
)
def test_settings_parses_patch_sizes(value, expected, tmp_path):
    settings = Settings(patch_size=value, patch_sizes={"a": value})
    assert settings.patch_size == settings.patch_sizes["a"] == expected
    write_settings(tmp_path / "s.toml", "sos", settings)
    assert read_settings(tmp_path / "s.toml")[1].patch_sizes == {"a": expected}


@pytest.mark.parametrize("value", ["2x", (1, 2, 3), (), (1, 5), "nan", None, {"width": 1}])
def test_settings_rejects_invalid_patch_size(value):
    with pytest.raises(ValidationError, match=r"from 0\.25 to 4, or a width and a height"):
        Settings(patch_size=value)


@pytest.mark.parametrize("fields", [{"patch_sizes": {"p1": (1, 2)}}, {"align_patches": True}])
def test_validate_for_scheme_rejects_rectangles_for_volumes(fields):
    with pytest.raises(ClmError, match="for volumes"):
        Settings(**fields).validate_for_scheme(VOLUME_SCHEME)


@pytest.mark.parametrize("name", ["mr-clm", "sos"])
def test_search_finds_response_peaks_of_rectangular_patches_at_the_landmarks(name):
    method = get_method(name)
    settings = method.get_settings_class()(patch_size=(1.6, 0.7), align_patches=True)
    model = deserialize_model(serialize_model(method.train(make_dataset([0]), settings)), "a.clm")
    pixels, points = make_synthetic_image(0)
    steps = model.search(Image(pixels), points + np.array([4, -5]), detail=True, first_level=1)
    responses = next(step.responses for step in steps if step.responses)
    for response in responses[8:]:  # The spots, which cannot slide.
        element = np.unravel_index(response.values.argmax(), response.shape)
        expected = np.linalg.solve(response.axes, points[response.landmark] - response.center)
        assert element == pytest.approx(expected + response.shape[0] // 2, abs=1)


def test_region_margin_has_the_width_and_height_of_the_patch():
    settings = get_method("aam").get_settings_class()(patch_size=(3, 1), landmarks=["big_spot"])
    mean = np.zeros((len(SCHEME), 2))
    region = Region.from_mean_shape(mean, PatchLayout.from_settings(SCHEME, settings, mean), 0.005)
    extent = np.ptp(region.grid[region.inside], axis=0)
    assert extent == pytest.approx([2 * MARGIN, 6 * MARGIN], abs=0.011)


def test_sample_farthest_points_spaces_a_circle_evenly():
    angles = np.arange(32) * np.pi / 16
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    assert sorted(sample_farthest_points(circle, 8)) == list(range(0, 32, 4))
