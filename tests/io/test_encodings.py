"""Every encoding of a radiograph gives the same points in millimeters, and leaks no identity."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from pydicom import uid

from napari_clm.api.data import load
from napari_clm.io.formats.writing import WRITABLE_FORMATS
from napari_clm.io.images import find_images
from napari_clm.io.model_file import write_model
from napari_clm.io.tables import format_csv
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from tests import synthetic
from tests.io.dicom_files import IDENTITY, write_dicom
from tests.io.landmark_files import export_dataset

PIXEL_MM = 0.1
PIXEL_ASPECT_RATIO = 1.5
EXIF_ROTATE_90 = 6  # The EXIF orientation code.


def write_encodings(directory, gray):
    height, width = gray.shape
    gray_12_bit, square_tags = (
        gray.astype(np.uint16) * 16,
        {"PixelSpacing": [PIXEL_MM] * 2, "bits": 12},
    )
    Image.fromarray(gray).save(directory / "8-bit.png", compress_level=0)
    Image.fromarray(gray_12_bit * 16 + 100).save(directory / "16-bit.tif")
    write_dicom(
        directory / "monochrome1", 4095 - gray_12_bit, photometric="MONOCHROME1", **square_tags
    )
    write_dicom(directory / "compressed", gray_12_bit, uid.JPEGLosslessSV1, **square_tags)
    rotated = Image.fromarray(np.rot90(gray))
    rotated.getexif()[274] = EXIF_ROTATE_90
    rotated.save(directory / "turned.jpg", exif=rotated.getexif(), quality=95)
    rows = round(height / PIXEL_ASPECT_RATIO)
    resized = np.asarray(Image.fromarray(gray).resize((width, rows), Image.Resampling.LANCZOS))
    write_dicom(
        directory / "oblong", resized, PixelSpacing=[round(PIXEL_MM * height / rows, 8), PIXEL_MM]
    )


def measure_encoding_errors(model, gray, directory):
    """Return each encoding's median distance from the 8-bit file's points, in its pixels."""
    write_encodings(directory, gray)
    points_mm = {}
    for file in find_images(directory, pixel_size=PIXEL_MM):
        image = file.load()
        points_mm[file.name] = (model.locate(image).points + 0.5) * image.calibration.spacing
    reference = points_mm.pop("8-bit.png")
    assert len(points_mm) == 5
    return {
        name: np.median(np.linalg.norm(points - reference, axis=1)) / PIXEL_MM
        for name, points in points_mm.items()
    }


def test_locate_agrees_across_encodings_of_cephalogram(shared, tmp_path):
    data = load(shared / "data" / "ceph" / "train")
    model = get_method(DEFAULT_METHOD).train(replace(data, examples=data.examples[:20]))
    gray = find_images(shared / "data" / "ceph" / "test")[0].load().pixels
    errors = measure_encoding_errors(model, gray, tmp_path)
    assert max(errors.values()) < 1.5, errors


def test_locate_agrees_across_encodings_of_synthetic_image(tmp_path):
    model = get_method(DEFAULT_METHOD).train(synthetic.make_dataset(range(6)))
    errors = measure_encoding_errors(model, synthetic.make_synthetic_image(20)[0], tmp_path)
    assert max(errors.values()) < 0.5, errors


@pytest.mark.filterwarnings("error")
def test_train_and_convert_leak_no_patient_identity(tmp_path, caplog):
    data, rows = tmp_path / "data", [("image", "landmark", "x", "y")]
    for seed in range(2):
        pixels, points = synthetic.make_synthetic_image(seed)
        write_dicom(data / f"{seed}.dcm", pixels, PixelSpacing=[0.5, 0.5])
        pairs = zip(synthetic.SCHEME.landmarks, points, strict=True)
        rows += [(f"{seed}.dcm", name, x, y) for name, (y, x) in pairs]
    (data / "landmarks.csv").write_text(format_csv(rows))
    write_model(get_method(DEFAULT_METHOD).train(load(data)), tmp_path / "model.clm")
    for name in WRITABLE_FORMATS:
        export_dataset(data, name)
    outputs = [path for path in tmp_path.rglob("*") if path.is_file() and path.suffix != ".dcm"]
    written = b"".join(path.read_bytes() for path in outputs) + caplog.text.encode()
    assert len(outputs) > len(WRITABLE_FORMATS)
    for value in IDENTITY.values():
        assert value.encode() in (data / "0.dcm").read_bytes()
        assert value.encode() not in written
    assert b".dcm" not in (tmp_path / "model.clm").read_bytes()
