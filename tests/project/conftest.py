import pytest

from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project
from tests import session_helpers, synthetic


@pytest.fixture
def image_directory(tmp_path):
    return session_helpers.write_unlabeled_images(tmp_path / "images")


@pytest.fixture
def open_session():
    """A function that opens a session on a path. Job failures collect in `session.failures`."""
    sessions = []

    def create_session(path):
        session = Session(Project.open(path), JobRunner())
        session.failures = []
        session.jobs.failed.connect(session.failures.append)
        sessions.append(session)
        return session

    yield create_session
    for session in sessions:
        session.jobs.cancel()
        session.jobs.wait_until_idle()
        session.project.close()


@pytest.fixture
def session(open_session, image_directory):
    """A session on the first of eight unlabelled synthetic images, with their scheme."""
    session = open_session(image_directory)
    session.data.set_scheme(synthetic.SCHEME)
    return session
