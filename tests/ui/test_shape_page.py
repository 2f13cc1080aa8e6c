import numpy as np
import pandas as pd
import pytest
from qtpy.QtCore import QPointF, Qt
from qtpy.QtWidgets import QFileDialog

import napari_clm as clm
from napari_clm.core.image import Calibration, CalibrationSource
from napari_clm.core.landmarks import Landmarks
from napari_clm.core.visit import Visit
from napari_clm.ui.tabs import Tab
from tests import session_helpers, synthetic


@pytest.fixture
def page(dock, workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    tab = dock.open_tab(Tab.RESULTS)
    tab.open_page(tab.shape)
    workbench.jobs.wait_until_idle()
    return tab.shape


def trigger_item(page, menu, text):
    menu.rebuild_items()
    next(action for action in menu.actions() if text in action.text()).trigger()
    page.session.jobs.wait_until_idle()


def test_shape_page_compares_groups_opens_images_and_saves(page, qtbot, monkeypatch, tmp_path):
    session, view = page.session, page.deformation_view
    assert "Accept images" in page.summary.text() and page.save.disabled_reason
    points = [session_helpers.make_ground_truth(seed).points for seed in range(8)]
    points[1] = points[0] * (1, -1) + (0, 149)
    points[2] = points[0] * (0.5, 1)
    ids = [image.id for image in session.navigator.images]
    session.data.import_labels(
        dict(zip(ids, map(Landmarks.at, points), strict=True)), synthetic.SCHEME
    )
    session.jobs.wait_until_idle()
    assert "mirror images of the others" in page.notes.text()
    session.data.update_images(ids[1:2], mirrored=True)
    session.data.update_images(ids[2:3], calibration=Calibration((1, 0.5), CalibrationSource.RULER))
    session.data.update_images(ids[7:], excluded=True)
    session.jobs.wait_until_idle()
    analysis = page.analysis
    np.testing.assert_allclose(analysis.coordinates[1:3], analysis.coordinates[[0, 0]], atol=1e-6)
    expected_size = np.linalg.norm(points[0] - points[0].mean(axis=0)) / 2
    np.testing.assert_allclose(
        analysis.centroid_sizes, [np.nan, np.nan, expected_size, *[np.nan] * 4], rtol=1e-6
    )

    visits = (Visit(f"S{index // 2}", f"T{index % 2}", "ab"[index // 4]) for index in range(8))
    session.data.set_visits(dict(zip(ids, visits, strict=True)))
    session.jobs.wait_until_idle()
    assert page.analysis.covariates.subjects.tolist() == [0, 0, 1, 1, 2, 2, 3]
    assert page.analysis.to_table()["group"].tolist() == list("aaaabbb")
    assert page.analysis.compare_groups("group").to_dict()["subject_count"] == 4
    assert view.effect.findText("Compare by time_point") >= 0

    covariates = tmp_path / "study.csv"
    covariates.write_text("image,sex\nother.png,f\n")
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (str(covariates), ""))
    trigger_item(page, page.data_menu, "Join covariates")
    assert page.analysis and "no row names an image" in page.notes.text()
    covariates.write_text("image,sex\n" + "".join(f"{i},{'fm'[i % 2]}\n" for i in range(8)))
    trigger_item(page, page.data_menu, "Read study.csv again")
    assert session.data.covariates_path == covariates and "study.csv" not in page.notes.text()
    view.effect.setCurrentText("Compare by sex")
    view.effect.activated.emit(view.effect.currentIndex())
    session.jobs.wait_until_idle()
    expected = clm.analyze_shapes(session.data.path, covariates=covariates)
    assert expected.compare_groups("sex").format_summary() in view.result.text()
    plot = page.scatter_view.plot
    assert [series.label for series in plot.scatter.series] == ["f", "m"]

    qtbot.wait(50)
    position = plot.getViewBox().mapViewToScene(QPointF(plot.scatter.x[5], plot.scatter.y[5]))
    qtbot.mouseClick(plot.viewport(), Qt.MouseButton.LeftButton, pos=plot.mapFromScene(position))
    assert session.navigator.current.name == "005.png"

    view.magnification.value = 4
    for title, name in (("Table", "shapes.csv"), ("Grid or arrows", "sex.svg")):
        result = (str(tmp_path / name), "")
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_, result=result: result)
        trigger_item(page, page.save_menu, title)
    assert pd.read_csv(tmp_path / "shapes.csv")["mirrored"].tolist() == [0, 1, 0, 0, 0, 0, 0]
    assert "sex: f → m, magnified × 4" in (tmp_path / "sex.svg").read_text(encoding="utf-8")
