"""Random edits, checked against a reference model, in this process and in killed subprocesses."""

import json
import random
import subprocess
import sys
import time
from copy import deepcopy
from pathlib import Path

import numpy as np
import pytest

from napari_clm.core import scheme_edits
from napari_clm.core.landmarks import LandmarkState
from napari_clm.project import landmark_operations
from napari_clm.project.jobs import JobRunner
from napari_clm.project.session import Session
from napari_clm.project.store import Project


def read_state(project):
    """Return [landmark name, points by image id] for each landmark, in scheme order."""
    state = {name: {} for name in project.scheme.landmarks}
    for labels in project.get_all_labels().values():
        for image, image_labels in labels.items():
            for name, point in zip(state, image_labels.landmarks.points.tolist(), strict=True):
                if not np.isnan(point[0]):
                    state[name][str(image)] = point
    return [list(item) for item in state.items()]


def iter_random_edits(session, seed):
    """Yield the expected state after each random edit, and a callable that applies the edit."""
    rng = random.Random(seed)
    session.editor.clear_undo_stack()
    state, undo_states, redo_states = read_state(session.project), [], []
    while True:
        operation = rng.choice(
            ["place"] * 5 + ["undo"] * 3 + ["redo", "clear", "add", "scheme", "scheme"]
        )
        if operation in ("undo", "redo"):
            source, target = (
                (undo_states, redo_states) if operation == "undo" else (redo_states, undo_states)
            )
            if source:
                target.append(state)
                state = source.pop()
            yield state, getattr(session.editor, operation)
            continue
        session.navigator.show_image(rng.choice(session.navigator.images).id)
        new_state = deepcopy(state)
        change = (edit_scheme if operation in ("add", "scheme") else edit_point)(
            session, new_state, operation, rng
        )
        if new_state != state:
            undo_states.append(state)
            state, redo_states = new_state, []
            yield state, change


def edit_point(session, state, operation, rng):
    landmark_index, image = rng.randrange(len(state)), str(session.navigator.current.id)
    if operation == "clear":
        state[landmark_index][1].pop(image, None)
        landmarks = landmark_operations.set_landmark_state(
            session.editor.labels.landmarks, landmark_index, LandmarkState.UNPLACED
        )
    else:
        state[landmark_index][1][image] = point = [rng.uniform(0, 100), rng.uniform(0, 100)]
        landmarks = landmark_operations.place_landmarks(
            session.editor.labels.landmarks, landmark_index, point
        )
    return lambda: session.editor.set_landmarks(landmarks)


def edit_scheme(session, state, operation, rng):
    landmark_index, target_index = rng.randrange(len(state)), rng.randrange(len(state))
    name, new_name, renamed = state[landmark_index][0], f"{rng.getrandbits(40):x}", {}
    operation = (
        operation if operation == "add" else rng.choice(["rename", "move", "remove"][: len(state)])
    )
    if operation == "add":
        state.insert(target_index, [new_name, {}])
        scheme = scheme_edits.add_landmark(session.scheme, new_name, position=target_index)
    elif operation == "rename":
        state[landmark_index][0] = renamed[name] = new_name
        scheme = scheme_edits.rename_landmark(session.scheme, name, new_name)
    elif operation == "move":
        state.insert(target_index, state.pop(landmark_index))
        scheme = scheme_edits.move_landmark(session.scheme, name, target_index)
    else:
        del state[landmark_index]
        scheme = scheme_edits.remove_landmarks(session.scheme, [name])
    return lambda: session.data.set_scheme(scheme, renamed)


@pytest.mark.parametrize("seed", range(2))
def test_session_matches_reference_under_random_edits_and_undo(session, seed):
    for _, (expected, change) in zip(range(200), iter_random_edits(session, seed), strict=False):
        change()
        assert read_state(session.project) == expected
        assert session.editor.labels == session.project.get_labels(
            session.navigator.current.id, session.rater
        )


def test_project_keeps_committed_edits_when_killed(session, image_directory, tmp_path):
    session.jobs.wait_until_idle()
    for seed in range(3):
        log = tmp_path / f"{seed}.log"
        log.touch()
        command = [
            sys.executable,
            "-m",
            "tests.project.test_durability",
            image_directory,
            log,
            str(seed),
        ]
        with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as worker:
            while log.read_text().count("\n") < 20 + 15 * seed and worker.poll() is None:
                time.sleep(0.007)
            assert worker.poll() is None
            worker.kill()
        *_, committed, pending, _ = log.read_text().split("\n")
        with Project.open_read_only(image_directory) as project:
            assert read_state(project) in (json.loads(committed), json.loads(pending))


if __name__ == "__main__":
    with Path(sys.argv[2]).open("w") as log_file:
        child_session = Session(Project.open(Path(sys.argv[1])), JobRunner())
        for expected_state, change in iter_random_edits(child_session, int(sys.argv[3])):
            print(json.dumps(expected_state), file=log_file, flush=True)
            change()
