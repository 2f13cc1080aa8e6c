import csv

import numpy as np
import pytest
from PIL import Image
from scipy import stats

import napari_clm
from napari_clm.cli import main
from napari_clm.core.errors import ClmError
from napari_clm.core.scheme import Construction, Measurement, Norm, Scheme
from napari_clm.io.scheme_file import write_scheme
from napari_clm.io.tables import read_rows
from tests.dataset_files import read_table
from tests.io.dicom_files import write_dicom

SCHEME = Scheme(
    landmarks=("a", "b", "c"),
    constructions=[Construction(name="base", kind="line", of=("a", "b"))],
    measurements=[
        Measurement(name="bc", kind="distance", of=("b", "c"), norm=Norm(mean=32, sd=1.5)),
        Measurement(name="corner", kind="angle", of=("b", "a", "c"), analyses=("Angles",)),
    ],
)
BLANK = np.zeros((99, 99), np.uint8)
HEIGHTS = {  # Before and after; p4 has no follow-up.
    "treated": {"p1": (30, 36), "p2": (32, 35), "p3": (34, 41), "p4": (31,)},
    "control": {"=1+1": (30, 31), "<script>": (35, 35)},
}


def make_points(height):
    return np.array([(10.0, 10), (10, 50), (10 + height, 50)])


def write_study(directory, rows, scheme=SCHEME):
    """Write `rows` of (points, other columns); an image is a blank PNG unless it exists."""
    directory.mkdir(exist_ok=True)
    write_scheme(scheme, directory / "scheme.toml")
    lines = []
    for index, (points, columns) in enumerate(rows):
        columns = {"image": f"{index}.png"} | columns
        if scheme.ndim == 2 and not (directory / columns["image"]).exists():
            Image.fromarray(BLANK + index).save(directory / columns["image"])
        for name, point in zip("abc", points, strict=True):
            lines.append({"landmark": name, **dict(zip("yxz", point, strict=False)), **columns})
    with (directory / "landmarks.csv").open("w", newline="") as file:
        writer = csv.DictWriter(file, list({key: None for line in lines for key in line}))
        writer.writeheader()
        writer.writerows(lines)
    return directory


def list_trial_rows():
    return [
        (make_points(height), {"subject": subject, "time_point": label, "group": group})
        for group, subjects in HEIGHTS.items()
        for subject, heights in subjects.items()
        for label, height in reversed(list(zip(("pre", "post"), heights, strict=False)))
    ]


def get_statistic(study, group, time_point):
    rows = study.make_table("statistics").to_records()
    return next(row for row in rows if (row["Group"], row["Time point"]) == (group, time_point))


@pytest.fixture
def trial(tmp_path):
    return write_study(tmp_path / "trial", list_trial_rows())


def test_measure_study_matches_scipy_intervals(trial):
    study = napari_clm.measure_study(trial, pixel_size=1)
    for label, reference, sample in (
        ("pre", stats.ttest_1samp([30, 32, 34, 31], 0), [30, 32, 34, 31]),
        ("pre → post", stats.ttest_rel([36, 35, 41], [30, 32, 34]), [6, 3, 7]),
    ):
        row = get_statistic(study, "treated", label)
        expected = [len(sample), np.mean(sample), stats.tstd(sample)]
        assert [row[key] for key in ("Subjects", "Mean", "SD", "95% CI from", "95% CI to")] == (
            pytest.approx([*expected, *reference.confidence_interval()], abs=1e-4)
        )
        assert row["Norm"] == ("32 ± 1.5" if label == "pre" else None)
    changes = study.make_table("changes").to_dataframe().set_index("Subject")["bc (mm)"]
    assert changes.to_dict() == {"<script>": 0, "=1+1": 1, "p1": 6, "p2": 3, "p3": 7}
    values = study.make_table("values").to_records()
    assert [row["Outside the norm"] for row in values[4:8]] == [
        "bc low",
        "bc high",
        None,
        "bc high",
    ]
    assert "bc (mm)" not in study.make_table("values", "Angles").headings


def test_measure_study_averages_duplicates_and_excludes_flagged_predictions(tmp_path):
    def make_row(height, subject, **columns):
        visit = {"subject": subject, "time_point": "T1", "group": "g"}
        return make_points(height), visit | {"origin": "manual", "review": 0} | columns

    rows = [
        make_row(30, "p1"),
        make_row(34, "p1", group=""),
        make_row(60, "p1", origin="predicted"),
        make_row(40, "p2", origin="predicted"),
        make_row(66, "p3", origin="predicted", review=1),
        make_row(70, ""),
    ]
    directory = write_study(tmp_path, rows)
    for include, expected in {
        "all": (3, 46, 2, 1),
        "accepted": (1, 32, 0, 0),
        "unflagged": (2, 36, 1, 0),
    }.items():
        study = napari_clm.measure_study(directory, include=include)
        row = get_statistic(study, "g", "T1")
        assert (row["Subjects"], row["Mean"], row["Unchecked"], row["Flagged"]) == expected
    assert {record.image: reason for record, reason in study.exclusions} == {
        "2.png": "unchecked duplicate of an accepted image",
        "4.png": "flagged for review",
        "5.png": "no subject",
    }
    assert "averaged: p1 at T1 (2 images)" in " ".join(study.notes)


def test_measure_study_keeps_pixels_and_millimeters_apart(tmp_path):
    write_dicom(tmp_path / "a.dcm", BLANK, PixelSpacing=[0.5, 0.5])
    rows = [
        (make_points(30), {"image": "a.dcm", "subject": "p", "time_point": "T2"}),
        (make_points(40), {"subject": "p", "time_point": "T10"}),
    ]
    study = napari_clm.measure_study(write_study(tmp_path, rows))
    values = study.make_table("values").to_records()
    assert [(row["bc (mm)"], row["bc (px)"]) for row in values] == [(15, None), (None, 40)]
    [change] = study.make_table("changes").to_records()
    assert (change["From"], change["bc (mm)"], change["bc (px)"]) == ("T2", None, None)
    assert change["corner (°)"] == pytest.approx(45 - np.degrees(np.arctan(0.75)), abs=1e-4)


def test_measure_study_measures_volumes_but_superimpose_refuses_them(tmp_path):
    import nibabel

    rows = []
    for label, depth in (("pre", 3), ("post", 8)):
        volume = nibabel.Nifti1Image(np.zeros((12, 12, 12), np.uint8), np.eye(4))
        volume.header.set_xyzt_units("mm")
        nibabel.save(volume, tmp_path / f"p_{label}.nii")
        rows.append(([(1, 1, 1), (1, 5, 1), (1, 5, depth)], {"image": f"p_{label}.nii"}))
    options = napari_clm.FormatOptions(subjects="{subject}_{time_point}")
    directory = write_study(tmp_path, rows, SCHEME.replace(ndim=3))
    study = napari_clm.measure_study(directory, options=options)
    assert study.make_table("changes").to_records()[0]["bc (mm)"] == 5
    with pytest.raises(ClmError, match="needs 2-D images"):
        napari_clm.superimpose(study, "p", "base")


@pytest.mark.parametrize("is_mirrored", [False, True])
def test_superimpose_removes_pose_but_keeps_growth(tmp_path, is_mirrored):
    grown = np.array([(0.0, 0), (0, 44), (33, 38)]) * (1, -1 if is_mirrored else 1)
    rotation = np.array([[np.cos(0.2), -np.sin(0.2)], [np.sin(0.2), np.cos(0.2)]])
    write_dicom(tmp_path / "a.dcm", BLANK, PixelSpacing=[1, 1])
    write_dicom(tmp_path / "b.dcm", BLANK + 1, PixelSpacing=[1, 2])
    rows = [
        (make_points(30), {"image": "a.dcm", "subject": "p", "time_point": "pre"}),
        (
            (grown @ rotation + (30, 80)) / (1, 2),
            {"image": "b.dcm", "subject": "p", "time_point": "post"},
        ),
    ]
    study = napari_clm.measure_study(write_study(tmp_path, rows))
    for line in ("base", ("a", "b"), "a,b"):
        result = napari_clm.superimpose(study, "p", line)
        np.testing.assert_allclose(result.tracings[1].points, [(10, 10), (10, 54), (43, 48)])
    assert [row[1:3] for row in result.make_table().rows] == [(0, 0), (4, 0), (-2, 3)]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_run_measure_writes_and_replaces_each_table(trial, tmp_path, suffix):
    output = tmp_path / f"out{suffix}"
    for table in ("values", "exclusions", "statistics", "changes", "changes"):
        assert main(["measure", str(trial), "--table", table, "-o", str(output)]) == 0
    assert [row.cells[0] for row in read_rows(output)][:3] == ["Subject", "<script>", "=1+1"]
    assert suffix == ".xlsx" or read_table(output)[1]["Subject"] == "'=1+1"


def test_run_superimpose_writes_figure_or_names_the_problem(trial, tmp_path, capsys):
    def run_command(subject, line, name="out.svg"):
        options = ["--subject", subject, "--line", line, "-o", str(tmp_path / name)]
        main(["superimpose", str(trial), *options])
        return capsys.readouterr().err

    assert "Wrote" in run_command("<script>", "base")
    assert "&lt;script&gt;, superimposed on base" in (tmp_path / "out.svg").read_text()
    assert all("Wrote" in run_command("p1", "a,b", "out.csv") for _ in range(2))
    assert "needs two time points" in run_command("p4", "base")
    assert "no subject 'p9'" in run_command("p9", "base")
    assert "or one of base" in run_command("p1", "a,z")


def test_convert_keeps_visits_and_load_groups_by_subject(trial, tmp_path):
    napari_clm.convert(trial, trial / "copy.csv")
    table = napari_clm.measure(trial / "copy.csv")
    assert table.loc[0, ["subject", "time_point", "group"]].tolist() == ["p1", "post", "treated"]
    assert [example.group for example in napari_clm.load(trial).examples[:3]] == ["p1", "p1", "p2"]


def test_measure_reads_subject_table_beside_images(tmp_path):
    rows = [(make_points(30), {"image": f"{name}.png"}) for name in ("p1_T1", "p1_T2", "p2_T1")]
    directory = write_study(tmp_path, rows)
    (directory / "subjects.csv").write_text("File;Patient ID;Visit\np1_T1;7;pre\np1_T2;7;post\n")
    table = napari_clm.measure(directory).fillna("")
    assert table[["subject", "time_point"]].to_numpy().tolist() == [
        ["7", "pre"],
        ["7", "post"],
        ["", ""],
    ]
    (directory / "subjects.csv").write_text("subject,group\np1,treated\np2,control\n")
    options = napari_clm.FormatOptions(subjects="{subject}_{time_point}")
    groups = napari_clm.measure(directory, options=options)["group"]
    assert groups.tolist() == ["treated", "treated", "control"]


DETECTOR = {"ImagerPixelSpacing": [0.6, 0.6], "EstimatedRadiographicMagnificationFactor": 1.2}
CORRECTED = "{}, corrected for magnification {}"


@pytest.mark.parametrize(
    ("tags", "typed", "length", "label"),
    [
        (DETECTOR, None, 15, CORRECTED.format("detector spacing", "1.2 (DICOM)")),
        (DETECTOR, "1,5", 12, CORRECTED.format("detector spacing", "1.5 (typed)")),
        (DETECTOR | {"PixelSpacing": [0.6, 0.6]}, None, 15, "1.2 (DICOM)"),
        (DETECTOR | {"PixelSpacing": [0.5, 0.5]}, None, 15, "pixel spacing"),
        (DETECTOR | {"EstimatedRadiographicMagnificationFactor": 110}, None, 18, "(magnified)"),
        ({"PixelSpacing": [0.6, 0.6]}, 1.2, 15, CORRECTED.format("pixel spacing", "1.2 (typed)")),
    ],
)
def test_measure_corrects_magnification_once(tmp_path, tags, typed, length, label):
    write_dicom(tmp_path / "a.dcm", BLANK, **tags)
    directory = write_study(tmp_path, [(make_points(30), {"image": "a.dcm"})])
    table = napari_clm.measure(directory, options=napari_clm.FormatOptions(magnification=typed))
    assert table["bc"][0] == length
    assert table["calibration"][0].endswith(label)


def test_measure_refuses_typed_magnification_for_calibrated_spacing(tmp_path):
    write_dicom(tmp_path / "a.dcm", BLANK, **DETECTOR, PixelSpacing=[0.5, 0.5])
    directory = write_study(tmp_path, [(make_points(30), {"image": "a.dcm"})])
    with pytest.raises(ClmError, match="would have no effect"):
        napari_clm.measure(directory, options=napari_clm.FormatOptions(magnification=1.2))
