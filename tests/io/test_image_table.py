import numpy as np
import openpyxl
import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.image_table import parse_numeric_column, read_image_table

IMAGES = [("001.png", None), ("left/Wing b.tif", None), ("scan.nii.gz", None)]


def read_text(tmp_path, text, images=IMAGES):
    path = tmp_path / "table.csv"
    path.write_text(text, encoding="utf-8")
    return read_image_table(path, images)


@pytest.mark.parametrize(
    "text",
    [
        "image,sex\nscan.nii.gz,none\n001.png,f\nleft/Wing b.tif,m\n",
        "\ufeffsex;File name\r\nf;1\r\nm;wing B\r\nnone;SCAN\r\n;\r\n",
        "Cohort 2024,\n\nSpecimen,sex\n001,f\nC:\\study\\left\\Wing b.tif,m\n./scan,none\n",
        '"","sex"\n"1.0","f"\n"left/Wing b","m"\n"scan","none"\n"scan","none"\n',
    ],
)
def test_read_image_table_matches_spellings(tmp_path, text):
    table = read_text(tmp_path, text)
    assert table.columns == {"sex": ["f", "m", "none"]}
    assert table.notes == ()


def test_read_image_table_reports_unmatched_rows_and_images(tmp_path):
    table = read_text(tmp_path, "id,Age_years\nright/Wing b.tif,3\n001,NA\nscan,4.5\n")
    assert table.notes == (
        "table.csv: 1 row without an image: right/Wing b.tif.",
        "table.csv: 1 image without a row: left/Wing b.tif.",
    )
    ages = parse_numeric_column(table.columns[table.find_heading("age years")])
    np.testing.assert_array_equal(ages, [np.nan, np.nan, 4.5])


def test_read_image_table_joins_frames(tmp_path):
    images = [("a.tif", 0), ("a.tif", 1), ("b.tif", 0), ("b.tif", 1)]
    table = read_text(tmp_path, "image,frame,phase\na,1,ES\na,0,ED\nb,,rest\na,7,ED\n", images)
    assert table.columns == {"phase": ["ED", "ES", "rest", "rest"]}
    assert table.unmatched_rows == ("a, frame 7",)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("image,sex\nIM1,f\n", "could be a/IM1 or b/IM1"),
        ("image,sex\n1,f\n1.png,m\n", "keep one row"),
        ("image,age\nother.png,1\n", "no row names an image"),
        ("1.png,f\n2.png,m\n", "has no header"),
        ("subject,visit\n1,2\n2,1\n", "several columns"),
        ("image,sex,sex\n1,f,m\n", "two columns are headed 'sex'"),
        ("", "no row names an image"),
    ],
)
def test_read_image_table_refuses_ambiguous_tables(tmp_path, text, expected):
    images = [(name, None) for name in ("a/IM1", "b/IM1", "1.png", "2.png")]
    with pytest.raises(FileError, match=expected):
        read_text(tmp_path, text, images)


def test_read_image_table_finds_the_worksheet(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", "Sex as in the records"])
    sheet = workbook.create_sheet("Specimens")
    for row in (["Study"], [], [None, "ID", "sex"], [None, 1, "f"], [None, "scan", "m"]):
        sheet.append(row)
    workbook.save(tmp_path / "table.xlsx")
    table = read_image_table(tmp_path / "table.xlsx", IMAGES[:1], other_images=IMAGES)
    assert (table.columns, table.notes) == ({"sex": ["f"]}, ())


def test_parse_numeric_column_reads_decimal_commas(tmp_path):
    table = read_text(tmp_path, "image;age\n001.png;12,5\nscan;3,25\nWing b;7,0\n")
    assert parse_numeric_column(table.columns["age"]).tolist() == [12.5, 7, 3.25]
