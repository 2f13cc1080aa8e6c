import threading
import time

from qtpy.QtWidgets import QFileDialog, QInputDialog

from napari_clm.io.model_file import read_model
from napari_clm.methods.registry import get_method
from napari_clm.project.session.models import TRAINING_JOB
from napari_clm.project.store.database import Database
from napari_clm.project.store.models import ModelRepository
from napari_clm.ui.tabs import Tab
from napari_clm.ui.train import models
from napari_clm.ui.widgets.message_bar import MessageBar


def test_train_tab_shows_disabled_reason_without_labels(dock, workbench, image_directory):
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    train = dock.open_tab(Tab.TRAIN)
    assert "accept at least one image" in train.pages.notice.text()
    assert not train.buttons["clm"].isEnabled()
    assert "accept at least one image" in train.buttons["clm"].toolTip()


def test_train_method_progress_names_model_once(train, workbench, dock):
    label, texts = dock.findChild(MessageBar).job_label, []
    listener = workbench.jobs.changed.connect(lambda: texts.append(label.text()))
    train.train_method("sos")
    workbench.jobs.wait_until_idle()
    workbench.jobs.changed.disconnect(listener)
    assert {text.count("Shape optimised search") for text in texts if "Fold" in text} == {1}


def test_models_page_lists_scores_renames_and_exports_trained_model(
    train, workbench, monkeypatch, tmp_path
):
    session, page = workbench.session, train.models
    train.settings_model.select_method("clm")
    train.patches.sizes.sliders["size"].value = 1.5
    train.settings_model.update_settings(patch_sizes={"big_spot": 2})
    train.buttons["clm"].click()
    workbench.jobs.wait_until_idle()
    assert (session.models.current.method, session.models.current.settings.patch_size) == (
        "clm",
        1.5,
    )
    train.pages.open_page(page)
    item = page.table.currentItem()
    assert (item.text(0), item.text(1)) == (
        "Constrained local model 1 (patch size: 1.5, patch sizes: for 1 landmark)",
        "6",
    )
    assert "Scored 66 labelled points." in page.details.text()
    assert "patch size: 1.5, patch sizes: for 1 landmark" in page.details.text()
    assert 0 < float(item.text(2).removesuffix(" px")) < 3
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, text: ("mine 1/2", True))
    page.buttons["Rename"].click()
    assert session.project.models.list_models()[-1].name == "mine 1/2"
    monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *args: args[2:])
    page.buttons["Export…"].click()
    assert read_model(tmp_path / "mine 1-2.clm").settings == session.models.current.settings
    page.table.setCurrentItem(page.table.topLevelItem(0))
    page.buttons["Make current"].click()
    workbench.jobs.wait_until_idle()
    assert session.models.current.method == "mr-clm"


def test_start_training_keeps_current_model_on_cancellation_or_failure(
    train, workbench, messages, monkeypatch, failing_trainer
):
    session = workbench.session
    before = session.models.current
    train.buttons["cascade"].click()
    workbench.jobs.cancel()
    workbench.jobs.wait_until_idle()
    assert "cancelled" in messages[-1]

    monkeypatch.setattr(get_method("clm"), "from_training_set", failing_trainer)
    train.buttons["clm"].click()
    workbench.jobs.wait_until_idle()
    assert (
        messages[-1]
        == "Training Constrained local model failed. No edges here. The current model is unchanged."
    )
    assert session.models.current is before
    assert [model.is_automatic for model in session.project.models.list_models()] == [True]


def test_close_project_discards_model_being_saved(train, workbench, image_directory, monkeypatch):
    insert, writing = Database.insert_row, threading.Event()
    add_model, clicked = ModelRepository.add_model, threading.Event()

    def insert_after_job_ends(database, table, **columns):
        if table == "model_files":
            writing.set()
            while workbench.jobs.is_running(TRAINING_JOB):
                time.sleep(0.01)
        return insert(database, table, **columns)

    def add_model_after_click(*arguments, **options):
        assert clicked.wait(60)  # The click reads the database, which the insertion locks.
        return add_model(*arguments, **options)

    monkeypatch.setattr(Database, "insert_row", insert_after_job_ends)
    monkeypatch.setattr(ModelRepository, "add_model", add_model_after_click)
    train.buttons["clm"].click()
    clicked.set()
    assert writing.wait(60)
    workbench.close_project()
    workbench.jobs.wait_until_idle()
    workbench.open_project(image_directory)
    workbench.jobs.wait_until_idle()
    assert [model.is_automatic for model in workbench.session.project.models.list_models()] == [
        True
    ]


def test_start_training_discards_saved_model_on_cancellation(train, workbench, messages):
    models, before = workbench.session.project.models, workbench.session.models.current
    train.buttons["clm"].click()
    for thread in threading.enumerate():
        if thread.name == "Training Constrained local model":
            thread.join()
    workbench.jobs.cancel()
    workbench.jobs.wait_until_idle()
    assert messages[-1] == "Training was cancelled. The current model is unchanged."
    assert workbench.session.models.current is before
    assert [model.is_automatic for model in models.list_models()] == [True]


def test_start_training_reports_superseded_training(train, workbench, messages):
    train.buttons["cascade"].click()
    train.buttons["clm"].click()
    workbench.jobs.wait_until_idle()
    assert any("Cascade of subset models gave way" in line for line in messages)
    assert workbench.session.models.current.method == "clm"


def test_models_page_keeps_model_automatic_if_name_is_unchanged(train, workbench, monkeypatch):
    train.pages.open_page(train.models)
    monkeypatch.setattr(QInputDialog, "getText", lambda *_, text: (text, True))
    train.models.buttons["Rename"].click()
    assert [model.is_automatic for model in workbench.session.project.models.list_models()] == [
        True
    ]


def test_models_page_applies_settings_and_deletes_model(train, workbench, monkeypatch):
    session, page = workbench.session, train.models
    train.settings_model.update_settings(reach=5)
    train.train_method("sos")
    workbench.jobs.wait_until_idle()
    train.settings_model.update_settings(reach=7)
    train.settings_model.select_method("aam")
    train.pages.open_page(page)
    page.buttons["Take settings"].click()
    assert (train.method.currentData(), train.settings_model.settings.reach) == ("sos", 5)
    monkeypatch.setattr(models, "confirm_action", lambda *_: True)
    page.buttons["Delete"].click()
    workbench.jobs.wait_until_idle()
    assert (page.table.topLevelItemCount(), session.models.current.method) == (1, "mr-clm")


def test_models_page_rejects_scoring_with_one_image(train, workbench, messages):
    session = workbench.session
    session.data.update_images([image.id for image in session.navigator.images[1:]], excluded=True)
    workbench.jobs.wait_until_idle()
    train.pages.open_page(train.models)
    train.models.buttons["Score"].click()
    assert "two accepted images" in messages[-1]
