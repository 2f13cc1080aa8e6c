import os
import sys

import pytest

from tests import session_helpers


@pytest.fixture
def image_directory(tmp_path):
    """A directory with only the synthetic images 000.png to 007.png."""
    return session_helpers.write_unlabeled_images(tmp_path / "images")


@pytest.fixture(scope="session")
def display():
    if sys.platform == "linux" and not os.environ.get("DISPLAY"):
        pytest.skip("no display; run under xvfb-run")


@pytest.fixture(scope="session")
def shared_dock(display, qapp):
    """One window for the whole run, since each takes seconds to open."""
    import napari

    from napari_clm.ui.launch import hide_napari_docks, open_dock

    viewer = napari.Viewer(show=False)
    dock = open_dock(viewer)
    hide_napari_docks(dock)
    viewer.show()
    dock.window().resize(1366, 740)
    yield dock
    viewer.close()


@pytest.fixture
def dock(shared_dock, qtbot):
    """The dock on its Annotate tab, with nothing open."""
    from qtpy.QtCore import QCoreApplication, QEvent

    from napari_clm.ui.tabs import Tab

    yield shared_dock
    workbench = shared_dock.workbench
    workbench.jobs.cancel()
    workbench.jobs.wait_until_idle()
    workbench.close_project()
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    workbench.active_tab.show_tab(Tab.ANNOTATE)
    workbench.messages.show_message("")


@pytest.fixture
def workbench(dock):
    return dock.workbench


@pytest.fixture
def labeled_workbench(workbench, image_directory):
    """The workbench on `image_directory`, its first six images accepted and the automatic model
    trained.
    """
    workbench.open_project(image_directory, "frames")
    workbench.jobs.wait_until_idle()
    session_helpers.import_ground_truth(workbench.session, range(6))
    return workbench
