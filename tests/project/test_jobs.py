import threading

from napari_clm.core.errors import FileError
from napari_clm.project.jobs import JobRunner


def run_until_cancelled(progress):
    while True:
        progress(0.5, "Going on")


def test_job_runner_delivers_results_on_calling_thread():
    jobs, results = JobRunner(), []
    jobs.submit(
        "",
        lambda _: threading.get_ident(),
        lambda result: results.extend([result, threading.get_ident()]),
    )
    jobs.wait_until_idle()
    assert results[0] != results[1] == threading.get_ident()


def test_submit_cancels_job_with_same_key_and_calls_on_finished():
    jobs, results = JobRunner(), []
    jobs.submit(
        "",
        run_until_cancelled,
        results.append,
        key="k",
        on_finished=lambda: results.append("ended"),
    )
    jobs.submit("", lambda _: "second", results.append, key="k")
    jobs.wait_until_idle()
    assert sorted(results) == ["ended", "second"]


def test_cancel_discards_late_result():
    jobs, results = JobRunner(), []
    jobs.submit("", lambda _: "late", results.append).cancel()
    jobs.wait_until_idle()
    assert results == []


def test_job_runner_emits_one_line_per_failure():
    def raise_file_error(progress):
        raise FileError("a.png", "is\ndamaged")

    jobs, messages = JobRunner(), []
    jobs.failed.connect(messages.append)
    jobs.submit("", raise_file_error)
    jobs.submit("", lambda _: 0, lambda zero: 1 / zero)
    jobs.wait_until_idle()
    assert sorted(messages) == [
        "Unexpected ZeroDivisionError: division by zero",
        "a.png: is damaged",
    ]
