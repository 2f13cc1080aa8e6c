"""ImageJ's units of measurement and hyperstack positions."""

import nibabel
import numpy as np
import pytest
import tifffile
from PIL import Image
from roifile import ROI_TYPE, ImagejRoi, roiread, roiwrite

from napari_clm.api.convert import convert
from napari_clm.api.data import load
from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, MissingOptionError, read_landmarks
from tests.io.dicom_files import write_dicom

PIXELS = np.zeros((60, 80), np.uint8)
POINTS = np.array([(8, 40), (27, 15), (51, 38)])


def write_results(directory, points, area=0):
    rows = "".join(f"{n},{area},{x:.6f},{y:.6f}\n" for n, (y, x) in enumerate(points, 1))
    (directory / "a.csv").write_text(" ,Area,X,Y\n" + rows)
    return directory / "a.csv"


def load_example(path, pixel_size=None, **options):
    (example,) = load(path, pixel_size=pixel_size, options=FormatOptions(**options)).examples
    return example


def assert_points(path, **options):
    np.testing.assert_allclose(load_example(path, **options).landmarks.points, POINTS, atol=1e-3)


def make_imagej_tags(resolution, **metadata):
    return {"imagej": True, "resolution": resolution, "metadata": metadata}


@pytest.mark.parametrize(
    ("tags", "measured"),
    [
        ({"resolution": (300, 300), "resolutionunit": "INCH"}, POINTS / 300),
        ({"resolution": (100, 50), "resolutionunit": "CENTIMETER"}, POINTS / (50, 100)),
        ({"resolution": (72, 72), "resolutionunit": "INCH"}, POINTS),
        (make_imagej_tags((8, 8), unit="micron"), POINTS / 8),
        (make_imagej_tags((0.4, 0.4), unit="nm"), POINTS * 2.5),
        (make_imagej_tags((8, 8), unit="mm", xorigin=30, yorigin=20), (POINTS - (20, 30)) / 8),
        (make_imagej_tags((8, 8), unit="mm", inverty=True), (POINTS * (-1, 1) + (59, 0)) / 8),
        ({"ome": True, "metadata": {"PhysicalSizeX": 0.1, "PhysicalSizeY": 0.1}}, POINTS / 10),
    ],
)
def test_read_results_converts_from_the_unit_of_the_image(tmp_path, tags, measured):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **tags)
    assert_points(write_results(tmp_path, measured))


def test_read_results_converts_from_dicom_spacing(tmp_path):
    write_dicom(tmp_path / "a.dcm", PIXELS, PixelSpacing=[0.1, 0.2])
    assert_points(write_results(tmp_path, POINTS * (0.1, 0.2)))


def test_read_results_accepts_pixels_on_a_calibrated_image(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, resolution=(300, 300), resolutionunit="INCH")
    assert_points(write_results(tmp_path, POINTS))


def test_read_results_asks_if_both_units_fit(tmp_path):
    tifffile.imwrite(tmp_path / "a.tif", PIXELS, **make_imagej_tags((1.25, 1.25), unit="um"))
    path = write_results(tmp_path, POINTS * 0.8)
    with pytest.raises(MissingOptionError, match="--units um"):
        load(path)
    assert_points(path, units="um")


@pytest.mark.parametrize(("units", "unit_per_pixel"), [("mm", 0.5), ("cm", 0.05)])
def test_read_results_asks_for_the_unit_after_set_scale(tmp_path, units, unit_per_pixel):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    path = write_results(tmp_path, POINTS * unit_per_pixel)
    with pytest.raises(MissingOptionError, match="Set Scale"):
        load(path)
    with pytest.raises(FileError, match="--pixel-size"):
        load_example(path, units=units)
    assert_points(path, units=units, pixel_size=0.5)


def test_read_results_asks_about_whole_numbers_in_the_corner(tmp_path):
    Image.new("L", (480, 400)).save(tmp_path / "a.png")
    with pytest.raises(MissingOptionError, match="--units"):
        load(write_results(tmp_path, POINTS))


def test_read_results_measures_centroids_from_the_pixel_corner(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    assert_points(write_results(tmp_path, POINTS + 0.5, area=9), units="px")


def test_read_results_keeps_the_index_of_a_missing_point(tmp_path):
    np.savetxt(tmp_path / "a.txt", expected := [(np.nan, np.nan), (1, 1), (np.nan, np.nan), (3, 3)])
    (record,) = read_landmarks(tmp_path / "a.txt").records
    np.testing.assert_array_equal(record.landmarks.points, expected)


def write_hyperstack(directory, axes="TZCYX"):
    """Write 4 time points, 3 slices and 2 channels; a page's value is its 1-based 'tzc'."""
    t, z, c = np.indices((4, 3, 2)) + 1
    values = (100 * t + 10 * z + c).transpose(["TZC".index(axis) for axis in axes[:3]])
    kind = {"imagej": True} if axes == "TZCYX" else {"ome": True, "photometric": "minisblack"}
    stack = (values[..., None, None] + PIXELS).astype(np.uint16)
    tifffile.imwrite(directory / "a.tif", stack, metadata={"axes": axes}, **kind)


def write_point_roi(directory, **fields):
    roi = ImagejRoi.frompoints([(40, 8)], name="tip")
    roi.roitype = ROI_TYPE.POINT
    for name, value in fields.items():
        setattr(roi, name, value)
    roiwrite(directory / "a.zip", [roi], mode="w")
    return directory / "a.zip"


def read_page_value(path):
    return load_example(path).source.load().pixels[0, 0]


@pytest.mark.parametrize("axes", ["TZCYX", "TCZYX"])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        ({"z_position": 1, "t_position": 3}, 311),
        ({"c_position": 2, "z_position": 3, "t_position": 2}, 232),
        ({"position": 10}, 222),
    ],
)
def test_read_roi_finds_the_page_of_a_hyperstack_position(tmp_path, axes, fields, expected):
    write_hyperstack(tmp_path, axes)
    assert read_page_value(write_point_roi(tmp_path, **fields)) == expected


def test_read_results_finds_the_page_of_a_hyperstack_position(tmp_path):
    write_hyperstack(tmp_path)
    (tmp_path / "a.csv").write_text(" ,X,Y,Ch,Slice,Frame\n1,40,8,2,3,4\n")
    assert read_page_value(tmp_path / "a.csv") == 432


def test_read_roi_refuses_a_position_that_is_not_one_page(tmp_path):
    with pytest.raises(FileError, match="t=3; give --images"):
        read_landmarks(write_point_roi(tmp_path, t_position=3))
    write_hyperstack(tmp_path)
    for fields in ({"t_position": 3}, {"z_position": 4, "t_position": 1}):
        with pytest.raises(FileError, match="not one plane of a hyperstack of size t=4, z=3, c=2"):
            load(write_point_roi(tmp_path, **fields))


def test_write_roi_states_the_hyperstack_position(tmp_path):
    write_hyperstack(tmp_path)
    (tmp_path / "landmarks.csv").write_text("image,landmark,x,y,frame\na.tif,tip,40,8,11\n")
    convert(tmp_path, tmp_path / "a.zip")
    (roi,) = roiread(tmp_path / "a.zip")
    assert (roi.t_position, roi.z_position, roi.c_position) == (2, 3, 2)
    assert read_page_value(tmp_path / "a.zip") == 232


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
@pytest.mark.parametrize("signs", [(1, 1), (-1, 1), (1, -1), (-1, -1)])
def test_read_roi_refers_to_the_stored_order_of_a_nifti_slice(tmp_path, axes, signs):
    volume = np.zeros((50, 30, 2), np.uint8)
    volume[40, 8, 1] = 255
    affine = np.diag([*signs, 1.0, 1.0])[[*axes, 2, 3]]
    nibabel.save(nibabel.Nifti1Image(volume, affine), tmp_path / "a.nii")
    example = load_example(write_point_roi(tmp_path, position=2))
    assert np.argwhere(example.source.load().pixels).tolist() == example.landmarks.points.tolist()


def test_read_results_refuses_slices_of_images_that_are_not_one_stack(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "overview.png")
    tifffile.imwrite(tmp_path / "stack.tif", np.stack([PIXELS] * 2))
    (tmp_path / "Results.csv").write_text(" ,X,Y,Slice\n1,40,8,2\n")
    with pytest.raises(FileError, match="not one stack; give --images"):
        load(tmp_path)
    assert load_example(tmp_path, images=tmp_path / "stack.tif").source.frame == 1
