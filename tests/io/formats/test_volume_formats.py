"""Landmark files with 3-D points."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import SimpleITK as sitk
import tifffile
from scipy.spatial.transform import Rotation

from napari_clm.api.convert import convert
from napari_clm.api.resolve import resolve_data
from napari_clm.core.errors import FileError
from napari_clm.core.landmarks import Origin
from napari_clm.core.scheme import Scheme
from napari_clm.io.formats import FormatOptions
from napari_clm.io.formats.check_digits import append_check_digits
from napari_clm.io.formats.writing import WRITABLE_FORMATS, list_writable_formats
from napari_clm.io.images import ImageFile
from napari_clm.io.overwrite import require_replaceable
from tests.io.dicom_files import write_dicom
from tests.io.landmark_files import write_blank_image
from tests.synthetic_volumes import write_volume_dataset


@pytest.fixture(scope="module")
def volumes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("volumes")
    dataset = write_volume_dataset(directory, [0, 1])
    return directory, np.array([example.landmarks.points for example in dataset.examples])


def read_text(path, text, **options):
    path.write_text(text, encoding="utf-8")
    return resolve_data(path, options=FormatOptions(**options))


def stack_points(annotations):
    return np.array([record.landmarks.points for record in annotations.records])


def test_resolve_data_reads_csv_with_z(volumes):
    directory, points = volumes
    annotations = resolve_data(directory)
    assert annotations.scheme.ndim == 3
    np.testing.assert_array_equal(stack_points(annotations), points)
    assert [record.file.load().ndim for record in annotations.records] == [3, 3]


def test_resolve_data_ignores_constant_z_only_on_2d_images(volumes, tmp_path):
    write_blank_image(tmp_path / "v0.png")
    text = "image,landmark,x,y,z\nv0,a,30,-0.5,20\nv0,b,31,0,20\n"
    assert read_text(tmp_path / "a.csv", text).scheme.ndim == 2
    annotations = read_text(
        tmp_path / "a.csv", text.replace(",0,", ",-40,").replace("-0.5", "-41"), images=volumes[0]
    )
    assert stack_points(annotations).tolist() == [[[30, -41, 20], [31, -40, 20]]]


def test_resolve_data_rejects_points_outside_volume(volumes, tmp_path):
    text = "image,landmark,x,y,z\nv0,a,-30,40,20\nv0,b,-31,40,25\n"
    with pytest.raises(FileError, match=r"outside the volume.*LPS"):
        read_text(tmp_path / "a.csv", text, images=volumes[0])


def test_convert_keeps_placed_point_at_missing_code(tmp_path):
    rows = "v,a,-1,-1,-1,placed\nv,b,-1,-1,-1,\nv,c,1,2,3,\n"
    read_text(tmp_path / "a.csv", "image,landmark,x,y,z,state\n" + rows)
    convert(tmp_path / "a.csv", tmp_path / "b.csv")
    expected = [[[-1, -1, -1], [np.nan] * 3, [1, 2, 3]]]
    np.testing.assert_array_equal(stack_points(resolve_data(tmp_path / "b.csv")), expected)


def test_require_replaceable_detects_edited_z(tmp_path):
    sigma = append_check_digits(0.5, 1, 2, 3)
    text = f"image,landmark,x,y,z,sigma\nv,a,1,2,3,{sigma}\n"
    assert read_text(tmp_path / "a.csv", text).records[0].landmarks.origins == [Origin.PREDICTED]
    require_replaceable(tmp_path / "a.csv")
    (tmp_path / "a.csv").write_text(text.replace("2,3,", "2,4,"))
    with pytest.raises(FileError, match="never replaced"):
        require_replaceable(tmp_path / "a.csv")


@pytest.mark.parametrize("name", [n for n, f in WRITABLE_FORMATS.items() if not f.can_write(3)])
def test_convert_rejects_3d_points_in_2d_format(volumes, tmp_path, name):
    with pytest.raises(FileError, match="cannot hold 3-D points; choose from csv"):
        convert(volumes[0], tmp_path / "out", format=name)


@pytest.mark.parametrize("format", list_writable_formats(3), ids=lambda format: format.name)
def test_convert_round_trips_3d_points(volumes, tmp_path, format):
    directory = volumes[0]
    header, *rows = (directory / "landmarks.csv").read_text().splitlines()
    rows = [f"{row},predicted,1" if row.startswith("v1") else f"{row},manual,0" for row in rows]
    rows[2] = "v0.nii,p2,,,,,0"
    source = read_text(
        tmp_path / "in.csv", "\n".join([header + ",origin,review", *rows]), images=directory
    )
    options = FormatOptions(images=directory)
    target = tmp_path / ("out" if format.per_image else "out" + format.suffixes[0])
    convert(tmp_path / "in.csv", target, format=format.name, options=options)
    result = resolve_data(target, options=options)
    assert result.scheme.ndim == 3
    np.testing.assert_allclose(stack_points(result), stack_points(source), atol=2e-4)
    for actual, expected in zip(result.records, source.records, strict=True):
        assert replace(actual.landmarks, points=expected.landmarks.points) == expected.landmarks
        assert (actual.file, actual.needs_review) == (expected.file, expected.needs_review)


def write_fcsv(path, points, system="RAS", labels=None, descriptions=None):
    path.parent.mkdir(parents=True, exist_ok=True)
    rows = [
        f"n,{x},{y},{z},{labels[index] if labels else index + 1},"
        + (descriptions[index] if descriptions else "")
        for index, (x, y, z) in enumerate(points)
    ]
    header = [f"# CoordinateSystem = {system}", "# columns = id,x,y,z,label,desc"]
    path.write_text("\n".join(header + rows))
    return path


def copy_volume(volumes, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(volumes[0] / "v0.nii", path)


def write_oblique_volume(directory, kind):
    """Write a volume with a bright voxel, and return its name and its image as ITK loads it."""
    voxels = np.zeros((5, 6, 7), np.uint8)
    voxels[3, 1, 4] = 200
    if kind == "tif":
        metadata = {"axes": "ZYX", "unit": "mm", "spacing": 3}
        tifffile.imwrite(
            directory / "a.tif", voxels, imagej=True, resolution=(2, 4), metadata=metadata
        )
        return "a.tif", sitk.ReadImage(directory / "a.tif")
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((0.5, 0.8, 3))
    image.SetOrigin((11, -22, 33))
    image.SetDirection((rotation := Rotation.from_rotvec([0.3, -0.5, 1]).as_matrix()).ravel())
    if kind != "dicom":
        sitk.WriteImage(image, directory / f"a.{kind}")
        return f"a.{kind}", sitk.ReadImage(directory / f"a.{kind}")
    for index, pixels in enumerate(voxels):
        write_dicom(
            directory / "a" / f"IM{9 - index}",
            pixels,
            ImagePositionPatient=np.round(
                image.TransformIndexToPhysicalPoint((0, 0, index)), 6
            ).tolist(),
            ImageOrientationPatient=rotation.T[:2].round(8).ravel().tolist(),
            PixelSpacing=[0.8, 0.5],
            SeriesInstanceUID="1.2",
        )
    return "a", image


@pytest.mark.parametrize("kind", ["nii.gz", "nrrd", "mha", "dicom", "tif"])
def test_convert_matches_simpleitk_geometry(tmp_path, kind):
    name, itk_image = write_oblique_volume(tmp_path, kind)
    image = ImageFile(tmp_path / name, name, ndim=3).load()
    point = image.grid.to_world(np.argwhere(image.pixels == image.pixels.max()))
    text = f"image,landmark,x,y,z\n{name},dot,{','.join(map(str, point[0]))}\n"
    (source := tmp_path / "source.csv").write_text(text)
    convert(source, markups := tmp_path / "a.mrk.json")
    (control_point,) = json.loads(markups.read_text())["markups"][0]["controlPoints"]
    assert itk_image[itk_image.TransformPhysicalPointToIndex(control_point["position"])] == 200
    expected = itk_image.TransformIndexToPhysicalPoint((4, 1, 3))
    np.testing.assert_allclose(control_point["position"], expected, atol=1e-3)
    convert(source, layer := tmp_path / "a.csv", format="napari")
    np.testing.assert_allclose(
        np.loadtxt(layer, delimiter=",", skiprows=1, usecols=(1, 2, 3)), (3, 1, 4), atol=1e-3
    )
    for path in (markups, layer):
        annotations = resolve_data(path)
        assert annotations.records[0].image == name
        np.testing.assert_allclose(stack_points(annotations)[0], point, atol=1e-3)


def test_resolve_data_matches_afids_files_to_bids_volumes(volumes, tmp_path):
    points, descriptions = volumes[1][0], ["AC", "PC", "c", "d", "e", "f"]
    for subject in ("sub-1", "sub-10"):
        for suffix in ("acq-a_T1w", "T2w", "space-MNI152_T1w"):
            copy_volume(volumes, tmp_path / subject / "anat" / f"{subject}_{suffix}.nii")
        name = f"derivatives/afids/{subject}/anat/{subject}_space-T1w_desc-groundtruth_afids.fcsv"
        write_fcsv(tmp_path / name, points, "0", descriptions=descriptions)
    annotations = resolve_data(tmp_path)
    assert [record.image for record in annotations.records] == [
        "sub-1/anat/sub-1_acq-a_T1w.nii",
        "sub-10/anat/sub-10_acq-a_T1w.nii",
    ]
    assert annotations.scheme.descriptions["2"] == "PC"
    annotations = resolve_data(tmp_path, scheme=Scheme(landmarks=("PC", "AC"), ndim=3))
    np.testing.assert_allclose(stack_points(annotations)[0], points[[1, 0]])


def test_resolve_data_matches_slicermorph_files_by_prefix(volumes, tmp_path):
    points = volumes[1][0]
    for stem in ("skull_1", "skull_12"):
        copy_volume(volumes, tmp_path / "volumes" / f"{stem}.nii")
        labels = [f"{stem}-{number}" for number in range(1, 7)]
        write_fcsv(
            tmp_path / "lm" / f"{stem}_lm.fcsv", points * (-1, -1, 1), "LPS", labels, "abcdef"
        )
    annotations = resolve_data(tmp_path)
    assert annotations.scheme.landmarks == tuple("abcdef")
    assert annotations.records[1].image == "volumes/skull_12.nii"
    np.testing.assert_allclose(stack_points(annotations)[1], points)


def test_resolve_data_decides_between_slice_and_volume(volumes, tmp_path):
    copy_volume(volumes, tmp_path / "a.nii")
    path = write_fcsv(tmp_path / "a.fcsv", [(30, -40, 25), (20, -30, 25)])
    assert resolve_data(path).records[0].frame == 10
    annotations = resolve_data(path, scheme=Scheme(landmarks=("1", "2"), ndim=3))
    assert stack_points(annotations).tolist() == [[[30, -40, 25], [20, -30, 25]]]
    write_fcsv(path, [(30, -40, 25.5), (20, -30, 24.5)])
    with pytest.raises(FileError, match="--ndim 3"):
        resolve_data(path)
    write_fcsv(path, [(30, -40, 25), (20, -30, 28)])
    assert resolve_data(path).scheme.ndim == 3
    records = resolve_data(path, scheme=Scheme(landmarks=("1", "2"))).records
    assert [record.frame for record in records] == [10, 12]


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.tps", "LM3=2\n-30 40 25\n-20 30 28\nID=v0", {}),
        ("a.tps", "LM=2\n3 -4 2.5\n2 -3 2.8\nID=v0\nSCALE=1", {"units": "cm"}),
        ("a.tps", "LM3=2\n60 -80 50\n40 -60 56\nID=v0\nSCALE=0.5", {"scale_unit": "mm"}),
        ("a.csv", "id,x1,y1,z1,x2,y2,z2\nv0,30,-40,25,20,-30,28", {}),
        ("a.csv", "v0,20,20,10,30,30,12", {}),
        (
            "a.csv",
            "Id," + ",".join(f"RawCoord{n}" for n in "123456") + "\nv0,30,-40,25,20,-30,28",
            {},
        ),
        ("v0.csv", "index,axis-0,axis-1,axis-2\n0,10,20,20\n1,12,30,30", {}),
    ],
)
def test_resolve_data_infers_axes_from_volume(volumes, tmp_path, name, text, options):
    annotations = read_text(tmp_path / name, text, images=volumes[0], **options)
    np.testing.assert_allclose(stack_points(annotations), [[(30, -40, 25), (20, -30, 28)]])


def test_resolve_data_requires_axes_without_volume(tmp_path):
    text = "LM3=2\n3 4 5\n-1 -1 -1\nID=a"
    with pytest.raises(FileError, match="--axes ras"):
        read_text(tmp_path / "a.tps", text)
    annotations = read_text(tmp_path / "a.tps", text, axes="lps")
    np.testing.assert_array_equal(stack_points(annotations), [[(-3, -4, 5), [np.nan] * 3]])
