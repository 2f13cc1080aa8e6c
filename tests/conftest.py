import os
from contextlib import nullcontext
from pathlib import Path

import pytest

from tests.training_cache import cache_training

CACHED_TRAINING_PREFIXES = ("tests/ui/", "tests/project/", "tests/test_docs.py")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Run all window tests on one xdist worker, since a screen has one keyboard focus."""
    for item in items:
        if "display" in item.fixturenames:
            item.add_marker(pytest.mark.xdist_group("window"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    with cache_training() if item.nodeid.startswith(CACHED_TRAINING_PREFIXES) else nullcontext():
        return (yield)


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the lists of recent files away from the user's."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NAPARI_CLM_STATE_DIRECTORY", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def shared():
    """The directory of public data, which is not part of the project."""
    directory = Path(os.environ.get("NAPARI_CLM_SHARED", Path(__file__).parents[2] / "shared"))
    if not (directory / "data").is_dir():
        pytest.skip(f"no public data at {directory}; set NAPARI_CLM_SHARED")
    return directory
