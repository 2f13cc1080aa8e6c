"""Reading tables in spreadsheet dialects, and writing tables."""

import numpy as np
import openpyxl
import pandas as pd
import pytest

from napari_clm.core.errors import FileError
from napari_clm.io.formats import FormatOptions, read_landmarks
from napari_clm.io.tables import read_rows, write_table

HEADER = "image,landmark,x,y\n"
CLEAN = HEADER + "a.png,tip,1234.5,2\na.png,base,,\nb.png,tip,3,-4.25\n"
EXPECTED = [[(2, 1234.5), (np.nan, np.nan)], [(-4.25, 3), (np.nan, np.nan)]]
VARIANTS = {
    "Windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "German": "sep=;\n"
    + CLEAN.replace(",", ";").replace("1234.5", "1.234,5").replace(".25", ",25"),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"'),
    "titles": "Landmarks, first round\n,,,\n" + CLEAN + "\n,,,\n",
    "headings": CLEAN.replace(HEADER, "Image Name, Landmark , X (px),Y (px),Note\n"),
    "spaces": CLEAN.replace(",", " , "),
    "missing": CLEAN.replace(",,", ",NA,n/a"),
    "minus": CLEAN.replace("-", "−"),
    "case": CLEAN.replace("b.png,tip", "b.png,Tip"),
    "total": CLEAN + "-,-,-,-\nTotal,,1237.5,-2.25\n",
    "pasted": CLEAN.replace("b.png,tip", "b.png,\xa0tip.").replace("1234", "1 234"),
    "joined": CLEAN + CLEAN,
    "index": "\n".join(f"{n or ''},{line}" for n, line in enumerate(CLEAN.splitlines())),
}


def read_table_text(tmp_path, text, name="landmarks.csv", **options):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_landmarks(tmp_path / name, FormatOptions(**options))


def list_points(annotations):
    return [record.landmarks.points for record in annotations.records]


@pytest.mark.parametrize("variant", VARIANTS)
def test_read_csv_accepts_spreadsheet_dialects(tmp_path, variant):
    annotations = read_table_text(tmp_path, VARIANTS[variant])
    assert annotations.scheme.landmarks == ("tip", "base")
    np.testing.assert_array_equal(list_points(annotations), EXPECTED)


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("", "is empty"),
        (HEADER, "holds no landmarks"),
        ("image,landmark,x\na,b,1\n", "no column 'y'"),
        ("image,landmark,x (mm),y (mm)\na,b,1,2\n", "no column 'x'"),
        ("image,landmark,x,y,x\na,b,1,2,3\n", "two columns"),
        ("a,b\nc,d\n", "not a table of landmarks"),
        (HEADER + 'a,tip,"1,234",5\n', "line 2: the comma in '1,234'"),
        (HEADER + "a,tip,1,5,2,5\n", "line 2: has 6 cells"),
        (HEADER + "a,tip,1,\n", "line 2: .* only one"),
        (HEADER + "a,tip,l2,3\n", "line 2: 'l2' is not a number"),
        (HEADER + "a,tip,inf,3\n", "line 2: 'inf'"),
        (HEADER + "a,tip,1,2\n,base,3,4\n", "line 3: names no image"),
        (CLEAN + "b.png,tip,3,5\n", "line 5: 'tip' on b.png is given twice"),
        (HEADER + "".join(f"a,p{n},1,2\n" for n in range(2001)), "limit of 2,000"),
        ((HEADER + "ä,tip,1,2\n").encode("cp1252"), "not UTF-8"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: repr(value[:30]),
)
def test_read_csv_reports_invalid_or_ambiguous_table(tmp_path, text, expected_message):
    with pytest.raises(FileError, match=expected_message):
        read_table_text(tmp_path, text)


def test_read_csv_averages_only_close_repeats(tmp_path):
    first = HEADER + "a,p,0,0\na,q,100,0\n"
    annotations = read_table_text(tmp_path, first + "a,p,2,0\na,q,100,4\n")
    assert list_points(annotations)[0].tolist() == [[0, 1], [2, 100]]
    assert "averaged: a" in annotations.notes[0]
    with pytest.raises(FileError, match="twice"):
        read_table_text(tmp_path, first + "a,p,50,50\na,q,150,50\n")


@pytest.mark.parametrize(
    "text",
    [
        "007,1,2,3,4,9999,9999",
        "Id\tRawCoord1\tRawCoord2\tRawCoord3\tRawCoord4\tRawCoord5\tRawCoord6\n007\t1\t2\t3\t4",
        "sex;ID;apex X;apex Y;y_y;y_x;c.x;c.y\nf;007;1,0;2,0;4;3;NA;NA",
        "Wings\nindex,file,x1,x2,x3,y1,y2,y3\n0,007,1,3,,2,4,",
    ],
)
def test_read_wide_csv_accepts_header_styles(tmp_path, text):
    annotations = read_table_text(tmp_path, text, y_axis="down")
    assert annotations.records[0].image == "007"
    np.testing.assert_array_equal(list_points(annotations), [[(2, 1), (4, 3), (np.nan, np.nan)]])


def test_read_coordinate_list_accepts_decimal_commas_and_rejects_gap(tmp_path):
    assert list_points(read_table_text(tmp_path, "1,5\t2,5\n3,5\t4,5\n", "a.txt", units="px"))[
        0
    ].tolist() == [
        [2.5, 1.5],
        [4.5, 3.5],
    ]
    with pytest.raises(FileError, match="line 1"):
        read_table_text(tmp_path, "\t2.5\n3.5\t4.5\n5.5\t6.5\n", "a.txt")


@pytest.mark.parametrize("suffix", ["csv", "xlsx"])
def test_write_table_escapes_formulas(tmp_path, suffix):
    names = ["=1+1", "+a", "-b", "@c", "'=d", "e;=f", "007"]
    path = tmp_path / f"out.{suffix}"
    write_table(pd.DataFrame({"=name": names, "mm": [-1.5, np.nan, 2, 3, 4, 5, 6]}), path)
    if suffix == "csv":
        assert [row.cells[0] for row in read_rows(path)] == ["=name", *names]
        assert path.read_text().startswith("'=name,mm\n'=1+1,-1.5\n'+a,\n")
    else:
        text, numbers = openpyxl.load_workbook(path).active.columns
        assert [(cell.value, cell.data_type) for cell in text] == [
            (n, "s") for n in ["=name", *names]
        ]
        assert [cell.value for cell in numbers[1:3]] == [-1.5, None]


@pytest.mark.parametrize(
    ("origin", "review"), [("Predicted.", "TRUE"), ("\uff50redicted", "Y"), ("predicted", "yes.")]
)
def test_read_csv_normalizes_origin_and_review(tmp_path, origin, review):
    text = f"image,landmark,x,y,origin,review\na,tip,1,2,{origin},{review}\n"
    (record,) = read_table_text(tmp_path, text).records
    assert record.landmarks.is_predicted.all()
    assert record.needs_review


@pytest.mark.parametrize(
    ("text", "expected_message"),
    [
        ("image,landmark,x,y,origin\na,p,1,2,manual\na,q,3,4,predicetd", "3: origin 'predicetd'"),
        ("image,landmark,x,y,sigma,review\na,p,1,2,0.4,WAHR", "2: review 'WAHR'"),
        ("id,x1,y1,x2,y2,origins\na,1,2,3,4,manual predicetd", "origin 'predicetd' of a"),
    ],
)
def test_read_csv_rejects_unknown_origin_or_review(tmp_path, text, expected_message):
    with pytest.raises(FileError, match=expected_message):
        read_table_text(tmp_path, text)


def test_read_csv_ignores_unrelated_origin_and_review_columns(tmp_path):
    text = "image,landmark,x,y,origin,review\na,tip,1,2,Brazil,by Kim\n"
    (record,) = read_table_text(tmp_path, text).records
    assert not record.landmarks.from_model.any()
    assert not record.needs_review
