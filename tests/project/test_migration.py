"""Version-1 projects, compared with the snapshot that the release which wrote them took."""

import json
import shutil
import signal
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest

from napari_clm.core.errors import FileError
from napari_clm.project.actions import ActionType
from napari_clm.project.location import find_project
from napari_clm.project.store import Project, keys
from tests.project.snapshot import take_snapshot

FIXTURES = Path(__file__).parents[1] / "fixtures"
STUDY = FIXTURES / "version_1_full" / "study"
EXPECTED_SNAPSHOT = json.loads((STUDY.parent / "snapshot.json").read_text())
PATCH_SETTINGS = {"patch_size": 1.25, "patch_sizes": [[2, 0.5]], "landmarks": [1, 2, 3, 4]}


@pytest.fixture
def project_path(tmp_path):
    return shutil.copytree(STUDY, tmp_path / "study") / "project.clmproj"


def run_sql(path, sql):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(sql).fetchall()


def dump_database(path):
    with closing(sqlite3.connect(path)) as connection:
        return [*connection.execute("PRAGMA user_version"), *connection.iterdump()]


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def assert_complete(open_project, path):
    with open_project(path) as project:
        assert project.write_error is None
        assert take_snapshot(project) == EXPECTED_SNAPSHOT


def test_read_migrates_in_memory(project_path):
    assert_complete(Project.open_read_only, project_path)
    with (
        Project.open_read_only(project_path) as project,
        pytest.raises(FileError, match="read-only"),
    ):
        project.set_preference("key", 1)
    assert read_directory(project_path.parent) == read_directory(STUDY)


def test_open_backs_up_once_and_migrates(project_path):
    original = dump_database(project_path)
    project_path.chmod(0o600)
    for _ in range(2):
        assert_complete(Project.open, project_path)
    [backup_path] = project_path.parent.glob("*.backup")
    assert backup_path.name == "project.clmproj.v1.backup"
    assert dump_database(backup_path) == original
    assert backup_path.stat().st_mode == project_path.stat().st_mode
    assert run_sql(project_path, "PRAGMA user_version") == [(2,)]
    assert run_sql(project_path, "PRAGMA integrity_check") == [("ok",)]
    assert run_sql(project_path, "PRAGMA foreign_key_check") == []


def test_open_neither_replaces_a_backup_nor_finds_it_as_a_project(project_path):
    path = project_path.rename(project_path.with_name("hips.clmproj"))
    path.with_name("hips.clmproj.v1.backup").write_text("earlier")
    Project.open(path.parent).close()
    assert path.with_name("hips.clmproj.v1.backup").read_text() == "earlier"
    assert path.with_name("hips.clmproj.v1-2.backup").is_file()
    assert find_project(path.parent) == path


def test_open_migrates_once_for_concurrent_windows(project_path):
    with ThreadPoolExecutor(3) as executor:
        list(executor.map(assert_complete, [Project.open] * 3, [project_path] * 3))
    assert len(list(project_path.parent.glob("*.backup"))) == 1


def test_migration_converts_preferences_and_actions(project_path):
    with Project.open(project_path) as project:
        assert project.get_preference(keys.RATER_OF_ACCOUNT.format("account")) == "second"
        assert project.get_preference(keys.BLIND_RATER.format("second")) is True
        assert project.get_preference(keys.EXAMPLE_IMAGE) == [1, "first"]
        actions = [revision.action for revision in project.list_revisions(2, "first")]
    assert {action.subject for action in actions if action.type is ActionType.OTHER} == {
        "A script's {own} text"
    }


def test_migration_keeps_a_separate_image_directory(project_path, tmp_path):
    path = project_path.rename(tmp_path / "elsewhere.clmproj")
    run_sql(path, """INSERT INTO preferences VALUES ('folder', '"study"')""")
    with Project.open(path) as project:
        assert project.directory == tmp_path / "study"


def test_migration_does_not_reuse_model_ids(project_path):
    [(last_id,)] = run_sql(project_path, "SELECT seq FROM sqlite_sequence WHERE name = 'models'")
    with Project.open(project_path) as project:
        assert last_id not in [stored.id for stored in project.models.list_models()]
        model = project.models.load_model(project.models.selected_model_id)
        assert project.models.add_model("Copy", model).id == last_id + 1


def test_migration_gives_patch_settings_to_edited_and_trained_methods(project_path):
    with Project.open_read_only(project_path) as project:
        assert (
            project.get_preference("settings:clm").items() >= (PATCH_SETTINGS | {"seed": 7}).items()
        )
        assert project.get_preference("settings:sos") == PATCH_SETTINGS
        assert project.get_preference("settings:mr-asm") is None
        assert project.get_preference("settings:mr-clm") is None


def test_migration_gives_unclaimed_patch_settings_to_the_default_method(project_path):
    run_sql(project_path, "DELETE FROM preferences WHERE name = 'settings of clm'")
    run_sql(project_path, "DELETE FROM models WHERE method = 'sos'")
    with Project.open_read_only(project_path) as project:
        assert project.get_preference("settings:mr-clm") == PATCH_SETTINGS


@pytest.mark.parametrize(
    ("fixture_name", "expected"), [("version_1", 1.5), ("version_1_full", None)]
)
def test_migration_clears_errors_only_with_model_placed_labels(tmp_path, fixture_name, expected):
    path = shutil.copytree(FIXTURES / fixture_name / "study", tmp_path / "a") / "project.clmproj"
    run_sql(path, "UPDATE models SET error = 1.5, unit = 'mm'")
    with Project.open_read_only(path) as project:
        assert {stored.error for stored in project.models.list_models()} == {expected}


def test_open_reads_a_read_only_version_1_project(project_path, monkeypatch):
    connect = sqlite3.connect  # File permissions do not restrict root.
    monkeypatch.setattr(
        sqlite3, "connect", lambda name, **options: connect(name.replace("=rw", "=ro"), **options)
    )
    with Project.open(project_path) as project:
        assert "read-only" in str(project.write_error)
        assert take_snapshot(project) == EXPECTED_SNAPSHOT
        with pytest.raises(FileError, match="read-only"):
            project.set_preference("key", 1)
    assert read_directory(project_path.parent) == read_directory(STUDY)


@pytest.mark.parametrize(
    "sql",
    [
        "CREATE TRIGGER t AFTER UPDATE ON preferences BEGIN DELETE FROM heads; END",
        "UPDATE facts SET value = '[1]' WHERE name = 'scheme'",
        "UPDATE revisions SET marks = x'01'",
    ],
)
def test_open_refuses_a_damaged_version_1_project_unchanged(project_path, sql):
    run_sql(project_path, sql)
    before = read_directory(project_path.parent)
    with pytest.raises(FileError, match=r"project\.clmproj: is damaged"):
        Project.open(project_path)
    assert read_directory(project_path.parent) == before


def test_migration_loses_nothing_when_killed(tmp_path):
    faults = pytest.importorskip("tests.project.interrupted_opening")
    cases = [(tmp_path / str(index), "kill_at_statement", index) for index in range(8, 130, 20)]
    cases.append((tmp_path / "during_backup", "kill_at_file_size", 100_000))
    for directory, *_ in cases:
        shutil.copytree(STUDY, directory)
    assert set(faults.open_with_faults(cases)) == {-signal.SIGKILL, -signal.SIGXFSZ}
    original = (STUDY / "project.clmproj").read_bytes()
    journals = list(tmp_path.glob("*/project.clmproj-journal"))
    assert any(path.with_name("project.clmproj").read_bytes() != original for path in journals)
    for directory, *_ in cases:
        assert_complete(Project.open_read_only, directory)
        assert_complete(Project.open, directory)


def test_migration_loses_nothing_on_a_full_disk(tmp_path):
    faults = pytest.importorskip("tests.project.interrupted_opening")
    cases = [
        (tmp_path / "backup", "limit_file_size", 100_000),
        (tmp_path / "journal", "limit_file_size_after_backup", 10_000),
        (tmp_path / "commit", "limit_file_size_after_backup", 80_000),
    ]
    for directory, *_ in cases:
        shutil.copytree(STUDY, directory)
    # In the last case the limit also stops the rollback, which the next opening completes.
    assert faults.open_with_faults(cases) == [*[faults.OPENED_READ_ONLY] * 2, faults.REFUSED]
    assert [path.parent.name for path in tmp_path.glob("*/*.backup")] == ["commit"]
    for directory, *_ in cases:
        assert_complete(Project.open_read_only, directory)
        assert read_directory(directory).items() >= read_directory(STUDY).items()
        assert_complete(Project.open, directory)
