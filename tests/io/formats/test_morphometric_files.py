"""Dialects of TPS and wide tables, and the text files that must not be mistaken for them."""

import numpy as np
import pytest

from napari_clm.api.convert import convert
from napari_clm.api.data import load
from napari_clm.core.errors import FileError
from napari_clm.core.image import CalibrationSource
from napari_clm.io.formats import FormatOptions, MissingOptionError, read_landmarks
from tests.io.dicom_files import write_dicom
from tests.io.landmark_files import write_blank_image

EXPECTED = [(8, 40), (27, 15)]  # On an image 60 pixels high.


@pytest.fixture
def write_file(tmp_path):
    def write_text_file(name, text):
        (tmp_path / name).write_text(text)
        return tmp_path / name

    write_blank_image(tmp_path / "s1.png")
    write_blank_image(tmp_path / "s2.png")
    return write_text_file


def read_points(path, pixel_size=None, **options):
    dataset = load(path, pixel_size=pixel_size, options=FormatOptions(**options))
    return [example.landmarks.points for example in dataset.examples]


@pytest.mark.parametrize(
    ("rows", "units"),
    [("4 5.2\n1.5 3.3", "mm"), ("4000 5200.0001\n1500 3300", "um"), ("4 -0.8\n1.5 -2.7", "mm")],
)
def test_read_tps_asks_for_the_unit_without_image_or_scale(write_file, rows, units):
    path = write_file("a.tps", f"LM=2\n{rows}\nID=s1\n")
    with pytest.raises(MissingOptionError, match=r"no IMAGE or SCALE.*--units mm"):
        load(path)
    np.testing.assert_allclose(read_points(path, 0.1, units=units), [EXPECTED], atol=1e-4)


def test_read_tps_takes_negative_y_as_the_negated_row(write_file):
    path = write_file("a.tps", "LM=3\n40 -8\n15 -27\n-1 -1\nID=s1\n")
    np.testing.assert_array_equal(read_points(path), [[*EXPECTED, (np.nan, np.nan)]])


def make_specimen(image, *curves):
    lines = ["LM=1", "40 52", f"CURVES={len(curves)}"]
    for y, columns in zip((50, 10), curves, strict=False):
        lines += [f"POINTS={len(columns)}", *(f"{x} {y}" for x in columns)]
    return "\n".join([*lines, f"IMAGE={image}", ""])


def test_read_tps_resamples_each_curve_separately(write_file):
    text = make_specimen("s1.png", (10, 70), (10, 20, 50, 70))
    text += make_specimen("s2.png", (10, 30, 70), (10, 40, 70))  # The totals agree.
    path = write_file("a.tps", text)
    expected = [(8, 40), *((10, x) for x in (10, 40, 70)), *((50, x) for x in (10, 30, 50, 70))]
    np.testing.assert_allclose(read_points(path), [expected, expected], atol=1e-6)
    annotations = read_landmarks(path)
    assert [len(outline.landmarks) for outline in annotations.scheme.outlines] == [3, 4]
    assert "resampled to 3" in annotations.notes[0]


def test_read_tps_keeps_curves_with_equal_point_counts(write_file):
    text = make_specimen("s1.png", (10, 20, 70)) + make_specimen("s2.png", ())
    first, second = read_points(write_file("a.tps", text))
    assert first[1:, 1].tolist() == [10, 20, 70]
    assert np.isnan(second[1:]).all()


def test_read_tps_refuses_different_numbers_of_curves(write_file):
    text = make_specimen("s1.png", (1, 2, 3, 4)) + make_specimen("s2.png", (1, 2), (3, 4))
    with pytest.raises(FileError, match=r"s2\.png has 2 curves where 1"):
        load(write_file("a.tps", text))


def test_read_tps_keeps_the_source_of_an_exported_detector_spacing(tmp_path):
    write_dicom(tmp_path / "a.dcm", np.zeros((60, 90), np.uint8), ImagerPixelSpacing=[0.1, 0.1])
    (tmp_path / "landmarks.csv").write_text("image,landmark,x,y\na.dcm,tip,40,8\n")
    convert(tmp_path, tmp_path / "a.tps")
    (example,) = load(tmp_path / "a.tps").examples
    assert example.source.read_header().calibration.source is CalibrationSource.DETECTOR


@pytest.mark.parametrize(
    ("header", "first", "second"),
    [
        ('"","catalogNumber"', '"1","s1"', '"2","s2"'),
        ("Unnamed: 0,sex,voucher", "4,f,s1", "9,m,s2"),
        ("id,photo", "1,s1", "2,s2"),
        ('"","sex"', "s1,f", "s2,m"),
    ],
)
def test_read_wide_csv_finds_the_column_that_names_the_images(write_file, header, first, second):
    text = f"{header},x1,y1,x2,y2\n{first},40,8,15,27\n{second},40,8,15,27\n"
    path = write_file("table.csv", text)
    write_blank_image(path.parent / "4.png")
    records = read_landmarks(path, FormatOptions(y_axis="down")).records
    assert [record.image for record in records] == ["s1", "s2"]


def test_read_wide_csv_skips_row_numbers_without_images(tmp_path):
    (tmp_path / "a.csv").write_text('"","voucher","x1","y1","x2","y2"\n"1","s1",40,8,15,27\n')
    (record,) = read_landmarks(tmp_path / "a.csv", FormatOptions(y_axis="down")).records
    assert record.image == "s1"


def test_read_wide_csv_takes_the_unit_from_the_headings(write_file):
    text = "id,x1 (um),y1 (um),x2 (um),y2 (um)\ns1,80,16,30,54\n"
    points = read_points(write_file("a.csv", text), 0.002, y_axis="down")
    np.testing.assert_allclose(points, [EXPECTED])


def test_load_rejects_yolo_boxes_without_keypoints(write_file):
    with pytest.raises(FileError, match="YOLO boxes"):
        read_points(write_file("s1.txt", "0 0.5 0.5 0.8 0.8\n"), y_axis="down", units="px")


@pytest.mark.parametrize(
    "note",
    [
        "Batch 2\nPhotographed with the ring light.\n",
        "2024\nSecond season\nNo ruler\n",
        "Scanned 12 03 2024\n",
        "Trays 1 2 3 4\nwere dropped\nand redone\n",
    ],
)
def test_load_skips_a_text_file_without_landmarks(write_file, note):
    write_file("a.tps", "LM=2\n40 52\n15 33\nIMAGE=s1.png\n")
    np.testing.assert_array_equal(read_points(write_file("notes.txt", note).parent), [EXPECTED])
