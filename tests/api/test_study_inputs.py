"""Subjects, options and outputs where a study meets other features."""

from unittest.mock import MagicMock

import pytest

import napari_clm
from napari_clm.api import method_error
from napari_clm.api.external_edits import find_external_edits
from napari_clm.api.opening import open_project
from napari_clm.api.resolve import resolve_data
from napari_clm.api.sources import resolve_initial_points, resolve_sources
from napari_clm.api.subjects import unify_subject_codes
from napari_clm.cli import main
from napari_clm.core.errors import ClmError
from napari_clm.io.formats import FormatOptions
from napari_clm.project.jobs import JobRunner
from tests.api.test_study import BLANK, SCHEME, list_trial_rows, make_points, write_study
from tests.io.dicom_files import write_dicom


def write_dicom_study(directory, patient_ids):
    """Write an image for each of `patient_ids`, with the subjects S001, S002 and so on."""
    rows = []
    for index, patient_id in enumerate(patient_ids):
        write_dicom(directory / f"doe{index}.dcm", BLANK + index, PatientID=patient_id)
        rows.append((make_points(30), {"image": f"doe{index}.dcm", "subject": f"S00{index + 1}"}))
    return write_study(directory, rows)


def create_project(directory):
    session, _ = open_project(directory).start_session(MagicMock(JobRunner))  # Trains no model.
    session.close()


@pytest.mark.parametrize(
    ("patient_ids", "expected"),
    [(("AB", "CA"), ["S003", "S001"]), (("XX", "XX"), ["S001", "S002"])],
)
def test_unify_subject_codes_matches_patients_across_datasets(tmp_path, patient_ids, expected):
    datasets = [
        napari_clm.load(write_dicom_study(tmp_path / name, ids))
        for name, ids in zip(("train", "test"), patient_ids, strict=True)
    ]
    _, test = unify_subject_codes(*datasets)
    assert [example.group for example in test.examples] == expected


def test_resolve_data_separates_only_dicom_codes_of_nested_projects(tmp_path):
    for day, name in enumerate("ab"):
        create_project(write_dicom_study(tmp_path / "dicom" / name, [name]))
        rows = [(make_points(30), {"subject": "Ann", "interval_days": day})]
        (tmp_path / "table").mkdir(exist_ok=True)
        create_project(write_study(tmp_path / "table" / name, rows))
    assert [r.group for r in resolve_data(tmp_path / "dicom").records] == ["a/S001", "b/S001"]
    assert [r.group for r in resolve_data(tmp_path / "table").records] == ["Ann", "Ann"]


def test_write_study_report_redacts_file_names_in_errors(tmp_path, monkeypatch):
    create_project(directory := write_dicom_study(tmp_path / "study", "AB"))
    result = method_error.MethodError((), (f"{directory / 'doe0.dcm'}: is damaged",))
    monkeypatch.setattr("napari_clm.api.report.compute_method_error", lambda *_, **__: result)
    napari_clm.write_study_report(directory, output := tmp_path / "report.html")
    assert "[image]: is damaged" in output.read_text("utf-8")
    assert "doe0" not in output.read_text("utf-8")


@pytest.mark.parametrize(
    "arguments",
    [
        ["superimpose", "--subject", "p1", "--line", "base", "-o"],
        ["shape", "-o", "shapes.csv", "--scatter"],
    ],
)
def test_main_never_replaces_image_of_landmark_file(tmp_path, monkeypatch, capsys, arguments):
    monkeypatch.chdir(write_study(tmp_path, list_trial_rows()))
    content = (tmp_path / "9.png").read_bytes()
    assert main([*arguments, "9.png", "landmarks.csv"]) != 0
    assert "is also an input" in capsys.readouterr().err
    assert (tmp_path / "9.png").read_bytes() == content


def test_run_measure_never_replaces_subject_table_beside_landmark_file(tmp_path):
    write_study(tmp_path, [(make_points(30), {"image": "a.png"})])
    (table := tmp_path / "subjects.csv").write_text("image,subject\na.png,Ann\n")
    assert main(["measure", str(tmp_path / "landmarks.csv"), "-o", str(table)]) != 0


def test_analyze_shapes_merges_groups_of_subjects_and_covariates(tmp_path):
    rows = list_trial_rows()
    del rows[0][1]["group"]
    directory = write_study(tmp_path / "trial", rows)
    (table := tmp_path / "covariates.csv").write_text("Image,Group\n2.png,sham\n")
    covariates = napari_clm.analyze_shapes(directory, covariates=table).covariates
    assert covariates.get_cells("group")[:3] == ["treated", "treated", "sham"]


def test_measure_study_accepts_voxel_size(tmp_path):
    rows = [([(1, 1, 1), (1, 5, 1), (1, 5, 4)], {"image": "a.tif"})]
    directory = write_study(tmp_path, rows, SCHEME.replace(ndim=3))
    assert napari_clm.measure_study(directory, pixel_size=(1, 1, 2)).measurements.values[0, 0] == 6


def test_convert_reports_lost_subjects(tmp_path):
    directory = write_study(tmp_path / "trial", list_trial_rows())
    assert "subjects" in napari_clm.convert(directory, tmp_path / "out.tps")[-1]
    assert "subjects" not in napari_clm.convert(directory, tmp_path / "out.csv")[-1]


def test_convert_refuses_axes_without_effect(tmp_path):
    rows = [([(1, 1, 1), (1, 5, 1), (1, 5, 4)], {"image": "a.nii"})]
    source = write_study(tmp_path / "data", rows, SCHEME.replace(ndim=3))
    options = FormatOptions(axes="lps")
    with pytest.raises(ClmError, match="is read as RAS"):
        napari_clm.convert(source, tmp_path / "a.tps", options=options)
    (markups := tmp_path / "a.fcsv").write_text("# CoordinateSystem = LPS\n1,1,2,3\n2,4,5,7\n")
    with pytest.raises(ClmError, match="written with its own axes"):
        napari_clm.convert(markups, tmp_path / "a.tps", options=options.replace(ndim=3))


def test_convert_to_yolo_keeps_predictions_unchecked(tmp_path):
    rows = [(make_points(30), {"state": state}) for state in ("predicted", "placed")]
    napari_clm.convert(write_study(tmp_path / "data", rows), tmp_path / "yolo", format="yolo")
    records = resolve_data(tmp_path / "yolo" / "labels").records
    assert [record.status for record in records] == ["proposed", "accepted"]


@pytest.mark.parametrize("option", [{"subjects": "dicom"}, {"magnification": 1.1}])
def test_resolve_initial_points_refuses_options_without_effect(tmp_path, option):
    with pytest.raises(ClmError, match="no effect on predictions"):
        resolve_initial_points(tmp_path / "start.csv", SCHEME, [], FormatOptions(**option))


def test_resolve_initial_points_uses_pixel_size(tmp_path):
    write_study(tmp_path, [(make_points(30), {})])
    (start := tmp_path / "start.csv").write_text("image,a_x,a_y,b_x,b_y\n0.png,10,20,5,5\n")
    sources = resolve_sources([tmp_path], pixel_size=0.5)
    options = FormatOptions(units="mm", y_axis="down")
    points = resolve_initial_points(start, SCHEME, sources, options)["0.png", None]
    assert points[0] == pytest.approx((40, 20), abs=0.5)


def test_find_external_edits_skips_file_of_other_dimension(tmp_path):
    import nibabel

    volume = nibabel.Nifti1Image(BLANK[:12, :12, None].repeat(12, 2), None)
    nibabel.save(volume, tmp_path / "a.nii")
    rows = [([(-1, -1, 1), (-1, -5, 1), (-1, -5, 4)], {"image": "a.nii"})]
    create_project(write_study(tmp_path, rows, SCHEME.replace(ndim=3)))
    (tmp_path / "landmarks.csv").write_text("image,landmark,x,y\na.nii,a,1,2\n")
    with open_project(tmp_path).project as project:
        assert find_external_edits(project) == []
