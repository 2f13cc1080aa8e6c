import os
import socket
import time
import weakref
from dataclasses import replace
from io import BytesIO

import dask
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import LocalCluster

from napari_clm.api.resolve import resolve_data
from napari_clm.core.errors import CancelledError, ClmError, FileError
from napari_clm.core.example import LoadedImage
from napari_clm.core.image import Image
from napari_clm.core.parallel import get_core_count
from napari_clm.io.images import ImageFile, find_images
from napari_clm.methods.registry import DEFAULT_METHOD, get_method
from napari_clm.project.batch.runner import run_batch
from tests.dataset_files import read_points, write_synthetic_images
from tests.synthetic import make_dataset, make_synthetic_image


@pytest.fixture(scope="module")
def model():
    return get_method(DEFAULT_METHOD).train(make_dataset(range(3)))


@pytest.fixture
def sources(tmp_path):
    write_synthetic_images(tmp_path / "images", range(100, 106), labeled=False)
    return find_images(tmp_path / "images")


@pytest.fixture
def output(tmp_path):
    return tmp_path / "predicted.csv"


@pytest.fixture
def interrupted_run(model, sources, output):
    """A run that was cancelled after three of its six images."""

    def cancel_at_half(fraction, message):
        if fraction >= 0.5:
            raise CancelledError

    with pytest.raises(CancelledError):
        run_batch(model, sources, output, progress=cancel_at_half)
    assert not output.exists()


def run_without_journal(model, sources, directory, **options):
    run_batch(model, sources, directory / "reference.csv", **options)
    return (directory / "reference.csv").read_bytes()


def test_run_batch_does_not_reload_finished_images(
    model, sources, output, interrupted_run, monkeypatch
):
    expected, loaded, load = run_without_journal(model, sources, output.parent), [], ImageFile.load
    monkeypatch.setattr(ImageFile, "load", lambda file: loaded.append(file.name) or load(file))
    assert run_batch(model, sources, output).resumed == 3
    assert sorted(loaded) == ["103.png", "104.png", "105.png"]
    assert output.read_bytes() == expected


@pytest.mark.parametrize(
    ("change", "resumed"),
    [("model", 0), ("file", 2), ("start", 2), ("mirrored", 2), ("fewer", 2), ("overlays", 0)],
)
def test_run_batch_does_not_resume_stale_entries(
    model, sources, output, interrupted_run, change, resumed
):
    options = {}
    if change == "model":
        model = type(model).train(make_dataset([7]))
    elif change == "file":
        path, file_stat = sources[1].path, sources[1].path.stat()
        path.write_bytes(sources[5].path.read_bytes())
        os.utime(path, ns=(file_stat.st_atime_ns, file_stat.st_mtime_ns))
    elif change == "start":
        options["initial_points"] = {("101.png", None): make_synthetic_image(101)[1] + 3}
    elif change == "mirrored":
        sources[1] = replace(sources[1], mirrored=True)
    elif change == "fewer":
        del sources[1]
    else:
        options["overlays"] = output.parent / "overlays"
    assert run_batch(model, sources, output, **options).resumed == resumed
    assert output.read_bytes() == run_without_journal(model, sources, output.parent, **options)
    marked_names = [r.image for r in resolve_data(output).records if r.was_predicted_mirrored]
    assert marked_names == ["images/101.png"] * (change == "mirrored")


def test_run_batch_refuses_concurrent_run_to_same_output(model, sources, output):
    def start_second_run(fraction, message):
        with pytest.raises(FileError, match="another run"):
            run_batch(model, sources, output)

    assert run_batch(model, sources, output, progress=start_second_run).located == 6


def test_run_batch_preserves_unrelated_file_at_journal_path(model, sources, output):
    unrelated_path = output.with_name("predicted.csv.resume")
    unrelated_path.write_text("my résumé", encoding="utf-8")
    with pytest.raises(FileError, match=r"predicted\.csv\.resume"):
        run_batch(model, sources, output)
    assert unrelated_path.read_text(encoding="utf-8") == "my résumé"


def test_run_batch_refuses_a_truncated_journal(model, sources, output, interrupted_run):
    journal_path = output.with_name("predicted.csv.resume")
    journal_path.write_bytes(journal_path.read_bytes()[:-1])
    with pytest.raises(FileError, match=r"predicted\.csv\.resume: is truncated"):
        run_batch(model, sources, output)


def test_run_batch_skips_image_whose_search_raises(model, sources, output):
    invalid_source = LoadedImage("odd", Image(np.zeros((2, 3, 4, 5))))
    reported_errors = []
    summary = run_batch(
        model, [invalid_source, *sources], output, on_failure=reported_errors.append
    )
    assert [error.path for error in summary.failures] == ["odd"]
    assert reported_errors == list(summary.failures)
    assert len(read_points(output)) == 6


def test_run_batch_bounds_images_in_memory(model, sources, output, monkeypatch):
    live_images, counts, load = weakref.WeakSet(), [], ImageFile.load

    def load_and_count(file):
        live_images.add(image := load(file))
        counts.append(len(live_images))
        return image

    monkeypatch.setattr(ImageFile, "load", load_and_count)
    many_sources = [
        replace(sources[0], name=str(number)) for number in range(10 * get_core_count())
    ]
    run_batch(model, many_sources, output)
    assert max(counts) <= get_core_count()


def test_run_batch_confines_overlays_to_their_directory(model, sources, output):
    overlay_directory = output.parent / "deep/overlays"
    run_batch(model, [replace(sources[0], name="../../up.png")], output, overlays=overlay_directory)
    assert list(output.parent.rglob("*.jpg")) == [overlay_directory / "up.png.overlay.jpg"]


def create_local_cluster(**options):
    return LocalCluster(
        n_workers=1,
        threads_per_worker=2,
        host="127.0.0.1",
        dashboard_address="127.0.0.1:0",
        scheduler_kwargs={"dashboard": False},
        **options,
    )


def test_run_batch_survives_death_of_cluster_worker(model, sources, output):
    many_sources = [
        replace(source, name=f"{copy}/{source.name}") for copy in range(15) for source in sources
    ]
    missing = ImageFile(output.parent / "gone.png", "gone.png")
    killed_pids = []

    def kill_worker_once(fraction, message):
        if fraction > 0 and not killed_pids:
            (nanny,) = cluster.workers.values()
            killed_pids.append(nanny.pid)
            psutil.Process(nanny.pid).kill()

    with create_local_cluster() as cluster:
        address = cluster.scheduler_address
        summary = run_batch(
            model, [*many_sources, missing], output, scheduler=address, progress=kill_worker_once
        )
        assert killed_pids != [nanny.pid for nanny in cluster.workers.values()] != [None]
    assert [error.path for error in summary.failures] == [missing.path]
    # Another process's compiled kernels can differ in their last digit.
    expected = pd.read_csv(BytesIO(run_without_journal(model, many_sources, output.parent)))
    pd.testing.assert_frame_equal(pd.read_csv(output), expected, atol=0.01)


@pytest.mark.parametrize("loss", ["connection", "scheduler"])
def test_run_batch_raises_when_cluster_is_lost(model, sources, output, loss):
    deadline = time.monotonic() + 60

    def check_deadline(fraction, message):
        if time.monotonic() > deadline:
            raise CancelledError

    async def drop_cluster(comm, keys, **_):
        if loss == "connection":
            comm.abort()
        else:
            await cluster.scheduler.close()

    short_timeout = dask.config.set({"distributed.comm.timeouts.connect": "2s"})
    with short_timeout, create_local_cluster(processes=False, protocol="tcp") as cluster:
        cluster.scheduler.handlers["gather"] = drop_cluster  # Fails when a result is requested.
        with pytest.raises(ClmError, match="the cluster is gone"):
            run_batch(
                model, sources, output, scheduler=cluster.scheduler_address, progress=check_deadline
            )
    assert not output.exists()


def test_run_batch_raises_for_unreachable_scheduler(model, sources, output, monkeypatch):
    monkeypatch.setattr("napari_clm.project.batch.workers.CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as bound_socket:
        bound_socket.bind(("127.0.0.1", 0))
        with pytest.raises(ClmError, match="no Dask scheduler"):
            run_batch(
                model, sources, output, scheduler=f"127.0.0.1:{bound_socket.getsockname()[1]}"
            )
    assert [path.name for path in output.parent.iterdir()] == ["images"]
