import shutil
import sqlite3
from pathlib import Path

import pytest

from napari_clm.project.records import ImageStatus

STUDY_DIRECTORY = Path(__file__).parents[1] / "fixtures" / "version_1_full" / "study"


@pytest.mark.parametrize("is_read_only", [False, True])
def test_workbench_opens_a_version_1_project(workbench, tmp_path, monkeypatch, is_read_only):
    directory = shutil.copytree(STUDY_DIRECTORY, tmp_path / "study")
    if is_read_only:  # File permissions do not restrict root.
        connect = sqlite3.connect
        monkeypatch.setattr(
            sqlite3,
            "connect",
            lambda name, **options: connect(name.replace("=rw", "=ro"), **options),
        )
    workbench.open_project(directory)
    workbench.jobs.wait_until_idle()
    session = workbench.session
    session.raters.select_rater("first")
    workbench.jobs.wait_until_idle()
    assert list(session.navigator.statuses.values()).count(ImageStatus.ACCEPTED) == 4
    assert session.models.current.method == "sos"
    assert bool(session.project.write_error) == is_read_only
    assert (directory / "project.clmproj.v1.backup").exists() != is_read_only
