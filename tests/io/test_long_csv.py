import csv

import pytest

from napari_clm.core.errors import ClmError
from napari_clm.core.landmarks import LandmarkState
from napari_clm.io.formats import read_landmarks


def read_csv_rows(tmp_path, *rows, delimiter=","):
    with (tmp_path / "rows.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file, delimiter=delimiter).writerows(row.split("|") for row in rows)
    return read_landmarks(tmp_path / "rows.csv")


def test_read_csv_takes_no_label_from_codes_and_states(tmp_path):
    [record] = read_csv_rows(
        tmp_path,
        "image|landmark|x|y|state",
        *("1.png|a|-1|-1|", "1.png|b|5|6|Absent", "1.png|c|5|6|proposed", "1.png|d|5|6|unplaced"),
    ).records
    assert record.landmarks.states.tolist() == [0, LandmarkState.ABSENT, LandmarkState.PLACED, 0]
    assert record.landmarks.has_position.tolist() == record.landmarks.is_predicted.tolist()
    with pytest.raises(ClmError, match="line 2: state 'wrong' is not one of"):
        read_csv_rows(tmp_path, "image|landmark|x|y|state", "1.png|a|5|6|wrong")


def test_read_csv_merges_names_with_no_break_spaces(tmp_path):
    rows = ("image|landmark|x|y", "left\xa0a.png|a|1|2", "left a.png|b|3|4")
    [record] = read_csv_rows(tmp_path, *rows).records
    assert record.landmarks.has_position.all()


@pytest.mark.parametrize("delimiter", ";\t")
def test_read_csv_refuses_ambiguous_thousands(tmp_path, delimiter):
    rows = ("image|landmark|x|y", "1.png|a|731|1.204", "1.png|b|1.377|998")
    with pytest.raises(ClmError, match=r"'1\.204' may mark decimals or thousands"):
        read_csv_rows(tmp_path, *rows, delimiter=delimiter)
    [record] = read_csv_rows(tmp_path, *rows, "1.png|c|12,5|1", delimiter=delimiter).records
    assert record.landmarks.points[0].tolist() == [1204, 731]
