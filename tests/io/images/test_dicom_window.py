import numpy as np
import pydicom
import pytest
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from napari_clm.io.images import ImageFile
from tests.io.dicom_files import make_sequence_item, write_dicom

STORED = np.arange(0, 2048, 2).reshape(32, 32)
WINDOW = {"WindowCenter": [600, 10], "WindowWidth": [401, 5]}
LUT_VALUES = np.rint(4095 * np.clip(np.linspace(-0.2, 1.2, 1000), 0, 1) ** 2).astype("<u2")


def make_lut(data):
    item = make_sequence_item(LUTDescriptor=[1000, 300, 12])
    item.add_new("LUTData", "OW" if isinstance(data, bytes) else "US", data)
    return {"VOILUTSequence": [item]}


@pytest.mark.parametrize("photometric", ["MONOCHROME1", "MONOCHROME2"])
@pytest.mark.parametrize(
    ("dtype", "tags"),
    [
        ("u2", WINDOW),
        ("i2", WINDOW),
        ("u2", WINDOW | {"RescaleSlope": 2, "RescaleIntercept": -1024}),
        ("u2", WINDOW | {"VOILUTFunction": "LINEAR_EXACT"}),
        ("u2", WINDOW | {"VOILUTFunction": "SIGMOID"}),
        ("u2", {"WindowCenter": 600, "WindowWidth": 1}),
        ("u2", WINDOW | make_lut(LUT_VALUES.tobytes())),
        ("u2", make_lut(LUT_VALUES.tolist())),
    ],
)
def test_image_window_matches_pydicom(tmp_path, photometric, dtype, tags):
    path = write_dicom(tmp_path / "a.dcm", STORED.astype(dtype), None, photometric, 12, **tags)
    dataset = pydicom.dcmread(path)
    output = apply_voi_lut(apply_modality_lut(dataset.pixel_array, dataset), dataset)
    expected = (output - output.min()) / np.ptp(output)

    image = ImageFile(path, path.name).load(color=True)
    curve = image.window.curve or (0, 1)
    brightness = np.interp(image.pixels, np.linspace(*image.window.limits, len(curve)), curve)
    tolerance = 1 / 255 if image.window.curve else 1e-9
    expected = 1 - expected if photometric == "MONOCHROME1" else expected
    np.testing.assert_allclose(brightness, expected, atol=tolerance)
    np.testing.assert_array_equal(image.pixels, ImageFile(path, path.name).load().pixels)


@pytest.mark.parametrize(
    "tags",
    [
        {},
        {"WindowCenter": 5},
        {"WindowCenter": 5, "WindowWidth": 0},
        {"WindowCenter": None, "WindowWidth": None},
        make_lut(b"\0\1"),
        make_lut([7] * 1000),
    ],
)
def test_image_window_is_none_if_malformed(tmp_path, tags):
    path = write_dicom(tmp_path / "a.dcm", STORED.astype("u2"), **tags)
    assert ImageFile(path, path.name).load(color=True).window is None
