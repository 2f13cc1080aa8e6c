"""End-to-end test: xdotool drives the application on Xvfb, and the project file is polled."""

import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack, suppress

import numpy as np
import pytest

from napari_clm.core.errors import FileError
from napari_clm.project.store import Project
from tests.session_helpers import make_ground_truth

REQUIRED_TOOLS = ("Xvfb", "openbox", "xdotool")
TIMEOUT_SECONDS = 120  # Seconds: the first training may have to compile its kernels.
LANDMARK_INDICES = {"top": 4, "bottom": 0, "left": 6, "right": 2, "spot": 8}  # Of synthetic.SCHEME.
PROBE_POSITIONS = np.array([(300, 200), (700, 600)])

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, REQUIRED_TOOLS)), reason=f"needs {REQUIRED_TOOLS}"
)


class Desktop:
    def __init__(self, stack, image_directory, config_directory):
        self.stack, self.image_directory, self.env = stack, image_directory, dict(os.environ)
        server = self.start_process(
            "Xvfb", "-displayfd", "1", "-screen", "0", "1366x768x24", stdout=subprocess.PIPE
        )
        self.env |= {
            "DISPLAY": f":{int(server.stdout.readline())}",
            "XDG_CONFIG_HOME": str(config_directory),
        }
        self.start_process("openbox")

    def start_process(self, *command, **options):
        process = self.stack.enter_context(subprocess.Popen(command, env=self.env, **options))
        self.stack.callback(process.terminate)
        return process

    def launch_application(self):
        entry_code = "from napari_clm.cli import main; main()"
        self.application = self.start_process(
            sys.executable, "-c", entry_code, self.image_directory
        )

    def run_xdotool(self, *arguments):
        subprocess.run(["xdotool", *map(str, arguments)], env=self.env, check=True)

    def click_at(self, position):
        self.run_xdotool("mousemove", *np.round(position).astype(int), "click", 1)

    def wait_until(self, predicate, retry_action=lambda: None):
        """Return the first true `predicate(project)`, repeating `retry_action` meanwhile."""
        deadline = time.monotonic() + TIMEOUT_SECONDS
        while time.monotonic() < deadline and self.application.poll() is None:
            retry_action()
            for _ in range(10):
                with suppress(FileError), Project.open_read_only(self.image_directory) as project:
                    if result := predicate(project):
                        return result
                time.sleep(0.05)
        with Project.open_read_only(self.image_directory) as project:
            state = project.scheme.landmarks, get_labels(project, 0).landmarks.points.tolist()
        pytest.fail(
            f"condition not met: exit code {self.application.poll()}, project state {state}"
        )


def get_labels(project, index):
    return project.get_labels(
        project.list_images()[index].id, next(iter(project.list_raters()), "")
    )


def make_point_count_predicate(count, index=0):
    def has_point_count(project):
        landmarks = get_labels(project, index).landmarks
        return landmarks.has_position.sum() == count and landmarks

    return has_point_count


def measure_view_transform(desktop):
    """Return the screen position of the image origin, and screen pixels per image pixel."""

    def undo_all():
        desktop.run_xdotool("key", "Return")
        desktop.wait_until(
            lambda project: not project.scheme, lambda: desktop.run_xdotool("key", "ctrl+z")
        )

    # Early clicks are queued and may be handled before the canvas is sized, so they are undone.
    desktop.wait_until(lambda project: project.list_raters(), lambda: desktop.click_at((400, 300)))
    undo_all()
    for count, probe in enumerate(PROBE_POSITIONS, 1):
        desktop.click_at(probe)
        first, last = desktop.wait_until(make_point_count_predicate(count)).points[[0, -1], ::-1]
    undo_all()
    scale = np.linalg.norm(PROBE_POSITIONS[1] - PROBE_POSITIONS[0]) / np.linalg.norm(last - first)
    return PROBE_POSITIONS[0] - first * scale, scale


def test_application_persists_a_corrected_proposal_across_a_kill(image_directory, tmp_path):
    with ExitStack() as stack:
        desktop = Desktop(stack, image_directory, tmp_path)
        desktop.launch_application()

        origin, scale = measure_view_transform(desktop)

        def to_screen(point):
            return origin + point[::-1] * scale

        for count, (name, landmark_index) in enumerate(LANDMARK_INDICES.items(), 1):
            desktop.click_at(to_screen(make_ground_truth(0).points[landmark_index]))
            desktop.wait_until(make_point_count_predicate(count))
            desktop.run_xdotool("type", name)
            desktop.run_xdotool("key", "Return")
            desktop.wait_until(lambda project, name=name: name in project.scheme.landmarks)
        desktop.run_xdotool("key", "Return", "Return")

        proposal = desktop.wait_until(
            lambda project: project.proposals.get_proposal(project.list_images()[1].id)
        )
        expected_points = make_ground_truth(1).points[list(LANDMARK_INDICES.values())]
        assert np.linalg.norm(proposal.points - expected_points, axis=1).mean() < 5
        start = to_screen(proposal.points[0]).round().astype(int)
        desktop.run_xdotool("mousemove", *start, "mousedown", 1)
        for step in (10, 20):
            desktop.run_xdotool("sleep", 0.05, "mousemove", *(start + step))
        desktop.run_xdotool("mouseup", 1)
        corrected = desktop.wait_until(make_point_count_predicate(1, index=1))
        draft = desktop.wait_until(
            lambda p: p.proposals.get_draft(p.list_images()[1].id, p.list_raters()[0])
        )

        desktop.application.kill()
        desktop.launch_application()
        desktop.wait_until(
            lambda project: get_labels(project, 1).accepted,
            lambda: desktop.run_xdotool("key", "Return"),
        )

    with Project.open_read_only(image_directory) as project:
        assert project.scheme.landmarks == tuple(LANDMARK_INDICES)
        first, second = (get_labels(project, index).landmarks.points for index in (0, 1))
    np.testing.assert_allclose(
        first, make_ground_truth(0).points[list(LANDMARK_INDICES.values())], atol=0.4
    )
    np.testing.assert_allclose(second[0], proposal.points[0] + 20 / scale, atol=0.4)
    np.testing.assert_allclose(second, draft.condition_on_points(corrected.points).points)
