"""Slicer markups lie on the right pixel of the image as ITK loads it."""

import json

import nibabel
import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from PIL import ExifTags, Image
from pydicom import uid

import napari_clm as clm
from napari_clm.io.images import find_images
from tests.io.dicom_files import make_sequence_item, write_dicom

DOT = np.zeros((24, 40), np.uint8)
DOT[5, 9] = 255
STACK = np.stack([0 * DOT, 0 * DOT, DOT, 0 * DOT, 0 * DOT])
PIXEL, IMAGER = {"PixelSpacing": [0.2, 0.3]}, {"ImagerPixelSpacing": [0.4, 0.5]}
POSITION = {"ImagePositionPatient": [1, 2, 3], "ImageOrientationPatient": [0, 1, 0, 0, 0, -1]}
REGION = make_sequence_item(
    PhysicalDeltaX=0.08, PhysicalDeltaY=0.08, PhysicalUnitsXDirection=3, PhysicalUnitsYDirection=3
)


def find_dot(path):
    """Return the frame and (row, column) of the brightest pixel, as napari-clm shows it."""
    image = max(find_images(path), key=lambda image: image.load().pixels.max())
    pixels = image.load().pixels
    return image.frame, np.unravel_index(pixels.argmax(), pixels.shape)


def compute_itk_position(path):
    image = sitk.ReadImage(path)
    if image.GetNumberOfComponentsPerPixel() > 1:
        image = sitk.VectorIndexSelectionCast(image, 0)
    pixels = sitk.GetArrayFromImage(image)
    index = np.unravel_index(pixels.argmax(), pixels.shape)[::-1]
    return [*image.TransformIndexToPhysicalPoint(list(map(int, index))), 0][:3]


def write_markups(path, position, description=""):
    point = {"label": "dot", "position": position, "description": description}
    path.write_text(json.dumps({"markups": [{"controlPoints": [point]}]}))
    return path


def read_dot(path, units=None, **arguments):
    (example,) = clm.load(path, options=clm.FormatOptions(units=units), **arguments).examples
    return example.source.frame, pytest.approx(tuple(example.landmarks.points[0]), abs=1e-3)


def assert_matches_itk(path, units=None):
    """Check the export, its round trip, and a file from Slicer that is read with `units`."""
    frame, (row, column) = expected = find_dot(path)
    source, target = path.with_name("landmarks.csv"), path.with_name("a.mrk.json")
    cells = f"{path.name},dot,{column},{row},{'' if frame is None else frame}"
    source.write_text(f"image,landmark,x,y,frame\n{cells}\n")
    clm.convert(source, target)
    (point,) = json.loads(target.read_text())["markups"][0]["controlPoints"]
    position = compute_itk_position(path)
    assert point["position"] == pytest.approx(position, abs=1e-3)
    assert read_dot(target) == expected
    assert read_dot(write_markups(target, position), units) == expected


@pytest.mark.parametrize(
    ("sop_class", "tags", "units"),
    [
        (uid.DigitalXRayImageStorageForPresentation, PIXEL | IMAGER, None),
        (uid.DigitalXRayImageStorageForPresentation, PIXEL | IMAGER, "mm"),
        (uid.DigitalXRayImageStorageForPresentation, PIXEL | IMAGER | POSITION, None),
        (uid.ComputedRadiographyImageStorage, PIXEL | IMAGER, None),
        (uid.ComputedRadiographyImageStorage, PIXEL, "px"),
        (uid.XRayAngiographicImageStorage, PIXEL | IMAGER, None),
        (uid.CTImageStorage, PIXEL | POSITION, None),
        (uid.RTImageStorage, {"ImagePlanePixelSpacing": [0.6, 0.7]}, None),
        (uid.SecondaryCaptureImageStorage, {"NominalScannedPixelSpacing": [0.6, 0.7]}, None),
        (uid.SecondaryCaptureImageStorage, IMAGER, "px"),
        (uid.MultiFrameGrayscaleByteSecondaryCaptureImageStorage, PIXEL, "px"),
        (uid.OphthalmicPhotography8BitImageStorage, PIXEL, "px"),
        (uid.UltrasoundImageStorage, {"SequenceOfUltrasoundRegions": [REGION]}, "px"),
        (uid.UltrasoundImageStorage, PIXEL, None),
    ],
)
def test_slicer_markups_match_itk_on_dicom(tmp_path, sop_class, tags, units):
    assert_matches_itk(write_dicom(tmp_path / "a.dcm", DOT, SOPClassUID=sop_class, **tags), units)


def test_slicer_markups_match_itk_on_ultrasound_clip(tmp_path):
    sop_class = uid.UltrasoundMultiFrameImageStorage
    assert_matches_itk(write_dicom(tmp_path / "a.dcm", STACK, SOPClassUID=sop_class), "px")


def test_slicer_markups_match_itk_on_tiff_stack(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", STACK, resolution=(4, 5), resolutionunit="CENTIMETER")
    assert_matches_itk(tmp_path / "a.tif", "mm")


def test_slicer_markups_match_itk_on_imagej_tiff(tmp_path):
    options = {"imagej": True, "resolution": (4, 5), "metadata": {"unit": "mm"}}
    tifffile.imwrite(tmp_path / "a.tif", DOT, **options)
    assert_matches_itk(tmp_path / "a.tif", "px")


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize(("suffix", "units"), [("jpg", "mm"), ("tif", "mm"), ("png", "px")])
def test_slicer_markups_match_itk_on_oriented_image(tmp_path, suffix, units, orientation):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(DOT).save(path := tmp_path / f"a.{suffix}", exif=exif, dpi=(300, 150))
    assert_matches_itk(path, units)


def test_slicer_markups_match_itk_on_png_written_by_itk(tmp_path):
    image = sitk.GetImageFromArray(DOT)
    image.SetSpacing((0.3, 0.2))
    sitk.WriteImage(image, tmp_path / "a.png")
    assert_matches_itk(tmp_path / "a.png", "mm")


@pytest.mark.parametrize("unit", ["mm", "micron"])
@pytest.mark.parametrize("sform_code", [0, 1, 2, 4])
@pytest.mark.parametrize("qform_code", [0, 1])
def test_slicer_markups_match_itk_on_nifti(tmp_path, qform_code, sform_code, unit):
    scale = 1000 if unit == "micron" else 1
    qform = nibabel.affines.from_matvec(np.diag([-0.5, -0.8, 2]) * scale, np.r_[1, 2, 3] * scale)
    sform = nibabel.affines.from_matvec(np.diag([0.55, -0.9, 2.2]) * scale, np.r_[9, 8, 7] * scale)
    volume = nibabel.Nifti1Image(STACK.T, None)
    volume.header.set_qform(qform, qform_code)
    volume.header.set_sform(sform, sform_code)
    volume.header.set_xyzt_units(unit)
    nibabel.save(volume, tmp_path / "a.nii")
    assert_matches_itk(tmp_path / "a.nii")


def test_slicer_markups_on_photo_need_units(tmp_path):
    Image.fromarray(DOT).save(tmp_path / "a.jpg", dpi=(72, 72))
    path = write_markups(tmp_path / "a.mrk.json", [0.9, 0.5, 0])
    with pytest.raises(clm.ClmError, match="--units"):
        clm.load(path)
    assert read_dot(path, "mm", pixel_size=0.1) == (None, (5, 9))


def test_slicer_markups_of_earlier_export_keep_their_points(tmp_path):
    sop_class = uid.DigitalXRayImageStorageForPresentation
    write_dicom(tmp_path / "a.dcm", DOT, SOPClassUID=sop_class, **PIXEL, **IMAGER)
    path = write_markups(tmp_path / "a.mrk.json", [2.7, 1.0, 0], "napari-clm: spacing in mm")
    assert read_dot(path) == (None, (5, 9))
