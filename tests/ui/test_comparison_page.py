import numpy as np

import napari_clm as clm
from napari_clm.methods import registry
from napari_clm.ui.tabs import Tab
from tests.external_method import MeanPosition


def test_accuracy_page_compares_a_registered_method_on_a_subset(
    dock, labeled_workbench, monkeypatch
):
    monkeypatch.setattr(registry, "_registered_methods", {})
    clm.register_method(MeanPosition)
    session, wait_until_idle = labeled_workbench.session, labeled_workbench.jobs.wait_until_idle
    train_tab = dock.open_tab(Tab.TRAIN)
    train_tab.settings_model.select_method("mean-position")
    assert train_tab.method.currentText() == "Mean position"
    train_tab.train_method("mean-position")
    wait_until_idle()
    assert isinstance(session.models.current, MeanPosition)

    tab = dock.open_tab(Tab.RESULTS)
    page = tab.accuracy
    tab.open_page(page)
    page.folds.setValue(2)
    page.toggle_model("mean-position")
    assert page.scored_landmarks.isHidden()
    subset = ["rim_1", "rim_5", "big_spot"]
    settings = session.models.get_settings("mean-position").replace(landmarks=subset)
    session.models.set_settings("mean-position", settings)
    page.scored_landmarks.setCurrentText("Score the 3 chosen in Mean position")
    page.run.click()
    wait_until_idle()

    first, second = page.errors.evaluations
    assert list(first.by_landmark()) == subset
    assert "Only 3 of 11" in page.note.text()
    difference = np.nanmean(second.errors() - first.errors())
    ((_, text, conclusion),) = page.errors.differences.get_cells()
    assert text.startswith(f"{difference:+.2f} (+") and conclusion == "worse"
    page.errors.kind.setCurrentIndex(page.errors.kind.findData("difference-1"))
    page.errors.kind.activated.emit(0)
    assert page.errors.plot.chart.categories == tuple(subset)
    assert not page.evaluation_cache.latest

    train_tab.settings_model.select_method("mr-clm")  # Only an installed method can be selected.
    registry._registered_methods.clear()
    dock.open_tab(Tab.TRAIN)
    train_tab.models.refresh_view()
    assert "Install the package" in train_tab.models.details.text()
