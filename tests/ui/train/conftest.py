import pytest

from napari_clm.core.errors import ClmError
from napari_clm.ui.tabs import Tab


@pytest.fixture
def train(dock, labeled_workbench):
    labeled_workbench.session.navigator.show_image(labeled_workbench.session.navigator.images[0].id)
    tab = dock.open_tab(Tab.TRAIN)
    tab.settings_model.select_method("sos")
    tab.pages.open_page(tab.patches)
    labeled_workbench.jobs.wait_until_idle()
    tab.patches.tree.setCurrentItem(tab.patches.tree.topLevelItem(0))
    tab.patches.sizes.link_checkbox.setChecked(True)
    return tab


@pytest.fixture
def messages(workbench):
    lines = []
    listener = workbench.messages.posted.connect(lambda text, warning: lines.append(text))
    yield lines
    workbench.messages.posted.disconnect(listener)


@pytest.fixture
def failing_trainer():
    """Return a stub for `from_training_set` that raises ClmError."""

    def raise_error(*args):
        raise ClmError("No edges here.")

    return raise_error
