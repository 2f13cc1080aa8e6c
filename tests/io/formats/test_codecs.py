"""Dialects, coordinate conventions and invalid files of third-party landmark formats."""

import zipfile

import numpy as np
import pytest
import tifffile
from roifile import ROI_TYPE, ImagejRoi, roiwrite

from napari_clm.api.data import load
from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, read_landmarks
from tests.io.landmark_files import write_blank_image

NAN = (np.nan, np.nan)


def write_and_load(path, text=None, **options):
    write_blank_image(path.parent / "a.png")
    if text is not None:
        path.write_text(text)
    return load(path, options=FormatOptions(**options))


def test_read_tps_accepts_dialects(tmp_path):
    text = "lm=4\n290.E-1 1,5\n-1 -1\nNA NA\n-1 5\nSCALE=0,02\nID=7\nimage=C:\\old pc\\A.PNG\n"
    (example,) = write_and_load(tmp_path / "x.tps", text).examples
    np.testing.assert_array_equal(example.landmarks.points, [(58.5, 29), NAN, NAN, (55, -1)])
    assert example.source.read_header().calibration.unit == "px"
    (example,) = write_and_load(tmp_path / "x.tps", scale_unit="cm").examples
    assert example.source.read_header().calibration.spacing == (0.2, 0.2)
    assert (
        write_and_load(tmp_path / "x.tps", "LM=1\n3 4\nSCALE=\nID=a\n").examples[0].source.name
        == "a.png"
    )


def test_read_pts_accepts_dialects(tmp_path):
    text = "// by a tool\nversion: 1\nn_points:  2\nimage_size_x: 90\n{\n 4 6 // tip\n8\t10\n}\n"
    (tmp_path / "a.pts").write_text(text)
    for options, first in (({"origin": 0}, [6, 4]), ({"origin": 1}, [5, 3])):
        assert (
            write_and_load(tmp_path / "a.pts", **options).examples[0].landmarks.points[0].tolist()
            == first
        )
    in_mm = load(tmp_path, pixel_size=0.5, options=FormatOptions(units="mm"))
    assert in_mm.examples[0].landmarks.points[0].tolist() == [12, 8]


def test_read_dlib_sorts_unpadded_part_numbers(tmp_path):
    parts = "".join(f"<part name='{n}' x='{n}' y='1'/>" for n in sorted(range(12), key=str))
    text = f"<dataset><images><image file='a.png'><box>{parts}</box></image></images></dataset>"
    (example,) = write_and_load(tmp_path / "x.xml", text).examples
    assert example.landmarks.points[:, 1].tolist() == list(range(12))


def make_roi(kind, points, name, **options):
    result = ImagejRoi.frompoints(np.array(points, dtype=float), name=name, **options)
    result.roitype = kind
    return result


def test_read_roi_offsets_polygons_by_half_a_pixel(tmp_path):
    rim = make_roi(ROI_TYPE.POLYGON, [(1, 2), (9, 2), (9, 8)], "rim")
    roiwrite(tmp_path / "a.zip", [make_roi(ROI_TYPE.POINT, [(1, 2)], "tip"), rim])
    data = write_and_load(tmp_path / "a.zip")
    assert data.scheme.landmarks == ("tip", "rim_1", "rim_2", "rim_3")
    assert data.scheme.outlines[0].closed
    assert data.examples[0].landmarks.points[:2].tolist() == [[2, 1], [1.5, 0.5]]


def test_read_results_resolves_slices_in_stack_or_directory(tmp_path):
    (tmp_path / "Results.csv").write_text(" ,X,Y,Slice\n1,3,4,2\n2,5,6,2\n")
    for name in ("img10.png", "img9.png"):
        write_blank_image(tmp_path / name)
    assert load(tmp_path, options=FormatOptions(units="px")).examples[0].source.name == "img10.png"
    stack = tmp_path / "stack.tif"
    tifffile.imwrite(
        stack, np.zeros((2, 30, 30), "u1"), imagej=True, metadata={"unit": "mm"}, resolution=(2, 2)
    )
    with pytest.raises(FileError, match="--units px"):
        load(tmp_path, options=FormatOptions(images=stack))
    (example,) = load(tmp_path, options=FormatOptions(images=stack, units="mm")).examples
    assert (example.source.frame, example.landmarks.points[0].tolist()) == (1, [8, 6])


def test_read_fcsv_uses_column_header_and_point_status(tmp_path):
    text = "# CoordinateSystem = 0\n# columns = label,y,x,z\ntip,-4,-3,0,2\nbase,0,0,0,0\n"
    with pytest.raises(FileError, match="--units px"):
        write_and_load(tmp_path / "a.fcsv", text)
    (example,) = write_and_load(tmp_path / "a.fcsv", units="px").examples
    np.testing.assert_array_equal(example.landmarks.points, [(4, 3), NAN])


ENTITIES = "<!DOCTYPE d [<!ENTITY a 'aaaa'><!ENTITY b '&a;&a;&a;'>]><dataset>&b;</dataset>"


@pytest.mark.parametrize(
    ("name", "text", "expected_message"),
    [
        ("a.xml", ENTITIES, "entities"),
        ("a.pts", "n_points: 3\n{\n1 2\n}\n", "declares 3 points but lists 1"),
        ("a.pts", "n_points: 1\n{\n1 2\n", "cut short"),
        ("a.tps", "LM=999999999\n1 2\n", "declares 999999999"),
        ("a.tps", "LM=1\n5 2\nID=a\nLM=2\n5 2\n3 4\nID=a", "2 points where 1"),
        ("a.tps", "LM=9999\n" + "1 2\n" * 9999, "limit of 2,000 landmarks"),
        ("a.ljson", " " * (9 << 20), "limit of 8 MB"),
        ("a.ljson", "[" * 100_000, "not valid"),
        ("a.ljson", '{"version": 2}', "lacks 'landmarks'"),
        ("a.csv", "id,x1,y1,z1,x2,y2,z2\na,1,2,3,4,5,6\n", "3-D"),
        ("a.csv", "id,x1,y1,x2,y2,x3,v3\na,1,2,3,4,5,6\n", "'x3' is not one of a pair"),
        ("a.xlsx", "PK", "not a valid .xlsx"),
    ],
    ids=lambda value: value[:20],
)
def test_load_rejects_invalid_file(tmp_path, name, text, expected_message):
    with pytest.raises(FileError, match=expected_message):
        write_and_load(tmp_path / name, text, origin=0)


def test_read_landmarks_rejects_zip_bomb(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.roi", b"Iout")
        archive.infolist()[0].file_size = 1 << 31
    with pytest.raises(FileError, match="unpacks to 2,048 MB"):
        read_landmarks(tmp_path / "a.zip")


def test_read_landmarks_rejects_oversized_file(tmp_path):
    with (tmp_path / "a.csv").open("wb") as file:
        file.truncate((1 << 30) + 1)
    with pytest.raises(FileError, match="past the limit of 1,024 MB"):
        read_landmarks(tmp_path / "a.csv")
