import numpy as np
import pytest

from napari_clm.core.errors import ClmError, FileError
from napari_clm.core.visit import NO_VISIT, Visit, get_time_point_sort_key
from napari_clm.io.images.dicom_subjects import read_dicom_visits
from napari_clm.io.name_template import NameTemplate, build_template
from tests.io.dicom_files import write_dicom

FIELDS = {"s": "subject", "t": "time_point", "g": "group", "-": None}


@pytest.mark.parametrize(
    ("example", "roles", "name", "expected"),
    [
        ("ceph_P01_pre.dcm", "-st", "lat_ceph_P7_post.png", Visit("P7", "post")),
        ("07-left.png", "s-", "112-right-copy.png", Visit("112")),
        ("P01T1.png", "st", "P12T10.png", Visit("P12", "T10")),
        ("AB-12_6m.png", "sstt", "C-3_12m.png", Visit("C-3", "12m")),
        ("a/Ann Lee/T1/IM1", "gsst-", "b/J van Dam/T2/x.y", Visit("J van Dam", "T2", "b")),
        ("s1/p1_T1.png", "sst", "s2/p1_T2.png", Visit("s2/p1", "T2")),
        ("p1_T1.png", "st", "van_Dam_T1.png", NO_VISIT),
        ("p1 (T1).png", "st", "p2 (T3).png", Visit("p2", "T3")),
    ],
)
def test_build_template_generalizes_from_example(example, roles, name, expected):
    template = build_template(example, [FIELDS[role] for role in roles])
    assert NameTemplate(template).parse_name(name) == expected


def test_name_template_rejects_unknown_field():
    with pytest.raises(ClmError, match="must use only"):
        NameTemplate("{patient}_{time_point}")


@pytest.mark.parametrize(
    "labels",
    [
        ["T0", "T2", "t3", "T10"],
        ["Pre-op", "intra-op", "post-op", "Follow-up"],
        ["baseline", "6 weeks", "3m", "month 6", "1 year", "1,5 y", "final", "retention"],
        ["2019-12-01", "2020-02-01", "2020-11-01"],
        ["-1", "0", "0.5", "2", "10"],
    ],
)
def test_get_time_point_sort_key_is_chronological(labels):
    assert sorted(labels[1::2] + labels[::2], key=get_time_point_sort_key) == labels


@pytest.fixture
def write_visit(tmp_path):
    def write_file(patient_id, date, **tags):
        path, pixels = tmp_path / f"{patient_id}{date}.dcm", np.zeros((4, 4), np.uint8)
        return write_dicom(path, pixels, PatientID=patient_id, StudyDate=date, **tags)

    return write_file


def test_read_dicom_visits_keeps_codes_when_images_are_added(write_visit):
    paths = [
        write_visit("B", "20210301"),
        write_visit("B", "20200229"),
        write_visit("C", "20200105"),
    ]
    visits = read_dicom_visits(paths, [NO_VISIT] * 3)
    assert visits == [("S001", "T2", None, 366), ("S001", "T1", None, 0), ("S002", "T1", None, 0)]
    visits[1] = visits[1]._replace(time_point="pre")
    added = [("A", "20220101"), ("B", "20210311"), ("C", "20200101"), ("", "20200101")]
    paths = [*(write_visit(*pair) for pair in added), *paths, None]
    assert read_dicom_visits(paths, [*[NO_VISIT] * 4, *visits, Visit("S003")]) == [
        ("S004", "T1", None, 0),  # S003 belongs to a missing file.
        ("S001", "T3", None, 376),
        ("S002", "T1", None, 0),
        NO_VISIT,
        ("S001", "T2", None, 366),
        ("S001", "pre", None, 0),
        ("S002", "T2", None, 4),
        NO_VISIT,
    ]


def test_read_dicom_visits_keeps_renamed_subject(write_visit):
    paths = [write_visit("B", "20200101"), write_visit("B", "20200102")]
    visits = read_dicom_visits(paths, [Visit("case 7", "T1", None, 0), NO_VISIT])
    assert visits[1] == ("case 7", "T2", None, 1)


def test_read_dicom_visits_rejects_shared_patient_id(write_visit):
    paths = [write_visit("ANON", f"2020010{n}", PatientBirthDate=f"200{n}0101") for n in (1, 2)]
    with pytest.raises(FileError, match="a different birth date"):
        read_dicom_visits(paths, [NO_VISIT] * 2)
