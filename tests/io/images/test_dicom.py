import numpy as np
import pydicom
import pytest
from pydicom import uid

from napari_clm.core.errors import FileError
from napari_clm.core.image import Calibration
from napari_clm.core.image import CalibrationSource as Source
from napari_clm.io.images import find_images
from tests import synthetic
from tests.io.dicom_files import make_sequence_item, write_dicom

GRAY = synthetic.make_synthetic_image(0)[0]
GRAY_16_BIT = GRAY.astype(np.uint16) * 16
LOSSLESS = [
    uid.ImplicitVRLittleEndian,
    uid.DeflatedExplicitVRLittleEndian,
    uid.RLELossless,
    uid.JPEGLosslessSV1,
    uid.JPEGLSLossless,
    uid.JPEG2000Lossless,
]


def load_single_image(path):
    (image,) = find_images(path)
    return image.load(color=True)


@pytest.mark.parametrize("syntax", [*LOSSLESS, uid.JPEGExtended12Bit], ids=lambda s: s.keyword)
def test_dicom_reader_decodes_every_frame_and_transfer_syntax(tmp_path, syntax):
    clip = np.stack([GRAY_16_BIT, GRAY_16_BIT[::-1], GRAY_16_BIT[:, ::-1]])
    images = find_images(write_dicom(tmp_path / "clip", clip, syntax, bits=12))
    assert [image.frame for image in images] == [0, 1, 2]
    loaded = [image.load().pixels for image in images]
    np.testing.assert_allclose(loaded, clip, atol=0 if syntax in LOSSLESS else 4)


@pytest.mark.parametrize("syntax", [*LOSSLESS, uid.JPEGBaseline8Bit], ids=lambda s: s.keyword)
def test_dicom_reader_decodes_color(tmp_path, syntax):
    color = np.dstack([GRAY, 255 - GRAY, GRAY // 2])
    tags = {} if syntax in LOSSLESS else {"PhotometricInterpretation": "YBR_FULL_422"}
    image = load_single_image(write_dicom(tmp_path / "a.dcm", color, syntax, "RGB", **tags))
    assert np.abs(image.colour - color.astype(int)).mean() <= (0 if syntax in LOSSLESS else 3)


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, *LOSSLESS], ids=lambda s: s.keyword)
def test_dicom_reader_rejects_truncated_file(tmp_path, syntax):
    path = write_dicom(tmp_path / "a.dcm", GRAY, syntax)
    path.write_bytes(path.read_bytes()[:-900])
    with pytest.raises(FileError, match=r"a\.dcm"):
        load_single_image(path)


def test_dicom_reader_checks_deflated_size_before_reading(tmp_path, monkeypatch):
    blank = np.zeros((2048, 2048), np.uint8)
    path = write_dicom(tmp_path / "a.dcm", blank, uid.DeflatedExplicitVRLittleEndian)
    monkeypatch.setattr("napari_clm.io.images.dicom_deflate.MAX_DEFLATED_DICOM_BYTES", 1 << 20)
    monkeypatch.delattr(pydicom, "dcmread")
    with pytest.raises(FileError, match=r"a\.dcm: unpacks to .* limit of 1 MB"):
        load_single_image(path)


def test_dicom_reader_inverts_monochrome1_after_modality_lut(tmp_path):
    plain = write_dicom(tmp_path / "a.dcm", 4095 - GRAY_16_BIT, photometric="MONOCHROME1", bits=12)
    np.testing.assert_array_equal(load_single_image(plain).pixels, GRAY_16_BIT)
    signed = GRAY_16_BIT.astype(np.int16) - 1000
    tags = {"RescaleSlope": -2, "RescaleIntercept": 10}
    rescaled = write_dicom(tmp_path / "b.dcm", signed, photometric="MONOCHROME1", **tags)
    np.testing.assert_array_equal(load_single_image(rescaled).pixels, 2 * signed - 10)


def make_region(delta_x, delta_y, spatial_format=1):
    units = {"PhysicalUnitsXDirection": 3, "PhysicalUnitsYDirection": 3}
    return make_sequence_item(
        RegionSpatialFormat=spatial_format, PhysicalDeltaX=delta_x, PhysicalDeltaY=delta_y, **units
    )


MEASURES = [make_sequence_item(PixelMeasuresSequence=[make_sequence_item(PixelSpacing=[0.4, 0.3])])]


@pytest.mark.parametrize(
    ("tags", "spacing", "source"),
    [
        ({"PixelSpacing": [0.2, 0.1]}, (0.2, 0.1), Source.PATIENT),
        ({"ImagerPixelSpacing": [0.2, 0.1]}, (0.2, 0.1), Source.DETECTOR),
        ({"PixelSpacing": [2, 1], "ImagerPixelSpacing": [2, 1]}, (2, 1), Source.DETECTOR),
        ({"PixelSpacing": [1, 1], "ImagerPixelSpacing": [2, 2]}, (1, 1), Source.PATIENT),
        ({"SharedFunctionalGroupsSequence": MEASURES}, (0.4, 0.3), Source.PATIENT),
        (
            {
                "SequenceOfUltrasoundRegions": [
                    make_region(1, 1, spatial_format=4),
                    make_region(0.025, 0.05),
                ]
            },
            (0.5, 0.25),
            Source.ULTRASOUND,
        ),
        (
            {"SequenceOfUltrasoundRegions": [make_region(1, 1), make_region(2, 2)]},
            (1, 1),
            Source.NONE,
        ),
        ({"PixelAspectRatio": [3, 2]}, (1.5, 1), Source.NONE),
        ({"PixelSpacing": [0, 0]}, (1, 1), Source.NONE),
        ({"PixelSpacing": None}, (1, 1), Source.NONE),
    ],
)
def test_dicom_reader_returns_row_first_spacing_and_source(tmp_path, tags, spacing, source):
    image = load_single_image(write_dicom(tmp_path / "a.dcm", GRAY, **tags))
    assert image.calibration.resolve_for_points(np.ones((1, 2))) == Calibration(spacing, source)


def test_find_images_detects_dicom_and_sorts_each_series(tmp_path):
    for patient in "ab":
        for name, number in (("IM1", 3), ("IM2", 1), ("1.2.840.7", 2)):
            tags = {"SeriesInstanceUID": "1.2.3", "InstanceNumber": number}
            write_dicom(tmp_path / patient / name, GRAY, **tags)
    report = make_sequence_item(SOPClassUID=uid.BasicTextSRStorage, SOPInstanceUID="1.2")
    report.save_as(tmp_path / "report.dcm", implicit_vr=True, enforce_file_format=True)
    names = [image.name for image in find_images(tmp_path)]
    assert names == [
        f"{patient}/{name}" for patient in "ab" for name in ("IM2", "1.2.840.7", "IM1")
    ]


def test_dicom_reader_reads_file_without_preamble(tmp_path):
    dataset = make_sequence_item(
        **{e.keyword: e.value for e in pydicom.dcmread(write_dicom(tmp_path / "a", GRAY_16_BIT))}
    )
    dataset.save_as(tmp_path / "a", implicit_vr=True)
    np.testing.assert_array_equal(load_single_image(tmp_path).pixels, GRAY_16_BIT)
