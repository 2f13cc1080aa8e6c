"""TIFF files whose pages, samples or pixel sizes are not one plain stack."""

import numpy as np
import pytest
import tifffile

from napari_clm.io.images import find_images

STACK = np.random.default_rng(0).integers(0, 60000, (6, 10, 12), np.uint16)


def read_spacings(path):
    calibrations = [image.read_header().calibration for image in find_images(path)]
    return [pytest.approx(item.spacing) if item.unit == "mm" else None for item in calibrations]


def test_tiff_reads_pixel_size_of_each_ome_series(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.ome.tif") as file:
        file.write(STACK[:2], metadata={"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5})
        file.write(STACK[2], metadata={"PhysicalSizeX": 2, "PhysicalSizeY": 3})
        file.write(STACK[3])
    expected = [(0.0005, 0.0005), (0.0005, 0.0005), (0.003, 0.002), None]
    assert read_spacings(tmp_path / "a.ome.tif") == expected


@pytest.mark.parametrize(
    ("resolution", "metadata", "expected"),
    [
        (50, {"unit": "cm"}, (0.2, 0.2)),
        (300 / 2.54, {"unit": "cm"}, None),
        (2, {"unit": "mm", "yunit": "cm"}, (5, 0.5)),
    ],
)
def test_tiff_reads_imagej_units(tmp_path, resolution, metadata, expected):
    options = {"resolution": (resolution, resolution), "metadata": metadata}
    tifffile.imwrite(tmp_path / "a.tif", STACK[0], imagej=True, **options)
    assert read_spacings(tmp_path / "a.tif") == [expected]


@pytest.mark.parametrize("options", [{"imagej": True, "byteorder": ">"}, {"rowsperstrip": 4}])
def test_tiff_reads_every_frame_of_one_ifd_stack(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", STACK, truncate=True, **options)
    np.testing.assert_array_equal([image.load().pixels for image in find_images(tmp_path)], STACK)


@pytest.mark.parametrize(("photometric", "channel_count"), [("rgb", 3), ("minisblack", 1)])
@pytest.mark.parametrize(
    ("extra_sample", "expected"), [("unspecified", 100), ("assocalpha", 100), ("unassalpha", 50)]
)
def test_tiff_applies_only_unassociated_alpha(
    tmp_path, photometric, channel_count, extra_sample, expected
):
    pixels = np.full((10, 12, channel_count + 1), 100, np.uint8)
    pixels[..., -1] = 128
    options = {"photometric": photometric, "extrasamples": [extra_sample]}
    tifffile.imwrite(tmp_path / "a.tif", pixels, **options)
    (image,) = find_images(tmp_path)
    np.testing.assert_array_equal(image.load().pixels, np.full((10, 12), expected))


@pytest.mark.parametrize("photometric", ["ycbcr", "cielab"])
def test_tiff_reads_lightness_channel(tmp_path, photometric):
    pixels = np.full((10, 12, 3), (200, 128, 128), np.uint8)
    tifffile.imwrite(tmp_path / "a.tif", pixels, photometric=photometric)
    np.testing.assert_array_equal(find_images(tmp_path)[0].load().pixels, pixels[..., 0])
