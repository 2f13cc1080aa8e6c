import re
from html.parser import HTMLParser

import numpy as np
import pytest
from scipy import stats

import napari_clm
from napari_clm.cli import main
from napari_clm.core.errors import ClmError
from napari_clm.core.scheme import Measurement, Norm, Scheme
from napari_clm.io.formats import FormatOptions
from napari_clm.project.actions import Action, ActionType
from napari_clm.project.importing import build_image_edits
from napari_clm.project.jobs import JobRunner
from tests.api.test_study import BLANK, SCHEME, list_trial_rows, make_points, write_study
from tests.io.dicom_files import write_dicom


class Page(HTMLParser):
    """The tags, the text, and by section the table rows of an HTML file."""

    def __init__(self, path):
        super().__init__()
        self.tags, self.texts, self.rows = [], [], {}
        self._section, self._is_in_cell = None, False
        self.source = path.read_text(encoding="utf-8")
        self.feed(self.source)
        self.text = " ".join(self.texts)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        if tag == "h2":
            self._section = self.rows.setdefault(dict(attributes)["id"], [])
        elif tag == "tr":
            self._section.append([])
        elif tag in ("td", "th"):
            self._section[-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag):
        self._is_in_cell = self._is_in_cell and tag not in ("td", "th")

    def handle_data(self, text):
        self.texts.append(text)
        if self._is_in_cell:
            self._section[-1][-1] += text


def write_page(data, **options):
    napari_clm.write_study_report(data, path := data.parent / "report.html", **options)
    return Page(path)


def test_report_command_writes_changes_and_sheets_with_names_as_text(tmp_path):
    trial, path = write_study(tmp_path / "trial", list_trial_rows()), tmp_path / "report.html"
    for _ in range(2):  # A report may replace a report.
        assert main(["report", str(trial), "-o", str(path), "--pixel-size", "1"]) == 0
    page = Page(path)
    low, high = stats.ttest_1samp([6, 3, 7], 0).confidence_interval()
    assert page.rows["changes"][0] == ["", "control", "treated"]
    assert page.rows["changes"][2][4:] == ["3", "+5.33 ± 2.08", f"{low:.2f} to {high:.2f}"]
    assert ["bc (mm)", "32 ± 1.5", "▼ 30.00", "▲ 36.00", "+6.00"] in page.rows["subjects"]
    assert page.rows["provenance"][1] == ["Placed by a person", "33", "100.0%", "11"]
    assert page.tags.count("svg") == 11 + 5  # Each image, and each subject with two.
    assert {"<script> · control", "=1+1 · control"} <= set(page.texts)
    assert not {"script", "img", "image"} & set(page.tags)
    assert not re.search(r'(src|href)="[^#]', page.source)


def test_write_study_report_draws_true_proportions_on_nonsquare_pixels(tmp_path):
    write_dicom(tmp_path / "study" / "a.dcm", BLANK, PixelSpacing=[2, 1])
    page = write_page(write_study(tmp_path / "study", [(make_points(30), {"image": "a.dcm"})]))
    commands = re.search(r'class="point" d="([^"]*)', page.source)[1]
    a, b, c = np.array(re.findall(r"M([\d.]+) ([\d.]+)", commands), float)
    assert (c - b) / (b - a)[0] == pytest.approx((0, 60 / 40), abs=0.002)


def test_write_study_report_omits_dicom_identity_and_file_names(tmp_path):
    names = {"Doe_1.dcm": "20190304", "Doe_2.dcm": "20190403"}
    for index, (name, date) in enumerate(names.items()):
        tags = {"PatientID": "MRN-4711", "PatientName": "Doe^Jane", "StudyDate": date}
        write_dicom(tmp_path / "study" / name, BLANK + index, **tags)
    data = write_study(tmp_path / "study", [(make_points(30), {"image": name}) for name in names])
    options = FormatOptions(subjects="dicom")
    page = write_page(data, options=options)
    assert "T1 → T2: 30 days." in page.texts
    assert not re.search("Doe|MRN|20190", page.source)
    assert "Doe_1.dcm" in write_page(data, options=options, file_names=True).text


def test_write_study_report_lists_exclusions_notes_and_sources_of_project(tmp_path):
    from napari_clm.api.opening import open_project

    norm = Norm(mean=32, population="Adults", source="<b>A book</b>")
    scheme = SCHEME.replace(measurements=[SCHEME.measurements[0].replace(norm=norm)])
    data = write_study(tmp_path / "study", [(make_points(30), {})] * 2, scheme)
    session, _ = open_project(data).start_session(jobs := JobRunner())
    jobs.cancel()
    jobs.wait_until_idle()
    project, image_ids = session.project, [session.navigator.images[1].id]
    edits = build_image_edits(project, image_ids, "excluded", True)
    edits += build_image_edits(project, image_ids, "note", "<i>moved</i>")
    project.apply_edits(edits, Action(ActionType.EDIT), "a")
    session.close()
    page = write_page(data)
    assert page.rows["exclusions"][1][:2] == ["1.png", "left out of the project"]
    assert page.rows["notes"][1] == ["1.png", "<i>moved</i>"]
    assert page.rows["norms"][1][2:] == ["32 [1]", "Adults"]
    assert "<b>A book</b>" in page.texts


def test_write_study_report_counts_predictions_and_excludes_flagged(tmp_path):
    rows = [(make_points(30), {"score": 1, "review": flag, "sigma": 1}) for flag in (0, 1)]
    page = write_page(write_study(tmp_path / "study", rows))
    assert page.rows["provenance"][3][1:] == ["3", "100.0%", "1"]
    assert page.rows["exclusions"][1] == ["1.png", "flagged for review"]
    assert "0.png: not checked by a person." in page.texts


def test_write_study_report_draws_tracings_without_measurements(tmp_path):
    page = write_page(
        write_study(tmp_path / "s", list_trial_rows(), Scheme(landmarks=["a", "b", "c"]))
    )
    assert "no measurements" in page.text
    assert page.tags.count("svg") == 16


def test_write_study_report_gives_volumes_tables_only(tmp_path):
    distance = Measurement(name="ab", kind="distance", of=("a", "b"))
    scheme = Scheme(landmarks=("a", "b", "c"), ndim=3, measurements=[distance])
    rows = [
        (np.eye(3) * size, {"image": f"{size}.nii", "subject": "s", "time_point": f"T{size}"})
        for size in (1, 2)
    ]
    page = write_page(write_study(tmp_path / "study", rows, scheme))
    assert page.rows["subjects"][1] == ["ab (mm)", "1.41", "2.83", "+1.41"]
    assert "svg" not in page.tags


@pytest.mark.parametrize("option", ["analysis", "line", "include"])
def test_write_study_report_refuses_unknown_option_value(tmp_path, option):
    with pytest.raises(ClmError, match="'other'"):
        write_page(write_study(tmp_path / "trial", list_trial_rows()), **{option: "other"})
    assert not (tmp_path / "report.html").exists()
