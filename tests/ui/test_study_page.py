import pytest
from qtpy.QtCore import Qt
from qtpy.QtWidgets import QFileDialog

import napari_clm
from napari_clm.ui.annotate.magnification import MagnificationDialog
from napari_clm.ui.results.subjects_dialog import FROM_DICOM
from napari_clm.ui.tabs import Tab
from tests.api.test_study import BLANK, make_points, write_study
from tests.io.dicom_files import write_dicom

IMAGES = {  # The patient, date and height.
    "a_pre.dcm": ("MRN-4711", "20190304", 9),
    "a_post.dcm": ("MRN-4711", "20190403", 32),
    "b_pre.dcm": ("MRN-0815", "20190505", 40),
}


@pytest.fixture
def page(dock, tmp_path):
    for index, (name, (patient_id, date, _)) in enumerate(IMAGES.items()):
        tags = {"PatientID": patient_id, "StudyDate": date, "ImagerPixelSpacing": [1, 1]}
        write_dicom(tmp_path / "study" / name, BLANK + index, **tags)
    rows = [(make_points(height), {"image": name}) for name, (*_, height) in IMAGES.items()]
    dock.workbench.open_project(write_study(tmp_path / "study", rows))
    dock.workbench.jobs.wait_until_idle()
    page = dock.open_tab(Tab.RESULTS).study
    dock.workbench.jobs.wait_until_idle()
    return page


def select_view(page, title):
    page.session.jobs.wait_until_idle()
    page.view.setCurrentText(title)
    page.view.activated.emit(page.view.currentIndex())
    return page.table


def test_study_page_goes_from_dicom_to_changes_and_superimposition(page, tmp_path, monkeypatch):
    session, dialog = page.session, page.open_subjects_dialog()
    for box, title in zip(dialog.parts.boxes, ("Subject", "Time point"), strict=True):
        box.setCurrentText(title)
    session.jobs.wait_until_idle()
    assert [visit[:2] for visit in dialog.get_visits()] == [
        ("a", "post"),
        ("a", "pre"),
        ("b", "pre"),
    ]
    dialog.sources.setCurrentIndex(FROM_DICOM)
    session.jobs.wait_until_idle()
    dialog.preview.selectColumn(3)
    dialog.preview.model().setData(dialog.preview.model().index(0, 3), "<b>=1+1")
    dialog.accept()
    assert [item.group for item in session.data.get_dataset().examples] == ["S001", "S001", "S002"]

    table = select_view(page, "Values")
    assert table.get_column("Group") == ["<b>=1+1"] * 3
    column = table.table.headings.index("bc (mm)") - 1
    table.horizontalHeader().setSortIndicator(column, Qt.SortOrder.DescendingOrder)
    assert table.get_column("bc (mm)") == ["▲ 40.00", "32.00", "▼ 9.00"]
    table.selectRow(0)
    assert session.navigator.current.name == "b_pre.dcm"

    magnification = MagnificationDialog(page, session)
    magnification.factor.setText("1,15")
    magnification.accept()
    assert select_view(page, "Changes").get_column("bc (mm)") == ["20.00"]
    assert "corrected for magnification: 1.15 (typed)" in page.note.text()

    select_view(page, "Superimposition")
    assert "needs two time points" in page.note.text()
    session.navigator.show_image(session.navigator.images[0].id)
    assert table.get_column("Across (mm)") == ["0.00", "0.00", "20.00"]
    path = tmp_path / "displacements.csv"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
    page.save.click()
    session.jobs.wait_until_idle()
    assert path.read_text().splitlines()[-1].endswith(",20.0,20.0,T1,T2")

    saved = napari_clm.measure(session.data.path)
    assert saved["interval_days"].tolist() == [30, 0, 0]
    for content in (saved.to_csv().encode(), session.data.path.read_bytes()):
        assert not any(text in content for text in (b"MRN", b"201903", b"2019-", b"Zyxwv"))


def test_open_project_imports_subject_table(workbench, image_directory):
    (image_directory / "subjects.csv").write_text("image,subject,group\n001.png,p,treated\n")
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    assert workbench.session.navigator.images[1].visit == ("p", None, "treated", None)
