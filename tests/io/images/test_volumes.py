"""Volumes of each format, with their geometry compared to SimpleITK's."""

import shutil

import nibabel
import numpy as np
import pydicom
import pytest
import SimpleITK
import tifffile
from pydicom import uid
from scipy.spatial.transform import Rotation

from napari_clm.core.errors import FileError
from napari_clm.io.images import ImageFile, contains_volumes, find_images, iter_image_paths
from tests.io.dicom_files import make_sequence_item, write_dicom, write_dicom_series

VOXELS = np.arange(5 * 6 * 7, dtype=np.int16).reshape(5, 6, 7)
AFFINE = np.eye(4)  # From (slice, row, column); oblique, and right-handed as ITK's (x, y, z).
AFFINE[:3, :3] = (Rotation.from_rotvec([0.3, -0.2, 0.5]).as_matrix() * [0.5, 0.8, 2.5])[:, ::-1]
AFFINE[:3, 3] = 10, -20, 30
NIFTI_AFFINE = AFFINE[:, [2, 1, 0, 3]]
TILTED_AFFINE = AFFINE.copy()
TILTED_AFFINE[:3, 0] += 0.7 * AFFINE[:3, 1]


def load_volume(path, frame=None, **options):
    return ImageFile(path, path.name, frame, ndim=3, **options).load()


def list_names(sources):
    return [(image.name, image.frame) for image in find_images(sources, ndim=3)]


def assert_matches_itk(image, reference):
    assert np.array_equal(image.pixels, SimpleITK.GetArrayFromImage(reference))
    for index in [(0, 0, 0), (4, 0, 0), (0, 5, 0), (0, 0, 6)]:
        expected = np.multiply(reference.TransformIndexToPhysicalPoint(index[::-1]), [-1, -1, 1])
        np.testing.assert_allclose(image.grid.to_world(index), expected, atol=1e-3)


def write_nifti(path, voxels=VOXELS, qform_code=1, sform_code=1, sform=NIFTI_AFFINE, unit="mm"):
    nifti = nibabel.Nifti1Image(voxels.T, None)
    nifti.set_qform(NIFTI_AFFINE, qform_code)
    nifti.set_sform(sform, sform_code)
    nifti.header.set_xyzt_units(unit)
    nibabel.save(nifti, path)
    return path


def write_with_itk(path, compress=False):
    reference = SimpleITK.ReadImage(write_nifti(path.with_name(".source.nii")))
    SimpleITK.WriteImage(reference, path, compress)
    return path


@pytest.mark.parametrize("codes", [(0, 0), (1, 0), (0, 1), (0, 2), (1, 1), (1, 2), (1, 4)])
@pytest.mark.parametrize("unit", ["mm", "micron"])
def test_load_nifti_matches_itk(tmp_path, codes, unit):
    sform = NIFTI_AFFINE + np.outer([5, 6, 7, 0], [0, 0, 0, 1])
    path = write_nifti(tmp_path / "a.nii.gz", VOXELS, *codes, sform, unit)
    image = load_volume(path)
    assert_matches_itk(image, SimpleITK.ReadImage(path))
    assert image.pixels.dtype == np.int16
    assert image.calibration.unit == "mm"


def test_load_nifti_keeps_shear_of_scanner_sform(tmp_path):
    path = write_nifti(tmp_path / "a.nii", sform=TILTED_AFFINE[:, [2, 1, 0, 3]])
    np.testing.assert_allclose(load_volume(path).affine, TILTED_AFFINE, atol=1e-5)


@pytest.mark.parametrize(("slope", "dtype"), [(1, np.int16), (0.5, np.float32)])
def test_load_nifti_rescales_without_float64(tmp_path, slope, dtype):
    nifti = nibabel.Nifti1Image(VOXELS.T.astype(np.uint16), NIFTI_AFFINE)
    nifti.header.set_slope_inter(slope, -1024)
    nibabel.save(nifti, tmp_path / "a.nii")
    pixels = load_volume(tmp_path / "a.nii").pixels
    assert pixels.dtype == dtype
    assert np.array_equal(pixels, VOXELS * slope - 1024)


@pytest.mark.parametrize("name", ["a.nii.gz", "a.nrrd", "a.mha"])
def test_find_images_lists_time_points(tmp_path, name):
    volumes = [SimpleITK.GetImageFromArray(VOXELS + offset) for offset in (0, 100)]
    SimpleITK.WriteImage(SimpleITK.JoinSeries(volumes), tmp_path / name)
    assert list_names(tmp_path) == [(name, 0), (name, 1)]
    assert np.array_equal(load_volume(tmp_path / name, 1).pixels, VOXELS + 100)


def test_read_header_refuses_oversized_volume(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((2048, 2048, 2000))
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(4))
    (tmp_path / "a.nrrd").write_text(
        "NRRD0004\ntype: short\ndimension: 3\nsizes: 2048 2048 2000\nendian: little\n"
        "encoding: raw\n\n"
    )
    for image in find_images(tmp_path, ndim=3):
        with pytest.raises(FileError, match="the limit is 1,073,741,824"):
            image.read_header()


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.nrrd", "a.nhdr", "a.mha", "a.mhd"])
def test_load_nrrd_and_metaimage(tmp_path, name, compress):
    path = write_with_itk(tmp_path / name, compress)
    assert list_names(tmp_path) == [(name, None)]
    image = load_volume(path)
    assert_matches_itk(image, SimpleITK.ReadImage(path))
    np.testing.assert_allclose(image.affine, AFFINE, atol=1e-5)
    slices = find_images(tmp_path)
    assert np.array_equal([source.load().pixels for source in slices], VOXELS)
    assert slices[0].read_calibration().spacing == pytest.approx((0.8, 0.5))
    plane_point = (2, 3, 1) @ slices[4].read_header().plane
    np.testing.assert_allclose(plane_point * [-1, -1, 1], image.grid.to_world((4, 2, 3)))


def test_load_nrrd_refuses_missing_data_before_allocating(tmp_path):
    (tmp_path / "a.nrrd").write_bytes(
        b"NRRD0004\ntype: uchar\ndimension: 3\nsizes: 400 400 400\nencoding: raw\n\nabcd"
    )
    with pytest.raises(FileError, match="64,000,000 bytes declared"):
        load_volume(tmp_path / "a.nrrd")


def test_load_nrrd_applies_space_and_unit(tmp_path):
    (tmp_path / "a.nrrd").write_bytes(
        b"NRRD0004\ntype: uchar\ndimension: 3\nspace: RAS\nsizes: 2 2 2\nencoding: raw\n"
        b'space directions: (2,0,0) (0,3,1) (0,0,4)\nspace units: "um" "um" "um"\n'
        b"space origin: (1,2,3)\n\n12345678"
    )
    grid = load_volume(tmp_path / "a.nrrd").grid
    np.testing.assert_allclose(grid.to_world((1, 1, 1)), [0.003, 0.005, 0.008])


def test_load_metaimage_2d(tmp_path):
    SimpleITK.WriteImage(SimpleITK.GetImageFromArray(VOXELS[1]), tmp_path / "a.mha")
    (source,) = find_images(tmp_path)
    assert np.array_equal(source.load().pixels, VOXELS[1])
    assert source.read_calibration().unit == "px"
    assert not contains_volumes(tmp_path)


@pytest.mark.parametrize("suffix", [".nhdr", ".mhd", ".nrrd"])
@pytest.mark.parametrize("reference", ["../a.raw", "{directory}/a.raw", "link.raw", "LIST"])
def test_load_refuses_data_file_outside_directory(tmp_path, suffix, reference):
    header = write_with_itk(tmp_path / ("a.mhd" if suffix == ".mhd" else "a.nhdr"))
    path = tmp_path / "study" / f"a{suffix}"
    path.parent.mkdir()
    path.with_name("link.raw").symlink_to(tmp_path / "a.raw")
    path.write_text(header.read_text().replace("a.raw", reference.format(directory=tmp_path)))
    with pytest.raises(FileError, match=r"outside its directory|in several files"):
        load_volume(path)


def test_digest_covers_detached_data_file(tmp_path):
    source = ImageFile(write_with_itk(tmp_path / "a.mhd"), "a.mhd", 0)
    digest, _ = source.digest, source.load()
    (tmp_path / "a.raw").write_bytes((VOXELS + 1).tobytes())
    assert source.digest != digest
    assert np.array_equal(source.load().pixels, VOXELS[0] + 1)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd", "a.mha"])
def test_load_refuses_truncated_volume(tmp_path, name, compress):
    path = write_with_itk(tmp_path / name, compress)
    path.write_bytes(path.read_bytes()[:-60])
    with pytest.raises(FileError, match=name):
        load_volume(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (b"NDims = 3", b"NDims = -1"),
        (b"DimSize = 7", b"DimSize = 8"),
        (b"CompressedDataSize", b"Comment"),
        (b"LOCAL\nx", b"LOCAL\nxx"),
    ],
)
def test_load_refuses_damaged_metaimage(tmp_path, capfd, old, new):
    path = write_with_itk(tmp_path / "a.mha", compress=True)
    path.write_bytes(path.read_bytes().replace(old, new))
    capfd.readouterr()
    with pytest.raises(FileError):
        load_volume(path)
    assert not capfd.readouterr().err


def test_load_dicom_series_matches_itk(tmp_path):
    write_dicom_series(tmp_path / "ct", VOXELS, AFFINE, WindowCenter=[40, 9], WindowWidth=[400, 9])
    (source,) = find_images(tmp_path, ndim=3)
    file_names = SimpleITK.ImageSeriesReader.GetGDCMSeriesFileNames(tmp_path / "ct")
    assert_matches_itk(source.load(), SimpleITK.ReadImage(file_names))
    header = source.read_header()
    assert (source.name, header.modality, header.window.limits) == ("ct", "CT", (-160, 239))
    assert len(find_images(tmp_path)) == len(VOXELS)


def test_load_dicom_series_with_tilted_gantry(tmp_path):
    paths = write_dicom_series(tmp_path, VOXELS, TILTED_AFFINE)
    grid = load_volume(tmp_path).grid
    for index, path in enumerate(paths):  # ITK drops a series' shear, but places each slice.
        expected = SimpleITK.ReadImage(path).TransformIndexToPhysicalPoint((6, 5, 0))
        np.testing.assert_allclose(grid.to_world((index, 5, 6)) * [-1, -1, 1], expected, atol=1e-3)


def test_load_dicom_series_rescales_each_slice(tmp_path):
    paths = write_dicom_series(
        tmp_path, VOXELS.astype(np.uint16), AFFINE, RescaleSlope=1, RescaleIntercept=-1024
    )
    assert load_volume(tmp_path).pixels.dtype == np.int16
    tags = pydicom.dcmread(paths[3])
    tags.RescaleSlope = 0.25
    tags.save_as(paths[3])
    slopes = np.array([1, 1, 1, 0.25, 1])[:, None, None]
    assert np.array_equal(load_volume(tmp_path).pixels, VOXELS * slopes - 1024)


@pytest.mark.parametrize("syntax", [None, uid.JPEG2000Lossless])
def test_load_enhanced_dicom_matches_itk(tmp_path, syntax):
    slices = [pydicom.dcmread(p) for p in write_dicom_series(tmp_path / ".ct", VOXELS, AFFINE)]

    def write_enhanced(path, order):
        shared = make_sequence_item(
            PixelMeasuresSequence=[
                make_sequence_item(PixelSpacing=slices[0].PixelSpacing, SpacingBetweenSlices=2.5)
            ],
            PlaneOrientationSequence=[slices[0].group_dataset(0x20)],
        )
        return write_dicom(
            path,
            VOXELS[order].astype(np.uint16),
            syntax,
            SOPClassUID=uid.EnhancedCTImageStorage,
            SharedFunctionalGroupsSequence=[shared],
            PerFrameFunctionalGroupsSequence=[
                make_sequence_item(PlanePositionSequence=[slices[index].group_dataset(0x20)])
                for index in order
            ],
        )

    reference = SimpleITK.ReadImage(write_enhanced(tmp_path / "a.dcm", [0, 1, 2, 3, 4]))
    write_enhanced(tmp_path / "b.dcm", [3, 1, 4, 0, 2])
    assert list_names(tmp_path) == [("a.dcm", None), ("b.dcm", None)]
    for source in find_images(tmp_path, ndim=3):
        assert_matches_itk(source.load(), reference)


def test_find_images_names_dicom_series(tmp_path):
    write_dicom_series(tmp_path / "one", VOXELS, AFFINE)
    localizer_type = ["ORIGINAL", "PRIMARY", "LOCALIZER"]
    write_dicom_series(tmp_path / "one", VOXELS[:2], AFFINE, "1.9", "L", ImageType=localizer_type)
    write_dicom_series(tmp_path / "one", VOXELS[:1], np.eye(4), prefix="reference")
    write_dicom(tmp_path / "one" / "screenshot.dcm", VOXELS[0])
    shutil.copy(tmp_path / "one" / "IM1", tmp_path / "one" / "IM1 copy")
    paths = write_dicom_series(tmp_path / "two", VOXELS, AFFINE, prefix="A")
    write_dicom_series(tmp_path / "two", VOXELS + 1, AFFINE, "1.2.4", "B")
    assert list_names(tmp_path) == [("one", None), ("two/A0", None), ("two/B0", None)]
    assert list(iter_image_paths(tmp_path, 3)) == [
        tmp_path / n for n in ("one", "two/A0", "two/B0")
    ]
    assert list_names(tmp_path / "one") == [("IM0", None)]
    assert list_names(sorted(paths)) == [("A0", None)]
    assert np.array_equal(load_volume(tmp_path / "one").pixels, VOXELS)
    assert np.array_equal(load_volume(tmp_path / "two" / "B3").pixels, VOXELS + 1)
    with pytest.raises(FileError, match="holds 2 stacks"):
        load_volume(tmp_path / "two")


def test_find_images_lists_dicom_time_points(tmp_path):
    write_dicom_series(tmp_path / "mr", VOXELS + 9, AFFINE, prefix="A", TriggerTime=40)
    write_dicom_series(tmp_path / "mr", VOXELS, AFFINE, prefix="B", TriggerTime=0)
    assert list_names(tmp_path) == [("mr", 0), ("mr", 1)]
    assert np.array_equal(load_volume(tmp_path / "mr", 1).pixels, VOXELS + 9)
    (tmp_path / "mr" / "A2").unlink()
    with pytest.raises(FileError, match="slices at the same position"):
        load_volume(tmp_path / "mr")


@pytest.mark.parametrize("missing_index", [1, 2, 3])
def test_load_dicom_series_refuses_missing_slice(tmp_path, missing_index):
    paths = write_dicom_series(tmp_path, VOXELS, AFFINE)
    paths.pop(missing_index).unlink()
    names = f"{paths[missing_index - 1].name} and {paths[missing_index].name}"
    with pytest.raises(FileError, match=f"{names} are 5 mm apart, and others 2.5 mm"):
        load_volume(tmp_path)


def test_digest_of_dicom_series_depends_only_on_content(tmp_path):
    paths = write_dicom_series(tmp_path, VOXELS, AFFINE)
    digest = ImageFile(tmp_path, "ct", ndim=3).digest
    paths[0].rename(tmp_path / "renamed")
    assert ImageFile(paths[1], "ct", ndim=3).digest == digest
    paths[4].unlink()
    assert ImageFile(tmp_path, "ct", ndim=3).digest != digest


@pytest.mark.parametrize(
    "options",
    [
        {"imagej": True, "resolution": (2, 1.25), "metadata": {"spacing": 2.5, "unit": "mm"}},
        {
            "ome": True,
            "metadata": {"PhysicalSizeX": 500, "PhysicalSizeY": 800, "PhysicalSizeZ": 2500},
        },
    ],
)
def test_load_tiff_hyperstack_with_voxel_size(tmp_path, options):
    options["metadata"]["axes"] = "ZCYX"
    tifffile.imwrite(tmp_path / "a.tif", np.stack([VOXELS, VOXELS + 1], axis=1), **options)
    assert list_names(tmp_path) == [("a.tif", 0), ("a.tif", 1)]
    reference = SimpleITK.GetImageFromArray(VOXELS + 1)
    reference.SetSpacing((0.5, 0.8, 2.5))
    image = load_volume(tmp_path / "a.tif", 1)
    assert_matches_itk(image, reference)
    assert image.calibration.unit == "mm"


@pytest.mark.parametrize("is_appended", [False, True])
def test_load_uncalibrated_tiff_stack(tmp_path, is_appended):
    path = tmp_path / "a.tif"
    for pixels in VOXELS if is_appended else [VOXELS]:
        tifffile.imwrite(path, pixels, append=True)
    assert_matches_itk(load_volume(path), SimpleITK.ReadImage(path))
    assert load_volume(path).calibration.unit == "px"
    assert load_volume(path, pixel_size=0.5).calibration.spacing == (0.5, 0.5, 0.5)
    assert load_volume(path, pixel_size=(0.5, 0.8, 2)).calibration.spacing == (0.5, 0.8, 2)


def test_contains_volumes_ignores_2d_images(tmp_path):
    tifffile.imwrite(tmp_path / "clip.tif", VOXELS, imagej=True, metadata={"axes": "TYX"})
    write_dicom(tmp_path / "cine.dcm", VOXELS)
    write_dicom_series(tmp_path, VOXELS[:1], AFFINE)
    write_nifti(tmp_path / "slice.nii", VOXELS[:1])
    assert not contains_volumes(tmp_path)
    for path in tmp_path.iterdir():
        with pytest.raises(FileError, match="is not a volume"):
            load_volume(path)
    write_nifti(tmp_path / "volume.nii")
    assert contains_volumes(tmp_path)
