import os
import pickle
import struct
import subprocess
import sys
import zlib

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from napari_clm.core.errors import FileError
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.io.images import ImageFile, find_images, iter_images
from tests import synthetic

GRAY = synthetic.make_synthetic_image(0)[0]
GRAY_16_BIT = GRAY.astype(np.uint16) * 250 + 7
RGB = np.stack([GRAY, 255 - GRAY, GRAY // 2], axis=-1)


def make_image_file(path, **options):
    return ImageFile(path, path.name, **options)


@pytest.mark.parametrize(
    ("suffix", "pixels"),
    [(suffix, GRAY) for suffix in ("png", "bmp", "pgm", "tif", "gif", "jp2")]
    + [(suffix, GRAY_16_BIT) for suffix in ("png", "pgm", "tif", "jp2")],
)
def test_load_preserves_bit_depth(tmp_path, suffix, pixels):
    Image.fromarray(pixels).save(path := tmp_path / f"röntgen 影像.{suffix}")
    (image,) = find_images(tmp_path)
    assert image.name == path.name
    assert image.read_header().shape == pixels.shape
    np.testing.assert_array_equal(image.load().pixels, pixels)
    assert image.load(color=True).colour is None


@pytest.mark.parametrize("dtype", ["i2", ">i2", "f2", "f4", "f8", "u4"])
def test_load_reads_signed_and_float_tiff(tmp_path, dtype):
    pixels = (GRAY.astype(int) - (0 if "u" in dtype else 100)).astype(dtype)
    tifffile.imwrite(tmp_path / "a.tif", pixels, compression="lzw")
    loaded = make_image_file(tmp_path / "a.tif").load().pixels
    np.testing.assert_array_equal(loaded, pixels)
    assert loaded.dtype.isnative


def test_load_replaces_non_finite_pixels_with_minimum(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", np.float32([[np.nan, 2], [np.inf, 5]]))
    assert make_image_file(tmp_path / "a.tif").load().pixels.tolist() == [[2, 2], [2, 5]]


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "bmp"])
def test_load_returns_same_gray_with_and_without_color(tmp_path, suffix):
    Image.fromarray(RGB).save(path := tmp_path / f"a.{suffix}", quality=98)
    gray_only, with_color = make_image_file(path).load(), make_image_file(path).load(color=True)
    np.testing.assert_array_equal(gray_only.pixels, with_color.pixels)
    np.testing.assert_allclose(gray_only.pixels, Image.fromarray(RGB).convert("L"), atol=3)
    assert gray_only.colour is None
    assert np.abs(with_color.colour - RGB.astype(int)).mean() < 3


def test_load_reads_16_bit_planar_palette_and_inverted_files(tmp_path):
    (tmp_path / "deep.png").write_bytes(imagecodecs.png_encode(np.dstack([GRAY_16_BIT] * 3)))
    np.testing.assert_array_equal(make_image_file(tmp_path / "deep.png").load().pixels, GRAY_16_BIT)
    planes = np.moveaxis(RGB, 2, 0)
    tifffile.imwrite(tmp_path / "planar.tif", planes, photometric="rgb", planarconfig="separate")
    np.testing.assert_array_equal(make_image_file(tmp_path / "planar.tif").load(True).colour, RGB)
    tifffile.imwrite(tmp_path / "white.tif", 255 - GRAY, photometric="miniswhite")
    np.testing.assert_array_equal(make_image_file(tmp_path / "white.tif").load().pixels, GRAY)
    palette = Image.fromarray(RGB).quantize(64)
    for name, scale in (("palette.png", 1), ("palette.tif", 256)):
        palette.save(tmp_path / name)
        loaded = make_image_file(tmp_path / name).load().pixels
        np.testing.assert_allclose(loaded / scale, palette.convert("L"), atol=1.5)


def test_load_composites_alpha_over_black(tmp_path):
    alpha = np.where(np.indices(GRAY.shape)[1] < 50, 0, 255).astype(np.uint8)
    Image.fromarray(np.dstack([GRAY, GRAY, GRAY, alpha])).save(tmp_path / "a.png")
    np.testing.assert_array_equal(
        make_image_file(tmp_path / "a.png").load().pixels, GRAY * (alpha > 0)
    )


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_load_applies_exif_orientation_once(tmp_path, suffix, orientation):
    image = Image.fromarray(GRAY)
    image.getexif()[274] = orientation
    image.save(path := tmp_path / f"a.{suffix}", exif=image.getexif(), quality=99)
    expected = np.asarray(ImageOps.exif_transpose(image))
    assert make_image_file(path).read_header().shape == expected.shape
    np.testing.assert_allclose(make_image_file(path).load(color=True).pixels, expected, atol=6)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp"])
def test_read_header_uses_dpi_only_for_aspect_ratio(tmp_path, suffix):
    Image.fromarray(GRAY).save(path := tmp_path / f"a.{suffix}", dpi=(300, 150))
    calibration = make_image_file(path).read_header().calibration
    assert calibration.unit == "px"
    assert calibration.spacing == pytest.approx((2, 1), rel=1e-3)
    fallback = make_image_file(path, pixel_size=0.1).load().calibration
    assert fallback.source is CalibrationSource.GIVEN
    assert fallback.spacing == pytest.approx((0.2, 0.1), rel=1e-3)


def test_read_header_prefers_ruler_then_file_then_pixel_size(tmp_path):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, GRAY, imagej=True, resolution=(0.01, 0.005), metadata={"unit": "um"})
    assert make_image_file(path, pixel_size=9).read_header().calibration.spacing == pytest.approx(
        (0.2, 0.1)
    )
    ruler = Calibration((0.5, 0.5), CalibrationSource.RULER)
    assert make_image_file(path, calibration=ruler).load().calibration == ruler
    tifffile.imwrite(path, GRAY, ome=True, metadata={"PhysicalSizeX": 30, "PhysicalSizeY": 40})
    assert make_image_file(path).read_header().calibration.spacing == pytest.approx((0.04, 0.03))


def test_digest_depends_on_content_and_frame_only(tmp_path):
    for name in "ab":
        Image.fromarray(GRAY).save(tmp_path / f"{name}.png")
    first, second = find_images(tmp_path)
    assert first.digest == second.digest != make_image_file(first.path, frame=0).digest
    assert pickle.loads(pickle.dumps(first)) in {first}
    Image.fromarray(GRAY[:50]).save(first.path)
    assert first.digest != second.digest
    assert first.load().pixels.shape == (50, 150)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "bmp", "pgm"])
@pytest.mark.parametrize("kept_fraction", [0, 0.001, 0.5])
def test_load_rejects_truncated_file(tmp_path, suffix, kept_fraction, capfd):
    Image.fromarray(GRAY).save(path := tmp_path / f"a.{suffix}")
    path.write_bytes(path.read_bytes()[: int(kept_fraction * path.stat().st_size)])
    (image,) = find_images(tmp_path)
    with pytest.raises(FileError, match=f"a.{suffix}: "):
        image.load()
    assert capfd.readouterr().err == ""


def test_load_rejects_pixel_count_above_limit(tmp_path):
    Image.fromarray(GRAY).save(path := tmp_path / "a.png")
    data = path.read_bytes()
    chunk = b"IHDR" + struct.pack(">II", 100_000, 100_000) + data[24:29]
    path.write_bytes(data[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data[33:])
    with pytest.raises(FileError, match="100000 × 100000 pixels; the limit"):
        make_image_file(path).load()


def test_find_images_sorts_naturally_and_skips_ignored_files(tmp_path):
    names = ["img2.PNG", "img10.png", "a/img1.jpg", "b/img1.jpg"]
    for name in [*names, "._img2.png", "__MACOSX/img2.png", ".cache/x.png", "notes.txt", "README"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    if os.name == "posix":
        (tmp_path / "a" / "loop").symlink_to(tmp_path / "a")
        os.mkfifo(tmp_path / "pipe")
    assert [image.name for image in find_images(tmp_path)] == names
    sources = [tmp_path / "a", tmp_path / "b" / "img1.jpg", tmp_path / "a" / "img1.jpg"]
    assert [image.name for image in iter_images(sources)] == names[2:]
    assert find_images(tmp_path / "a" / "img1.jpg")[0].name == "img1.jpg"


def test_find_images_rejects_empty_or_missing_directory(tmp_path):
    with pytest.raises(FileError, match="holds no images"):
        find_images(tmp_path)
    with pytest.raises(FileError, match="no such file or folder"):
        find_images(tmp_path / "nowhere")


def test_load_jpeg_imports_no_other_decoder(tmp_path):
    Image.fromarray(GRAY).save(tmp_path / "a.jpg")
    script = (
        "import sys, napari_clm.api.data; from napari_clm.io.images import find_images;"
        "find_images(sys.argv[1])[0].load();"
        "print({'pydicom', 'tifffile', 'nibabel', 'pandas', 'roifile'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script, tmp_path]).strip() == b"set()"
