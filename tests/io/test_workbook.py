"""Tables in .xlsx workbooks."""

import datetime

import pytest
import xlsxwriter

from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, MissingOptionError, read_landmarks
from napari_clm.io.tables import read_rows, write_table

LANDMARK_ROWS = [["Image", "Landmark", "X", "Y"], ["001", "a", 1.058, 8], ["001", "b", 150, 2]]


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "dd/mm/yy"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for index, row in enumerate(rows):
                sheet.write_row(index, 0, row)
    return path


def test_read_rows_formats_workbook_cells(tmp_path):
    rows = [["id", " born "], [], ["007", datetime.date(2020, 3, 1), 2.0, None, 0.1, None]]
    assert list(read_rows(write_workbook(tmp_path / "a.XLSX", data=rows))) == [
        (1, ["id", "born"]),
        (3, ["007", "2020-03-01", "2", "", "0.1"]),
    ]


def test_read_landmarks_skips_notes_and_titles_in_workbook(tmp_path):
    path = write_workbook(
        tmp_path / "a.xlsx", notes=[["Traced in 2020"]], data=[["Study"], [], *LANDMARK_ROWS]
    )
    (record,) = read_landmarks(path).records
    assert (record.image, record.landmarks.points.tolist()) == ("001", [[8, 1.058], [2, 150]])


def test_read_landmarks_requires_sheet_for_several_tables(tmp_path):
    second = [*LANDMARK_ROWS, ["001", "c", 3, 4]]
    path = write_workbook(tmp_path / "a.xlsx", first=LANDMARK_ROWS, second=second)
    with pytest.raises(MissingOptionError, match="--sheet with one of 'first', 'second'"):
        read_landmarks(path)
    assert read_landmarks(path, FormatOptions(sheet="second")).scheme.landmarks == ("a", "b", "c")
    with pytest.raises(FileError, match="no worksheet 'third'"):
        read_landmarks(path, FormatOptions(sheet="third"))


def test_read_rows_limits_repeated_shared_strings(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_clm.io.workbook.MAX_CHARACTERS", 50_000)
    path = write_workbook(tmp_path / "a.xlsx", data=[[" a" * 500] * 10] * 10)
    with pytest.raises(FileError, match="50,000 characters"):
        list(read_rows(path))


@pytest.mark.parametrize(
    "sheets",
    [
        {"data": [*LANDMARK_ROWS, ["Points", 2], ["Calibration", 0.1]]},
        {"values": [["Points", "Calibration"], [1, 2]], "data": LANDMARK_ROWS},
    ],
)
def test_write_table_never_replaces_workbook_with_landmarks(tmp_path, sheets):
    with pytest.raises(FileError, match="never replaced"):
        write_table([{"a": 1}], write_workbook(tmp_path / "a.xlsx", **sheets))
